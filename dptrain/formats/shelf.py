"""Where a table's arrays are kept between their uses: in memory while there is room, and then on disk.

An array on disk is mapped anew each time that it is read, and leaves the memory again when its reader lets go
of it. So work that takes one column at a time needs memory for one column, however wide the table is.
"""

import os
import threading
import weakref
from collections.abc import Iterator, Mapping
from typing import Generic, TypeVar

import numpy as np
import pyarrow as pa

from dptrain.allocator import return_freed_memory
from dptrain.scratch_file import ScratchFile

IN_MEMORY = 2**29  # the bytes that all the arrays together may take before the next goes to disk
# A column of several million rows needs the memory for the work on it. So while some array has more bytes
# than this, it is also all that the others get.
_LARGE = 2**25
_SMALLEST_ON_DISK = 2**12  # bytes; smaller arrays are not counted
_FILE_SIZE = 2**27  # bytes after which another file is begun. Each goes when its last array does.
_ALIGNMENT = 64  # bytes

Array = TypeVar("Array", np.ndarray, pa.Array)


class Shelved(Generic[Array]):
    """A NumPy or Arrow array, which must not be changed any more."""

    def __init__(self, array: Array) -> None:
        self._length: int = len(array)
        self._held: Array | None = None
        self._layout: tuple[np.dtype, tuple[int, ...]] | None = (
            (array.dtype, array.shape) if isinstance(array, np.ndarray) else None
        )
        size = array.nbytes
        if size < _SMALLEST_ON_DISK or _SHELF.takes_in_memory(self, size):
            self._held = _read_only(array)
        else:
            self._file, self._start, self._size = _SHELF.write(_as_bytes(array))

    def __len__(self) -> int:
        return self._length

    def read(self) -> Array:
        """The array, read-only. Whoever keeps it also keeps in memory the parts of it that were touched."""
        if self._held is not None:
            return self._held
        view = self._file.mapped(self._start, self._size)
        if self._layout is None:
            return pa.ipc.open_stream(pa.py_buffer(view)).read_next_batch().column(0)
        dtype, shape = self._layout
        return np.frombuffer(view, dtype).reshape(shape)


class ShelvedArrays(Mapping[int, np.ndarray]):
    """An array for each of some columns. Each is shelved as it is set, and read as it is asked for."""

    def __init__(self) -> None:
        self.shelved: dict[int, Shelved[np.ndarray]] = {}

    def __setitem__(self, column: int, array: np.ndarray) -> None:
        self.shelved[column] = Shelved(array)

    def __getitem__(self, column: int) -> np.ndarray:
        return self.shelved[column].read()

    def __iter__(self) -> Iterator[int]:
        return iter(self.shelved)

    def __len__(self) -> int:
        return len(self.shelved)


def give_back_freed_memory() -> None:
    """Arrow and NumPy each keep what they have freed, and neither can use what the other keeps."""
    pa.default_memory_pool().release_unused()
    return_freed_memory()


def _read_only(array: Array) -> Array:
    """So that a write fails on a small table as it would on a large one."""
    if isinstance(array, np.ndarray):
        array = array.view()
        array.flags.writeable = False
    return array


def _as_bytes(array: Array) -> list[memoryview]:
    """The array's bytes in a few parts, without a copy of them."""
    if isinstance(array, np.ndarray):
        return [np.ascontiguousarray(array).reshape(-1).view(np.uint8).data]
    batch = pa.record_batch([array], names=[""])
    parts = _Parts()
    with pa.ipc.new_stream(parts, batch.schema) as stream:
        stream.write_batch(batch)
    return parts


class _Parts(list[memoryview]):
    """A file for Arrow to write to."""

    closed = False

    def write(self, part: bytes) -> None:
        self.append(memoryview(part).cast("B"))


class _Shelf:
    """The memory and the file that this process's arrays share."""

    def __init__(self) -> None:
        self._in_memory = 0  # bytes
        self._large_arrays = 0
        self.start_anew()

    def start_anew(self) -> None:
        """Use another file from now on. A forked process must not append to its parent's."""
        self._lock = threading.RLock()  # an array may be freed while this is held
        self._file: weakref.ref[ScratchFile] | None = None

    def takes_in_memory(self, owner: object, size: int) -> bool:
        """Whether there is room for that many bytes. If so, they count for as long as `owner` lasts."""
        with self._lock:
            if size > _LARGE:
                self._count_while_it_lasts(owner, size=0, large_arrays=1)
            fits = self._in_memory + size <= (min(_LARGE, IN_MEMORY) if self._large_arrays else IN_MEMORY)
            if fits:
                self._count_while_it_lasts(owner, size, large_arrays=0)
        return fits

    def _count_while_it_lasts(self, owner: object, size: int, large_arrays: int) -> None:
        self._count(size, large_arrays)
        weakref.finalize(owner, self._count, -size, -large_arrays).atexit = False

    def _count(self, size: int, large_arrays: int) -> None:
        with self._lock:
            self._in_memory += size
            self._large_arrays += large_arrays

    def write(self, parts: list[memoryview]) -> tuple[ScratchFile, int, int]:
        """Put the bytes on disk. Returns their file, where they start in it, and how many they are."""
        with self._lock:
            file = self._file() if self._file else None
            if file is None or file.size >= _FILE_SIZE:
                give_back_freed_memory()
                file = ScratchFile()
            self._file = None  # A write that fails closes the file.
            start = file.size
            for part in parts:
                file.append(part)
            size = file.size - start
            file.append(memoryview(bytes(-size % _ALIGNMENT)))
            self._file = weakref.ref(file)
        return file, start, size


_SHELF = _Shelf()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_SHELF.start_anew)
