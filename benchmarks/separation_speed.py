"""Speed of MultiMask and of the published-size EEND-SS against stock ESPnet.

python benchmarks/separation_speed.py {mask,training,inference} [--threads N] [--bf16]
"""

import argparse
import tempfile
from pathlib import Path

import torch
import yaml
from side_by_side import Contender, compare_contenders
from workloads import create_adam_step, create_voiced_audio, read_recipe

SAMPLE_RATE = 8000


def create_masking(is_stock, speaker_count, with_backward):
    """Return a MultiMask call, on inputs with the memory layout that they have in its model."""
    from espnet2.diar.layers.multi_mask import MultiMask as StockMask

    from sb_espnet_ext.espnet import MultiMask

    mask = (StockMask if is_stock else MultiMask)(512, 128, 3)
    encoded = torch.rand(4, 512, 3000).mT.requires_grad_()
    bottleneck = torch.randn(4, 128, 3000).mT if is_stock else torch.randn(4, 3000, 128)
    inputs = [encoded, bottleneck.requires_grad_(), *mask.parameters()]
    output_gradients = [torch.rand_like(encoded)] * speaker_count

    def apply_mask():
        with torch.set_grad_enabled(with_backward):
            masked, *_ = mask(encoded, torch.full((4,), 3000), bottleneck, speaker_count)
        if with_backward:
            torch.autograd.grad(masked, inputs, output_gradients)

    return apply_mask


def build_model(is_stock, bf16, recipe_name="separation/eend_ss"):
    """Return the recipe's model and ESPnet arguments; if ``is_stock``, with ESPnet's classes."""
    from espnet2.tasks.enh_s2t import EnhS2TTask

    from sb_espnet_ext.espnet.config import compile_config

    recipe = read_recipe(recipe_name, bf16=bf16, diarizer_frontend=None)
    config = yaml.safe_load(compile_config(recipe))
    if is_stock:
        for key, value in config.items():
            if isinstance(value, str):
                config[key] = value.removeprefix("ext_")
        config["enh_criterions"][0]["name"] = "si_snr"
        del config["enh_encoder_conf"]["normalize_level"]
        del config["enh_separator_conf"]["bf16"], config["diar_attractor_conf"]["max_num_spk"]
    arguments = EnhS2TTask.get_parser().parse_args([])
    vars(arguments).update(config)
    torch.manual_seed(0)
    model = EnhS2TTask.build_model(arguments)
    if is_stock and bf16:
        # Only the separator, as in this package: the attractor loss fails under autocast.
        separator = model.enh_model.separator
        forward_bf16 = torch.autocast("cpu", torch.bfloat16)(separator.forward)
        separator.forward = lambda x, lengths: (forward_bf16(x, lengths)[0].float(), lengths)
    return model, arguments


def create_training_step(is_stock, bf16, seconds, batch_size):
    model, _ = build_model(is_stock, bf16)
    sources = torch.randn(2, batch_size, round(SAMPLE_RATE * seconds)) / 10
    lengths = torch.full((batch_size,), sources.shape[2])
    targets = {
        "speech_ref1": sources[0],
        "speech_ref2": sources[1],
        "text": torch.ones(batch_size, sources.shape[2], 2),
        "text_lengths": lengths,
    }
    return create_adam_step(model, lambda: model(sources.sum(0), lengths, **targets)[0])


def force_two_speakers(attractor, inputs, outputs):
    """A forward hook. Random weights would give the contenders different numbers of speakers."""
    _, logits = outputs
    signs = torch.where(torch.arange(logits.shape[1]) < 2, 1.0, -1.0)
    return inputs[0][:, : logits.shape[1]], signs.view_as(logits)


def create_inference(is_stock, bf16, seconds, through_espnet):
    """Return a call that computes two sources and their turns from a waveform."""
    from espnet2.bin.diar_inference import DiarizeSpeech

    from sb_espnet_ext import load
    from sb_espnet_ext.config.model_info import INFO_FILE, ModelInfo

    model, arguments = build_model(is_stock, bf16)
    waveform = create_voiced_audio(round(SAMPLE_RATE * seconds))
    with tempfile.TemporaryDirectory() as directory:
        config_path, weights_path = Path(directory, "config.yaml"), Path(directory, "model.pth")
        config_path.write_text(yaml.safe_dump(vars(arguments)))
        torch.save(model.state_dict(), weights_path)
        info = ModelInfo("separation", "espnet", SAMPLE_RATE)
        Path(directory, INFO_FILE).write_text(info.to_json())
        if through_espnet:
            diarizer = DiarizeSpeech(config_path, weights_path, enh_s2t_task=True)
            diarizer.diar_model.enh_model.separator = model.enh_model.separator
            attractor = diarizer.diar_model.attractor
        else:
            separator = load(directory)
            attractor = separator.network._diarizer.attractor
    attractor.register_forward_hook(force_two_speakers)

    def separate_waveform():
        sources, *_ = (
            diarizer(waveform[None])
            if through_espnet
            else separator.separate(waveform, separator.sample_rate)
        )
        assert len(sources) == 2

    return separate_waveform


def create_contender_pair(function_name, **arguments):
    function = f"separation_speed.{function_name}"
    return {
        "sb_espnet_ext": Contender(function, arguments | {"is_stock": False}),
        "stock ESPnet": Contender(function, arguments | {"is_stock": True}),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["mask", "training", "inference"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    schedule = {"threads": options.threads, "rounds": options.rounds}
    size = {"bf16": options.bf16, "seconds": options.seconds}
    if options.part == "mask":
        for passes, with_backward in {"forward": False, "forward + backward": True}.items():
            for count in (1, 2, 3):
                contenders = create_contender_pair(
                    "create_masking", speaker_count=count, with_backward=with_backward
                )
                title = f"MultiMask, {count} speaker(s), {passes}"
                compare_contenders(title, contenders, calls=2, **schedule)
    elif options.part == "training":
        contenders = create_contender_pair("create_training_step", batch_size=options.batch, **size)
        compare_contenders(f"Training step, batch {options.batch}, {size}", contenders, **schedule)
    else:
        direct = create_contender_pair("create_inference", through_espnet=False, **size)
        contenders = {"Separator": direct["sb_espnet_ext"]}
        contenders |= create_contender_pair("create_inference", through_espnet=True, **size)
        compare_contenders(f"Inference, {size}", contenders, **schedule)


if __name__ == "__main__":
    main()
