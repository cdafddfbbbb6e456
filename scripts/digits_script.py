"""What the default run does, as a user would write it without dptrain: python digits_script.py plain 30.

With `opacus` in place of `plain`, it trains at an epsilon of 3. The number is that of the epochs.
"""

import sys

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset


def digits() -> tuple[TensorDataset, TensorDataset]:
    pixels, numbers = map(torch.tensor, load_digits(return_X_y=True))
    inputs, is_test = (pixels.float() / 16 - 0.305) / 0.376, torch.arange(len(numbers)) % 5 == 0
    return TensorDataset(inputs[~is_test], numbers[~is_test]), TensorDataset(
        inputs[is_test], numbers[is_test]
    )


def train(library: str, epochs: int) -> float:
    """The test accuracy."""
    rows, test = digits()
    model = torch.nn.Linear(64, 10)
    optimizer = torch.optim.SGD(model.parameters(), 0.2, 0.9)
    loader = DataLoader(rows, 256, shuffle=True)
    if library == "opacus":
        from opacus import PrivacyEngine

        model, optimizer, loader = PrivacyEngine().make_private_with_epsilon(
            module=model,
            optimizer=optimizer,
            data_loader=loader,
            target_epsilon=3,
            target_delta=1e-5,
            epochs=epochs,
            max_grad_norm=1.0,
        )
    for _ in range(epochs):
        for inputs, targets in loader:
            optimizer.zero_grad()
            F.cross_entropy(model(inputs), targets).backward()
            optimizer.step()
    torch.save(model.state_dict(), "model.pt")
    return float((model(test.tensors[0]).argmax(1) == test.tensors[1]).float().mean())


if __name__ == "__main__":
    print(train(sys.argv[1], int(sys.argv[2])))
