"""A decoded picture as the bytes of a model's input, converted a strip at a time to bound memory."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from dptrain.data.images.scans import Scan, Window, as_bytes, strips


def resized_image(image: Image.Image, shape: list[int]) -> np.ndarray:
    """An 8-bit image as uint8 [channels, height, width], with any transparency laid over white."""

    def strip(top: int, bottom: int) -> Image.Image:
        rows = image if bottom - top == image.height else image.crop((0, top, image.width, bottom))
        if rows.has_transparency_data:  # Pillow's own conversion shows the colour under such pixels
            return Image.alpha_composite(Image.new("RGBA", rows.size, "white"), rows.convert("RGBA"))
        return rows

    return _resized(strip, image.size, shape)


def resized_scan(scan: Scan, window: Window | None, shape: list[int]) -> np.ndarray:
    """A scan as uint8 [channels, height, width], through `window`, or else as its own tags say."""

    def strip(top: int, bottom: int) -> Image.Image:
        with np.errstate(over="ignore", invalid="ignore"):
            if window is None:
                assert scan.own_shades is not None
                shades = scan.own_shades(top, bottom)
            else:
                shades = window.shades(scan.values(top, bottom))
        rows = as_bytes(shades)
        return Image.fromarray(rows[..., 0] if rows.shape[2] == 1 else rows)

    return _resized(strip, (scan.width, scan.height), shape)


def resized_as_first_released(image: Image.Image, shape: list[int]) -> np.ndarray:
    """For runs from before there were windows. They took the format's range, widened to the image's own."""
    if not image.mode.startswith(("I", "F")):
        return resized_image(image, shape)

    def values(top: int, bottom: int) -> np.ndarray:
        rows = np.asarray(image.crop((0, top, image.width, bottom)), dtype=np.float64)
        return np.nan_to_num(rows, posinf=0, neginf=0)

    low = 0
    high = 1 if image.mode == "F" else 65535
    for rows in strips(*image.size):
        low = min(values(*rows).min(), low)
        high = max(values(*rows).max(), high)

    def strip(top: int, bottom: int) -> Image.Image:
        return Image.fromarray(as_bytes((values(top, bottom) - low) * (255 / (high - low))))

    return _resized(strip, image.size, shape)


def _resized(strip: Callable[[int, int], Image.Image], size: tuple[int, int], shape: list[int]) -> np.ndarray:
    """Pillow resizes each row and then each column, so narrowing a strip at a time gives its values."""
    channels, height, width = shape
    mode = "RGB" if channels == 3 else "L"
    parts = list(strips(*size))
    if len(parts) == 1:
        narrow = strip(*parts[0]).convert(mode)
    else:
        narrow = Image.new(mode, (width, size[1]))
        for top, bottom in parts:
            plain = strip(top, bottom).convert(mode)
            narrow.paste(plain.resize((width, bottom - top), Image.Resampling.BICUBIC), (0, top))
    pixels = np.asarray(narrow.resize((width, height), Image.Resampling.BICUBIC))
    return pixels.reshape(height, width, channels).transpose(2, 0, 1)
