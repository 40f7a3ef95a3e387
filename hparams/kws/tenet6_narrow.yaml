# Keyword classification with TENet6Narrow, in SpeechBrain's loop.
#
#   sb-espnet train kws/tenet6_narrow --data_folder DATA --output_folder OUT
#
# 'sb-espnet train kws/tenet6_narrow --help' lists the keys. Each can be set the same way.

base_recipe: kws/tenet12  # 'sb-espnet copy' merges the two files

output_folder: results/kws/tenet6_narrow
embedding_model: !new:sb_espnet_ext.lobes.TENet6Narrow
  input_size: !ref <n_mfcc>
  mtconv: !ref <mtconv>
  branch_norm: !ref <branch_norm>
