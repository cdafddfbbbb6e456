"""From one image file to the bytes of model inputs, with what was learned of each picture's values."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from dptrain.data.images import dicom_files, dicom_pixels, pillow_files, resizing
from dptrain.data.images.scans import MAX_PIXELS, Scan, Window
from dptrain.errors import DptrainError, brief

FORMAT_NAMES = "JPEG, PNG, TIFF, DICOM, BMP, GIF, WebP, AVIF and PPM"  # for messages
EACH = "each"  # the value of dataset.window that gives each scan its own range
_LARGE_PIXELS = 2**25  # images past this are decoded one at a time, however many threads there are
_ONE_LARGE = threading.Lock()


@dataclass(frozen=True)
class View:
    """How files become inputs. With the file itself, this decides all of a row's bytes."""

    shape: list[int]  # [channels, height, width]
    window: Window | str | None = None  # for all scans, or EACH; None leaves it to each file
    first_release: bool = False  # whether the run is from before there were windows


class Depth(Enum):
    """What a picture needs before it can be seen."""

    BYTES = auto()  # nothing, since it has 8 bits
    TAGGED = auto()  # a window, which its own DICOM tags give
    CUSTOMARY = auto()  # a window, and it seems to be saved for that of its format, such as 0 to 65,535
    BARE = auto()  # a window, of which nothing is known


class Decoded(NamedTuple):
    """One picture."""

    pixels: np.ndarray  # uint8 [channels, height, width]
    depth: Depth = Depth.BYTES
    values: Window = Window(0, 255)  # a scan's own range
    whole: bool = True  # whether it is stored as whole numbers
    is_animation: bool = False  # whether its file has further frames, which are not used


def is_dicom(path: Path) -> bool:
    """Whether the file is for pydicom. One with the extension of another format is not opened to see."""
    return path.suffix.lower() not in pillow_files.SUFFIXES and dicom_files.is_dicom(path)


def decode(path: Path, frames: Sequence[int], view: View) -> list[Decoded]:
    """The pictures in these frames of the file."""
    with reading(path):
        if not view.first_release and is_dicom(path):
            with _ONE_LARGE:  # Its size is not known yet, and pydicom's work hardly runs in parallel.
                return [_as_input(picture, view) for picture in dicom_pixels.pictures(path, frames)]
        return [_by_pillow(path, frame, view) for frame in frames]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Within this, any failure becomes an error that names the file."""
    try:
        yield
    except DptrainError:
        raise
    except Image.DecompressionBombError as error:
        raise DptrainError(f"{path} is past the limit of {MAX_PIXELS:,} pixels: shrink it") from error
    except Exception as error:  # decoders raise many types
        cause = getattr(error, "strerror", None) or brief(error)
        if isinstance(error, UnidentifiedImageError):
            cause = "its format or the layout of its pixels is unknown"
        raise DptrainError(f"{path} is not a readable image ({cause}): repair or remove it") from error


def _by_pillow(path: Path, page: int, view: View) -> Decoded:
    with pillow_files.opened(path, page) as image:
        has_pages = path.suffix.lower() in pillow_files.TIFF_SUFFIXES and not view.first_release
        is_animation = not has_pages and pillow_files.is_animation(image)
        least_side = 2 * max(view.shape[1:])
        image.draft(None, (least_side, least_side))  # a large JPEG decodes faster at reduced size
        with _ONE_LARGE if image.width * image.height > _LARGE_PIXELS else nullcontext():
            if view.first_release:
                decoded = Decoded(resizing.resized_as_first_released(pillow_files.upright(image), view.shape))
            else:
                decoded = _as_input(pillow_files.picture(image, path, page), view)
            image.close()  # before the next large one is decoded
    return decoded._replace(is_animation=is_animation)


def _as_input(picture: Image.Image | Scan, view: View) -> Decoded:
    if not isinstance(picture, Scan):
        return Decoded(resizing.resized_image(picture, view.shape))
    values = picture.value_range()
    stretched = values if values.width else Window(values.low, values.low + max(1, abs(values.low)))
    if picture.own_shades is not None:
        depth, window = Depth.TAGGED, None
    elif customary := picture.customary_window(values):
        depth, window = Depth.CUSTOMARY, customary
    else:
        depth, window = Depth.BARE, stretched
    if isinstance(view.window, Window):
        window = view.window
    elif view.window == EACH:
        window = stretched
    return Decoded(resizing.resized_scan(picture, window, view.shape), depth, values, picture.whole)
