import gc
import os
import tempfile
from functools import cache

import pytest
import torch
from helpers import create_small_corpus, train_recipe, write_audio

from sb_espnet_ext.data.audio import read_audio

# Tests run in two processes on small inputs, where more threads only wait for each other.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

CACHE_DIRECTORY = tempfile.TemporaryDirectory()  # instead of the user's; removed at exit
os.environ["SB_ESPNET_CACHE"] = CACHE_DIRECTORY.name

collect_ignore_glob = ["ddp_*.py", "killed_run.py"]  # scripts


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    """With ``--dist loadgroup``, run a file in one worker, which then trains its fixtures once."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


def pytest_collection_finish():
    gc.freeze()  # a collection that scans the objects of the imported toolkits takes 0.3 s


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def two_word_corpus(tmp_path_factory):
    """A corpus that no test modifies. It is in WAV, which decodes faster than Opus."""
    directory = tmp_path_factory.mktemp("two_words") / "data"
    create_small_corpus(directory, {"one": "one", "six": "six"})
    for path in list(directory.rglob("*.ogg")):
        write_audio(path.with_suffix(".wav"), read_audio(path, 16000), 16000)
        path.unlink()
    for path in directory.glob("*.txt"):
        path.write_text(path.read_text().replace(".ogg", ".wav"))
    return directory


@pytest.fixture(scope="session")
def get_baseline_run(two_word_corpus, tmp_path_factory):
    """Return the output directory of an uninterrupted run. Each recipe is trained once."""

    @cache
    def train_baseline(recipe):
        directory = tmp_path_factory.mktemp("baseline")
        assert train_recipe(recipe, two_word_corpus, directory) == 0
        return directory

    return train_baseline
