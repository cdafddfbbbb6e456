"""`dptrain.steps` in a user's own loop, against the same loop without privacy."""

import copy
import itertools
from contextlib import closing
from functools import partial
from pathlib import Path

import architectures
import torch
import torch.nn.functional as F
from contenders import LR, MOMENTUM, Step
from torch import nn
from torch.utils.data import TensorDataset

import dptrain
from interfaces import Cell, Reading, medians, seconds

STOCK = [
    *["mobilenet_v3_small", "regnet_y_400mf", "timm_resnet26", "timm_convnext_atto", "timm_vit_tiny"],
    *["bert", "gpt2", "llama_lora", "transformer_encoder", "bilstm"],
]
TINY_MLP = architectures.Case(
    ["model=custom"],
    [20],
    architectures.BATCH,
    lambda: nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, architectures.CLASSES)),
)
BATCHES_AN_EPOCH, MOST_STEPS = 50, 20_000
SECONDS_A_BLOCK = 0.1  # Quick steps are timed in blocks, which hold the work that only some steps do.
WARM_UP_STEPS = 8  # within which the engine records a shape, as it does once in a run
FEWEST_TURNS = 6  # or so, since a Poisson batch of 64 is off by an eighth
CPU = torch.device("cpu")


def own_loop(case: architectures.Case, scale: int, folder: Path) -> Reading:
    batch = case.batch * scale
    inputs, targets = case.data(BATCHES_AN_EPOCH * batch, CPU)
    plain_model = case.module(CPU)  # with GroupNorm in place of BatchNorm, for both
    model = copy.deepcopy(plain_model)
    optimizer, plain_optimizer = (
        torch.optim.SGD(each.parameters(), LR, MOMENTUM) for each in (model, plain_model)
    )
    settings = [f"train.batch_size={batch}", f"train.steps={MOST_STEPS}", "noise.multiplier=1"]
    settings += ["privacy.scope=training", "dataset.test_share=0", "device=cpu", "hydra.run.dir=run"]
    batches = itertools.cycle(torch.randperm(len(inputs)).split(batch))

    def plain() -> None:
        rows = next(batches)
        plain_optimizer.zero_grad()
        F.cross_entropy(plain_model(inputs[rows]), targets[rows]).backward()
        plain_optimizer.step()

    with closing(dptrain.steps(settings, model, TensorDataset(inputs, targets))) as steps:
        turns = iter(steps)

        def private() -> None:
            next(turns)
            optimizer.step()

        once = min(seconds(private) for _ in range(WARM_UP_STEPS))
        count = max(1, int(SECONDS_A_BLOCK / once))
        blocks = partial(repeat, private, count), partial(repeat, plain, count)
        ours, theirs = medians(*blocks, budget=max(3, 2 * FEWEST_TURNS * once))
    return Reading(ours / count, theirs / count, note=f"{steps.summary['engine']} engine")


def repeat(step: Step, count: int) -> None:
    for _ in range(count):
        step()


def cell(name: str, case: architectures.Case, target: float, median_target: float | None = None) -> Cell:
    size = f"batch {case.batch}"
    return Cell(name, size, "the plain loop", target, partial(own_loop, case), median_target)


CELLS = [
    *(cell(name, architectures.CASES[name], 1.4, median_target=1.2) for name in STOCK),
    cell("tiny_mlp", TINY_MLP, 3),
    cell("embedding_table", architectures.CASES["embedding_bag"], 5),
]
