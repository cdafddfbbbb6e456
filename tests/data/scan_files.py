"""Invented scans in the formats that scanners and converters write."""

import numpy as np
import pytest
from PIL import Image

from dptrain.data.images.decoding_images import View, decode

# Its four quarters differ, so that each of the eight orientations shows.
PICTURE = np.kron(np.array([[0, 85], [170, 255]], np.uint8), np.ones((8, 8), np.uint8))
SHARES = PICTURE / 255


def seen(path, window="file", channels=1):
    """The bytes that a model of 16 by 16 pixels gets: [16, 16], or [16, 16, 3]."""
    return decode(path, View([channels, 16, 16], window)).pixels.transpose(1, 2, 0).squeeze().astype(int)


def write_image(path, values, **options):
    """With Pillow, which writes signed numbers of 32 bits only. Those of 16 get the tag that says so."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if values.dtype == np.int16:
        values = values.view(np.uint16)
        options["tiffinfo"] = {339: 2} | options.get("tiffinfo", {})
    Image.fromarray(values).save(path, **options)
    return path


def write_dicom(path, values, photometric="MONOCHROME2", bits=None, syntax=None, **tags):
    pydicom = pytest.importorskip("pydicom", reason="needs the dicom extra")
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.CTImageStorage
    dataset.set_pixel_data(values, photometric, bits or 8 * values.itemsize, generate_instance_uid=False)
    dataset.SOPInstanceUID = "1.2.3"
    for name, value in tags.items():
        setattr(dataset, name, value)
    if syntax is not None and pydicom.uid.UID(syntax).is_compressed:
        dataset.compress(syntax)
    elif syntax is not None:
        dataset.file_meta.TransferSyntaxUID = syntax
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def lesion_scan(random, ill, side=8):
    """Shares from 0 to 1 [side, side]: a body in air, with a brighter middle if it is `ill`."""
    scan = random.normal(0.02, 0.005, (side, side))
    scan[1:-1, 1:-1] = random.normal(0.45, 0.04, (side - 2, side - 2))
    scan[3:-3, 3:-3] += 0.3 * ill
    scan[1, 1] = random.uniform(0.85, 0.98)  # bone
    return scan.clip(0, 1)


DEPTHS = {
    "12 bits in a PNG": (".png", lambda shares: (shares * 4095).astype(np.uint16)),
    "Hounsfield units in a TIFF": (".tif", lambda shares: (shares * 2000 - 1000).astype(np.int16)),
    "floats in a TIFF": (".tif", lambda shares: (shares * 3e-3).astype(np.float32)),
    "16 bits in a PNG": (".png", lambda shares: (shares * 65535).astype(np.uint16)),
}


def write_scans(folder, depth, count, seed=0):
    random = np.random.default_rng(seed)
    suffix, convert = DEPTHS[depth]
    for number in range(count):
        name = f"{('well', 'ill')[number % 2]}/IMG_{seed}{number:04}{suffix}"
        write_image(folder / name, convert(lesion_scan(random, number % 2)))
    return folder
