# Keyword classification with TENet12, in ESPnet's cls task.
#
#   sb-espnet train kws/tenet12_espnet --data_folder DATA --output_folder OUT
#
# Any key above the espnet block can be set the same way, and so can ESPnet's own options.

toolkit: espnet
task: kws

# ---- Data ----
data_folder: !PLACEHOLDER  # one subdirectory for each word
output_folder: results/kws/tenet12_espnet
train_set: null  # subdirectories or manifests in data_folder; default: selected by their names
valid_set: null
test_sets: null  # each gets its own result
skip_invalid_audio: false  # true: list the files that cannot be used, and train without them
download: false  # download Speech Commands v0.02 (2.3 GB) if data_folder is absent or empty
noise_folder: null  # default: the data's _background_noise_
rir_folder: null  # room impulse responses; default: no reverberation

keywords: null  # default: every word. The other words become the class _unknown_.
unknown_percentage: null  # at most this many _unknown_ clips for 100 keyword clips; default: all
silence_percentage: 0  # this many _silence_ clips, cropped from the noise, for 100 keyword clips

sample_rate: 16000
clip_seconds: 1.0  # shorter clips are extended with silence; longer ones are not cropped

# ---- Training ----
seed: 1234
max_epoch: 12
steps_per_epoch: 500
batch_size: 100
lr: 1e-2
avg_checkpoints: 1  # the best epochs to average, unless the average validates worse
init_from: null  # a trained or converted model to fine-tune
freeze_encoder: false  # with init_from: train only the layers after the encoder

# ---- Model ----
preset: TENet12  # or TENet6, TENet12Narrow, TENet6Narrow, HFTENet12
mtconv: true  # temporal kernels of widths 9, 7, 5 and 3; false: 9 alone
branch_norm: false  # with mtconv: a batch norm for each width

# ---- Augmentation ----
reverb_probability: 0.3  # of each item, with rir_folder
noise_probability: 0.0
snr_low: 15  # dB
snr_high: 60

# ---- ESPnet's config. "sb-espnet compile" prints it as plain YAML. ----
espnet:
  frontend: ext_mfcc
  frontend_conf:
    fs: !ref <sample_rate>
    min_seconds: !ref <clip_seconds>
  normalize: null
  specaug: specaug
  specaug_conf:
    apply_time_warp: true
    time_warp_window: 10
    time_warp_mode: bilinear
    freq_mask_width_range: [0, 6]
    num_freq_mask: 2
    time_mask_width_range: [0, 16]
    num_time_mask: 2

  encoder: tenet
  encoder_conf:
    preset: !ref <preset>
    mtconv: !ref <mtconv>
    branch_norm: !ref <branch_norm>
  decoder: linear  # the mean over time, and a linear layer
  decoder_conf:
    dropout: 0.1
  model_conf:
    classification_type: multi-class
    lsm_weight: 0.1

  seed: !ref <seed>
  max_epoch: !ref <max_epoch>
  num_iters_per_epoch: !ref <steps_per_epoch>
  batch_type: unsorted
  batch_size: !ref <batch_size>
  use_amp: true  # on a GPU
  optim: adamw
  optim_conf:
    lr: !ref <lr>
    weight_decay: 0.1
  scheduler: onecyclelr
  scheduler_conf:
    max_lr: !ref <lr>
    total_steps: !ref <max_epoch> * <steps_per_epoch> + 1
    pct_start: 0.099  # with 0.1, torch divides by zero in a run of nine steps

  best_model_criterion: [[valid, loss, min]]
  keep_nbest_models: !ref <avg_checkpoints>
  num_att_plot: 0
  use_tensorboard: false
