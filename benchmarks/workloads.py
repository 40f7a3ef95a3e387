"""Inputs, untrained models and training steps for the speed benchmarks.

Imports are inside the functions, so that a contender's peak memory includes only what it uses.
"""

import numpy as np

SAMPLE_RATE = 16000


def create_voiced_audio(sample_count):
    """Return a harmonic sound with a speech-like pitch contour and no pause.

    A model would skip noise, which is not speech, and would remove silence.
    """
    time = np.arange(sample_count) / SAMPLE_RATE
    phase = 2 * np.pi * (150 * time + 2 * np.sin(2 * np.pi * 3 * time))
    voice = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 6))
    return (0.1 * voice + np.random.default_rng(0).normal(0, 0.01, sample_count)).astype("f")


def create_clip_sampler(seconds_range, count):
    """Return a function that returns ``count`` clips, of new random lengths in each call."""
    rng = np.random.default_rng(0)
    audio = create_voiced_audio(round(seconds_range[1] * SAMPLE_RATE))
    return lambda: [audio[: round(rng.uniform(*seconds_range) * SAMPLE_RATE)] for _ in range(count)]


def create_clip(seconds):
    [clip] = create_clip_sampler((seconds, seconds), 1)()
    return clip


def read_recipe(name, **overrides):
    """Return a shipped recipe. Its ``data_folder`` is a dummy unless ``overrides`` has one."""
    from sb_espnet_ext.config.recipe import Recipe

    return Recipe(name).apply_overrides(**{"data_folder": "data"} | overrides)


def write_untrained_model(recipe_name, directory):
    """Write the model directory of a SpeechBrain recipe with random weights; return its path."""
    import torch

    from sb_espnet_ext.config.model_info import INFO_FILE, ModelInfo
    from sb_espnet_ext.export.graph import store_graph
    from sb_espnet_ext.speechbrain.loading import read_modules
    from sb_espnet_ext.speechbrain.pretrained import write_pretrained
    from sb_espnet_ext.tasks.registry import get_task_spec

    recipe = read_recipe(recipe_name)
    spec = get_task_spec(recipe.task, recipe.toolkit, recipe_name)
    labels = {
        "kws": [*"abcdefghijkl"],
        "asr": ["<blank>", *" 'abcdefghijklmnopqrstuvwxyz"],
        "speaker": [],
    }[spec.name]
    threshold = 0.5 if spec.has_threshold else None
    info = ModelInfo(spec.name, recipe.toolkit, recipe.load_value("sample_rate"), labels, threshold)
    torch.manual_seed(0)
    modules = recipe.load_values(*spec.speechbrain_modules)
    directory.mkdir(parents=True)
    write_pretrained(directory, recipe, inference_yaml="", modules=modules, label_encoders={})
    (directory / INFO_FILE).write_text(info.to_json())
    store_graph(spec, info, read_modules(spec, directory, trust_remote_code=False), directory)
    return str(directory)


def create_onnx_session(model, thread_count):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def create_adam_step(model, compute_loss, **adam_options):
    """Return a function that runs one training step on the loss ``compute_loss()``."""
    import torch

    optimizer = torch.optim.Adam(model.parameters(), **adam_options)

    def run_step():
        optimizer.zero_grad()
        compute_loss().backward()
        optimizer.step()

    return run_step


def create_encoder_step(model, features, lengths, bf16):
    """Return a training step with a synthetic loss, for a network without an output layer."""
    import torch

    def compute_loss():
        with torch.autocast("cpu", enabled=bf16):
            output = model(features, lengths)
        return output.float().sin().mean()

    return create_adam_step(model, compute_loss, lr=1e-4, fused=True)
