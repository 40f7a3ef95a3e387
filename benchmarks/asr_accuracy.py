"""WER of the small TDNN-F in each toolkit, with and without its constraint, and of peer encoders.

python benchmarks/asr_accuracy.py CORPORA OUTPUT_DIRECTORY [NAME ...]

CORPORA contains fsdd and LibriSpeech/dev-clean. The peer encoders use the recipe's data, features,
augmentation and optimizer; their epoch counts are estimates for the same training time, which is
printed.
"""

import sys
from pathlib import Path

from recipe_runs import Variant, train_variant

CRDNN = """encoder: !new:speechbrain.nnet.containers.LengthsCapableSequential
  - !new:speechbrain.lobes.models.CRDNN.CRDNN
    input_size: !ref <n_mels>
    cnn_blocks: 1
    cnn_channels: [16]
    inter_layer_pooling_size: [2]
    time_pooling: true
    time_pooling_size: !ref <subsampling>
    rnn_class: !name:speechbrain.nnet.RNN.LSTM
    rnn_layers: 2
    rnn_neurons: 128
    dnn_blocks: 1
    dnn_neurons: !ref <output_size>
"""
CONFORMER = """espnet:
  encoder: conformer
  encoder_conf:
    output_size: 96
    attention_heads: 2
    linear_units: 256
    num_blocks: 4
    input_layer: conv2d
    rel_pos_type: latest
    macaron_style: true
    cnn_module_kernel: 15
"""
SPEECHBRAIN, ESPNET = "asr/tdnnf_small", "asr/tdnnf_small_espnet"
DIGITS = "--sample_rate 8000 --batch_seconds 24"
UNCONSTRAINED = f"{DIGITS} --constraint_interval 0"
VARIANTS = {
    "speechbrain": Variant(SPEECHBRAIN, f"{DIGITS} --number_of_epochs 9"),
    "speechbrain_free": Variant(SPEECHBRAIN, f"{UNCONSTRAINED} --number_of_epochs 9"),
    "speechbrain_crdnn": Variant(SPEECHBRAIN, f"{DIGITS} --number_of_epochs 8 --bf16 false", CRDNN),
    "espnet": Variant(ESPNET, DIGITS),
    "espnet_free": Variant(ESPNET, UNCONSTRAINED),
    "espnet_conformer": Variant(ESPNET, f"{DIGITS} --max_epoch 6", CONFORMER),
    "librispeech": Variant(SPEECHBRAIN, "--number_of_epochs 18"),
}


def main(corpora, output_directory, *names):
    for name in names or VARIANTS:
        corpus = Path(corpora, "LibriSpeech/dev-clean" if name == "librispeech" else "fsdd")
        run = train_variant(VARIANTS[name], Path(output_directory, name), "--data_folder", corpus)
        rates = f"WER {run.results['wer']:.2%}  CER {run.results['cer']:.2%}"
        print(f"{name:18} {run.cpu_minutes:5.1f} CPU minutes  {rates}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
