print_config: false
log_level: INFO
drop_last_iter: false
dry_run: false
iterator_type: sequence
valid_iterator_type: null
ngpu: 0
seed: 1234
num_workers: 0
num_att_plot: 0
dist_backend: gloo
dist_world_size: null
dist_rank: null
local_rank: null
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
max_epoch: 2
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
  - cer_ctc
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
use_matplotlib: false
use_tensorboard: false
create_graph_in_tensorboard: false
use_wandb: false
wandb_project: null
wandb_id: null
wandb_entity: null
wandb_name: null
wandb_model_log_interval: -1
wandb_allow_val_change: true
detect_anomaly: false
use_adapter: false
adapter: lora
save_strategy: all
adapter_conf: {}
pretrain_path: null
ignore_init_mismatch: false
freeze_param: []
num_iters_per_epoch: 4
batch_size: 20
valid_batch_size: null
batch_bins: 128000
valid_batch_bins: null
category_sample_size: 10
upsampling_factor: 0.5
category_upsampling_factor: 0.5
dataset_upsampling_factor: 0.5
dataset_scaling_factor: 1.2
max_batch_size: null
min_batch_size: 1
batch_type: length
valid_batch_type: null
fold_length: []
sort_in_batch: descending
shuffle_within_batch: false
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
  lr: 0.002
  weight_decay: 0.05
scheduler: onecyclelr
scheduler_conf:
  max_lr: 0.002
  total_steps: 9
  pct_start: 0.099
token_list:
- <blank>
- <space>
- e
- f
- g
- h
- i
- n
- o
- r
- s
- t
- u
- v
- w
- x
- z
- <unk>
- <sos/eos>
init: null
input_size: null
ctc_conf:
  dropout_rate: 0.0
  ctc_type: builtin
  reduce: true
  ignore_nan_grad: null
  zero_infinity: true
  brctc_risk_strategy: exp
  brctc_group_strategy: end
  brctc_risk_factor: 0.0
joint_net_conf: null
use_preprocessor: true
use_lang_prompt: false
use_nlp_prompt: false
token_type: char
bpemodel: null
non_linguistic_symbols: null
cleaner: null
g2p: null
speech_volume_normalize: null
rir_scp: null
rir_apply_prob: 1.0
noise_scp: null
noise_apply_prob: 1.0
noise_db_range: '13_15'
short_noise_thres: 0.5
aux_ctc_tasks: []
frontend: ext_log_mel
frontend_conf:
  fs: 16000
  n_mels: 40
  hop_ms: 10
  subtract_mean: true
specaug: specaug
specaug_conf:
  apply_time_warp: false
  freq_mask_width_range:
  - 0
  - 6
  num_freq_mask: 2
  time_mask_width_range:
  - 0
  - 10
  num_time_mask: 2
normalize: null
normalize_conf: {}
model: espnet
model_conf:
  ctc_weight: 1.0
  report_wer: false
preencoder: null
preencoder_conf: {}
encoder: tdnnf
encoder_conf:
  output_size: 128
  hidden_size: 16
  bottleneck: 4
  time_strides:
  - 1
  - 1
  - 0
  - 3
  - 3
  - 3
  - 3
  - 3
  - 3
  - 3
  subsampling: 3
  constraint_interval: 4
  dropout: 0,0@0.20,0.1@0.50,0
  dropout_steps: 8
  bf16: auto
postencoder: null
postencoder_conf: {}
decoder: null
decoder_conf: {}
preprocessor: default
preprocessor_conf:
  fs: 16000
  data_aug_prob: 0.8
  data_aug_effects:
  - - 1
    - speed_perturb
    - factor: 0.9
  - - 1
    - speed_perturb
    - factor: 0.95
  - - 1
    - speed_perturb
    - factor: 1.05
  - - 1
    - speed_perturb
    - factor: 1.1
required:
- output_dir
- token_list
version: '202611'
distributed: false
