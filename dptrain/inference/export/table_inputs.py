"""A table's preprocessing as ONNX nodes, with one input a column. It mirrors tables/features.py."""

import unicodedata
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from onnx import TensorProto
from torch import Tensor

from dptrain.config.schema import DatasetConfig
from dptrain.data.encoding import FIRST_READING, READING
from dptrain.data.records.parsed_columns import ParsedColumns, model_inputs
from dptrain.data.records.sides import Side
from dptrain.formats.cells import TRIMMED, Cells
from dptrain.formats.grid import CATEGORY, DATE, NUMBER
from dptrain.inference.export.graph import ONNXRUNTIME, Encoded, Graph, Value
from dptrain.inference.export.text_nodes import Spellings, by_code_points, mapped
from dptrain.inference.export.word_nodes import hashed_words
from dptrain.reports.card import DIGEST, Port
from dptrain.tables import codes, features, missing_values
from dptrain.tables.category_names import Reading, category_digests, category_name, name_digests
from dptrain.tables.dates import SERIAL_OF_1970
from dptrain.tables.descriptions import Description
from dptrain.tables.features import LARGEST_CODE, SHARED_SLOTS
from dptrain.tables.missing_values import MISSING

_MADE_UP_ROWS = 16


class _MadeUp(NamedTuple):
    """Some values of a column that come from no data. The first is missing."""

    given: np.ndarray  # as the file takes them
    parsed: np.ndarray  # as dptrain's reader parses them


class _Missing(NamedTuple):
    """What marks a missing value in one column. As in `Values.missing` and tables/rules/for_missing.py."""

    words: frozenset[str]  # among categories
    codes: list[float]  # among numbers
    doubtful: list[float]  # numbers that may be such codes, and so get no score

    @staticmethod
    def of(column: Description, dataset: DatasetConfig, reading: int) -> "_Missing":
        words = missing_values.declared_words(dataset.missing, column["name"])
        # A file with a schema has a null of its own, so in a column that is read exactly, NA is a category.
        words |= {""} if Reading.of(column).exact else MISSING
        if column["kind"] != NUMBER:
            return _Missing(frozenset(words), [], [])
        declared = missing_values.declared_codes(dataset.missing, column["name"])
        if reading == FIRST_READING:
            return _Missing(frozenset(words), declared, [])
        doubtful = [code for code in missing_values.doubtful_codes(column) if code not in declared]
        return _Missing(frozenset(words), declared + missing_values.usual_codes(column), doubtful)


class _Inputs(NamedTuple):
    """One column's model inputs. A column lacks the parts that are None."""

    slots: Value  # int64 [rows]: which of its one-hot inputs is set, or -1 for none
    unsure: Value | None = None  # bool [rows]
    scaled: Value | None = None  # this and the others are float32 [rows, inputs]
    codes: Value | None = None
    words: Value | None = None


def table_inputs(
    graph: Graph,
    columns: list[Description],
    units: list[str | None],
    dataset: DatasetConfig,
    reading: int = READING,
) -> Encoded:
    """Add the nodes that turn the columns into model inputs.

    `units` has each column's unit, if known, and `reading` is the Encoding's version of the reading rules.
    """
    marks = [_Missing.of(column, dataset, reading) for column in columns]
    spelled = _spelled_inputs(graph, columns, marks)
    parts = []
    for at, (column, missing) in enumerate(zip(columns, marks, strict=True)):
        if at in spelled:
            parts.append(spelled[at])
        elif _kind(column) == DIGEST:
            parts.append(_Inputs(_digest_slots(graph, column, Value(column["name"]))))
        else:
            parts.append(_quantity_inputs(graph, column, missing))
    blocks = [part.scaled for part in parts]
    for column, part in zip(columns, parts, strict=True):
        blocks.append(_one_hot(graph, part.slots, features.slot_count(column)))
    blocks += [part.codes for part in parts]
    blocks += [part.words for part in parts]
    unsure = [part.unsure for part in parts if part.unsure]

    made_up = list(map(_made_up, columns, marks))
    ports = []
    for column, unit, rows in zip(columns, units, made_up, strict=True):
        dtype = "string" if rows.given.dtype == object else rows.given.dtype.name
        ports.append(Port(column["name"], _kind(column), dtype, shape=[], unit=unit or ""))
    return Encoded(
        ports=ports,
        tensor=graph.op("Concat", *filter(None, blocks), axis=1),
        unsure=graph.any_of(unsure) if unsure else None,
        made_up={port.name: rows.given for port, rows in zip(ports, made_up, strict=True)},
        expected=_expected_inputs(columns, made_up),
    )


def _one_hot(graph: Graph, slots: Value, count: int) -> Value:
    return graph.op("Cast", graph.op("Equal", graph.column(slots), np.arange(count)), to=TensorProto.FLOAT)


def _quantity_inputs(graph: Graph, column: Description, marks: _Missing) -> _Inputs:
    given = Value(column["name"])
    values = graph.op("Add", given, SERIAL_OF_1970) if column["kind"] == DATE else given
    missing = graph.any_of([graph.op("IsNaN", given), *_equal_to_any(graph, given, marks.codes)])
    as_codes = None
    if "codes" in column:
        whole = graph.op("Cast", graph.op("Clip", values, -LARGEST_CODE, LARGEST_CODE), to=TensorProto.INT64)
        slots = graph.op("Where", missing, -1, graph.op("Mod", whole, column["codes"]))
        as_codes = _one_hot(graph, slots, column["codes"])
    return _Inputs(
        slots=graph.op("Where", missing, 0, _bins(graph, column, values)),
        unsure=graph.any_of([graph.op("IsInf", given), *_equal_to_any(graph, given, marks.doubtful)]),
        scaled=graph.column(graph.op("Where", missing, np.float32(0), _scaled(graph, column, values))),
        codes=as_codes,
    )


def _equal_to_any(graph: Graph, values: Value, numbers: list[float]) -> list[Value]:
    """A mask of the values that are among the numbers, or no mask if there are no numbers."""
    if not numbers:
        return []
    return [graph.op("Less", 0, graph.count(graph.op("Equal", graph.column(values), numbers)))]


def _kind(column: Description) -> str:
    """The column's own kind, or DIGEST for categories under the first release's hash, which ONNX lacks."""
    hashed = column["kind"] == CATEGORY and "categories" not in column
    return DIGEST if hashed and not Reading.of(column).murmur else column["kind"]


def _scaled(graph: Graph, column: Description, values: Value) -> Value:
    if "scale" not in column:
        logarithm = graph.op("Asinh", graph.op("Cast", values, to=TensorProto.FLOAT))
        return graph.op("Clip", graph.op("Div", logarithm, np.float32(8)), np.float32(-2), np.float32(2))
    clip_at = float(column["limit"] * column["scale"])
    clipped = graph.op("Clip", graph.op("Sub", values, float(column["centre"])), -clip_at, clip_at)
    return graph.op("Cast", graph.op("Div", clipped, float(column["scale"])), to=TensorProto.FLOAT)


def _bins(graph: Graph, column: Description, values: Value) -> Value | int:
    """The slot of each value that is present. Edges are compared in float64, as in training."""
    if not column["edges"]:
        return -1
    edges = np.array(column["edges"], np.float64)
    return graph.op("Add", graph.count(graph.op("Less", edges, graph.column(values))), 1)


def _digest_slots(graph: Graph, column: Description, digests: Value) -> Value:
    def remainder(dividend: Value, divisor: int) -> Value:
        return graph.op("Cast", graph.op("Mod", dividend, np.uint64(divisor)), to=TensorProto.INT64)

    whole = graph.op("Cast", digests, to=TensorProto.INT64)
    if "buckets" in column:
        keys = remainder(digests, 2**16)
        known = column["buckets"]
    else:
        keys = whole
        known = features.declared_digests(column).view(np.int64).tolist()
    own = graph.look_up(keys, {key: slot for slot, key in enumerate(known, 1)}, 0)
    upper = graph.op("BitShift", digests, np.uint64(32), direction="RIGHT")
    shared = graph.op("Add", remainder(upper, SHARED_SLOTS), 1 + len(known))
    slots = graph.op("Where", graph.op("Equal", own, 0), shared, own)
    return graph.op("Where", graph.op("Equal", whole, 0), 0, slots)


def _spelled_inputs(graph: Graph, columns: list[Description], marks: list[_Missing]) -> dict[int, _Inputs]:
    """The inputs of the columns that come as strings, by place. Their distinct texts are folded at once."""
    texts = {}
    for at, column in enumerate(columns):
        if features.is_text(column):
            texts[at] = _if_short(graph, Value(column["name"]), marks[at].words)
        elif _kind(column) == CATEGORY:
            texts[at] = Value(column["name"])
    if not texts:
        return {}
    # The extra text keeps every tensor of characters from being empty, even without rows.
    distinct, _, places, _ = graph.ops("Unique", 4, graph.op("Concat", *texts.values(), ["-"], axis=0))
    places = graph.op("Slice", places, [0], [-1])
    places = graph.op("Reshape", places, [len(texts), -1])
    spellings = Spellings(graph, distinct)
    among = cache(spellings.among)

    inputs = {}
    for number, at in enumerate(texts):
        column = columns[at]
        own = graph.op("Gather", places, number)
        missing = among(marks[at].words)
        if features.is_text(column):
            inputs[at] = _text_inputs(graph, column, graph.op("Gather", missing, own))
        else:
            slots = graph.op("Gather", _category_slots(graph, column, spellings, missing), own)
            unsure = graph.op("Gather", spellings.unsure, own)
            if "none" not in features.known_spellings(column):  # onnxruntime spells out Python's None
                unsure = graph.op("Or", unsure, graph.among(texts[at], {"None"}))
            inputs[at] = _Inputs(slots, unsure)
    return inputs


def _if_short(graph: Graph, texts: Value, missing_words: frozenset[str]) -> Value:
    """The texts that could be one of the words, and for any other a stand-in, which is quicker to fold."""
    longest = max(len(unicodedata.normalize("NFD", word)) for word in missing_words)
    blanks = f"[{by_code_points(TRIMMED)}]*"
    is_short = graph.op("RegexFullMatch", texts, pattern=f"(?s){blanks}.{{0,{2 * longest}}}{blanks}")
    return graph.op("Where", is_short, texts, "x" * (longest + 1))


def _text_inputs(graph: Graph, column: Description, missing: Value) -> _Inputs:
    texts = graph.op("Where", missing, "", Value(column["name"]))
    words = hashed_words(graph, texts, column["words"], column["norm"])
    return _Inputs(graph.op("Where", missing, 0, -1), words.unsure, words=words.inputs)


def _category_slots(graph: Graph, column: Description, spellings: Spellings, missing: Value) -> Value:
    """The slot of each distinct text: 0 if it is missing, its own if it is known, or else a shared one."""
    reading = Reading.of(column)
    known = _known(column)
    names = spellings.folded(reading.typography)
    if reading.exact:
        kept = graph.op("RegexFullMatch", spellings.trimmed, pattern=r"\.*\p{Nd}[.\p{Nd}]*")
        names = graph.op("Where", kept, spellings.trimmed, names)
    elif restored := _restored_codes(column):
        bare = graph.op("RegexFullMatch", spellings.trimmed, pattern=r"\d{1,30}(\.\d{1,30})?")
        unknown = graph.op("And", bare, graph.op("Not", graph.among(names, features.known_spellings(column))))
        code = graph.look_up(spellings.shortest_code, restored, "")
        restorable = graph.op("And", unknown, graph.op("Not", graph.op("Equal", code, "")))
        names = graph.op("Where", restorable, code, names)
    if reading.present:
        present = graph.among(names, [category_name(text, reading) for text in reading.present])
        missing = graph.op("And", missing, graph.op("Not", present))
    if column.get("synonyms"):
        names = mapped(graph, names, column["synonyms"])

    order = np.argsort(name_digests(known, reading))
    own = graph.look_up(names, {known[at]: slot for slot, at in enumerate(order, 1)}, 0)
    other: Value | int = 1 + len(known)
    if "categories" not in column:
        hashed = graph.op("MurmurHash3", names, domain=ONNXRUNTIME, seed=0, positive=1)
        other = graph.op(
            "Add", graph.op("Mod", graph.op("Cast", hashed, to=TensorProto.INT64), SHARED_SLOTS), other
        )
    return graph.op("Where", missing, 0, graph.op("Where", graph.op("Equal", own, 0), other, own))


def _known(column: Description) -> list[str]:
    return column.get("categories") or column.get("names") or []


def _restored_codes(column: Description) -> dict[str, str]:
    """By its shortest spelling, the known code that `predict` takes an unknown one for."""
    known = _cells(features.known_spellings(column))
    bare = known.values.filter(codes.bare(known)).to_pylist()
    shortest = sorted({_without_end_zeros(code) for code in bare})
    # The reader restores only codes that it does not know. So it is asked about a spelling of each that it
    # cannot know, with more zeros at both ends than it would ever restore.
    unknown = _cells([f"0000{code}{'000' if '.' in code else '.000'}" for code in shortest])
    restored, _ = codes.restore_zeros("", unknown, partial(features.knows, column))
    found = restored.values.to_pylist()
    return {code: name for code, name in zip(shortest, found, strict=True) if name in bare}


def _without_end_zeros(code: str) -> str:
    if "." in code:
        code = code.rstrip("0").rstrip(".")
    return code.lstrip("0")


def _cells(texts: list[str]) -> Cells:
    return Cells(pa.array(texts, pa.large_string()), np.arange(len(texts)))


def _made_up(column: Description, missing: _Missing) -> _MadeUp:
    if column["kind"] == CATEGORY:
        texts = [text for text in features.known_spellings(column) if text.isalpha()]
        texts = [text for text in texts if text not in missing.words]
        unknown = [f" Made  Üp {row}." for row in range(_MADE_UP_ROWS)]
        texts = ["", *texts[:8], *unknown][:_MADE_UP_ROWS]
        digests = category_digests(texts, Reading.of(column))
        digests[0] = 0
        given = digests if _kind(column) == DIGEST else np.array(texts, object)
        return _MadeUp(given, parsed=digests)
    generator = np.random.default_rng(list(column["name"].encode()))
    values = generator.normal(column.get("centre", 0), 2 * column.get("scale", 1), _MADE_UP_ROWS)
    values[0] = np.nan
    if column["kind"] == DATE:
        return _MadeUp(values - SERIAL_OF_1970, parsed=values)
    return _MadeUp(values, parsed=np.where(np.isin(values, missing.codes), np.nan, values))


def _expected_inputs(columns: list[Description], made_up: list[_MadeUp]) -> Tensor:
    """[made-up rows, model inputs], by the code that encodes the rows of a file."""
    cells = [_cells(list(map(str, rows.given))) for rows in made_up]
    parsed = ParsedColumns([rows.parsed for rows in made_up], cells)
    side = Side(parsed, labels=np.zeros(0), rows=np.arange(_MADE_UP_ROWS))
    return model_inputs(columns, side).take(torch.arange(_MADE_UP_ROWS))
