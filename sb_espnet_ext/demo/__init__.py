"""The bundled synthetic corpus, and the settings with which the demos train on it."""

from pathlib import Path
from typing import NamedTuple

CORPUS = Path(__file__).with_name("digits")
NOTICE = (
    "Training {recipe} on ten digits in 36 synthetic voices (espeak-ng). "
    "The result says nothing about real speech."
)


class Demo(NamedTuple):
    recipes: dict[str, str]  # the recipe and its overrides, by toolkit; the first is the default
    command: str  # that runs the trained model
    files: tuple[str, ...] = ("seven/m7_nohash_0.ogg",)  # of the test split


_ASR_OPTIONS = (
    "--train_strings 1200 --valid_strings 60 --test_strings 120 --batch_seconds 16 "
    "--hidden_size 128 --bottleneck 32 --time_strides [1,1,3,3,3] --lr 0.005"
)
_SPEAKER_OPTIONS = "--valid_trials 300 --test_trials 2000 --batch_size 32 --n_mels 40"
DEMOS = {
    "kws": Demo(
        {
            "speechbrain": "kws/tenet12 --number_of_epochs 30 --batch_size 32",
            "espnet": "kws/tenet12_espnet --max_epoch 4 --steps_per_epoch 100 --batch_size 32",
        },
        "classify",
    ),
    "asr": Demo(
        {
            "speechbrain": f"asr/tdnnf_small {_ASR_OPTIONS} --number_of_epochs 3",
            "espnet": f"asr/tdnnf_small_espnet {_ASR_OPTIONS} --max_epoch 3 --steps_per_epoch 200",
        },
        "transcribe",
    ),
    "speaker": Demo(
        {
            "speechbrain": f"speaker/se_resnet_small {_SPEAKER_OPTIONS} --number_of_epochs 12",
            "espnet": f"speaker/se_resnet_small_espnet {_SPEAKER_OPTIONS} --max_epoch 3 "
            "--steps_per_epoch 60",
        },
        "verify",
        ("seven/m7_nohash_0.ogg", "seven/m7_nohash_1.ogg", "seven/f5_nohash_0.ogg"),
    ),
    "separation": Demo(
        {
            "espnet": "separation/eend_ss_small --max_speakers 2 --mixture_seconds 2 "
            "--train_mixtures 1000 --valid_mixtures 20 --test_mixtures 40 --max_epoch 3 "
            "--steps_per_epoch 250 --filters 64 --bottleneck 32 --hidden 64 --blocks 6 --stacks 1 "
            "--diarizer_width 24 --diarizer_blocks 1 --lr 0.006"
        },
        "separate",
    ),
}
