"""Reading a user's Dataset from end to end, so that no bad item stops a run that has spent budget."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dptrain.data.items.item_tensors import Item, ItemReader
from dptrain.data.rows import LENGTH, TARGET, Batch, Column, FetchedRows, Ragged, Rows, Stored
from dptrain.data.structure import Spec, dtype_of
from dptrain.errors import DptrainError, brief
from dptrain.findings import Finding
from dptrain.findings.about_rows import NotFiniteItems
from dptrain.observer import Progress
from dptrain.privacy.randomness import (
    GeneratorStates,
    Keystream,
    SecretGenerators,
    forked_generators,
    generators_restored,
    new_key,
)

_CPU = torch.device("cpu")
_ITEMS_READ_TWICE = 16
_DIGEST_BYTES = 16
_LONGEST_LABEL_AS_TEXT = 1024  # in the key by which an item is held out; a longer one enters as a digest


@dataclass
class Scan:
    """What one reading of a Dataset found."""

    dataset: Any
    title: str
    reader: ItemReader
    random: bool = False  # whether reading an item draws random numbers
    labels: list[Any] = field(default_factory=list)  # of a label that is kept, its distinct whole numbers
    people: list[Any] = field(default_factory=list)
    scalars: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))  # as in Item
    keys: list[bytes] = field(default_factory=list)  # of each item's content, for the held-out split
    lengths: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))  # after any padding
    # Each tensor's values, item after item; None if the items are random or too large to keep.
    kept: dict[str, bytearray] | None = field(default_factory=lambda: defaultdict(bytearray))
    not_finite: list[int] = field(default_factory=list)  # the items that hold NaN or an infinity
    # By path, the items in which a part is as long as the attention mask and is not padded like it.
    unlike_the_mask: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    reordered: int | None = None  # the first item whose keys are in another order than those of item 0

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def input_keys(self) -> list[bytes]:
        """The part of each of `keys` that stands for the item's inputs."""
        return [key[:_DIGEST_BYTES] for key in self.keys]

    @property
    def findings(self) -> list[Finding]:
        """What the user should hear about the items, if they are to be trained on."""
        findings = list(self.reader.findings)
        if self.not_finite:
            findings.append(NotFiniteItems(self.where(self.not_finite[0]), len(self.not_finite)))
        return findings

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
        except Exception as error:  # a part may be lazy, as an image is, and fail only now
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
        lengths = {name: torch.tensor(values) for name, values in self.lengths.items()}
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
            return FetchedRows(
                columns, fetch=lambda row: self._fetch(int(chosen[row])), count=len(chosen), **shared
            )
        for spec in (*specs, Spec(LENGTH, "", [], "int64")):
            if spec.name not in self.kept:
                continue
            values = torch.frombuffer(self.kept[spec.name], dtype=getattr(torch, spec.dtype))
            # Items that are not chosen may differ in length even where the chosen ones do not.
            ragged = None in spec.shape or self.first_unlike(spec) is not None
            if ragged:
                positions = values.view(-1, *filter(None, spec.shape[1:]))
                item_lengths = lengths[spec.name]
                starts = item_lengths.cumsum(0) - item_lengths
                columns[spec.name] = Ragged(Stored(positions), starts[numbers], item_lengths[numbers])
            else:
                values = values.view(-1, *filter(None, spec.shape))
                columns[spec.name] = Stored(values if len(chosen) == len(self) else values[numbers])
        return Rows(columns, **shared)

    def repeats(self) -> bool:
        """Whether a second reading gives every item the same content, as where each seeds its own draws."""
        with generators_restored():
            return all(_key(self.item(row)) == key for row, key in enumerate(self.keys))

    def _fetch(self, row: int) -> Batch:
        with forked_generators(_CPU):
            return self.reader.padded(self.item(row).tensors)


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
    items = Scan(dataset, title, reader)
    # A label that is drawn at random here is kept for the whole run. The draws are secret, because under a
    # known seed one inserted item would change the labels of all the items after it.
    with SecretGenerators(Keystream(new_key(), "scan"), _CPU).in_use():
        generators = GeneratorStates()
        _read_some_twice(items)
        if items.random:
            items.kept = None
        _read_all(items, memory_gb * 1e9, progress)
        if generators.moved():  # some item is random, though perhaps none of the first
            items.random = True
            items.kept = None
    return items


def _read_some_twice(items: Scan) -> None:
    """This finds items that are random by a generator of their own, and labels that follow a random input."""
    for row in range(min(len(items.dataset), _ITEMS_READ_TWICE)):
        once = items.item(row)
        again = items.item(row)
        if _digest(once.tensors) != _digest(again.tensors):
            items.random = True
            if repr(once.label) != repr(again.label):
                raise DptrainError(
                    f"{items.where(row)}: its input and its label are both random, and this objective reads "
                    "each label once.\nUnder a loss of your own, the two are fetched together."
                )


def _read_all(items: Scan, room: float, progress: Progress) -> None:
    """`room` is the number of bytes that may be kept."""
    reader = items.reader
    paths = items.item(0).paths
    count = len(items.dataset)
    for row in progress(range(count), "Reading the dataset", count):
        item = items.item(row)
        if differing := item.paths ^ paths:
            raise DptrainError(f"{items.where(row)} is unlike item 0: only one has the part {min(differing)}")
        if items.reordered is None and list(item.paths) != list(paths):
            items.reordered = row
        for path in item.unlike_the_mask:
            items.unlike_the_mask[path].append(row)
        for spec in reader.structure.specs:
            _check_form(item.tensors.get(spec.name), spec, items, row)
        tensors = reader.padded(item.tensors)
        items.labels.append(_distinct(tensors[TARGET]) if TARGET in tensors else item.label)
        items.people.append(item.person)
        for name, value in item.scalars.items():
            items.scalars[name].append(value)
        items.keys.append(_key(item))
        if not all(np.isfinite(tensor.numpy()).all() for tensor in item.tensors.values()):
            items.not_finite.append(row)
        room -= sum(tensor.nbytes for tensor in tensors.values())
        if room < 0:
            items.kept = None
        for name, tensor in tensors.items():
            if tensor.ndim:
                items.lengths[name].append(len(tensor))
            if items.kept is not None:
                items.kept[name] += tensor.numpy().tobytes()


def _check_form(tensor: Tensor | None, spec: Spec, items: Scan, row: int) -> None:
    """Only the length of the first axis may differ between items."""
    if tensor is None:
        return
    if dtype_of(tensor) != spec.dtype:
        advice = "Give every item the same type."
    elif tensor.ndim != len(spec.shape) or list(tensor.shape[1:]) != spec.shape[1:]:
        advice = "Only the first axis may differ: pad or resize them alike."
    else:
        return
    shape = str(spec.shape).replace("None", "any")
    raise DptrainError(
        f"{items.where(row)} is {dtype_of(tensor)} {list(tensor.shape)} in its part {spec.path}, where "
        f"{spec.dtype} {shape} is expected.\n{advice}"
    )


def _distinct(target: Tensor) -> np.ndarray | None:
    return None if target.is_floating_point() or target.is_complex() else np.unique(target.numpy())


def _key(item: Item) -> bytes:
    """Stands for the item's content. Saved runs depend on it, since it decides their split."""
    inputs = dict(item.tensors)
    target = inputs.pop(TARGET, None)
    if target is not None and target.numel() > _LONGEST_LABEL_AS_TEXT:
        return _digest(inputs) + _digest({TARGET: target})
    return _digest(inputs) + repr(item.label if target is None else target.tolist()).encode()


def _digest(tensors: Batch) -> bytes:
    values = b"".join(tensors[name].numpy().tobytes() for name in sorted(tensors))
    return hashlib.blake2b(values, digest_size=_DIGEST_BYTES).digest()
