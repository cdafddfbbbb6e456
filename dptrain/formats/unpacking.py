"""The bytes of a table file that may be compressed, or be the only file in an archive."""

import io
import re
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np

from dptrain.errors import DptrainError, brief
from dptrain.formats.size_limits import Allowance

START = 4096  # bytes, which are enough to recognise a format
MAX_LAYERS = 3  # a .tar.gz has two
_BLOCK = 1 << 22  # bytes
_MOST_MEMBERS = 10_000  # of a tar archive, that are looked at

# fsspec would go by the extension, so it is told the compression by the pattern of a file's first bytes.
_COMPRESSIONS = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ",
    "lzma": rb"\x5d\0\0..(\xff{8}|.{5}\0{3})\0",
}
_ZIP = rb"PK(\x03\x04|\x05\x06)"
_TAR = rb".{257}ustar(\0|  \0)"
_UNSUPPORTED = rb"\x28\xb5\x2f\xfd|\x04\x22\x4d\x18|7z\xbc\xaf|Rar!\x1a"
_OFFICE_FILES = {"[Content_Types].xml", "mimetype"}  # a zip archive with one of these is a document


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """A stream of the unpacked file. A fault in reading it becomes an error that names the file."""
    try:
        packed_lines(path)
        with ExitStack() as stack:
            *_, stream = _layers(path, stack)
            yield stream
    except DptrainError:
        raise
    except Exception as error:  # each decompressor has errors of its own
        raise DptrainError(f"cannot read {path}: {getattr(error, 'strerror', '') or brief(error)}") from error


def packed_lines(path: Path) -> int:
    """The lines in a packed file, or 0 if it is not packed. One that unpacks to too much is refused."""
    status = path.stat()
    return _measured(path, (status.st_ino, status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=8)
def _measured(path: Path, version: tuple[int, ...]) -> int:
    """Unpack each layer without keeping it. A file is opened several times, and is measured once."""
    lines = 0
    with ExitStack() as stack:
        for stream in islice(_layers(path, stack), 1, None):
            allowance = Allowance.of(path)
            lines = 0
            while block := stream.read(_BLOCK):
                codes = np.frombuffer(block, np.uint8)
                feeds, returns, objects = (int(np.count_nonzero(codes == mark)) for mark in b"\n\r{")
                lines += max(feeds, returns)
                allowance.add(size=len(block), rows=max(feeds, returns, objects))  # JSON needs no lines.
    return lines


def _layers(path: Path, stack: ExitStack) -> Iterator[IO[bytes]]:
    """The file, then the one that is packed in it, and so on. The last is left at its start."""
    stream: IO[bytes] = stack.enter_context(path.open("rb"))
    yield stream
    for _ in range(MAX_LAYERS):
        stream.seek(0)
        inner = _inner_file(path, stream)
        if inner is None:
            break
        stream = stack.enter_context(inner)
        yield stream
    stream.seek(0)


def peek(stream: IO[bytes]) -> bytes:
    """The first bytes of the stream, which is left at its start."""
    start = stream.read(START)
    stream.seek(0)
    return start


def random_access(path: Path) -> Path | io.BytesIO:
    """The file for a library that jumps about in it: its path, or its unpacked bytes if it is packed."""
    with opened(path) as stream:
        return path if type(stream) is io.BufferedReader else io.BytesIO(stream.read())


def _inner_file(path: Path, stream: IO[bytes]) -> IO[bytes] | None:
    """The file that is packed in `stream`, or None if it is not packed."""
    start = peek(stream)
    for compression, mark in _COMPRESSIONS.items():
        if re.match(mark, start, re.DOTALL):
            from fsspec.compression import compr as decompressors  # most files need no such import

            return decompressors[compression](stream, mode="rb")
    # Archives are not left to fsspec, which would open the first of several files without a word.
    if re.match(_ZIP, start):
        archive = zipfile.ZipFile(stream)
        names = [name for name in archive.namelist() if not name.endswith("/")]
        return None if _OFFICE_FILES.intersection(names) else archive.open(_only_file(path, "zip", names))
    if re.match(_TAR, start, re.DOTALL):
        tar = tarfile.TarFile(fileobj=stream)
        names = [member.name for member in islice(tar, _MOST_MEMBERS) if member.isfile()]
        return tar.extractfile(_only_file(path, "tar", names))
    if re.match(_UNSUPPORTED, start):
        raise DptrainError(
            f"{path} is packed with zstd, lz4, 7z or rar: unpack it, or use gzip, bzip2, xz or zip"
        )
    return None


def _only_file(path: Path, kind: str, names: list[str]) -> str:
    names = [name for name in names if not PurePosixPath(name).name.startswith(".")]  # macOS adds these
    if len(names) != 1:
        raise DptrainError(f"{path} is a {kind} archive of {len(names)} files: unpack it, and name the table")
    return names[0]
