sample_rate: 8000
compute_features: !new:sb_espnet_ext.lobes.MFCC
  sample_rate: 8000
  n_mels: 12
  n_mfcc: 8
model: !new:sb_espnet_ext.lobes.TENet
  channels: 6
  block_depth: 1
  input_size: 8
  classes: 3
  dropout: 0.1
  causal: true
  window: 4

audio_normalizer: !new:speechbrain.dataio.preprocess.AudioNormalizer
  sample_rate: !ref <sample_rate>

# The default hook would keep random weights for a missing key.
load_strictly: !name:speechbrain.utils.checkpoints.torch_recovery
  end_of_epoch: true

modules:
  encoder: !new:sb_espnet_ext.lobes.WaveformModel
    features: !ref <compute_features>
    network: !ref <model>

pretrainer: !new:speechbrain.utils.parameter_transfer.Pretrainer
  loadables:
    model: !ref <model>
  custom_hooks:
    model: !ref <load_strictly>
