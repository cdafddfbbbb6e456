"""How much a file may hold once it is unpacked. The limits grow with its size on disk.

A small file can stand for a table that fills the memory: by compression, by a dictionary of repeated values,
or by a row's number. Real tables shrink far less than these limits allow, and plain text never reaches them.
"""

from dataclasses import dataclass
from pathlib import Path

from dptrain.errors import DptrainError

# A file may hold this much for each STEP of its size, and a smaller one as much as a file of one STEP.
STEP = 5_000_000  # bytes
MOST_BYTES = 250_000_000
MOST_ROWS = 10_000_000
MOST_CELLS = 50_000_000
MOST_TAGS = 15_000_000  # in the XML of a workbook


@dataclass
class Allowance:
    """Counts what is found in one file or folder, and refuses it as soon as that is past a limit."""

    path: Path
    stored: int  # bytes on disk
    size: int = 0  # bytes, once unpacked
    rows: int = 0
    cells: int = 0
    tags: int = 0

    @classmethod
    def of(cls, path: Path) -> "Allowance":
        """The allowance of one file, with nothing counted yet."""
        return cls(path, path.stat().st_size)

    def add(self, size: int = 0, rows: int = 0, cells: int = 0, tags: int = 0) -> None:
        """Count these too. A reader calls this before it takes the memory for them."""
        self.size += size
        self.rows += rows
        self.cells += cells
        self.tags += tags
        self.check(self.size, self.rows, self.cells, self.tags)

    def check(self, size: int = 0, rows: int = 0, cells: int = 0, tags: int = 0) -> None:
        """Refuse the file if it holds this much in all."""
        for count, most, what in (
            (size, MOST_BYTES, "bytes"),
            (rows, MOST_ROWS, "rows"),
            (cells, MOST_CELLS, "cells"),
            (tags, MOST_TAGS, "XML tags"),
        ):
            if count > self._scaled(most):
                raise DptrainError(
                    f"{self.path} unpacks to more than the limit of {self._scaled(most):,} {what} for its "
                    f"size, {self.stored:,} bytes.\n"
                    "If the table is meant to be so large, save it as plain CSV."
                )

    def most_rows(self, width: int, row_size: int) -> int:
        """How many rows the file may have, if each has `width` cells and `row_size` bytes."""
        return self._scaled(min(MOST_ROWS, MOST_CELLS // width + 1, MOST_BYTES // max(1, row_size) + 1))

    def _scaled(self, most: int) -> int:
        """One of the limits above, for a file of this size."""
        return most * max(self.stored, STEP) // STEP
