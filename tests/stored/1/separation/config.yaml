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
ignore_init_mismatch: false
freeze_param: []
num_iters_per_epoch: 15
batch_size: 4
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
batch_type: folded
valid_batch_type: null
fold_length:
- 80000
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
optim: adam
optim_conf:
  lr: 0.02
  fused: true
scheduler: onecyclelr
scheduler_conf:
  max_lr: 0.02
  total_steps: 31
  pct_start: 0.05
token_list: null
src_token_list: null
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
enh_criterions:
- name: si_snr
  conf:
    clamp_db: 30
  wrapper: pit
  wrapper_conf:
    flexible_numspk: true
diar_num_spk: 3
diar_input_size: 16
enh_model_conf:
  stft_consistency: false
  loss_type: mask_mse
  mask_type: null
  flexible_numspk: false
  extract_feats_in_collect_stats: false
  normalize_variance: false
  normalize_variance_per_ch: false
  categories: []
  category_weights: []
  always_forward_in_48k: false
asr_model_conf:
  aux_ctc: null
  ctc_weight: 0.5
  interctc_weight: 0.0
  ignore_id: -1
  lsm_weight: 0.0
  length_normalized_loss: false
  report_cer: true
  report_wer: true
  sym_space: <space>
  sym_blank: <blank>
  transducer_multi_blank_durations: []
  transducer_multi_blank_sigma: 0.05
  sym_sos: <sos/eos>
  sym_eos: <sos/eos>
  autocast_frontend: false
  extract_feats_in_collect_stats: true
  lang_token_id: -1
st_model_conf:
  stft_consistency: false
  loss_type: mask_mse
  mask_type: null
  flexible_numspk: false
  extract_feats_in_collect_stats: false
  normalize_variance: false
  normalize_variance_per_ch: false
  categories: []
  category_weights: []
  always_forward_in_48k: false
diar_model_conf:
  diar_weight: 10.0
  attractor_weight: 10.0
subtask_series:
- enh
- diar
model_conf:
  calc_enh_loss: true
  bypass_enh_prob: 0
use_preprocessor: false
token_type: bpe
bpemodel: null
src_token_type: bpe
src_bpemodel: null
non_linguistic_symbols: null
cleaner: null
g2p: null
text_name:
- text
enh_encoder: conv
enh_encoder_conf:
  channel: 16
  kernel_size: 40
  stride: 20
enh_separator: ext_tcn_nomask
enh_separator_conf:
  layer: 2
  stack: 1
  bottleneck_dim: 16
  hidden_dim: 16
  bf16: false
enh_decoder: conv
enh_decoder_conf:
  channel: 16
  kernel_size: 40
  stride: 20
enh_mask_module: ext_multi_mask
enh_mask_module_conf:
  bottleneck_dim: 16
  max_num_spk: 3
frontend: null
frontend_conf: {}
specaug: null
specaug_conf: {}
normalize: null
normalize_conf: {}
asr_preencoder: null
asr_preencoder_conf: {}
asr_encoder: rnn
asr_encoder_conf: {}
asr_postencoder: null
asr_postencoder_conf: {}
asr_decoder: null
asr_decoder_conf: {}
st_preencoder: null
st_preencoder_conf: {}
st_encoder: rnn
st_encoder_conf: {}
st_postencoder: null
st_postencoder_conf: {}
st_decoder: rnn
st_decoder_conf: {}
st_extra_asr_decoder: null
st_extra_asr_decoder_conf: {}
st_extra_mt_decoder: null
st_extra_mt_decoder_conf: {}
diar_frontend: null
diar_frontend_conf: {}
diar_specaug: null
diar_specaug_conf: {}
diar_normalize: null
diar_normalize_conf: {}
diar_encoder: ext_transformer
diar_encoder_conf:
  input_layer: conv2d8
  output_size: 8
  linear_units: 16
  num_blocks: 1
  attention_heads: 2
  dropout_rate: 0.0
  positional_dropout_rate: 0.0
diar_decoder: linear
diar_decoder_conf: {}
label_aggregator: label_aggregator
label_aggregator_conf:
  win_length: 320
  hop_length: 160
diar_attractor: ext_rnn
diar_attractor_conf:
  max_num_spk: 3
  unit: 8
  dropout: 0.0
required:
- output_dir
version: '202611'
distributed: false
