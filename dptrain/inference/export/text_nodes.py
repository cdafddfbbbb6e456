"""What `fold` and the table reader do to the text of a cell, as ONNX nodes.

ONNX's own change of case needs a locale to be installed, and it has no Unicode forms. So texts are cut into
characters, [texts, longest] with empty strings as padding, and Python's own tables are put into the file.
"""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

from onnx import TensorProto

from dptrain.formats.cells import TRIMMED
from dptrain.inference.export.graph import ONNXRUNTIME, Graph, Value
from dptrain.user_text import fold

_WHOLE = r"-?\p{Nd}+[.,](0{1,2}|0{4,})"  # as in `fold`
_nfc = partial(unicodedata.normalize, "NFC")
_nfd = partial(unicodedata.normalize, "NFD")
_nfkc = partial(unicodedata.normalize, "NFKC")


class _CombiningClasses(NamedTuple):
    """Unicode's combining classes, by character. A character whose class would be 0 is left out."""

    first: dict[str, int]  # of the first part of its decomposition
    last: dict[str, int]  # of the last part
    joining: dict[str, int]  # its own, if it can join an earlier character


class Spellings:
    """The forms of some strings [texts]. Each adds its nodes to the graph when it is first asked for."""

    def __init__(self, graph: Graph, texts: Value) -> None:
        self._graph = graph
        self._folded: dict[bool, Value] = {}  # a cache for `folded`
        characters = characters_of(graph, texts)
        self._characters = self._stripped(self._stripped(characters, TRIMMED), TRIMMED, left=True)
        self.trimmed = joined(graph, self._characters)
        separate = characters_of(graph, joined(graph, mapped(graph, self._characters, _compatible())))
        self._normal = graph.op("StringConcat", *graph.scan(separate, 2, _composed))
        self._normal_characters = characters_of(graph, self._normal)

    @cached_property
    def unsure(self) -> Value:
        """Whether a text has accents that Unicode's form NFKC might reorder, or join across another one."""
        graph = self._graph
        classes = _combining_classes()
        before = graph.op("Slice", self._normal_characters, [0], [-1], [1])
        after = graph.op("Slice", self._normal_characters, [1], [2**62], [1])

        def rising(low: Value, high: Value) -> Value:
            return graph.op("And", graph.op("Less", 0, low), graph.op("Less", low, high))

        reordered = rising(graph.look_up(after, classes.first, 0), graph.look_up(before, classes.last, 0))
        joined = rising(graph.look_up(before, classes.first, 0), graph.look_up(after, classes.joining, 0))
        return graph.op("Less", 0, graph.count(graph.op("Or", reordered, joined)))

    def among(self, words: Collection[str]) -> Value:
        """Whether each text is one of the lower-case words, as `Cells.among` has it."""
        return self._graph.op(
            "RegexFullMatch", self._normal, pattern="|".join(map(_in_any_case, sorted(words)))
        )

    def folded(self, typography: bool) -> Value:
        """Each text as `fold` gives it."""
        if typography not in self._folded:
            self._folded[typography] = self._fold(typography)
        return self._folded[typography]

    @cached_property
    def lowered(self) -> Value:
        """Each text in the form NFKC, with its case folded, and with plain quotes and dashes."""
        lower = mapped(self._graph, self._normal_characters, _folded_characters(typography=True))
        return joined(self._graph, lower)

    @cached_property
    def shortest_code(self) -> Value:
        """Each code of digits without the zeros at its ends, which a spreadsheet may have dropped."""
        graph = self._graph
        fraction = graph.column(graph.op("RegexFullMatch", self.trimmed, pattern=r"\d+\.\d+"))
        cut = self._stripped(self._stripped(self._characters, "0"), ".")
        return joined(
            graph, self._stripped(graph.op("Where", fraction, cut, self._characters), "0", left=True)
        )

    def _fold(self, typography: bool) -> Value:
        graph = self._graph
        lower = mapped(graph, self._normal_characters, _folded_characters(typography))
        space = graph.op("Equal", lower, " ")
        after_space = graph.op("Pad", graph.op("Slice", space, [0], [-1], [1]), [0, 1, 0, 0], True)
        spaced = self._stripped(graph.op("Where", graph.op("And", space, after_space), "", lower), " ")
        text = joined(graph, spaced)
        whole = graph.column(graph.op("RegexFullMatch", text, pattern=_WHOLE))
        number = self._stripped(self._stripped(spaced, "0"), ".,")
        short = joined(graph, graph.op("Where", whole, number, self._stripped(spaced, ".")))
        return graph.op("Where", graph.op("Equal", short, ""), text, short)

    def _stripped(self, characters: Value, unwanted: str, left: bool = False) -> Value:
        """The characters with padding in place of the unwanted ones at the right end, or at the left."""
        graph = self._graph
        wanted = graph.look_up(characters, dict.fromkeys(["", *unwanted], 0), 1)
        inside = graph.op("Cast", graph.op("CumSum", wanted, 1, reverse=int(not left)), to=TensorProto.BOOL)
        return graph.op("Where", inside, characters, "")


def characters_of(graph: Graph, texts: Value) -> Value:
    """The characters [texts, longest + 2] of strings [texts]."""
    return pieces(graph, texts, separators=[""])


def pieces(graph: Graph, texts: Value, **how: Any) -> Value:
    """Strings [texts] cut up by a Tokenizer, with at least two paddings so that no later tensor is empty."""
    found = graph.op("Tokenizer", texts, domain=ONNXRUNTIME, mark=0, mincharnum=1, pad_value="", **how)
    shape = graph.op("Concat", graph.op("Shape", texts), [2], axis=0)
    return graph.op("Concat", found, graph.op("Expand", "", shape), axis=1)


def joined(graph: Graph, parts: Value) -> Value:
    """One string for each row of `parts` [texts, n]."""
    return graph.scan(parts, 1, lambda body, *both: [body.op("StringConcat", *both)])[0]


def mapped(graph: Graph, texts: Value, table: Mapping[str, str]) -> Value:
    """The texts, with each that is in the table replaced by its entry."""
    entries = graph.look_up(texts, table, "")
    return graph.op("Where", graph.op("Equal", entries, ""), texts, entries)


def _composed(graph: Graph, done: Value, last: Value, character: Value) -> list[Value]:
    """A step along the texts, in which the last character and the next become one if Unicode joins them."""
    both = graph.look_up(graph.op("StringConcat", last, character), _compositions(), "")
    apart = graph.op("Equal", both, "")
    done = graph.op("StringConcat", done, graph.op("Where", apart, last, ""))
    return [done, graph.op("Where", apart, character, both)]


def _in_any_case(word: str) -> str:
    """A pattern for the texts that `lower` turns into the word."""
    parts = []
    for match in re.finditer("i\u0307|.", word, re.DOTALL):  # a dotted capital I is two letters in lower case
        letter = match[0]
        before = word[: match.start()]
        after = word[match.end() :]
        forms = {letter, letter.upper(), letter.title(), _nfc(letter.upper()), "\u1e9e"}  # a capital sharp s
        fitting = [form for form in forms if (before + form + after).lower() == word]
        parts.append("|".join(sorted(map(by_code_points, fitting))))
    return "(?:" + "".join(f"(?:{part})" for part in parts) + ")"


def by_code_points(text: str) -> str:
    """A pattern for just that text."""
    return "".join(rf"\x{{{ord(character):x}}}" for character in text)


@cache
def _all_characters() -> list[str]:
    """Those that can have a case, a decomposition or an accent's place. The later planes have none."""
    return [chr(code) for code in range(0x30000) if unicodedata.category(chr(code)) not in ("Cn", "Cs", "Co")]


@cache
def _compatible() -> dict[str, str]:
    """The form NFKC of each character that it changes."""
    return _changed_by(_nfkc, _all_characters())


@cache
def _stable_characters() -> list[str]:
    """Those that the form NFKC leaves as they are."""
    return [character for character in _all_characters() if character not in _compatible()]


@cache
def _compositions() -> dict[str, str]:
    """By each pair of characters that Unicode joins, the one that they become."""
    decomposed = _changed_by(_nfd, _stable_characters())
    return {_nfc(parts[:-1]) + parts[-1]: character for character, parts in decomposed.items()}


@cache
def _combining_classes() -> _CombiningClasses:
    first = {}
    last = {}
    for character in _all_characters():
        parts = _nfd(character)
        if first_class := unicodedata.combining(parts[0]):
            first[character] = first_class
        if last_class := unicodedata.combining(parts[-1]):
            last[character] = last_class
    joining = {pair[-1]: first[pair[-1]] for pair in _compositions() if pair[-1] in first}
    return _CombiningClasses(first, last, joining)


@cache
def _folded_characters(typography: bool) -> dict[str, str]:
    """What `fold` makes of each character that it changes in a text of the form NFKC."""
    # `fold` trims a space that stands alone, but within a text any kind of space becomes a plain one.
    return _changed_by(lambda character: fold(character, typography) or " ", _stable_characters())


def _changed_by(change: Callable[[str], str], characters: list[str]) -> dict[str, str]:
    """What `change` makes of each of the characters that it does not leave as it is."""
    forms = zip(characters, map(change, characters), strict=True)
    return {character: form for character, form in forms if form != character}
