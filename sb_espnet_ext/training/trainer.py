"""What the training pipeline needs from a toolkit."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sb_espnet_ext.config.model_info import INFO_FILE, ModelInfo
from sb_espnet_ext.config.recipe_editor import RecipeEditor
from sb_espnet_ext.runtime.modules import ModelModules
from sb_espnet_ext.training.initial_model import Architecture, InitialModel
from sb_espnet_ext.training.run_directory import RunDirectory

# Receives the number of finished epochs, the number of epochs, and the steps in an epoch.
type EpochCallback = Callable[[int, int, int | None], None]


class Trainer(ABC):
    """Runs one task in one toolkit's training loop."""

    run: RunDirectory
    device: str
    is_main_process: bool
    read_initial_model: Callable[[], InitialModel] | None = None  # with --init_from

    @abstractmethod
    def adopt_architecture(self, editor: RecipeEditor, architecture: Architecture) -> None:
        """Edit the recipe, so that it has the front end and the size of the initial model."""

    @abstractmethod
    def has_pretrained_weights(self) -> bool:
        """Return whether the toolkit's own option initializes the model."""

    @abstractmethod
    def prepare_data(self, read_data: Callable[[], Any]) -> Any:
        """Return ``read_data()`` in every process. No two processes may call it at once."""

    @abstractmethod
    def fit(self, data: Any, on_epoch_start: EpochCallback) -> None:
        """Train or resume."""

    @abstractmethod
    def count_optimizer_steps(self) -> int:
        """Return the steps of the whole run, after ``fit``."""

    @abstractmethod
    def get_labels(self, data: Any) -> list[str]:
        """Return the model's labels, in the order of its outputs."""

    @abstractmethod
    def write_model(self, directory: Path) -> None:
        """Write the toolkit's files for the best epoch into an empty model directory."""

    @abstractmethod
    def verify_model(self, directory: Path, info: ModelInfo, modules: ModelModules) -> None:
        """Raise ``InputError`` unless the directory's ``modules`` compute what was validated."""

    def write_reports(self) -> None:  # noqa: B027
        """Write the plots that the toolkit does not write itself."""

    def write_info(self, directory: Path, info: ModelInfo) -> None:
        """Complete the directory that ``write_model`` has filled."""
        (directory / INFO_FILE).write_text(info.to_json(), encoding="utf-8")
