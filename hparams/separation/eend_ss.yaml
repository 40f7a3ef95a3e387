# EEND-SS in the published size: separation, diarization and speaker counting, in ESPnet's loop.
# Maiti et al., arXiv 2203.17068.
#
#   sb-espnet train separation/eend_ss --data_folder DATA --output_folder OUT
#
# Any key above the espnet block can be set the same way, and so can ESPnet's own options.

toolkit: espnet
task: separation

# ---- Data: a LibriMix layout, or single-speaker recordings to mix ----
data_folder: !PLACEHOLDER
output_folder: results/separation/eend_ss
train_set: null  # subdirectories or manifests in data_folder; default: selected by their names
valid_set: null
test_sets: null  # each gets its own result
skip_invalid_audio: false  # true: list the files that cannot be used, and train without them
sample_rate: 8000
max_speakers: 3

librimix_mode: min  # used if data_folder contains both min and max
librimix_mixture: mix_both  # or mix_clean

train_mixtures: 30000  # simulated, in equal parts of 1 to max_speakers speakers
valid_mixtures: 1500
test_mixtures: 1500
mixture_seconds: 6
mixture_seed: 0

# ---- Training ----
seed: 1234
max_epoch: 100
steps_per_epoch: null  # default: one pass over the training mixtures
batch_size: 16
chunk_seconds: 3  # of a training item, with iterator_type: chunk
lr: 1e-3
diarization_weight: 0.2  # the separation loss has weight 1
counting_weight: 0.2
avg_checkpoints: 1  # the best epochs to average, unless the average validates worse
init_from: null  # a trained or converted model to fine-tune
freeze_encoder: false  # with init_from: train only the layers after the encoder

# ---- Model ----
filters: 512  # N
stride: 8  # samples; a filter is twice as wide
bottleneck: 128  # B
hidden: 512  # H
blocks: 8  # X, in each stack
stacks: 3  # R
diarizer_frontend: ext_log_mel  # concatenated with the separator's output; null: that alone
diarizer_width: 256
diarizer_blocks: 4
diarizer_heads: 4
diarizer_dropout: 0.1
bf16: false  # the TCN in bfloat16 on a CPU too, which needs native support

# ---- ESPnet's config. "sb-espnet compile" prints it as plain YAML. ----
espnet:
  subtask_series: [enh, diar]
  frontend: null
  normalize: null

  enh_encoder: ext_conv
  enh_encoder_conf:
    channel: !ref <filters>
    kernel_size: !ref 2 * <stride>
    stride: !ref <stride>
    normalize_level: true  # gain changes nothing
  enh_separator: ext_tcn_nomask
  enh_separator_conf:
    layer: !ref <blocks>
    stack: !ref <stacks>
    bottleneck_dim: !ref <bottleneck>
    hidden_dim: !ref <hidden>
    bf16: !ref <bf16>
  enh_mask_module: ext_multi_mask
  enh_mask_module_conf:
    bottleneck_dim: !ref <bottleneck>
    max_num_spk: !ref <max_speakers>
  enh_decoder: conv
  enh_decoder_conf:
    channel: !ref <filters>
    kernel_size: !ref 2 * <stride>
    stride: !ref <stride>
  enh_criterions:
    - name: ext_si_snr
      conf:
        clamp_db: 30  # otherwise single-speaker mixtures dominate the gradient
      wrapper: pit
      wrapper_conf:
        flexible_numspk: true

  # The diarizer runs at an eighth of the separator's frame rate.
  diar_frontend: !ref <diarizer_frontend>
  diar_frontend_conf:
    fs: !ref <sample_rate>
    n_mels: 80
    window_ms: 64
    hop_ms: 8
    subtract_mean: true
    normalize_level: true
  diar_normalize: null
  diar_input_size: !ref <bottleneck>
  diar_num_spk: !ref <max_speakers>
  diar_encoder: ext_transformer
  diar_encoder_conf:
    input_layer: conv2d8
    output_size: !ref <diarizer_width>
    linear_units: !ref 2 * <diarizer_width>
    num_blocks: !ref <diarizer_blocks>
    attention_heads: !ref <diarizer_heads>
    dropout_rate: !ref <diarizer_dropout>
    positional_dropout_rate: !ref <diarizer_dropout>
  diar_attractor: ext_rnn
  diar_attractor_conf:
    max_num_spk: !ref <max_speakers>
    unit: !ref <diarizer_width>
    dropout: 0.0
  label_aggregator_conf:
    win_length: !ref 16 * <stride>
    hop_length: !ref 8 * <stride>
  diar_model_conf:
    diar_weight: !ref <diarization_weight>
    attractor_weight: !ref <counting_weight>

  seed: !ref <seed>
  max_epoch: !ref <max_epoch>
  iterator_type: chunk  # or sequence: entire mixtures
  chunk_length: !ref <chunk_seconds> * <sample_rate>
  chunk_discard_short_samples: false
  valid_iterator_type: sequence
  batch_type: folded  # the type that keeps a batch to one number of speakers
  batch_size: !ref <batch_size>
  fold_length: [!ref 10 * <sample_rate>]  # batches of longer mixtures are smaller
  num_iters_per_epoch: !ref <steps_per_epoch>
  use_amp: true  # on a GPU
  optim: adam
  optim_conf:
    lr: !ref <lr>
    fused: true
  scheduler: reducelronplateau
  scheduler_conf:
    factor: 0.5
    patience: 3
  patience: 8

  best_model_criterion: [[valid, loss, min]]
  keep_nbest_models: !ref <avg_checkpoints>
  num_att_plot: 0
  use_tensorboard: false
