"""Name the command for a MODEL argument in a format that ``load`` does not run."""

import shlex
from pathlib import Path

from sb_espnet_ext.errors import InputError

NETWORK_ONLY = "a network without its front end and labels"


def reject_foreign_format(path: Path) -> None:
    """Raise ``InputError`` if the name of ``path``, which could not be opened, shows its format."""
    if path.is_dir():
        for kaldi_file in (path / "am/final.mdl", path / "final.mdl"):
            if kaldi_file.is_file():
                raise _create_conversion_error(path, "a Vosk or Kaldi model directory", kaldi_file)
        return
    name = path.name.lower()
    if name.endswith((".mdl", ".mdl.txt", ".raw")):
        raise _create_conversion_error(path, "a Kaldi model", path)
    if name.endswith((".h5", ".hdf5")):
        raise _create_conversion_error(path, "a Keras model", path)
    if name.endswith(".mltk.zip"):
        description = "an MLTK archive, from which you can extract a Keras model"
        raise _create_conversion_error(path, description, Path(f"{path.name[:-9]}.h5"))
    if name.endswith(".pt"):
        raise InputError(
            f"{path}: a converted model is {NETWORK_ONLY}. Fine-tune it with "
            f"'sb-espnet train RECIPE --init_from {shlex.quote(str(path))}', or call "
            "sb_espnet_ext.convert.load and pass it features"
        )
    if name.endswith((".ckpt", ".pth", ".yaml", ".json")):
        raise InputError(f"{path}: is only part of a model; pass its directory, {path.parent}")
    if name.endswith((".zip", ".tar", ".tar.gz", ".tgz")):
        raise InputError(f"{path}: is an archive; extract it, and pass the directory")


def _create_conversion_error(path: Path, description: str, source: Path) -> InputError:
    options = "" if "Kaldi" not in description else " --subsampling 3"
    return InputError(
        f"{path}: is {description}, of which this package reads {NETWORK_ONLY}. Convert it with "
        f"'sb-espnet convert {shlex.quote(str(source))} model.pt{options}', then fine-tune it "
        "with 'sb-espnet train RECIPE --init_from model.pt'"
    )
