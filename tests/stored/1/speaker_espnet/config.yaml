print_config: false
log_level: INFO
drop_last_iter: true
dry_run: false
iterator_type: sequence
valid_iterator_type: null
ngpu: 0
seed: 1234
num_workers: 0
num_att_plot: 0
dist_backend: nccl
dist_init_method: env://
dist_world_size: null
dist_rank: null
local_rank: null
dist_master_addr: null
dist_master_port: null
dist_launcher: null
multiprocessing_distributed: false
unused_parameters: false
sharded_ddp: false
use_deepspeed: false
deepspeed_config: null
gradient_as_bucket_view: true
ddp_comm_hook: null
cudnn_enabled: true
cudnn_benchmark: false
cudnn_deterministic: true
use_tf32: false
collect_stats: false
write_collected_feats: false
max_epoch: 1
patience: null
val_scheduler_criterion:
- valid
- loss
early_stopping_criterion:
- valid
- loss
- min
best_model_criterion:
- - valid
  - eer
  - min
keep_nbest_models: 1
nbest_averaging_interval: 0
grad_clip: 5.0
grad_clip_type: 2.0
grad_noise: false
accum_grad: 1
no_forward_run: false
resume: true
train_dtype: float32
use_amp: false
log_interval: null
use_matplotlib: true
use_tensorboard: false
create_graph_in_tensorboard: false
use_wandb: false
wandb_project: null
wandb_id: null
wandb_entity: null
wandb_name: null
wandb_model_log_interval: -1
detect_anomaly: false
use_adapter: false
adapter: lora
save_strategy: all
adapter_conf: {}
pretrain_path: null
ignore_init_mismatch: false
freeze_param: []
num_iters_per_epoch: 24
batch_size: 16
valid_batch_size: null
batch_bins: 1000000
valid_batch_bins: null
category_sample_size: 10
upsampling_factor: 0.5
category_upsampling_factor: 0.5
dataset_upsampling_factor: 0.5
dataset_scaling_factor: 1.2
max_batch_size: null
min_batch_size: 1
batch_type: unsorted
valid_batch_type: null
fold_length: []
sort_in_batch: descending
shuffle_within_batch: true
sort_batch: descending
multiple_iterator: false
chunk_length: 500
chunk_shift_ratio: 0.5
num_cache_chunks: 1024
chunk_excluded_key_prefixes: []
chunk_default_fs: null
chunk_max_abs_length: null
chunk_discard_short_samples: true
multi_task_dataset: false
allow_variable_data_keys: false
max_cache_size: 0.0
max_cache_fd: 32
allow_multi_rates: false
valid_max_cache_size: null
exclude_weight_decay: false
exclude_weight_decay_conf: {}
optim: adamw
optim_conf:
  lr: 0.004
  weight_decay: 0.1
scheduler: onecyclelr
scheduler_conf:
  max_lr: 0.004
  total_steps: 25
  pct_start: 0.099
init: null
use_preprocessor: true
input_size: null
target_duration: 3.0
spk_num: 24
sample_rate: 16000
num_eval: 10
rir_scp: ''
model_conf: {}
frontend: ext_log_mel
frontend_conf:
  fs: 16000
  n_mels: 12
  subtract_mean: true
specaug: specaug
specaug_conf:
  apply_time_warp: false
  freq_mask_width_range:
  - 0
  - 8
  num_freq_mask: 1
  time_mask_width_range:
  - 0
  - 10
  num_time_mask: 1
normalize: null
normalize_conf: {}
encoder: se_resnet
encoder_conf:
  preset: SEResNetSmall
  channels:
  - 4
  - 4
  - 4
  - 4
  block_sizes:
  - 1
  - 1
  - 1
  - 1
  bf16: auto
pooling: se_resnet
pooling_conf: {}
projector: se_resnet
projector_conf:
  output_size: 8
preprocessor: spk
preprocessor_conf:
  target_duration: 0.3
  sample_rate: 16000
  num_eval: 2
  noise_apply_prob: 0.6
  rir_apply_prob: 0
loss: aamsoftmax
loss_conf:
  margin: 0.2
  scale: 30
required:
- output_dir
version: '202511'
distributed: false
