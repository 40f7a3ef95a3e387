"""``evaluate`` for spotters."""

from sb_espnet_ext.data.synthesis.streams import StreamSources
from sb_espnet_ext.tasks.evaluation_corpus import EvaluationCorpus
from sb_espnet_ext.tasks.kws.clips.evaluation import read_clips, read_test_noise
from sb_espnet_ext.tasks.kws.streams.data import exclude_keywords, read_speech
from sb_espnet_ext.tasks.kws.streams.inference import Spotter
from sb_espnet_ext.tasks.kws.streams.metrics import score_stream
from sb_espnet_ext.training.evaluation import Evaluation

DEFAULT_RECIPE = "kws/tenet12_stream"
OPTIONS = ("speech_folders", "noise_folder", "false_alarms_per_hour")


def evaluate_corpus(model: Spotter, corpus: EvaluationCorpus) -> Evaluation:
    keywords = model.labels[1:]
    clips = read_clips(corpus, keywords)
    speech = [
        utterance
        for directory in corpus.get_directories("speech_folders")
        for utterance in corpus.select_auxiliary_audio(directory, read_speech(directory))
    ]
    sources = StreamSources(
        model.labels,
        [clip for clip in clips if clip.label in keywords],
        [clip for clip in clips if clip.label not in keywords],
        exclude_keywords(speech, keywords),
        read_test_noise(corpus),
        corpus.check_independence(clips),
    )
    return score_stream(model, sources, corpus.get_value("false_alarms_per_hour"))
