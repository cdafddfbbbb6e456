"""Writing a file so that a reader finds the old one or the new one, whole, whenever the writer dies."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dptrain.errors import DptrainError

_STAGING = ".dptrain-partial-"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a full disk or a read-only folder into a message."""
    try:
        yield
    except OSError as error:
        raise DptrainError(f"cannot write {path}: {error.strerror or error}") from error


def write_whole(path: Path, data: bytes | str, keep_old_as: Path | None = None) -> None:
    """Replace the file at `path` in one step, once the new contents are on the disk."""
    with replacing(path, keep_old_as) as file:
        file.write(_as_bytes(data))


@contextmanager
def replacing(path: Path, keep_old_as: Path | None = None) -> Iterator[BinaryIO]:
    """A file to write bit by bit, which takes the place of `path` if the block ends without an error."""
    # Staged in a folder, because tempfile's own files are readable by their owner alone.
    with writing(path), tempfile.TemporaryDirectory(prefix=_STAGING, dir=path.parent) as staging:
        with open(Path(staging, "data"), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if keep_old_as is not None and path.exists():
            os.replace(path, keep_old_as)
        os.replace(file.name, path)
    with suppress(OSError):  # not every system can sync a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def refuse_unless_free(path: Path) -> None:
    """Refuse a place that `write_folder` cannot take: anything but a new or an empty folder."""
    with writing(path):
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise DptrainError(f"{path} exists and is not an empty folder: name a new one")
        if path.resolve() == Path.cwd():  # replacing it would leave the user's shell in a deleted folder
            raise DptrainError(f"{path} is the current folder: name a new one")


def write_folder(path: Path, files: Mapping[str, bytes | str]) -> None:
    """Make the folder with these files, by their relative names, in one step. An empty one is replaced."""
    with writing(path):
        place = path.resolve()
        place.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_STAGING, dir=place.parent) as staging:
            folder = Path(staging, "data")
            for name, data in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with open(folder / name, "wb") as file:
                    file.write(_as_bytes(data))
                    file.flush()
                    os.fsync(file.fileno())
            if place.exists():
                shutil.copymode(place, folder)
                place.rmdir()  # which fails if it has been filled meanwhile
            folder.rename(place)


def level_dates(paths: Iterable[Path], moment: float) -> None:
    """Give the files and folders one date. Any that belong to another user are skipped."""
    for path in paths:
        with suppress(OSError):
            os.utime(path, (moment, moment))


def remove_partial_writes(folder: Path) -> None:
    """Delete what a writer that was killed left in `folder`. No other may be writing there."""
    for staging in folder.glob(f"{_STAGING}*"):
        shutil.rmtree(staging, ignore_errors=True)


def _as_bytes(data: bytes | str) -> bytes:
    return data.encode(errors="backslashreplace") if isinstance(data, str) else data
