import numpy as np

from sb_espnet_ext.data.turns import find_speech


def test_speech_is_detected_by_energy_and_short_pauses_are_merged():
    source = np.full(24000, 1e-4, np.float32)
    source[800:4000] = source[4800:8000] = source[16000:] = 0.1
    np.testing.assert_allclose(find_speech(source, 8000), [(0.1, 1.0), (2.0, 3.0)])
