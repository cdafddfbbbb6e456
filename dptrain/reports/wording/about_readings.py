"""The words for findings about reading rules, and about values that only look like values."""

from dptrain.config.typed_settings import Setting, as_typed
from dptrain.findings import about_readings
from dptrain.findings.registry import words
from dptrain.reports.wording.about_cells import first_cell


@words.register
def _read_by_rule(found: about_readings.ReadByRule) -> str:
    return f"{first_cell(found.cells)} {found.meaning} ({found.cells.count:,} such cell(s) in all)"


@words.register
def _likely_missing_codes(found: about_readings.LikelyMissingCodes) -> str:
    setting = as_typed(found.remedy())
    return (
        f"{first_cell(found.cells)} lies far from the other values, as a code for a missing one does "
        f"({found.cells.count:,} in all).\n"
        f"If it is one, add {setting}. If it is real, give the column's range in dataset.bounds."
    )


@words.register
def _far_future_years(found: about_readings.FarFutureYears) -> str:
    setting = as_typed(found.remedy())
    return (
        f"{first_cell(found.cells)} would be read as many years ahead ({found.cells.count:,} in all).\n"
        f"If the column's dates are past, add {setting}. Otherwise write its years in full."
    )


@words.register
def _infants_among_the_old(found: about_readings.InfantsAmongTheOld) -> str:
    return (
        f"{first_cell(found.cells)} may be a hundred years older than it reads, like the others there "
        f"({found.cells.count:,} in all): write the years in full"
    )


@words.register
def _numbers_among_few_words(found: about_readings.NumbersAmongFewWords) -> str:
    settings = [Setting.for_column("dataset.types", found.column, "number")]
    if found.words:
        settings.append(Setting.for_column("dataset.missing", found.column, found.words))
    return (
        f"{first_cell(found.cells)} and its like ({found.cells.count:,} in all) would have the column's "
        "numbers read as categories.\n"
        f"If they are quantities, add {' '.join(map(as_typed, settings))}. If they are codes, name the "
        "column in dataset.categorical."
    )


@words.register
def _pairs_of_numbers(found: about_readings.PairsOfNumbers) -> str:
    return (
        f"{first_cell(found.cells)} is two numbers, which would be read as one of many categories "
        f"({found.cells.count:,} in all).\n"
        "Give each number a column, or name this one in dataset.drop or dataset.categorical."
    )
