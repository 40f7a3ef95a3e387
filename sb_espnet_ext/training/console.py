"""The log and the progress output of a run."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import (
    ExitStack,
    closing,
    contextmanager,
    redirect_stderr,
    redirect_stdout,
    suppress,
)
from logging.handlers import MemoryHandler
from pathlib import Path
from typing import Any

from tqdm import tqdm


class _LogFileHandler(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Stop the run if the disk is full. By default each record would print a traceback."""
        if isinstance(error := sys.exception(), OSError):
            self.addFilter(lambda _: False)
            raise error
        super().handleError(record)

    def close(self) -> None:
        with suppress(OSError):  # each record is flushed, so the error has been raised already
            super().close()


class Console:
    """Shows the toolkit's own output, or only one progress bar, and collects the log."""

    def __init__(self, stack: ExitStack, bar: Any) -> None:
        self._stack, self._bar = stack, bar
        # It buffers the records until the output directory is known to be the run's own.
        self.log_buffer = stack.enter_context(closing(MemoryHandler(capacity=1)))

    def open_log_file(self, path: Path) -> None:
        handler = self._stack.enter_context(closing(_LogFileHandler(path, encoding="utf-8")))
        self.log_buffer.setTarget(handler)
        self.log_buffer.flush()

    def show_stage(self, name: str) -> None:
        self._bar.set_description(name)

    def show_epoch(self, finished_epochs: int, epoch_count: int, steps: int | None) -> None:
        if steps:
            self._bar.total = epoch_count * steps
            self._bar.n = self._bar.last_print_n = finished_epochs * steps
        self.show_stage("Training")


@contextmanager
def open_console(is_quiet: bool) -> Iterator[Console]:
    """Route the output of a run, and afterwards restore the host program's logging."""
    root = logging.getLogger()
    with ExitStack() as stack:
        bar = stack.enter_context(
            tqdm(desc="Preparing", unit="step", file=sys.stderr, disable=not is_quiet)
        )
        if is_quiet:
            from torch.optim.optimizer import register_optimizer_step_post_hook

            stack.enter_context(register_optimizer_step_post_hook(lambda *_: bar.update()))
            null_stream = stack.enter_context(open(os.devnull, "w", encoding="utf-8"))
            stack.enter_context(redirect_stderr(null_stream))
        stack.enter_context(redirect_stdout(sys.stderr))  # the toolkits print their progress
        stack.callback(setattr, root, "handlers", list(root.handlers))
        stack.callback(root.setLevel, root.level)
        logging.basicConfig(format="%(message)s")
        root.setLevel(logging.INFO)
        console = Console(stack, bar)
        root.addHandler(console.log_buffer)
        yield console
        console.show_stage("Done")
