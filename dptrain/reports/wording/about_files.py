"""The words for findings about files, and how they were read."""

from dptrain.config.typed_settings import Setting, as_typed
from dptrain.findings import about_files
from dptrain.findings.registry import saved_words, words
from dptrain.user_text import quoted, quoted_list

_NAMES_SHOWN = 12
_LABELS_SHOWN = 5


@words.register
def _read_as_windows_1252(found: about_files.ReadAsWindows1252) -> str:
    return f"{found.path} is not UTF-8 and was read as Windows-1252; dataset.encoding names another"


@words.register
def _quotes_join_lines(found: about_files.QuotesJoinLines) -> str:
    return (
        f"{found.path}: quotes join lines {found.first_line} to {found.last_line} into one row, "
        f"and maybe later ones: {saved_words(found)}"
    )


@saved_words.register
def _quotes_join_lines_saved(found: about_files.QuotesJoinLines) -> str:
    return (
        "quoted cells span lines; a stray quote joins lines too, and the guarantee then covers them only as "
        "one record"
    )


@words.register
def _title_skipped(found: about_files.TitleSkipped) -> str:
    return f"{found.path}: skipped {found.count} line(s) of title above line {found.table_line}"


@words.register
def _footnotes_skipped(found: about_files.FootnotesSkipped) -> str:
    return f"{found.place}: skipped {found.count} footnote(s)"


@words.register
def _row_names_assumed(found: about_files.RowNamesAssumed) -> str:
    return f"{found.path}: the header is one name short, so column 0 is taken for row names, as in R"


@words.register
def _unconfirmed_encoding(found: about_files.UnconfirmedEncoding) -> str:
    return (
        f"{found.path} looks like UTF-16 without a byte-order mark, and one row could tip that guess. "
        f"Confirm it with dataset.encoding={found.encoding}"
    )


@words.register
def _unconfirmed_header(found: about_files.UnconfirmedHeader) -> str:
    return (
        f"{found.path}: {found.row_word} {found.line} looks like column names, which are saved without "
        "noise. Confirm that with dataset.header=true"
    )


@words.register
def _guessed_header(found: about_files.GuessedHeader) -> str:
    return f"{found.place} ({quoted_list(found.names, _NAMES_SHOWN)}): {saved_words(found)}"


@saved_words.register
def _guessed_header_saved(found: about_files.GuessedHeader) -> str:
    return (
        "the header was guessed, and its cells are saved as column names. If that row is a record, it is "
        "not protected: set dataset.header=false. dataset.header=true confirms the guess"
    )


@words.register
def _side_notes_left_out(found: about_files.SideNotesLeftOut) -> str:
    return (
        f"{found.place}: {quoted(found.text)} is under no column name and is left out "
        f"({found.count:,} such cell(s) in all)"
    )


@words.register
def _subtotals(found: about_files.Subtotals) -> str:
    return f"{found.place} looks like a subtotal ({found.count:,} in all): {saved_words(found)}"


@saved_words.register
def _subtotals_saved(found: about_files.Subtotals) -> str:
    return (
        "rows that look like subtotals are read as records. Delete them: the guarantee does not cover a sum "
        "of other records"
    )


@words.register
def _empty_rows(found: about_files.EmptyRows) -> str:
    fate = "kept an empty row, as missing values" if found.kept else "skipped an empty row"
    return f"{found.place}: {fate} ({found.count:,} in all)"


@words.register
def _first_sheet_read(found: about_files.FirstSheetRead) -> str:
    return f"{found.path}: read the sheet {found.sheet!r} of {found.count}; dataset.sheet picks another"


@words.register
def _sheets_left_out(found: about_files.SheetsLeftOut) -> str:
    sheets = quoted_list((found.first, *found.others), _NAMES_SHOWN)
    return (
        f"{found.path}: the sheets {sheets} have the same columns.\n"
        f"Read them as one table with {as_typed(found.remedy())}, or pick one, as in "
        f"{as_typed(Setting('dataset.sheet', found.first))}."
    )


@words.register
def _sheets_unread(found: about_files.SheetsUnread) -> str:
    return (
        f"{found.path}: read only {quoted_list(found.read, _NAMES_SHOWN)}, as dataset.sheet says, though "
        f"the same columns are in {quoted_list(found.others, _NAMES_SHOWN)}"
    )


@words.register
def _sheets_spell_apart(found: about_files.SheetsSpellApart) -> str:
    return f"{found.path}: the sheets name one column {found.first!r} and {found.second!r}: spell it alike"


@words.register
def _sheets_share_rows(found: about_files.SheetsShareRows) -> str:
    return (
        f"{found.path}: {found.count:,} rows are in both the sheets {found.first!r} and {found.second!r}, "
        "and a record that is read twice is less protected.\nLeave one of the two out of dataset.sheet."
    )


@words.register
def _merged_cells_filled(found: about_files.MergedCellsFilled) -> str:
    return f"{found.path}: the value of a merged cell is read in all the cells that it covers"


@words.register
def _lists_read_as_values(found: about_files.ListsReadAsValues) -> str:
    return f"{found.path}: {quoted(found.key)} holds lists, each of which is read as one value"


@words.register
def _key_in_no_row(found: about_files.KeyInNoRow) -> str:
    return f"{found.path}: no row has the key {quoted(found.key)}, so it is read as missing"


@words.register
def _durations_read_as_numbers(found: about_files.DurationsReadAsNumbers) -> str:
    return f"{found.path}: column {found.column!r} holds durations, which are read as numbers of {found.unit}"


@words.register
def _bytes_read_as_empty(found: about_files.BytesReadAsEmpty) -> str:
    return f"{found.path}: column {found.column!r} has bytes that are not UTF-8, which are read as empty"


@words.register
def _type_read_as_empty(found: about_files.TypeReadAsEmpty) -> str:
    return f"{found.path}: column {found.column!r} holds {found.arrow_type}, which is read as empty"


@words.register
def _unreadable_type(found: about_files.UnreadableType) -> str:
    remedy = found.remedy()
    otherwise = f", or leave it out with {as_typed(remedy)}" if remedy else ""
    return (
        f"{found.path}: column {found.column!r} holds {found.arrow_type}, which cannot be read as cells.\n"
        f"Give each of its values a column of its own{otherwise}."
    )


@words.register
def _no_declared_type(found: about_files.NoDeclaredType) -> str:
    return f"{found.path}: the parts give column {found.column!r} different types, so its values decide"


@words.register
def _column_empty_in_parts(found: about_files.ColumnEmptyInParts) -> str:
    return f"{found.part} has no column {found.column!r}, so it is empty there ({found.count} part(s))"


@words.register
def _non_parts_left_out(found: about_files.NonPartsLeftOut) -> str:
    return f"left out {found.first}, which is hidden or not a Parquet part ({found.count:,} in all)"


@words.register
def _parts_disagree(found: about_files.PartsDisagree) -> str:
    if found.lacking_part:
        cause = f"{found.lacking_part} lacks"
    else:
        cause = f"the parts of {found.folder} give different types to"
    settings = "dataset.drop" if found.types_differ else "dataset.drop, dataset.categorical or dataset.bounds"
    return (
        f"{cause} the column {found.column!r}, so a few people could decide what is saved of it.\n"
        f"Write the parts with one schema, or name it in {settings}."
    )


@words.register
def _labels_from_catalog(found: about_files.LabelsFromCatalog) -> str:
    return f"{found.path}: value labels are taken from {found.catalog}"


@words.register
def _labelled_quantity(found: about_files.LabelledQuantity) -> str:
    listed = ", ".join(f"{code} ({quoted(label)})" for code, label in found.labels[:_LABELS_SHOWN])
    fate = "missing" if found.read_as_missing else "it stands; dataset.missing can name it"
    return (
        f"{found.path}: column {found.column!r} has labels for only some values, "
        f"and {listed} is read as {fate}"
    )
