# CTC recognition with TDNN-F in Kaldi's 7q size, in ESPnet's asr task.
#
#   sb-espnet train asr/tdnnf_espnet --data_folder DATA --output_folder OUT
#
# Any key above the espnet block can be set the same way, and so can ESPnet's own options.

toolkit: espnet
task: asr

# ---- Data ----
data_folder: !PLACEHOLDER  # LibriSpeech's layout, Kaldi data directories, or FSDD
output_folder: results/asr/tdnnf_espnet
train_set: null  # subdirectories or manifests in data_folder; default: selected by their names
valid_set: null
test_sets: null  # each gets its own result
skip_invalid_audio: false  # true: list the files that cannot be used, and train without them
noise_folder: null  # default: no noise
rir_folder: null  # room impulse responses; default: no reverberation
sample_rate: 16000
train_strings: 8000  # the digit strings that are concatenated from FSDD
valid_strings: 600
test_strings: 1200
token_type: bpe  # char, bpe (subwords of SentencePiece) or word
vocabulary_size: 500  # of bpe, at most; every character is a token in any case

# ---- Training ----
seed: 1234
max_epoch: 40
steps_per_epoch: 2000  # optimizer steps; about one pass over 960 hours
batch_seconds: 850
accum_grad: 2  # batches in an optimizer step
lr: 0.002
weight_decay: 0.05
bf16: auto  # train in bfloat16: true, false, or auto: if the device has native support
avg_checkpoints: 10  # the best epochs to average, unless the average validates worse
init_from: null  # a trained or converted model to fine-tune
freeze_encoder: false  # with init_from: train only the layers after the encoder

# ---- Model ----
n_mels: 40
hop_ms: 10
subsampling: 3
hidden_size: 1536
bottleneck: 160
output_size: 256
time_strides: [1, 1, 1, 0, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3]
dropout: 0,0@0.20,0.5@0.50,0  # Kaldi's schedule, or a number
constraint_interval: 4  # optimizer steps between steps of the constraint; 0 disables it

# ---- Augmentation ----
reverb_probability: 0.3  # of each item, with rir_folder
noise_probability: 0.5  # of each item, with noise_folder
snr_low: 10  # dB
snr_high: 20
noise_only_share: 0.02  # of the training items are noise alone, with an empty transcript
max_time_mask: 20  # frames
max_feature_mask: 8  # bands

# ---- ESPnet's config. "sb-espnet compile" prints it as plain YAML. ----
espnet:
  token_type: !ref <token_type>
  frontend: ext_log_mel
  frontend_conf:
    fs: !ref <sample_rate>
    n_mels: !ref <n_mels>
    hop_ms: !ref <hop_ms>
    subtract_mean: true
    normalize_level: true  # gain and added silence change nothing
  normalize: null
  preprocessor_conf:
    fs: !ref <sample_rate>
    data_aug_prob: 0.8
    data_aug_effects:
      - [1, speed_perturb, {factor: 0.9}]
      - [1, speed_perturb, {factor: 0.95}]
      - [1, speed_perturb, {factor: 1.05}]
      - [1, speed_perturb, {factor: 1.1}]
  specaug: specaug
  specaug_conf:
    apply_time_warp: false
    freq_mask_width_range: [0, !ref <max_feature_mask>]
    num_freq_mask: 2
    time_mask_width_range: [0, !ref <max_time_mask>]
    num_time_mask: 2

  encoder: tdnnf
  encoder_conf:
    output_size: !ref <output_size>
    hidden_size: !ref <hidden_size>
    bottleneck: !ref <bottleneck>
    time_strides: !ref <time_strides>
    subsampling: !ref <subsampling>
    constraint_interval: !ref <constraint_interval>
    dropout: !ref <dropout>
    dropout_steps: !ref <max_epoch> * <steps_per_epoch>
    bf16: !ref <bf16>
  decoder: null
  model_conf:
    ctc_weight: 1.0
    report_wer: false  # ESPnet computes it only from a decoder

  seed: !ref <seed>
  max_epoch: !ref <max_epoch>
  num_iters_per_epoch: !ref <steps_per_epoch> * <accum_grad>
  accum_grad: !ref <accum_grad>
  batch_type: length
  batch_bins: !ref <batch_seconds> * <sample_rate>
  use_tf32: true
  optim: adamw
  optim_conf:
    lr: !ref <lr>
    weight_decay: !ref <weight_decay>
  scheduler: onecyclelr
  scheduler_conf:
    max_lr: !ref <lr>
    total_steps: !ref <max_epoch> * <steps_per_epoch> + 1
    pct_start: 0.099  # with 0.1, torch divides by zero in a run of nine steps

  best_model_criterion: [[valid, cer_ctc, min]]
  keep_nbest_models: !ref <avg_checkpoints>
  num_att_plot: 0
  use_tensorboard: false
