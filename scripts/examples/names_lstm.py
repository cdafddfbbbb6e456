"""A character LSTM that tells the language of a name. Names differ in length, and are not padded.

The names and their four languages are invented by a seeded generator. Arguments are dptrain overrides.
"""

import random
import sys
from string import ascii_lowercase as ALPHABET  # fixed in advance, and not collected from the private names
from typing import Any

import torch
from torch import Tensor, nn

import dptrain

LANGUAGES = ["north", "east", "south", "west"]
SETTINGS = ["privacy.epsilon=3", "train.epochs=10", "train.batch_size=256", "optimizer.lr=0.02"]


def invent(count: int, seed: int) -> list[tuple[Tensor, int]]:
    """(letters [length], language) pairs. The languages share their letters, but favour other syllables."""
    syllables = [consonant + vowel for consonant in "bdgklmnrst" for vowel in "aeiou"]
    favour = [random.Random(name).choices([1, 1, 1, 20], k=len(syllables)) for name in LANGUAGES]
    rng, rows = random.Random(seed), []
    for language in rng.choices(range(len(LANGUAGES)), k=count):
        name = "".join(rng.choices(syllables, favour[language], k=rng.randint(2, 5)))
        rows.append((torch.tensor([ALPHABET.index(letter) for letter in name]), language))
    return rows


class NameReader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.letters = nn.Embedding(len(ALPHABET), 16)
        self.lstm = nn.LSTM(16, 32, batch_first=True)
        self.head = nn.Linear(32, len(LANGUAGES))

    def forward(self, letters: Tensor) -> Tensor:
        states, _ = self.lstm(self.letters(letters))
        return self.head(states.mean(1))  # no mask is needed, since every position is a real letter


def main(overrides: list[str], size: int = 10_000, seed: int = 0) -> dict[str, Any]:
    torch.manual_seed(seed)
    train, test = invent(size, seed), invent(size // 4, seed + 1)
    settings = [*SETTINGS, f"dataset.classes=[{','.join(LANGUAGES)}]", *overrides]
    summary = dptrain.run(settings, model=NameReader(), dataset=(train, test))

    # A run folder holds no code, so `load` is given a new model to put the weights in.
    trained = dptrain.load(summary["run_dir"], model=NameReader())
    print(trained.predict([letters for letters, _ in test[:3]]))

    constant = torch.tensor([language for _, language in test]).bincount().max() / len(test)
    print(f"epsilon {summary['epsilon']}")
    print(f"held-out accuracy {summary['test_accuracy']:.3f}, best constant {constant:.3f}")
    return summary


if __name__ == "__main__":
    main(sys.argv[1:])
