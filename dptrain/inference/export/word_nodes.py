"""A column of free text as ONNX nodes. It mirrors `grams` and `hashed` in data/texts/ngrams.py."""

import re
import sys
from functools import cache
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from dptrain.data.texts import ngrams
from dptrain.formats.cells import TRIMMED
from dptrain.inference.export import text_nodes
from dptrain.inference.export.graph import ONNXRUNTIME, Graph, Value
from dptrain.inference.export.text_nodes import Spellings, by_code_points


class Words(NamedTuple):
    """What a column's texts give the model."""

    inputs: Value  # float32 [rows, width]
    unsure: Value  # bool [rows], as in `Spellings.unsure`


class _Items(NamedTuple):
    """Any number of strings for each row, in order."""

    texts: Value  # [items]
    rows: Value  # int64 [items]

    def where(self, graph: Graph, chosen: Value) -> "_Items":
        return _Items(*(graph.op("Compress", part, chosen, axis=0) for part in self))


def hashed_words(graph: Graph, texts: Value, width: int, norm: float) -> Words:
    """The hashed n-grams of strings [rows], scaled to that norm in each row that has any."""
    # An extra row keeps every tensor from being empty. It has a gram of each kind.
    texts = graph.op("Concat", texts, ["1000 1000"], axis=0)
    lowered, unsure = _lowered(graph, texts)
    words = text_nodes.pieces(graph, lowered, tokenexp=_token_pattern())
    places = graph.op("NonZero", graph.op("Not", graph.op("Equal", words, "")))
    items = _Items(graph.op("GatherND", words, graph.op("Transpose", places)), graph.op("Gather", places, 0))
    sums = _hashed_sums(graph, _grams(graph, items), graph.op("Shape", texts), width)
    norms = graph.op("Max", graph.op("ReduceL2", sums, [1]), np.float32(1))
    inputs = graph.op("Mul", sums, graph.op("Div", np.float32(norm), norms))
    return Words(graph.op("Slice", inputs, [0], [-1]), graph.op("Slice", unsure, [0], [-1]))


def _lowered(graph: Graph, texts: Value) -> tuple[Value, Value]:
    """`Spellings.lowered` and `unsure` of long texts. Each distinct piece between blanks is treated once."""
    pieces = text_nodes.pieces(graph, texts, tokenexp=f"[^{by_code_points(TRIMMED)}]+")
    distinct, _, places, _ = graph.ops("Unique", 4, pieces)
    places = graph.op("Reshape", places, graph.op("Shape", pieces))
    spellings = Spellings(graph, distinct)
    is_padding = graph.op("Equal", distinct, "")
    spaced = graph.op("Where", is_padding, "", graph.op("StringConcat", spellings.lowered, " "))
    unsure = graph.op("Less", 0, graph.count(graph.op("Gather", spellings.unsure, places)))
    return text_nodes.joined(graph, graph.op("Gather", spaced, places)), unsure


def _grams(graph: Graph, words: _Items) -> _Items:
    """The words, their pairs, the starts of long ones, and the patterns of those that begin with a digit."""
    firsts = _Items(*(graph.op("Slice", part, [0], [-1]) for part in words))
    seconds = _Items(*(graph.op("Slice", part, [1], [2**62]) for part in words))
    both = graph.op("StringConcat", graph.op("StringConcat", firsts.texts, " "), seconds.texts)
    pairs = _Items(both, firsts.rows).where(graph, graph.op("Equal", firsts.rows, seconds.rows))

    distinct, _, places, _ = graph.ops("Unique", 4, words.texts)
    characters = text_nodes.characters_of(graph, distinct)

    def derived(parts: Value, ending: str, applies: Value) -> _Items:
        texts = graph.op("StringConcat", text_nodes.joined(graph, parts), ending)
        every = _Items(graph.op("Gather", texts, places), words.rows)
        return every.where(graph, graph.op("Gather", applies, places))

    is_long = graph.op("Not", graph.op("Equal", graph.op("Gather", characters, 3, axis=1), ""))
    starts = derived(graph.op("Slice", characters, [0], [5], [1]), "\t", is_long)
    digits = list(filter(str.isdigit, _every_character()))
    zeros = text_nodes.mapped(graph, characters, dict.fromkeys(filter(str.isdecimal, digits), "0"))
    patterns = derived(zeros, "\n", graph.among(graph.op("Gather", characters, 0, axis=1), digits))
    return _Items(
        *(graph.op("Concat", *parts, axis=0) for parts in zip(words, pairs, starts, patterns, strict=True))
    )


def _hashed_sums(graph: Graph, grams: _Items, row_count: Value, width: int) -> Value:
    """float32 [rows, width]: each distinct gram of a row adds 1 or -1, as in scikit-learn's FeatureHasher."""
    distinct, _, places, _ = graph.ops("Unique", 4, grams.texts)
    count = graph.op("Size", distinct)
    once = graph.op("Unique", graph.op("Add", graph.op("Mul", grams.rows, count), places))
    hashes = graph.op("MurmurHash3", distinct, domain=ONNXRUNTIME, seed=0, positive=0)
    hashes = graph.op("Gather", graph.op("Cast", hashes, to=TensorProto.INT64), graph.op("Mod", once, count))
    row_starts = graph.op("Mul", graph.op("Div", once, count), width)
    targets = graph.op("Add", row_starts, graph.op("Mod", graph.op("Abs", hashes), width))
    signs = graph.op("Where", graph.op("Less", hashes, 0), np.float32(-1), np.float32(1))
    empty = graph.op("ConstantOfShape", graph.op("Mul", row_count, width))
    return graph.op(
        "Reshape", graph.op("ScatterElements", empty, targets, signs, reduction="add"), [-1, width]
    )


@cache
def _token_pattern() -> str:
    """The pattern of a token, with Python's own letters and spaces. A runtime may know another Unicode."""
    pattern = ngrams.token_with_marks().pattern
    for one_character in (ngrams.LETTER, r"\S"):
        runs = re.findall(f"{one_character}+", _every_character())
        ranges = (f"{by_code_points(run[0])}-{by_code_points(run[-1])}" for run in runs)
        pattern = pattern.replace(one_character, f"[{''.join(ranges)}]")
    return pattern


@cache
def _every_character() -> str:
    return "".join(map(chr, range(sys.maxunicode + 1)))
