"""Image files as model inputs."""

import math
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from dptrain.data.rows import Column, Stored
from dptrain.errors import DptrainError, brief
from dptrain.findings import Finding
from dptrain.findings.about_rows import SeveralFrames
from dptrain.observer import Progress

SUFFIXES = {
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".png",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".avif",
    ".ppm",
    ".pgm",
}
FORMAT_NAMES = "JPEG, PNG, TIFF, BMP, GIF, WebP, AVIF and PPM"  # for messages
MAX_PIXELS = 80_000_000
# These are fixed, because estimating them from the images would cost privacy budget.
MEAN = 0.5
STD = 0.25
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_BLOCK = 64  # images that one thread decodes at a time
_STRIP_PIXELS = 2**21  # converted at a time
_LARGE_PIXELS = 2**25  # images past this are decoded one at a time, however many threads there are
_ONE_LARGE = threading.Lock()


@dataclass(frozen=True)
class Streamed:
    """Images that are decoded again for each batch, because they do not fit in memory."""

    paths: list[Path]
    shape: list[int]

    def __len__(self) -> int:
        return len(self.paths)

    def take(self, rows: Tensor) -> Tensor:
        """Normalised float32 [len(rows), *shape] on the CPU, decoded from the files."""
        paths = [self.paths[row] for row in rows.tolist()]
        blocks = [block.pixels for block in _blocks(paths, self.shape)]
        return _normalised(torch.cat([torch.empty(0, *self.shape, dtype=torch.uint8), *blocks]))

    def to(self, device: torch.device) -> "Streamed":
        """The same column, since the files are always decoded on the CPU."""
        return self


def load(
    paths: list[Path], shape: list[int], stream: bool, progress: Progress
) -> tuple[Column, list[Finding]]:
    """The images as a Column of normalised rows, held as bytes or, with `stream`, left on disk.

    `shape` is [channels, height, width]. Every file is decoded now, even for streaming, so that a bad one
    cannot stop a run that has already spent privacy budget.
    """
    stored = torch.empty(0 if stream else len(paths), *shape, dtype=torch.uint8)
    animations: list[Path] = []
    count = math.ceil(len(paths) / _BLOCK)
    for number, block in enumerate(progress(_blocks(paths, shape), "Reading images", count)):
        animations += block.animations
        if not stream:
            start = number * _BLOCK
            stored[start : start + len(block.pixels)] = block.pixels
    column: Column = Streamed(paths, shape) if stream else Stored(stored, _normalised)
    if animations:
        return column, [SeveralFrames(len(animations), example=animations[0])]
    return column, []


class _Block(NamedTuple):
    pixels: Tensor  # uint8 [images, channels, height, width]
    animations: list[Path]  # the files that have several frames


def _blocks(paths: list[Path], shape: list[int]) -> Iterator[_Block]:
    def decode_block(start: int) -> _Block:
        images = []
        animations = []
        for path in paths[start : start + _BLOCK]:
            pixels, is_animated = _decode(path, shape)
            images.append(pixels)
            if is_animated:
                animations.append(path)
        return _Block(torch.from_numpy(np.stack(images)), animations)

    threads = torch.get_num_threads()
    starts = range(0, len(paths), _BLOCK)
    with ThreadPoolExecutor(threads) as pool:
        # Only one block per thread is decoded at a time, to bound memory.
        for first in range(0, len(starts), threads):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Pillow warns about size limits and damaged EXIF data
                done = list(pool.map(decode_block, starts[first : first + threads]))
            yield from done


def _normalised(pixels: Tensor) -> Tensor:
    return pixels.float().div_(255 * STD).sub_(MEAN / STD)


def _decode(path: Path, shape: list[int]) -> tuple[np.ndarray, bool]:
    """The resized image, uint8 [channels, height, width], and whether its file has further frames."""
    channels, height, width = shape
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            # Cameras write JPEGs with a preview as a second frame, which Pillow calls MPO.
            is_animated = image.format != "MPO" and getattr(image, "is_animated", False)
            least_side = 2 * max(height, width)
            image.draft(None, (least_side, least_side))  # a large JPEG decodes faster at reduced size
            with _ONE_LARGE if image.width * image.height > _LARGE_PIXELS else nullcontext():
                ImageOps.exif_transpose(image, in_place=True)
                pixels = np.asarray(_resized(image, "RGB" if channels == 3 else "L", width, height))
                image.close()  # frees the decoded pixels, which leaving the file's `with` does not
    except Image.DecompressionBombError as error:
        raise DptrainError(f"{path} is past the limit of {MAX_PIXELS:,} pixels: shrink it") from error
    except Exception as error:  # Pillow's decoders raise many types
        raise DptrainError(f"{path} is not a readable image ({brief(error)}): repair or remove it") from error
    return pixels.reshape(height, width, channels).transpose(2, 0, 1), is_animated


def _resized(image: Image.Image, mode: str, width: int, height: int) -> Image.Image:
    """The image in the 8-bit `mode` and at that size, without another copy of all its pixels.

    Pillow resizes each row and then each column, so narrowing a strip of rows at a time gives its values.
    """
    levels = _levels(image)
    if image.width * image.height <= _STRIP_PIXELS:
        return _eight_bit(image, levels).convert(mode).resize((width, height), Image.Resampling.BICUBIC)
    narrow = Image.new(mode, (width, image.height))
    for top, strip in _strips(image):
        plain = _eight_bit(strip, levels).convert(mode)
        narrow.paste(plain.resize((width, strip.height), Image.Resampling.BICUBIC), (0, top))
    return narrow.resize((width, height), Image.Resampling.BICUBIC)


def _strips(image: Image.Image) -> Iterator[tuple[int, Image.Image]]:
    """The image as strips of whole rows, each with the number of its first row."""
    rows = max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        yield top, image.crop((0, top, image.width, min(top + rows, image.height)))


def _levels(image: Image.Image) -> tuple[float, float] | None:
    """The values that become black and white, if the image has more than 8 bits a channel."""
    if image.mode.startswith("I;16"):
        return 0, 65535
    if image.mode not in ("I", "F"):
        return None
    low = 0
    high = 1 if image.mode == "F" else 65535
    for _, strip in _strips(image):
        values = _finite_values(strip)
        low = min(values.min(), low)
        high = max(values.max(), high)
    return low, high


def _finite_values(image: Image.Image) -> np.ndarray:
    values = np.asarray(image, dtype=np.float64)
    return np.nan_to_num(values, posinf=0, neginf=0) if image.mode == "F" else values


def _eight_bit(image: Image.Image, levels: tuple[float, float] | None) -> Image.Image:
    """The image with 8 bits a channel, and with any transparency laid over white.

    Pillow's own conversions clip deeper images at 255, and show the colour under transparent pixels.
    """
    if levels is not None:
        low, high = levels
        scaled = (_finite_values(image) - low) * (255 / (high - low))
        return Image.fromarray(scaled.round().astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image
