"""Inference speed of ASR and speaker models from the waveform, through ``load``.

python benchmarks/interface_speed.py [--threads N] [RECIPE ...]

In fp32, ``load`` runs the ONNX graph. The peers are the same networks after SpeechBrain's Fbank:
SpeechBrain's ResNet, and a port of TDNN-F from Conv1d and BatchNorm1d. They process the clips
sorted by length, in batches of 8.
"""

import argparse
import tempfile
from pathlib import Path

from side_by_side import Contender, compare_contenders
from workloads import SAMPLE_RATE, create_clip_sampler, read_recipe, write_untrained_model

from sb_espnet_ext import load

PEER_BATCH_SIZE = 8
# The range of the clips' durations in seconds, and their number.
SHORT_CLIP, MEDIUM_CLIP, LONG_CLIP = ((0.3, 0.5), 1), ((2.5, 3.5), 1), ((9, 11), 1)
MANY_CLIPS = ((0.3, 6), 64)
INPUTS = {
    "asr/tdnnf_small": (SHORT_CLIP, MEDIUM_CLIP, MANY_CLIPS),
    "asr/tdnnf": (MEDIUM_CLIP, LONG_CLIP),
    "speaker/se_resnet_small": (SHORT_CLIP, MEDIUM_CLIP, MANY_CLIPS),
    "speaker/se_resnet": (MEDIUM_CLIP,),
}


def create_inference(model_path, seconds_range, count, precision="fp32"):
    model = load(model_path, precision=precision)
    sample_clips = create_clip_sampler(seconds_range, count)
    return lambda: model.compute_results(sample_clips(), SAMPLE_RATE)


def create_peer_inference(recipe_name, seconds_range, count):
    import torch
    from speechbrain.lobes.features import Fbank
    from speechbrain.lobes.models.ResNet import ResNet
    from speechbrain.utils.data_utils import batch_pad_right
    from tdnnf_speed import PlainPort

    recipe = read_recipe(recipe_name)
    n_mels = recipe.load_value("n_mels")
    if recipe.task == "asr":
        sizes = recipe.load_values("hidden_size", "bottleneck", "output_size", "time_strides")
        model = PlainPort(n_mels, **sizes).eval()
    else:
        lobe = recipe.load_value("embedding_model")
        preset_size = getattr(lobe, "SIZE", {})  # the full size is ResNet's default too
        model = ResNet(n_mels, lin_neurons=lobe.embedding_size, **preset_size).eval()
    compute_features, sample_clips = Fbank(n_mels=n_mels), create_clip_sampler(seconds_range, count)

    @torch.inference_mode()
    def run_inference():
        waveforms = sorted(map(torch.from_numpy, sample_clips()), key=len)
        for start in range(0, count, PEER_BATCH_SIZE):
            batch, _ = batch_pad_right(waveforms[start : start + PEER_BATCH_SIZE])
            features = compute_features(batch)
            model(features - features.mean(1, keepdim=True))

    return run_inference


def compare_inference(recipe_name, model_path, threads):
    from sb_espnet_ext.nnet.precision import cpu_precisions

    is_small = "small" in recipe_name
    for seconds_range, count in INPUTS[recipe_name]:
        size = {"seconds_range": seconds_range, "count": count}
        contenders = {
            f"load, {precision}": Contender(
                "interface_speed.create_inference",
                size | {"model_path": model_path, "precision": precision},
            )
            for precision in (["fp32"] if is_small else cpu_precisions())
        }
        contenders["peer"] = Contender(
            "interface_speed.create_peer_inference", size | {"recipe_name": recipe_name}
        )
        title = f"{recipe_name}, {count} of {seconds_range} s, {threads} thread(s)"
        calls = 8 if count == 1 and is_small else 1
        compare_contenders(title, contenders, threads, rounds=3 if count > 1 else 5, calls=calls)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=list(INPUTS))
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    for recipe_name in options.recipes:
        with tempfile.TemporaryDirectory() as directory:
            model_path = write_untrained_model(recipe_name, Path(directory, "model"))
            compare_inference(recipe_name, model_path, options.threads)


if __name__ == "__main__":
    main()
