"""Models in Hugging Face repositories."""

import difflib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from sb_espnet_ext.errors import InputError, require_packages

HUB_PREFIX = "hf://"
REPOSITORY_NAME = re.compile(r"\w[\w-]*/\w[\w.-]*", re.ASCII)
# Parts of a path that show it to be local, even if it does not exist.
LOCAL_PARENTS = re.compile(
    r"(exp|result|out|output|run|model|save|checkpoint|pretrained(_model)?|data|tmp)s?\d*",
    re.IGNORECASE,
)
LOCAL_NAMES = re.compile(r"model|save|.*\.(onnx|tflite|pth?|ckpt|h5|mdl|zip|yaml|json|wav)")


def parse_repository_name(model: object) -> str | None:
    """Return the repository that ``model`` names, or ``None`` if it may be a mistyped path."""
    if not isinstance(model, str):
        return None
    if model.startswith(HUB_PREFIX):
        return model.removeprefix(HUB_PREFIX)
    if not REPOSITORY_NAME.fullmatch(model):
        return None
    owner, name = model.split("/")
    is_local = LOCAL_PARENTS.fullmatch(owner) or LOCAL_NAMES.fullmatch(name)
    local_directories = [entry.name for entry in os.scandir() if entry.is_dir()]
    is_misspelled = difflib.get_close_matches(owner, local_directories, cutoff=0.75)
    return None if is_local or is_misspelled else model


def download_files(repository: str, patterns: Sequence[str], revision: str | None = None) -> Path:
    """Return the cache's directory of the repository, with the files that match ``patterns``."""
    require_packages("huggingface_hub")
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(repository, revision=revision, allow_patterns=list(patterns)))
    except Exception as error:  # its errors and those of its HTTP client share no other base class
        raise InputError(
            f"{repository}: no such directory or file, and the Hugging Face repository of that "
            f"name cannot be read: {error}"
        ) from None
