"""The formats that Pillow decodes, as upright 8-bit images or as scans."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, TiffImagePlugin

from dptrain.data.images.scans import Scan, check_bytes, check_size, mirror_sum

SUFFIXES = frozenset(
    [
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
    ]
)
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
# Values of TIFF tags.
_WHITE_IS_ZERO, _BLACK_IS_ZERO = 0, 1
_SIGNED, _FLOAT = 2, 3
_SEPARATE_PLANES = 2
_SUBFILE_TYPE = 254
_PREVIEW_OR_MASK = 0b101
_MOST_PREVIEWS = 32


def _teach_pillow_more_tiffs() -> None:
    """Add the grey layouts that Pillow can unpack, and that its table of TIFF layouts lacks."""
    layouts = TiffImagePlugin.OPEN_INFO
    for order, rawmode in ((TiffImagePlugin.II, "F;64F"), (TiffImagePlugin.MM, "F;64BF")):
        layouts.setdefault((order, _BLACK_IS_ZERO, (_FLOAT,), 1, (64,), ()), ("F", rawmode))
    for (order, photometric, kind, fill, bits, extra), modes in list(layouts.items()):
        if photometric == _BLACK_IS_ZERO and len(bits) == 1 and (bits[0] > 8 or kind == (_SIGNED,)):
            layouts.setdefault((order, _WHITE_IS_ZERO, kind, fill, bits, extra), modes)


_teach_pillow_more_tiffs()


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """The file's first picture, which is within the limits of size and has not been decoded yet."""
    check_bytes(path)
    # Given a path, Pillow may map an uncompressed file into memory, and then scrambles a turned TIFF.
    with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
        check_size(path, image.width, image.height)
        try:
            yield image
        finally:
            image.close()  # frees the decoded pixels, which leaving its `with` does not


def is_stack(path: Path) -> bool:
    """Whether a TIFF has further pages that are neither previews, masks nor smaller levels of the first."""
    with opened(path) as image:
        width, height = image.size
        for page in range(1, _MOST_PREVIEWS):
            try:
                image.seek(page)
            except EOFError:
                return False
            is_smaller = image.width < width and image.height < height
            if not is_smaller and not _tags(image).get(_SUBFILE_TYPE, 0) & _PREVIEW_OR_MASK:
                return True
    return True


def is_animation(image: Image.Image) -> bool:
    """Whether there are further frames. Cameras write JPEGs with a preview, which Pillow calls MPO."""
    return image.format != "MPO" and getattr(image, "is_animated", False)


def upright(image: Image.Image) -> Image.Image:
    """The same image, decoded and turned as its orientation tag says."""
    ImageOps.exif_transpose(image, in_place=True)
    return image


def picture(image: Image.Image, path: Path) -> Image.Image | Scan:
    """The decoded picture of an `opened` image. It is a Scan if 8 unsigned bits cannot hold it."""
    arguments = _decoder_arguments(image)
    if image.format == "PPM" and (white := _deep_white(arguments)):
        return _netpbm_scan(image, path, white)
    if image.mode in ("RGB", "RGBA") and re.search(";16[BLN]$", str(arguments[0])):
        return _colour_scan(image, path)
    is_signed = _tag(image, TiffImagePlugin.SAMPLEFORMAT) == _SIGNED
    if image.mode.startswith(("I", "F")) or (image.mode == "L" and is_signed):
        return _grey_scan(image)
    return upright(image)


def _tags(image: Image.Image) -> Any:
    return getattr(image, "tag_v2", {})


def _tag(image: Image.Image, number: int) -> int | None:
    """A TIFF tag's first value; None without the tag, as in any other format."""
    value = _tags(image).get(number)
    return value[0] if isinstance(value, tuple) else value


def _decoder_arguments(image: Image.Image) -> tuple[Any, ...]:
    """What Pillow is going to tell its decoder. The first is mostly the layout of the file's samples."""
    tiles = getattr(image, "tile", None)
    arguments = tiles[0].args if tiles else None
    return arguments if isinstance(arguments, tuple) else (arguments,)


def _rows_of(image: Image.Image) -> Callable[[int, int], np.ndarray]:
    def rows(top: int, bottom: int) -> np.ndarray:
        return np.atleast_3d(np.asarray(image.crop((0, top, image.width, bottom))))

    return rows


def _grey_scan(image: Image.Image) -> Scan:
    """One channel of 12, 16 or 32 bits, of floats, or of signed bytes."""
    is_float = image.mode == "F"
    is_signed = _tag(image, TiffImagePlugin.SAMPLEFORMAT) == _SIGNED
    bits = _tag(image, TiffImagePlugin.BITSPERSAMPLE) or 16
    is_negative = _tag(image, TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO
    decoded = _rows_of(upright(image))

    def stored(top: int, bottom: int) -> np.ndarray:
        rows = decoded(top, bottom)
        if image.mode == "L":  # Pillow takes all bytes for unsigned, and all 32-bit numbers for signed
            return rows.view(np.int8)
        return rows.view(np.uint32) if image.mode == "I" and not is_signed else rows

    mirror = 0
    if is_negative:
        highest = float(np.nanmax(np.asarray(image)))
        mirror = int(highest <= 1) if is_float else mirror_sum(bits, is_signed, highest)

    def values(top: int, bottom: int) -> np.ndarray:
        rows = stored(top, bottom)
        if is_negative:
            rows = mirror - rows.astype(np.float64)
        return rows.astype(np.float32)

    white = None if is_float or is_signed else 2**bits - 1
    return Scan(image.width, image.height, values, whole=not is_float, white=white)


def _colour_scan(image: Image.Image, path: Path) -> Scan:
    """Several channels of 16 bits. Pillow keeps their high bytes, so it is asked again for the low ones."""
    has_planes = _tag(image, TiffImagePlugin.PLANAR_CONFIGURATION) == _SEPARATE_PLANES
    if has_planes and image.info["compression"] != "raw":
        raise ValueError("its 16-bit colours are compressed as separate planes, which Pillow cuts to 8 bits")
    is_grey_with_alpha = _decoder_arguments(image)[0] == "LA;16B"
    high = _rows_of(upright(image))
    with opened(path) as again:
        file: Any = again
        file.tile = [tile._replace(args=_for_low_bytes(tile.args)) for tile in file.tile]
        low = np.asarray(upright(again))
    low = low[..., 1:2] if is_grey_with_alpha else low[..., :3]

    def values(top: int, bottom: int) -> np.ndarray:
        rows = high(top, bottom)
        colours = rows[..., : low.shape[2]] * np.float32(256) + low[top:bottom]
        if image.mode == "RGBA":
            colours[rows[..., 3] == 0] = np.inf  # what is transparent is white
        return colours

    return Scan(image.width, image.height, values, whole=True, white=2**16 - 1)


def _for_low_bytes(arguments: Any) -> Any:
    """The decoder's arguments with the other byte order."""
    if isinstance(arguments, tuple):
        return (_for_low_bytes(arguments[0]), *arguments[1:])
    if arguments == "LA;16B":
        return "RGBA"  # all four bytes, as they are
    is_big_endian = arguments.endswith("B") or (arguments.endswith("N") and not np.little_endian)
    return arguments[:-1] + ("L" if is_big_endian else "B")


def _deep_white(arguments: tuple[Any, ...]) -> int | None:
    """The highest value that a PGM or PPM file declares, if that takes two bytes and Pillow would rescale."""
    return arguments[1] if len(arguments) == 2 and arguments[1] > 255 else None


def _netpbm_scan(image: Any, path: Path, white: int) -> Scan:
    """The file's own numbers, which Pillow would stretch to 16 bits or cut to 8, one at a time."""
    (tile,) = image.tile
    shape = (image.height, image.width, len(image.getbands()))
    size = shape[0] * shape[1] * shape[2]
    if tile.codec_name == "ppm_plain":
        text = re.sub(rb"#[^\r\n]*", b"", path.read_bytes()[tile.offset :])
        samples = np.fromstring(text, np.uint16, sep=" ")[:size]
    else:
        samples = np.fromfile(path, ">u2", count=size, offset=tile.offset)
    rows = samples.reshape(shape)
    return Scan(image.width, image.height, lambda top, bottom: rows[top:bottom].astype("f4"), True, white)
