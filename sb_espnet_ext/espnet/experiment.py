"""Find the config, the weights, the task and the labels of a directory that ESPnet wrote."""

import fnmatch
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from sb_espnet_ext.config.model_info import ModelInfo
from sb_espnet_ext.data.audio_validation import read_headers
from sb_espnet_ext.data.text_files import read_lines
from sb_espnet_ext.errors import InputError

CONFIG_FILE = "config.yaml"
PACKED_INDEX_FILE = "meta.yaml"
DEFAULT_SAMPLE_RATE = 16000  # of ESPnet's front ends
# The classes of each task's network. A stock class has the one that replaces it.
NETWORK_CLASSES: dict[str, dict[str, dict[str, str]]] = {
    "asr": {"encoder": {"tdnnf": "tdnnf"}},
    "kws": {"encoder": {"tenet": "tenet"}},
    "speaker": {"encoder": {"se_resnet": "se_resnet"}},
    "separation": {
        "enh_separator": {"tcn_nomask": "ext_tcn_nomask"},
        "enh_mask_module": {"multi_mask": "ext_multi_mask"},
        "diar_encoder": {"transformer": "ext_transformer"},
        "diar_attractor": {"rnn": "ext_rnn"},
    },
}
# A key that tells the task's config from those of the tasks that follow it.
TASK_KEYS = {
    "separation": "subtask_series",
    "speaker": "projector",
    "asr": "ctc_conf",
    "kws": "token_list",
}


def read_config(path: Path) -> dict[str, Any]:
    try:
        config = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"{path}: cannot build the model: {error}") from None
    if not isinstance(config, dict):
        raise InputError(f"{path}: cannot build the model: expected lines of 'key: value'")
    return config


class EspnetExperiment:
    """An experiment directory, or an unpacked archive with ``meta.yaml``.

    The constructor reads only YAML, and raises ``InputError`` for an unsupported model.
    """

    def __init__(self, directory: Path) -> None:
        self.config_path, self._packed_weights = directory / CONFIG_FILE, None
        if (directory / PACKED_INDEX_FILE).is_file():
            index_path = directory / PACKED_INDEX_FILE
            index = read_config(index_path)
            self.config_path = directory / _get_packed_file(index, "yaml_files", index_path)
            self._packed_weights = directory / _get_packed_file(index, "files", index_path)
        self.config = read_config(self.config_path)
        self.task = next((task for task, key in TASK_KEYS.items() if key in self.config), None)
        self._replace_network_classes()

    def _replace_network_classes(self) -> None:
        config, path = self.config, self.config_path
        if self.task is None:
            slots = config.keys() & {"separator", "encoder", "tts", "lm"}
            found = ", ".join(f"{slot}: {config[slot]}" for slot in sorted(slots))
            raise InputError(
                f"{path}: {found or 'its task'} is unsupported; expected the config of ESPnet's "
                "asr, cls, spk or enh_s2t"
            )
        for slot, classes in NETWORK_CLASSES[self.task].items():
            name = str(config.get(slot)).lower()
            config[slot] = classes.get(name, name)
            if config[slot] not in classes.values():
                expected = " or ".join(sorted({*classes, *classes.values()}))
                raise InputError(f"{path}: {slot}: {name} is unsupported; expected {expected}")
        if self.task != "separation" and (config.get("input_size") or not config.get("frontend")):
            raise InputError(f"{path}: the model has no frontend, and takes precomputed features")
        if limit := self._get_section("enh_mask_module_conf").get("max_num_spk"):
            options = self._get_section("diar_attractor_conf")
            config["diar_attractor_conf"] = {"max_num_spk": limit} | options

    def _get_section(self, key: str) -> dict[str, Any]:
        section = self.config.get(key)
        return section if isinstance(section, dict) else {}

    def _get_triples(self, key: str) -> list[tuple[str, str, str]]:
        try:
            return [(str(a), str(b), str(c)) for a, b, c in self.config.get(key) or []]
        except (TypeError, ValueError):
            raise InputError(
                f"{self.config_path}: expected rows of three values in {key}"
            ) from None

    def find_weights(self) -> Path:
        """Return the checkpoint that the task's egs2 script would use."""
        if self._packed_weights:
            return self._packed_weights
        directory = self.config_path.parent
        kinds = ("ave", "best") if self.task == "asr" else ("best", "ave")
        criteria = self._get_triples("best_model_criterion")
        # An average links to the file with the count in its name, and a copy may lack the links.
        patterns = [
            f"{split}.{metric}.{kind}*.pth"
            for split, metric, _ in sorted(criteria, key=lambda criterion: criterion[0] != "valid")
            for kind in kinds
        ]
        names = sorted(path.name for path in directory.glob("*.pth") if path.is_file())
        for pattern in (*patterns, "valid.*.pth"):
            # Averages up to an earlier epoch have "till" in their names.
            if matches := [name for name in fnmatch.filter(names, pattern) if "till" not in name]:
                return directory / matches[0]
        if len(names) == 1:
            return directory / names[0]
        raise InputError(f"{directory}: has no validated checkpoint; expected valid.*.pth")

    def find_recipe_file(self, name: str) -> Path | None:
        """Return the file of a path that is relative to the recipe's directory."""
        candidates = (parent / name for parent in self.config_path.absolute().parents)
        return next(filter(Path.is_file, candidates), None)

    def read_tokens(self) -> list[str]:
        tokens = self.config.get("token_list")
        if isinstance(tokens, str) and (path := self.find_recipe_file(tokens)):
            return [line for _, line in read_lines(path)]
        if not isinstance(tokens, list):
            raise InputError(f"{self.config_path}: cannot find its token_list, {tokens!r}")
        return list(map(str, tokens))

    def read_info(self) -> ModelInfo:
        labels = []
        if self.task == "kws":
            labels = self.read_tokens()[:-1]  # <unk> has no output
        elif self.task == "asr":
            labels = list(map(self._convert_token, self.read_tokens()))
        return ModelInfo(str(self.task), "espnet", self._find_sample_rate(), labels)

    def _convert_token(self, token: str) -> str:
        if token == "<space>":
            return " "
        if token in ("<blank>", "<unk>", "<sos/eos>"):
            return token
        if self.config.get("token_type") in ("word", "phn"):
            return f" {token}"
        return token.replace("▁", " ")

    def _find_sample_rate(self) -> int:
        from humanfriendly import InvalidSize, parse_size

        rates = [
            self._get_section("frontend_conf").get("fs"),
            self._get_section("diar_frontend_conf").get("fs"),
            self._get_section("preprocessor_conf").get("sample_rate"),
            self.config.get("sample_rate"),
        ]
        if rate := next(filter(None, rates), None):
            try:
                return int(parse_size(str(rate)))
            except InvalidSize:
                raise InputError(f"{self.config_path}: {rate!r} is not a sample rate") from None
        return self._read_training_rate() or self._get_default_rate()

    def _read_training_rate(self) -> int | None:
        """Return the rate of the first training file, if the data are still there."""
        for table_name, _, kind in self._get_triples("train_data_path_and_name_and_type"):
            if kind == "sound" and (table := self.find_recipe_file(table_name)):
                _, first_line = next(read_lines(table), (0, ""))
                path = self.find_recipe_file(first_line.partition(" ")[2])
                return read_headers([path])[path].sample_rate if path else None
        return None

    def _get_default_rate(self) -> int:
        if self.task != "separation":
            return DEFAULT_SAMPLE_RATE
        # enh_diar.sh has the rate in no config, but in the name of this directory.
        if match := re.search(r"_stats_(\d+)(k?)/", str(self.config.get("train_shape_file"))):
            return int(match[1]) * (1000 if match[2] else 1)
        raise InputError(
            f"{self.config_path}: has no sample rate; add a line such as 'sample_rate: 8000'"
        )


def _get_packed_file(index: Mapping[str, Any], section: str, path: Path) -> str:
    files = index.get(section)
    entries = files.items() if isinstance(files, dict) else ()
    names = [name for key, name in entries if not str(key).startswith(("lm_", "ngram_"))]
    if not names:
        raise InputError(f"{path}: expected the model's file in {section}")
    return str(names[0])
