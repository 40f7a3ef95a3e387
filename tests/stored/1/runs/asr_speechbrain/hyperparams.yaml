toolkit: speechbrain
task: asr
seed: 1234
__set_seed: !apply:speechbrain.utils.seed_everything [1234]
data_folder: /data/digits
output_folder: /runs/asr_speechbrain
sample_rate: 16000
train_strings: 24
valid_strings: 8
test_strings: 4
tokens: 17
number_of_epochs: 3
batch_seconds: 8
num_workers: 0
lr: 0.002
weight_decay: 0.05
bf16: false
total_steps: 42
n_mels: 40
hop_ms: 10
subsampling: 3
hidden_size: 16
bottleneck: 4
output_size: 128
time_strides: &id001 [1, 1, 0, 3, 3, 3, 3, 3, 3, 3]
dropout: 0,0@0.20,0.1@0.50,0
constraint_interval: 4
compute_features: &id003 !new:sb_espnet_ext.lobes.LogMel
  sample_rate: 16000
  n_mels: 40
  hop_ms: 10
  subtract_mean: true
encoder: &id002 !new:sb_espnet_ext.lobes.TDNNF
  input_size: 40
  output_size: 128
  hidden_size: 16
  bottleneck: 4
  time_strides: *id001
  subsampling: 3
  constraint_interval: 4
  dropout: 0,0@0.20,0.1@0.50,0
  dropout_steps: 42
model: &id004 !new:sb_espnet_ext.speechbrain.ctc.CTCModel
  encoder: *id002
  output_layer: !new:torch.nn.Linear [128, 17]
  subsampling: 3
modules:
  compute_features: *id003
  model: *id004
speeds: &id005 [90, 95, 100, 105, 110]
max_time_mask: 10
max_feature_mask: 6
wav_augment: !new:speechbrain.augment.augmenter.Augmenter
  augmentations:
  - !new:speechbrain.augment.time_domain.SpeedPerturb
    orig_freq: 16000
    speeds: *id005
feature_augment: !new:speechbrain.augment.augmenter.Augmenter
  min_augmentations: 2
  augmentations:
  - !new:speechbrain.augment.freq_domain.SpectrogramDrop
    dim: 1
    drop_length_low: 0
    drop_length_high: 10
    drop_count_low: 2
    drop_count_high: 2
    replace: zeros
  - !new:speechbrain.augment.freq_domain.SpectrogramDrop
    dim: 2
    drop_length_low: 0
    drop_length_high: 6
    drop_count_low: 2
    drop_count_high: 2
    replace: zeros
compute_cost: !name:speechbrain.nnet.losses.ctc_loss
  reduction: batchmean
opt_class: !name:torch.optim.AdamW
  lr: 0.002
  weight_decay: 0.05
  fused: true
lr_schedule: !name:torch.optim.lr_scheduler.OneCycleLR
  max_lr: 0.002
  pct_start: 0.099
epoch_counter: &id006 !new:speechbrain.utils.epoch_loop.EpochCounter
  limit: 3
train_logger: !new:speechbrain.utils.train_logger.FileTrainLogger
  save_file: /runs/asr_speechbrain/train_log.txt
checkpointer: !new:speechbrain.utils.checkpoints.Checkpointer
  checkpoints_dir: /runs/asr_speechbrain/save
  recoverables:
    model: *id004
    counter: *id006
