"""Separate, diarize and count the speakers of a recording of any length."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import numpy as np
import soundfile

from sb_espnet_ext.config.model_info import ModelInfo
from sb_espnet_ext.data.audio import Samples
from sb_espnet_ext.data.corpora.rttm import format_rttm
from sb_espnet_ext.data.speech_activity import find_sound, measure_speech_seconds
from sb_espnet_ext.data.turns import Turn, find_active_segments
from sb_espnet_ext.espnet.loading import load_model
from sb_espnet_ext.filesystem import check_absent, write_atomically, write_text_atomically
from sb_espnet_ext.runtime.audio_input import (
    Audio,
    is_single_recording,
    iter_audio_blocks,
    split_at_pauses,
)
from sb_espnet_ext.runtime.torch_network import parse_device
from sb_espnet_ext.tasks.separation.eend_ss import EendSS
from sb_espnet_ext.tasks.separation.espnet import SeparationTask
from sb_espnet_ext.tasks.separation.speaker_tracing import SeparatedChunk, SpeakerTracer

MAX_CHUNK_SECONDS = 30  # attention's memory is quadratic in the length
# Training mixtures have this much room noise beside the speech; with less, a model overcounts.
MARGIN_SECONDS, SILENT_SAMPLE_RATIO = 2, 1e-5


class Separation(NamedTuple):
    """Each speaker's signal, ``[speakers, samples]``, and turns, whose ``speaker`` is its row."""

    sources: Samples
    turns: list[Turn]


class Separator:
    """A separation model. ``piece_seconds`` is the maximum length of a chunk, and can be set."""

    def __init__(self, network: EendSS, info: ModelInfo) -> None:
        self.network, self.info, self.sample_rate = network, info, info.sample_rate
        self.piece_seconds: float = MAX_CHUNK_SECONDS

    @classmethod
    def from_directory(
        cls, directory: Path, info: ModelInfo, device: str, precision: str, trust_remote_code: bool
    ) -> Self:
        model = load_model(SeparationTask.TASK_CLASS, directory, trust_remote_code)
        return cls(EendSS(model, info.sample_rate, parse_device(device), precision), info)

    def separate(self, audio: Audio | Iterable[Audio], sample_rate: int | None = None) -> Any:
        """Separate one recording or several.

        Arguments
        ---------
        audio : path, array, or iterable of them
            The recordings.
        sample_rate : int, optional
            The rate of the arrays.

        Returns
        -------
        Separation, or a list for several recordings
            The ``sources`` at the model's rate, and the ``turns``. Silence has no speakers.
        """
        if not is_single_recording(audio):
            return [self.separate(item, sample_rate) for item in cast(Iterable[Audio], audio)]
        turns: list[Turn] = []
        chunks = list(self._iter_sources(audio, sample_rate, turns))
        shape = max(map(len, chunks), default=0), sum(chunk.shape[1] for chunk in chunks)
        sources, start = np.zeros(shape, np.float32), 0
        for chunk in chunks:
            sources[: len(chunk), start : start + chunk.shape[1]] = chunk
            start += chunk.shape[1]
        return Separation(sources, turns)

    def separate_file(self, path: str | Path) -> Separation:
        """Return the ``Separation`` of the file at ``path``."""
        return Separation(*self.separate(path))

    def write(self, path: str | Path, folder: str | Path) -> tuple[list[Path], Path]:
        """Separate a file into files, in bounded memory. Nothing is overwritten.

        Arguments
        ---------
        path : str or Path
            The recording, ``NAME.wav`` for example.
        folder : str or Path
            The output directory.

        Returns
        -------
        tuple
            The paths ``NAME_spk1.wav``, ``NAME_spk2.wav``, ..., and the path ``NAME.rttm``.
        """
        name, rate = Path(path).stem, self.sample_rate
        numbers = range(1, self.network.max_speakers + 1)
        wav_paths = [Path(folder, f"{name}_spk{number}.wav") for number in numbers]
        rttm_path = Path(folder, f"{name}.rttm")
        check_absent(rttm_path, *wav_paths)
        turns: list[Turn] = []
        files: list[soundfile.SoundFile] = []
        position = 0
        with ExitStack() as stack:
            for sources in self._iter_sources(path, None, turns):
                for wav_path in wav_paths[len(files) : len(sources)]:
                    temporary_path = stack.enter_context(write_atomically(wav_path))
                    stream = stack.enter_context(temporary_path.open("wb"))
                    file = soundfile.SoundFile(stream, "w", rate, 1, format="WAV")
                    files.append(stack.enter_context(file))
                    for start in range(0, position, rate):  # before the speaker's first chunk
                        file.write(np.zeros(min(rate, position - start)))
                for file, source in zip(files, sources, strict=True):
                    file.write(source)
                position += sources.shape[1]
        write_text_atomically(rttm_path, format_rttm(name, turns))
        return wav_paths[: len(files)], rttm_path

    def _separate_sound(self, tracer: SpeakerTracer, chunk: Samples) -> SeparatedChunk:
        """Separate a chunk, without the silence around it if the model allows."""
        rate, frame_size = self.sample_rate, self.network.frame_size
        sound = slice(0, len(chunk))
        if measure_speech_seconds(chunk[find_sound(chunk, rate)], rate) == 0:
            sound = slice(0, 0)
        elif self.network.normalizes_level:
            sound = find_sound(chunk, rate, MARGIN_SECONDS, SILENT_SAMPLE_RATIO)
        sources, activity = tracer.separate_chunk(chunk[sound])
        first_frame = sound.start // frame_size
        trailing_frames = len(chunk) // frame_size - first_frame - activity.shape[1]
        return SeparatedChunk(
            np.pad(sources, ((0, 0), (sound.start, len(chunk) - sound.stop))),
            np.pad(activity, ((0, 0), (first_frame, trailing_frames))),
        )

    def _iter_sources(
        self, audio: Any, sample_rate: int | None, turns: list[Turn]
    ) -> Iterator[Samples]:
        """Yield each chunk's sources, for the speakers so far. At the end, fill ``turns``."""
        blocks = iter_audio_blocks(audio, sample_rate, self.sample_rate)
        tracer, activities = SpeakerTracer(self.network, self.network.frame_size), []
        for chunk in split_at_pauses(blocks, self.sample_rate, self.piece_seconds):
            sources, activity = self._separate_sound(tracer, chunk)
            activities.append(activity)
            yield sources
        frame_seconds = self.network.frame_size / self.sample_rate
        for speaker in range(len(tracer.exemplars)):
            rows = [
                activity[speaker] if speaker < len(activity) else np.zeros(activity.shape[1], bool)
                for activity in activities
            ]
            segments = find_active_segments(np.concatenate(rows), frame_seconds)
            turns += (Turn(speaker, *segment) for segment in segments)
        turns.sort(key=lambda turn: turn.start)
