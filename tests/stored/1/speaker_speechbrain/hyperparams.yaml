sample_rate: 16000
compute_features: !new:sb_espnet_ext.lobes.LogMel
  sample_rate: 16000
  n_mels: 12
  subtract_mean: true
embedding_model: !new:sb_espnet_ext.lobes.SEResNet
  channels: [4, 4, 4, 4]
  block_sizes: [1, 1, 1, 1]
  input_size: 12
  lin_neurons: 8

audio_normalizer: !new:speechbrain.dataio.preprocess.AudioNormalizer
  sample_rate: !ref <sample_rate>

# The default hook would keep random weights for a missing key.
load_strictly: !name:speechbrain.utils.checkpoints.torch_recovery
  end_of_epoch: true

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

threshold: 0.73949292

pretrainer: !new:speechbrain.utils.parameter_transfer.Pretrainer
  loadables:
    embedding_model: !ref <embedding_model>
  custom_hooks:
    embedding_model: !ref <load_strictly>
