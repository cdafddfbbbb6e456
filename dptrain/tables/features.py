"""From a column's values and its saved description to model inputs. Each row is treated alone.

A description is a JSON object with a `name` and a `kind`, and:
  number, date   `centre`, `scale` and `limit` (all absent if no scale was found), and bin `edges`
  category       the declared `categories`, or else the selected `names`, which have an input of their own;
                 and the fields of a `Reading`. Runs of the first release have hash `buckets` for names
Where `clear` is false, the scale or the buckets may come from the noise alone.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dptrain.data.rows import Stored
from dptrain.tables.descriptions import Description
from dptrain.tables.values import CATEGORY, Reading, category_digests, name_digests

# The inputs that a column's remaining categories share. Another part of the hash picks one of them.
SHARED_SLOTS = 32
_BUCKETS = 2**16


@dataclass(frozen=True)
class OneHot:
    """A Column of table inputs, stored as a few numbers per row and one-hot encoded a batch at a time."""

    scaled: Stored  # float32 [rows, quantities]: the first inputs
    slots: Stored  # int32 [rows, columns]: the input that each column sets to 1, or -1 for none
    width: int

    def __len__(self) -> int:
        return len(self.slots)

    def take(self, rows: Tensor) -> Tensor:
        """float32 [len(rows), width]: the scaled quantities, followed by each column's one-hot slots."""
        slots = self.slots.take(rows).long()
        scaled = self.scaled.take(rows).to(slots.device)
        inputs = scaled.new_zeros(len(slots), self.width)
        inputs[:, : scaled.shape[1]] = scaled
        return inputs.scatter_add_(1, slots.clamp(min=0), (slots >= 0).float())

    def to(self, device: torch.device) -> "OneHot":
        """The same column, with its compact tensors on `device` if they fit there."""
        return replace(self, scaled=self.scaled.to(device), slots=self.slots.to(device))


def input_width(descriptions: list[Description]) -> int:
    """The number of model inputs: all the one-hot slots, plus one for each number or date column."""
    return sum(_slot_count(each) + (each["kind"] != CATEGORY) for each in descriptions)


def encode(descriptions: list[Description], columns: list[np.ndarray], rows: np.ndarray) -> OneHot:
    """The model inputs of the given `rows`. `columns` has one array of parsed values per description."""
    quantities = [at for at, each in enumerate(descriptions) if each["kind"] != CATEGORY]
    scaled = np.empty((len(rows), len(quantities)), np.float32)
    for place, at in enumerate(quantities):
        scaled[:, place] = _scaled(descriptions[at], columns[at][rows])
    slots = np.empty((len(rows), len(columns)), np.int32)
    offset = len(quantities)
    for at, each in enumerate(descriptions):
        own = (_category_slots if each["kind"] == CATEGORY else _bin_slots)(each, columns[at][rows])
        slots[:, at] = np.where(own < 0, -1, own + offset)
        offset += _slot_count(each)
    return OneHot(Stored(torch.from_numpy(scaled)), Stored(torch.from_numpy(slots)), offset)


def unfamiliar(column: Description, values: np.ndarray) -> bool:
    """Whether every value that is present is clipped, or is a category without an input of its own."""
    if not column.get("clear", True):
        return False
    if column["kind"] == CATEGORY:
        outside = ~_has_own_input(column, values[values != 0])
    elif "scale" in column:
        outside = np.abs(values[~np.isnan(values)] - column["centre"]) > column["limit"] * column["scale"]
    else:
        return False
    return bool(len(outside) and outside.all())


def knows(column: Description, texts: list[str]) -> np.ndarray:
    """bool [texts]: whether each is a category that was declared or found to be common."""
    return _has_own_input(column, category_digests(texts, Reading.of(column)))


def _has_own_input(column: Description, digests: np.ndarray) -> np.ndarray:
    return _category_slots(column, digests) <= len(_known(column))


def _known(column: Description) -> list[Any]:
    """The categories, names or buckets that have an input of their own."""
    return next(column[key] for key in ("categories", "names", "buckets") if key in column)


def _slot_count(column: Description) -> int:
    """The number of one-hot inputs of a column. Slot 0 always means that the value is missing."""
    if "categories" in column:
        return 2 + len(column["categories"])
    if column["kind"] == CATEGORY:
        return 1 + len(_known(column)) + SHARED_SLOTS
    return 2 + len(column["edges"]) if column["edges"] else 1


def _scaled(column: Description, values: np.ndarray) -> np.ndarray:
    """The values centred, clipped and scaled, or on a signed log scale if none was found; 0 if missing."""
    if "scale" not in column:
        return np.nan_to_num(np.arcsinh(values) / 8).clip(-2, 2)
    clip_at = column["limit"] * column["scale"]
    return np.nan_to_num((values - column["centre"]).clip(-clip_at, clip_at) / column["scale"])


def _bin_slots(column: Description, values: np.ndarray) -> np.ndarray:
    bins = 1 + np.searchsorted(column["edges"], values) if column["edges"] else -1
    return np.where(np.isnan(values), 0, bins)


def _category_slots(column: Description, digests: np.ndarray) -> np.ndarray:
    known, keys = (
        (np.array(column["buckets"], np.int64), (digests % np.uint64(_BUCKETS)).astype(np.int64))
        if "buckets" in column
        else (declared_digests(column), digests)
    )
    other = 0 if "categories" in column else (digests >> np.uint64(32)).astype(np.int64) % SHARED_SLOTS
    place = np.searchsorted(known, keys)
    return np.where(digests == 0, 0, 1 + np.where(np.isin(keys, known), place, len(known) + other))


def declared_digests(column: Description) -> np.ndarray:
    """The sorted uint64 digests of a column's declared or selected categories."""
    return np.sort(name_digests(_known(column), Reading.of(column)))
