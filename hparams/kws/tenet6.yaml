# Keyword classification with TENet6, in SpeechBrain's loop.
#
#   sb-espnet train kws/tenet6 --data_folder DATA --output_folder OUT
#
# 'sb-espnet train kws/tenet6 --help' lists the keys. Each can be set the same way.

base_recipe: kws/tenet12  # 'sb-espnet copy' merges the two files

output_folder: results/kws/tenet6
embedding_model: !new:sb_espnet_ext.lobes.TENet6
  input_size: !ref <n_mfcc>
  mtconv: !ref <mtconv>
  branch_norm: !ref <branch_norm>
