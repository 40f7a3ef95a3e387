# Keyword classification with TENet12, in SpeechBrain's loop.
#
#   sb-espnet train kws/tenet12 --data_folder DATA --output_folder OUT
#
# Any key here can be set the same way, for example: --mtconv true --keywords yes,no

toolkit: speechbrain
task: kws

seed: 1234
__set_seed: !apply:speechbrain.utils.seed_everything [!ref <seed>]

# ---- Data ----
data_folder: !PLACEHOLDER  # one subdirectory for each word
output_folder: results/kws/tenet12
train_set: null  # subdirectories or manifests in data_folder; default: selected by their names
valid_set: null
test_sets: null  # each gets its own result
skip_invalid_audio: false  # true: list the files that cannot be used, and train without them
download: false  # download Speech Commands v0.02 (2.3 GB) if data_folder is absent or empty
noise_folder: null  # default: the data's _background_noise_; without that, white noise
rir_folder: null  # room impulse responses; default: no reverberation

keywords: null  # default: every word. The other words become the class _unknown_.
unknown_percentage: null  # at most this many _unknown_ clips for 100 keyword clips; default: all
silence_percentage: 0  # this many _silence_ clips, cropped from the noise, for 100 keyword clips
classes: 12  # replaced by the number of classes in the data

sample_rate: 16000
clip_seconds: 1.0  # shorter clips are extended with silence; longer ones are not cropped
memory_gigabytes: 3  # of training clips stay in memory, in each process; the rest is read on demand

# ---- Training ----
number_of_epochs: 100
batch_size: 100
num_workers: auto  # of the data loader; auto: from the number of cores
lr: 0.01
weight_decay: 0.04
label_smoothing: 0.1
avg_checkpoints: 1  # the best epochs to average, unless the average validates worse
ckpt_interval_minutes: 15  # between checkpoints within an epoch; 0: only at its end
init_from: null  # a trained or converted model to fine-tune
freeze_encoder: false  # with init_from: train only the layers after the encoder

# ---- Model ----
n_mels: 64
n_mfcc: 40
mtconv: true  # temporal kernels of widths 9, 7, 5 and 3; false: 9 alone
branch_norm: false  # with mtconv: a batch norm for each width
dropout: 0.1

compute_features: !new:sb_espnet_ext.lobes.MFCC
  sample_rate: !ref <sample_rate>
  n_mels: !ref <n_mels>
  n_mfcc: !ref <n_mfcc>
  min_seconds: !ref <clip_seconds>

embedding_model: !new:sb_espnet_ext.lobes.TENet12
  input_size: !ref <n_mfcc>
  mtconv: !ref <mtconv>
  branch_norm: !ref <branch_norm>

classifier: !new:torch.nn.Sequential
  - !new:torch.nn.Dropout [!ref <dropout>]
  - !new:torch.nn.Linear [!ref <embedding_model.embedding_size>, !ref <classes>]
  - !new:torch.nn.LogSoftmax [-1]

modules:
  compute_features: !ref <compute_features>
  embedding_model: !ref <embedding_model>
  classifier: !ref <classifier>

# ---- Augmentation ----
max_shift_seconds: 0.1  # this and the gain are sampled for each clip as it is read
gain_db: [-14, 6]
speeds: [90, 95, 100, 105, 110]  # percent
reverb_probability: 0.3  # of each item, with rir_folder
noise_probability: 1.0
snr_low: 15  # dB
snr_high: 60
max_time_mask: 14  # frames
max_feature_mask: 5  # coefficients

noise_bank: !new:sb_espnet_ext.speechbrain.noise.NoiseBank
response_bank: !new:sb_espnet_ext.speechbrain.noise.ResponseBank

wav_augment: !new:sb_espnet_ext.speechbrain.augmentation.AugmentationChain
  augmentations:
    - !new:speechbrain.augment.time_domain.SpeedPerturb
      orig_freq: !ref <sample_rate>
      speeds: !ref <speeds>
    - !new:sb_espnet_ext.speechbrain.environment.Reverberation
      bank: !ref <response_bank>
      probability: !ref <reverb_probability>
    - !new:sb_espnet_ext.speechbrain.environment.AdditiveNoise
      bank: !ref <noise_bank>
      probability: !ref <noise_probability>
      snr_low: !ref <snr_low>
      snr_high: !ref <snr_high>

feature_augment: !new:sb_espnet_ext.speechbrain.augmentation.AugmentationChain
  augmentations:
    - !new:sb_espnet_ext.speechbrain.augmentation.SpectrogramMask
      dim: 1
      count: 2
      max_width: !ref <max_time_mask>
    - !new:sb_espnet_ext.speechbrain.augmentation.SpectrogramMask
      dim: 2
      count: 2
      max_width: !ref <max_feature_mask>

# ---- Loss, optimizer, logging and checkpoints ----
compute_cost: !name:speechbrain.nnet.losses.nll_loss
  label_smoothing: !ref <label_smoothing>

opt_class: !name:torch.optim.AdamW
  lr: !ref <lr>
  weight_decay: !ref <weight_decay>
  fused: true

lr_schedule: !name:torch.optim.lr_scheduler.OneCycleLR  # the recipe adds total_steps
  max_lr: !ref <lr>
  pct_start: 0.099  # with 0.1, torch divides by zero in a run of nine steps

epoch_counter: !new:speechbrain.utils.epoch_loop.EpochCounter
  limit: !ref <number_of_epochs>

train_logger: !new:speechbrain.utils.train_logger.FileTrainLogger
  save_file: !ref <output_folder>/train_log.txt

checkpointer: !new:speechbrain.utils.checkpoints.Checkpointer
  checkpoints_dir: !ref <output_folder>/save
  recoverables:
    embedding_model: !ref <embedding_model>
    classifier: !ref <classifier>
    counter: !ref <epoch_counter>
