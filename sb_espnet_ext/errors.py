"""Errors that the user can fix. The command line prints them without a traceback."""

from importlib.util import find_spec


class InputError(ValueError):
    """A file, a directory or a setting is invalid."""


class NoSpeechError(InputError):
    """A recording has no speech, or too little for the task."""


class NewerFormatError(InputError):
    """A later release wrote the file."""

    def __init__(self, path: object, found_version: object, supported_version: int) -> None:
        super().__init__(
            f"{path} has format version {found_version}, and this release reads version "
            f"{supported_version}: upgrade sb_espnet_ext"
        )


class MissingPackageError(ImportError):
    """A feature needs packages that are not installed."""


def require_packages(*packages: str, extra: str | None = None) -> None:
    """Raise ``MissingPackageError`` unless all ``packages``, which ``extra`` installs, exist."""
    if missing := [package for package in packages if find_spec(package) is None]:
        suffix = f"[{extra}]" if extra else ""
        raise MissingPackageError(
            f"missing packages {', '.join(missing)}: install sb_espnet_ext{suffix}, "
            f'in a clone with pip install ".{suffix}"'
        )
