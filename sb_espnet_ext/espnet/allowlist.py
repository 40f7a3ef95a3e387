"""Check that a stored ESPnet config names only classes that are built from their arguments alone.

Others, such as ``s3prl``, ``huggingface`` or ``whisper``, download code or unpickle a file that
the config names.
"""

from collections.abc import Mapping
from typing import Any

from sb_espnet_ext.runtime.allowlist import UntrustedCodeError

STOCK_NAMES = {
    "frontend": {"default", "melspec_torch", "sliding_window"},
    "specaug": {"specaug"},
    "normalize": {"global_mvn", "utterance_mvn"},
    "model": {"espnet"},
    "preencoder": {"linear", "sinc"},
    "encoder": {
        "branchformer",
        "conformer",
        "conv",
        "e_branchformer",
        "ecapa_tdnn",
        "identity",
        "mfaconformer",
        "rawnet3",
        "resnet",
        "rnn",
        "same",
        "ska_tdnn",
        "stft",
        "transformer",
        "vgg_rnn",
        "xvector",
    },
    "postencoder": {"length_adaptor"},
    "decoder": {"conv", "linear", "rnn", "same", "stft", "transducer", "transformer"},
    "pooling": {"chn_attn_stat", "mean", "stats"},
    "projector": {"rawnet3", "ska_tdnn", "xvector"},
    "loss": {"aamsoftmax", "aamsoftmax_sc_topk", "softmax"},
    "separator": {"conformer", "dprnn", "rnn", "tcn", "tcn_nomask", "transformer"},
    "mask_module": {"multi_mask"},
    "label_aggregator": {"label_aggregator"},
    "attractor": {"rnn"},
}
ENH_CRITERIA = {"l1", "mse", "mse_td", "l1_td", "mr_l1_tfd", "sdr", "si_snr", "snr"}
SUBTASK_PREFIXES = ("enh_", "diar_", "asr_", "st_")  # of the slots of enh_s2t


def check_config(task_class: Any, config: Mapping[str, Any], path: object) -> None:
    """Raise ``UntrustedCodeError`` for a slot whose class is neither ours nor in STOCK_NAMES."""
    # enh_s2t passes each entry of this list to eval.
    if config.get("subtask_series") not in (None, ["enh", "diar"]):
        raise UntrustedCodeError(path, f"subtask_series: {config['subtask_series']}")
    for criterion in config.get("enh_criterions") or config.get("criterions") or []:
        if criterion["name"] not in ENH_CRITERIA:
            raise UntrustedCodeError(path, f"the criterion {criterion['name']}")
    own_classes = {
        name
        for choices in task_class.class_choices_list
        for name, choice in choices.classes.items()
        if choice.__module__.startswith("sb_espnet_ext.")
    }
    for key, value in config.items():
        slot = key.partition("_")[2] if key.startswith(SUBTASK_PREFIXES) else key
        name = str(value).lower()
        if slot in STOCK_NAMES and name not in {"none", *own_classes, *STOCK_NAMES[slot]}:
            raise UntrustedCodeError(path, f"{key}: {value}")
