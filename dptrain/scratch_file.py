"""A temporary file for what does not fit in memory.

It holds private rows. So it is readable by its owner alone, and the system removes it however the process
ends: it has no name, or on Windows is marked for deletion.
"""

import mmap
import os
import tempfile
import weakref
from functools import partial

import numpy as np

from dptrain.errors import DptrainError

CAN_READ_AT = hasattr(os, "pread")  # Windows cannot
_FOR_LARGE_FILES = "/var/tmp"  # on many systems /tmp is held in memory
# Each map holds a file descriptor, of which a Mac allows 256. Past this many, a reader gets a copy instead.
_MOST_MAPS = 64
_MAPS: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


class ScratchFile:
    """Bytes that are appended, and then mapped. The file lasts as long as this object or any of its maps."""

    def __init__(self) -> None:
        self.size = 0
        self._folder = _folder()
        try:
            self._file = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115 (closed below)
        except OSError as error:
            raise self._cannot_write(error) from error
        weakref.finalize(self, self._file.close)

    def append(self, data: memoryview) -> None:
        """Add these bytes at the end."""
        try:
            while len(data):
                written = self._file.write(data)
                self.size += written
                data = data[written:]
        except OSError as error:
            self._file.close()  # which frees the space at once
            raise self._cannot_write(error) from error

    def read_at(self, starts: np.ndarray, size: int) -> bytes:
        """The `size` bytes from each of the `starts` on, joined. It needs `CAN_READ_AT`."""
        return b"".join(map(partial(os.pread, self._file.fileno(), size), starts.tolist()))

    def mapped(self, start: int, size: int) -> memoryview:
        """The `size` bytes from `start` on, read-only.

        The pages that are touched count as the process's own, until the last reference to the view is gone.
        """
        skipped = start % mmap.ALLOCATIONGRANULARITY
        window = mmap.mmap(
            self._file.fileno(), skipped + size, access=mmap.ACCESS_READ, offset=start - skipped
        )
        view = memoryview(window)[skipped:]
        if len(_MAPS) >= _MOST_MAPS:
            return memoryview(bytes(view))
        _MAPS.add(window)
        return view

    def _cannot_write(self, error: OSError) -> DptrainError:
        return DptrainError(
            f"the rows are too many for memory, and cannot be written to {self._folder}: "
            f"{error.strerror or error}.\nSet the environment variable TMPDIR to a folder with more room."
        )


def _folder() -> str:
    """The folder for temporary files that the user named, or else one that is on a disk."""
    is_named = any(os.environ.get(name) for name in ("TMPDIR", "TEMP", "TMP"))
    if not is_named and os.access(_FOR_LARGE_FILES, os.W_OK | os.X_OK):
        return _FOR_LARGE_FILES
    return tempfile.gettempdir()
