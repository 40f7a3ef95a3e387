# CTC recognition with a small TDNN-F for CPUs, in SpeechBrain's loop.
#
#   sb-espnet train asr/tdnnf_small --data_folder DATA --output_folder OUT
#
# 'sb-espnet train asr/tdnnf_small --help' lists the keys. Each can be set the same way.

base_recipe: asr/tdnnf  # 'sb-espnet copy' merges the two files

output_folder: results/asr/tdnnf_small
token_type: char
number_of_epochs: 30
batch_seconds: 80
grad_accumulation_factor: 1
avg_checkpoints: 1
hidden_size: 256
bottleneck: 64
output_size: 128
time_strides: [1, 1, 0, 3, 3, 3, 3, 3, 3, 3]
dropout: 0,0@0.20,0.1@0.50,0
max_time_mask: 10
max_feature_mask: 6
