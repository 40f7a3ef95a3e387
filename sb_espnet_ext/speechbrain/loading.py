"""Read a model directory that was trained in SpeechBrain, importing only what it names."""

from pathlib import Path

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.config.task_spec import TaskSpec
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.runtime.allowlist import check_recipe
from sb_espnet_ext.runtime.modules import EncoderWithHead, ModelModules
from sb_espnet_ext.runtime.weights import load_weights
from sb_espnet_ext.speechbrain.normalizer import NORMALIZER_KEY, read_normalizer

HPARAMS_FILE = "hyperparams.yaml"


def read_modules(spec: TaskSpec, directory: Path, trust_remote_code: bool) -> ModelModules:
    names, recipe = spec.speechbrain_modules, Recipe(directory / HPARAMS_FILE)
    keys = ["compute_features", *names, *({NORMALIZER_KEY} & recipe.keys)]
    if spec.is_streaming and NORMALIZER_KEY in keys:
        raise InputError(f"{recipe.path}: a spotter cannot have {NORMALIZER_KEY}, as it streams")
    if not trust_remote_code:
        check_recipe(recipe, keys)
    values, normalizer = recipe.load_values(*keys), None
    if NORMALIZER_KEY in values:
        normalizer = read_normalizer(values[NORMALIZER_KEY], directory / f"{NORMALIZER_KEY}.ckpt")
    modules = [load_weights(values[name], directory / f"{name}.ckpt") for name in names]
    # SpeechBrain's name for an encoder that pools over time.
    network = EncoderWithHead(*modules) if names[0] == "embedding_model" else modules[0]
    return ModelModules(values["compute_features"], network, normalizer)
