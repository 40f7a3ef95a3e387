# EEND-SS small enough for a CPU: separation, diarization and speaker counting, in ESPnet's loop.
#
#   sb-espnet train separation/eend_ss_small --data_folder DATA --output_folder OUT
#
# 'sb-espnet train separation/eend_ss_small --help' lists the keys. Each can be set the same way.

base_recipe: separation/eend_ss  # 'sb-espnet copy' merges the two files

output_folder: results/separation/eend_ss_small
librimix_mode: max
train_mixtures: 12000
valid_mixtures: 150
test_mixtures: 600
mixture_seconds: 4
max_epoch: 8
steps_per_epoch: 1000
batch_size: 4
lr: 3e-3
diarization_weight: 10.0
counting_weight: 10.0
filters: 128
stride: 20
bottleneck: 64
hidden: 128
blocks: 7
stacks: 2
diarizer_frontend: null
diarizer_width: 48
diarizer_blocks: 2
diarizer_heads: 2
diarizer_dropout: 0.0
espnet:
  iterator_type: sequence
  scheduler: onecyclelr
  scheduler_conf:
    max_lr: !ref <lr>
    total_steps: !ref <max_epoch> * <steps_per_epoch> + 1
    pct_start: 0.05
  patience: null
