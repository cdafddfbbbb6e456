"""The pictures of many files, decoded by several threads, as a Column of model inputs."""

import math
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dptrain.data.fetching import Draw, Fetched, Fetcher
from dptrain.data.images.decoding_images import Decoded, Depth, View, decode
from dptrain.data.rows import INPUT, Column, Stored
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_rows import SeveralFrames
from dptrain.observer import Progress, no_progress
from dptrain.privacy.transfer import send

# These are fixed, because estimating them from the images would cost privacy budget.
MEAN = 0.5
STD = 0.25
_BLOCK = 64  # images that one thread decodes at a time


@dataclass(frozen=True)
class Streamed:
    """Images that are decoded again for each batch, because they do not fit in memory."""

    fetcher: Fetcher
    count: int
    shape: list[int]
    device: torch.device | None = None  # that the bytes are sent to, and normalised on

    def __len__(self) -> int:
        return self.count

    def expect(self, rows: Tensor, key: bytes) -> None:
        """Have the workers decode the rows of a step that is to come."""
        self.fetcher.expect(rows, key)

    def take(self, rows: Tensor) -> Tensor:
        """Normalised float32 [len(rows), *shape], decoded from the files."""
        pixels = torch.empty(len(rows), *self.shape, dtype=torch.uint8, device="cpu")
        for place, item in zip(pixels.numpy(), self.fetcher(rows.tolist()), strict=True):
            assert not isinstance(item, Exception)  # `_decoded` raises them
            place[:] = item[INPUT]
        return _normalised(pixels if self.device is None else send(pixels, self.device))

    def to(self, device: torch.device) -> "Streamed":
        """The same column, handing out its rows on `device`. The files are decoded on the CPU."""
        return replace(self, device=device)


@dataclass(frozen=True)
class Pictures:
    """Files that have each been decoded once. The arrays have one entry for each."""

    paths: list[Path]
    view: View
    pixels: np.ndarray | None  # uint8 [files, *shape] under `view`; None if they stay on disk
    depths: np.ndarray  # of Depth
    ranges: np.ndarray  # [files, 2]: each scan's lowest and highest value
    failures: dict[int, str]  # why a file could not be read, if that was allowed
    findings: list[Finding]

    @staticmethod
    def load(
        paths: list[Path],
        view: View,
        keep: bool = True,
        progress: Progress = no_progress,
        strict: bool = True,
    ) -> "Pictures":
        """Decode the files, and `keep` their bytes in memory or not.

        All are decoded now, so that a bad one cannot stop a run that has already spent privacy budget. Unless
        `strict`, a bad one raises nothing: it is black, and is listed in `failures`.
        """
        pixels = np.zeros((len(paths), *view.shape), np.uint8) if keep else None
        depths = np.full(len(paths), Depth.BYTES, object)
        ranges = np.zeros((len(paths), 2))
        failures = {}
        animations = []
        blocks = progress(_blocks(paths, view, strict), "Reading images", math.ceil(len(paths) / _BLOCK))
        for at, decoded in enumerate(each for block in blocks for each in block):
            if isinstance(decoded, str):
                failures[at] = decoded
                continue
            if pixels is not None:
                pixels[at] = decoded.pixels
            depths[at] = decoded.depth
            ranges[at] = decoded.values
            if decoded.is_animation:
                animations.append(paths[at])
        findings: list[Finding] = [SeveralFrames(len(animations), animations[0])] if animations else []
        return Pictures(paths, view, pixels, depths, ranges, failures, findings)

    @property
    def are_scans(self) -> np.ndarray:
        """bool [files]: which of them a window acts on."""
        return self.depths != Depth.BYTES

    def column(self, places: np.ndarray, workers: int | None) -> Column:
        """The inputs of the files at these `places`, which are in rising order."""
        if self.pixels is None:
            read = partial(_decoded, [self.paths[place] for place in places], self.view, not self.failures)
            return Streamed(Fetcher(read, workers, math.prod(self.view.shape)), len(places), self.view.shape)
        pixels = self.pixels if len(places) == len(self.paths) else self.pixels[places]
        return Stored(torch.from_numpy(pixels), _normalised)


def _decoded(paths: list[Path], view: View, strict: bool, draws: Sequence[Draw]) -> list[Fetched]:
    """Unless `strict`, a file that cannot be read is black."""
    pixels = Pictures.load([paths[draw.row] for draw in draws], view, strict=strict).pixels
    assert pixels is not None
    return [{INPUT: picture} for picture in pixels]


def _blocks(paths: Sequence[Path], view: View, strict: bool) -> Iterator[list[Decoded | str]]:
    def decoded_or_why_not(path: Path) -> Decoded | str:
        try:
            return decode(path, view)
        except DptrainError as error:
            if strict:
                raise
            return str(error)

    def decode_block(start: int) -> list[Decoded | str]:
        return [decoded_or_why_not(path) for path in paths[start : start + _BLOCK]]

    threads = torch.get_num_threads()
    starts = range(0, len(paths), _BLOCK)
    with ThreadPoolExecutor(threads) as pool:
        # Only one block per thread is decoded at a time, to bound memory.
        for first in range(0, len(starts), threads):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the decoders warn about size limits and odd tags
                done = list(pool.map(decode_block, starts[first : first + threads]))
            yield from done


def _normalised(pixels: Tensor) -> Tensor:
    return pixels.float().div_(255 * STD).sub_(MEAN / STD)
