toolkit: speechbrain
task: kws
seed: 1234
__set_seed: !apply:speechbrain.utils.seed_everything [1234]
data_folder: /data/digits
output_folder: /runs/kws_speechbrain
download: false
noise_folder:
keywords:
unknown_percentage:
silence_percentage: 0
classes: 10
sample_rate: 16000
clip_seconds: 1.0
number_of_epochs: 3
batch_size: 48
num_workers: 0
lr: 0.01
weight_decay: 0.04
label_smoothing: 0.1
n_mels: 64
n_mfcc: 40
mtconv: true
branch_norm: false
dropout: 0.1
compute_features: &id002 !new:sb_espnet_ext.lobes.MFCC
  sample_rate: 16000
  n_mels: 64
  n_mfcc: 40
  min_seconds: 1.0
embedding_model: &id001 !new:sb_espnet_ext.lobes.TENet6Narrow
  input_size: 40
  mtconv: true
  branch_norm: false
classifier: &id003 !new:torch.nn.Sequential
- !new:torch.nn.Dropout [0.1]
- !new:torch.nn.Linear [!apply:getattr [*id001, embedding_size], 10]
- !new:torch.nn.LogSoftmax [-1]
modules:
  compute_features: *id002
  embedding_model: *id001
  classifier: *id003
max_shift_seconds: 0.1
gain_db: [-14, 6]
speeds: &id004 [90, 95, 100, 105, 110]
snr_low: 15
snr_high: 60
max_time_mask: 14
max_feature_mask: 5
noise_bank: &id005 !new:sb_espnet_ext.speechbrain.noise.NoiseBank ''
wav_augment: !new:speechbrain.augment.augmenter.Augmenter
  min_augmentations: 2
  augmentations:
  - !new:speechbrain.augment.time_domain.SpeedPerturb
    orig_freq: 16000
    speeds: *id004
  - !new:speechbrain.augment.time_domain.AddNoise
    noise_funct: *id005
    snr_low: 15
    snr_high: 60
feature_augment: !new:speechbrain.augment.augmenter.Augmenter
  min_augmentations: 2
  augmentations:
  - !new:speechbrain.augment.freq_domain.SpectrogramDrop
    dim: 1
    drop_length_low: 0
    drop_length_high: 14
    drop_count_low: 2
    drop_count_high: 2
    replace: zeros
  - !new:speechbrain.augment.freq_domain.SpectrogramDrop
    dim: 2
    drop_length_low: 0
    drop_length_high: 5
    drop_count_low: 2
    drop_count_high: 2
    replace: zeros
compute_cost: !name:speechbrain.nnet.losses.nll_loss
  label_smoothing: 0.1
opt_class: !name:torch.optim.AdamW
  lr: 0.01
  weight_decay: 0.04
  fused: true
lr_schedule: !name:torch.optim.lr_scheduler.OneCycleLR
  max_lr: 0.01
  pct_start: 0.099
epoch_counter: &id006 !new:speechbrain.utils.epoch_loop.EpochCounter
  limit: 3
train_logger: !new:speechbrain.utils.train_logger.FileTrainLogger
  save_file: /runs/kws_speechbrain/train_log.txt
checkpointer: !new:speechbrain.utils.checkpoints.Checkpointer
  checkpoints_dir: /runs/kws_speechbrain/save
  recoverables:
    embedding_model: *id001
    classifier: *id003
    counter: *id006
