"""From a column's values and its saved Description to model inputs. Each row is treated alone.

A row's inputs begin with one scaled value for each column of numbers or dates. Then each column has a block
of one-hot slots: the first says that the value is missing, and the others give its bin or its category.
The hashed inputs come last: a block for each column of numbers that are also codes, and then one for each
column of free text. data/records/one_hot_column.py adds the latter to what `encode` gives.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dptrain.formats.distinct import distinct_numbers
from dptrain.formats.grid import CATEGORY
from dptrain.tables.category_names import Reading, category_digests, name_digests
from dptrain.tables.descriptions import Description

# The inputs that a column's remaining categories share. Another part of the hash picks one of them.
SHARED_SLOTS = 32
_BUCKETS = 2**16
_FIRST_ROWS = 1000  # among which a familiar value is nearly always found
# A code's input is its remainder by this prime. A few dozen codes then seldom share one.
CODE_SLOTS = 509
_FEW_EDGES = 32  # up to here, to count the edges below a value is quicker than to search among them
LARGEST_CODE = 2.0**53  # beyond it, float64 no longer holds every whole number


@dataclass(frozen=True)
class OneHot:
    """The inputs of some rows in a compact form, which has a few numbers a row."""

    scaled: Tensor  # float32 [rows, quantities]: the first inputs
    slots: Tensor  # int32 [rows, blocks]: the input that each one-hot block sets to 1, or -1 for none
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
    """The number of model inputs: one for each number or date, the one-hot slots, and the hashed inputs."""
    quantities = [column for column in descriptions if column["kind"] != CATEGORY]
    return len(quantities) + sum(map(slot_count, descriptions)) + hashed_width(descriptions)


def hashed_width(descriptions: list[Description]) -> int:
    """The number of inputs for codes and for words, which are the last of all."""
    return sum(column.get("codes", 0) + column.get("words", 0) for column in descriptions)


def is_text(column: Description) -> bool:
    """Whether the column holds free text, which enters as its words."""
    return "words" in column


def encode(descriptions: list[Description], columns: Sequence[np.ndarray], rows: np.ndarray) -> OneHot:
    """The model inputs of some rows of a file, up to those for the words of any free text.

    Args:
        descriptions: one for each input column.
        columns: each column's values [all the file's rows], as `Values` reads them. Quantities are float64
            with NaN where missing, and categories are uint64 digests with 0 where missing.
        rows: the numbers of the rows to encode.
    """
    quantities = [at for at, column in enumerate(descriptions) if column["kind"] != CATEGORY]
    scaled = np.empty((len(rows), len(quantities)), np.float32, order="F")
    for place, at in enumerate(quantities):
        scaled[:, place] = scaled_values(descriptions[at], columns[at][rows])
    coded = [at for at, column in enumerate(descriptions) if "codes" in column]
    slots = np.empty((len(rows), len(columns) + len(coded)), np.int32, order="F")
    offset = len(quantities)
    for at, column in enumerate(descriptions):
        if is_text(column):
            within_block = np.where(columns[at][rows] == 0, 0, -1)
        elif column["kind"] == CATEGORY:
            within_block = _category_slots(column, columns[at][rows])
        else:
            within_block = _bin_slots(column, columns[at][rows])
        slots[:, at] = np.where(within_block < 0, -1, within_block + offset)
        offset += slot_count(column)
    for place, at in enumerate(coded, len(columns)):
        values = columns[at][rows]
        slots[:, place] = np.where(
            np.isnan(values), -1, offset + remainders(values, descriptions[at]["codes"])
        )
        offset += descriptions[at]["codes"]
    return OneHot(torch.from_numpy(scaled.copy("C")), torch.from_numpy(slots.copy("C")), width=offset)


def remainders(values: np.ndarray, divisor: int) -> np.ndarray:
    """int64, from 0: the remainder of each value's whole part, so that the code 428.1 goes with 428."""
    return np.nan_to_num(values).clip(-LARGEST_CODE, LARGEST_CODE).astype(np.int64) % divisor


def unfamiliar(column: Description, values: np.ndarray) -> bool:
    """Whether every value that is present is clipped, or is a category without an input of its own."""
    if is_text(column) or not column.get("clear", True):
        return False
    first = values[:_FIRST_ROWS]
    is_present = first != 0 if column["kind"] == CATEGORY else ~np.isnan(first)
    if len(first) < len(values) and is_present.any() and not unfamiliar(column, first):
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


def known_spellings(column: Description) -> list[str]:
    """The declared or selected categories, followed by their other spellings."""
    known = column.get("categories") or column.get("names") or []
    return [*known, *(spelling for spelling, name in column.get("synonyms", {}).items() if name in known)]


def slot_count(column: Description) -> int:
    """The number of one-hot inputs of a column. Slot 0 always means that the value is missing."""
    if is_text(column):
        return 1
    if "categories" in column:
        return 1 + len(column["categories"]) + 1  # the last is for all other values
    if column["kind"] == CATEGORY:
        return 1 + len(_known(column)) + SHARED_SLOTS
    bins = len(column["edges"]) + 1 if column["edges"] else 0
    return 1 + bins


def scaled_values(column: Description, values: np.ndarray) -> np.ndarray:
    """The values centred, clipped and scaled, or on a signed log scale if none was found; 0 if missing."""
    if "scale" not in column:
        return np.nan_to_num(np.arcsinh(values) / 8).clip(-2, 2)
    clip_at = column["limit"] * column["scale"]
    scaled = (values - column["centre"]).clip(-clip_at, clip_at) / column["scale"]
    return np.where(np.isnan(scaled), 0.0, scaled)


def _bin_slots(column: Description, values: np.ndarray) -> np.ndarray:
    edges = np.array(column["edges"])
    if not len(edges):
        return np.where(np.isnan(values), 0, -1)
    if len(edges) <= _FEW_EDGES:
        slots: np.ndarray = np.array(
            np.sum(edges[:, None] < values, axis=0, dtype=np.int8, initial=1), np.int32
        )
    else:
        slots = 1 + np.searchsorted(edges, values)
    slots[np.isnan(values)] = 0
    return slots


def _category_slots(column: Description, digests: np.ndarray) -> np.ndarray:
    """Each value's slot: 0 if it is missing, then one for each known category, and then the shared ones."""
    first_rows, codes = distinct_numbers(digests)
    return _distinct_category_slots(column, digests[first_rows]).take(codes)


def _distinct_category_slots(column: Description, digests: np.ndarray) -> np.ndarray:
    digests = _without_aliases(column, digests)
    if "buckets" in column:
        known = np.array(column["buckets"], np.int64)
        keys = (digests % np.uint64(_BUCKETS)).astype(np.int64)
    else:
        known = np.sort(_digests_of(column, _known(column)))
        keys = digests
    shared = 0 if "categories" in column else (digests >> np.uint64(32)).astype(np.int64) % SHARED_SLOTS
    places = np.where(np.isin(keys, known), np.searchsorted(known, keys), len(known) + shared)
    return np.where(digests == 0, 0, 1 + places)


def _without_aliases(column: Description, digests: np.ndarray) -> np.ndarray:
    """The digests, with that of a category's name in place of those of its other spellings."""
    named = column.get("synonyms")
    if not named:
        return digests
    spellings = _digests_of(column, named)
    names = _digests_of(column, named.values())
    order = np.argsort(spellings)
    nearest = order[np.searchsorted(spellings[order], digests).clip(max=len(order) - 1)]
    return np.where(spellings[nearest] == digests, names[nearest], digests)


def declared_digests(column: Description) -> np.ndarray:
    """The sorted uint64 digests of a column's declared or selected categories, in all their spellings."""
    return np.sort(_digests_of(column, known_spellings(column)))


def _digests_of(column: Description, names: Iterable[str]) -> np.ndarray:
    """The digests of some of a description's names, which every block of rows and every call needs again."""
    return _remembered_digests(tuple(names), Reading.of(column).murmur)


@lru_cache(maxsize=1024)
def _remembered_digests(names: tuple[str, ...], murmur: bool) -> np.ndarray:
    return name_digests(names, Reading(murmur=murmur))
