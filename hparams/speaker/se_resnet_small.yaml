# Speaker verification with a small SE-ResNet for CPUs, in SpeechBrain's loop.
#
#   sb-espnet train speaker/se_resnet_small --data_folder DATA --output_folder OUT
#
# 'sb-espnet train speaker/se_resnet_small --help' lists the keys. Each can be set the same way.

base_recipe: speaker/se_resnet  # 'sb-espnet copy' merges the two files

output_folder: results/speaker/se_resnet_small
number_of_epochs: 26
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
embedding_model: !new:sb_espnet_ext.lobes.SEResNetSmall
  input_size: !ref <n_mels>
  lin_neurons: !ref <embedding_size>
augment_probability: 0.6
noise_probability: 1.0
speaker_speeds: [100]
snr_low: 5
snr_high: 40
