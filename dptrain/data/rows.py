"""Rows, which hand out batches by index. A batch is named tensors with a leading row axis."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from dptrain.data.fetching import Arrays, Fetched, Fetcher, stacked
from dptrain.formats.grid import Grid
from dptrain.gradients.failures import Failures
from dptrain.privacy.transfer import send

if TYPE_CHECKING:  # Scoring rows does without the accountant, which is slow to import.
    from dptrain.privacy.step import Expect

Batch = dict[str, Tensor]
# The names of tensors in a batch.
INPUT = "input"  # a model's only input
TARGET = "target"
LENGTH = "length"  # a padded row's length before it was padded
# Says where a row is, such as "a.csv, line 7".
Where = Callable[[int], str]

_CPU = torch.device("cpu")
_ROWS_COMPARED = 64  # how many rows `fingerprint` reads as batches


class Origin(NamedTuple):
    """The table or manifest that some rows were read from, whose other columns can give them groups."""

    grid: Grid
    rows: np.ndarray  # int64: the grid's row for each of them


class Column(Protocol):
    """One tensor for each row.

    Each must depend on its own row and on the Encoding, and on nothing else. Clipping bounds a row's own
    gradient, so a row that changed another row's tensor would have an effect beyond that bound.
    """

    def __len__(self) -> int: ...

    def take(self, rows: Tensor) -> Tensor:
        """A new tensor [len(rows), ...] on any device, for row numbers held on the CPU."""

    def to(self, device: torch.device) -> "Column":
        """The same column, kept on `device` if it can be."""


@runtime_checkable
class Held(Column, Protocol):
    """A column whose rows lie one after another: in a tensor, or in a file of on_disk.py."""

    def runs(self, starts: Tensor, length: int) -> Tensor:
        """A new tensor [len(starts), length, ...], of the `length` rows from each of the `starts` on."""

    def blocks(self) -> Iterator[Tensor]:
        """All the rows as they are stored, in their order, in parts that fit in memory."""

    def to(self, device: torch.device) -> "Held":
        """The same column, kept on `device` if it can be."""


@dataclass(frozen=True)
class Stored:
    """A column held as one tensor. `expand` turns compactly stored rows, such as bytes, into model inputs."""

    values: Tensor
    expand: Callable[[Tensor], Tensor] | None = None
    device: torch.device | None = None  # that rows are sent to and expanded on, if `values` do not fit there

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Tensor) -> Tensor:
        """A new tensor [len(rows), ...]."""
        taken = self.values.index_select(0, send(rows, self.values.device))
        if self.device is not None:
            taken = send(taken, self.device)
        return self.expand(taken) if self.expand else taken

    def runs(self, starts: Tensor, length: int) -> Tensor:
        """A new tensor [len(starts), length, ...], of the `length` rows from each of the `starts` on."""
        places = starts[:, None] + torch.arange(length)
        return self.take(places.flatten()).unflatten(0, places.shape)

    def blocks(self) -> Iterator[Tensor]:
        """All the rows as they are stored."""
        yield self.values

    def to(self, device: torch.device) -> "Stored":
        """The column on `device`, unless it would take more than half of a GPU's free memory."""
        if self.values.is_cpu and self.values.nbytes > _free_bytes(device) / 2:
            return replace(self, device=device)
        return replace(self, values=self.values.to(device), device=None)


@dataclass(frozen=True)
class Ragged:
    """A column whose rows differ in length, laid end to end."""

    positions: Held  # [all the rows' positions, ...]
    starts: Tensor  # int64 [rows]: where each row begins among `positions`
    lengths: Tensor  # int64 [rows]

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, rows: Tensor) -> Tensor:
        """A new tensor [len(rows), length, ...], for rows that all have the same length."""
        (length,) = self.lengths[rows].unique().tolist()
        return self.positions.runs(self.starts[rows], length)

    def to(self, device: torch.device) -> "Ragged":
        """The same column, kept on `device` if it can be."""
        return replace(self, positions=self.positions.to(device))

    def only(self, rows: Tensor) -> "Ragged":
        """The column of these rows alone. It shares its positions with this one."""
        return Ragged(self.positions, self.starts[rows], self.lengths[rows])


@dataclass(frozen=True)
class Rows:
    """The training rows, the test rows, or the rows given to `predict`.

    Nothing is ever padded to fit a batch, since one long row would then change every other row's gradient.
    Rows of different lengths come in different batches.
    """

    columns: dict[str, Column]  # by their names in a batch
    users: Tensor | None = None  # int64 [rows] on the CPU: whose row it is, numbered from 0 without gaps
    lengths: Tensor | None = None  # int64 [rows, tensors whose length varies], if there are any
    where: Where | None = None
    device: torch.device = _CPU  # that batches are handed out on
    # Of test rows: int64 [rows, groupings] on the CPU, each row's place in the names of `Encoding.groups`.
    groups: Tensor | None = None
    origin: Origin | None = None  # of test rows and new ones, if they come from a table

    @staticmethod
    def of(inputs: Column, targets: Tensor | None = None, users: Tensor | None = None) -> "Rows":
        """Rows with one input of one shape."""
        columns = {INPUT: inputs}
        if targets is not None:
            columns[TARGET] = Stored(targets)
        return Rows(columns, users)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    @property
    def units(self) -> int:
        """The number of rows, or of people if the rows have ids."""
        return len(self) if self.users is None else int(self.users.max()) + 1

    @property
    def inputs(self) -> Column:
        """The only input, of rows that have just one."""
        return self.columns[INPUT]

    @property
    def targets(self) -> Tensor:
        """All the targets [rows, ...], where the objective made them from labels."""
        column = self.columns[TARGET]
        assert isinstance(column, Stored)
        return column.values

    def to(self, device: torch.device) -> Self:
        """The same rows, handing out their batches on `device`."""
        columns = {name: column.to(device) for name, column in self.columns.items()}
        return replace(self, columns=columns, device=device)

    @property
    def expect(self) -> "Expect | None":
        """What hears of a step's rows ahead of time, if they take long to fetch."""
        return getattr(self.columns.get(INPUT), "expect", None)

    def tolerating(self, failures: Failures) -> Self:
        """The same rows, whose `batches` leave out any that cannot be fetched. Stored rows never fail."""
        return self

    def drawn_once(self, rows: Tensor) -> tuple[Self, Tensor]:
        """Rows that give the same tensors each time, and the numbers that `rows` have among them.

        Stored rows are such already. Only FetchedRows can be random.
        """
        return self, rows

    def take(self, rows: Tensor) -> Batch:
        """One batch of the rows with these numbers, which must all have the same shape."""
        return {name: send(column.take(rows), self.device) for name, column in self.columns.items()}

    def batches(self, rows: Tensor) -> Iterator[tuple[Tensor, Batch]]:
        """One batch for each shape among `rows`, with the rising positions in `rows` that it holds."""
        if self.lengths is None:
            yield torch.arange(len(rows)), self.take(rows)
            return
        for places in _by_shape(self.lengths[rows]):
            yield places, self.take(rows[places])

    def in_chunks(self, most: int, at_length: int | None = None) -> Iterator[tuple[Tensor, Batch]]:
        """All the rows, as batches with their row numbers.

        A batch has `most` rows at most, and fewer in proportion if they are longer than `at_length`.
        """
        for rows in self.chunks(most, at_length):
            for places, batch in self.batches(rows):
                yield rows[places], batch

    def chunks(self, most: int, at_length: int | None, among: Tensor | None = None) -> Iterator[Tensor]:
        """The row numbers of each batch of `in_chunks`; with `among`, of those rows alone."""
        rows = torch.arange(len(self)) if among is None else among
        if self.lengths is None:
            yield from rows.split(max(1, most))
            return
        for places in _by_shape(self.lengths[rows]):
            group = rows[places]
            times_longer = 1.0
            if at_length is not None:
                times_longer = max(1.0, int(self.lengths[group[0]].max()) / at_length)
            yield from group.split(max(1, int(most / times_longer)))

    def fingerprint(self) -> bytes:
        """A digest of the rows in their order, by which ranks check that they agree. It is never saved.

        It covers every stored tensor, and a few rows that are read as batches. Those are read twice, and are
        left out if the readings differ, since random rows would differ between the ranks too.
        """
        parts: list[Iterable[Tensor | None]] = [[self.users, self.lengths]]
        for column in self.columns.values():
            held = column.positions if isinstance(column, Ragged) else column
            if isinstance(held, Held):
                parts.append(held.blocks())
        of_stored = _digest(chain.from_iterable(parts))
        first_reading = self._digest_of_sample()
        if self._digest_of_sample() != first_reading:
            return of_stored
        return of_stored + first_reading

    def _digest_of_sample(self) -> bytes:
        sample = torch.linspace(0, len(self) - 1, _ROWS_COMPARED).long()
        return _digest([tensor for _, batch in self.batches(sample) for tensor in batch.values()])


@dataclass(frozen=True)
class FetchedRows(Rows):
    """Rows that are asked of a Dataset for each batch, because they are random or too large to keep.

    `columns` holds only the targets that were made from labels. `lengths` is what the first reading found,
    which a random row need not keep to.
    """

    # Gives a new draw of each row: its arrays without a row axis, or its error.
    fetch: Callable[[list[int]], list[Fetched]] = field(kw_only=True)
    count: int = field(kw_only=True)
    failures: Failures | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return self.count

    @property
    def inputs(self) -> Column:
        """The only input, of rows that have just one."""
        return _FetchedInputs(self)

    @property
    def expect(self) -> "Expect | None":
        """What hears of a step's rows ahead of time."""
        return self.fetch.expect if isinstance(self.fetch, Fetcher) else None

    def tolerating(self, failures: Failures) -> Self:
        """The same rows, whose `batches` leave out any that cannot be fetched."""
        return replace(self, failures=failures)

    def drawn_once(self, rows: Tensor) -> tuple[Self, Tensor]:
        """Rows that keep what was fetched for each of `rows`, or its error, and their numbers there.

        A row that is in `rows` several times is fetched for each, so a random one has as many draws.
        """
        wanted = rows.flatten()
        kept: dict[int, Fetched] = {}

        def fetch(places: list[int]) -> list[Fetched]:
            if new := [place for place in dict.fromkeys(places) if place not in kept]:
                kept.update(zip(new, self.fetch(wanted[new].tolist()), strict=True))
            return [kept[place] for place in places]

        columns: dict[str, Column] = {
            name: Stored(column.take(wanted)) for name, column in self.columns.items()
        }
        drawn = replace(
            self, columns=columns, fetch=fetch, count=len(wanted), users=None, lengths=None, groups=None
        )
        return drawn, torch.arange(len(wanted)).view(rows.shape)

    def take(self, rows: Tensor) -> Batch:
        """One batch of the rows with these numbers, which must all have the same shape."""
        ((_, batch),) = self.batches(rows)
        return batch

    def batches(self, rows: Tensor) -> Iterator[tuple[Tensor, Batch]]:
        """One batch for each shape among `rows`, with the rising positions in `rows` that it holds."""
        by_shape: dict[object, dict[int, Arrays]] = defaultdict(dict)
        for place, item in enumerate(self.fetch(rows.tolist())):
            if not isinstance(item, Exception):
                by_shape[tuple(array.shape for array in item.values())][place] = item
            elif self.failures is None:
                raise item
            else:
                self.failures.add(item)
        for items in by_shape.values():
            places = list(items)
            fetched = stacked(list(items.values()))
            batch = {name: send(tensor, self.device) for name, tensor in fetched.items()}
            yield torch.tensor(places), batch | super().take(rows[places])


@dataclass(frozen=True)
class _FetchedInputs:
    """The only input of FetchedRows, as a Column."""

    rows: FetchedRows

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Tensor) -> Tensor:
        return self.rows.take(rows)[INPUT]

    def to(self, device: torch.device) -> "_FetchedInputs":
        return self


def _by_shape(lengths: Tensor) -> list[Tensor]:
    """The rising positions of the rows of each shape, for lengths [rows, tensors whose length varies]."""
    values = lengths.numpy()
    order = np.lexsort(values.T[::-1])  # torch's `unique` would compare the rows one pair at a time
    ordered = values[order]
    changes = np.flatnonzero((ordered[1:] != ordered[:-1]).any(1)) + 1
    return list(torch.from_numpy(order).tensor_split(changes.tolist())) if len(order) else []


def _free_bytes(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()
    return math.inf


def _digest(tensors: Iterable[Tensor | None]) -> bytes:
    digest = hashlib.sha256()
    for tensor in tensors:
        if tensor is not None:
            digest.update(tensor.cpu().contiguous().numpy().data)
    return digest.digest()
