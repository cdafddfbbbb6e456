"""No file's depth, sign, photometric tag or orientation loses its picture."""

import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image
from scan_files import PICTURE, SHARES, seen, write_dicom, write_image

from dptrain.data.images import dicom_files, scans
from dptrain.data.images.scans import Window
from dptrain.errors import DptrainError

DEFLATED = "1.2.840.10008.1.2.1.99"
TWELVE_BITS = (SHARES * 4095).round().astype(np.uint16)
HOUNSFIELD = (SHARES * 1500 - 1000).round().astype(np.int16)
# How a picture is stored, if this orientation tag makes it upright.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: np.transpose,
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).T,
    8: lambda a: np.rot90(a, -1),
}


def assert_shows(path, window="file", expected=PICTURE, within=1):
    assert np.abs(seen(path, window) - expected).max() <= within


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("a.tif", np.uint8, {}),
        ("a.tif", np.uint16, {}),
        ("a.tif", np.float32, {}),
        ("a.tif", np.uint8, {"compression": "tiff_lzw"}),
        ("a.png", np.uint16, {}),
        ("a.jpg", np.uint8, {"quality": 100}),
        ("a.webp", np.uint8, {"lossless": True}),
        ("a.avif", np.uint8, {"quality": 100}),
    ],
)
def test_every_orientation_is_upright(tmp_path, name, dtype, options):
    wide = np.repeat(SHARES * (1 if dtype is np.float32 else np.iinfo(dtype).max), 2, axis=1).astype(dtype)
    upright = seen(write_image(tmp_path / name, wide, **options))
    assert np.abs(upright[2::11, 2::11] - [[0, 85], [170, 255]]).max() <= 3
    for orientation, stored in STORED.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        path = write_image(tmp_path / name, np.ascontiguousarray(stored(wide)), exif=exif, **options)
        assert_shows(path, expected=upright, within=3)


@pytest.mark.parametrize(
    ("name", "values", "window"),
    [
        ("a.png", TWELVE_BITS, (0, 4095)),
        ("a.pgm", TWELVE_BITS, (0, 4095)),
        ("a.tif", TWELVE_BITS, (0, 4095)),
        ("a.tif", HOUNSFIELD, (-1000, 500)),
        ("a.tif", HOUNSFIELD.astype(np.int32), (-1000, 500)),
        ("a.tif", HOUNSFIELD.astype(np.float32) / 1e6, (-1e-3, 5e-4)),
    ],
)
def test_a_scan_is_seen_through_a_window_or_by_its_own_range(tmp_path, name, values, window):
    path = write_image(tmp_path / name, values)
    assert_shows(path, Window(*window))
    assert_shows(path)
    assert_shows(path, Window(window[0], (window[0] + window[1]) / 2), (2 * SHARES).clip(0, 1) * 255)


@pytest.mark.parametrize("values", [PICTURE, TWELVE_BITS, PICTURE * np.uint16(257)])
def test_a_tiff_whose_zero_is_white_is_turned_over(tmp_path, values):
    path = write_image(tmp_path / "a.tif", values.max() - values)
    black_is_zero = struct.pack("<HHIH", 262, 3, 1, 1)
    assert black_is_zero in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(black_is_zero, struct.pack("<HHIH", 262, 3, 1, 0)))
    assert_shows(path, Window(0, int(values.max())))


def write_png(path, width, height, depth, colour_type, lines):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + line for line in lines))
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    )
    return path


@pytest.mark.parametrize(("colour_type", "colours", "alphas"), [(2, 3, 0), (6, 3, 1), (4, 1, 1)])
def test_twelve_bits_in_a_png_of_several_channels_keep_their_low_bits(tmp_path, colour_type, colours, alphas):
    values = np.dstack([TWELVE_BITS] * colours + [np.full((16, 16), 65535)] * alphas).astype(">u2")
    path = write_png(tmp_path / "a.png", 16, 16, 16, colour_type, [line.tobytes() for line in values])
    assert_shows(path, Window(0, 4095))


def test_a_tiff_stack_is_refused_and_a_pyramid_is_not(tmp_path):
    page = Image.fromarray(PICTURE)
    assert_shows(write_image(tmp_path / "a.tif", PICTURE, save_all=True, append_images=[page.reduce(2)]))
    with pytest.raises(DptrainError, match="several frames"):
        seen(write_image(tmp_path / "a.tif", PICTURE, save_all=True, append_images=[page]))


@pytest.mark.parametrize("syntax", [None, "1.2.840.10008.1.2", DEFLATED, "1.2.840.10008.1.2.5"])
@pytest.mark.parametrize("name", ["a.dcm", "IM0001", "1.2.840.77"])
def test_dicom_is_rescaled_and_shown_through_its_first_window(tmp_path, name, syntax):
    stored = ((SHARES * 400 - 160 + 1024) / 2).round().astype(np.uint16)
    tags = {
        "RescaleSlope": 2,
        "RescaleIntercept": -1024,
        "WindowCenter": [40, -600],
        "WindowWidth": [400, 1500],
    }
    path = write_dicom(tmp_path / name, stored, bits=12, syntax=syntax, **tags)
    assert_shows(path)
    assert_shows(path, Window(-160, 640), SHARES * 127.5)


@pytest.mark.parametrize(
    ("values", "bits", "window"),
    [(PICTURE, 8, (0, 255)), (TWELVE_BITS, 12, (0, 4095)), (TWELVE_BITS, 16, (0, 4095))],
)
@pytest.mark.parametrize("tagged", [False, True])
def test_monochrome1_looks_like_monochrome2(tmp_path, values, bits, window, tagged):
    tags = {"WindowCenter": (window[1] + 1) / 2, "WindowWidth": window[1] + 1} if tagged else {}
    path = write_dicom(tmp_path / "a.dcm", values.max() - values, "MONOCHROME1", bits, **tags)
    assert_shows(path)
    assert_shows(path, Window(*window))


def test_signed_dicom_keeps_its_sign_and_leaves_its_padding_out(tmp_path):
    values = HOUNSFIELD.copy()
    values[:2, :2] = -2000
    assert_shows(write_dicom(tmp_path / "a.dcm", values, bits=12))
    assert_shows(tmp_path / "a.dcm", Window(-1000, 500))


def test_dicom_lookup_tables_are_applied(tmp_path):
    pydicom = pytest.importorskip("pydicom", reason="needs the dicom extra")

    def table(entries):
        item = pydicom.Dataset()
        item.add_new("LUTDescriptor", "US", [len(entries), 10, 16])
        item.add_new("LUTData", "OW", np.array(entries, "<u2").tobytes())
        return [item]

    stored = (13 - PICTURE // 85).astype(np.uint16)
    path = write_dicom(tmp_path / "a.dcm", stored, ModalityLUTSequence=table([300, 200, 100, 0]))
    assert_shows(path, Window(0, 300))
    assert_shows(write_dicom(path, stored, VOILUTSequence=table([65535, 43690, 21845, 0])))


def test_dicom_colours_are_red_green_and_blue(tmp_path):
    colours = np.dstack([PICTURE, 255 - PICTURE, PICTURE // 2])
    luminance = np.asarray(Image.fromarray(colours).convert("YCbCr"))
    palette = {}
    for name, entries in zip(("Red", "Green", "Blue"), colours[::8, ::8].reshape(4, 3).T, strict=True):
        palette[f"{name}PaletteColorLookupTableDescriptor"] = [4, 0, 16]
        palette[f"{name}PaletteColorLookupTableData"] = (entries.astype("<u2") * 257).tobytes()
    for path in (
        write_dicom(tmp_path / "rgb.dcm", colours, "RGB"),
        write_dicom(tmp_path / "ybr.dcm", luminance, "YBR_FULL"),
        write_dicom(tmp_path / "palette.dcm", PICTURE // 85, "PALETTE COLOR", **palette),
    ):
        assert np.abs(seen(path, channels=3) - colours).max() <= 3, path.name


def test_dicom_that_cannot_be_one_picture_says_why(tmp_path, monkeypatch):
    with pytest.raises(DptrainError, match=r"film\.dcm has 3 frames"):
        seen(write_dicom(tmp_path / "film.dcm", np.stack([TWELVE_BITS] * 3)))
    path = write_dicom(tmp_path / "a.dcm", TWELVE_BITS)
    (tmp_path / "cut.dcm").write_bytes(path.read_bytes()[:-100])
    with pytest.raises(DptrainError, match=r"cut\.dcm is not a readable image"):
        seen(tmp_path / "cut.dcm")
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(DptrainError, match=r'pip install "\.\[dicom\]"'):
        seen(path)


def test_files_past_a_limit_are_refused_before_they_are_decoded(tmp_path, monkeypatch):
    with pytest.raises(DptrainError, match="65,535 pixels a side"):
        seen(write_png(tmp_path / "a.png", 70_000_000, 1, 16, 0, []))
    with pytest.raises(DptrainError, match="80,000,000 pixels"):
        seen(write_dicom(tmp_path / "a.dcm", TWELVE_BITS, Rows=60_000, Columns=60_000))
    with (tmp_path / "a.webp").open("wb") as file:
        file.truncate(scans.MAX_BYTES + 1)
    with pytest.raises(DptrainError, match="512 MB"):
        seen(tmp_path / "a.webp")
    monkeypatch.setattr(dicom_files, "MAX_INFLATED_BYTES", 2**20)
    with pytest.raises(DptrainError, match="1 MB once unpacked"):
        seen(write_dicom(tmp_path / "a.dcm", TWELVE_BITS, syntax=DEFLATED, EncapsulatedDocument=bytes(2**21)))
