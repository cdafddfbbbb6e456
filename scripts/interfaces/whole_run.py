"""The digits, from the start to the finished folder: by the command, by `dptrain.run`, and resumed."""

import itertools
import shutil
import signal
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path

import digits_script
import torch

import dptrain
from interfaces import Cell, Reading, in_turns, python

EPOCHS = 30  # as in the default run
_NUMBERS = itertools.count()


def command(*arguments: str) -> None:
    python("-m", "dptrain", *arguments, "device=cpu")


def of_command(library: str, epochs: int, scale: int, folder: Path) -> Reading:
    import_module("opacus" if library == "opacus" else "torch")
    theirs = partial(python, digits_script.__file__, library, epochs * scale)
    return in_turns(partial(command, f"train.epochs={epochs * scale}"), theirs, budget=8, warm_up=0)


def of_run(library: str, scale: int, folder: Path) -> Reading:
    """The imports are done, as in a notebook."""
    rows = digits_script.digits()

    def run() -> None:
        settings = [
            f"train.epochs={EPOCHS * scale}",
            "train.batch_size=256",
            "optimizer.lr=0.2",
            "device=cpu",
        ]
        settings += ["privacy.scope=training", f"hydra.run.dir=run{next(_NUMBERS)}"]
        dptrain.run(settings, torch.nn.Linear(64, 10), rows)

    return in_turns(run, partial(digits_script.train, library, EPOCHS * scale))


def of_resume(scale: int, folder: Path) -> Reading:
    """The second half of a run, against a new run that is as long."""
    steps = 200 * scale

    def stop_half_way(metrics: dict) -> None:
        if metrics["step"] >= steps / 2:
            signal.raise_signal(signal.SIGTERM)

    with suppress(KeyboardInterrupt):
        dptrain.run([f"train.steps={steps}", "device=cpu", "hydra.run.dir=stopped"], callback=stop_half_way)
    if (folder / "stopped" / "summary.json").exists():
        raise RuntimeError("the run was not stopped")

    def resume() -> None:
        command("resume", shutil.copytree("stopped", f"resumed{next(_NUMBERS)}"))

    return in_turns(resume, partial(command, f"train.steps={steps // 2}"), budget=8, warm_up=0)


CELLS = [
    Cell("start_up", "1 epoch", "a plain script", None, partial(of_command, "plain", 1)),
    Cell("command", f"{EPOCHS} epochs", "a script with Opacus", None, partial(of_command, "opacus", EPOCHS)),
    Cell("run_plain", f"{EPOCHS} epochs", "a plain loop", None, partial(of_run, "plain")),
    Cell("run_opacus", f"{EPOCHS} epochs", "a loop with Opacus", None, partial(of_run, "opacus")),
    Cell("resume", "100 steps", "a new run", None, of_resume),
]
