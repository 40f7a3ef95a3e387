"""``evaluate`` against the results of runs, on other corpora, and on invalid input."""

import json
import re
import shutil
from functools import cache

import jiwer
import numpy as np
import pytest
from helpers import (
    KWS_ESPNET,
    KWS_SPEECHBRAIN,
    STORED,
    create_fsdd_corpus,
    create_librispeech_corpus,
    create_small_corpus,
    is_png,
    read_code_blocks,
    read_results,
    run_cli,
    train_recipe,
    write_audio,
    write_text,
)

from sb_espnet_ext import evaluate, load
from sb_espnet_ext.data.audio import read_audio
from sb_espnet_ext.demo import CORPUS
from sb_espnet_ext.errors import InputError

ONE_EPOCH = "--number_of_epochs 1 --noprogressbar"
RECIPES = {
    "kws": f"kws/tenet6_narrow {ONE_EPOCH} --keywords one --unknown_percentage 50 "
    "--silence_percentage 25",
    "spotting": f"kws/tenet12_stream {ONE_EPOCH} --keywords one --stream_seconds 2 --batch_size 8 "
    "--time_masks 1",
    "asr": f"asr/tdnnf_small {ONE_EPOCH} --train_strings 8 --valid_strings 2 --test_strings 12 "
    "--bf16 false --hidden_size 16 --bottleneck 4 --time_strides [3]",
    "speaker": f"speaker/se_resnet_small {ONE_EPOCH} --n_mels 8 --valid_trials 10 --test_trials 30 "
    "--bf16 false",
    "separation": "separation/eend_ss_small --max_epoch 1 --steps_per_epoch 1 --blocks 1 "
    "--use_matplotlib false --train_mixtures 3 --valid_mixtures 3 --test_mixtures 3 "
    "--mixture_seconds 1",
}


@pytest.fixture(scope="module")
def get_run(two_word_corpus, tmp_path_factory):
    @cache
    def train_task(task):
        directory = tmp_path_factory.mktemp(task)
        assert train_recipe(RECIPES[task], two_word_corpus, directory) == 0
        return directory

    return train_task


def copy_clips(directory, words, pattern="*"):
    """Copy bundled clips under names that show no speaker."""
    for word, label in words.items():
        (directory / label).mkdir(parents=True)
        for index, path in enumerate(sorted(CORPUS.glob(f"{word}/{pattern}"))):
            shutil.copy(path, directory / label / f"{word}{index}.ogg")
    return directory


def list_files(*directories):
    return {path: path.stat().st_mtime_ns for root in directories for path in root.rglob("*")}


@pytest.mark.parametrize("task", RECIPES)
def test_the_corpus_of_a_run_gives_its_results(task, get_run, two_word_corpus, capsys):
    run = get_run(task)
    files = list_files(run, two_word_corpus)
    capsys.readouterr()
    assert run_cli("evaluate", run, two_word_corpus, "--json") == 0
    assert json.loads(capsys.readouterr().out) == read_results(run)
    assert list_files(run, two_word_corpus) == files


@pytest.mark.parametrize("task", RECIPES)
def test_a_copy_of_the_corpus_gives_the_same_figures(task, get_run, two_word_corpus, tmp_path):
    results = evaluate(get_run(task), shutil.copytree(two_word_corpus, tmp_path / "copy")).results
    expected = read_results(get_run(task))
    assert expected.keys() - results.keys() <= {"as_norm"}
    del results["test_sets"]
    assert results == {key: expected[key] for key in results}


def test_a_spotter_is_scored_on_only_the_test_split_of_its_runs_speech(two_word_corpus, tmp_path):
    speech, run = tmp_path / "speech", tmp_path / "run"
    clips = [read_audio(path, 16000) for path in sorted(CORPUS.glob("nine/m*"))]
    write_audio(speech / "talk.wav", np.concatenate(clips), 16000)
    options = "--speech_folders", speech, "--false_alarms_per_hour", 10**6
    assert train_recipe(RECIPES["spotting"], two_word_corpus, run, *options) == 0
    export = shutil.copy(run / "model/graph.onnx", tmp_path)
    for evaluation in (
        evaluate(run, two_word_corpus, test_sets=["test"]),
        evaluate(export, two_word_corpus, speech_folders=[speech]),
    ):
        for key in ("hours", "misses", "false_alarms_per_hour"):
            assert evaluation.results[key] == pytest.approx(read_results(run)[key])


def test_an_espnet_run_and_an_export_give_the_results_of_the_run(
    get_baseline_run, two_word_corpus, tmp_path
):
    run = get_baseline_run(KWS_ESPNET)
    expected = read_results(run)
    assert evaluate(run, two_word_corpus).results == expected
    export = shutil.copy(run / "model/graph.onnx", tmp_path)
    assert evaluate(export, two_word_corpus, run_folder=run).results == expected
    assert evaluate(export, two_word_corpus).results == expected | {"speaker_independent": None}


def test_training_data_is_never_scored_silently(tmp_path, caplog):
    corpus, run = copy_clips(tmp_path / "data", {"one": "a", "six": "b"}), tmp_path / "run"
    assert train_recipe(f"kws/tenet6_narrow {ONE_EPOCH}", corpus, run) == 0
    expected, model = read_results(run), shutil.copytree(run / "model", tmp_path / "model")
    assert expected["clips"] < 30
    copy = shutil.copytree(corpus, tmp_path / "copy")
    for arguments in ((run, copy), (model, corpus)):
        assert evaluate(*arguments).results["confusion"] == expected["confusion"]

    everything = evaluate(run, corpus, all_data=True)
    assert (everything.results["clips"], everything.results["speaker_independent"]) == (144, False)
    assert re.search(r"\d+ of the 144 scored utterances are the model's training", caplog.text)
    assert "not speaker-independent" in everything.summary
    unseen = copy_clips(tmp_path / "unseen", {"two": "a", "five": "b"})
    assert evaluate(run, unseen).results["clips"] == 144

    shutil.copy(CORPUS / "two/m1_nohash_0.ogg", corpus / "a")
    with pytest.raises(InputError, match="has changed since"):
        evaluate(run, corpus)
    shutil.rmtree(corpus)
    assert evaluate(run, copy).results == expected  # as after a move


def test_a_training_set_is_refused_for_a_model_without_its_run(tmp_path):
    for name in ("train", "test"):
        copy_clips(tmp_path / name, {"one": "yes"}, "m1_*")
    with pytest.raises(InputError, match="named like a training set"):
        evaluate("commands", tmp_path / "train")


def test_each_test_set_gets_its_own_figure_and_the_plot_is_written_once(get_baseline_run, tmp_path):
    data, output = tmp_path / "data", tmp_path / "out"
    copy_clips(data / "test-clean", {"one": "one", "six": "six"}, "m*")
    copy_clips(data / "test-other", {"one": "six"}, "m1_*")
    copy_clips(data / "dev", {"six": "six"}, "m1_*")
    model = get_baseline_run(KWS_SPEECHBRAIN) / "model"
    evaluation = evaluate(model, data, output_folder=output)
    sets, classifier = evaluation.results["test_sets"], load(model)
    for name in ("test-clean", "test-other"):
        paths = sorted(data.glob(f"{name}/*/*"))
        is_correct = [classifier.classify(path).label == path.parent.name for path in paths]
        assert (sets[name]["accuracy"], sets[name]["clips"]) == (np.mean(is_correct), len(paths))
    assert f"test-clean: Test accuracy: {sets['test-clean']['accuracy']:.2%} (95% CI" in (
        evaluation.summary
    )
    assert "test-other: Test accuracy: too little data to measure on 2" in evaluation.summary
    assert list(evaluate(model, data, test_sets=["dev"]).results["test_sets"]) == ["dev"]

    assert read_results(output) == evaluation.results
    assert is_png(output / "confusion_matrix.png")
    for directory, message in ((output, "exists"), (data / "x", "inside"), (model, "inside")):
        with pytest.raises(InputError, match=message):
            evaluate(model, data, output_folder=directory)


def test_other_words_are_unknown_or_refused(get_run, get_baseline_run, tmp_path):
    data = copy_clips(tmp_path, {"one": "one", "two": "two"}, "m1_*")
    results = evaluate(get_run("kws"), data, unknown_percentage=100).results
    counts = dict(zip(results["labels"], np.sum(results["confusion"], 1), strict=True))
    assert counts == {"one": 2, "_unknown_": 2, "_silence_": 0}
    with pytest.raises(InputError, match="has the labels two, and the model has neither"):
        evaluate(get_baseline_run(KWS_SPEECHBRAIN), data)
    with pytest.raises(InputError, match=r"expected one of the model's: .*yes"):
        evaluate("commands", data)


def test_a_spotter_at_any_threshold_with_and_without_negative_audio(tmp_path):
    data = copy_clips(tmp_path / "data", {"one": "yes", "six": "no"}, "m1_*")
    evaluation = evaluate("commands", data, threshold=0.123)
    assert evaluation.summary.count("too little data to measure") == 3
    assert not re.search(r"\d%|: 0\.00", evaluation.summary)
    results = evaluation.results
    assert (results["threshold"], results["false_alarms_per_hour"]) == (0.123, None)

    silence = write_audio(tmp_path / "speech/a.wav", np.zeros(8000 * 90)).parent
    output = tmp_path / "out"
    results = evaluate("commands", data, speech_folders=silence, output_folder=output).results
    keyword_hours = (len(results["labels"]) - 1) * 90 / 3600
    assert results["hours"] == pytest.approx(90 / 3600)
    assert results["false_alarms_per_hour_interval"][1] * keyword_hours > -np.log(0.026)
    assert is_png(output / "misses.png")


def test_the_error_rates_equal_jiwers(tmp_path, caplog):
    data = create_librispeech_corpus(tmp_path / "test-clean", [1, 2, 3], "ONE TWO!")
    for index, path in enumerate(sorted(data.rglob("*.flac"))):
        clip = sorted(CORPUS.glob("one/*"))[index]
        write_audio(path, read_audio(clip, 16000), 16000)
    results = evaluate(
        STORED / "export_asr/model.onnx", data, output_folder=tmp_path / "out"
    ).results
    text = (tmp_path / "out/transcripts.txt").read_text()
    references, hypotheses = (re.findall(f"{name}: (.*)", text) for name in ("REF", "HYP"))
    assert (len(references), references[0]) == (12, "one two!")
    assert results["wer"] == pytest.approx(jiwer.wer(references, hypotheses))
    assert results["cer"] == pytest.approx(jiwer.cer(references, hypotheses))
    assert "always errors: ['!'" in caplog.text
    digits = create_fsdd_corpus(tmp_path / "fsdd")
    assert evaluate(STORED / "asr_espnet", digits, test_strings=3).results["utterances"] == 3


def test_a_trial_list_with_a_silent_file_is_scored(tmp_path):
    data = create_librispeech_corpus(tmp_path / "data", [1, 2])
    write_audio(data / "1/1/1-1-0000.flac", np.zeros(800))
    trials = write_text(tmp_path / "trials", "1 1-1-0000 1-2-0000\n0 1-1-0001 2-1-0000\n")
    evaluation = evaluate(STORED / "speaker_espnet", data, trials_file=trials, threshold=-1)
    results = evaluation.results
    assert (results["trials"], results["misses"], results["false_alarms"]) == (2, 0, 1)
    assert "Test EER: too little data to measure" in evaluation.summary
    with pytest.raises(InputError, match="threshold from -1 to 1"):
        evaluate(STORED / "speaker_espnet", data, trials_file=trials, threshold=50)


def test_a_speaker_run_is_scored_again_with_other_test_folders(get_run, two_word_corpus, tmp_path):
    run = shutil.copytree(get_run("speaker"), tmp_path / "run")
    unseen = create_librispeech_corpus(tmp_path / "unseen", [1, 2, 3, 4])
    seen = create_small_corpus(tmp_path / "seen", {"two": "two", "five": "five"})
    for directory, is_independent in ((unseen, True), (seen, False)):
        options = "--test_folder", directory
        assert train_recipe(RECIPES["speaker"], two_word_corpus, run, *options) == 0
        results = read_results(run)
        assert results["speaker_independent"] is is_independent
        assert evaluate(run, directory).results == results
    assert results["speakers"] > 6


def test_a_librimix_set_is_scored(tmp_path):
    for index in range(2):
        clips = [read_audio(CORPUS / f"one/m{n + index}_nohash_0.ogg", 8000)[:2400] for n in (1, 3)]
        for name, samples in {"s1": clips[0], "s2": clips[1], "mix_clean": sum(clips) / 2}.items():
            write_audio(tmp_path / f"test/{name}/{index}.wav", samples)
    results = evaluate(STORED / "separation", tmp_path, librimix_mixture="mix_clean").results
    assert (results["mixtures"], list(results["si_snri_by_speakers"])) == (2, ["2"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--trials_file", CORPUS / "testing_list.txt"], "--trials_file does not apply"),
        (["--threshold", 0.5], "has no threshold"),
        (["--test_sets", "absent"], "has no set 'absent'"),
        (["--unknown_percentage", "nan"], "expected a finite unknown_percentage"),
        (["--noise_folder", "absent"], "absent: no such directory"),
        (["--run_folder", CORPUS], "is not a run's output directory"),
    ],
)
def test_invalid_options_are_refused(options, message, capsys):
    assert run_cli("evaluate", STORED / "kws_espnet", CORPUS, *options) == 1
    assert message in capsys.readouterr().err


def test_the_recipe_of_a_run_executes_nothing(get_baseline_run, two_word_corpus, tmp_path):
    run = shutil.copytree(get_baseline_run(KWS_SPEECHBRAIN), tmp_path / "run")
    with (run / "hyperparams.yaml").open("a") as file:
        file.write(f"extra: !applyref:os.mkdir [{tmp_path / 'created'}]\n")
    assert evaluate(run, two_word_corpus).results == read_results(run)
    assert not (tmp_path / "created").exists()


def test_the_example_of_the_manual(get_baseline_run, two_word_corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "OUT").symlink_to(get_baseline_run(KWS_SPEECHBRAIN))
    (tmp_path / "DATA").symlink_to(two_word_corpus)
    variables = {}
    exec(*read_code_blocks("docs/evaluation.md", "python"), variables)
    assert variables["low"] < read_results(tmp_path / "OUT")["accuracy"] <= variables["high"]
