"""Speed of a TENet12 MTConv training step against Keras and a plain PyTorch port.

python benchmarks/tenet_speed.py [--keras_python PYTHON] [--data_folder SPEECH_COMMANDS]

With --data_folder, the recipe's input pipeline is timed too.
"""

import argparse
import itertools
import sys
import tempfile

import torch
import torch.nn.functional as F
from side_by_side import Contender, compare_contenders
from tenet_peers import branch_by_branch_port
from workloads import create_adam_step, read_recipe

from sb_espnet_ext.lobes import TENet12


def create_training_step(batch_size, frames, is_peer=False, is_padded=False):
    model = branch_by_branch_port() if is_peer else TENet12(40, 12, mtconv=True)
    features, labels = torch.randn(batch_size, frames, 40), torch.randint(12, (batch_size,))
    lengths = torch.linspace(0.5, 1, batch_size) if is_padded else None

    def compute_loss():
        return F.cross_entropy(model(features, lengths).flatten(1), labels)

    return create_adam_step(model, compute_loss, fused=True)


def create_input_pipeline(corpus, output_directory):
    """Return a call that reads and augments a batch and computes its features, as training does."""
    import speechbrain as sb

    from sb_espnet_ext.cli.allocator import retain_freed_memory
    from sb_espnet_ext.tasks.kws.clips.brain import KeywordBrain
    from sb_espnet_ext.tasks.kws.clips.data import read_keyword_data

    retain_freed_memory()  # as the command line does
    recipe = read_recipe("kws/tenet12", data_folder=corpus, output_folder=output_directory)
    brain = KeywordBrain(recipe.load_values(), {"device": "cpu"}, read_keyword_data(recipe))
    dataset = brain.create_dataset("train")
    loader = brain.make_dataloader(dataset, sb.Stage.TRAIN, batch_size=100, shuffle=True)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    return lambda: brain.compute_features(next(batches), sb.Stage.TRAIN)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--keras_python", default=sys.executable, help="has tensorflow and tf-keras"
    )
    parser.add_argument("--data_folder")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--batch", type=int, default=100)
    parser.add_argument("--frames", type=int, default=98)
    parser.add_argument("--xla", action="store_true", help="also time Keras under XLA")
    options = parser.parse_args()
    size = {"batch_size": options.batch, "frames": options.frames}

    def create_keras_contender(xla):
        arguments = size | {"threads": options.threads, "xla": xla}
        return Contender("tenet_peers.create_keras_step", arguments, options.keras_python)

    function = "tenet_speed.create_training_step"
    contenders = {
        "TENet12, MTConv": Contender(function, size),
        "TENet12, MTConv, padded": Contender(function, size | {"is_padded": True}),
        "Keras, graph mode": create_keras_contender(xla=False),
        "PyTorch, branch by branch": Contender(function, size | {"is_peer": True}),
    }
    if options.xla:
        contenders["Keras, XLA"] = create_keras_contender(xla=True)
    with tempfile.TemporaryDirectory() as directory:
        if options.data_folder:
            contenders["input pipeline, 100 clips"] = Contender(
                "tenet_speed.create_input_pipeline",
                {"corpus": options.data_folder, "output_directory": directory},
            )
        title = f"Training step, {size}, {options.threads} thread(s)"
        compare_contenders(title, contenders, options.threads, rounds=8, calls=4)


if __name__ == "__main__":
    main()
