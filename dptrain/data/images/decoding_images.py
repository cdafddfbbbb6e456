"""From one image file to the bytes of a model's input, with what was learned of the picture's values."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from dptrain.data.images import dicom_files, dicom_pixels, pillow_files, resizing
from dptrain.data.images.scans import MAX_PIXELS, Scan, Window, several_frames
from dptrain.errors import DptrainError, brief

FORMAT_NAMES = "JPEG, PNG, TIFF, DICOM, BMP, GIF, WebP, AVIF and PPM"  # for messages
# What a run may have in place of one window for all its scans.
EACH = "each"  # each scan's own range
FULL = "full"  # its DICOM window, or else the whole range of its format
BY_FILE = "file"  # as FULL, but its own range if it fills only a small part of that
_LARGE_PIXELS = 2**25  # images past this are decoded one at a time, however many threads there are
_ONE_LARGE = threading.Lock()


@dataclass(frozen=True)
class View:
    """How files become inputs. With the file itself, this decides all of a row's bytes."""

    shape: list[int]  # [channels, height, width]
    window: Window | str | None = BY_FILE  # None for a run that was saved before there were windows


class Depth(Enum):
    """What a picture needs before it can be seen."""

    BYTES = auto()  # nothing, since it has 8 bits
    TAGGED = auto()  # a window, which its own DICOM tags give
    FILLED = auto()  # a window, and it seems to be saved for that of its format, such as 0 to 65,535
    BARE = auto()  # a window, of which nothing is known


class Decoded(NamedTuple):
    """One picture."""

    pixels: np.ndarray  # uint8 [channels, height, width]
    depth: Depth = Depth.BYTES
    values: Window = Window(0, 255)  # a scan's own range
    is_animation: bool = False  # whether its file has further frames, which are not used


def is_dicom(path: Path) -> bool:
    """Whether the file is for pydicom. One with the extension of another format is not opened to see."""
    return path.suffix.lower() not in pillow_files.SUFFIXES and dicom_files.is_dicom(path)


def decode(path: Path, view: View) -> Decoded:
    """The picture in the file."""
    with reading(path):
        if view.window is not None and is_dicom(path):
            with _ONE_LARGE:  # Its size is not known yet, and pydicom's work hardly runs in parallel.
                return _as_input(dicom_pixels.picture(path), view)
        return _by_pillow(path, view)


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


def _by_pillow(path: Path, view: View) -> Decoded:
    with pillow_files.opened(path) as image:
        is_animation = pillow_files.is_animation(image)
        if is_animation and image.format == "TIFF" and view.window is not None:
            if pillow_files.is_stack(path):
                raise several_frames(path, "several")
            is_animation = False
        least_side = 2 * max(view.shape[1:])
        image.draft(None, (least_side, least_side))  # a large JPEG decodes faster at reduced size
        with _ONE_LARGE if image.width * image.height > _LARGE_PIXELS else nullcontext():
            if view.window is None:
                decoded = Decoded(resizing.resized_as_first_released(pillow_files.upright(image), view.shape))
            else:
                decoded = _as_input(pillow_files.picture(image, path), view)
            image.close()  # before the next large one is decoded
    return decoded._replace(is_animation=is_animation)


def _as_input(picture: Image.Image | Scan, view: View) -> Decoded:
    if not isinstance(picture, Scan):
        return Decoded(resizing.resized_image(picture, view.shape))
    values = picture.value_range()
    depth = Depth.BARE
    if picture.own_shades is not None:
        depth = Depth.TAGGED
    elif picture.fills_its_format(values):
        depth = Depth.FILLED
    window = _window_of(picture, values, depth, view)
    return Decoded(resizing.resized_scan(picture, window, view.shape), depth, values)


def _window_of(scan: Scan, values: Window, depth: Depth, view: View) -> Window | None:
    """The window that a scan with these `values` is seen through; None for that of its own tags."""
    if isinstance(view.window, Window):
        return view.window
    if depth is Depth.TAGGED and view.window != EACH:
        return None
    takes_format = view.window == FULL or (view.window == BY_FILE and depth is Depth.FILLED)
    if takes_format and scan.full_window is not None:
        return scan.full_window
    if not values.width:  # a blank scan is black
        return Window(values.low, values.low + max(1, abs(values.low)))
    return values
