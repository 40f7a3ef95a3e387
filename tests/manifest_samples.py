"""One small manifest in each format, in the shape that the format's own tool writes."""

import json

from helpers import NOISE, write_audio, write_text

from sb_espnet_ext.data.corpora.manifest import find_manifests, read_manifests

STEREO = NOISE.reshape(2, -1).T


def write_sample_audio(root):
    write_audio(root / "clips/a.wav", NOISE, 16000)  # 5 s
    write_audio(root / "clips/b.wav", NOISE[:8000], 8000)  # 1 s
    write_audio(root / "clips/call.wav", STEREO, 8000)  # 5 s


def read_utterances(source, required_field=None, **options):
    return read_manifests(find_manifests(source), required_field, **options)


def format_json_lines(items):
    return "".join(json.dumps(item) + "\n" for item in items)


def create_recording(name, channels=(0,), **fields):
    source = {"type": "file", "channels": list(channels), "source": f"clips/{name}.wav"}
    return {"id": name, "sources": [source], "sampling_rate": 16000, "duration": 5.0} | fields


def create_supervision(name, recording, start, duration, **fields):
    times = {"start": start, "duration": duration}
    return {"id": name, "recording_id": recording, **times, "channel": 0} | fields


def create_cut(recording, start, duration, *supervisions):
    cut = {"id": f"cut-{start}", "start": start, "duration": duration, "channel": 0}
    return cut | {"supervisions": supervisions, "recording": recording, "type": "MonoCut"}


YES, NO = {"text": "yes", "speaker": "ann"}, {"text": "no", "speaker": "007"}
NEMO_ROWS = [
    {"audio_filepath": "clips/a.wav", "offset": 0.5, "duration": 1.0} | YES,
    {"audio_filepath": "clips/b.wav", "duration": 1.0, "text": "no", "speaker": "007"},
]
SPEECHBRAIN_ENTRIES = {
    "x": {
        "wav": {"file": "{data_root}/clips/a.wav", "start": 8000, "stop": 24000},
        "spk_id": "ann",
        "words": "yes",
    },
    "y": {"wav": "{data_root}/clips/b.wav", "length": 1.0, "spk_id": "007", "words": "no"},
}
# Each lists ann's "yes" from 0.5 to 1.5 s of a.wav, and 007's "no" in all of b.wav.
SAMPLES = {
    "csv": {
        "manifest.csv": 'path,text,speaker,start,end\nclips/a.wav,"yes",ann,0.5,1.5\n'
        "clips/b.wav,no,007,,\n"
    },
    "offsets": {
        "list.tsv": "File Name\tClass\tSpeaker ID\tTranscript\tOffset (ms)\tDuration\n"
        "a.wav\tyes\tann\tyes\t500\t1\nb.wav\tno\t007\tno\t\t1.04\n"
    },
    "speechbrain_csv": {
        "train.csv": "ID,duration,wav,start,stop,spk_id,wrd\n"
        "x,5.0,$data_root//clips/a.wav,8000,24000,ann,yes\n"
        "y,1.0,$data_root//clips/b.wav,0,16000,007,no\n"
    },
    "speechbrain_json": {"train.json": json.dumps(SPEECHBRAIN_ENTRIES, indent=2)},
    "speechbrain_json_line": {"train.json": json.dumps(SPEECHBRAIN_ENTRIES)},
    "nemo": {"train_manifest.json": format_json_lines(NEMO_ROWS)},
    "json_list": {"metadata.json": json.dumps(NEMO_ROWS, indent=1)},
    "lhotse_pair": {
        "supervisions.jsonl": format_json_lines(
            [create_supervision("x", "a", 0.5, 1, **YES), create_supervision("y", "b", 0, 1, **NO)]
        ),
        "recordings.jsonl": format_json_lines(map(create_recording, "ab")),
    },
    "lhotse_cuts": {
        "cuts.jsonl": format_json_lines(
            [
                create_cut(
                    create_recording("a"), 0.2, 2, create_supervision("x", "a", 0.3, 1, **YES)
                ),
                create_cut(create_recording("b"), 0, 1, create_supervision("y", "b", 0, 1, **NO)),
            ]
        )
    },
    "kaldi": {
        "wav.scp": "a clips/a.wav\nb sox clips/b.wav -t wav -r 16000 - |\n",
        "segments": "x a 0.5 1.5 0\ny b 0 -1\n",
        "text": "x yes\ny no\n",
        "utt2spk": "x ann\ny 007\n",
    },
}


def write_sample(root, name):
    write_sample_audio(root)
    for file_name, text in SAMPLES[name].items():
        write_text(root / file_name, text)
