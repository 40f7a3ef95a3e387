"""Argument and shape checks whose messages give the expected and the found value."""

from collections.abc import Sequence
from numbers import Integral

from torch import Tensor


def check_positive_integers(**arguments: object) -> None:
    """Raise ``ValueError`` for the first argument that is not an integer above 0."""
    for name, value in arguments.items():
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
            raise ValueError(f"{name} must be a positive integer, found {value!r}")


def check_counts(name: str, values: object, minimum: int, number: int | None = None) -> None:
    """Raise ``ValueError`` unless ``values`` lists ``number`` integers of at least ``minimum``."""
    if not (
        isinstance(values, Sequence)
        and number in (None, len(values))
        and all(isinstance(value, Integral) and int(value) >= minimum for value in values)
    ):
        expected = "integers" if number is None else f"{number} integers"
        raise ValueError(f"{name} must list {expected} of at least {minimum}, found {values!r}")


def check_features(x: Tensor, size: int) -> None:
    """Raise ``ValueError`` unless ``x`` is ``[batch, time, size]`` and not empty."""
    if x.dim() != 3 or x.shape[2] != size or x.shape[0] == 0 or x.shape[1] == 0:
        raise ValueError(
            f"expected a non-empty input of shape [batch, time, {size}], found {list(x.shape)}"
        )
