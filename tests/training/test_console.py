"""Training from Python."""

import logging
import sys

import pytest
from helpers import KWS_ESPNET, KWS_SPEECHBRAIN, format_train_command, read_results

from sb_espnet_ext import train
from sb_espnet_ext.errors import InputError


@pytest.mark.parametrize(
    ("recipe", "is_quiet", "handlers"),
    [(KWS_SPEECHBRAIN, True, []), (KWS_ESPNET, False, [logging.NullHandler()])],
    ids=["speechbrain", "espnet"],
)
def test_training_restores_the_root_logger_and_the_streams(
    recipe, is_quiet, handlers, two_word_corpus, tmp_path, monkeypatch, caplog
):
    root, streams = logging.getLogger(), (sys.stdout, sys.stderr)
    caplog.set_level(logging.ERROR)
    _, name, *arguments = map(str, format_train_command(recipe, two_word_corpus, tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(root, "handlers", list(handlers))
        with pytest.raises(InputError, match="--absent is not a key"):
            train(name, [*arguments, "--absent", "1"], quiet=is_quiet)
        assert (root.handlers, root.level) == (handlers, logging.ERROR)

        result = train(name, arguments, quiet=is_quiet)
        assert (root.handlers, root.level) == (handlers, logging.ERROR)
    assert (sys.stdout, sys.stderr) == streams
    assert result.model_directory == tmp_path / "model"
    assert f"{read_results(tmp_path)['accuracy']:.2%}" in result.summary
    assert "2 classes: one, six" in (tmp_path / "log.txt").read_text()
