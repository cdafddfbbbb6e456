"""Starting real torchrun processes on loopback."""

import os
import socket
import subprocess
import sys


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
        env=os.environ | loopback,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def output_of(process):
    try:
        return process.communicate(timeout=200)[0]
    finally:
        process.terminate()
