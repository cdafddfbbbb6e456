"""The files below a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from dptrain.errors import DptrainError


def walk(folder: Path, prefix: str = "", parents: frozenset[Path] = frozenset()) -> Iterator[str]:
    """The relative paths of the files in name order, following links. A hidden folder is listed as a file."""
    if folder.resolve() in parents:
        raise DptrainError(f"{folder} links back to a folder above it")
    for entry in entries(folder):
        if entry.is_dir() and not is_hidden(entry):
            yield from walk(entry, f"{prefix}{entry.name}/", parents | {folder.resolve()})
        else:
            yield prefix + entry.name


def entries(folder: Path) -> list[Path]:
    """What the folder holds, in name order."""
    try:
        return [folder / name for name in sorted(os.listdir(folder))]
    except OSError as error:
        raise DptrainError(f"cannot read the folder {folder}: {error.strerror}") from error


def is_hidden(entry: Path | str) -> bool:
    """Whether an operating system or a tool made it for itself."""
    return os.path.basename(entry).startswith((".", "__MACOSX", "@eaDir"))
