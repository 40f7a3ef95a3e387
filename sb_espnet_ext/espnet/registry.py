"""Register this package's classes under their names in ESPnet's configs."""

from importlib import import_module
from types import ModuleType

CLASS_MODULES = {
    "BoundedAttractor": "sb_espnet_ext.espnet.attractor",
    "FastTransformerEncoder": "sb_espnet_ext.espnet.transformer",
    "Float32SISNRLoss": "sb_espnet_ext.espnet.si_snr",
    "LogMelFrontend": "sb_espnet_ext.espnet.frontend",
    "MFCCFrontend": "sb_espnet_ext.espnet.frontend",
    "StockMelFrontend": "sb_espnet_ext.espnet.frontend",
    "MultiMask": "sb_espnet_ext.espnet.multi_mask",
    "ReplicaConvEncoder": "sb_espnet_ext.espnet.conv_encoder",
    "TCNSeparator": "sb_espnet_ext.espnet.tcn",
    "SEResNetEncoder": "sb_espnet_ext.espnet.se_resnet",
    "SEResNetPooling": "sb_espnet_ext.espnet.se_resnet",
    "SEResNetProjector": "sb_espnet_ext.espnet.se_resnet",
    "TDNNFEncoder": "sb_espnet_ext.espnet.encoders",
    "TENetEncoder": "sb_espnet_ext.espnet.encoders",
}

_FRONTENDS = {
    "ext_log_mel": "LogMelFrontend",
    "ext_mfcc": "MFCCFrontend",
    "ext_stock_mel": "StockMelFrontend",
}
_ENCODERS = {"tenet": "TENetEncoder", "tdnnf": "TDNNFEncoder"}
_SEPARATORS = {"ext_tcn_nomask": "TCNSeparator"}  # ESPnet builds a mask only after "*nomask"
_WAVEFORM_ENCODERS = {"ext_conv": "ReplicaConvEncoder"}
_MASKS = {"ext_multi_mask": "MultiMask"}
_DIARIZERS = {"ext_transformer": "FastTransformerEncoder"}
_ATTRACTORS = {"ext_rnn": "BoundedAttractor"}

# task -> slot -> name in a config -> class. enh_s2t holds copies of the other tasks' slots.
SLOTS = {
    "asr": {"frontend": _FRONTENDS, "encoder": _ENCODERS},
    "cls": {"frontend": _FRONTENDS, "encoder": _ENCODERS},
    "diar": {"frontend": _FRONTENDS, "encoder": _DIARIZERS, "attractor": _ATTRACTORS},
    "enh": {
        "separator": _SEPARATORS,
        "mask_module": _MASKS,
        "encoder": _WAVEFORM_ENCODERS,
        "criterion": {"ext_si_snr": "Float32SISNRLoss"},
    },
    "enh_s2t": {
        "asr_encoder": _ENCODERS,
        "enh_encoder": _WAVEFORM_ENCODERS,
        "enh_separator": _SEPARATORS,
        "enh_mask_module": _MASKS,
        "diar_frontend": _FRONTENDS,
        "diar_encoder": _DIARIZERS,
        "diar_attractor": _ATTRACTORS,
    },
    "spk": {
        "frontend": _FRONTENDS,
        "encoder": {"se_resnet": "SEResNetEncoder"},
        "pooling": {"se_resnet": "SEResNetPooling"},
        "projector": {"se_resnet": "SEResNetProjector"},
    },
}


def register() -> None:
    """Add the classes to every ESPnet task that has a slot for them. Idempotent."""
    for task in SLOTS:
        register_in(import_module(f"espnet2.tasks.{task}"))


def register_in(task: ModuleType) -> None:
    """Add the classes to ``task``, a module of ``espnet2.tasks``. Existing names are kept."""
    for slot, classes in SLOTS.get(task.__name__.rpartition(".")[2], {}).items():
        choices = getattr(task, f"{slot}_choices").classes
        for name, class_name in classes.items():
            choices.setdefault(name, getattr(import_module(CLASS_MODULES[class_name]), class_name))
