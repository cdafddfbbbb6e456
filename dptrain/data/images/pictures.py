"""The pictures of many files, decoded by several threads, as a Column of model inputs."""

import math
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dptrain.data.images.decoding_images import Decoded, Depth, View, decode
from dptrain.data.images.scans import Window
from dptrain.data.rows import Column, Stored
from dptrain.findings import Finding
from dptrain.findings.about_rows import ImagesStreamed, SeveralFrames
from dptrain.observer import Progress

# These are fixed, because estimating them from the images would cost privacy budget.
MEAN = 0.5
STD = 0.25
_BLOCK = 64  # images that one thread decodes at a time


class Frame(NamedTuple):
    """Where one picture is."""

    path: Path
    number: int = 0  # within its file


@dataclass(frozen=True)
class Streamed:
    """Images that are decoded again for each batch, because they do not fit in memory."""

    frames: list[Frame]
    view: View

    def __len__(self) -> int:
        return len(self.frames)

    def take(self, rows: Tensor) -> Tensor:
        """Normalised float32 [len(rows), *shape] on the CPU, decoded from the files."""
        pixels = np.empty((len(rows), *self.view.shape), np.uint8)
        blocks = _blocks([self.frames[row] for row in rows.tolist()], self.view)
        for at, decoded in enumerate(each for block in blocks for each in block):
            pixels[at] = decoded.pixels
        return _normalised(torch.from_numpy(pixels))

    def to(self, device: torch.device) -> "Streamed":
        """The same column, since the files are always decoded on the CPU."""
        return self


@dataclass(frozen=True)
class Pictures:
    """Some rows of a dataset, each of which has been decoded once. The arrays have one entry for each."""

    rows: np.ndarray  # their numbers in the dataset, in ascending order
    frames: list[Frame]
    view: View
    pixels: np.ndarray | None  # uint8 [rows, *shape] under `view`; None if they stay on disk
    depths: np.ndarray  # of Depth
    ranges: np.ndarray  # [rows, 2]: each scan's lowest and highest value
    whole: np.ndarray  # bool: whether it is stored as whole numbers
    findings: list[Finding]

    @staticmethod
    def load(frames: list[Frame], rows: np.ndarray, view: View, keep: bool, progress: Progress) -> "Pictures":
        """Decode these `rows` of `frames`, and `keep` their bytes in memory or not.

        Every file is decoded now, so that a bad one cannot stop a run that has already spent privacy budget.
        """
        chosen = [frames[row] for row in rows]
        pixels = np.empty((len(chosen), *view.shape), np.uint8) if keep else None
        depths = np.empty(len(chosen), object)
        ranges = np.empty((len(chosen), 2))
        whole = np.empty(len(chosen), bool)
        animations = []
        for at, decoded in enumerate(_each(chosen, view, progress)):
            if pixels is not None:
                pixels[at] = decoded.pixels
            depths[at] = decoded.depth
            ranges[at] = decoded.values
            whole[at] = decoded.whole
            if decoded.is_animation:
                animations.append(chosen[at].path)
        findings: list[Finding] = [SeveralFrames(len(animations), animations[0])] if animations else []
        return Pictures(rows, chosen, view, pixels, depths, ranges, whole, findings)

    @property
    def are_scans(self) -> np.ndarray:
        """bool [rows]: which of them a window acts on."""
        return self.depths != Depth.BYTES

    def column(self, rows: np.ndarray, window: Window | str | None, progress: Progress) -> Column:
        """The inputs of some of the dataset's `rows`. Scans are decoded again if their window is another."""
        places = np.searchsorted(self.rows, rows)
        frames = [self.frames[place] for place in places]
        view = replace(self.view, window=window)
        if self.pixels is None:
            return Streamed(frames, view)
        outdated = np.flatnonzero(self.are_scans[places]) if view != self.view else np.arange(0)
        is_ready = len(places) == len(self.rows) and not len(outdated)
        pixels = self.pixels if is_ready else self.pixels[places]
        for at, decoded in enumerate(_each([frames[place] for place in outdated], view, progress)):
            pixels[outdated[at]] = decoded.pixels
        return Stored(torch.from_numpy(pixels), _normalised)


def fit_in_memory(count: int, view: View, memory_gb: float) -> tuple[bool, list[Finding]]:
    """Whether so many pictures are kept in memory, with a remark if they are not."""
    gigabytes = count * math.prod(view.shape) / 1e9
    if gigabytes > memory_gb:
        return False, [ImagesStreamed(gigabytes)]
    return True, []


def _each(frames: Sequence[Frame], view: View, progress: Progress) -> Iterator[Decoded]:
    if frames:
        for block in progress(_blocks(frames, view), "Reading images", math.ceil(len(frames) / _BLOCK)):
            yield from block


def _blocks(frames: Sequence[Frame], view: View) -> Iterator[list[Decoded]]:
    def decode_block(start: int) -> list[Decoded]:
        block = []
        for path, of_one_file in groupby(frames[start : start + _BLOCK], key=lambda frame: frame.path):
            block += decode(path, [frame.number for frame in of_one_file], view)
        return block

    threads = torch.get_num_threads()
    starts = range(0, len(frames), _BLOCK)
    with ThreadPoolExecutor(threads) as pool:
        # Only one block per thread is decoded at a time, to bound memory.
        for first in range(0, len(starts), threads):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the decoders warn about size limits and odd tags
                done = list(pool.map(decode_block, starts[first : first + threads]))
            yield from done


def _normalised(pixels: Tensor) -> Tensor:
    return pixels.float().div_(255 * STD).sub_(MEAN / STD)
