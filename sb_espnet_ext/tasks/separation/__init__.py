"""Separation, diarization and speaker counting with EEND-SS."""

from sb_espnet_ext.errors import require_packages

require_packages("espnet2", "scipy", extra="espnet")
