"""The words for findings about how each column is read, and about what the noise will leave of a run."""

import datetime

from dptrain.config.typed_settings import Setting, as_typed
from dptrain.findings import about_check
from dptrain.findings.registry import words
from dptrain.reports import phrases
from dptrain.user_text import quoted

_SECOND_SPELLINGS = {"number": "decimal commas", "date": "day first"}
_DAY_ZERO = datetime.date(1899, 12, 30).toordinal()


def declared_classes(declaration: Setting | None) -> str:
    """The setting as it is typed, or examples of it."""
    if declaration is None:
        return "'dataset.classes=[no,yes]' or dataset.classes=10"
    return as_typed(declaration)


@words.register
def _column_read(found: about_check.ColumnRead) -> str:
    parts = [f"{found.distinct:,} different value(s)"]
    if found.extremes is not None:
        low, high = (_quantity(value, found.kind) for value in found.extremes)
        parts = [f"{low} to {high} {found.unit}".strip()]
    if found.second_spelling:
        parts.append(_SECOND_SPELLINGS[found.kind])
    parts += [f"{rule}: {count:,}" for rule, count in found.by_rule]
    if found.unreadable:
        parts.append(f"unreadable: {found.unreadable:,}")
    return "; ".join(parts)


def _quantity(value: float, kind: str) -> str:
    if kind == "number":
        return f"{value:.7g}"
    day = min(max(_DAY_ZERO + int(value // 1), 1), datetime.date.max.toordinal())
    return datetime.date.fromordinal(day).isoformat()


@words.register
def _uncertain_types(found: about_check.UncertainTypes) -> str:
    name, _ = found.kinds[0]
    return (
        f"{found.path}: too few units show privately whether {len(found.kinds):,} column(s), such as "
        f"{quoted(name)}, hold numbers, dates or categories.\n"
        f"Add {as_typed(found.remedy())}, or raise privacy.epsilon."
    )


@words.register
def _sparse_numbers_as_categories(found: about_check.SparseNumbersAsCategories) -> str:
    return (
        f"too few units show privately that {found.title} holds numbers, so they are categories; "
        f"{as_typed(found.remedy())} keeps them numbers"
    )


@words.register
def _too_few_units_for_classes(found: about_check.TooFewUnitsForClasses) -> str:
    return (
        f"{found.source} has too few units for its classes to be selected privately: at this epsilon a class "
        f"needs about {found.needed:,}. Declare them, as in {declared_classes(found.declaration)}; a "
        "quantity needs objective=regression."
    )


@words.register
def _labels_are_quantities(found: about_check.LabelsAreQuantities) -> str:
    return (
        f"{found.source} has {found.count:,} whole numbers from {found.lowest:,} to {found.highest:,}, each "
        "of which would be a class.\n"
        "To predict a quantity, set objective=regression. If they are classes, list them in dataset.classes."
    )


@words.register
def _too_few_units_to_learn(found: about_check.TooFewUnitsToLearn) -> str:
    units = f"{found.units:,} training {phrases.plural(found.unit)}"
    if found.rarer_class is not None:
        units += f" of the class {quoted(found.rarer_class)}"
    return (
        f"with {units} at epsilon {found.epsilon:g}, the model will probably be little better than a "
        f"constant; it takes about privacy.epsilon={found.epsilon_needed:g}, or more data"
    )
