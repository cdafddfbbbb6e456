"""Reading a user's Dataset from end to end, so that no bad item stops a run that has spent budget."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dptrain.data.readers.items import Item, ItemReader, dtype_of
from dptrain.data.rows import LENGTH, TARGET, Batch, Column, FetchedRows, Ragged, Rows, Stored
from dptrain.data.structure import Spec
from dptrain.errors import DptrainError, brief
from dptrain.observer import Progress

_ITEMS_READ_TWICE = 16  # to find out whether they are random
_LONGEST_LABEL_AS_TEXT = 1024  # in the key by which an item is held out; a longer one enters as a digest


@dataclass
class Scan:
    """What one reading of a Dataset found."""

    dataset: Any
    title: str
    reader: ItemReader
    random: bool = False  # whether an item differs from one reading to the next
    labels: list[Any] = field(default_factory=list)  # of a label that is kept, its distinct whole numbers
    people: list[Any] = field(default_factory=list)
    keys: list[bytes] = field(default_factory=list)  # of each item's content, for the held-out split
    lengths: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))  # after any padding
    # Each tensor's values, item after item; None if the items are random or too large to keep.
    kept: dict[str, bytearray] | None = field(default_factory=lambda: defaultdict(bytearray))

    def __len__(self) -> int:
        return len(self.keys)

    def where(self, row: int) -> str:
        """Names an item, for messages."""
        return f"{self.title}, item {row}"

    def item(self, row: int) -> Item:
        """Read one item. Anything wrong with it becomes a message that names it."""
        try:
            raw = self.dataset[row]
        except Exception as error:  # the user's own code
            raise DptrainError(f"{self.where(row)} cannot be read: {brief(error)}") from error
        try:
            return self.reader.read(raw)
        except (ValueError, TypeError, RuntimeError) as error:
            cause = str(error) if type(error) is ValueError else brief(error)
            raise DptrainError(f"{self.where(row)} is not like the first training item: {cause}") from error

    def first_unlike(self, spec: Spec) -> int | None:
        """The first item in which that tensor has another length than `spec` says."""
        lengths = self.lengths.get(spec.name, [])
        return next((row for row, length in enumerate(lengths) if length != spec.shape[0]), None)

    def rows(
        self, specs: list[Spec], chosen: np.ndarray, targets: Tensor | None, users: Tensor | None = None
    ) -> Rows:
        """The `chosen` items as rows. `targets`, if any, are those of all the items."""
        numbers = torch.from_numpy(chosen)
        lengths = {name: torch.tensor(each) for name, each in self.lengths.items()}
        varying = [
            lengths[spec.name][numbers] for spec in specs if None in spec.shape and spec.name in lengths
        ]
        columns: dict[str, Column] = {} if targets is None else {TARGET: Stored(targets[numbers])}
        shared: dict[str, Any] = {
            "users": users,
            "lengths": torch.stack(varying, 1) if varying else None,
            "where": lambda row: self.where(int(chosen[row])),
        }
        if self.kept is None:
            fetch = lambda row: self.reader.padded(self.item(int(chosen[row])).tensors)  # noqa: E731
            return FetchedRows(columns, fetch=fetch, count=len(chosen), **shared)
        for spec in (*specs, Spec(LENGTH, "", [], "int64")):
            if spec.name not in self.kept:
                continue
            values = torch.frombuffer(self.kept[spec.name], dtype=getattr(torch, spec.dtype))
            values = values.view(-1, *filter(None, spec.shape))  # a row each, or a position each
            if None in spec.shape:
                each = lengths[spec.name]
                columns[spec.name] = Ragged(Stored(values), (each.cumsum(0) - each)[numbers], each[numbers])
            else:
                columns[spec.name] = Stored(values if len(chosen) == len(self) else values[numbers])
        return Rows(columns, **shared)


def first_item(dataset: Any, title: str) -> Any:
    """Item 0 of what must be a Dataset that can be sampled."""
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise DptrainError(
            f"{title} is a {type(dataset).__name__}; sampling needs a Dataset with __len__ and __getitem__"
        )
    if not len(dataset):
        raise DptrainError(f"{title} is empty")
    try:
        return dataset[0]
    except Exception as error:  # the user's own code
        raise DptrainError(f"{title}, item 0 cannot be read: {brief(error)}") from error


def scan(dataset: Any, title: str, reader: ItemReader, memory_gb: float, progress: Progress) -> Scan:
    """Read and check every item, and keep the tensors if they are not random and fit in `memory_gb`."""
    first_item(dataset, title)
    found = Scan(dataset, title, reader)
    paths = found.item(0).paths
    found.random = any(
        _digest(found.item(row).tensors) != _digest(found.item(row).tensors)
        for row in range(min(len(dataset), _ITEMS_READ_TWICE))
    )
    room = -1.0 if found.random else memory_gb * 1e9
    for row in progress(range(len(dataset)), "Reading the dataset", len(dataset)):
        item = found.item(row)
        if differing := item.paths ^ paths:
            raise DptrainError(f"{found.where(row)} is unlike item 0: only one has the part {min(differing)}")
        for spec in reader.structure.specs:
            _check_form(item.tensors.get(spec.name), spec, found, row)
        _note_label_and_key(found, item)
        tensors = reader.padded(item.tensors)
        room -= sum(tensor.nbytes for tensor in tensors.values())
        found.kept = None if room < 0 else found.kept
        for name, tensor in tensors.items():
            if tensor.ndim:
                found.lengths[name].append(len(tensor))
            if found.kept is not None:
                found.kept[name] += tensor.numpy().tobytes()
    return found


def _check_form(tensor: Tensor | None, spec: Spec, found: Scan, row: int) -> None:
    """Only the length of the first axis may differ between items."""
    if tensor is None:
        return
    if (dtype_of(tensor), tensor.ndim, list(tensor.shape[1:])) != (
        spec.dtype,
        len(spec.shape),
        spec.shape[1:],
    ):
        shape = str(spec.shape).replace("None", "any")
        raise DptrainError(
            f"{found.where(row)} is {dtype_of(tensor)} {list(tensor.shape)} in its part {spec.path}, where "
            f"{spec.dtype} {shape} is expected.\n"
            "Only the first axis may differ: convert, pad or resize them alike."
        )


def _note_label_and_key(found: Scan, item: Item) -> None:
    inputs = dict(item.tensors)
    target = inputs.pop(TARGET, None)
    if target is None:
        label, as_key = item.label, repr(item.label).encode()
    else:
        label = None if target.is_floating_point() or target.is_complex() else np.unique(target.numpy())
        short = target.numel() <= _LONGEST_LABEL_AS_TEXT
        as_key = repr(target.tolist()).encode() if short else _digest({TARGET: target})
    found.labels.append(label)
    found.people.append(item.person)
    found.keys.append(_digest(inputs) + as_key)  # saved runs depend on this key: it decides their split


def _digest(tensors: Batch) -> bytes:
    values = b"".join(tensors[name].numpy().tobytes() for name in sorted(tensors))
    return hashlib.blake2b(values, digest_size=16).digest()
