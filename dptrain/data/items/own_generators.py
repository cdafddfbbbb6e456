"""Finding a random generator among a Dataset's attributes, of which every worker would get a copy."""

import random
from itertools import islice
from types import ModuleType

import numpy as np
import torch

_GENERATORS = (
    random.Random,
    np.random.RandomState,
    np.random.Generator,
    np.random.BitGenerator,
    torch.Generator,
)
_DEPTH = 8
_MOST_ENTRIES = 100  # of a container that are looked at. A longer one holds the items, and no transforms.


def holds_a_generator(dataset: object) -> bool:
    """Whether one can be reached through attributes and containers. The global ones do not count."""
    harmless = (random.random.__self__, np.random.rand.__self__, torch.default_generator)  # type: ignore[attr-defined]
    seen = set(map(id, harmless))
    level = [dataset]
    for _ in range(_DEPTH):
        level = list({id(value): value for value in level if id(value) not in seen}.values())
        if any(
            isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom) for value in level
        ):
            return True
        seen.update(map(id, level))
        level = [part for value in level for part in _parts(value)]
    return False


def _parts(value: object) -> list[object]:
    if isinstance(value, type | ModuleType):
        return []
    parts = list(getattr(value, "__dict__", {}).values())
    if isinstance(value, dict):
        parts += islice(value.values(), _MOST_ENTRIES)
    elif isinstance(value, list | tuple):
        parts += islice(value, _MOST_ENTRIES)
    return parts
