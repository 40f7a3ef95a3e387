"""Write the model directories that SpeechBrain's own inference classes load."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.speechbrain.loading import HPARAMS_FILE
from sb_espnet_ext.speechbrain.normalizer import NORMALIZER_KEY, is_input_normalization

EXPECT_LENGTH = "speechbrain.dataio.encoder.CategoricalEncoder.expect_len"

COMMON_YAML = """
audio_normalizer: !new:speechbrain.dataio.preprocess.AudioNormalizer
  sample_rate: !ref <sample_rate>

# The default hook would keep random weights for a missing key.
load_strictly: !name:speechbrain.utils.checkpoints.torch_recovery
  end_of_epoch: true
"""

# For EncoderClassifier and SpeakerRecognition. It ends inside ``modules``.
EMBEDDING_YAML = """
mean_var_norm_emb: !new:speechbrain.nnet.containers.LengthsCapableSequential
  - !new:torch.nn.Identity

# SpeechBrain gives lengths to embedding_model but not to compute_features, so the front end runs
# there: padding then changes nothing.
modules:
  compute_features: !new:torch.nn.Identity
  mean_var_norm: !ref <mean_var_norm_emb>
  mean_var_norm_emb: !ref <mean_var_norm_emb>
  embedding_model: !new:sb_espnet_ext.lobes.WaveformModel
    features: !ref <compute_features>
    network: !ref <embedding_model>
"""

# For EncoderASR and Pretrained.
ENCODER_YAML = """
modules:
  encoder: !new:sb_espnet_ext.lobes.WaveformModel
    features: !ref <compute_features>
    network: !ref <model>
"""

# With mean_var_norm, this replaces the last line of either. SpeechBrain moves the statistics to
# the device only for a direct entry of ``modules``.
NETWORK_LINE = re.compile(r"^    network: (.*)$", re.MULTILINE)
NORMALIZED_NETWORK_YAML = r"""    network: !new:sb_espnet_ext.lobes.feature_norm.NormalizedNetwork
      normalizer: !ref <mean_var_norm>
      network: \1
  feature_norm: !ref <mean_var_norm>"""


def write_pretrained(
    directory: Path,
    recipe: Recipe,
    inference_yaml: str,
    modules: Mapping[str, Any],
    label_encoders: Mapping[str, Any],
) -> None:
    """Write ``hyperparams.yaml``, and a ``.ckpt`` for each module and label encoder by its key."""
    if NORMALIZER_KEY in modules:
        inference_yaml = NETWORK_LINE.sub(NORMALIZED_NETWORK_YAML, inference_yaml)
    # The statistics of these are outside the state dict, and they have their own hooks.
    hooked_names = [name for name, module in modules.items() if is_input_normalization(module)]
    lines = [
        recipe.format_yaml("sample_rate", "compute_features", *modules)
        + COMMON_YAML
        + inference_yaml,
        "pretrainer: !new:speechbrain.utils.parameter_transfer.Pretrainer",
        "  loadables:",
        *(f"    {name}: !ref <{name}>" for name in (*modules, *label_encoders)),
        "  custom_hooks:",
        *(f"    {name}: !ref <load_strictly>" for name in modules if name not in hooked_names),
    ]
    for name, module in modules.items():
        state = module._statistics_dict() if name in hooked_names else module.state_dict()
        weights = {key: torch.as_tensor(value).cpu() for key, value in state.items()}
        torch.save(weights, directory / f"{name}.ckpt")
    for name, encoder in label_encoders.items():
        path = directory / f"{name}.ckpt"
        encoder.save(path)
        # SpeechBrain splits a line at its first " => ", so a label's own is escaped.
        path.write_text(re.sub(r"(?<= )=(?=> .*=> )", r"\\x3d", path.read_text("utf-8")), "utf-8")
        lines.append(f"__count_{name}: !apply:{EXPECT_LENGTH} [!ref <{name}>, {len(encoder)}]")
    (directory / HPARAMS_FILE).write_text("\n".join([*lines, ""]), encoding="utf-8")


def append_threshold(directory: Path, threshold: float) -> None:
    """Copy the threshold to ``hparams.threshold``, since SpeechBrain does not read model.json."""
    with (directory / HPARAMS_FILE).open("a", encoding="utf-8") as file:
        file.write(f"threshold: {threshold:.8f}\n")
