"""Store a converted model in one file: its class name, constructor arguments and weights."""

import pickle
from pathlib import Path

import torch

from sb_espnet_ext.convert.limits import build_model, check_file_size
from sb_espnet_ext.errors import InputError, NewerFormatError
from sb_espnet_ext.filesystem import write_atomically
from sb_espnet_ext.lobes import ChainModel, TENet

FORMAT_VERSION = 1
MODEL_CLASSES: dict[str, type[ChainModel | TENet]] = {"ChainModel": ChainModel, "TENet": TENet}
# What torch.load, or indexing its result, raises for a file in another format.
FORMAT_ERRORS = (
    pickle.UnpicklingError,
    RuntimeError,
    EOFError,
    LookupError,
    TypeError,
    AttributeError,
)


def save(model: ChainModel | TENet, path: str | Path) -> None:
    """Write a converted model to a file that ``load`` reads.

    Arguments
    ---------
    model : ChainModel or TENet
        The model, which may be fine-tuned but not fused.
    path : str or Path
        The file to write. An existing file is replaced atomically.
    """
    class_name = "TENet" if isinstance(model, TENet) else "ChainModel"
    state = model.state_dict()
    if state.keys() != MODEL_CLASSES[class_name](**model.arguments).state_dict().keys():
        raise ValueError("a fused or modified model cannot be loaded again: save the original")
    record = {
        "format_version": FORMAT_VERSION,
        "class": class_name,
        "arguments": model.arguments,
        "state": state,
    }
    with write_atomically(Path(path)) as temporary_path, temporary_path.open("wb") as file:
        torch.save(record, file)


def load(path: str | Path) -> ChainModel | TENet:
    """Read a converted model, without executing any code from the file.

    Arguments
    ---------
    path : str or Path
        A file that ``save`` or ``sb-espnet convert`` wrote.

    Returns
    -------
    ChainModel or TENet
        The model in eval mode, on the CPU.
    """
    try:
        check_file_size(Path(path))
        record = torch.load(path, "cpu", weights_only=True)
        version = record["format_version"]
        if version == FORMAT_VERSION:
            return build_model(MODEL_CLASSES[record["class"]], record["arguments"], record["state"])
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except FORMAT_ERRORS as error:
        raise InputError(f"{path}: is not a converted model: {error!r}") from None
    raise NewerFormatError(path, version, FORMAT_VERSION)
