"""Reading a user's Dataset a block of items at a time. A worker or the training process may do it."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dptrain.data.fetching import Arrays, Draw, each_alone
from dptrain.data.items import whole_columns
from dptrain.data.items.item_tensors import Item, ItemReader
from dptrain.data.items.own_generators import holds_a_generator
from dptrain.data.rows import TARGET, Batch
from dptrain.data.structure import Spec, dtype_of
from dptrain.data.workers import OWN_GENERATOR
from dptrain.errors import DptrainError, brief
from dptrain.privacy.randomness import GeneratorStates, Keystream, generators_restored, seed_generators

DIGEST_BYTES = 16
FIRST_ITEMS = 16  # that are read more than once, to see whether they are random
_LONGEST_LABEL_AS_TEXT = 1024  # in the key by which an item is held out; a longer one enters as a digest
_CPU = torch.device("cpu")

# One tensor of each item: a list, or an array with a row axis.
_OfEach = Sequence[np.ndarray] | np.ndarray


@dataclass(kw_only=True)
class Facts:
    """What was found in some items. Rows are numbered as in the whole Dataset."""

    random: bool = False  # whether reading an item draws random numbers
    labels: list[Any] = field(default_factory=list)  # of a label that is kept, its distinct whole numbers
    people: list[Any] = field(default_factory=list)
    scalars: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))  # as in Item
    keys: list[bytes] = field(default_factory=list)  # of each item's content, for the held-out split
    lengths: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))  # after any padding
    size: int = 0  # the bytes of all their tensors
    not_finite: list[int] = field(default_factory=list)  # the items that hold NaN or an infinity
    # By path, the items in which a part is as long as the attention mask and is not padded like it.
    unlike_the_mask: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    reordered: int | None = None  # the first item whose keys are in another order than those of item 0

    def extend(self, later: "Facts") -> None:
        """Add what was found in the items that follow."""
        self.random |= later.random
        self.size += later.size
        if self.reordered is None:
            self.reordered = later.reordered
        for name in ("labels", "people", "keys", "not_finite"):
            getattr(self, name).extend(getattr(later, name))
        for name in ("scalars", "lengths", "unlike_the_mask"):
            for part, values in getattr(later, name).items():
                getattr(self, name)[part].extend(values)


class Wanted(NamedTuple):
    """A block to read."""

    rows: range
    key: bytes  # a new and secret one, for the items' random numbers
    with_values: bool


class Block(NamedTuple):
    """A block that has been read."""

    facts: Facts
    values: Arrays  # each tensor's values, flat and item after item, if they were wanted


@dataclass(frozen=True)
class Items:
    """A Dataset, and how its items are read."""

    dataset: Any
    title: str
    reader: ItemReader

    def where(self, row: int) -> str:
        """Names an item, for messages."""
        return f"{self.title}, item {row}"

    def item(self, row: int) -> Item:
        """Read one item. Anything wrong with it becomes a message that names it."""
        try:
            raw = self.dataset[row]
        except Exception as error:  # the user's own code
            raise DptrainError(f"{self.where(row)} cannot be read: {brief(error)}") from error
        return self._read(row, raw)

    def arrays(self, row: int) -> Arrays:
        """One item as it goes into a batch."""
        return _copied(self.reader.padded(self.item(row).tensors))

    def trial(self, key: bytes) -> list[bytes | None]:
        """Digests of the first items and of some all over the Dataset, when they are read under this key."""
        if holds_a_generator(self.dataset):
            raise DptrainError(OWN_GENERATOR)
        count = len(self.dataset)
        rows = {*range(min(count, FIRST_ITEMS)), *range(count - 1, 0, -max(1, count // FIRST_ITEMS))}
        draws = [Draw(row, key, row) for row in sorted(rows)]
        fetched = each_alone(self.arrays, draws)
        return [None if isinstance(item, Exception) else digest(item.values()) for item in fetched]

    def block(self, wanted: Wanted) -> Block:
        """Read and check the items."""
        with generators_restored():
            seed_generators(Keystream(wanted.key, "scan"), _CPU)
            generators = GeneratorStates()
            facts, tensors, padded = self._as_columns(wanted.rows) or self._one_by_one(wanted.rows)
            facts.random = bool(generators.moved())
        facts.keys = _keys(tensors, facts.labels)
        if TARGET in padded:
            facts.labels = _distinct(padded[TARGET])
        values = {name: _joined(of_each) for name, of_each in padded.items()}
        facts.size = sum(flat.nbytes for flat in values.values())
        facts.lengths.update((name, _lengths(each)) for name, each in padded.items() if each[0].ndim)
        if not all(np.isfinite(flat).all() for flat in values.values() if flat.dtype.kind in "fc"):
            for row, *parts in zip(wanted.rows, *tensors.values(), strict=True):
                if not all(np.isfinite(part).all() for part in parts):
                    facts.not_finite.append(row)
        return Block(facts, values if wanted.with_values else {})

    @cached_property
    def paths(self) -> list[str]:
        """Those of the parts of item 0."""
        return list(self.item(0).paths)

    def _as_columns(self, rows: range) -> tuple[Facts, dict[str, _OfEach], dict[str, _OfEach]] | None:
        """As `_one_by_one`, if the Dataset holds tensors already and nothing is wrong with them."""
        columns = whole_columns.tensors(self.dataset, rows)
        if columns is None or self.reader.varying_names:
            return None
        self._checked(rows[0], self.item(rows[0]))  # the others have its parts, types and shapes
        with suppress(ValueError):
            stacked, labels, people = self.reader.read_columns(columns)
            tensors: dict[str, _OfEach] = {name: tensor.numpy() for name, tensor in stacked.items()}
            return Facts(labels=labels, people=people), tensors, tensors
        return None

    def _one_by_one(self, rows: range) -> tuple[Facts, dict[str, _OfEach], dict[str, _OfEach]]:
        """The facts that take no tensors to tell, and by name the tensors before and after any padding."""
        facts = Facts()
        tensors = defaultdict(list)
        padded = defaultdict(list)
        raws = whole_columns.items(self.dataset, rows)
        for at, row in enumerate(rows):
            item = self._checked(row, self.item(row) if raws is None else self._read(row, raws[at]))
            if facts.reordered is None and list(item.paths) != self.paths:
                facts.reordered = row
            for path in item.unlike_the_mask:
                facts.unlike_the_mask[path].append(row)
            facts.labels.append(item.label)
            facts.people.append(item.person)
            for name, value in item.scalars.items():
                facts.scalars[name].append(value)
            arrays = _copied(item.tensors)
            for name, array in arrays.items():
                tensors[name].append(array)
            for name, tensor in self.reader.padded(item.tensors).items():
                padded[name].append(arrays[name] if tensor is item.tensors.get(name) else tensor.numpy())
        return facts, dict(tensors), dict(padded)

    def _read(self, row: int, raw: Any) -> Item:
        try:
            return self.reader.read(raw)
        except Exception as error:  # a part may be lazy, as an image is, and fail only now
            cause = str(error) if type(error) is ValueError else brief(error)
            raise DptrainError(f"{self.where(row)} is not like the first training item: {cause}") from error

    def _checked(self, row: int, item: Item) -> Item:
        if differing := item.paths ^ set(self.paths):
            raise DptrainError(f"{self.where(row)} is unlike item 0: only one has the part {min(differing)}")
        for spec in self.reader.structure.specs:
            if spec.name in item.tensors:
                self._check_form(item.tensors[spec.name], spec, row)
        return item

    def _check_form(self, tensor: Tensor, spec: Spec, row: int) -> None:
        """Only the length of the first axis may differ between items."""
        if dtype_of(tensor) != spec.dtype:
            advice = "Give every item the same type."
        elif tensor.ndim != len(spec.shape) or list(tensor.shape[1:]) != spec.shape[1:]:
            advice = "Only the first axis may differ: pad or resize them alike."
        else:
            return
        shape = str(spec.shape).replace("None", "any")
        raise DptrainError(
            f"{self.where(row)} is {dtype_of(tensor)} {list(tensor.shape)} in its part {spec.path}, where "
            f"{spec.dtype} {shape} is expected.\n{advice}"
        )


def digest(arrays: Iterable[np.ndarray]) -> bytes:
    """Stands for the arrays' values."""
    return hashlib.blake2b(b"".join([array.tobytes() for array in arrays]), digest_size=DIGEST_BYTES).digest()


def _copied(tensors: Batch) -> Arrays:
    """A Dataset may write each item into the memory of the one before."""
    return {name: tensor.numpy().copy() for name, tensor in tensors.items()}


def _keys(tensors: dict[str, _OfEach], labels: list[Any]) -> list[bytes]:
    """Stands for each item's content. Saved runs depend on it, since it decides their split."""
    inputs = [tensors[name] for name in sorted(tensors) if name != TARGET]
    if TARGET in tensors:
        of_labels = [
            digest([target]) if target.size > _LONGEST_LABEL_AS_TEXT else repr(target.tolist()).encode()
            for target in tensors[TARGET]
        ]
    else:
        of_labels = [repr(label).encode() for label in labels]
    return [digest(parts) + of_label for of_label, *parts in zip(of_labels, *inputs, strict=True)]


def _distinct(targets: _OfEach) -> list[Any]:
    if targets[0].dtype.kind in "fc":
        return [None] * len(targets)
    if not targets[0].ndim:
        return list(np.array(targets)[:, None])
    return [np.unique(target) for target in targets]


def _joined(of_each: _OfEach) -> np.ndarray:
    return of_each.ravel() if isinstance(of_each, np.ndarray) else np.concatenate(of_each, axis=None)


def _lengths(of_each: _OfEach) -> list[int]:
    return [of_each.shape[1]] * len(of_each) if isinstance(of_each, np.ndarray) else list(map(len, of_each))
