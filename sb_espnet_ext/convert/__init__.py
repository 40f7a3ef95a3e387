"""Convert Kaldi and Keras models to lobes."""

from sb_espnet_ext.convert.kaldi import from_kaldi
from sb_espnet_ext.convert.keras import from_keras
from sb_espnet_ext.convert.serialization import load, save

__all__ = ["from_kaldi", "from_keras", "load", "save"]
