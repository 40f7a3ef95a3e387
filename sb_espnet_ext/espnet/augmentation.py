"""A recipe's reverberation and noise, as the options of ESPnet's preprocessors."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import soundfile
from tqdm import tqdm

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.data.corpora.augmentation import list_room_responses, read_room_response
from sb_espnet_ext.data.utterance import Utterance
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.espnet.manifests import format_row_key, prepare_audio_files, write_column


def write_response_options(recipe: Recipe, directory: Path) -> dict[str, Any]:
    """Write the responses of ``rir_folder``, and return ``CommonPreprocessor``'s options for them.

    ESPnet neither resamples a response, nor mixes its channels, nor removes its delay.
    """
    source = recipe.get_optional_path("rir_folder") if "rir_folder" in recipe.keys else None
    if source is None:
        return {}
    probability = _load_probability(recipe, "reverb_probability")
    rate, paths = recipe.load_value("sample_rate"), []
    directory = (directory / "responses").absolute()
    directory.mkdir(parents=True, exist_ok=True)
    for row, response in enumerate(tqdm(list_room_responses(source), "Listing responses", delay=2)):
        paths.append(directory / f"{format_row_key(row)}.flac")
        soundfile.write(paths[-1], read_room_response(response, rate), rate, subtype="PCM_24")
    return {"rir_scp": write_column(directory / "wav.scp", paths), "rir_apply_prob": probability}


def write_noise_list(recordings: Sequence[Utterance], sample_rate: int, directory: Path) -> str:
    """Write the Kaldi table of the noise recordings, and return its path."""
    paths, _ = prepare_audio_files(directory / "noise", recordings, sample_rate)
    return write_column(directory / "noise" / "noise.scp", paths)


def write_augmentation_arguments(
    recipe: Recipe, noise: Sequence[Utterance], directory: Path
) -> list[str]:
    """Return the command-line options of a task that builds a ``CommonPreprocessor``."""
    options = write_response_options(recipe, directory)
    if noise and (probability := _load_probability(recipe, "noise_probability")):
        options |= {
            "noise_scp": write_noise_list(noise, recipe.load_value("sample_rate"), directory),
            "noise_apply_prob": probability,
            "noise_db_range": "{snr_low}_{snr_high}".format(
                **recipe.load_values("snr_low", "snr_high")
            ),
            "short_noise_thres": 0,  # otherwise each repeated recording logs a warning
        }
    return [f"--{key}={value}" for key, value in options.items()]


def _load_probability(recipe: Recipe, key: str) -> float:
    probability = recipe.load_optional_value(key, 0)
    if not 0 <= probability <= 1:
        raise InputError(f"{key}: expected a probability from 0 to 1, found {probability}")
    return float(probability)
