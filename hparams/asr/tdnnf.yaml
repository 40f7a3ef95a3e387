# CTC recognition with TDNN-F in Kaldi's 7q size, in SpeechBrain's loop.
#
#   sb-espnet train asr/tdnnf --data_folder DATA --output_folder OUT
#
# Any key here can be set the same way, for example: --sample_rate 8000 --dropout 0.1

toolkit: speechbrain
task: asr

seed: 1234
__set_seed: !apply:speechbrain.utils.seed_everything [!ref <seed>]

# ---- Data ----
data_folder: !PLACEHOLDER  # LibriSpeech's layout, Kaldi data directories, or FSDD
output_folder: results/asr/tdnnf
train_set: null  # subdirectories or manifests in data_folder; default: selected by their names
valid_set: null
test_sets: null  # each gets its own result
skip_invalid_audio: false  # true: list the files that cannot be used, and train without them
noise_folder: null  # default: no noise
rir_folder: null  # room impulse responses; default: no reverberation
sample_rate: 16000
train_strings: 8000  # the digit strings that are concatenated from FSDD
valid_strings: 600
test_strings: 1200
token_type: bpe  # char, bpe (subwords of SentencePiece) or word
vocabulary_size: 500  # of bpe, at most; every character is a token in any case
tokens: 29  # replaced by the number of tokens in the data, and 1 for the blank

# ---- Training ----
number_of_epochs: 40
batch_seconds: 850
grad_accumulation_factor: 2  # batches in an optimizer step
num_workers: auto  # of the data loader; auto: from the number of cores
lr: 0.002
weight_decay: 0.05
bf16: auto  # train in bfloat16: true, false, or auto: if the device has native support
total_steps: 1  # replaced by the optimizer steps of all epochs
avg_checkpoints: 10  # the best epochs to average, unless the average validates worse
ckpt_interval_minutes: 15  # between checkpoints within an epoch; 0: only at its end
init_from: null  # a trained or converted model to fine-tune
freeze_encoder: false  # with init_from: train only the layers after the encoder

# ---- Model ----
n_mels: 40
hop_ms: 10
subsampling: 3
hidden_size: 1536
bottleneck: 160
output_size: 256
time_strides: [1, 1, 1, 0, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3]
dropout: 0,0@0.20,0.5@0.50,0  # Kaldi's schedule, or a number
constraint_interval: 4  # optimizer steps between steps of the constraint; 0 disables it

compute_features: !new:sb_espnet_ext.lobes.LogMel
  sample_rate: !ref <sample_rate>
  n_mels: !ref <n_mels>
  hop_ms: !ref <hop_ms>
  subtract_mean: true
  normalize_level: true  # gain and added silence change nothing

encoder: !new:sb_espnet_ext.lobes.TDNNF
  input_size: !ref <n_mels>
  output_size: !ref <output_size>
  hidden_size: !ref <hidden_size>
  bottleneck: !ref <bottleneck>
  time_strides: !ref <time_strides>
  subsampling: !ref <subsampling>
  constraint_interval: !ref <constraint_interval>
  dropout: !ref <dropout>
  dropout_steps: !ref <total_steps>

model: !new:sb_espnet_ext.speechbrain.ctc.CTCModel
  encoder: !ref <encoder>
  output_layer: !new:torch.nn.Linear [!ref <output_size>, !ref <tokens>]
  subsampling: !ref <subsampling>

modules:
  compute_features: !ref <compute_features>
  model: !ref <model>

# ---- Augmentation ----
speeds: [90, 95, 100, 105, 110]  # percent
reverb_probability: 0.3  # of each item, with rir_folder
noise_probability: 0.5  # of each item, with noise_folder
snr_low: 10  # dB
snr_high: 20
noise_only_share: 0.02  # of the training items are noise alone, with an empty transcript
max_time_mask: 20  # frames
max_feature_mask: 8  # bands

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
      white_noise: false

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
compute_cost: !name:speechbrain.nnet.losses.ctc_loss
  reduction: batchmean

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
