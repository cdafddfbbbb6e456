"""Spreading a sweep's jobs over the GPUs of their machine."""

import gc
import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from dptrain.files import writing

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_SWEEPS_VISIBLE = "DPTRAIN_SWEEP_GPUS"  # what the command itself had there, as JSON, since it may be unset


def offer_gpus(launcher: Any) -> None:
    """At a sweep's start, let its jobs know which GPUs the command could see."""
    if _hides_gpus(launcher):
        os.environ[_SWEEPS_VISIBLE] = json.dumps(os.environ.get(_VISIBLE))


@contextmanager
def own_gpu(sweep: Path, launcher: Any, device: str) -> Iterator[None]:
    """Within this, the current GPU is one that no other job of the sweep has. More jobs share them evenly."""
    import torch

    if _hides_gpus(launcher) and _SWEEPS_VISIBLE in os.environ:  # CUDA has not read the variable yet
        os.environ.pop(_VISIBLE, None)
        visible = json.loads(os.environ[_SWEEPS_VISIBLE])
        if visible is not None:
            os.environ[_VISIBLE] = visible
    if device not in ("auto", "cuda") or not torch.cuda.is_available() or torch.cuda.device_count() < 2:
        yield
        return
    slot, lock = _first_free_slot(sweep / ".gpus")
    try:
        torch.cuda.set_device(slot % torch.cuda.device_count())
        yield
    finally:
        gc.collect()
        torch.cuda.empty_cache()  # this process may take another GPU for its next job
        lock.release()


def _hides_gpus(launcher: Any) -> bool:
    """submitit_local shows every job the machine's first `gpus_per_node` GPUs, and by default none."""
    return launcher._target_.endswith("submitit_launcher.LocalLauncher") and launcher.gpus_per_node != 0


def _first_free_slot(folder: Path) -> tuple[int, BaseFileLock]:
    """The lowest number that no job on this machine holds, and its lock, which also ends with the process."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for slot in count():
            lock = FileLock(folder / f"{socket.gethostname()}-{slot}", timeout=0)
            with suppress(Timeout):
                lock.acquire()
                break
    return slot, lock
