"""Each input column's type and declarations, and the choice of its encoding."""

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from dptrain.data.encoding import required
from dptrain.data.estimates import categories, scales
from dptrain.data.records.label_columns import TargetScales, declared_target_scales, label_kinds
from dptrain.data.records.record_files import Records
from dptrain.data.source import Request
from dptrain.errors import DptrainError
from dptrain.formats import column_settings
from dptrain.formats.grid import Cells, name_key
from dptrain.privacy.statistics import Statistics
from dptrain.privacy.tally import Tally
from dptrain.tables import codes
from dptrain.tables.descriptions import Description
from dptrain.tables.features import declared_digests
from dptrain.tables.numerals import read_numbers
from dptrain.tables.values import (
    CATEGORY,
    CONVENTION,
    DATE,
    MISSING,
    NUMBER,
    Reading,
    Values,
    category_name,
    name_digests,
)
from dptrain.user_text import fold

# The statistics budget is divided in portions, and an undeclared number or date column gets one. A category
# that is missed still has a shared input, but a target with a wrong scale spoils the run.
CATEGORY_PORTION, TARGET_PORTION = 0.25, 4.0
LIMIT = 3.0  # a scaled value is clipped at this many estimated standard deviations


@dataclass(frozen=True)
class InputColumn:
    """An input column's name and type, with the bounds or the categories that the user declared for it."""

    name: str
    kind: str
    bounds: tuple[float, float] | None = None
    categories: list[str] | None = None
    reading: Reading | None = None  # of categories

    @property
    def description(self) -> Description:
        """The part of its saved description that needs no estimate."""
        return {"name": self.name, "kind": self.kind, **(self.reading._asdict() if self.reading else {})}

    @property
    def portion(self) -> float:
        """The column's portion of the statistics budget: 0 if its bounds or categories are declared."""
        if self.bounds or self.categories:
            return 0.0
        return CATEGORY_PORTION if self.kind == CATEGORY else 1.0

    def describe(
        self, values: np.ndarray, weights: np.ndarray, statistics: Statistics | None, share: float, bins: int
    ) -> Description:
        """The description to save for this column (see features.py), declared or estimated with noise.

        `values` are private: they go to a noised estimator and nowhere else.
        """
        described = self.description
        if self.categories:
            return described | {"categories": self.categories}
        if self.bounds:
            low, high = self.bounds
            edges = np.linspace(low, high, bins + 1)[1:-1].tolist()
            return described | {
                "centre": (low + high) / 2,
                "scale": (high - low) / 4,
                "limit": 2,
                "edges": edges,
            }
        spread = scales.estimate(values, weights, statistics, share) if statistics else None
        if spread is None:
            return described | {"edges": []}
        centre, scale = spread.centre_and_scale()
        edges = spread.edges(bins) if bins > 1 else []
        return described | {
            "centre": centre,
            "scale": scale,
            "limit": LIMIT,
            "edges": edges,
            "clear": spread.clear,
        }


@dataclass(frozen=True)
class NamedColumn(InputColumn):
    """A column of undeclared categories, which are selected by their names."""

    names: dict[int, str] = field(default_factory=dict, repr=False)  # of all its values, by digest
    users: np.ndarray | None = field(default=None, repr=False)  # whose each training row is

    def describe(
        self, values: np.ndarray, weights: np.ndarray, statistics: Statistics | None, share: float, bins: int
    ) -> Description:
        """The description, with the names that pass the selection."""
        kept = []
        if statistics:
            tally = Tally.of(statistics, len(values), self.users).part(share)
            kept = categories.common_names(values, self.names, tally, self.users is not None)
        return self.description | {"names": kept, "clear": bool(kept)}


def bin_count(size: int) -> int:
    """The default number of bins for a numeric column, in a table of `size` units.

    Each bin adds weights that get noise, which a small table cannot afford, so it gets none.
    """
    return min(12, size // 750) if size >= 3000 else 0


def in_name_order(records: Records) -> Records:
    """The records with their inputs sorted by name, if the file has a header.

    Neither the model inputs nor the test split then depend on the order of the file's columns.
    """
    names = records.grid.names
    return (
        replace(
            records,
            inputs=sorted(
                records.inputs, key=lambda at: (name_key(names[at]), names[at] * records.grid.keyed)
            ),
        )
        if names
        else records
    )


def declare(records: Records, values: Values, request: Request) -> tuple[list[InputColumn], TargetScales]:
    """The input columns with their types and declarations, and the declared bounds of regression targets."""
    grid, dataset = records.grid, request.dataset
    bounds = column_settings.declared_bounds(grid, dataset.bounds)
    listed = column_settings.declared_categories(grid, dataset.categories)
    forced = column_settings.find_all(grid, "dataset.categorical", dataset.categorical)
    targets = label_kinds(records, request)
    for key, named, allowed in (
        ("bounds", bounds, {*records.inputs, *targets}),
        ("categories", listed, set(records.inputs)),
        ("categorical", forced, set(records.inputs)),
    ):
        for column in set(named) - allowed:
            raise DptrainError(f"dataset.{key} has no effect on {grid.title(column)}, which is not an input")
    saved, columns = _known_columns(request), []
    for column in records.inputs:
        name, coded = grid.name(column), column in forced or column in listed
        before = saved.get(name_key(name), {})
        if column in bounds and coded:
            raise DptrainError(f"dataset.bounds has no effect on {grid.title(column)}, which is categorical")
        if column in bounds:
            kind = DATE if values.kind(column) == DATE else NUMBER
            columns.append(InputColumn(name, kind, values.bounds(column, kind, bounds[column])))
            continue
        kind = values.kind(column)
        reading = Reading.of(before) if before else _reading(values, column, listed.get(column))
        columns.append(
            InputColumn(name, kind, None, listed.get(column), reading if kind == CATEGORY else None)
        )
    return columns, declared_target_scales(values, targets, bounds)


def stated_kinds(records: Records, request: Request) -> dict[int, str]:
    """The types of the input columns that the settings, a saved run or the schema give. No cell is read."""
    grid, dataset = records.grid, request.dataset
    kinds = {at: str(grid.columns[at].declared) for at in records.inputs if grid.has_schema}
    kinds = {at: kind for at, kind in kinds.items() if kind in (NUMBER, CATEGORY)}
    saved = _known_columns(request)
    for at in records.inputs:
        before = saved.get(name_key(grid.name(at)))
        if before and (before["name"] == grid.name(at) or not grid.keyed):
            kinds[at] = before["kind"]
    for column, bounds in column_settings.declared_bounds(grid, dataset.bounds).items():
        cells = Cells.of(pa.chunked_array([list(map(str, bounds))], pa.large_string()))
        kinds[column] = DATE if np.isnan(read_numbers(cells)[0]).all() else NUMBER
    coded = column_settings.find_all(grid, "dataset.categorical", dataset.categorical)
    return kinds | dict.fromkeys(
        [*coded, *column_settings.declared_categories(grid, dataset.categories)], CATEGORY
    )


def _known_columns(request: Request) -> dict[str, Description]:
    """By `name_key`, the columns of the run that is resumed, or whose weights this one starts from."""
    known = request.saved or request.earlier
    return {name_key(each["name"]): each for each in (required(known.table).columns if known else [])}


def with_names(records: Records, columns: list[InputColumn], users: np.ndarray | None) -> list[InputColumn]:
    """The columns, with each one of undeclared categories as a NamedColumn."""

    def named(at: int, column: InputColumn) -> InputColumn:
        if column.reading is None or column.categories:
            return column
        names = [category_name(text, column.reading) for text in records.grid.columns[at].values.to_pylist()]
        digests = name_digests(names, column.reading).tolist()
        return NamedColumn(**vars(column), names=dict(zip(digests, names, strict=True)), users=users)

    return list(map(named, records.inputs, columns))


def _reading(values: Values, column: int, listed: list[str] | None) -> Reading:
    usually_missing = {
        fold(word) for word in (*MISSING, *map(str, column_settings.as_list(values.config.missing)))
    }
    present = [name for name in listed or [] if name and name in usually_missing]
    return Reading(
        listed is None and values.is_typed_text(column), present, typography=True, murmur=listed is None
    )


def refuse_unused_settings(records: Records, values: Values, request: Request) -> None:
    """Refuse a setting for numbers or dates where no cell is one. That is known before the survey is paid."""
    dataset = request.dataset

    def has(kind: str) -> bool:
        columns = [at for at in records.inputs if values.kinds.get(at, kind) == kind]
        return any(np.logical_or(*values.readable(at, kind)).any() for at in columns)

    if dataset.bins is not None and not has(NUMBER) and not has(DATE):
        raise DptrainError("dataset.bins has no effect: no input column holds numbers or dates")
    if dataset.day_first is not None and not has(DATE):
        raise DptrainError("dataset.day_first has no effect: no input column holds dates")
    if dataset.decimal != "auto" and not has(NUMBER) and not records.numeric_labels(request):
        raise DptrainError("dataset.decimal has no effect: no input column holds numbers")


def same_columns(columns: list[InputColumn], saved: list[Description]) -> bool:
    """Whether the columns have the names and kinds of those that a run saved."""
    return [(name_key(c.name), c.kind) for c in columns] == [(name_key(c["name"]), c["kind"]) for c in saved]


def note_odd_columns(records: Records, columns: list[InputColumn], parsed: list[np.ndarray]) -> None:
    """Add a note for each column that is empty, has undeclared categories, or is mostly unique."""
    findings = records.grid.findings
    for at, column, values in zip(records.inputs, columns, parsed, strict=True):
        if column.kind != CATEGORY:
            if np.isnan(values).all():
                findings.append(f"{records.grid.title(at)} is empty")
            elif (
                records.grid.columns[at].counts[codes.zero_padded(records.grid.columns[at])].sum()
                >= CONVENTION
            ):
                findings.append(
                    f"{records.grid.title(at)} is read as numbers, though some have leading zeros; "
                    "if they are codes, name it in dataset.categorical"
                )
            continue
        title, present = records.grid.title(at), values[values != 0]
        if not (column.reading and column.reading.exact):
            codes.note_twins(title, [records.grid.columns[at]], findings)
        if not len(present):
            findings.append(f"{title} is empty")
        elif column.categories:
            listed = declared_digests(column.description | {"categories": column.categories})
            others = np.count_nonzero(~np.isin(present, listed))
            if others:
                findings.append(
                    f"{others:,} value(s) of {title} are not in dataset.categories, and share one input"
                )
        elif len(np.unique(present)) > max(50, len(present) / 2):
            findings.append(
                f"most values of {title} occur once, so it adds only noise; dataset.drop leaves it out"
            )


def unscaled_notes(described: list[Description]) -> list[str]:
    """A note naming the number and date columns for which no scale was found; an empty list if none."""
    names = [each["name"] for each in described if each["kind"] != CATEGORY and "scale" not in each]
    if not names:
        return []
    return [
        f"the budget shows no scale for {len(names)} column(s) ({', '.join(names[:5])}"
        f"{', ...' if len(names) > 5 else ''}), which enter as logarithms; dataset.bounds would serve better"
    ]
