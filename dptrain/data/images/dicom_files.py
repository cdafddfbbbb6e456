"""Recognising DICOM files, and parsing them with pydicom within limits of size."""

import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from dptrain import extras
from dptrain.data.images.scans import check_bytes, check_size, several_frames
from dptrain.errors import DptrainError

SUFFIXES = {".dcm", ".dicom", ".dic", ".ima"}
MAX_INFLATED_BYTES = 256 * 2**20
_MOST_READS = 500_000  # a tag takes two or three, so this bounds the time and the memory for parsing
# A file has its mark after a preamble. One that lacks both starts with a tag of group 2 or 8.
_START = re.compile(rb".{128}DICM|[\x02\x08]\0[\0-\x18]\0([A-Z]{2}.\0|.\0\0\0)", re.DOTALL)
_PIXEL_GROUP = 0x7FE0
_OUTLINES_AND_DOSES = ("SEG", "RTDOSE")  # modalities that have pixels, and that are no pictures of a patient


class Header(NamedTuple):
    """What is known of a DICOM file before its pixels are read."""

    is_picture: bool  # which a DICOMDIR or a report is not
    patient: str  # PatientID, which may be empty


def is_dicom(path: Path) -> bool:
    """Whether the file's extension or its first bytes say so. Scanners often give no extension."""
    if path.suffix.lower() in SUFFIXES:
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _START.match(file.read(132)) is not None


def header(path: Path) -> Header:
    """The header of a file that is within the limits."""
    dataset = parsed(path, with_pixels=False)
    return Header(has_picture(path, dataset), str(dataset.get("PatientID") or "").strip())


def has_picture(path: Path, dataset: Any) -> bool:
    """Whether a parsed file is an image. One past the limits, or with several frames, is refused."""
    if dataset.get("Modality") in _OUTLINES_AND_DOSES:
        return False
    kind = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
    if "Rows" not in dataset or "PhotometricInterpretation" not in dataset:
        if not kind or "Image Storage" in kind.name:
            raise ValueError("it is cut short, or is not DICOM")
        return False
    frames = int(dataset.get("NumberOfFrames") or 1)
    if frames > 1:
        raise several_frames(path, f"{frames:,}")
    check_size(path, dataset.Columns, dataset.Rows)
    if (
        dataset.Rows * dataset.Columns * dataset.SamplesPerPixel * dataset.BitsAllocated
        > 8 * MAX_INFLATED_BYTES
    ):
        raise _too_large(path)
    return True


def _too_large(path: Path) -> DptrainError:
    return DptrainError(f"{path} is past the limit of {MAX_INFLATED_BYTES >> 20} MB once unpacked: shrink it")


def parsed(path: Path, with_pixels: bool) -> Any:
    """The file as a pydicom Dataset that knows its transfer syntax."""
    pydicom = extras.require("pydicom", "dicom", f"{path} is a DICOM file, and reading it")
    syntaxes = pydicom.uid

    def at_the_end(tag: Any, *_: object) -> bool:
        return not with_pixels and tag.group == _PIXEL_GROUP

    with _limited(path) as file:
        pydicom.filereader.read_preamble(file, force=True)
        meta = pydicom.filereader.read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
        if meta.get("TransferSyntaxUID") == syntaxes.DeflatedExplicitVRLittleEndian:
            # pydicom would inflate it without a limit.
            dataset = pydicom.filereader.read_dataset(
                _inflated(path, file), False, True, stop_when=at_the_end
            )
            dataset.file_meta = pydicom.FileMetaDataset(meta)
            dataset.file_meta.TransferSyntaxUID = syntaxes.ExplicitVRLittleEndian
            return dataset
        file.seek(0)
        dataset = pydicom.filereader.read_partial(file, stop_when=at_the_end, force=True)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        is_implicit, is_little_endian = dataset.original_encoding
        explicit = syntaxes.ExplicitVRLittleEndian if is_little_endian else syntaxes.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = syntaxes.ImplicitVRLittleEndian if is_implicit else explicit
    return dataset


class _Limited:
    """A stream that allows only so many reads, and sets no more memory aside for one than it has bytes."""

    def __init__(self, path: Path, stream: IO[bytes], size: int) -> None:
        self.name = str(path)
        self.seek = stream.seek
        self.tell = stream.tell
        self._stream = stream
        self._size = size
        self._reads = 0

    def read(self, count: int = -1) -> bytes:
        self._reads += 1
        if self._reads > _MOST_READS:
            raise DptrainError(
                f"{self.name} has too many DICOM tags, past about {_MOST_READS // 2:,}: remove it"
            )
        return self._stream.read(min(count, self._size))


@contextmanager
def _limited(path: Path) -> Iterator[_Limited]:
    size = check_bytes(path)
    with path.open("rb") as file:
        yield _Limited(path, file, size)


def _inflated(path: Path, file: _Limited) -> _Limited:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    contents = io.BytesIO()
    while not inflater.eof and (packed := file.read(2**14)):  # deflate packs at most 1,032 bytes into one
        contents.write(inflater.decompress(packed))
        if contents.tell() > MAX_INFLATED_BYTES:
            raise _too_large(path)
    size = contents.tell()
    contents.seek(0)
    return _Limited(path, contents, size)
