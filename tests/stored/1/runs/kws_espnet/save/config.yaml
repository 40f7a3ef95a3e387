config: /runs/kws_espnet/train.yaml
print_config: false
log_level: INFO
drop_last_iter: false
dry_run: false
iterator_type: sequence
valid_iterator_type: null
output_dir: /runs/kws_espnet/save
ngpu: 0
seed: 1234
num_workers: 0
num_att_plot: 0
dist_backend: gloo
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
max_epoch: 3
patience: null
val_scheduler_criterion:
- valid
- loss
early_stopping_criterion:
- valid
- loss
- min
best_model_criterion:
-   - valid
    - loss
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
init_param: []
ignore_init_mismatch: false
freeze_param: []
num_iters_per_epoch: 3
batch_size: 8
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
train_shape_file:
- /runs/kws_espnet/prepared/train/speech_shape
valid_shape_file:
- /runs/kws_espnet/prepared/valid/speech_shape
batch_type: unsorted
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
train_data_path_and_name_and_type:
-   - /runs/kws_espnet/prepared/train/wav.scp
    - speech
    - sound
-   - /runs/kws_espnet/prepared/train/text
    - label
    - text
valid_data_path_and_name_and_type:
-   - /runs/kws_espnet/prepared/valid/wav.scp
    - speech
    - sound
-   - /runs/kws_espnet/prepared/valid/text
    - label
    - text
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
    lr: 0.01
    weight_decay: 0.1
scheduler: onecyclelr
scheduler_conf:
    max_lr: 0.01
    total_steps: 10
    pct_start: 0.099
token_list:
- eight
- five
- four
- nine
- one
- seven
- six
- three
- two
- zero
- <unk>
token_type: word
init: null
input_size: null
use_preprocessor: true
frontend: ext_mfcc
frontend_conf:
    fs: 16000
    min_seconds: 1.0
specaug: specaug
specaug_conf:
    apply_time_warp: true
    time_warp_window: 10
    time_warp_mode: bilinear
    freq_mask_width_range:
    - 0
    - 6
    num_freq_mask: 2
    time_mask_width_range:
    - 0
    - 16
    num_time_mask: 2
normalize: null
normalize_conf: {}
preencoder: null
preencoder_conf: {}
encoder: tenet
encoder_conf:
    preset: TENet6Narrow
    mtconv: true
    branch_norm: false
decoder: linear
decoder_conf:
    dropout: 0.1
model: espnet
model_conf:
    classification_type: multi-class
    lsm_weight: 0.1
required:
- output_dir
- token_list
version: '202611'
distributed: false
