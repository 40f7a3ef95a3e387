"""Average ESPnet's best epochs, and use the average only if it validates at least as well."""

from pathlib import Path
from typing import Any

import torch
from espnet2.main_funcs.average_nbest_models import average_nbest_models
from espnet2.train.reporter import Reporter
from torch import distributed

from sb_espnet_ext.errors import InputError
from sb_espnet_ext.espnet.checkpoints import read_checkpoint, read_history
from sb_espnet_ext.filesystem import write_atomically
from sb_espnet_ext.training.averaging import restore_integers, select_average

SELECTED_FILE = "selected.pth"


def write_selected_weights(
    trainer: Any, model: torch.nn.Module, valid_factory: Any, options: Any, distributed_option: Any
) -> None:
    """Write ``SELECTED_FILE`` after training. All ranks take part in the validation."""
    directory, is_main_process = Path(options.output_dir), not distributed_option.dist_rank
    _wait_for_ranks()
    history = read_history(directory)
    phase, metric, mode = options.best_model_criterion[0]
    if not history.has(phase, metric):
        raise InputError(f"best_model_criterion: ESPnet has reported no {phase} {metric}")
    max_count = int(torch.tensor(options.keep_nbest_models).max())  # a number or a list
    epochs = history.sort_epochs(phase, metric, mode)[:max_count]
    weights = read_checkpoint(directory / f"{epochs[0]}epoch.pth")
    if len(epochs) > 1 and history.has("valid", metric):
        if is_main_process and len(epochs) < max_count:  # ESPnet has then taken a single epoch
            average_nbest_models(directory, history, [[phase, metric, mode]], len(epochs))
        _wait_for_ranks()
        average = read_checkpoint(directory / f"{phase}.{metric}.ave_{len(epochs)}best.pth")
        average, reporter = restore_integers(average, weights), Reporter(history.get_epoch())
        model.load_state_dict(average)
        with reporter.observe("valid") as sub_reporter:
            trainer.validate_one_epoch(
                model=model,
                iterator=valid_factory.build_iter(epochs[0]),
                reporter=sub_reporter,
                options=options,
                distributed_option=distributed_option,
            )
        values = reporter.get_value("valid", metric), history.get_value("valid", metric, epochs[0])
        if select_average(len(epochs), metric, *values, mode):
            weights = average
    if is_main_process:
        with write_atomically(directory / SELECTED_FILE) as temporary_path:
            torch.save(weights, temporary_path)


def _wait_for_ranks() -> None:
    if distributed.is_initialized():
        distributed.barrier()
