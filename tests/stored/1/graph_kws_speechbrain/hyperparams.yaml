sample_rate: 16000
compute_features: !new:sb_espnet_ext.lobes.MFCC
  sample_rate: 16000
  n_mels: 64
  n_mfcc: 40
  min_seconds: 1.0
embedding_model: &id001 !new:sb_espnet_ext.lobes.TENet6Narrow
  input_size: 40
  mtconv: true
  branch_norm: false
classifier: !new:torch.nn.Sequential
- !new:torch.nn.Dropout [0.1]
- !new:torch.nn.Linear [!apply:getattr [*id001, embedding_size], 10]
- !new:torch.nn.LogSoftmax [-1]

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
  classifier: !ref <classifier>

label_encoder: !new:speechbrain.dataio.encoder.CategoricalEncoder

pretrainer: !new:speechbrain.utils.parameter_transfer.Pretrainer
  loadables:
    embedding_model: !ref <embedding_model>
    classifier: !ref <classifier>
    label_encoder: !ref <label_encoder>
  custom_hooks:
    embedding_model: !ref <load_strictly>
    classifier: !ref <load_strictly>
__count_label_encoder: !apply:speechbrain.dataio.encoder.CategoricalEncoder.expect_len [!ref <label_encoder>, 10]
