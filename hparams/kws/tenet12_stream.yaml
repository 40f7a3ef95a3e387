# Keyword spotting in continuous audio with a causal TENet12, in SpeechBrain's loop.
#
#   sb-espnet train kws/tenet12_stream --data_folder WORDS --speech_folders SPEECH --output_folder OUT
#
# Any key here can be set the same way, for example: --keywords yes,no

toolkit: speechbrain
task: spotting

seed: 1234
__set_seed: !apply:speechbrain.utils.seed_everything [!ref <seed>]

# ---- Data ----
data_folder: !PLACEHOLDER  # one subdirectory for each word
speech_folders: []  # continuous negative speech, such as LibriSpeech
output_folder: results/kws/tenet12_stream
train_set: null  # subdirectories or manifests in data_folder; default: selected by their names
valid_set: null
test_sets: null  # each gets its own result
skip_invalid_audio: false  # true: list the files that cannot be used, and train without them
download: false  # download Speech Commands v0.02 (2.3 GB) if data_folder is absent or empty
noise_folder: null  # default: the data's _background_noise_; without that, white noise
rir_folder: null  # room impulse responses; default: no reverberation

keywords: null  # default: every word. The other words are negatives.
classes: 12  # replaced by the number of keywords, and one for the background
sample_rate: 16000
false_alarms_per_hour: 0.5  # for each keyword; the stored threshold meets it on validation data

# ---- Training streams ----
stream_seconds: 8  # longer than the network's receptive field
shares:  # the sampling weight of each segment type
  keyword: 14
  speech: 2  # 0.8 to 3 s of it
  fragment: 2  # speech of a word's length, between pauses
  other_word: 4
  backwards: 1  # a time-reversed keyword; 0 for keywords that are nearly symmetric
  noise: 0.5
  pause: 0.7
telephone_share: 0.1  # of the streams, which are low-pass filtered at 4 kHz
memory_hours: 6  # of audio stay in memory, 230 MB each at 16 kHz; the rest is read on demand

# ---- Training ----
number_of_epochs: 140  # an epoch contains each keyword clip about once
batch_size: 12
num_workers: auto  # of the data loader; auto: from the number of cores
lr: 0.01
weight_decay: 0.04
label_smoothing: 0.1
firing_frames: 3  # a keyword's highest-scoring frames, which enter its loss
false_alarm_weight: 1  # of the largest frame error in each second; a keyword's weight is 1
avg_checkpoints: 1  # the best epochs to average, unless the average validates worse
ckpt_interval_minutes: 15  # between checkpoints within an epoch; 0: only at its end
init_from: null  # a trained or converted model to fine-tune
freeze_encoder: false  # with init_from: train only the layers after the encoder

# ---- Model ----
n_mels: 64
n_mfcc: 40
mtconv: true  # temporal kernels of widths 9, 7, 5 and 3; false: 9 alone
window: 4  # a score is the mean of this many frames of 80 ms
dropout: 0.1

compute_features: !new:sb_espnet_ext.lobes.MFCC
  sample_rate: !ref <sample_rate>
  n_mels: !ref <n_mels>
  n_mfcc: !ref <n_mfcc>

model: !new:sb_espnet_ext.lobes.TENet12
  input_size: !ref <n_mfcc>
  classes: !ref <classes>
  mtconv: !ref <mtconv>
  dropout: !ref <dropout>
  causal: true
  window: !ref <window>

modules:
  compute_features: !ref <compute_features>
  model: !ref <model>

# ---- Augmentation ----
gain_db: [-14, 6]  # sampled for each segment
speeds: [90, 95, 100, 105, 110]  # percent
reverb_probability: 0.3  # of each item, with rir_folder
noise_probability: 1.0
snr_low: 12  # dB
snr_high: 70
time_masks: 12  # in each stream
max_time_mask: 12  # frames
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
      count: !ref <time_masks>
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
    model: !ref <model>
    counter: !ref <epoch_counter>
