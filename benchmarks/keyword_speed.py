"""Keyword inference speed: against SpeechBrain's x-vector on clips, and LiteRT on a long recording.

python benchmarks/keyword_speed.py [--keras_python PYTHON] [--threads N]

PYTHON has tensorflow-cpu, tf-keras and ai-edge-litert.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from side_by_side import Contender, compare_commands, compare_contenders
from workloads import (
    SAMPLE_RATE,
    create_clip,
    create_clip_sampler,
    create_onnx_session,
    write_untrained_model,
)

from sb_espnet_ext import load

RECORDING_SECONDS = 120
FEATURE_SIZE, FRAMES_PER_SECOND = 40, 100  # of the bundled model


def create_xvector_inference(seconds_range, count):
    """Return the inference of the network in SpeechBrain's Speech Commands recipe."""
    import torch
    from speechbrain.lobes.features import Fbank
    from speechbrain.lobes.models.Xvector import Classifier, Xvector
    from speechbrain.processing.features import InputNormalization
    from speechbrain.utils.data_utils import batch_pad_right

    compute_features = Fbank(n_mels=24)
    normalizer = InputNormalization(norm_type="sentence", std_norm=False)
    encoder = Xvector(in_channels=24).eval()
    classifier = Classifier([2, 1, 512], out_neurons=12).eval()
    sample_clips = create_clip_sampler(seconds_range, count)

    @torch.inference_mode()
    def classify_clips():
        waveforms, lengths = batch_pad_right(list(map(torch.from_numpy, sample_clips())))
        features = normalizer(compute_features(waveforms), lengths)
        return classifier(encoder(features, lengths)).argmax(2)

    return classify_clips


def create_classification(model_path, seconds_range, count):
    model, sample_clips = load(model_path), create_clip_sampler(seconds_range, count)
    return lambda: model.classify(sample_clips(), SAMPLE_RATE)


def create_spotting():
    spotter, recording = load("commands"), create_clip(RECORDING_SECONDS)
    return lambda: spotter.spot(recording, SAMPLE_RATE)


def create_streaming():
    stream, chunk = load("commands").stream(SAMPLE_RATE), create_clip(0.08)
    return lambda: stream.feed(chunk)


def create_subgraph_inference(subgraph):
    """Run the bundled graph's ``front_end`` or ``network`` on blocks of the size ``spot`` uses."""
    import onnx

    from sb_espnet_ext.data.audio import BLOCK_SECONDS
    from sb_espnet_ext.export.front_end import FRONT_END_SCOPE
    from sb_espnet_ext.tasks.loading import locate_model

    model = onnx.load(locate_model("commands"))
    front_end_nodes = [node for node in model.graph.node if node.name.startswith(FRONT_END_SCOPE)]
    features_name = front_end_nodes[-1].output[0]
    model.graph.value_info.append(
        onnx.helper.make_tensor_value_info(
            features_name, onnx.TensorProto.FLOAT, ["batch", FEATURE_SIZE, "frames"]
        )
    )
    if subgraph == "front_end":
        input_name, shape, outputs = "wav", (1, BLOCK_SECONDS * SAMPLE_RATE), [features_name]
    else:
        input_name, shape = features_name, (1, FEATURE_SIZE, BLOCK_SECONDS * FRAMES_PER_SECOND)
        # The last node concatenates the next state. Its first input is the front end's.
        outputs = ["log_probs", *model.graph.node[-1].input[1:]]
        model = onnx.shape_inference.infer_shapes(model)
    extracted = onnx.utils.Extractor(model).extract_model([input_name, "state"], outputs)
    session = create_onnx_session(extracted, thread_count=1)
    inputs = {
        input_name: np.random.default_rng(0).random(shape, np.float32),
        "state": load("commands").network.create_state(),
    }
    return lambda: [session.run(None, inputs) for _ in range(RECORDING_SECONDS // BLOCK_SECONDS)]


def compare_classification(model_path, threads):
    function = "keyword_speed.create_classification"
    for seconds_range, count in (((1, 1), 1), ((0.3, 0.4), 1), ((0.3, 3), 64)):
        size = {"seconds_range": seconds_range, "count": count}
        contenders = {
            "load(kws/tenet12)": Contender(function, size | {"model_path": model_path}),
            'load("commands")': Contender(function, size | {"model_path": "commands"}),
            "SpeechBrain's x-vector": Contender("keyword_speed.create_xvector_inference", size),
        }
        title = f"Waveform to label, {count} of {seconds_range} s, {threads} thread(s)"
        compare_contenders(title, contenders, threads, rounds=5, calls=1 if count > 1 else 40)


def compare_spotting(keras_python):
    function = "keyword_speed.create_subgraph_inference"
    contenders = {
        "commands, network": Contender(function, {"subgraph": "network"}),
        "commands, front end": Contender(function, {"subgraph": "front_end"}),
        "commands, spot()": Contender("keyword_speed.create_spotting", {}),
    }
    for batch_size in (1, 40):
        size = {"window_count": 10 * RECORDING_SECONDS, "batch_size": batch_size}
        name = f"LiteRT, network, batches of {batch_size}"
        contenders[name] = Contender("tenet_peers.create_litert_inference", size, keras_python)
    compare_contenders(f"Spotting in {RECORDING_SECONDS} s", contenders, rounds=7, calls=2)
    contenders = {"Stream.feed": Contender("keyword_speed.create_streaming", {})}
    compare_contenders("Streaming, chunks of 80 ms", contenders, rounds=5, calls=200)


def compare_cold_starts(model_path, clip_path):
    soundfile.write(clip_path, create_clip(1), SAMPLE_RATE)
    peer_script = (
        f"import sys; sys.path[0] = {str(Path(__file__).parent)!r}; import keyword_speed; "
        "keyword_speed.create_xvector_inference((1, 1), 1)()"
    )
    commands = {
        "classify commands": ["-m", "sb_espnet_ext", "classify", "commands", clip_path],
        "classify, model directory": ["-m", "sb_espnet_ext", "classify", model_path, clip_path],
        "--help": ["-m", "sb_espnet_ext", "--help"],
        "a script with the x-vector": ["-c", peer_script],
    }
    compare_commands("One clip from a cold start", commands, rounds=3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keras_python", default=sys.executable)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        model_path = write_untrained_model("kws/tenet12", Path(directory, "model"))
        compare_classification(model_path, options.threads)
        if options.threads == 1:
            compare_spotting(options.keras_python)
            compare_cold_starts(model_path, Path(directory, "clip.wav"))


if __name__ == "__main__":
    main()
