"""From a column's values and its saved Description to model inputs. Each row is treated alone.

A row's inputs begin with one scaled value for each column of numbers or dates. Then each column has a block
of one-hot slots: the first says that the value is missing, and the others give its bin or its category.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dptrain.tables.descriptions import Description
from dptrain.tables.values import CATEGORY, Reading, category_digests, name_digests

# The inputs that a column's remaining categories share. Another part of the hash picks one of them.
SHARED_SLOTS = 32
_BUCKETS = 2**16


@dataclass(frozen=True)
class OneHot:
    """The inputs of some rows in a compact form, which has a few numbers a row."""

    scaled: Tensor  # float32 [rows, quantities]: the first inputs
    slots: Tensor  # int32 [rows, columns]: the input that each column sets to 1, or -1 for none
    width: int

    def expanded(self) -> Tensor:
        """float32 [rows, width]: the scaled quantities, followed by each column's one-hot slots."""
        slots = self.slots.long()
        scaled = self.scaled.to(slots.device)
        inputs = scaled.new_zeros(len(slots), self.width)
        inputs[:, : scaled.shape[1]] = scaled
        return inputs.scatter_add_(1, slots.clamp(min=0), (slots >= 0).float())

    def take(self, rows: Tensor) -> Tensor:
        """float32 [len(rows), width]: the expanded inputs of these rows."""
        return OneHot(self.scaled[rows], self.slots[rows], self.width).expanded()


def input_width(descriptions: list[Description]) -> int:
    """The number of model inputs: all the one-hot slots, plus one for each number or date column."""
    quantities = [column for column in descriptions if column["kind"] != CATEGORY]
    return len(quantities) + sum(map(_slot_count, descriptions))


def encode(descriptions: list[Description], columns: list[np.ndarray], rows: np.ndarray) -> OneHot:
    """The model inputs of some rows of a file.

    Args:
        descriptions: one for each input column.
        columns: each column's values [all the file's rows], as `Values` reads them. Quantities are float64
            with NaN where missing, and categories are uint64 digests with 0 where missing.
        rows: the numbers of the rows to encode.
    """
    quantities = [at for at, column in enumerate(descriptions) if column["kind"] != CATEGORY]
    scaled = np.empty((len(rows), len(quantities)), np.float32)
    for place, at in enumerate(quantities):
        scaled[:, place] = _scaled(descriptions[at], columns[at][rows])
    slots = np.empty((len(rows), len(columns)), np.int32)
    offset = len(quantities)
    for at, column in enumerate(descriptions):
        if column["kind"] == CATEGORY:
            within_block = _category_slots(column, columns[at][rows])
        else:
            within_block = _bin_slots(column, columns[at][rows])
        slots[:, at] = np.where(within_block < 0, -1, within_block + offset)
        offset += _slot_count(column)
    return OneHot(torch.from_numpy(scaled), torch.from_numpy(slots), width=offset)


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
    if "categories" in column:
        return column["categories"]
    return column["names"] if "names" in column else column["buckets"]


def _slot_count(column: Description) -> int:
    """The number of one-hot inputs of a column. Slot 0 always means that the value is missing."""
    if "categories" in column:
        return 1 + len(column["categories"]) + 1  # the last is for all other values
    if column["kind"] == CATEGORY:
        return 1 + len(_known(column)) + SHARED_SLOTS
    bins = len(column["edges"]) + 1 if column["edges"] else 0
    return 1 + bins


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
    """Each value's slot: 0 if it is missing, then one for each known category, and then the shared ones."""
    if "buckets" in column:
        known = np.array(column["buckets"], np.int64)
        keys = (digests % np.uint64(_BUCKETS)).astype(np.int64)
    else:
        known = declared_digests(column)
        keys = digests
    shared = 0 if "categories" in column else (digests >> np.uint64(32)).astype(np.int64) % SHARED_SLOTS
    places = np.where(np.isin(keys, known), np.searchsorted(known, keys), len(known) + shared)
    return np.where(digests == 0, 0, 1 + places)


def declared_digests(column: Description) -> np.ndarray:
    """The sorted uint64 digests of a column's declared or selected categories."""
    return np.sort(name_digests(_known(column), Reading.of(column)))
