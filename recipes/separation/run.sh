#!/usr/bin/env bash
# Train EEND-SS in ESPnet's enh_s2t task: prepare the data, train, and score through inference.
#
#   recipes/separation/run.sh --data_folder DATA --output_folder OUT [--key value ...]
#
# RECIPE=separation/eend_ss chooses the published size.
set -euo pipefail
exec sb-espnet train "${RECIPE:-separation/eend_ss_small}" "$@"
