"""A first reading of a Dataset: the split needs its items' contents, and the survey their labels."""

from collections import defaultdict, deque
from collections.abc import Generator
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dptrain.data.fetching import Arrays, Fetcher, each_alone
from dptrain.data.items.item_blocks import DIGEST_BYTES, FIRST_ITEMS, Block, Facts, Items, Wanted, digest
from dptrain.data.items.item_tensors import ItemReader
from dptrain.data.items.listed_labels import listed_labels, source_keys
from dptrain.data.rows import LENGTH, TARGET, Column, FetchedRows, Ragged, Rows, Stored
from dptrain.data.structure import Spec
from dptrain.data.workers import Underway, Workers, as_in_a_worker
from dptrain.errors import DptrainError, brief
from dptrain.findings import Finding
from dptrain.findings.about_rows import NotFiniteItems
from dptrain.observer import Progress
from dptrain.privacy.randomness import Keystream, SecretGenerators, new_key

_CPU = torch.device("cpu")
_BLOCKS_AHEAD = 3  # for each worker
_SAMPLE = 128  # items, spread over the Dataset


@dataclass
class Scan(Facts):
    """What one reading of a Dataset found."""

    items: Items
    workers: int | None  # dataset.workers
    # The split follows the items' bits, so they must not depend on who reads them. Runs of the first reading
    # drew theirs from items that the training process had read with all its threads.
    with_all_threads: bool = False
    is_sampled: bool = False  # whether most items were not read, and `keys` are those of their sources
    # Each tensor's values, item after item; None if the items are random or too large to keep.
    kept: dict[str, bytearray] | None = field(default_factory=lambda: defaultdict(bytearray))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def dataset(self) -> Any:
        """The user's own object."""
        return self.items.dataset

    @property
    def title(self) -> str:
        """Names the Dataset, for messages."""
        return self.items.title

    @property
    def reader(self) -> ItemReader:
        """What turns its items into tensors."""
        return self.items.reader

    @property
    def input_keys(self) -> list[bytes]:
        """The part of each of `keys` that stands for the item's inputs."""
        return [key[:DIGEST_BYTES] for key in self.keys]

    @property
    def findings(self) -> list[Finding]:
        """What the user should hear about the items, if they are to be trained on."""
        findings = list(self.reader.findings)
        if self.not_finite:
            findings.append(NotFiniteItems(self.where(self.not_finite[0]), len(self.not_finite)))
        return findings

    def where(self, row: int) -> str:
        """Names an item, for messages."""
        return self.items.where(row)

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
            read = partial(each_alone, partial(_chosen_item, self.items, chosen))
            trial = partial(self.items.trial, new_key())
            fetcher = Fetcher(read, self.workers, self.size / len(self), trial)
            return FetchedRows(columns, fetch=fetcher, count=len(chosen), **shared)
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
        with closing(_blocks(self, with_values=False)) as blocks:
            keys = chain.from_iterable(block.facts.keys for block in blocks)
            return all(again == key for again, key in zip(keys, self.keys, strict=True))


def _chosen_item(items: Items, chosen: np.ndarray, row: int) -> Arrays:
    return items.arrays(int(chosen[row]))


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


def scan(
    dataset: Any,
    title: str,
    reader: ItemReader,
    memory_gb: float,
    progress: Progress,
    workers: int | None = None,
    may_sample: bool = False,
    with_all_threads: bool = False,
) -> Scan:
    """Read and check every item, and keep the tensors if they are not random and fit in `memory_gb`.

    `may_sample` says that nothing needs the items' contents before a step does, that each is a unit, and that
    one which then fails only adds nothing. Then a sample will do, of random items whose labels are listed.
    """
    first_item(dataset, title)
    found = Scan(Items(dataset, title, reader), workers, with_all_threads)
    with SecretGenerators(Keystream(new_key(), "scan"), _CPU).in_use():
        found.random = _differ_when_read_twice(found.items)
    if found.random:
        found.kept = None
        if may_sample and (facts := _from_a_sample(found.items)) is not None:
            found.extend(facts)
            found.is_sampled = True
            return found
    with closing(_blocks(found, with_values=True)) as blocks:
        # The bar counts items, so each block stands for as many entries as it has.
        entries = chain.from_iterable([block, *[None] * (len(block.facts.keys) - 1)] for block in blocks)
        for facts, values in filter(None, progress(entries, "Reading the dataset", len(dataset))):
            found.extend(facts)
            if found.random or found.size > memory_gb * 1e9:  # a later item may be the first random one
                found.kept = None
            if found.kept is not None:
                for name, flat in values.items():
                    found.kept[name] += flat.data
    return found


def _from_a_sample(items: Items) -> Facts | None:
    """What reading all the items would find, apart from their contents and their faults, if that is known.

    The sample must agree with item 0 in its shapes, which the run saves. It has all the first items, of which
    two neighbouring Datasets share some, so those cannot both pass with different shapes.
    """
    count = len(items.dataset)
    labels = listed_labels(items.dataset) if count > 2 * _SAMPLE else None
    keys = None if labels is None else source_keys(items.dataset, labels)
    if labels is None or keys is None:
        return None
    sample = Facts()
    for rows in (range(FIRST_ITEMS), range(FIRST_ITEMS, count, count // _SAMPLE)):
        sample.extend(items.block(Wanted(rows, new_key(), with_values=False)).facts)
    if any(len(set(lengths)) > 1 for lengths in sample.lengths.values()):
        return None
    is_kept = any(spec.name == TARGET for spec in items.reader.structure.specs)
    return Facts(
        labels=list(labels[:, None]) if is_kept else labels.tolist(),
        people=[None] * count,
        keys=keys,
        lengths={name: lengths[:1] * count for name, lengths in sample.lengths.items()},
        size=sample.size * count // len(sample.keys),
        not_finite=sample.not_finite,
    )


def _differ_when_read_twice(items: Items) -> bool:
    """This finds items that are random by a generator of their own, and labels that follow a random input."""
    random = False
    for row in range(min(len(items.dataset), FIRST_ITEMS)):
        once, again = (_digest_and_label(items, row) for _ in range(2))
        if once[0] != again[0]:
            random = True
            if once[1] != again[1]:
                raise DptrainError(
                    f"{items.where(row)}: its input and its label are both random, and this objective reads "
                    "each label once.\nUnder a loss of your own, the two are fetched together."
                )
    return random


def _digest_and_label(items: Items, row: int) -> tuple[bytes, str]:
    item = items.item(row)
    return digest(tensor.numpy() for tensor in item.tensors.values()), repr(item.label)


def _blocks(found: Scan, with_values: bool) -> Generator[Block, None, None]:
    """All the items in their order. The first one that is wrong raises its error, whoever read it.

    A label that is drawn at random here is kept for the whole run. The draws are secret, because under a
    known seed one inserted item would change the labels of all the items after it.
    """
    items = found.items
    count = len(items.dataset)
    wanted_workers = 0 if found.with_all_threads else found.workers
    workers = Workers(items.block, wanted_workers, partial(items.trial, new_key()))
    underway: deque[tuple[Wanted, Underway[Block]]] = deque()
    start = 0
    try:
        workers.insist()
        while start < count or underway:
            most = _BLOCKS_AHEAD * workers.count if start < count and workers.are_ready() else 1
            while start < count and len(underway) < most:
                rows = range(start, min(start + workers.block_size, count))
                wanted = Wanted(rows, new_key(), with_values and found.kept is not None)
                underway.append((wanted, workers.begin(wanted, len(rows))))
                start = rows.stop
            wanted, begun = underway.popleft()
            block = begun.result
            if block is None:
                with (
                    workers.here(len(wanted.rows)),
                    nullcontext() if found.with_all_threads else as_in_a_worker(),
                ):
                    block = items.block(wanted)
            yield block
    finally:
        workers.stop()
