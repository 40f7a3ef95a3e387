"""The base class of the tasks' Brains."""

import json
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, ClassVar

import speechbrain as sb
import torch
from speechbrain.augment.time_domain import SpeedPerturb
from speechbrain.dataio.batch import PaddedBatch
from speechbrain.processing.features import InputNormalization
from speechbrain.utils.checkpoints import DEFAULT_LOAD_HOOKS, Checkpoint, get_default_hook
from speechbrain.utils.distributed import get_rank, main_process_only, run_on_main
from torch import Tensor

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.data.utterance import Split
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.lobes.feature_norm import takes_lengths
from sb_espnet_ext.nnet.precision import disable_autocast
from sb_espnet_ext.speechbrain.checkpoints import (
    delete_other_checkpoints,
    has_run_without,
    load_average,
    rename_incomplete_checkpoints,
)
from sb_espnet_ext.speechbrain.datasets import SeededDataset
from sb_espnet_ext.speechbrain.normalizer import NORMALIZER_KEY
from sb_espnet_ext.speechbrain.random_state import RandomState
from sb_espnet_ext.speechbrain.recipe_modules import run_pretrainer
from sb_espnet_ext.training.averaging import select_average
from sb_espnet_ext.training.more_epochs import keep_schedule_lengths
from sb_espnet_ext.training.trainer import EpochCallback
from sb_espnet_ext.training.weight_files import load_weights_only
from sb_espnet_ext.training.workers import count_loader_workers

# In a checkpoint's metadata: minus the epoch if that was the best so far, and otherwise 0.
RANK_KEY = "rank"
# Version 0.2.0 ignored mean_var_norm, so a run whose checkpoints lack this resumes without it.
NORM_RECOVERABLE = "feature_norm"
LOSS_READ_INTERVAL = 50  # batches; reading a loss makes the host wait for the GPU


class RecipeBrain[Data](sb.Brain):
    """Adds features, the schedule, seeding and checkpointing to ``Brain``.

    It keeps the last checkpoint, the latest epoch whose validation ``SELECTION_METRIC`` is the
    lowest, and the ``avg_checkpoints`` epochs with the lowest values.

    Arguments
    ---------
    hparams : dict
        The loaded recipe. Its keys become the attributes of ``self.hparams``.
    run_options : RunOptions
        SpeechBrain's run options.
    data : object
        What the task's ``prepare_data`` returned.
    """

    SELECTION_METRIC: ClassVar[str] = "loss"
    INFERENCE_YAML: ClassVar[str]  # what SpeechBrain's inference class needs beside the modules
    jit_module_keys: list[str] | None
    avg_train_loss: float

    def __init__(self, hparams: dict[str, Any], run_options: Any, data: Data) -> None:
        modules, checkpointer = dict(hparams["modules"]), hparams["checkpointer"]
        modules.pop(NORMALIZER_KEY, None)
        if hparams.get(NORMALIZER_KEY) is not None and not has_run_without(
            checkpointer, NORM_RECOVERABLE
        ):
            modules[NORMALIZER_KEY] = hparams[NORMALIZER_KEY]
            checkpointer.add_recoverable(NORM_RECOVERABLE, hparams[NORMALIZER_KEY])
        super().__init__(modules, hparams["opt_class"], hparams, run_options, checkpointer)
        if self.jit and self.jit_module_keys is None:  # scripted copies lose methods and statistics
            self.jit_module_keys = list(modules.keys() - {"compute_features", NORMALIZER_KEY})
        self.data = data
        self.on_epoch_start: EpochCallback | None = None
        self.history: list[dict[str, dict[str, float]]] = []
        self.checkpointer.add_recoverable("history", self.history, _load_history, _save_history)
        self._random_state = RandomState(self.device)
        if not has_run_without(checkpointer, "random_state"):
            hooks = RandomState.load, RandomState.save
            checkpointer.add_recoverable("random_state", self._random_state, *hooks)
        self._average_metrics: dict[str, float] | None = None  # not None while it is validated
        self.is_on_cuda = torch.device(self.device).type == "cuda"
        self._epoch_seed = torch.zeros((), dtype=torch.int64).share_memory_()
        self._unread_losses: list[Tensor] = []
        for augmentation in getattr(self.hparams.wav_augment, "augmentations", {}).values():
            if isinstance(augmentation, SpeedPerturb):  # it resamples on the CPU by default
                augmentation.device = self.device

    @classmethod
    def get_data_overrides(
        cls, data: Data, recipe: Recipe, count_steps: Callable[[int], int]
    ) -> dict[str, Any]:
        """Return the recipe keys that depend on the data, such as the number of classes.

        ``count_steps`` converts a number of batches to optimizer steps.
        """
        raise NotImplementedError

    def create_dataset(self, split: Split) -> Any:
        """Return the dataset of ``train`` or ``valid``. Its items have the key ``wav``."""
        raise NotImplementedError

    def get_loader_options(self, dataset: Any, split: Split) -> dict[str, Any]:
        """Return the arguments of the split's data loader."""
        return {"batch_size": self.hparams.batch_size, "shuffle": split == "train"}

    def get_labels(self) -> list[str]:
        """Return the model's labels, in the order of its outputs."""
        return []

    def create_label_encoders(self) -> dict[str, Any]:
        """Return the label encoders that ``INFERENCE_YAML`` names, by their keys."""
        return {}

    def compute_metrics(self, stage: sb.Stage, loss: float) -> dict[str, float]:
        """Return the values to log and plot at the end of a stage, given its mean ``loss``."""
        return {"loss": loss}

    def get_metric_tolerance(self, best_value: float) -> float:
        """Return by how much ``SELECTION_METRIC`` may exceed ``best_value`` and count as equal."""
        return 0

    def compute_features(self, batch: Any, stage: sb.Stage) -> tuple[Tensor, Tensor]:
        """Move the batch to the device, and compute its features; in training, with augmentation.

        Returns
        -------
        tuple
            The features, ``[batch, frames, bins]``, and their relative lengths.
        """
        waveforms, lengths = batch.to(self.device, non_blocking=True).wav
        if stage == sb.Stage.TRAIN:
            with disable_autocast(waveforms.device):  # bf16 resampling would leave 8-bit audio
                waveforms, lengths = self.hparams.wav_augment(waveforms, lengths)
        features, lengths = self.modules.compute_features.with_lengths(waveforms, lengths)
        if NORMALIZER_KEY in self.modules:
            features = self._normalize_features(features, lengths)
        if stage == sb.Stage.TRAIN:
            features, lengths = self.hparams.feature_augment(features, lengths)
        return features, lengths

    def _normalize_features(self, features: Tensor, lengths: Tensor) -> Tensor:
        norm, wrapped_norm = self.hparams.mean_var_norm, self.modules[NORMALIZER_KEY]
        if isinstance(norm, InputNormalization):  # its statistics are fixed after some epochs
            return wrapped_norm(features, lengths, epoch=self.hparams.epoch_counter.current)
        return wrapped_norm(features, lengths) if takes_lengths(norm) else wrapped_norm(features)

    def replicate_labels(self, labels: Tensor, stage: sb.Stage) -> Tensor:
        """Return ``labels`` on the device, with a row for each item of the augmented batch."""
        labels = labels.to(self.device, non_blocking=True)
        if stage != sb.Stage.TRAIN:
            return labels
        labels = self.hparams.wav_augment.replicate_labels(labels)
        return self.hparams.feature_augment.replicate_labels(labels)

    def make_dataloader(self, dataset: Any, stage: sb.Stage, **options: Any) -> Any:
        worker_count = self.hparams.num_workers
        if worker_count == "auto":
            worker_count = count_loader_workers(self.device)
        options = {
            "collate_fn": PaddedBatch,
            "num_workers": worker_count,
            "persistent_workers": worker_count > 0,
            "pin_memory": self.is_on_cuda,
            "generator": torch.Generator(),  # starting workers must not advance the global one
        } | options
        loader = super().make_dataloader(SeededDataset(dataset, self._epoch_seed), stage, **options)
        if stage == sb.Stage.VALID:
            self._valid_loader = loader
        if stage == sb.Stage.TRAIN:
            self.steps_per_epoch = len(loader) // self.grad_accumulation_factor
            # Brain sets the epoch only on its own samplers, so another would repeat its batches.
            if "batch_sampler" in options:
                self.train_sampler = loader.batch_sampler
        return loader

    def init_optimizers(self) -> None:
        super().init_optimizers()
        # One more, since the schedule also steps after the last batch.
        total_steps = self.steps_per_epoch * self.hparams.number_of_epochs + 1
        self.schedule = self.hparams.lr_schedule(self.optimizer, total_steps=total_steps)
        self.checkpointer.add_recoverable("lr_schedule", self.schedule, _load_schedule)
        run_on_main(rename_incomplete_checkpoints, args=[self.checkpointer])  # before recovery

    def on_fit_start(self) -> None:
        directory = self.checkpointer.checkpoints_dir
        with load_weights_only(directory) if any(directory.iterdir()) else nullcontext():
            super().on_fit_start()
        if hasattr(self.hparams, "pretrainer") and not self.checkpointer.list_checkpoints():
            run_pretrainer(self.hparams.pretrainer)
        if self._optimizer_step_limit_exceeded and not self.step:  # Brain would begin an epoch
            self.hparams.epoch_counter.limit = self.hparams.epoch_counter.current

    def fit_batch(self, batch: Any) -> Tensor:
        """Run ``Brain.fit_batch`` without its two reads of the loss; see ``update_average``."""
        should_step = self.step % self.grad_accumulation_factor == 0
        self.on_fit_batch_start(batch, should_step)
        with self.no_sync(not should_step):
            with self.training_ctx:
                predictions = self.compute_forward(batch, sb.Stage.TRAIN)
                loss = self.compute_objectives(predictions, batch, sb.Stage.TRAIN)
            self.scaler.scale(loss / self.grad_accumulation_factor).backward()
        if should_step:
            self.optimizers_step()
        self.on_fit_batch_end(batch, predictions, loss, should_step)
        return loss.detach()

    def update_average(self, loss: Tensor, avg_loss: float) -> float:
        """In training on a GPU, read and check the losses of several batches at once."""
        if not self.modules.training:
            return float(super().update_average(loss, avg_loss))
        self._unread_losses.append(loss)
        if self.is_on_cuda and self.step > 1 and self.step % LOSS_READ_INTERVAL:
            return avg_loss
        return self._read_losses(avg_loss)

    def _read_losses(self, mean_loss: float) -> float:
        """Return ``mean_loss`` updated with the unread losses, which end at ``self.step``."""
        if not self._unread_losses:
            return mean_loss
        losses, self._unread_losses = torch.stack(self._unread_losses).cpu(), []
        for step, loss in enumerate(losses, self.step - len(losses) + 1):
            self.check_loss_isfinite(loss)
            if loss.isfinite():
                mean_loss += (float(loss) - mean_loss) / step
        return mean_loss

    def on_fit_batch_end(self, batch: Any, outputs: Any, loss: Tensor, should_step: bool) -> None:
        if should_step:
            self.schedule.step()

    def _should_save_intra_epoch_ckpt(self, last_ckpt_time: float, steps_since_ckpt: int) -> bool:
        interval = self.grad_accumulation_factor  # a checkpoint holds no gradients
        if self.distributed_launch and self.ckpt_interval_minutes:
            interval *= LOSS_READ_INTERVAL  # the broadcast of the decision waits for the GPU
        return self.step % interval == 0 and bool(
            super()._should_save_intra_epoch_ckpt(last_ckpt_time, steps_since_ckpt)
        )

    def _save_intra_epoch_ckpt(self) -> None:
        self.avg_train_loss = self._read_losses(self.avg_train_loss)
        super()._save_intra_epoch_ckpt()

    def on_stage_start(self, stage: sb.Stage, epoch: int | None = None) -> None:
        if stage == sb.Stage.TRAIN:
            if self.on_epoch_start and epoch:
                self.on_epoch_start(epoch - 1, self.hparams.number_of_epochs, self.steps_per_epoch)
            # A resumed run then draws the same random numbers as an uninterrupted one.
            seed = hash((self.hparams.seed, epoch, get_rank() or 0)) % 2**32
            sb.utils.seed_everything(seed, verbose=False)
            self._epoch_seed.fill_(seed)
            self._random_state.restore_generators()

    def on_stage_end(self, stage: sb.Stage, stage_loss: float, epoch: int | None = None) -> None:
        metrics = self.compute_metrics(stage, self._read_losses(stage_loss))
        if stage == sb.Stage.TRAIN:
            self.train_metrics = metrics
            return
        if self._average_metrics is not None:
            self._average_metrics |= metrics
            return
        progress = {"epoch": epoch, "lr": self.schedule.get_last_lr()[0]}
        self.hparams.train_logger.log_stats(progress, self.train_metrics, metrics)
        self.history.append({"train": self.train_metrics, "valid": metrics})
        best = min(entry["valid"][self.SELECTION_METRIC] for entry in self.history)
        is_best = metrics[self.SELECTION_METRIC] <= best + self.get_metric_tolerance(best)
        rank = -len(self.history) if is_best else 0
        checkpointer = self.checkpointer
        checkpointer.save_checkpoint(metrics | {RANK_KEY: rank})
        kept = [checkpointer.find_checkpoint(), checkpointer.find_checkpoint(min_key=RANK_KEY)]
        delete_other_checkpoints(checkpointer, [*kept, *self._find_checkpoints_to_average()])

    def _find_checkpoints_to_average(self) -> list[Checkpoint]:
        count = getattr(self.hparams, "avg_checkpoints", 1)
        checkpoints = self.checkpointer.find_checkpoints(min_key=self.SELECTION_METRIC)[:count]
        return checkpoints if count > 1 else []

    def load_best_checkpoint(self) -> None:
        """Load the best epoch's weights, or the average if it is as good. Switch to eval mode."""
        best, metric = self.checkpointer.find_checkpoint(min_key=RANK_KEY), self.SELECTION_METRIC
        if best is None:
            raise InputError(f"{self.hparams.output_folder} contains no trained epoch to test")
        checkpoints = self._find_checkpoints_to_average()
        directory = self.checkpointer.checkpoints_dir
        with load_weights_only(directory):
            self.on_evaluate_start(min_key=RANK_KEY)
        if len(checkpoints) > 1:
            with load_weights_only(directory):
                load_average(self.checkpointer, checkpoints)
            value = self._validate_average()[metric]
            if not select_average(len(checkpoints), metric, value, best.meta[metric], "min"):
                self.checkpointer.load_checkpoint(best)
        self.modules.eval()

    def _validate_average(self) -> dict[str, float]:
        self._average_metrics = metrics = dict[str, float]()
        if self.test_only:  # fit has made no loader
            dataset = self.create_dataset("valid")
            options = self.get_loader_options(dataset, "valid")
            self.make_dataloader(dataset, sb.Stage.VALID, ckpt_prefix=None, **options)
        self._fit_valid(self._valid_loader, len(self.history), enable=False)
        self._average_metrics = None
        return metrics


def _load_schedule(schedule: Any, path: Path, end_of_epoch: bool) -> None:
    with keep_schedule_lengths([schedule]):
        get_default_hook(schedule, DEFAULT_LOAD_HOOKS)(schedule, path, end_of_epoch)


@main_process_only
def _save_history(history: list[Any], path: Path) -> None:
    path.write_text(json.dumps(history), encoding="utf-8")


def _load_history(history: list[Any], path: Path, end_of_epoch: bool) -> None:
    # Testing loads the best epoch, which must not truncate the history.
    history[:] = max(history, json.loads(path.read_text(encoding="utf-8")), key=len)
