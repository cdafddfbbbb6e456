"""A table's preprocessing as ONNX nodes, with one input a column. It mirrors tables/features.py."""

import re
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from onnx import TensorProto

from dptrain.config.schema import DatasetConfig
from dptrain.formats.column_settings import as_list
from dptrain.formats.grid import CATEGORY, DATE, Cells
from dptrain.inference.export.graph import ONNXRUNTIME, Encoded, Graph, Value
from dptrain.inference.export.text_nodes import Spellings
from dptrain.reports.card import DIGEST, Port
from dptrain.tables import codes, features
from dptrain.tables.descriptions import Description
from dptrain.tables.features import SHARED_SLOTS
from dptrain.tables.values import MISSING, Reading, category_digests, category_name, name_digests

_SERIAL_OF_1970 = 25569.0  # the reader counts days from 30 December 1899, and the file takes them from 1970
_MADE_UP_ROWS = 16


class _MadeUp(NamedTuple):
    """Some values of a column that come from no data. The first is missing."""

    given: np.ndarray  # as the file takes them
    parsed: np.ndarray  # as dptrain's reader parses them


def table_inputs(
    graph: Graph, columns: list[Description], units: list[str | None], dataset: DatasetConfig
) -> Encoded:
    """Add the nodes that turn the columns into model inputs. `units` has each column's unit, if known."""
    missing_words = declared_missing(dataset)
    missing_codes = sorted({float(word) for word in missing_words if re.fullmatch(r"-?\d+(\.\d+)?", word)})
    spelled = [column for column in columns if _kind(column) == CATEGORY]
    slots, unsure = _spelled_slots(graph, spelled, missing_words)
    scaled = []
    one_hot = []
    for column in columns:
        given = Value(column["name"])
        slot_count = features.input_width([column])
        if _kind(column) == DIGEST:
            slots[given] = _digest_slots(graph, column, given)
        elif column["kind"] != CATEGORY:
            if column["kind"] == DATE:
                values = graph.op("Add", given, _SERIAL_OF_1970)
                coded = []
            else:
                values = given
                coded = [graph.op("Equal", given, code) for code in missing_codes]
            missing = graph.any_of([graph.op("IsNaN", given), *coded])
            scaled.append(
                graph.column(graph.op("Where", missing, np.float32(0), _scaled(graph, column, values)))
            )
            slots[given] = graph.op("Where", missing, 0, _bins(graph, column, values))
            unsure.append(graph.op("IsInf", given))
            slot_count -= 1  # one of its inputs is the scaled value
        chosen = graph.op("Equal", graph.column(slots[given]), np.arange(slot_count))
        one_hot.append(graph.op("Cast", chosen, to=TensorProto.FLOAT))

    made_up = [_made_up(column, missing_words, missing_codes) for column in columns]
    ports = []
    for column, unit, rows in zip(columns, units, made_up, strict=True):
        dtype = "string" if rows.given.dtype == object else rows.given.dtype.name
        ports.append(Port(column["name"], _kind(column), dtype, shape=[], unit=unit or ""))
    expected = features.encode(columns, [rows.parsed for rows in made_up], np.arange(_MADE_UP_ROWS))
    return Encoded(
        ports=ports,
        tensor=graph.op("Concat", *scaled, *one_hot, axis=1),
        unsure=graph.any_of(unsure) if unsure else None,
        made_up={port.name: rows.given for port, rows in zip(ports, made_up, strict=True)},
        expected=expected.take(torch.arange(_MADE_UP_ROWS)),
    )


def declared_missing(dataset: DatasetConfig) -> set[str]:
    """The spellings of the words and codes in dataset.missing, in lower case."""
    words = {str(word).strip().lower() for word in as_list(dataset.missing)}
    return {word + ending for word in words for ending in ("", ".0", ",0")}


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


def _spelled_slots(
    graph: Graph, columns: list[Description], missing_words: set[str]
) -> tuple[dict[Value, Value], list[Value]]:
    """The slots by input, and masks of the unsure rows. All columns' distinct texts are folded at once."""
    if not columns:
        return {}, []
    inputs = [Value(column["name"]) for column in columns]
    # The extra text keeps every tensor of characters from being empty, even without rows.
    distinct, _, places, _ = graph.ops("Unique", 4, graph.op("Concat", *inputs, ["-"], axis=0))
    places = graph.op("Slice", places, [0], [-1])
    places = graph.op("Reshape", places, [len(columns), -1])
    spellings = Spellings(graph, distinct)

    # A file with a schema has a null of its own, so in a column that is read exactly, NA is a category.
    readings = [Reading.of(column) for column in columns]
    if not all(reading.exact for reading in readings):
        missing_if_loose = spellings.among(missing_words | MISSING)
    if any(reading.exact for reading in readings):
        missing_if_exact = spellings.among(missing_words | {""})

    slots = {}
    unsure = []
    for number, (given, column, reading) in enumerate(zip(inputs, columns, readings, strict=True)):
        own = graph.op("Gather", places, number)
        missing = missing_if_exact if reading.exact else missing_if_loose
        slots[given] = graph.op("Gather", _category_slots(graph, column, spellings, missing), own)
        unsure.append(graph.op("Gather", spellings.unsure, own))
    return slots, unsure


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
        unknown = graph.op("And", bare, graph.op("Not", graph.among(names, known)))
        code = graph.look_up(spellings.shortest_code, restored, "")
        restorable = graph.op("And", unknown, graph.op("Not", graph.op("Equal", code, "")))
        names = graph.op("Where", restorable, code, names)

    order = np.argsort(name_digests(known, reading))
    own = graph.look_up(names, {known[at]: slot for slot, at in enumerate(order, 1)}, 0)
    other: Value | int = 1 + len(known)
    if "categories" not in column:
        hashed = graph.op("MurmurHash3", names, domain=ONNXRUNTIME, seed=0, positive=1)
        other = graph.op(
            "Add", graph.op("Mod", graph.op("Cast", hashed, to=TensorProto.INT64), SHARED_SLOTS), other
        )
    if reading.present:
        present = graph.among(names, [category_name(text, reading) for text in reading.present])
        missing = graph.op("And", missing, graph.op("Not", present))
    return graph.op("Where", missing, 0, graph.op("Where", graph.op("Equal", own, 0), other, own))


def _known(column: Description) -> list[str]:
    return column.get("categories") or column.get("names") or []


def _restored_codes(column: Description) -> dict[str, str]:
    """By its shortest spelling, the known code that `predict` takes an unknown one for."""
    known = _cells(_known(column))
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


def _made_up(column: Description, missing_words: set[str], missing_codes: list[float]) -> _MadeUp:
    if column["kind"] == CATEGORY:
        texts = [text for text in _known(column) if text.isalpha() and text not in missing_words | MISSING]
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
        return _MadeUp(values - _SERIAL_OF_1970, parsed=values)
    return _MadeUp(values, parsed=np.where(np.isin(values, missing_codes), np.nan, values))
