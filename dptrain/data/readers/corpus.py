"""dataset=text for a language model: a column of texts, of prompts and completions, or of conversations.

The tokenizer is public, and nothing is estimated from the texts. Every refusal here depends on one row.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from dptrain.data import earlier_splits
from dptrain.data.encoding import Encoding, LanguageInputs, required
from dptrain.data.people import as_users
from dptrain.data.records import surveyed
from dptrain.data.records.record_files import Records, open_like, open_training
from dptrain.data.rows import TARGET, Origin, Rows, Where
from dptrain.data.source import EncodedSource, NewRows, Request
from dptrain.data.structure import Spec, Structure
from dptrain.data.survey import Unsurveyed
from dptrain.data.texts import tokenizing
from dptrain.data.texts.chat import RowError, parse_messages
from dptrain.data.texts.sequences import (
    CHAT,
    PLAIN,
    PROMPTED,
    EmptyCompletionError,
    Format,
    Tokens,
    as_rows,
    some_of,
)
from dptrain.data.texts.text_blocks import characters_in, in_blocks, row_texts
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_cells import EmptyCompletions, SequencesCut
from dptrain.findings.about_files import ListsReadAsValues
from dptrain.formats import column_settings
from dptrain.formats.given_rows import GivenRows
from dptrain.formats.grid import Cells, Grid, MissingColumnError
from dptrain.tables.category_names import digest
from dptrain.tables.descriptions import Layout

Result = TypeVar("Result")
PUBLIC = ["the file's format and separator, and the names of the columns used"]
MESSAGES = "messages"  # the usual name of a column of conversations
_DEFAULT_WINDOW = 1024
_STRUCTURE = Structure.pair([None], "int64", Spec(TARGET, "1", [None], "int64"))


def read(request: Request) -> Unsurveyed:
    """The rows of dataset.path as tokens, split into training and test rows. A survey has nothing to ask."""
    if request.model.tune == "head":  # the model is built only after the count has been charged
        raise DptrainError("model=hf_lm takes model.tune=lora, bias or all")
    context = tokenizing.context_length(request.model)
    tokenizer = tokenizing.load_tokenizer(request.model.name, 0)
    records, form = _with_columns(open_training(request), request)
    window = request.model.max_tokens or min(context or _DEFAULT_WINDOW, _DEFAULT_WINDOW)
    format = Format(tokenizer, form, window)
    records, examples = _examples(records, format, request)
    contents = _contents(records) if earlier_splits.by_parsed_values(request) else None
    test_examples = examples

    def usable(test_file: Records) -> Records:
        nonlocal test_examples
        test_file, test_examples = _examples(test_file, format, request)
        return test_file

    split = surveyed.Split.of(request, records, contents, usable)
    train = _rows(records, examples, split.train.rows, split.train.users())
    test = None
    if len(split.test.rows):
        test = _rows(split.test.records, test_examples, split.test.rows, split.test.users())
    encoding = encoding_of(format, split.layout())
    source = EncodedSource(train, test, encoding, split.findings, split.held_out)
    return split.unsurveyed({}, lambda _: source, needs_statistics=False)


def read_new(request: Request, encoding: Encoding, path: Path | GivenRows) -> NewRows:
    """Whole rows to score, in a file or a DataFrame with the training file's columns."""
    format = saved_format(request, encoding)
    records = _opened(path, request, required(encoding.layout), format.form)
    records, examples = _tokenised(records, format, request, for_training=False)
    rows = _rows(records, examples, np.arange(len(examples)), users=None)
    return NewRows(rows, findings=records.findings, grid=records.grid)


class Prompts(NamedTuple):
    """What `generate` is to complete."""

    tokens: list[list[int]]
    where: Where
    grid: Grid | None = None  # all the cells of their file


def read_prompts(request: Request, format: Format, layout: Layout, given: Any, column: str | None) -> Prompts:
    """The prompts in a file, or in a list of strings or of conversations.

    A file has them in the column that the run was trained with. Another `column` holds plain texts, which
    for a chat model are a user's questions.
    """
    if not isinstance(given, str | Path):
        tokens = [_given_prompt(format, prompt, number) for number, prompt in enumerate(given)]
        return Prompts(tokens, where=lambda number: f"prompt {number}")
    if column is None:
        layout = {**layout, "inputs": layout["inputs"][:1]}
    else:
        layout = {**layout, "header": True, "inputs": [column]}
    try:
        records = _opened(Path(given).expanduser(), request, layout, format.form)
    except MissingColumnError as error:
        raise DptrainError(f"{error}\n--prompt names another column.") from error
    tokenise = format.prompt_of_messages if format.form == CHAT and column is None else format.prompt
    tokens = _each_row(records, lambda cells: tokenise(cells[0]), request)
    return Prompts(tokens, records.grid.where, records.grid)


def _given_prompt(format: Format, prompt: Any, number: int) -> list[int]:
    try:
        if isinstance(prompt, str):
            return format.prompt(prompt)
        if format.form == CHAT:
            return format.prompt_of_messages(json.dumps(prompt, default=repr))
        raise RowError(f"this run completes strings, not a {type(prompt).__name__}")
    except RowError as error:
        raise DptrainError(f"prompt {number}: {error}") from error


def saved_format(request: Request, encoding: Encoding) -> Format:
    """The format that a run was trained with."""
    tokenizer = tokenizing.load_tokenizer(request.model.name, 0)
    language = required(encoding.language)
    return Format(tokenizer, language.form, language.window)


def _opened(path: Path | GivenRows, request: Request, layout: Layout, form: str) -> Records:
    records = open_like(path, request, layout, labelled=False, user=False)
    return _without_list_remarks(records) if form == CHAT else records


def _with_columns(records: Records, request: Request) -> tuple[Records, str]:
    """The records whose inputs are the cells that a Format takes, and their form."""
    grid = records.grid
    dataset = request.dataset
    if dataset.messages is not None and (dataset.text is not None or dataset.prompt is not None):
        raise DptrainError(
            "dataset.messages holds whole conversations: leave out dataset.text and dataset.prompt"
        )

    def named_by(key: str) -> list[int]:
        columns = column_settings.find_all(grid, f"dataset.{key}", getattr(dataset, key))
        if len(columns) > 1 or set(columns) - set(records.inputs):
            raise DptrainError(
                f"dataset.{key} must name one column, other than dataset.user and dataset.drop"
            )
        return columns

    prompt = named_by("prompt")
    text = named_by("text" if dataset.messages is None else "messages")
    if prompt and prompt == text:
        raise DptrainError("dataset.prompt and dataset.text name the same column")
    conversations = []
    # A delimited file may as well have a column of plain texts by the usual name.
    if grid.separator is None and not prompt:
        conversations = [column for column in records.inputs if grid.name(column) == MESSAGES]
    if not text:
        text = conversations
    if not text:
        text = [column for column in records.inputs if column not in prompt]
    if len(text) != 1:
        listed = ", ".join(grid.name(column) for column in records.inputs[:12])
        raise DptrainError(f"set dataset.text to the column that holds the text; {grid.path} has {listed}")
    records = replace(records, inputs=prompt + text)
    if dataset.messages is not None or text == conversations:
        return _without_list_remarks(records), CHAT
    return records, PROMPTED if prompt else PLAIN


def _without_list_remarks(records: Records) -> Records:
    """A JSON file's reader remarks that it does not look into lists. Here they are looked into."""
    others = tuple(finding for finding in records.grid.findings if not isinstance(finding, ListsReadAsValues))
    return replace(records, grid=replace(records.grid, findings=others))


def _examples(records: Records, format: Format, request: Request) -> tuple[Records, Rows]:
    """The records and their tokens, less the empty ones if dataset.skip_unlabelled says so."""
    records, sequences = _tokenised(records, format, request, for_training=True)
    if format.form == CHAT:
        records = _spelled_alike(records)
    return records, sequences


def _tokenised(
    records: Records, format: Format, request: Request, for_training: bool
) -> tuple[Records, Rows]:
    """The records that have something to learn, with remarks on the others and on cuts; and their tokens."""
    grid = records.grid
    is_kept = np.ones(len(grid), bool)
    is_cut = np.zeros(len(grid), bool)

    def kept_examples() -> Iterator[Tokens]:
        blocks = in_blocks(request.progress(_cells(records), "Tokenising", len(grid)), characters_in)
        for row, example in enumerate(chain.from_iterable(map(format.examples, blocks))):
            if isinstance(example, Tokens):
                is_cut[row] = example.cut
                yield example
            elif not (for_training and isinstance(example, EmptyCompletionError)):
                raise DptrainError(f"{grid.where(row)}: {example}") from example
            elif request.dataset.skip_unlabelled:
                is_kept[row] = False
            else:
                advice = "Fill it in, or set dataset.skip_unlabelled=true to leave such rows out."
                raise DptrainError(f"{grid.where(row)}: {example}.\n{advice}") from example
        if not is_kept.any():
            raise DptrainError(f"{grid.path}: no row has anything to learn")

    sequences = as_rows(kept_examples(), format)
    findings: list[Finding] = []
    if not is_kept.all():
        records = replace(records, grid=grid.take(np.flatnonzero(is_kept)))
        findings.append(EmptyCompletions(grid.path, int((~is_kept).sum())))
    if is_cut.any():
        first = grid.where(int(is_cut.argmax()))
        findings.append(SequencesCut(first, int(is_cut.sum()), max_tokens=format.window))
    return records.with_findings(findings), sequences


def _spelled_alike(records: Records) -> Records:
    """Equal conversations get equal cells, whatever their file's format, so that copies are recognised."""
    (at,) = records.inputs
    columns = list(records.grid.columns)
    spelled = (json.dumps(parse_messages(cells[0])) for cells in _cells(records))
    chunks = (pa.array(block, pa.large_string()) for block in in_blocks(spelled, len))
    columns[at] = Cells.of_chunks(chunks, len(records.grid))
    return replace(records, grid=replace(records.grid, columns=columns))


def _each_row(records: Records, function: Callable[[list[str]], Result], request: Request) -> list[Result]:
    results: list[Result] = []
    for cells in request.progress(_cells(records), "Tokenising", len(records.grid)):
        try:
            results.append(function(cells))
        except RowError as error:
            raise DptrainError(f"{records.grid.where(len(results))}: {error}") from error
    return results


def _cells(records: Records) -> Iterator[list[str]]:
    """Each row's texts. Line ends are made plain, since they change with the system that saved the file."""
    columns = [records.grid.columns[at] for at in records.inputs]
    for texts in row_texts(columns, np.arange(len(records.grid))):
        yield [text.replace("\r\n", "\n").replace("\r", "\n") for text in texts]


def _contents(records: Records) -> Iterator[bytes]:
    return (digest("\0".join(cells)).to_bytes(8, "little") for cells in _cells(records))


def _rows(records: Records, examples: Rows, rows: np.ndarray, users: np.ndarray | None) -> Rows:
    grid = records.grid
    return replace(
        some_of(examples, rows),
        users=as_users(users),
        where=lambda at: grid.where(int(rows[at])),
        origin=Origin(grid, rows),
    )


def encoding_of(format: Format, layout: Layout) -> Encoding:
    """What a run saves of how its rows were read."""
    language = LanguageInputs(format.form, format.window)
    return Encoding(
        input_shape=[-1],
        outputs=[],
        tokens=format.tokenizer.vocab_size,
        public=PUBLIC,
        layout=layout,
        language=language,
        items=_STRUCTURE,
    )
