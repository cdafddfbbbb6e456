"""A rank's memory above the imports, with and without train.shard, on two CPU ranks. Needs Linux.

python scripts/shard_memory.py [--models gpt2 mlp]
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch import nn

import dptrain
import dptrain.training.job
from dptrain.training.trainer import Trainer

ROWS, TOKENS, WIDTH = 64, 32, 2048
SETTINGS = (
    "device=cpu optimizer=adam noise.multiplier=1 train.steps=3 train.batch_size=8 dataset.test_share=0.1 "
    "privacy.scope=training"  # so few rows could not pay for a noised count and classes
)


def gpt2() -> nn.Module:
    """GPT-2 with random weights, 124M of them."""
    from transformers import GPT2Config, GPT2LMHeadModel

    return GPT2LMHeadModel(GPT2Config(use_cache=False))


def mlp() -> nn.Module:
    """25 layers of 2,048, with 105M weights."""
    layers = [layer for _ in range(25) for layer in (nn.Linear(WIDTH, WIDTH), nn.Tanh())]
    return nn.Sequential(*layers, nn.Linear(WIDTH, 2))


def next_token_loss(model: nn.Module, ids: torch.Tensor) -> torch.Tensor:
    logits = model(ids, attention_mask=torch.ones_like(ids)).logits[:, :-1]
    return nn.functional.cross_entropy(logits.mT, ids[:, 1:], reduction="none").mean(1)


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(model: str, shard: bool, place: Path) -> None:
    """One rank's run. It writes its peak over the whole run, and over the last step alone."""
    torch.manual_seed(0)
    if model == "gpt2":
        from transformers import GPT2LMHeadModel  # noqa: F401, so that it counts among the imports

        parts = {"dataset": list(torch.randint(50257, (ROWS, TOKENS))), "loss": next_token_loss}
    else:
        parts = {"dataset": [(row, int(row[0] > 0)) for row in torch.randn(ROWS, WIDTH)]}
    imports, peaks = megabytes("VmRSS"), {"run": 0.0}
    set_gradients, apply_gradients = Trainer.set_gradients, Trainer.apply_gradients

    def begin_step(trainer: Trainer) -> None:
        peaks["run"] = max(peaks["run"], megabytes("VmHWM"))
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        set_gradients(trainer)

    def end_step(trainer: Trainer) -> None:
        apply_gradients(trainer)
        peaks["step"] = megabytes("VmHWM")

    Trainer.set_gradients, Trainer.apply_gradients = begin_step, end_step
    module = {"gpt2": gpt2, "mlp": mlp}[model]()
    dptrain.run(f"{SETTINGS} train.shard={shard} hydra.run.dir={place / 'run'}", module, **parts)
    peaks["run"] = max(peaks["run"], megabytes("VmHWM"))
    above = {name: peak - imports for name, peak in peaks.items()}
    (place / f"{os.environ.get('RANK', 0)}.json").write_text(json.dumps(above))


def highest_peaks(model: str, ranks: int, shard: bool) -> dict[str, float]:
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"] * (ranks > 1)
    with tempfile.TemporaryDirectory() as place:
        own = ["--models", model, "--place", place, *["--shard"] * shard]
        subprocess.run([sys.executable, *launcher, __file__, *own], check=True)
        each = [json.loads(path.read_text()) for path in Path(place).glob("*.json")]
    return {name: max(peaks[name] for peaks in each) for name in ("run", "step")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=["gpt2", "mlp"], default=["gpt2", "mlp"])
    parser.add_argument("--place", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--shard", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.place:
        measure(options.models[0], options.shard, options.place)
        return
    rows = ["| Model | Peak of | One process, MB | A sharded rank, MB | Ratio |", "|---|---|---|---|---|"]
    for model in options.models:
        whole, sharded = highest_peaks(model, 1, False), highest_peaks(model, 2, True)
        for name, title in (("run", "the whole run"), ("step", "a step")):
            figures = f"{whole[name]:,.0f} | {sharded[name]:,.0f} | {sharded[name] / whole[name]:.2f}"
            rows.append(f"| {model} | {title} | {figures} |")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
