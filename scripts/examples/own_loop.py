"""A training loop of your own, with RMSprop and a scheduler, on top of dptrain.steps.

The data are scikit-learn's digits. Arguments are dptrain overrides.
"""

import sys
from typing import Any

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import TensorDataset

import dptrain

SETTINGS = [
    "privacy.epsilon=3",
    "train.epochs=40",
    "train.batch_size=256",
    "dataset.classes=[0,1,2,3,4,5,6,7,8,9]",
]


def digits(size: int | None) -> TensorDataset:
    """Up to 1,797 rows, of which dptrain holds a fifth out. The format's pixels go from 0 to 16."""
    pixels, numbers = load_digits(return_X_y=True)
    return TensorDataset(torch.tensor(pixels[:size]).float() / 8 - 1, torch.tensor(numbers[:size]))


def main(overrides: list[str], size: int | None = None) -> dict[str, Any]:
    torch.manual_seed(0)
    rows = digits(size)
    model = nn.Sequential(nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 10))

    steps = dptrain.steps([*SETTINGS, *overrides], model=model, dataset=rows)
    optimizer = torch.optim.RMSprop(model.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=len(steps))
    for step in steps:
        # .grad already holds the noised gradient, so there is no zero_grad and no backward. The loop must
        # not look at the training rows: whatever it learned from them would be outside the guarantee.
        optimizer.step()
        scheduler.step()
        if step.number % 50 == 0:
            rate = scheduler.get_last_lr()[0]
            print(f"step {step.number} of {len(steps)}: rate {rate:.4f}, epsilon so far {step.epsilon:.2f}")

    summary = steps.summary  # filled in once the loop has ended
    constant = rows.tensors[1].bincount().max() / len(rows)
    print(f"epsilon {summary['epsilon']}")
    print(f"held-out accuracy {summary['test_accuracy']:.3f}, best constant {constant:.3f}")
    return summary


if __name__ == "__main__":
    main(sys.argv[1:])
