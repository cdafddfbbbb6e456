"""Starting real torchrun processes on loopback, and what the jobs in them share."""

import gc
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from unittest import mock

from shortcuts import take_shortcuts

from dptrain.training.trainer import Trainer

RANK = int(os.environ.get("RANK", 0))


def torchrun(ranks, *arguments, cwd):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={ranks}",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    return subprocess.Popen(
        [*command, *arguments],
        cwd=cwd,
        env=os.environ | loopback | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def output_of(process):
    try:
        return process.communicate(timeout=200)[0]
    finally:
        process.terminate()


def speed_up():
    """For a rank, what conftest.py does for the tests. Plots and collections take longer than a tiny run."""
    gc.freeze()
    take_shortcuts()
    mock.patch("dptrain.reports.plots.Plot.svg", return_value=b"").start()
    mock.patch("dptrain.reports.effects_plot.svg", return_value=b"").start()


@contextmanager
def signalled(number, step, rank=0):
    """That rank sends itself the signal as the step ends."""
    apply = Trainer.apply_gradients

    def apply_and_signal(trainer):
        apply(trainer)
        if (trainer.steps_done, RANK) == (step, rank):
            os.kill(os.getpid(), number)

    with mock.patch.object(Trainer, "apply_gradients", apply_and_signal):
        yield
