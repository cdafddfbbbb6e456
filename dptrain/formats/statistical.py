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
from dptrain.findings import Finding
from dptrain.findings.about_files import LabelsFromCatalog
from dptrain.formats import statistical_dates, unpacking, value_labels
from dptrain.formats.grid import NUMBER, TEXT, Cells, Grid, check_width
from dptrain.formats.header import Expected
from dptrain.formats.size_limits import Allowance
from dptrain.formats.typed_columns import duration_texts, float_texts

Labels = dict[str, dict[Any, str]]  # by variable, the label of each code
_SECONDS_A_DAY = 86_400


@dataclass(frozen=True)
class Package:
    """One file format of a statistics package."""

    name: str
    mark: bytes  # the pattern of a file's first bytes
    function: str  # pyreadstat's reader
    dates: Callable[[str, np.ndarray], np.ndarray | None]  # see statistical_dates.py
    declares_missing: bool = False  # whether a file lists the codes that stand for missing values
    has_catalog: bool = False  # whether the value labels are in a file of their own

    def recognises(self, start: bytes) -> bool:
        """Whether a file with these first bytes has this format."""
        return re.match(self.mark, start, re.DOTALL) is not None

    def read(self, path: Path, config: DatasetConfig, expected: Expected) -> Grid:
        """The file's variables as text cells. Values that the file declares as missing are empty."""
        library = require("pyreadstat", "stats", f"{path}, a {self.name} file,")
        options = {"encoding": config.encoding} if config.encoding else {}
        catalog = _find_catalog(path) if self.has_catalog else None
        try:
            frame, meta = _within_limits(getattr(library, self.function), path, options)
            if self.has_catalog:
                labels = _catalog_labels(library, catalog, meta) if catalog else {}
            elif self.declares_missing:
                labels = _labels_of_valid_codes(library, path, meta, config.encoding or meta.file_encoding)
            else:
                labels = meta.variable_value_labels
        except DptrainError:
            raise
        except Exception as error:  # pyreadstat's errors have no common base
            hint = "; dataset.encoding names its encoding" if re.search("encod|codec", str(error)) else ""
            raise DptrainError(f"cannot read {path} as a {self.name} file: {brief(error)}{hint}") from error
        findings: list[Finding] = [LabelsFromCatalog(path, catalog.name)] if catalog else []
        columns = []
        for name in frame.columns:
            stored = meta.readstat_variable_types[name]
            display = meta.original_variable_types.get(name) or ""
            cells = self._cells(frame[name], stored, display, expected.first_reading)
            if name in labels:
                by_text = {_spelling(code, stored): str(label) for code, label in labels[name].items()}
                measure = meta.variable_measure.get(name)
                cells, about_labels = value_labels.applied(cells, by_text, measure, path, name)
                findings += about_labels
            columns.append(cells)
        lines = np.arange(1, len(frame) + 1)
        return Grid(path, list(frame.columns), columns, lines, findings=tuple(findings), has_schema=True)

    def _cells(self, series: Any, stored: str, display: str, first_reading: bool) -> Cells:
        if stored == "string":
            texts = pa.array(series.to_numpy(object, na_value=None), pa.large_string())
            return Cells.of(pa.chunked_array([texts]), TEXT)
        numbers = series.to_numpy(np.float64, na_value=np.nan)
        absent = ~np.isfinite(numbers)
        dates = self.dates(display, np.where(absent, 0, numbers))
        if statistical_dates.counts_seconds(display) and not first_reading:
            texts = duration_texts(np.where(absent, 0, numbers), _SECONDS_A_DAY)
            declared = NUMBER
        elif dates is None:
            texts = float_texts(numbers, single_precision=stored == "float")
            declared = NUMBER
        else:
            texts = _date_texts(dates)
            declared = None
        return Cells.of(pa.chunked_array([pc.if_else(absent, None, texts)]), declared)


def _within_limits(read: Callable[..., Any], path: Path, options: dict[str, str]) -> tuple[Any, Any]:
    """The file's frame and metadata, unless its header or its rows show that it holds too much."""
    allowance = Allowance.of(path)
    _, header = read(_source(path), metadataonly=True, **options)
    width = max(1, header.number_columns)
    check_width(path, width)
    row_size = sum(header.variable_storage_width.values())

    def check(rows: int) -> None:
        allowance.check(size=rows * row_size, rows=rows, cells=rows * width)

    if header.number_rows and header.number_rows > 0:
        check(header.number_rows)
        row_limit = 0  # none
    else:  # Some files do not say how many rows they have.
        row_limit = 1 + allowance.most_rows(width, row_size)
    # Its own conversion knows only some date formats, and wraps durations at 24 hours.
    frame, meta = read(_source(path), disable_datetime_conversion=True, row_limit=row_limit, **options)
    check(len(frame))
    return frame, meta


def _date_texts(dates: np.ndarray) -> pa.Array:
    texts = pa.array(np.datetime_as_string(dates.astype("datetime64[ms]")).tolist(), pa.large_string())
    without_zeros = pc.replace_substring_regex(texts, r"(T00:00:00)?\.000$", "")
    return pc.replace_substring(without_zeros, "T", " ")


def _spelling(code: Any, stored: str) -> str:
    """A labelled value as its cells spell it."""
    if isinstance(code, str):
        return code.strip()
    return float_texts(np.array([code], float), single_precision=stored == "float")[0].as_py()


def _source(path: Path) -> str | IO[bytes]:
    source = unpacking.random_access(path)
    return str(source) if isinstance(source, Path) else source


def _labels_of_valid_codes(library: Any, path: Path, meta: Any, encoding: str) -> Labels:
    """The value labels of an SPSS file, without those of the codes that it declares as missing."""
    _, declared = library.read_sav(_source(path), metadataonly=True, user_missing=True, encoding=encoding)

    def is_missing(name: str, code: Any) -> bool:
        return any(span["lo"] <= code <= span["hi"] for span in declared.missing_ranges.get(name, ()))

    return {
        name: {code: label for code, label in labels.items() if not is_missing(name, code)}
        for name, labels in meta.variable_value_labels.items()
    }


def _find_catalog(path: Path) -> Path | None:
    candidates = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def _catalog_labels(library: Any, catalog: Path, meta: Any) -> Labels:
    """The value labels of each SAS variable. The catalog has them under the name of the variable's format."""
    _, catalog_meta = library.read_sas7bcat(str(catalog))
    by_format = {_without_width(name): labels for name, labels in catalog_meta.value_labels.items()}
    formats = {column: _without_width(name) for column, name in meta.variable_to_label.items()}
    return {column: by_format[name] for column, name in formats.items() if name in by_format}


def _without_width(sas_format: str) -> str:
    return sas_format.rstrip("0123456789.")


PACKAGES = (
    Package("Stata", rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01", "read_dta", statistical_dates.stata),
    Package("SPSS", rb"\$FL[23]@\(#\)", "read_sav", statistical_dates.spss, declares_missing=True),
    Package("SPSS portable", rb".{40}ASCII SPSS PORT FILE", "read_por", statistical_dates.spss),
    Package("SAS", rb"\0{12}\xc2\xea\x81\x60", "read_sas7bdat", statistical_dates.sas, has_catalog=True),
    Package(
        "SAS transport", rb"HEADER RECORD\*{7}LIB", "read_xport", statistical_dates.sas, has_catalog=True
    ),
)
