"""An output directory belongs to one set of settings and data."""

import os
import shutil

import numpy as np
import pytest
from helpers import KWS_ESPNET, KWS_SPEECHBRAIN, format_train_command, train_recipe, write_audio
from torch.optim.optimizer import register_optimizer_step_pre_hook

from sb_espnet_ext import train
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.tasks.kws.clips import espnet as kws_espnet


@pytest.mark.parametrize(
    ("recipe", "options", "key"),
    [
        (KWS_SPEECHBRAIN, ["--lr", 0.5], "lr"),
        (KWS_SPEECHBRAIN, ["--keywords", "one"], "the data"),
        (KWS_SPEECHBRAIN, ["--debug"], "--debug"),
        (KWS_ESPNET, ["--grad_clip", 1], "--grad_clip"),
    ],
    ids=lambda value: str(value).split()[0],
)
def test_a_run_with_other_settings_is_refused(
    recipe, options, key, two_word_corpus, get_baseline_run, capsys
):
    directory = get_baseline_run(recipe)
    paths = sorted(directory.rglob("*"))
    assert train_recipe(recipe, two_word_corpus, directory, *options) == 1
    changed_keys = capsys.readouterr().err.rpartition("differs in ")[2].partition(":")[0]
    assert key in changed_keys.split(", ")
    assert sorted(directory.rglob("*")) == paths


def test_a_directory_with_other_files_or_inside_the_corpus_is_refused(
    two_word_corpus, tmp_path, capsys
):
    (tmp_path / "model").mkdir()
    assert train_recipe(KWS_SPEECHBRAIN, two_word_corpus, tmp_path) == 1
    assert "contains model, which this run would overwrite" in capsys.readouterr().err
    assert train_recipe(KWS_SPEECHBRAIN, two_word_corpus, two_word_corpus / "results") == 1
    assert "is inside data_folder" in capsys.readouterr().err


def test_prepared_data_is_reused_only_while_complete_and_current(
    two_word_corpus, tmp_path, monkeypatch, capsys
):
    corpus, directory = shutil.copytree(two_word_corpus, tmp_path / "data"), tmp_path / "out"
    clip_name = "one/m1_nohash_9.wav"
    write_audio(corpus / clip_name, np.full(8000, 0.1))
    written_splits, write_clips = [], kws_espnet.write_clips

    def interrupt_second_write(path, *arguments):
        written_splits.append(path.name)
        if len(written_splits) == 2:
            raise KeyboardInterrupt
        return write_clips(path, *arguments)

    monkeypatch.setattr(kws_espnet, "write_clips", interrupt_second_write)
    for status, write_count in ((130, 2), (0, 4), (0, 4)):
        assert train_recipe(KWS_ESPNET, corpus, directory) == status
        assert len(written_splits) == write_count

    corpus = corpus.rename(tmp_path / "moved")
    assert train_recipe(KWS_ESPNET, corpus, directory) == 0
    assert str(corpus) in (directory / "prepared/valid/wav.scp").read_text()

    metadata = (corpus / clip_name).stat()
    write_audio(corpus / clip_name, np.full(8000, 0.2))
    os.utime(corpus / clip_name, ns=(metadata.st_atime_ns, metadata.st_mtime_ns))
    assert train_recipe(KWS_ESPNET, corpus, directory) == 1
    assert "differs in the audio's content" in capsys.readouterr().err


def test_a_model_whose_checkpoints_were_deleted_is_not_overwritten(
    two_word_corpus, get_baseline_run, tmp_path, capsys
):
    directory = shutil.copytree(get_baseline_run(KWS_SPEECHBRAIN), tmp_path / "out")
    shutil.rmtree(directory / "save")
    assert train_recipe(KWS_SPEECHBRAIN, two_word_corpus, directory) == 1
    assert "contains a model but no checkpoint" in capsys.readouterr().err


def test_a_users_own_plot_is_not_overwritten(two_word_corpus, tmp_path, capsys):
    (tmp_path / "training_curves.png").write_text("the user's")
    assert train_recipe(KWS_SPEECHBRAIN, two_word_corpus, tmp_path) == 1
    assert "training_curves.png, which this run would overwrite" in capsys.readouterr().err


def test_a_second_run_is_refused_only_while_the_first_one_trains(two_word_corpus, tmp_path):
    errors = []

    def start_second_run(*_):
        if not errors:
            with pytest.raises(InputError) as error:
                train(name, arguments)
            errors.append(str(error.value))

    _, name, *arguments = map(str, format_train_command(KWS_SPEECHBRAIN, two_word_corpus, tmp_path))
    # A forked loader worker must neither release the lock nor keep it.
    with register_optimizer_step_pre_hook(start_second_run):
        assert train_recipe(KWS_SPEECHBRAIN, two_word_corpus, tmp_path, "--num_workers", 1) == 0
    assert errors[0].startswith(f"another run is using {tmp_path}")
    assert train_recipe(KWS_SPEECHBRAIN, two_word_corpus, tmp_path) == 0
