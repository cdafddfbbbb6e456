"""From a DICOM file's stored numbers to pictures, as PS3.3 C.11 of the standard has a viewer show them."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dptrain.data.images import dicom_files
from dptrain.data.images.scans import Scan, Window, as_bytes, mirror_sum, strips
from dptrain.errors import DptrainError

_DECODERS = "pip install pylibjpeg pylibjpeg-libjpeg pylibjpeg-openjpeg"
Transform = Callable[[np.ndarray], np.ndarray]


def picture(path: Path) -> Image.Image | Scan:
    """The file's picture. It is a Scan if 8 unsigned bits cannot hold it."""
    dataset = dicom_files.parsed(path, with_pixels=True)
    if not dicom_files.has_picture(path, dataset):
        raise DptrainError(f"{path} is a DICOM file without a picture, such as a report or a DICOMDIR")
    if dataset.file_meta.TransferSyntaxUID.is_compressed:
        _check_compressed(dataset)
    stored = _decoded(path, dataset)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return _from_palette(stored, dataset)
    if stored.ndim == 3:  # pydicom has turned YBR into RGB
        return _colour(stored, dataset)
    return _grey(stored[..., None], dataset)


def _decoded(path: Path, dataset: Any) -> np.ndarray:
    from pydicom import pixels

    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        return pixels.pixel_array(dataset, index=0)
    except NotImplementedError as error:
        raise DptrainError(f"{path} is in a form that pydicom cannot decode ({syntax.name})") from error
    except RuntimeError as error:
        if not syntax.is_compressed or "pylibjpeg" in pixels.get_decoder(syntax).available_plugins:
            raise
        raise DptrainError(
            f"{path} is compressed as {syntax.name}, and no installed decoder reads it.\n"
            f"Unless it is damaged, run: {_DECODERS}"
        ) from error


def _check_compressed(dataset: Any) -> None:
    """Refuse frames that are more or larger than the header says, since the limits were held against that."""
    from pydicom import encaps, uid

    syntax = dataset.file_meta.TransferSyntaxUID
    most_bytes = 2 * dataset.Rows * dataset.Columns * dataset.SamplesPerPixel * dataset.BitsAllocated / 8
    for number, packed in enumerate(encaps.generate_frames(dataset.PixelData, number_of_frames=1)):
        if number > 0:
            raise ValueError("it has more frames than its header says")
        if syntax == uid.RLELossless:
            is_larger = len(packed) > most_bytes + 2**10
        else:
            is_larger = _pixels_in(packed) > dataset.Rows * dataset.Columns
        if is_larger:
            raise ValueError("a frame is larger than its header says")


def _pixels_in(packed: bytes) -> int:
    """The size that a compressed frame claims, or 0 if Pillow does not know its format."""
    try:
        with Image.open(io.BytesIO(packed), formats=("JPEG", "JPEG2000")) as image:
            return image.width * image.height
    except Image.UnidentifiedImageError:
        return 0


def _from_palette(stored: np.ndarray, dataset: Any) -> Image.Image:
    from pydicom import pixels

    palette = pixels.apply_color_lut(np.arange(int(stored.max()) + 1, dtype=stored.dtype), dataset)[:, :3]
    whole_palette = pixels.apply_color_lut(np.arange(2**dataset.BitsStored).astype(stored.dtype), dataset)
    if whole_palette.max() > 255:  # its entries have 16 bits, of which some files use only the lower 8
        palette = palette >> 8
    return Image.fromarray(palette.astype(np.uint8)[stored])


def _colour(stored: np.ndarray, dataset: Any) -> Image.Image | Scan:
    if dataset.BitsStored == 8:
        return Image.fromarray(stored.astype(np.uint8, copy=False))
    height, width, _ = stored.shape
    white = 2**dataset.BitsStored - 1
    return Scan(width, height, lambda top, bottom: stored[top:bottom].astype(np.float32), True, white)


def _grey(stored: np.ndarray, dataset: Any) -> Image.Image | Scan:
    """`stored` is [height, width, 1]."""
    height, width, _ = stored.shape
    rescaling = _tags_of_frame(dataset, "PixelValueTransformationSequence")
    in_units = _modality_transform(rescaling, dataset)
    shading = _display_transform(_tags_of_frame(dataset, "FrameVOILUTSequence"), dataset)
    # A MONOCHROME1 file has the shape INVERSE too, which does not invert it a second time.
    is_negative = (
        dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"
    )
    is_padding = _padding_test(dataset)
    mirror = _mirror_in_units(stored[~is_padding(stored)], dataset, rescaling) if is_negative else 0.0

    def converted(top: int, bottom: int, transform: Transform) -> np.ndarray:
        rows = stored[top:bottom]
        result = transform(in_units(rows.astype(np.float64))).astype(np.float32)
        result[is_padding(rows)] = np.nan
        return result

    def values(top: int, bottom: int) -> np.ndarray:
        return converted(top, bottom, lambda units: mirror - units if is_negative else units)

    def own_shades(top: int, bottom: int) -> np.ndarray:
        assert shading is not None
        shades = converted(top, bottom, shading)
        return 255 - shades if is_negative else shades

    is_whole = stored.dtype.kind != "f"
    ends = np.array([0.0, 255.0])
    if stored.dtype.kind != "u" or dataset.BitsStored > 8 or (in_units(ends) != ends).any():
        return Scan(width, height, values, is_whole, own_shades=own_shades if shading else None)
    shading = shading or Window(0, 2**dataset.BitsStored - 1).shades
    return Image.fromarray(np.vstack([as_bytes(own_shades(*rows)[..., 0]) for rows in strips(width, height)]))


def _tags_of_frame(dataset: Any, sequence: str) -> Any:
    """Where the picture's tags are. An enhanced file has them in a `sequence`, for each frame or for all."""
    own = (dataset.get("PerFrameFunctionalGroupsSequence") or [])[:1]
    for groups in (*own, *(dataset.get("SharedFunctionalGroupsSequence") or [])):
        if groups.get(sequence):
            return groups.get(sequence)[0]
    return dataset


def _number(tags: Any, keyword: str) -> float | None:
    """A tag's first value, or None if it has none."""
    if keyword not in tags or tags[keyword].is_empty:
        return None
    element = tags[keyword]
    return float(element.value[0] if element.VM > 1 else element.value)


def _modality_transform(tags: Any, dataset: Any) -> Transform:
    """From stored numbers to the modality's units, such as Hounsfield's."""
    if tags.get("ModalityLUTSequence"):
        return _lookup(tags.ModalityLUTSequence[0], dataset)
    slope = _number(tags, "RescaleSlope") or 1.0
    intercept = _number(tags, "RescaleIntercept") or 0.0
    return lambda stored: stored * slope + intercept


def _display_transform(tags: Any, dataset: Any) -> Transform | None:
    """From the modality's units to shades from 0 to 255, by the file's table or first window, if any."""
    if tags.get("VOILUTSequence") and "LUTData" in tags.VOILUTSequence[0]:
        table = tags.VOILUTSequence[0]
        look_up = _lookup(table, dataset)
        return lambda units: look_up(units) * (255 / (2 ** table.LUTDescriptor[2] - 1))
    centre = _number(tags, "WindowCenter")
    width = _number(tags, "WindowWidth")
    if centre is None or width is None or not width > 0:
        return None
    function = tags.get("VOILUTFunction")
    if function == "SIGMOID":
        return lambda units: 127.5 * (1 + np.tanh(2 * (units - centre) / width))
    if function == "LINEAR_EXACT" or width <= 1:
        return Window(centre - width / 2, centre + width / 2).shades
    return Window(centre - width / 2, centre + width / 2 - 1).shades


def _lookup(table: Any, dataset: Any) -> Transform:
    """The function that a lookup table stands for. pydicom's own overflow on 8-bit entries and on floats."""
    length, first, _ = table.LUTDescriptor
    entries = table.LUTData
    if isinstance(entries, bytes):
        words = "<u2" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
        entries = np.frombuffer(entries, words if len(entries) >= 2 * (length or 2**16) else np.uint8)
    entries = np.array(entries, np.float64, ndmin=1)
    return lambda inputs: entries[(inputs - first).clip(0, len(entries) - 1).astype(np.intp)]


def _padding_test(dataset: Any) -> Transform:
    """Says which stored numbers only fill the space around the picture."""
    first = _number(dataset, "PixelPaddingValue")
    if first is None:
        return lambda stored: np.zeros(stored.shape, bool)
    last = _number(dataset, "PixelPaddingRangeLimit")
    ends = [first, first if last is None else last]
    if dataset.get("PixelRepresentation"):  # these tags are often written as unsigned all the same
        ends = [end - 2**16 if end >= 2**15 else end for end in ends]
    return lambda stored: (min(ends) <= stored) & (stored <= max(ends))


def _mirror_in_units(stored: np.ndarray, dataset: Any, rescaling: Any) -> float:
    """What a value and its opposite shade add up to, in the modality's units."""
    if rescaling.get("ModalityLUTSequence"):
        return 2 ** rescaling.ModalityLUTSequence[0].LUTDescriptor[2] - 1
    highest = float(stored.max(initial=0))
    if stored.dtype.kind == "f":
        total = int(highest <= 1)
    else:
        total = mirror_sum(dataset.BitsStored, stored.dtype.kind == "i", highest)
    return float(_modality_transform(rescaling, dataset)(np.array([0.0, total])).sum())
