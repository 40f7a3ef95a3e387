"""The description of a task, which the packages below ``tasks`` receive as an argument."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple


class GraphOutput(NamedTuple):
    """The output of an exported graph."""

    name: str
    axes: tuple[str, ...]  # after the batch axis


@dataclass(frozen=True)
class TaskSpec:
    """A row of the task registry. Classes are given by name, so that they are imported on demand.

    Arguments
    ---------
    name : str
        The value of ``task`` in a recipe and in ``model.json``.
    package : str
        The task's package. Its ``data`` module defines ``prepare_data``.
    commands : tuple of str
        The commands of ``sb-espnet`` that run the task's models.
    model_class, evaluator_class : str
        The classes in the modules ``inference`` and ``metrics``.
    brain_class, espnet_class : str, optional
        The classes in the modules ``brain`` and ``espnet``, if the task trains in that toolkit.
    speechbrain_modules : tuple of str
        The recipe keys of the modules that a SpeechBrain model directory stores.
    training_modules : tuple of str
        The recipe keys of the modules that the Brain calls only in training.
    graph_output : GraphOutput, optional
        Without it the task has no export, and its model class opens the directory itself.
    is_streaming : bool
        Whether the graph computes steps of a stream from a state.
    is_single_threaded : bool
        Whether the graph's layers are too small to gain from several threads.
    has_threshold : bool
        Whether training selects a decision threshold on the validation data.
    """

    name: str
    package: str
    commands: tuple[str, ...]
    model_class: str
    evaluator_class: str
    brain_class: str | None = None
    espnet_class: str | None = None
    speechbrain_modules: tuple[str, ...] = ()
    training_modules: tuple[str, ...] = ()
    graph_output: GraphOutput | None = None
    is_streaming: bool = False
    is_single_threaded: bool = False
    has_threshold: bool = False

    def list_toolkits(self) -> list[str]:
        classes = {"speechbrain": self.brain_class, "espnet": self.espnet_class}
        return [toolkit for toolkit, class_name in classes.items() if class_name]

    def list_module_keys(self) -> tuple[str, ...]:
        """Return the keys of the modules that each SpeechBrain recipe of the task has."""
        return ("compute_features", *self.speechbrain_modules, *self.training_modules)

    def import_member(self, module_name: str, member_name: str | None) -> Any:
        return getattr(import_module(f"{self.package}.{module_name}"), str(member_name))
