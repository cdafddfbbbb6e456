"""From the `sampler` group to one of the samplers of privacy/sampling.py."""

import json
import math
from pathlib import Path

import torch
from torch import Tensor

from dptrain.config import Config
from dptrain.errors import DptrainError, SettingError, brief
from dptrain.privacy import sampling

_MOST_DEALT_UNITS = 50_000_000
_MOST_DEALT_BATCHES = 2_000_000


def chosen_sampler(
    config: Config, size: int, batch_size: int, saved_batches: Path | None
) -> sampling.Sampler:
    """The sampler for `size` units. `saved_batches` is where a resumed run saved those of sampler=fixed."""
    sampler: sampling.Shuffle | sampling.Fixed
    match config.sampler.kind:
        case "poisson" if config.noise.kind == "correlated":
            return _cyclic(config.noise.bands, size, batch_size)
        case "poisson":
            return sampling.Poisson(batch_size / size)
        case "shuffle":
            sampler = sampling.Shuffle(size, batch_size)
        case "fixed":
            sampler = sampling.Fixed(_fixed_batches(config, size, batch_size, saved_batches))
        case kind:
            raise SettingError(f"sampler.kind={kind} is not a sampler")
    if config.covers_folder and not config.sampler.path:
        # These samplers deal by position, and one more unit would shift the positions of the others.
        return sampling.SecretPlaces(sampler, min(size, _MOST_DEALT_UNITS))
    return sampler


def _cyclic(bands: int, size: int, batch_size: int) -> sampling.Cyclic:
    if bands * batch_size > size:
        raise SettingError(
            f"noise.bands={bands} groups cannot each fill a batch of {batch_size} from {size} units: "
            f"use at most {size // batch_size} bands"
        )
    return sampling.Cyclic(bands * batch_size / size, bands)


def _fixed_batches(
    config: Config, size: int, batch_size: int, saved_batches: Path | None
) -> tuple[Tensor, ...]:
    # A run that covers its folder reads no saved list, since its batches follow from the size.
    if saved_batches is not None and not config.covers_folder:
        return _batches_in(saved_batches, size)
    if config.sampler.path is not None:
        return _batches_in(Path(config.sampler.path), size)
    if size > _MOST_DEALT_UNITS or size / batch_size > _MOST_DEALT_BATCHES:
        raise SettingError(
            f"sampler=fixed stores every batch, and deals at most {_MOST_DEALT_UNITS:,} units into "
            f"{_MOST_DEALT_BATCHES:,} batches: use sampler=shuffle, which has the same epsilon"
        )
    order = torch.randperm(size, generator=torch.Generator().manual_seed(0))
    return order.tensor_split(math.ceil(size / batch_size))


def _batches_in(path: Path, size: int) -> tuple[Tensor, ...]:
    try:
        batches = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise DptrainError(f"cannot read the batches in {path} ({brief(error)})") from error
    is_list_of_lists = isinstance(batches, list) and all(isinstance(batch, list) for batch in batches)
    if not is_list_of_lists or not any(batches):
        raise DptrainError(f"{path} must hold a JSON list of lists of unit numbers, such as [[0, 2], [1, 3]]")
    for number, batch in enumerate(batches):
        if not all(type(unit) is int and 0 <= unit < size for unit in batch):
            raise DptrainError(f"{path}, batch {number}: units are whole numbers from 0 to {size - 1}")
        if len(set(batch)) < len(batch):
            raise DptrainError(
                f"{path}, batch {number}: a unit is listed twice, which would double the sensitivity"
            )
    return tuple(torch.tensor(batch, dtype=torch.int64) for batch in batches)
