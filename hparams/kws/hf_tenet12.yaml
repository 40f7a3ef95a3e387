# Keyword classification with HFTENet12, in SpeechBrain's loop.
#
#   sb-espnet train kws/hf_tenet12 --data_folder DATA --output_folder OUT
#
# 'sb-espnet train kws/hf_tenet12 --help' lists the keys. Each can be set the same way.

base_recipe: kws/tenet12  # 'sb-espnet copy' merges the two files

output_folder: results/kws/hf_tenet12
embedding_model: !new:sb_espnet_ext.lobes.HFTENet12
  input_size: !ref <n_mfcc>
  mtconv: !ref <mtconv>
  branch_norm: !ref <branch_norm>
