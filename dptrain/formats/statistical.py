"""The files of Stata, SPSS and SAS as grids, read with pyreadstat."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dptrain.config.schema import DatasetConfig
from dptrain.errors import DptrainError, brief
from dptrain.extras import require
from dptrain.formats import statistical_dates, unpacking, value_labels
from dptrain.formats.grid import NUMBER, TEXT, Cells, Grid, check_width
from dptrain.formats.header import Expected

Labels = dict[str, dict[Any, str]]  # by variable, the label of each code


@dataclass(frozen=True)
class Package:
    """One file format of a statistics package."""

    name: str
    mark: bytes  # the pattern of a file's first bytes
    function: str  # pyreadstat's reader
    dates: Callable[[str, np.ndarray], np.ndarray | None]  # see epochs.py
    labels: Callable[[Any, Path, Any, list[str]], Labels]  # takes pyreadstat, the path, metadata and notes

    def recognises(self, start: bytes) -> bool:
        """Whether a file with these first bytes has this format."""
        return re.match(self.mark, start, re.DOTALL) is not None

    def read(self, path: Path, config: DatasetConfig, expected: Expected) -> Grid:
        """The file's variables as text cells. Values that the file declares as missing are empty."""
        library = require("pyreadstat", "stats", f"{path}, a {self.name} file,")
        findings: list[str] = []
        options = {"encoding": config.encoding} if config.encoding else {}
        try:
            # Its own conversion knows only some date formats, and wraps durations at 24 hours.
            frame, meta = getattr(library, self.function)(
                _source(path), disable_datetime_conversion=True, **options
            )
            meta.file_encoding = config.encoding or meta.file_encoding
            labels = self.labels(library, path, meta, findings)
        except Exception as error:  # pyreadstat's errors have no common base
            hint = "; dataset.encoding names its encoding" if re.search("encod|codec", str(error)) else ""
            raise DptrainError(f"cannot read {path} as a {self.name} file: {brief(error)}{hint}") from error
        check_width(path, len(frame.columns))
        columns = []
        for name in frame.columns:
            stored = meta.readstat_variable_types[name]
            cells = self._cells(frame[name], stored, meta.original_variable_types.get(name) or "")
            if name in labels:
                named = {_spelling(code, stored): str(label) for code, label in labels[name].items()}
                title, measure = f"{path}: column {name!r}", meta.variable_measure.get(name)
                cells = value_labels.applied(cells, named, measure, title, findings)
            columns.append(cells)
        return Grid(
            path,
            list(frame.columns),
            columns,
            np.arange(1, len(frame) + 1),
            findings=findings,
            has_schema=True,
        )

    def _cells(self, series: Any, stored: str, display: str) -> Cells:
        if stored == "string":
            texts = pa.array(series.to_numpy(object, na_value=None), pa.large_string())
            return Cells.of(pa.chunked_array([texts]), TEXT)
        numbers = series.to_numpy(np.float64, na_value=np.nan)
        absent = ~np.isfinite(numbers)
        dates = self.dates(display, np.where(absent, 0, numbers))
        texts = _number_texts(numbers, stored) if dates is None else _date_texts(dates)
        texts = pc.if_else(absent, None, texts)
        return Cells.of(pa.chunked_array([texts]), NUMBER if dates is None else None)


def _number_texts(numbers: np.ndarray, stored: str) -> pa.Array:
    """Whole numbers with all their digits, and the others in the fewest that give the stored value."""
    whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2**63)
    integers = pa.array(np.where(whole, numbers, 0).astype(np.int64))
    fractions = pa.array(numbers.astype(np.float32) if stored == "float" else numbers)
    return pc.if_else(whole, integers.cast(pa.large_string()), fractions.cast(pa.large_string()))


def _date_texts(dates: np.ndarray) -> pa.Array:
    texts = pa.array(np.datetime_as_string(dates.astype("datetime64[ms]")).tolist(), pa.large_string())
    return pc.replace_substring(pc.replace_substring_regex(texts, r"(T00:00:00)?\.000$", ""), "T", " ")


def _spelling(code: Any, stored: str) -> str:
    """A labelled value as its cells spell it."""
    return (
        code.strip() if isinstance(code, str) else _number_texts(np.array([code], float), stored)[0].as_py()
    )


def _source(path: Path) -> str | IO[bytes]:
    source = unpacking.random_access(path)
    return str(source) if isinstance(source, Path) else source


def _own_labels(library: Any, path: Path, meta: Any, findings: list[str]) -> Labels:
    return meta.variable_value_labels


def _valid_labels(library: Any, path: Path, meta: Any, findings: list[str]) -> Labels:
    """The value labels of an SPSS file, without those of the codes that it declares as missing."""
    options = {"metadataonly": True, "user_missing": True, "encoding": meta.file_encoding}
    missing = library.read_sav(_source(path), **options)[1].missing_ranges
    return {
        name: {
            code: label
            for code, label in labels.items()
            if not any(each["lo"] <= code <= each["hi"] for each in missing.get(name, ()))
        }
        for name, labels in meta.variable_value_labels.items()
    }


def _catalog_labels(library: Any, path: Path, meta: Any, findings: list[str]) -> Labels:
    """The value labels of each variable, from a catalog beside the data set."""
    catalogs = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    catalog = next((each for each in catalogs if each.is_file()), None)
    if catalog is None:
        return {}
    findings.append(f"{path}: value labels are taken from {catalog.name}")
    formats = library.read_sas7bcat(str(catalog))[1].value_labels
    by_name = {name.rstrip("0123456789."): labels for name, labels in formats.items()}  # without the width
    used = {column: name.rstrip("0123456789.") for column, name in meta.variable_to_label.items()}
    return {column: by_name[name] for column, name in used.items() if name in by_name}


PACKAGES = (
    Package(
        "Stata", rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01", "read_dta", statistical_dates.stata, _own_labels
    ),
    Package("SPSS", rb"\$FL[23]@\(#\)", "read_sav", statistical_dates.spss, _valid_labels),
    Package("SPSS portable", rb".{40}ASCII SPSS PORT FILE", "read_por", statistical_dates.spss, _own_labels),
    Package("SAS", rb"\0{12}\xc2\xea\x81\x60", "read_sas7bdat", statistical_dates.sas, _catalog_labels),
    Package("SAS transport", rb"HEADER RECORD\*{7}LIB", "read_xport", statistical_dates.sas, _catalog_labels),
)
