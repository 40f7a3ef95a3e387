"""Tell which toolkit wrote a directory that has no ``model.json``, and download such models."""

from pathlib import Path
from typing import Protocol

from sb_espnet_ext.config.model_info import INFO_FILE, MODEL_SUBDIRECTORY, ModelInfo
from sb_espnet_ext.errors import InputError, require_packages
from sb_espnet_ext.runtime.hub import download_files
from sb_espnet_ext.tasks.foreign_formats import reject_foreign_format

DESCRIPTION_PATTERNS = ("*.yaml", f"*{INFO_FILE}")
WEIGHT_PATTERNS = ("*.ckpt", "*.pth", "*.txt", "*.model", "*.npz", "*graph.onnx")


class StockDirectory(Protocol):
    def read_info(self) -> ModelInfo:
        """Infer what ``model.json`` would contain."""


def is_stock_directory(directory: Path) -> bool:
    return not (directory / INFO_FILE).exists()


def open_stock_directory(directory: Path) -> StockDirectory:
    """Read the directory's YAML, and raise ``InputError`` unless its model is supported."""
    names = {path.name for path in directory.glob("*")}
    if {"settings.json", "hyperparams.yaml"} <= names:
        raise InputError(
            f"{directory} is not a model directory, but a run that has not finished; repeat its "
            "'sb-espnet train' command to resume it"
        )
    if names & {"hyperparams.yaml", "CKPT.yaml"}:
        require_packages("torch", "speechbrain", "hyperpyyaml")
        from sb_espnet_ext.speechbrain.stock_directory import SpeechBrainDirectory

        return SpeechBrainDirectory(directory)
    if names & {"config.yaml", "meta.yaml"}:
        from sb_espnet_ext.espnet.experiment import EspnetExperiment

        return EspnetExperiment(directory)
    reject_foreign_format(directory)
    raise InputError(
        f"{directory} is not a model directory: it has no {INFO_FILE}, no hyperparams.yaml of "
        "SpeechBrain, and no config.yaml or meta.yaml of ESPnet"
    )


def download_model(repository: str) -> Path:
    """Return a repository's directory in the cache. An unsupported model's weights are skipped."""
    snapshot = directory = download_files(repository, DESCRIPTION_PATTERNS)
    if not is_stock_directory(snapshot / MODEL_SUBDIRECTORY):
        directory = snapshot / MODEL_SUBDIRECTORY
    if is_stock_directory(directory):
        try:
            open_stock_directory(directory)
        except InputError as error:
            raise InputError(f"{repository}: {error}") from None
    download_files(repository, WEIGHT_PATTERNS, revision=snapshot.name)
    return directory
