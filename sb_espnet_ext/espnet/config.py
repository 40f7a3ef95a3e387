"""Compile a hyperpyyaml recipe to the plain YAML that ESPnet and its egs2 scripts take."""

from typing import Any

import yaml

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.errors import InputError

# spk.sh requires these lists in data/, whatever its dump directory is.
EGS2_NOISE_LISTS = ("data/musan_noise.scp", "data/musan_music.scp")
EGS2_RIR_LIST = "data/rirs.scp"


class _PlainDumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def compile_config(recipe: Recipe) -> str:
    """Return the recipe's ``espnet`` block, with references, includes and overrides resolved."""
    config = _load_without_data(recipe, "espnet")
    if not isinstance(config, dict):
        raise InputError(f"{recipe.path}: the espnet block must be a mapping, found {config!r}")
    try:
        return _dump_config(config)
    except yaml.representer.RepresenterError as error:
        raise InputError(
            f"{recipe.path}: the espnet block must contain plain values, found {error.args[1]!r}"
        ) from None


def compile_egs2_config(recipe: Recipe) -> str:
    """Return ``compile_config``'s result, adapted to the options and files of egs2's scripts."""
    config = yaml.safe_load(compile_config(recipe))
    # The scripts pass one for each input, and ESPnet appends those to a config's.
    config.pop("fold_length", None)
    if config.get("preprocessor") == "spk":
        _add_augmentation_lists(config.setdefault("preprocessor_conf", {}), recipe)
        # This task's collect_feats returns no lengths, and then fails on files of unequal length.
        config.setdefault("model_conf", {})["extract_feats_in_collect_stats"] = False
    if "diar" in config.get("subtask_series", []) and "best_model_criterion" in config:
        criterion = ["valid", "loss_enh", "min"]  # selects enh_diar.sh's default inference_model
        if criterion not in config["best_model_criterion"]:
            config["best_model_criterion"].append(criterion)
    return _dump_config(config)


def _add_augmentation_lists(options: dict[str, Any], recipe: Recipe) -> None:
    """Name the lists of noise and impulse responses that ``sb-espnet train`` would write."""
    if options.get("noise_apply_prob", 1) > 0 and "noise_info" not in options:
        snr_range = [_load_without_data(recipe, key) for key in ("snr_low", "snr_high")]
        options["noise_info"] = [[1.0, path, [1, 1], snr_range] for path in EGS2_NOISE_LISTS]
    if options.get("rir_apply_prob", 0) > 0:
        options.setdefault("rir_scp", EGS2_RIR_LIST)


def _load_without_data(recipe: Recipe, key: str) -> Any:
    """The config does not depend on the data, which the trainer or an egs2 script supplies."""
    return recipe.apply_overrides(data_folder="data").load_value(key)


def _dump_config(config: dict[str, Any]) -> str:
    return yaml.dump(config, Dumper=_PlainDumper, sort_keys=False, allow_unicode=True)
