"""Small models in the layouts that SpeechBrain writes, made with its own classes."""

import torch
from helpers import CLIP, randomize_norms, write_text
from hyperpyyaml import load_hyperpyyaml
from speechbrain.dataio.encoder import CategoricalEncoder

from sb_espnet_ext.data.audio import read_audio

SPEECH = read_audio(CLIP, 16000)
RESNET_YAML = """
n_mels: 16
pretrained_path: publisher/spkrec-resnet
compute_features: !new:speechbrain.lobes.features.Fbank
  n_mels: !ref <n_mels>
mean_var_norm: !new:speechbrain.processing.features.InputNormalization
  norm_type: sentence
  std_norm: False
embedding_model: !new:speechbrain.lobes.models.ResNet.ResNet
  input_size: !ref <n_mels>
  channels: [8, 8, 16, 16]
  block_sizes: [1, 1, 1, 1]
  lin_neurons: 12
classifier: !new:speechbrain.lobes.models.ECAPA_TDNN.Classifier
  input_size: 12
  out_neurons: 3
mean_var_norm_emb: !new:speechbrain.processing.features.InputNormalization
  norm_type: global
  std_norm: False
label_encoder: !new:speechbrain.dataio.encoder.CategoricalEncoder
modules:
  compute_features: !ref <compute_features>
  mean_var_norm: !ref <mean_var_norm>
  embedding_model: !ref <embedding_model>
  mean_var_norm_emb: !ref <mean_var_norm_emb>
  classifier: !ref <classifier>
pretrainer: !new:speechbrain.utils.parameter_transfer.Pretrainer
  loadables:
    embedding_model: !ref <embedding_model>
    classifier: !ref <classifier>
    label_encoder: !ref <label_encoder>
  paths:
    embedding_model: !ref <pretrained_path>/embedding_model.ckpt
    classifier: !ref <pretrained_path>/classifier.ckpt
    label_encoder: !ref <pretrained_path>/label_encoder.txt
"""


def write_label_encoder(path, labels):
    encoder = CategoricalEncoder()
    encoder.update_from_iterable(labels)
    encoder.save(path)


def write_published_model(directory, text=RESNET_YAML):
    """Write a directory in the layout of SpeechBrain's published speaker models."""
    write_text(directory / "hyperparams.yaml", text)
    hparams = load_hyperpyyaml(text)
    for name in ("embedding_model", "classifier"):
        torch.save(randomize_norms(hparams[name]).state_dict(), directory / f"{name}.ckpt")
    write_label_encoder(directory / "label_encoder.txt", ["a", "b", "c"])
    return directory


def open_in_speechbrain(inference_class, directory):
    return inference_class.from_hparams(directory, overrides={"pretrained_path": str(directory)})
