"""EER of the small SE-ResNet and of SpeechBrain's ECAPA-TDNN, on the same data in the same time.

python benchmarks/speaker_accuracy.py CORPORA OUTPUT_DIRECTORY [NAME ...]

CORPORA contains speech_commands, LibriSpeech/train-clean-100 and LibriSpeech/dev-clean. ECAPA-TDNN
uses the recipe's features, augmentation, loss and optimizer; its epoch count gives the same
training time on the machine that docs/figures.md names. The training time is printed.
"""

import sys
from pathlib import Path

from recipe_runs import Variant, train_variant

ECAPA = """embedding_model: !new:speechbrain.lobes.models.ECAPA_TDNN.ECAPA_TDNN
  channels: [128, 128, 128, 128, 384]
  input_size: !ref <n_mels>
  lin_neurons: !ref <embedding_size>
"""
VARIANTS = {
    "speechbrain": Variant("speaker/se_resnet_small"),
    "ecapa": Variant("speaker/se_resnet_small", "--number_of_epochs 28 --lr 0.001", ECAPA),
    "espnet": Variant("speaker/se_resnet_small_espnet", "--max_epoch 3"),
}


def main(corpora, output_directory, *names):
    arguments = ["--data_folder", Path(corpora, "speech_commands")]
    arguments += ["--more_data_folders", Path(corpora, "LibriSpeech/train-clean-100")]
    arguments += ["--test_folder", Path(corpora, "LibriSpeech/dev-clean")]
    for name in names or VARIANTS:
        run = train_variant(VARIANTS[name], Path(output_directory, name), *arguments)
        metrics = (
            f"{scoring}: EER {run.results[scoring]['eer']:.2%}, "
            f"minDCF {run.results[scoring]['min_dcf']:.3f}"
            for scoring in ("cosine", "as_norm")
        )
        print(f"{name:12} {run.cpu_minutes:5.1f} CPU minutes", *metrics, sep="  ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
