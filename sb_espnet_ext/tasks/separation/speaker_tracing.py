"""Keep each speaker's index from one chunk of a recording to the next.

EEND-SS orders the speakers of each input arbitrarily, and has no speaker embedding. So an exemplar
of every known speaker is prepended to each chunk, and an output is assigned to the speaker whose
exemplar it contains. Xue et al., "Online End-to-End Neural Diarization with Speaker-Tracing
Buffer", SLT 2021, use a similar buffer for diarization.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from sb_espnet_ext.data.audio import Samples

MAX_EXEMPLAR_FRAMES = 120
MIN_EXEMPLAR_FRAMES = 40  # a speaker with a shorter exemplar is not yet traced


class SeparatedChunk(NamedTuple):
    sources: Samples  # [speakers, samples]
    activity: NDArray[np.bool_]  # [speakers, frames]


class SpeakerTracer:
    """Separates the chunks of one recording in order.

    Arguments
    ---------
    separate : callable
        Takes samples, and the minimum number of speakers to find in them.
    frame_size : int
        The samples of a frame of activity.
    """

    def __init__(self, separate: Callable[[Samples, int], SeparatedChunk], frame_size: int) -> None:
        self.separate, self.frame_size = separate, frame_size
        self.exemplars: list[Samples] = []  # of each speaker, [frames, frame_size]

    def separate_chunk(self, chunk: Samples) -> SeparatedChunk:
        """Return the chunk's outputs, with a row for each speaker so far."""
        frame_count = len(chunk) // self.frame_size
        output_rows: dict[int, int] = {}  # by speaker
        if frame_count and chunk.any():
            output, output_rows = self._separate_with_exemplars(chunk)
            self._assign_new_speakers(output_rows, output)
            self._update_exemplars(output_rows, output)
        sources = np.zeros((len(self.exemplars), len(chunk)), np.float32)
        activity = np.zeros((len(self.exemplars), frame_count), np.bool_)
        for speaker, row in output_rows.items():
            sources[speaker], activity[speaker] = output.sources[row], output.activity[row]
        return SeparatedChunk(sources, activity)

    def _separate_with_exemplars(self, chunk: Samples) -> tuple[SeparatedChunk, dict[int, int]]:
        """Return the output for the chunk alone, and the output row of each traced speaker."""
        exemplars = {
            speaker: frames.flatten()
            for speaker, frames in enumerate(self.exemplars)
            if len(frames) >= MIN_EXEMPLAR_FRAMES
        }
        *starts, offset = np.cumsum([0, *map(len, exemplars.values())])
        signal = np.concatenate([*exemplars.values(), chunk])
        sources, activity = self.separate(signal, len(exemplars))
        errors = [
            np.square(sources[:, start : start + len(exemplar)] - exemplar).sum(1)
            / (exemplar @ exemplar)
            for start, exemplar in zip(starts, exemplars.values(), strict=True)
        ]
        rows = linear_sum_assignment(errors)[1].tolist() if exemplars else []
        output = SeparatedChunk(sources[:, offset:], activity[:, offset // self.frame_size :])
        return output, dict(zip(exemplars, rows, strict=True))

    def _assign_new_speakers(self, output_rows: dict[int, int], output: SeparatedChunk) -> None:
        """Assign the other active rows in order of onset, first to speakers not yet traced."""
        unassigned_rows = [
            row
            for row, is_active in enumerate(output.activity)
            if row not in output_rows.values() and is_active.any()
        ]
        untraced = [speaker for speaker in range(len(self.exemplars)) if speaker not in output_rows]
        for row in sorted(unassigned_rows, key=lambda row: output.activity[row].argmax()):
            if not untraced:
                untraced.append(len(self.exemplars))
                self.exemplars.append(np.zeros((0, self.frame_size), np.float32))
            output_rows[untraced.pop(0)] = row

    def _update_exemplars(self, output_rows: dict[int, int], output: SeparatedChunk) -> None:
        frame_count = output.activity.shape[1]
        for speaker, row in output_rows.items():
            if len(self.exemplars[speaker]) >= MAX_EXEMPLAR_FRAMES:
                continue
            is_alone = output.activity[row] & (output.activity.sum(0) == 1)
            is_usable = is_alone if is_alone.sum() >= MIN_EXEMPLAR_FRAMES else output.activity[row]
            source = output.sources[row, : frame_count * self.frame_size]
            frames = source.reshape(frame_count, self.frame_size)[is_usable]
            if len(frames) > len(self.exemplars[speaker]) and frames.any():
                self.exemplars[speaker] = frames[:MAX_EXEMPLAR_FRAMES]
