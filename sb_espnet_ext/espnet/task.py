"""The base class that connects one of our tasks to one of ESPnet's."""

import argparse
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.espnet.averaging import write_selected_weights
from sb_espnet_ext.espnet.checkpoints import back_up_checkpoint, read_checkpoint
from sb_espnet_ext.espnet.fine_tuning import freeze_encoder
from sb_espnet_ext.espnet.manifests import Manifest
from sb_espnet_ext.training.more_epochs import keep_schedule_lengths


class TaskInputs(NamedTuple):
    """The prepared data, as ESPnet's options."""

    train: Manifest
    valid: Manifest
    arguments: Sequence[str] = ()
    preprocessor_defaults: Mapping[str, Any] | None = None  # of ``preprocessor_conf``


def extend_trainer(base_class: Any) -> Any:
    """Return a subclass of an ESPnet trainer that fine-tunes, extends and averages."""

    class ExtendedTrainer(base_class):
        on_epoch_start: Callable[[int], None] | None = None  # receives the finished epochs

        @classmethod
        def build_options(cls, args: argparse.Namespace) -> Any:
            options = super().build_options(args)
            options.initial_weights, options.freeze_encoder = (
                args.initial_weights,
                args.freeze_encoder,
            )
            return options

        @classmethod
        def run(cls, *, model: nn.Module, trainer_options: Any, **arguments: Any) -> None:
            if path := trainer_options.initial_weights:
                model.load_state_dict(read_checkpoint(Path(path)), not trainer_options.use_adapter)
            if trainer_options.freeze_encoder:
                freeze_encoder(model)
            super().run(model=model, trainer_options=trainer_options, **arguments)
            valid_factory, ranks = arguments["valid_iter_factory"], arguments["distributed_option"]
            write_selected_weights(cls, model, valid_factory, trainer_options, ranks)

        @staticmethod
        def resume(**arguments: Any) -> None:
            with keep_schedule_lengths(arguments["schedulers"]):
                base_class.resume(**arguments)

        @classmethod
        def train_one_epoch(cls, **arguments: Any) -> Any:
            if not arguments["distributed_option"].dist_rank:
                back_up_checkpoint(Path(arguments["options"].output_dir))
            if cls.on_epoch_start:
                cls.on_epoch_start(arguments["reporter"].get_epoch() - 1)
            return super().train_one_epoch(**arguments)

    return ExtendedTrainer


class EspnetTask[Data](ABC):
    """Writes a task's data for ESPnet, and extracts the lobes of ESPnet's trained model."""

    # A subclass of ESPnet's task with ``extend_trainer``. Spawned workers import it by name.
    TASK_CLASS: ClassVar[Any]
    SUPPORTS_DISTRIBUTED_CPU: ClassVar[bool] = True

    @abstractmethod
    def write_inputs(self, data: Data, recipe: Recipe, directory: Path) -> TaskInputs:
        """Write the files that ESPnet reads into ``directory``."""

    def adjust_arguments(self, arguments: argparse.Namespace) -> None:  # noqa: B027
        """Change ESPnet's parsed ``arguments`` before training."""

    def adjust_stored_config(self, config: dict[str, Any]) -> None:  # noqa: B027
        """Change the ``config`` that the model directory gets."""

    def get_labels(self, data: Data) -> list[str]:
        """Return the model's labels, in the order of its outputs."""
        return []

    def extract_network(self, model: Any) -> nn.Module | None:
        """Return ESPnet's ``model`` without its front end as lobes, if it consists of lobes."""
        return None

    def run_model(self, model: Any, waveforms: Tensor, sample_counts: Tensor) -> Tensor:
        """Return the task's output from ESPnet's own code, for a model with other modules."""
        raise NotImplementedError
