"""A manifest: a table with a row for each image, which gives its file, and perhaps its label and person."""

import os
import unicodedata
from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from dptrain.config.schema import DatasetConfig
from dptrain.data.images import dicom_files, pillow_files
from dptrain.data.images.folder_walk import entries, is_hidden, walk
from dptrain.data.images.listings import Listing
from dptrain.errors import DptrainError
from dptrain.formats.column_settings import as_list, find_all
from dptrain.formats.grid import Grid, MissingColumnError, find_name, is_position
from dptrain.formats.header import Expected
from dptrain.formats.opening import read_grid
from dptrain.tables.id_names import Meaning, meaning
from dptrain.user_text import quoted

CLASS_FOLDER = "folder"  # the value of dataset.label that leaves the labels to the class folders
_STEMS = ("metadata", "manifest", "labels")
_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx")
# The usual names of columns, with the surest first. Case and punctuation do not count.
_FILE_COLUMNS = ("file_name", "file", "file_path", "image_path", "path", "image", "image_name", "image_id")
_LABEL_COLUMNS = ("label", "class", "target")
_IMAGE_SUFFIXES = pillow_files.SUFFIXES | dicom_files.SUFFIXES


class NoFileColumnError(DptrainError):
    """A table has no column that is known to name files."""


def beside_images(folder: Path) -> Path | None:
    """The table in this folder whose name, such as metadata.csv, says that it is a manifest."""
    by_name = {entry.name.lower(): entry for entry in entries(folder)}
    names = (stem + suffix for stem in _STEMS for suffix in _SUFFIXES)
    return next((by_name[name] for name in names if name in by_name), None)


def read_manifest(path: Path, dataset: DatasetConfig, labelled: bool, keep_blank: bool = False) -> Listing:
    """The files that a manifest names, in its order, whether or not they exist."""
    grid = _read_table(path, dataset, labelled, keep_blank)
    column = _file_column(grid, dataset)
    finder = _FileFinder(path.parent)
    cells = grid.columns[column]
    found = [finder.name_of(text) for text in cells.values.to_pylist()]
    listing = Listing(path.parent, [found[code] for code in cells.codes], grid, file_column=column)
    return replace(listing, label_columns=_label_columns(listing, dataset)) if labelled else listing


def user_column(grid: Grid | None, setting: str | None) -> int | None:
    """The manifest's column that dataset.user names, if it names one."""
    if grid is None or setting is None:
        return None
    if is_position(setting):
        return grid.find("dataset.user", setting)
    return find_name(grid.names or [], setting)


def _read_table(path: Path, dataset: DatasetConfig, labelled: bool, keep_blank: bool) -> Grid:
    """A name that the header must have lets it be found below a title."""
    settings = {"image": as_list(dataset.image)}
    if labelled and dataset.label != CLASS_FOLDER:
        settings["label"] = as_list(dataset.label)
    keys = {str(name): key for key in settings for name in settings[key] if not is_position(name)}
    if keys or dataset.image is not None:
        key = f"dataset.{next(iter(keys.values()), 'image')}: "
        return read_grid(path, dataset, Expected(dataset.header, list(keys), key), keep_blank)
    for name in _FILE_COLUMNS:
        try:
            return read_grid(path, dataset, Expected(True, [name], "dataset.image: "), keep_blank)
        except MissingColumnError:
            continue
    raise _no_file_column(path)


def _no_file_column(path: Path) -> NoFileColumnError:
    return NoFileColumnError(f"set dataset.image to the column of {path} that names the image files")


def _usual_column(grid: Grid, names: tuple[str, ...]) -> int | None:
    columns = (find_name(grid.names or [], name) for name in names)
    return next((column for column in columns if column is not None), None)


def _file_column(grid: Grid, dataset: DatasetConfig) -> int:
    if dataset.image is not None:
        if len(as_list(dataset.image)) != 1:
            raise DptrainError("dataset.image must name one column, since a row is one picture")
        return find_all(grid, "dataset.image", dataset.image)[0]
    column = _usual_column(grid, _FILE_COLUMNS)
    if column is None:
        raise _no_file_column(grid.path)
    return column


def _label_columns(listing: Listing, dataset: DatasetConfig) -> list[int]:
    """The columns of dataset.label, or the one that can be meant. None if the folders are the classes."""
    grid = listing.manifest
    assert grid is not None
    taken = {listing.file_column, user_column(grid, dataset.ids)}
    if dataset.label == CLASS_FOLDER and find_name(grid.names or [], CLASS_FOLDER) is None:
        return []
    if as_list(dataset.label):
        columns = find_all(grid, "dataset.label", dataset.label)
        if taken & set(columns):
            raise DptrainError("dataset.label must name columns other than dataset.image and dataset.user")
        return columns
    usual = _usual_column(grid, _LABEL_COLUMNS)
    if usual is not None and usual not in taken:
        return [usual]

    others = [
        column
        for column in range(len(grid.columns))
        if column not in taken and grid.name(column) and meaning(grid.name(column)) < Meaning.SOME_ID
    ]
    first_folders = {name.partition("/")[0] for name in listing.names if "/" in name} - {"", ".."}
    may_have_class_folders = len(first_folders) > 1
    if len(others) == 1 and not may_have_class_folders:
        return others
    if not others and may_have_class_folders:
        return []
    advice = f"set dataset.label to the column of {grid.path} to predict"
    if others:
        advice += f", such as {quoted(grid.name(others[0]))}"
    if may_have_class_folders:
        advice += f", or to {CLASS_FOLDER} if the images' folders are their classes"
    raise DptrainError(advice)


class _FileFinder:
    """Finds the file that a cell means, which may lack its folders or its extension, or differ in case."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def name_of(self, text: str) -> str:
        """The file's path from the root. It is the cell's own if there is no such file."""
        name = text if os.path.isfile(self._root / text) else text.replace("\\", "/")
        if not name:
            return name
        name = os.path.normpath(name).replace(os.sep, "/")
        if os.path.isfile(self._root / name):
            path = Path(name)
            return path.relative_to(self._root).as_posix() if path.is_relative_to(self._root) else name
        matches = self._by_ending.get(_key(name), [])
        if len(matches) > 1:
            raise DptrainError(
                f"{quoted(text)} in the manifest may be {matches[0]} or {matches[1]}: "
                f"give each file's whole path from {self._root}"
            )
        return matches[0] if matches else name

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        """For a/b.png, the keys are a/b.png, a/b, b.png and b."""
        names = defaultdict(list)
        for name in walk(self._root):
            path = PurePosixPath(name)
            if is_hidden(name):
                continue
            for start in range(len(path.parts)):
                ending = "/".join(path.parts[start:])
                names[_key(ending)].append(name)
                if path.suffix.lower() in _IMAGE_SUFFIXES:
                    names[_key(ending.removesuffix(path.suffix))].append(name)
        return names


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
