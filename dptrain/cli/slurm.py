"""Getting a job requeued at SLURM's time limit, both from a batch script and through submitit."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from omegaconf import DictConfig, OmegaConf, read_write

from dptrain.config.overrides import by_key
from dptrain.errors import brief
from dptrain.runs.new_run import leads
from dptrain.runs.restarts import restarts
from dptrain.training.signals import WARNINGS, Interrupted, stop_at_once

MOST_REQUEUES = 20  # so that a job whose start-up alone outlasts its limit does not return for ever


def allow_requeues(hydra: DictConfig) -> None:
    """Let submitit_slurm requeue a job at its time limit. By default it does not, as few programs resume."""
    typed = "hydra.launcher.max_num_timeout" in by_key(hydra.overrides.hydra)
    if hydra.launcher.get("max_num_timeout") == 0 and not typed:
        with read_write(hydra.launcher):
            hydra.launcher.max_num_timeout = MOST_REQUEUES


def is_fixed(place: Any) -> bool:
    """Whether hydra.run or hydra.sweep will name the same folder when the command is run again."""
    written: Any = OmegaConf.to_container(place, resolve=False)
    return "${now:" not in str(written["dir"])


@contextmanager
def requeued_on_warning(fixed: bool = True) -> Iterator[None]:
    """In a batch script, SIGUSR1 and SIGUSR2 stop the run, and requeue the job if its folder is `fixed`."""
    in_script = "SLURM_JOB_ID" in os.environ and "SUBMITIT_EXECUTOR" not in os.environ
    handled = []
    if in_script:  # a signal that already has a handler keeps it
        handled = [number for number in WARNINGS if signal.getsignal(number) == signal.SIG_DFL]
    for number in handled:
        signal.signal(number, stop_at_once)
    try:
        yield
    except Interrupted as stop:
        if stop.signal_number not in handled or not leads():
            raise
        raise Interrupted(f"{stop}\n{_requeue(fixed)}", stop.signal_number) from None
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)


def _requeue(fixed: bool) -> str:
    """Ask for the requeue, and say how that went."""
    job = os.environ["SLURM_JOB_ID"]
    if not fixed:
        return f"Job {job} is not requeued, since its folder is named by the time and it would start again."
    if restarts() >= MOST_REQUEUES:
        return f"Job {job} is not requeued, since it has been {restarts()} times already."
    # SLURM answers a requeue with SIGTERM, and its warning may come twice.
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in (signal.SIGTERM, *WARNINGS)}
    try:
        done = subprocess.run(["scontrol", "requeue", job], capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"Job {job} could not be requeued ({brief(error)})."
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if done.returncode:
        return f"Job {job} could not be requeued (scontrol: {' '.join(done.stderr.split())})."
    return f"Job {job} is requeued, and will resume by itself."
