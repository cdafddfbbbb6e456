"""A scan: an image whose values need a window before they can be seen, such as 12-bit or signed ones."""

import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dptrain.errors import DptrainError

MAX_PIXELS = 80_000_000
MAX_SIDE = 65_535
MAX_BYTES = 512 * 2**20  # of a file
STRIP_PIXELS = 2**21  # converted at a time
_SAMPLED_SIDE = 128  # a scan's range is found from about this many rows and columns
_EXTREME_SHARE = 0.001  # of the pixels at each end, such as hot ones, which do not count towards the range
# Scanners fill the corners with a value such as -2000, -3024 or -32768, far below that of air.
_HIGHEST_FILLER = -2000
_LEAST_GAP_ABOVE_FILLER = 500


class Window(NamedTuple):
    """The values that become black and white."""

    low: float
    high: float

    @property
    def width(self) -> float:
        """The distance from black to white."""
        return self.high - self.low

    def shades(self, values: np.ndarray) -> np.ndarray:
        """float32 values on the scale from 0 to 255, not yet clipped or rounded."""
        return (values - np.float32(self.low)) * np.float32(255 / self.width)


@dataclass(frozen=True)
class Scan:
    """Its functions take the first row and the row past the last, and give float32 [rows, width, 1 or 3].

    Attributes:
        values: In the file's own units, with higher values brighter, and NaN where there is no picture.
        whole: Whether the file stores whole numbers.
        white: The highest value that the format can hold, if 0 is its lowest.
        own_shades: From 0 to 255, where the file's own tags say how it is to be shown.
    """

    width: int
    height: int
    values: Callable[[int, int], np.ndarray]
    whole: bool
    white: int | None = None
    own_shades: Callable[[int, int], np.ndarray] | None = None

    def value_range(self) -> Window:
        """The lowest and highest value, less any filler and a few extreme pixels. It may have no width."""
        row_step = max(1, self.height // _SAMPLED_SIDE)
        column_step = max(1, self.width // _SAMPLED_SIDE)
        samples = [
            self.values(top, bottom)[-top % row_step :: row_step, ::column_step].flatten()
            for top, bottom in strips(self.width, self.height)
        ]
        sample = np.concatenate(samples)
        sample = _without_filler(sample[np.isfinite(sample)])
        if not len(sample):
            return Window(0.0, 0.0)
        extremes = int(_EXTREME_SHARE * len(sample))
        sample.sort()
        if sample[extremes] == sample[-1 - extremes]:
            extremes = 0
        return Window(float(sample[extremes]), float(sample[-1 - extremes]))

    @property
    def full_window(self) -> Window | None:
        """The range that the format implies: from 0 to 1 for floats, and none for signed whole numbers."""
        if not self.whole:
            return Window(0.0, 1.0)
        return None if self.white is None else Window(0.0, self.white)

    def fills_its_format(self, own: Window) -> bool:
        """Whether the scan's `own` range shows that it was saved for its `full_window`."""
        full = self.full_window
        if full is None or own.low < full.low or own.high > full.high:
            return False
        return own.high > full.high / 4


def strips(width: int, height: int) -> Iterator[tuple[int, int]]:
    """The first row and the row past the last, of each strip in which an image is converted."""
    rows = max(1, STRIP_PIXELS // width)
    for top in range(0, height, rows):
        yield top, min(top + rows, height)


def as_bytes(shades: np.ndarray) -> np.ndarray:
    """The shades clipped and rounded to uint8. NaN is black."""
    return np.fmin(np.fmax(shades, 0), 255).round().astype(np.uint8)


def mirror_sum(bits: int, signed: bool, highest: float) -> int:
    """What a stored value and its opposite shade add up to, in a file whose lowest value is white."""
    if signed:
        return -1
    if bits == 16 and highest < 2**12:  # 12-bit scans are often saved without a word of their true depth
        bits = 12
    return 2**bits - 1


def check_bytes(path: Path) -> int:
    """The size of a file, which is refused if it is past the limit, or is a pipe or a device."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a plain file")
    if status.st_size > MAX_BYTES:
        raise DptrainError(f"{path} is past the limit of {MAX_BYTES >> 20} MB for an image file: shrink it")
    return status.st_size


def check_size(path: Path, width: int, height: int) -> None:
    """Refuse a picture past the limits."""
    if width * height > MAX_PIXELS:
        raise DptrainError(f"{path} is past the limit of {MAX_PIXELS:,} pixels: shrink it")
    if max(width, height) > MAX_SIDE:
        raise DptrainError(f"{path} is past the limit of {MAX_SIDE:,} pixels a side: shrink it")


def several_frames(path: Path, count: str) -> DptrainError:
    """The error for a volume or a film, of which one picture would be a small part."""
    return DptrainError(
        f"{path} has {count} frames, and a row is one picture.\n"
        "Save each frame as a file of its own, with the person's id, or use dataset=arrays for volumes."
    )


def _without_filler(sample: np.ndarray) -> np.ndarray:
    if not len(sample) or sample.min() > _HIGHEST_FILLER:
        return sample
    others = sample[sample > sample.min()]
    if len(others) and float(others.min()) - float(sample.min()) > _LEAST_GAP_ABOVE_FILLER:
        return others
    return sample
