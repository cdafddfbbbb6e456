"""A recommender on two ids, which protects all the ratings of a user together with dataset.user.

The ids are a user's favourite film and a candidate film. The user's own id gets no embedding: only that
user's rows could train it, and the guarantee hides exactly what one user's rows add.

The users and their tastes are invented by a seeded generator. Arguments are dptrain overrides.
"""

import random
import sys
from typing import Any

import torch
from torch import Tensor, nn

import dptrain

FILMS, GENRES = 60, 5  # the catalogue is public
SETTINGS = [
    "dataset.user=user",  # people are sampled, clipped and held out, so the batch size counts people
    "dataset.classes=[disliked,liked]",
    *["privacy.epsilon=4", "train.epochs=20", "train.batch_size=256", "optimizer.lr=0.03"],
]


def invent(users: range, seed: int) -> list[dict[str, int]]:
    """From 3 to 12 ratings a user. People tend to like the genre of their favourite film, and the next."""
    rng, rows = random.Random(seed), []
    for user in users:
        favourite, *films = rng.sample(range(FILMS), 1 + rng.randint(3, 12))
        for film in films:
            chance = 0.9 if (film - favourite) % GENRES < 2 else 0.15
            rows.append(
                {"user": user, "favourite": favourite, "film": film, "label": int(rng.random() < chance)}
            )
    return rows


class TwoTowers(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tastes, self.films = nn.Embedding(FILMS, 8), nn.Embedding(FILMS, 8)
        self.head = nn.Linear(8, 2)
        for table in (self.tastes, self.films):
            nn.init.normal_(table.weight, std=0.1)

    def forward(self, favourite: Tensor, film: Tensor) -> Tensor:
        return self.head(self.tastes(favourite) * self.films(film))


def main(overrides: list[str], size: int = 3000, seed: int = 0) -> dict[str, Any]:
    torch.manual_seed(seed)
    # The test rows come from other people, since dptrain refuses a person who is on both sides.
    train, test = invent(range(size), seed), invent(range(size, size + size // 4), seed + 1)
    summary = dptrain.run([*SETTINGS, *overrides], model=TwoTowers(), dataset=(train, test))

    liked = sum(row["label"] for row in test) / len(test)
    print(f"epsilon {summary['epsilon']} for each {summary['unit']}")
    print(f"held-out accuracy {summary['test_accuracy']:.3f}, best constant {max(liked, 1 - liked):.3f}")
    return summary


if __name__ == "__main__":
    main(sys.argv[1:])
