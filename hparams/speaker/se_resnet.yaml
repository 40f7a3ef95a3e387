# Speaker verification with SE-ResNet in the VoxCeleb size, in SpeechBrain's loop.
#
#   sb-espnet train speaker/se_resnet --data_folder DATA --output_folder OUT
#
# Any key here can be set the same way, for example: --test_folder TEST --margin 0.3

toolkit: speechbrain
task: speaker

seed: 1234
__set_seed: !apply:speechbrain.utils.seed_everything [!ref <seed>]

# ---- Data ----
data_folder: !PLACEHOLDER  # VoxCeleb, LibriSpeech, Speech Commands, Kaldi, or speaker directories
more_data_folders: []  # additional corpora to train on
output_folder: results/speaker/se_resnet
train_set: null  # subdirectories or manifests in data_folder; default: selected by their names
valid_set: null
test_sets: null  # each gets its own result
skip_invalid_audio: false  # true: list the files that cannot be used, and train without them
noise_folder: null  # default: data_folder's _background_noise_; without that, white noise
rir_folder: null  # room impulse responses; default: no reverberation
sample_rate: 16000
crop_seconds: 3.0

# ---- Trials ----
test_folder: null  # a corpus to test on; default: speakers held out of the training corpora
trials_file: null  # a VoxCeleb or Kaldi list of test_folder's files, or else of data_folder's
valid_speakers: 100  # at most this many are held out, unless the corpus names its validation set
valid_trials: 10000  # at most this many are sampled
test_trials: 40000
cohort_size: 6000  # training speakers for score normalization; 0 disables it
cohort_top: 300
cohort_files: 20  # a cohort speaker's embedding is the mean of this many files

# ---- Training ----
number_of_epochs: 40
num_workers: auto  # of the data loader; auto: from the number of cores
batch_size: 160
lr: 0.001
weight_decay: 0.05
margin: 0.2
margin_warmup: [0.13, 0.27]  # the fractions of training between which the margin rises from 0
scale: 30
bf16: auto  # train in bfloat16: true, false, or auto: if the device has native support
avg_checkpoints: 5  # the best epochs to average, unless the average validates worse
ckpt_interval_minutes: 15  # between checkpoints within an epoch; 0: only at its end
init_from: null  # a trained or converted model to fine-tune
freeze_encoder: false  # with init_from: train only the layers after the encoder

# ---- Model ----
n_mels: 80
embedding_size: 256
speakers: 1211  # replaced by the number of training speakers, at all speaker_speeds

compute_features: !new:sb_espnet_ext.lobes.LogMel
  sample_rate: !ref <sample_rate>
  n_mels: !ref <n_mels>
  subtract_mean: true
  normalize_level: true  # gain and added silence change nothing

embedding_model: !new:sb_espnet_ext.lobes.SEResNet
  input_size: !ref <n_mels>
  lin_neurons: !ref <embedding_size>

classifier: !new:sb_espnet_ext.lobes.CosineClassifier
  input_size: !ref <embedding_size>
  out_neurons: !ref <speakers>

modules:
  compute_features: !ref <compute_features>
  embedding_model: !ref <embedding_model>
  classifier: !ref <classifier>

# ---- Augmentation ----
speaker_speeds: [100, 90, 110]  # percent; a speaker is a separate class at each
augment_probability: 1.0  # of each batch: that the two below apply
reverb_probability: 0.5  # of each item, with rir_folder
noise_probability: 0.5
snr_low: 0  # dB
snr_high: 15
max_time_mask: 10  # frames
max_feature_mask: 8  # bands

noise_bank: !new:sb_espnet_ext.speechbrain.noise.NoiseBank
response_bank: !new:sb_espnet_ext.speechbrain.noise.ResponseBank

wav_augment: !new:sb_espnet_ext.speechbrain.augmentation.AugmentationChain
  augment_prob: !ref <augment_probability>
  augmentations:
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
      count: 1
      max_width: !ref <max_time_mask>
    - !new:sb_espnet_ext.speechbrain.augmentation.SpectrogramMask
      dim: 2
      count: 1
      max_width: !ref <max_feature_mask>

# ---- Loss, optimizer, logging and checkpoints ----
compute_cost: !new:speechbrain.nnet.losses.LogSoftmaxWrapper
  loss_fn: !new:speechbrain.nnet.losses.AdditiveAngularMargin
    margin: !ref <margin>
    scale: !ref <scale>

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
