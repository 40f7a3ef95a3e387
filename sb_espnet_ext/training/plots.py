"""The plot of training curves."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure


def plot_training_curves(path: Path, epochs: Sequence[Mapping[str, Mapping[str, float]]]) -> None:
    """Draw one panel for each metric, from each epoch's ``{stage: {metric: value}}``."""
    metrics = list(dict.fromkeys(name for stats in epochs[0].values() for name in stats))
    figure = Figure(figsize=(5 * len(metrics), 4), layout="constrained")
    panels = figure.subplots(1, len(metrics), squeeze=False)[0]
    for axes, metric in zip(panels, metrics, strict=True):
        for index, stage in enumerate(epochs[0]):
            if metric in epochs[0][stage]:
                values = [epoch[stage][metric] for epoch in epochs]
                axes.plot(range(1, len(epochs) + 1), values, f"C{index}.-", label=stage)
        axes.set(xlabel="epoch", ylabel=metric)
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path)
