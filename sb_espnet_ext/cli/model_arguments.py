"""The arguments of all commands that open a model."""

import argparse


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        help="a model directory, an export, a Hugging Face repository, or the bundled 'commands'",
    )
    parser.add_argument(
        "--trust_remote_code",
        action="store_true",
        help="let a model directory construct any class, such as your own network",
    )


def add_device_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cpu", help="such as cuda (default: cpu)")
    parser.add_argument(
        "--precision",
        default="fp32",
        choices=["fp32", "bf16", "int8"],
        help="bf16 on a GPU; bf16 or int8 for TDNN-F and SE-ResNet on a CPU (default: fp32)",
    )
