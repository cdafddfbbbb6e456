"""The bytes of a table file that may be compressed, or be the only file in an archive."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from dptrain.errors import DptrainError, brief

START = 4096  # bytes, which are enough to recognise a format or a text encoding
MAX_LAYERS = 3


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """A stream of the unpacked file. A fault in reading it becomes an error that names the file."""
    try:
        with ExitStack() as stack:
            stream: IO[bytes] = stack.enter_context(path.open("rb"))
            for _ in range(MAX_LAYERS):
                start = peek(stream)
                unpack = next((each for mark, each in _PACKINGS.items() if re.match(mark, start, re.S)), None)
                inner = unpack(path, stream) if unpack else None
                if inner is None:
                    break
                stream = stack.enter_context(inner)
            yield stream
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError) as error:
        raise DptrainError(f"cannot read {path}: {getattr(error, 'strerror', '') or brief(error)}") from error


def peek(stream: IO[bytes]) -> bytes:
    """The first bytes of the stream, which is left at its start."""
    start = stream.read(START)
    stream.seek(0)
    return start


def random_access(path: Path) -> Path | io.BytesIO:
    """The file for a library that jumps about in it: its path, or its unpacked bytes if it is packed."""
    with opened(path) as stream:
        return path if type(stream) is io.BufferedReader else io.BytesIO(stream.read())


def _zip_member(path: Path, stream: IO[bytes]) -> IO[bytes] | None:
    archive = zipfile.ZipFile(stream)
    names = archive.namelist()
    if {"[Content_Types].xml", "mimetype"}.intersection(names):  # an office document, not a packed file
        stream.seek(0)
        return None
    try:
        return archive.open(_only_file(path, "zip", [name for name in names if not name.endswith("/")]))
    except RuntimeError as error:  # a password, or a method that the standard library lacks
        raise DptrainError(f"cannot unpack the zip archive {path}: {brief(error)}") from error


def _tar_member(path: Path, stream: IO[bytes]) -> IO[bytes] | None:
    archive = tarfile.TarFile(fileobj=stream)
    return archive.extractfile(_only_file(path, "tar", [each.name for each in archive if each.isfile()]))


def _only_file(path: Path, kind: str, names: list[str]) -> str:
    names = [name for name in names if not PurePosixPath(name).name.startswith(".")]  # macOS adds these
    if len(names) != 1:
        raise DptrainError(f"{path} is a {kind} archive of {len(names)} files: unpack it, and name the table")
    return names[0]


def _unsupported(path: Path, stream: IO[bytes]) -> None:
    raise DptrainError(
        f"{path} is packed with zstd, lz4, 7z or rar: unpack it, or use gzip, bzip2, xz or zip"
    )


# By the pattern of a file's first bytes, what opens the file inside.
_PACKINGS: dict[bytes, Callable[[Path, IO[bytes]], Any]] = {
    rb"\x1f\x8b": lambda _, stream: gzip.open(stream),  # noqa: SIM115
    rb"BZh[1-9](1AY&SY|\x17rE8P)": lambda _, stream: bz2.open(stream),  # noqa: SIM115
    rb"\xfd7zXZ|\x5d\0\0..(\xff{8}|.{5}\0{3})\0": lambda _, stream: lzma.open(stream),  # noqa: SIM115
    rb"PK(\x03\x04|\x05\x06)": _zip_member,
    rb".{257}ustar(\0|  \0)": _tar_member,
    rb"\x28\xb5\x2f\xfd|\x04\x22\x4d\x18|7z\xbc\xaf|Rar!\x1a": _unsupported,
}
