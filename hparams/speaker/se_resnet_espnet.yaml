# Speaker verification with SE-ResNet in the VoxCeleb size, in ESPnet's spk task.
#
#   sb-espnet train speaker/se_resnet_espnet --data_folder DATA --output_folder OUT
#
# Any key above the espnet block can be set the same way, and so can ESPnet's own options.

toolkit: espnet
task: speaker

# ---- Data ----
data_folder: !PLACEHOLDER  # VoxCeleb, LibriSpeech, Speech Commands, Kaldi, or speaker directories
more_data_folders: []  # additional corpora to train on
output_folder: results/speaker/se_resnet_espnet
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
valid_trials: 2000  # at most this many are sampled
test_trials: 40000
cohort_size: 6000  # training speakers for score normalization; 0 disables it
cohort_top: 300
cohort_files: 20  # a cohort speaker's embedding is the mean of this many files

# ---- Training ----
seed: 1234
max_epoch: 120
steps_per_epoch: 5000
batch_size: 160
lr: 0.001
weight_decay: 0.05
margin: 0.2
margin_warmup: [0.13, 0.27]  # the fractions of training between which the margin rises from 0
scale: 30
bf16: auto  # train in bfloat16: true, false, or auto: if the device has native support
avg_checkpoints: 5  # the best epochs to average, unless the average validates worse
init_from: null  # a trained or converted model to fine-tune
freeze_encoder: false  # with init_from: train only the layers after the encoder

# ---- Model ----
preset: SEResNet  # SEResNet, SEResNetMedium or SEResNetSmall
n_mels: 80
embedding_size: 256

# ---- Augmentation ----
speaker_speeds: [100, 90, 110]  # percent; a speaker is a separate class at each
reverb_probability: 0.5  # of each item, with rir_folder
noise_probability: 0.5
snr_low: 0  # dB
snr_high: 15
max_time_mask: 10  # frames
max_feature_mask: 8  # bands

# ---- ESPnet's config. "sb-espnet compile" prints it as plain YAML. ----
espnet:
  preprocessor: spk
  preprocessor_conf:  # the recipe adds noise_info and rir_scp
    target_duration: !ref <crop_seconds>
    sample_rate: !ref <sample_rate>
    num_eval: 2
    noise_apply_prob: !ref <noise_probability>
    rir_apply_prob: !ref <reverb_probability>
  frontend: ext_log_mel
  frontend_conf:
    fs: !ref <sample_rate>
    n_mels: !ref <n_mels>
    subtract_mean: true
    normalize_level: true  # gain and added silence change nothing
  normalize: null
  specaug: specaug
  specaug_conf:
    apply_time_warp: false
    freq_mask_width_range: [0, !ref <max_feature_mask>]
    num_freq_mask: 1
    time_mask_width_range: [0, !ref <max_time_mask>]
    num_time_mask: 1

  encoder: se_resnet
  encoder_conf:
    preset: !ref <preset>
    bf16: !ref <bf16>
  pooling: se_resnet
  projector: se_resnet
  projector_conf:
    output_size: !ref <embedding_size>
  loss: aamsoftmax
  loss_conf:
    margin: !ref <margin>
    scale: !ref <scale>

  seed: !ref <seed>
  max_epoch: !ref <max_epoch>
  num_iters_per_epoch: !ref <steps_per_epoch>
  batch_type: unsorted
  batch_size: !ref <batch_size>
  shuffle_within_batch: true  # new batches in each epoch
  drop_last_iter: true  # ESPnet's loss fails on a batch of one
  use_tf32: true
  optim: adamw
  optim_conf:
    lr: !ref <lr>
    weight_decay: !ref <weight_decay>
  scheduler: onecyclelr
  scheduler_conf:
    max_lr: !ref <lr>
    total_steps: !ref <max_epoch> * <steps_per_epoch> + 1
    pct_start: 0.099  # with 0.1, torch divides by zero in a run of nine steps

  best_model_criterion: [[valid, eer, min]]
  keep_nbest_models: !ref <avg_checkpoints>
  num_att_plot: 0
  use_tensorboard: false
