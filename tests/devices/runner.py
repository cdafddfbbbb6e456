"""Running the command on a device, and watching its steps. It serves the stand-in and CUDA alike."""

import contextlib
import io
import signal
import sys
import warnings
from dataclasses import dataclass, field
from unittest.mock import patch

import standin
import torch

from dptrain.cli.main import main
from dptrain.reports.plots import Plot
from dptrain.training.trainer import Trainer


@dataclass
class Runner:
    """Runs commands in this process on `device`, which is cpu, cuda or the stand-in."""

    device: str
    syncs: list[str] = field(default_factory=list)  # within steps
    devices: set[str] = field(default_factory=set)  # that the weights were on during steps
    steps: int = 0

    def __call__(self, *arguments, stop_after=None, status=0):
        """All that the command printed. It gets SIGTERM after the step `stop_after`."""
        printed = io.StringIO()
        with self.in_use(stop_after), contextlib.ExitStack() as stack:
            stack.enter_context(patch.object(sys, "argv", ["dptrain", *map(str, arguments)]))
            stack.enter_context(contextlib.redirect_stdout(printed))
            stack.enter_context(contextlib.redirect_stderr(printed))
            try:
                main()
            except SystemExit as exit:
                found = exit.code or 0
        assert found == (128 + signal.SIGTERM if stop_after else status), printed.getvalue()
        return printed.getvalue()

    @contextlib.contextmanager
    def in_use(self, stop_after=None):
        """Meanwhile device=auto means this runner's device, and steps are watched."""
        set_gradients, apply_gradients = Trainer.set_gradients, Trainer.apply_gradients

        def first_half(trainer):
            self.devices |= {parameter.device.type for parameter in trainer.parameters}
            with self.watching():
                set_gradients(trainer)

        def second_half(trainer):
            with self.watching():
                apply_gradients(trainer)
            self.steps += 1
            if trainer.steps_done == stop_after:
                signal.raise_signal(signal.SIGTERM)

        def choose(wanted, *_):
            on_cpu = "cpu" in (wanted, self.device)
            return torch.device("cpu") if on_cpu else torch.device(self.device, 0)

        with (
            patch.multiple(Trainer, set_gradients=first_half, apply_gradients=second_half),
            patch("dptrain.training.stages.specify_run.choose_device", choose),
            patch("dptrain.audit.attack.choose_device", choose),
            patch("dptrain.inference.trained.choose_device", choose),
            patch.object(Plot, "svg", lambda plot: b""),  # plots take longer than these jobs
            patch("dptrain.reports.effects_plot.svg", lambda effects: b""),
        ):
            yield

    @contextlib.contextmanager
    def watching(self):
        """Meanwhile, whatever makes the host wait is added to `syncs`."""
        if self.device != "cuda":
            standin.STATE.syncs.clear()
            yield
            self.syncs += standin.STATE.syncs
            return
        with warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("always", "called a synchronizing")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield
            finally:
                torch.cuda.set_sync_debug_mode("default")
        self.syncs += [
            f"{w.filename}:{w.lineno}" for w in caught if "called a synchronizing" in str(w.message)
        ]
