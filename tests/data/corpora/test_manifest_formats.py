"""The manifests of other tools. tests/data/corpora/test_manifest.py covers the CSV syntax."""

import gzip
import json

import numpy as np
import pytest
from helpers import NOISE, write_audio, write_text
from manifest_samples import (
    NEMO_ROWS,
    SAMPLES,
    STEREO,
    YES,
    create_cut,
    create_recording,
    create_supervision,
    format_json_lines,
    read_utterances,
    write_sample,
    write_sample_audio,
)
from speechbrain.dataio import dataio

from sb_espnet_ext.data.corpora.manifest import find_manifests
from sb_espnet_ext.errors import InputError


@pytest.fixture
def root(tmp_path):
    write_sample_audio(tmp_path)
    return tmp_path


def list_segments(utterances):
    return [(item.path.name, item.start, item.seconds) for item in utterances]


def list_subsets(source):
    return [(item.path.name, item.subset) for item in find_manifests(source)]


@pytest.mark.parametrize("sample", SAMPLES)
def test_each_format_gives_the_same_utterances(tmp_path, sample):
    write_sample(tmp_path, sample)
    utterances = read_utterances(tmp_path, "label")
    assert list_segments(utterances) == [("a.wav", 0.5, 1), ("b.wav", 0, 1)]
    assert [(item.label, item.text, item.speaker) for item in utterances] == [
        ("yes", "yes", "ann"),
        ("no", "no", "007"),
    ]


def test_speechbrain_reads_the_same_samples(tmp_path):
    write_sample(tmp_path, "speechbrain_json")
    write_sample(tmp_path, "speechbrain_csv")
    replacements = {"data_root": str(tmp_path)}
    row = dataio.load_data_csv(tmp_path / "train.csv", replacements)["x"]
    segments = {
        "train.csv": {"file": row["wav"], "start": int(row["start"]), "stop": int(row["stop"])},
        "train.json": dataio.load_data_json(tmp_path / "train.json", replacements)["x"]["wav"],
    }
    for name, segment in segments.items():
        utterance = read_utterances(tmp_path / name)[0]
        assert utterance.id == "x"
        np.testing.assert_array_equal(utterance.read_samples(16000), dataio.read_audio(segment))


def test_data_root_is_an_enclosing_directory_or_is_named(root, tmp_path_factory):
    text = SAMPLES["speechbrain_csv"]["train.csv"]
    assert len(read_utterances(write_text(root / "results/save/train.csv", text))) == 2
    distant = write_text(tmp_path_factory.mktemp("save") / "train.csv", text)
    with pytest.raises(InputError, match=r"line 2: .*clips/a\.wav.*no such file"):
        read_utterances(distant)
    assert len(read_utterances(distant, data_root=root)) == 2


def test_speechbrain_speech_commands_and_switchboard_columns(root):
    text = "ID,duration,start,stop,wav,spk_id,command,transcript\nn,1,0,16000,a.wav,,silence,\n"
    [noise] = read_utterances(write_text(root / "train.csv", text), "label")
    assert (noise.label, noise.speaker, noise.seconds) == ("silence", None, 1)

    text = "ID,duration,start,stop,channel,wav,words,spk_id\nx,1,0,8000,B,clips/call.wav,hi,s\n"
    [side] = read_utterances(write_text(root / "train.csv", text))
    np.testing.assert_allclose(side.read_samples(8000), STEREO[:8000, 1], atol=1e-4)


def test_a_librispeech_chapter_is_not_a_speaker(root):
    write_audio(root / "103/1240/103-1240-0000.flac")
    text = "ID,duration,wav,spk_id,wrd\nx,1,$data_root/103/1240/103-1240-0000.flac,103-1240,A\n"
    [utterance] = read_utterances(write_text(root / "train.csv", text), "speaker")
    assert (utterance.speaker, utterance.recording) == ("103", "1240")


@pytest.mark.parametrize(
    ("columns", "cells", "expected"),
    [
        ("offset,duration", "1,2", (1, 2)),
        ("offset", "1", (1, 4)),
        ("duration", "2", (0, 2)),
        ("duration", "4.96", (0, 5)),
        ("duration", "5000", (0, 5)),
        ("start,duration", "1,2", (1, 2)),
        ("start,stop", "1,3", (1, 2)),
        ("onset,offset", "1,3", (1, 2)),
        ("begin_time,end_time,duration", "1,3,5", (1, 2)),
        ("start_ms,end_ms", "1000,3000", (1, 2)),
        ("start_sample,end_sample", "16000,48000", (1, 2)),
    ],
)
def test_time_columns(root, columns, cells, expected):
    path = write_text(root / "list.csv", f"file,class,{columns}\na.wav,yes,{cells}\n")
    assert list_segments(read_utterances(path)) == [("a.wav", *expected)]


@pytest.mark.parametrize("column", ["split", "subset", "Set", "partition"])
def test_a_split_column_overrides_the_file_name(root, column):
    path = write_text(root / "all.csv", f"path,label,{column}\na.wav,x,train\nb.wav,y,test-other\n")
    assert [item.subset for item in read_utterances(path)] == ["train", "test-other"]


def test_an_annotation_under_another_name_is_read_only_if_required(root):
    path = write_text(root / "manifest.csv", "path,speaker,transcript\na.wav,ann,hello\n")
    assert read_utterances(path, "text")[0].text == "hello"
    assert read_utterances(path, "speaker")[0].text is None  # as in the digests of stored runs


def test_nemo_label_is_the_speaker_only_in_a_speaker_task(root):
    row = {"audio_filepath": "clips/a.wav", "offset": None, "duration": None, "label": 1.10}
    path = write_text(root / "train.json", json.dumps(row).replace("1.1", "1.10"))
    assert read_utterances(path, "speaker")[0].speaker == "1.10"
    [clip] = read_utterances(path, "label")
    assert (clip.label, clip.speaker, clip.seconds) == ("1.10", None, 5)


def test_common_voice(root):
    header = "client_id\tpath\tsentence_id\tsentence\tup_votes\tage\tlocale\tsegment\n"
    rows = 'c1\ta.wav\t7\t"No," she said\t2\t\ten\t\nc2\tb.wav\t8\t"Yes"\t2\t\ten\t\n'
    for name in ("train", "dev", "test", "validated", "other"):
        write_text(root / f"{name}.tsv", header + rows)
    write_text(root / "invalidated.tsv", header)
    write_text(root / "clip_durations.tsv", "clip\tduration[ms]\na.wav\t5000\n")
    write_text(root / "validated_sentences.tsv", "sentence_id\tsentence\n7\tNo\n")
    subsets = [subset for _, subset in list_subsets(root)]
    assert subsets == ["dev", "invalidated", "other", "test", "train", "validated"]
    assert [(item.speaker, item.text) for item in read_utterances(root / "dev.tsv")] == [
        ("c1", '"No," she said'),
        ("c2", '"Yes"'),
    ]
    resaved = write_text(root / "dev.tsv", '"client_id"\t"path"\t"sentence"\n"c"\t"a.wav"\t"No"')
    assert read_utterances(resaved)[0].text == "No"


def test_lhotse_files_are_paired_by_name_and_cuts_take_precedence(root):
    files = SAMPLES["lhotse_pair"] | SAMPLES["lhotse_cuts"]
    for kind, subset in [
        *((kind, subset) for kind in ("recordings", "supervisions") for subset in ("dev", "train")),
        ("cuts", "train"),
    ]:
        path = root / f"manifests/ami_{kind}_{subset}.jsonl.gz"
        write_text(path, "").write_bytes(gzip.compress(files[f"{kind}.jsonl"].encode()))
    assert list_subsets(root / "manifests") == [
        ("ami_cuts_train.jsonl.gz", "ami_train"),
        ("ami_supervisions_dev.jsonl.gz", "ami_dev"),
    ]
    assert len(read_utterances(root / "manifests/ami_recordings_dev.jsonl.gz")) == 2

    (root / "manifests/ami_recordings_dev.jsonl.gz").unlink()
    with pytest.raises(InputError, match="needs Lhotse's recordings"):
        read_utterances(root / "manifests")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"train\.jsonl\.gz: cannot be read"):
        read_utterances(path)


def test_lhotse_cuts_give_each_supervision_once_and_skip_augmented_copies(root, caplog):
    call = create_recording("call", channels=(0, 1))
    faster = create_recording("a", transforms=[{"name": "Speed", "kwargs": {"factor": 1.1}}])
    cuts = [
        create_cut(call, 0, 2, create_supervision("x", "call", 1.5, 1, channel=1, **YES)),
        create_cut(call, 2, 2, create_supervision("x", "call", -0.5, 1, channel=1, **YES)),
        create_cut(faster, 0, 2, create_supervision("y_sp1.1", "a", 0, 1, **YES)),
        {"id": "mix", "tracks": [], "type": "MixedCut"},
    ]
    [utterance] = read_utterances(write_text(root / "cuts.jsonl", format_json_lines(cuts)))
    np.testing.assert_allclose(utterance.read_samples(8000), STEREO[12000:20000, 1], atol=1e-4)
    assert "skipped 2 mixed, padded or perturbed" in caplog.text


@pytest.mark.parametrize(
    ("sample", "old", "new", "message"),
    [
        ("speechbrain_csv", "8000,24000", "1,3", "line 2: expected an end in samples, found 3"),
        ("speechbrain_csv", "24000", "240.000", "line 2: expected stop in samples"),
        ("nemo", '{"audio', '// note\n{"audio', "line 1: invalid JSON"),
        ("speechbrain_csv", "\ny,", "\nx,", "line 3: 'x' is also on line 2"),
        ("speechbrain_json", '"y":', '"x":', "the key 'x' occurs twice"),
        ("speechbrain_json", '"ann",', '"ann"', "line 9: invalid JSON"),
        ("speechbrain_json", '"file"', '"files"', "entry 'x': expected a string or a number"),
        ("nemo", "0.5", "500", "line 1: invalid segment start=500"),
        ("nemo", '"no"', r'"\ud800"', "unpaired surrogate"),
        ("nemo", '"007"}', '"007"', "line 2: invalid JSON"),
        ("lhotse_cuts", '"type": "file"', '"type": "command"', "line 1: expected an audio source"),
        ("lhotse_cuts", '"recording":', '"features":', "line 1: the cut has no recording"),
        ("lhotse_pair", '"recording_id": "b"', '"recording_id": "c"', "line 2: the recording 'c'"),
    ],
)
def test_an_invalid_manifest_is_refused(tmp_path, sample, old, new, message):
    write_sample(tmp_path, sample)
    name, text = next(iter(SAMPLES[sample].items()))
    with pytest.raises(InputError, match=message):
        read_utterances(write_text(tmp_path / name, text.replace(old, new)))


def test_a_directory_has_one_manifest_for_each_subset(root):
    write_text(root / "train.csv", "file,class\na.wav,yes\n")
    write_text(root / "dev_manifest.json", format_json_lines(NEMO_ROWS))
    write_text(root / "speakers.csv", "speaker,age\nann,30\n")
    write_text(root / "settings.json", '{"rate": 16000}')
    assert list_subsets(root) == [("dev_manifest.json", "dev"), ("train.csv", "train")]

    for text, encoding, message in [("id,x\n1,2", "utf-8", "header"), ("é", "utf-16", "encoding")]:
        (root / "test.csv").write_text(text, encoding)
        with pytest.raises(InputError, match=rf"test\.csv.*{message}"):
            read_utterances(root)


def test_a_table_beside_class_directories_is_not_a_manifest(tmp_path):
    for word in ("yes", "no"):
        write_audio(tmp_path / word / "1.wav")
    write_text(tmp_path / "predictions.csv", "file,label\nyes/1.wav,no\n")
    assert find_manifests(tmp_path) == []


def test_split_directories_with_a_manifest_each_may_repeat_file_names(tmp_path):
    for name, length in (("test", 8000), ("train", 16000)):
        write_audio(tmp_path / name / "1.wav", NOISE[:length], 16000)
        write_text(tmp_path / name / "metadata.csv", "file_name,transcription\n1.wav,hello\n")
    assert [(item.id, item.subset, item.seconds) for item in read_utterances(tmp_path)] == [
        ("test/1.wav", "test", 0.5),
        ("train/1.wav", "train", 1),
    ]
