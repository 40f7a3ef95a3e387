"""The start of a speaker run on a corpus of VoxCeleb2's size, and a loader worker's memory.

scaling.py runs it. The files are silent FLAC files at 1 kHz, so that each takes one disk block.
"""

import io
import multiprocessing
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import soundfile

VOXCELEB2_FILE_COUNT = 1_100_000
FILES_PER_SPEAKER = 183
FILES_PER_VIDEO = 8
DURATIONS = (4, 4.5, 5, 6, 7, 8, 11, 17)  # their mean is VoxCeleb2's, 7.8 s
FILE_RATE = 1000
MD5_FIELD = slice(26, 42)  # of a FLAC header; the decoder does not check it
REPORTED_STEPS = (100, 500, 1500)


def write_corpus(directory, file_count):
    contents = []
    for seconds in DURATIONS:
        file = io.BytesIO()
        soundfile.write(file, np.zeros(round(seconds * FILE_RATE)), FILE_RATE, format="FLAC")
        contents.append(bytearray(file.getvalue()))
    for index in range(file_count):
        speaker, number = divmod(index, FILES_PER_SPEAKER)
        video = f"{directory}/id{speaker:05}/video{number // FILES_PER_VIDEO:06}"
        if number % FILES_PER_VIDEO == 0:
            os.makedirs(video)
        content = contents[index % len(contents)]
        content[MD5_FIELD] = index.to_bytes(16)  # identical files would be removed as copies
        with open(f"{video}/{number:05}.flac", "wb", buffering=0) as file:
            file.write(content)


def read_private_megabytes(process_id):
    lines = Path(f"/proc/{process_id}/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("Private_")) / 1024


def validate_corpus(corpus):
    from sb_espnet_ext.data.audio_search import find_audio_files
    from sb_espnet_ext.data.audio_validation import validate_audio

    validate_audio(find_audio_files(Path(corpus)))
    print(f"First validation: {time.process_time():.0f} CPU s", flush=True)


def start_training(corpus, output_directory):
    """Run the command with a training step that only reports, so that the loader runs freely."""
    start = time.perf_counter()
    import torch

    from sb_espnet_ext.cli.main import main
    from sb_espnet_ext.tasks.speaker.brain import SpeakerBrain

    def report_step(brain, batch):
        if brain.step == 1:
            megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            seconds = f"{time.process_time():.0f} CPU s, {time.perf_counter() - start:.0f} s"
            print(f"First batch: {seconds}, {megabytes:.0f} MB", flush=True)
        if brain.step in REPORTED_STEPS:
            workers = multiprocessing.active_children()
            megabytes = max(read_private_megabytes(worker.pid) for worker in workers)
            print(f"Worker after {brain.step} batches: {megabytes:.0f} MB private", flush=True)
        if brain.step == REPORTED_STEPS[-1]:
            sys.exit()
        return torch.zeros(())

    SpeakerBrain.fit_batch = report_step
    directories = ["--data_folder", corpus, "--output_folder", output_directory]
    main(["train", "speaker/se_resnet_small", *directories, "--num_workers", "1"])


def measure_speaker_corpus(directory, file_count=VOXCELEB2_FILE_COUNT):
    corpus = directory / "corpus"
    write_corpus(corpus, int(file_count))
    environment = os.environ | {"SB_ESPNET_CACHE": str(directory / "cache")}
    for arguments in (["validate", corpus], ["train", corpus, directory / "output"]):
        subprocess.run([sys.executable, __file__, *arguments], check=True, env=environment)


if __name__ == "__main__":
    {"validate": validate_corpus, "train": start_training}[sys.argv[1]](*sys.argv[2:])
