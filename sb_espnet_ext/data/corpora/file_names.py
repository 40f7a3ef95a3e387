"""The file naming conventions of public corpora."""

import re
import unicodedata

FSDD_NAME = re.compile(r"(?P<digit>\d)_(?P<speaker>[^\W\d_]+)_(?P<take>\d+)\.\w+")
LIBRISPEECH_NAME = re.compile(r"(?:^|/)(\d+)/(\d+)/\1-\2-\d+\.\w+$")
VOXCELEB_SPEAKER = re.compile(r"id\d{5}")
VOXCELEB_NAME = re.compile(rf"(?:^|/)({VOXCELEB_SPEAKER.pattern})/([^/]+)/[^/]+$")
NOISE_SUBDIRECTORY = "_background_noise_"  # of Speech Commands


def normalize_name(name: str) -> str:
    """Normalize a relative path: Windows writes backslashes, and macOS decomposes accents."""
    return normalize_label(name.replace("\\", "/").removeprefix("./"))


def normalize_label(name: str) -> str:
    """Normalize a name from the file system, in which a backslash is an ordinary character."""
    return unicodedata.normalize("NFC", name)


def parse_speaker_and_recording(name: str) -> tuple[str, str] | None:
    """Return the speaker and the chapter or video in a LibriSpeech or VoxCeleb path."""
    match = LIBRISPEECH_NAME.search(name) or VOXCELEB_NAME.search(name)
    return (match[1], match[2]) if match else None


def parse_recording(name: str) -> str | None:
    """Return the chapter or video in a LibriSpeech or VoxCeleb path."""
    parsed = parse_speaker_and_recording(name)
    return parsed[1] if parsed else None
