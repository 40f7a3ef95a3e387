toolkit: espnet
task: kws
data_folder: /data/digits
output_folder: /runs/kws_espnet
download: false
noise_folder:
keywords:
unknown_percentage:
silence_percentage: 0
sample_rate: 16000
clip_seconds: 1.0
seed: 1234
max_epoch: 3
steps_per_epoch: 3
batch_size: 8
lr: 1e-2
preset: TENet6Narrow
mtconv: true
branch_norm: false
espnet:
  frontend: ext_mfcc
  frontend_conf:
    fs: 16000
    min_seconds: 1.0
  normalize:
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
    preset: TENet6Narrow
    mtconv: true
    branch_norm: false
  decoder: linear
  decoder_conf:
    dropout: 0.1
  model_conf:
    classification_type: multi-class
    lsm_weight: 0.1
  seed: 1234
  max_epoch: 3
  num_iters_per_epoch: 3
  batch_type: unsorted
  batch_size: 8
  num_workers: 0
  optim: adamw
  optim_conf:
    lr: 1e-2
    weight_decay: 0.1
  scheduler: onecyclelr
  scheduler_conf:
    max_lr: 1e-2
    total_steps: 10
    pct_start: 0.099
  best_model_criterion: [[valid, loss, min]]
  keep_nbest_models: 1
  num_att_plot: 0
  use_tensorboard: false
