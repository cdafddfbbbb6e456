"""Encoded rows that may not fit in memory. They are appended in blocks, and gathered by their numbers.

Their file is a ScratchFile, which only its owner can read. Each rank has its own.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dptrain.data.rows import Held, Ragged, Stored
from dptrain.privacy.transfer import send
from dptrain.scratch_file import CAN_READ_AT, ScratchFile

IN_MEMORY = 2**27  # the bytes up to which a store is an ordinary tensor
# The pages of a mapped file count as the process's own once they are touched, so only this many bytes are
# mapped at a time. That rules out Arrow's own maps, which cover a whole file and need its name.
_WINDOW = 2**26
_SPARSE = 16  # to map a page takes longer than to read a row, if fewer than one in this many are wanted
_CPU = torch.device("cpu")


class Store:
    """Collects rows of one shape and type, which the first block sets.

    They move to the disk once they take more than `in_memory` bytes.
    """

    def __init__(self, in_memory: float = IN_MEMORY) -> None:
        self._in_memory = in_memory
        self._buffer = bytearray()
        self._file: _File | None = None
        self._no_rows: Tensor | None = None  # has their shape and type
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def append(self, block: Tensor | np.ndarray) -> None:
        """Add a copy of the rows [rows, ...]."""
        if isinstance(block, np.ndarray):
            block = torch.from_numpy(np.require(block, requirements=["C", "W"]))
        if self._no_rows is None:
            self._no_rows = torch.empty(0, *block.shape[1:], dtype=block.dtype, device=_CPU)
        if (block.shape[1:], block.dtype) != (self._no_rows.shape[1:], self._no_rows.dtype):
            raise ValueError(f"a block of {block.dtype} {list(block.shape)} is unlike the first")
        self._count += len(block)
        if not block.numel():
            return
        if self._file is None and len(self._buffer) + block.nbytes > self._in_memory:
            self._file = _File()
            self._file.append(memoryview(self._buffer))
            self._buffer = bytearray()
        flat = block.detach().cpu().contiguous().as_strided((block.numel(),), (1,))
        as_bytes = flat.view(torch.uint8).numpy().data
        if self._file is None:
            self._buffer += as_bytes
        else:
            self._file.append(as_bytes)

    def column(self, expand: Callable[[Tensor], Tensor] | None = None) -> Held:
        """The rows as a Column, after which no more may be added. `expand` is as in Stored."""
        if self._no_rows is None:
            raise ValueError("the store needs a block, even an empty one, to know its rows' shape")
        shape = (self._count, *self._no_rows.shape[1:])
        if self._file is not None:
            return OnDisk(self._file, shape, self._no_rows.dtype, expand)
        if not self._buffer:
            return Stored(self._no_rows.new_empty(shape), expand)
        values = torch.from_numpy(np.frombuffer(self._buffer, np.uint8))  # NumPy forbids it to move
        return Stored(values.view(self._no_rows.dtype).view(shape), expand)


class RaggedStore:
    """Collects rows that differ in length. Their starts and lengths stay in memory, at 16 bytes a row."""

    def __init__(self, in_memory: float = IN_MEMORY) -> None:
        self._positions = Store(in_memory)
        self._lengths = Store(math.inf)

    def __len__(self) -> int:
        return len(self._lengths)

    def append(self, positions: Tensor | np.ndarray, lengths: Tensor | np.ndarray) -> None:
        """Add rows of these `lengths` [rows], which are laid end to end in `positions` [their sum, ...]."""
        if int(lengths.sum()) != len(positions):
            raise ValueError(f"the lengths do not add up to the {len(positions)} positions")
        self._positions.append(positions)
        self._lengths.append(torch.as_tensor(lengths, dtype=torch.int64, device=_CPU))

    def column(self, expand: Callable[[Tensor], Tensor] | None = None) -> Ragged:
        """The rows as a Column, after which no more may be added."""
        lengths = self._lengths.column()
        assert isinstance(lengths, Stored)
        starts = lengths.values.cumsum(0) - lengths.values
        return Ragged(self._positions.column(expand), starts, lengths.values)


class _File(ScratchFile):
    """The file of a store."""

    def pieces(self, rows: np.ndarray, row_bytes: int, length: int) -> np.ndarray:
        """uint8 [len(rows), length * row_bytes]: the `length` rows from each of these on."""
        piece = np.dtype((np.void, length * row_bytes))
        result = np.empty(len(rows), piece)
        windows = rows // max(1, _WINDOW // row_bytes)
        counts = np.bincount(windows)
        order = windows.astype(np.min_scalar_type(len(counts))).argsort(kind="stable")  # a radix sort
        for places in np.split(order, counts[counts > 0].cumsum()[:-1]):
            wanted = rows[places]
            first = int(wanted.min())
            spanned = int(wanted.max()) - first + length
            if len(wanted) * length * _SPARSE < spanned and CAN_READ_AT:
                result[places] = np.frombuffer(self.read_at(wanted * row_bytes, piece.itemsize), piece)
                continue
            window = self.mapped(first * row_bytes, spanned * row_bytes)
            from_each_row = np.ndarray(spanned - length + 1, piece, window, strides=(row_bytes,))
            result[places] = from_each_row[wanted - first]
            del from_each_row, window  # which unmaps it
        return result.view(np.uint8).reshape(len(rows), -1)


@dataclass(frozen=True)
class OnDisk:
    """A column in a file. It hands out the same tensors as a Stored one would."""

    file: _File
    shape: tuple[int, ...]  # of all the rows together
    dtype: torch.dtype
    expand: Callable[[Tensor], Tensor] | None = None
    device: torch.device = _CPU  # that rows are sent to, and expanded on

    def __len__(self) -> int:
        return self.shape[0]

    def take(self, rows: Tensor) -> Tensor:
        """A new tensor [len(rows), ...]."""
        return self._expanded(self._read(rows, 1))

    def runs(self, starts: Tensor, length: int) -> Tensor:
        """A new tensor [len(starts), length, ...], of the `length` rows from each of the `starts` on."""
        return self._expanded(self._read(starts, length)).unflatten(0, (len(starts), length))

    def blocks(self) -> Iterator[Tensor]:
        """All the rows as they are stored, in their order, a few at a time."""
        at_once = max(1, _WINDOW // 8 // self._row_bytes)
        for start in range(0, len(self), at_once):
            yield self._read(torch.tensor([start], device=_CPU), min(at_once, len(self) - start))

    def to(self, device: torch.device) -> "OnDisk":
        """The same column, handing out its rows on `device`. They stay on the disk."""
        return replace(self, device=device)

    @property
    def _row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def _read(self, starts: Tensor, length: int) -> Tensor:
        if not len(starts) * length:
            return torch.empty(0, *self.shape[1:], dtype=self.dtype, device=_CPU)
        numbers = starts.numpy().astype(np.int64, copy=False)
        if numbers.min() < 0 or numbers.max() + length > len(self):
            raise IndexError(f"a row number is outside the {len(self)} rows")
        pieces = self.file.pieces(numbers, self._row_bytes, length)
        return torch.from_numpy(pieces).view(self.dtype).view(-1, *self.shape[1:])

    def _expanded(self, stored: Tensor) -> Tensor:
        stored = send(stored, self.device)
        return self.expand(stored) if self.expand else stored
