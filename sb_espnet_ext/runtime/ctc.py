"""CTC decoding."""

import numpy as np

from sb_espnet_ext.data.audio import Samples


def decode_greedily(log_probs: Samples, blank: int = 0) -> list[int]:
    """Return the best token of each row of ``[frames, tokens]``, without repeats and blanks."""
    tokens = log_probs.argmax(1)
    is_emitted = (np.diff(tokens, prepend=-1) != 0) & (tokens != blank)
    return list(tokens[is_emitted].tolist())
