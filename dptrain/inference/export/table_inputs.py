"""A table's preprocessing as ONNX nodes, with one input a column. It mirrors tables/features.py."""

import re
from functools import partial

import numpy as np
import pyarrow as pa
import torch
from onnx import TensorProto

from dptrain.config.schema import DatasetConfig
from dptrain.formats.column_settings import as_list
from dptrain.formats.grid import CATEGORY, DATE, NUMBER, Cells
from dptrain.inference.export.graph import ONNXRUNTIME, Encoded, Graph, Value
from dptrain.inference.export.text_nodes import Spellings
from dptrain.reports.card import DIGEST, Port
from dptrain.tables import codes, features
from dptrain.tables.descriptions import Description
from dptrain.tables.features import SHARED_SLOTS
from dptrain.tables.values import MISSING, Reading, category_digests, category_name, name_digests

_SERIAL_OF_1970 = 25569.0  # the reader counts days from 30 December 1899, and the file takes them from 1970
_MADE_UP_ROWS = 16


def table_inputs(
    graph: Graph, columns: list[Description], units: list[str | None], dataset: DatasetConfig
) -> Encoded:
    """Add the nodes that turn the columns into model inputs. `units` has each column's unit, if known."""
    missing_words = declared_missing(dataset)
    missing_codes = sorted({float(word) for word in missing_words if re.fullmatch(r"-?\d+(\.\d+)?", word)})
    spelled = [column for column in columns if _kind(column) == CATEGORY]
    slots, unsure = _spelled_slots(graph, spelled, missing_words) if spelled else ({}, [])
    scaled, one_hot = [], []
    for column in columns:
        given = Value(column["name"])
        if _kind(column) == DIGEST:
            slots[given] = _digest_slots(graph, column, given)
        elif column["kind"] != CATEGORY:
            values = graph.op("Add", given, _SERIAL_OF_1970) if column["kind"] == DATE else given
            coded = [graph.op("Equal", given, code) for code in missing_codes if column["kind"] == NUMBER]
            missing = graph.any_of([graph.op("IsNaN", given), *coded])
            scaled.append(
                graph.column(graph.op("Where", missing, np.float32(0), _scaled(graph, column, values)))
            )
            slots[given] = graph.op("Where", missing, 0, _bins(graph, column, values))
            unsure.append(graph.op("IsInf", given))
        count = features.input_width([column]) - (column["kind"] != CATEGORY)
        chosen = graph.op("Equal", graph.column(slots[given]), np.arange(count))
        one_hot.append(graph.op("Cast", chosen, to=TensorProto.FLOAT))

    given_rows, parsed = zip(
        *(_made_up(column, missing_words, missing_codes) for column in columns), strict=True
    )
    made_up = {column["name"]: rows for column, rows in zip(columns, given_rows, strict=True)}
    return Encoded(
        [
            Port(name, _kind(column), "string" if rows.dtype == object else rows.dtype.name, [], unit or "")
            for (name, rows), column, unit in zip(made_up.items(), columns, units, strict=True)
        ],
        graph.op("Concat", *scaled, *one_hot, axis=1),
        graph.any_of(unsure) if unsure else None,
        made_up,
        features.encode(columns, list(parsed), np.arange(_MADE_UP_ROWS)).take(torch.arange(_MADE_UP_ROWS)),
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
    def remainder(of: Value, divisor: int) -> Value:
        return graph.op("Cast", graph.op("Mod", of, np.uint64(divisor)), to=TensorProto.INT64)

    whole = graph.op("Cast", digests, to=TensorProto.INT64)
    if "buckets" in column:
        keys, known = remainder(digests, 2**16), column["buckets"]
    else:
        keys, known = whole, features.declared_digests(column).view(np.int64).tolist()
    own = graph.look_up(keys, {key: slot for slot, key in enumerate(known, 1)}, 0)
    upper = graph.op("BitShift", digests, np.uint64(32), direction="RIGHT")
    shared = graph.op("Add", remainder(upper, SHARED_SLOTS), 1 + len(known))
    slots = graph.op("Where", graph.op("Equal", own, 0), shared, own)
    return graph.op("Where", graph.op("Equal", whole, 0), 0, slots)


def _spelled_slots(
    graph: Graph, columns: list[Description], missing_words: set[str]
) -> tuple[dict[Value, Value], list[Value]]:
    """The slots by input, and masks of the unsure rows. All columns' distinct texts are folded at once."""
    inputs = [Value(column["name"]) for column in columns]
    # The extra text keeps every tensor of characters from being empty, even without rows.
    distinct, _, places, _ = graph.ops("Unique", 4, graph.op("Concat", *inputs, ["-"], axis=0))
    places = graph.op("Slice", places, [0], [-1])
    places = graph.op("Reshape", places, [len(columns), -1])
    spellings, slots, unsure = Spellings(graph, distinct), {}, []
    # A schema has a null of its own, so in its text columns NA is a category.
    missing = {
        exact: spellings.among(missing_words | ({""} if exact else MISSING))
        for exact in sorted({Reading.of(column).exact for column in columns})
    }
    for at, (given, column) in enumerate(zip(inputs, columns, strict=True)):
        own = graph.op("Gather", places, at)
        found = _category_slots(graph, column, spellings, missing[Reading.of(column).exact])
        slots[given] = graph.op("Gather", found, own)
        unsure.append(graph.op("Gather", spellings.unsure, own))
    return slots, unsure


def _category_slots(graph: Graph, column: Description, spellings: Spellings, missing: Value) -> Value:
    reading, known = Reading.of(column), _known(column)
    names = spellings.folded(reading.typography)
    if reading.exact:
        kept = graph.op("RegexFullMatch", spellings.trimmed, pattern=r"\.*\p{Nd}[.\p{Nd}]*")
        names = graph.op("Where", kept, spellings.trimmed, names)
    elif restored := _restored_codes(column):
        bare = graph.op("RegexFullMatch", spellings.trimmed, pattern=r"\d{1,30}(\.\d{1,30})?")
        unknown = graph.op("And", bare, graph.op("Not", graph.among(names, known)))
        code = graph.look_up(spellings.shortest_code, restored, "")
        found = graph.op("And", unknown, graph.op("Not", graph.op("Equal", code, "")))
        names = graph.op("Where", found, code, names)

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
    shortest = sorted({(code.rstrip("0").rstrip(".") if "." in code else code).lstrip("0") for code in bare})
    # No code is taken to have lost four zeros. The decimals keep this spelling from being a known one.
    unknown = _cells([f"0000{code}{'000' if '.' in code else '.000'}" for code in shortest])
    found = codes.restored("", unknown, partial(features.knows, column), []).values.to_pylist()
    return {code: name for code, name in zip(shortest, found, strict=True) if name in bare}


def _cells(texts: list[str]) -> Cells:
    return Cells(pa.array(texts, pa.large_string()), np.arange(len(texts)))


def _made_up(
    column: Description, missing_words: set[str], missing_codes: list[float]
) -> tuple[np.ndarray, np.ndarray]:
    """Some values, of which the first is missing: as the file takes them, and as the reader parses them."""
    if column["kind"] == CATEGORY:
        texts = [text for text in _known(column) if text.isalpha() and text not in missing_words | MISSING]
        texts = ["", *texts[:8], *(f" Made  Üp {row}." for row in range(_MADE_UP_ROWS))]
        digests = category_digests(texts[:_MADE_UP_ROWS], Reading.of(column))
        digests[0] = 0
        return digests if _kind(column) == DIGEST else np.array(texts[:_MADE_UP_ROWS], object), digests
    generator = np.random.default_rng(list(column["name"].encode()))
    values = generator.normal(column.get("centre", 0), 2 * column.get("scale", 1), _MADE_UP_ROWS)
    values[0] = np.nan
    if column["kind"] == DATE:
        return values - _SERIAL_OF_1970, values
    return values, np.where(np.isin(values, missing_codes), np.nan, values)
