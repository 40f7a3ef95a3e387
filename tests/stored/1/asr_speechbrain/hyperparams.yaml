sample_rate: 16000
compute_features: !new:sb_espnet_ext.lobes.LogMel
  sample_rate: 16000
  n_mels: 12
  hop_ms: 10
  subtract_mean: true
model: !new:sb_espnet_ext.speechbrain.ctc.CTCModel
  encoder: !new:sb_espnet_ext.lobes.TDNNF
    input_size: 12
    output_size: 8
    hidden_size: 16
    bottleneck: 4
    time_strides: [1, 3]
    subsampling: 3
    constraint_interval: 4
    dropout: 0,0@0.20,0.1@0.50,0
    dropout_steps: 16
  output_layer: !new:torch.nn.Linear [8, 10]
  subsampling: 3

audio_normalizer: !new:speechbrain.dataio.preprocess.AudioNormalizer
  sample_rate: !ref <sample_rate>

# The default hook would keep random weights for a missing key.
load_strictly: !name:speechbrain.utils.checkpoints.torch_recovery
  end_of_epoch: true

modules:
  encoder: !new:sb_espnet_ext.lobes.WaveformModel
    features: !ref <compute_features>
    network: !ref <model>

tokenizer: !new:speechbrain.dataio.encoder.CTCTextEncoder
decoding_function: !name:sb_espnet_ext.speechbrain.ctc.decode
  blank: 0

pretrainer: !new:speechbrain.utils.parameter_transfer.Pretrainer
  loadables:
    model: !ref <model>
    tokenizer: !ref <tokenizer>
  custom_hooks:
    model: !ref <load_strictly>
__count_tokenizer: !apply:speechbrain.dataio.encoder.CategoricalEncoder.expect_len [!ref <tokenizer>, 10]
