"""The secure noise. scripts/bench.py has the whole step, against tuned PyTorch and Opacus."""

from pathlib import Path

import contenders
import torch

from interfaces import Cell, Reading, in_turns

WEIGHTS = 1 << 20


def secure(scale: int, folder: Path) -> Reading:
    return in_turns(*contenders.noise_steps(WEIGHTS * scale, torch.device("cpu")), budget=1)


CELLS = [Cell("secure", f"{WEIGHTS:,} weights", "torch's normal_", 0.7, secure)]
