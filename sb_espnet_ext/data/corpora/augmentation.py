"""Room impulse responses for reverberation, and entire recordings for additive noise."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from sb_espnet_ext.data.audio import Samples
from sb_espnet_ext.data.audio_validation import CorpusFile, read_durations
from sb_espnet_ext.data.corpora.noise import list_training_paths
from sb_espnet_ext.data.utterance import Utterance
from sb_espnet_ext.errors import InputError

MAX_FILE_SECONDS = 20  # a longer file is noise or speech
RESPONSE_SECONDS = 1.0  # are kept after the direct path


def list_recordings(
    paths: Iterable[Path], invalid: dict[CorpusFile, str] | None = None
) -> list[Utterance]:
    """Return each distinct file, entire, as training audio. See ``read_durations``."""
    paths = list(dict.fromkeys(paths))
    durations = read_durations(paths, invalid=invalid)
    return [
        Utterance(f"{index}:{path.name}", path, durations[path], "train")
        for index, path in enumerate(paths)
        if path in durations
    ]


def list_room_responses(directory: Path | None) -> list[Utterance]:
    """Return the files below a recipe's ``rir_folder``, if it has one."""
    if directory is None:
        return []
    responses = list_recordings(list_training_paths(directory))
    if not responses:
        raise InputError(f"rir_folder {directory} contains no audio files")
    longest = max(responses, key=lambda response: response.seconds)
    if longest.seconds > MAX_FILE_SECONDS:
        raise InputError(
            f"{longest.path}: lasts {longest.seconds:.0f} s, and a room impulse response may last "
            f"{MAX_FILE_SECONDS} s; rir_folder must contain nothing else"
        )
    return responses


def read_room_response(response: Utterance, sample_rate: int) -> Samples:
    """Return a response that starts at its peak, scaled to 1, so that it delays no signal."""
    samples = response.read_samples(sample_rate)
    if not samples.any():
        raise InputError(f"{response.path}: is silent, so it is not a room impulse response")
    peak = int(np.abs(samples).argmax())
    return samples[peak : peak + round(RESPONSE_SECONDS * sample_rate)] / samples[peak]
