"""The command's step against tuned PyTorch, and its noise. scripts/bench.py adds Opacus, and memory."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import contenders
import torch

from interfaces import Cell, Reading, in_turns

CPU = torch.device("cpu")
WEIGHTS = 1 << 20


def step(case: contenders.Case, scale: int, folder: Path) -> Reading:
    case = replace(case, batch=case.batch * scale)
    return in_turns(contenders.dptrain(case, CPU), contenders.tuned(case, CPU), budget=4 * scale, warm_up=2)


def noise(scale: int, folder: Path) -> Reading:
    return in_turns(*contenders.noise_steps(WEIGHTS * scale, CPU), budget=1)


CELLS = [
    *(
        Cell(
            name, f"batch {case.batch:,}", "tuned PyTorch", 1.5 if name == "mlp" else 1.2, partial(step, case)
        )
        for name, case in contenders.CASES.items()
    ),
    Cell("secure_noise", f"{WEIGHTS:,} weights", "torch's normal_", 0.7, noise),
]
