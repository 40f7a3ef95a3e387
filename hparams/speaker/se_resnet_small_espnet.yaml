# Speaker verification with a small SE-ResNet for CPUs, in ESPnet's spk task.
#
#   sb-espnet train speaker/se_resnet_small_espnet --data_folder DATA --output_folder OUT
#
# 'sb-espnet train speaker/se_resnet_small_espnet --help' lists the keys. Each can be set the same way.

base_recipe: speaker/se_resnet_espnet  # 'sb-espnet copy' merges the two files

output_folder: results/speaker/se_resnet_small_espnet
max_epoch: 15
steps_per_epoch: 400
crop_seconds: 1.0
valid_speakers: null
cohort_size: 2000
cohort_top: 200
cohort_files: 1
batch_size: 64
lr: 0.004
weight_decay: 0.1
margin_warmup: [0, 0]
avg_checkpoints: 1
n_mels: 64
embedding_size: 192
preset: SEResNetSmall
noise_probability: 0.6
speaker_speeds: [100]
snr_low: 5
snr_high: 40
