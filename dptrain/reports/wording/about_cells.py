"""The words for findings about the cells and columns of a table or a text file."""

from dptrain.findings import about_cells
from dptrain.findings.registry import words
from dptrain.user_text import quoted

_PLURALS = {"number": "numbers", "date": "dates", "category": "categories"}
SPELLING_SETTINGS = {"number": "dataset.decimal", "date": "dataset.day_first"}
SPELLING_QUESTIONS = {
    "number": "could have a decimal or a thousands mark: set dataset.decimal=point or dataset.decimal=comma",
    "date": "could have the day or the month first: set dataset.day_first=true or dataset.day_first=false",
}


def first_cell(cells: about_cells.FlaggedCells) -> str:
    """Where the first of the cells is, and what it holds."""
    return f"{cells.place}: {quoted(cells.text)} in {cells.title}"


def _unreadable(found: about_cells.UnreadableCells) -> str:
    wanted = found.kind if found.unit is None else f"number in {found.unit}"
    return f"{first_cell(found.cells)} is not a {wanted} like the others"


@words.register
def _material_loss(found: about_cells.MaterialLoss) -> str:
    return words(found.remark)


@words.register
def _unreadable_cells(found: about_cells.UnreadableCells) -> str:
    return f"{_unreadable(found)}, and counts as missing ({found.cells.count:,} in all)"


@words.register
def _many_unreadable_cells(found: about_cells.ManyUnreadableCells) -> str:
    advice = "Correct it, or add it to dataset.missing; or, to train, the column to dataset.categorical."
    if unit := found.unreadable.unit:
        advice = (
            f"Units are not converted: write the column in {unit}. Words for no value go in dataset.missing."
        )
    return f"{_unreadable(found.unreadable)} ({found.unreadable.cells.count:,} in all).\n{advice}"


@words.register
def _ambiguous_cells(found: about_cells.AmbiguousCells) -> str:
    return f"{first_cell(found.cells)} {SPELLING_QUESTIONS[found.kind]}"


@words.register
def _points_beside_commas(found: about_cells.PointsBesideCommas) -> str:
    return (
        f"{first_cell(found.cells)} could have a decimal or a thousands mark, beside text with decimal "
        "commas: store the column as numbers, or set dataset.decimal=point for a fraction"
    )


@words.register
def _contrary_cells(found: about_cells.ContraryCells) -> str:
    return (
        f"{first_cell(found.cells)} does not fit {SPELLING_SETTINGS[found.kind]} ({found.cells.count:,} in "
        "all), by which others there are read.\n"
        "Correct the setting, or write the column in one way."
    )


@words.register
def _mixed_units(found: about_cells.MixedUnits) -> str:
    return (
        f"{first_cell(found.cells)} has another unit than most, which have {found.usual or 'none'} "
        f"({found.cells.count:,} in all), and units are not converted: write the column in one unit, or add "
        "the value to dataset.missing"
    )


@words.register
def _unit_unlike_training(found: about_cells.UnitUnlikeTraining) -> str:
    return (
        f"{found.path}: {found.title} has {found.unit or 'no unit'}, and training had "
        f"{found.trained_unit or 'none'}. The numbers are taken as they stand, so 12% is 12"
    )


@words.register
def _short_years(found: about_cells.ShortYears) -> str:
    return f"{found.path}: two-digit years in {found.title} are taken as 1969 to 2068"


@words.register
def _ambiguous_time_zone(found: about_cells.AmbiguousTimeZone) -> str:
    return (
        f"{found.path}: {found.name.upper()} in {found.title} names several time zones, and is taken as "
        f"UTC{found.hours:+g}; for another, write the offset in its place"
    )


@words.register
def _twin_codes(found: about_cells.TwinCodes) -> str:
    return (
        f"{quoted(found.first)} and {quoted(found.second)} are two categories of {found.title}; if a "
        "spreadsheet dropped leading zeros, put them back"
    )


@words.register
def _restored_code(found: about_cells.RestoredCode) -> str:
    return (
        f"{quoted(found.given)} in {found.title} is taken for {quoted(found.known)}, as in training; "
        "spreadsheets drop such zeros"
    )


@words.register
def _merged_codes(found: about_cells.MergedCodes) -> str:
    return (
        f"{found.path}: {found.title} is stored as text, and {quoted(found.first)} and "
        f"{quoted(found.second)} there would be one number. Name it in dataset.categorical if they are "
        "codes, or else in dataset.bounds"
    )


@words.register
def _codes_read_as_numbers(found: about_cells.CodesReadAsNumbers) -> str:
    return (
        f"{found.title} is read as numbers, though some have leading zeros; if they are codes, name it in "
        "dataset.categorical"
    )


@words.register
def _numbers_read_as_categories(found: about_cells.NumbersReadAsCategories) -> str:
    return (
        f"{found.title} is stored as text, so its numbers are read as categories; dataset.bounds makes them "
        "quantities"
    )


@words.register
def _misread_column(found: about_cells.MisreadColumn) -> str:
    advice = (
        "Name it in dataset.categorical" if found.exact_kind == "category" else "Give dataset.bounds for it"
    )
    return (
        f"{found.path}: too few units show privately that {found.title} holds {_PLURALS[found.exact_kind]}, "
        f"so it would be read as {_PLURALS[found.voted_kind]}.\n"
        f"{advice}, or raise privacy.epsilon."
    )


@words.register
def _empty_column(found: about_cells.EmptyColumn) -> str:
    return f"{found.title} is empty"


@words.register
def _empty_new_column(found: about_cells.EmptyNewColumn) -> str:
    return f"column {found.name!r} is empty in {found.source}, and counts as missing in every row"


@words.register
def _unfamiliar_column(found: about_cells.UnfamiliarColumn) -> str:
    return f"every value of {found.name!r} was rare or unseen in training: check its units or codes"


@words.register
def _mostly_unique_column(found: about_cells.MostlyUniqueColumn) -> str:
    return f"most values of {found.title} occur once, so it adds only noise; dataset.drop leaves it out"


@words.register
def _undeclared_categories(found: about_cells.UndeclaredCategories) -> str:
    return f"{found.count:,} value(s) of {found.title} are not in dataset.categories, and share one input"


@words.register
def _categories_declared_twice(found: about_cells.CategoriesDeclaredTwice) -> str:
    return f"dataset.categories: values of {found.column} that differ only in case count as one"


@words.register
def _unnamed_column(found: about_cells.UnnamedColumn) -> str:
    return f"{found.path}: column {found.position} has no name and is left out"


@words.register
def _column_named_row(found: about_cells.ColumnNamedRow) -> str:
    return f"{found.path} has a column named row, which dataset.user=row takes for the ids"


@words.register
def _rare_keys(found: about_cells.RareKeys) -> str:
    return (
        f"{found.path}: left out the key {found.first!r} ({found.count:,} in all), which too few units have; "
        "dataset.bounds or dataset.categorical keeps one"
    )


@words.register
def _unscaled_columns(found: about_cells.UnscaledColumns) -> str:
    listed = ", ".join(found.names[:5])
    if len(found.names) > 5:
        listed += ", ..."
    return (
        f"the budget shows no scale for {len(found.names)} column(s) ({listed}), which enter as logarithms; "
        "dataset.bounds would serve better"
    )


@words.register
def _scales_reused(found: about_cells.ScalesReused) -> str:
    return "the columns keep the scales, bins and categories that model.weights was trained on"


@words.register
def _sheet_without_header(found: about_cells.SheetWithoutHeader) -> str:
    return f"{found.path} has no header, which a sheet needs: add one"


@words.register
def _stray_cells(found: about_cells.StrayCells) -> str:
    return (
        f"{first_cell(found.cells)} is one of very few cells in the last column, which would be saved for "
        "their sake: delete them, or add a header"
    )


@words.register
def _incomplete_rows(found: about_cells.IncompleteRows) -> str:
    cells = found.cells
    return (
        f"{cells.place} is left out, as it lacks its {found.part} ({cells.count:,} such row(s) in all): "
        f"{cells.title} has {quoted(cells.text)}"
    )


@words.register
def _many_incomplete_rows(found: about_cells.ManyIncompleteRows) -> str:
    cells = found.cells
    if found.part == "dataset.user":
        advice = "Fill it in: every row needs its person."
    else:
        advice = "Fill it in, or train with dataset.skip_unlabelled=true to leave such rows out."
    return (
        f"{cells.place}: its {found.part} is missing ({cells.count:,} such row(s) in all): {cells.title} has "
        f"{quoted(cells.text)}.\n"
        f"{advice}"
    )


@words.register
def _dashes_among_labels(found: about_cells.DashesAmongLabels) -> str:
    return (
        f"{first_cell(found.cells)} looks like a missing label ({found.cells.count:,} in all).\n"
        "To leave such rows out, add it to dataset.missing and set dataset.skip_unlabelled=true. If it is a "
        "class, declare dataset.classes."
    )


@words.register
def _rows_without_inputs(found: about_cells.RowsWithoutInputs) -> str:
    return (
        f"{found.place} has no input that is not missing ({found.count:,} such row(s) in all). If it is no "
        "record, such as a row of units, delete it"
    )


@words.register
def _empty_texts(found: about_cells.EmptyTexts) -> str:
    return f"{found.place}: the text is empty ({found.count:,} in all)"


@words.register
def _empty_completions(found: about_cells.EmptyCompletions) -> str:
    return f"{found.path}: skipped {found.count:,} row(s) with nothing to learn"


@words.register
def _texts_cut(found: about_cells.TextsCut) -> str:
    return f"{found.count:,} text(s) reach model.max_tokens={found.max_tokens} and are cut there"


@words.register
def _sequences_cut(found: about_cells.SequencesCut) -> str:
    return (
        f"{found.place} is longer than model.max_tokens={found.max_tokens}, and is cut there "
        f"({found.count:,} such row(s) in all)"
    )
