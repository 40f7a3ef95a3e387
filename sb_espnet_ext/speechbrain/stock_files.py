"""Find the checkpoint files of a SpeechBrain pretrained directory or results directory."""

import math
from contextlib import suppress
from pathlib import Path

from yaml import Node

from sb_espnet_ext.errors import InputError
from sb_espnet_ext.runtime.hub import download_files, parse_repository_name
from sb_espnet_ext.speechbrain.stock_layout import get_submodules
from sb_espnet_ext.speechbrain.stock_yaml import StockYaml, compose_mapping

METADATA_FILE = "CKPT.yaml"
# The metrics by which the recipes keep checkpoints, with the sign that makes lower better.
METRIC_SIGNS = {
    **dict.fromkeys(("wer", "cer", "per", "eer", "errorrate", "error_rate", "error"), 1),
    **dict.fromkeys(("acc", "accuracy"), -1),
    "loss": 1,
}


def find_best_checkpoint(results_directory: Path) -> Path | None:
    """Return the best validated checkpoint, and among equals or without metrics the latest."""
    files = sorted(results_directory.glob(f"*/CKPT+*/{METADATA_FILE}"))
    files += sorted(results_directory.glob(f"CKPT+*/{METADATA_FILE}"))
    metadata = {file.parent: _read_numbers(file) for file in files}
    metric = next((key for key in METRIC_SIGNS if any(key in m for m in metadata.values())), "loss")

    def get_rank(checkpoint: Path) -> tuple[float, float]:
        numbers = metadata[checkpoint]
        value = METRIC_SIGNS[metric] * numbers[metric] if metric in numbers else math.inf
        return value, -numbers.get("unixtime", 0)

    return min(metadata, key=get_rank, default=None)


def _read_numbers(path: Path) -> dict[str, float]:
    """SpeechBrain's own reader would execute the tags of the file."""
    numbers = {}
    for key, node in compose_mapping(path).items():
        with suppress(TypeError, ValueError):
            numbers[key.lower()] = float(node.value)
    return numbers


class StockFiles:
    """The files of the ``checkpoint`` of a results directory, or else of the pretrainer."""

    def __init__(self, hparams: StockYaml, checkpoint: Path | None) -> None:
        self.hparams, self.checkpoint = hparams, checkpoint
        keys = ("checkpointer", "recoverables") if checkpoint else ("pretrainer", "loadables")
        self.stored_nodes = hparams.get_children(hparams.find_node(*keys))

    def find_state(self, module: Node) -> tuple[Path, str] | None:
        """Return the file with the state of ``module``, and the prefix of its keys there."""
        visited = set()
        pending = [(node, name, "") for name, node in self.stored_nodes.items()]
        for node, name, prefix in pending:
            if node is module:
                return self.find_file(name), prefix
            if node not in visited:
                visited.add(node)
                submodules = get_submodules(self.hparams, node) or {}
                pending += [(child, name, f"{prefix}{key}.") for key, child in submodules.items()]
        return None

    def find_file(self, name: str) -> Path:
        """Return the file of a recoverable or loadable. Only a missing file is downloaded."""
        file_name, directory = f"{name}.ckpt", self.hparams.path.parent
        if self.checkpoint:
            return self.checkpoint / file_name
        source = file_name
        candidates = [directory / file_name, directory / "save" / file_name]
        with suppress(InputError):  # the path may depend on a placeholder
            if path := self.hparams.load_value(self.hparams.find_node("pretrainer", "paths", name)):
                source = str(path)
                candidates[:0] = directory / source, directory / Path(source).name
                if Path(source).parent != Path():  # SpeechBrain reads it from the working directory
                    candidates.insert(1, Path(source))
        if existing := next(filter(Path.is_file, candidates), None):
            return existing
        parts = source.split("/", 2)
        if len(parts) == 3 and (repository := parse_repository_name("/".join(parts[:2]))):
            return download_files(repository, [parts[2]]) / parts[2]
        raise InputError(f"{directory}: lacks {Path(source).name}, the file of its {name}")
