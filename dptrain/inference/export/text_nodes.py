"""What `fold` and the table reader do to the text of a cell, as ONNX nodes.

ONNX's own change of case needs a locale to be installed, and it has no Unicode forms. So texts are cut into
characters, [texts, longest] with empty strings as padding, and Python's own tables are put into the file.
"""

import re
import unicodedata
from collections.abc import Collection, Mapping
from functools import cache, cached_property, partial

from onnx import TensorProto

from dptrain.inference.export.graph import ONNXRUNTIME, Graph, Value
from dptrain.user_text import fold

_TRIMMED = " \t\r\n\0\xa0\ufeff\u200b\u3000"  # as by Cells.of
_WHOLE = r"-?\p{Nd}+[.,](0{1,2}|0{4,})"  # as in `fold`
_nfc, _nfd, _nfkc = (partial(unicodedata.normalize, form) for form in ("NFC", "NFD", "NFKC"))


class Spellings:
    """The forms of some strings [texts]. Each adds its nodes to the graph when it is first asked for."""

    def __init__(self, graph: Graph, texts: Value) -> None:
        self._graph, self._folded = graph, dict[bool, Value]()
        self._characters = self._stripped(self._stripped(self._split(texts), _TRIMMED), _TRIMMED, left=True)
        self.trimmed = self._joined(self._characters)
        separate = self._split(self._joined(self._mapped(self._characters, _compatible())))
        self._normal = graph.op("StringConcat", *graph.scan(separate, 2, _composed))
        self._normal_characters = self._split(self._normal)

    @cached_property
    def unsure(self) -> Value:
        """Whether a text has accents that Unicode's form NFKC might reorder, or join across another one."""
        graph, (first, last, joining) = self._graph, _combining_classes()
        before = graph.op("Slice", self._normal_characters, [0], [-1], [1])
        after = graph.op("Slice", self._normal_characters, [1], [2**62], [1])

        def rising(low: Value, high: Value) -> Value:
            return graph.op("And", graph.op("Less", 0, low), graph.op("Less", low, high))

        reordered = rising(graph.look_up(after, first, 0), graph.look_up(before, last, 0))
        joined = rising(graph.look_up(before, first, 0), graph.look_up(after, joining, 0))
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
    def shortest_code(self) -> Value:
        """Each code of digits without the zeros at its ends, which a spreadsheet may have dropped."""
        graph = self._graph
        fraction = graph.column(graph.op("RegexFullMatch", self.trimmed, pattern=r"\d+\.\d+"))
        cut = self._stripped(self._stripped(self._characters, "0"), ".")
        return self._joined(
            self._stripped(graph.op("Where", fraction, cut, self._characters), "0", left=True)
        )

    def _fold(self, typography: bool) -> Value:
        graph = self._graph
        lower = self._mapped(self._normal_characters, _folded_characters(typography))
        space = graph.op("Equal", lower, " ")
        after_space = graph.op("Pad", graph.op("Slice", space, [0], [-1], [1]), [0, 1, 0, 0], True)
        spaced = self._stripped(graph.op("Where", graph.op("And", space, after_space), "", lower), " ")
        text = self._joined(spaced)
        whole = graph.column(graph.op("RegexFullMatch", text, pattern=_WHOLE))
        number = self._stripped(self._stripped(spaced, "0"), ".,")
        short = self._joined(graph.op("Where", whole, number, self._stripped(spaced, ".")))
        return graph.op("Where", graph.op("Equal", short, ""), text, short)

    def _split(self, texts: Value) -> Value:
        """The characters, followed by at least two paddings, so that no later tensor is empty."""
        graph = self._graph
        characters = graph.op(
            "Tokenizer", texts, domain=ONNXRUNTIME, separators=[""], mark=0, mincharnum=1, pad_value=""
        )
        shape = graph.op("Concat", graph.op("Shape", texts), [2], axis=0)
        return graph.op("Concat", characters, graph.op("Expand", "", shape), axis=1)

    def _joined(self, characters: Value) -> Value:
        return self._graph.scan(characters, 1, lambda body, *parts: [body.op("StringConcat", *parts)])[0]

    def _mapped(self, characters: Value, table: Mapping[str, str]) -> Value:
        found = self._graph.look_up(characters, table, "")
        return self._graph.op("Where", self._graph.op("Equal", found, ""), characters, found)

    def _stripped(self, characters: Value, unwanted: str, left: bool = False) -> Value:
        """The characters with padding in place of the unwanted ones at the right end, or at the left."""
        graph = self._graph
        wanted = graph.look_up(characters, dict.fromkeys(["", *unwanted], 0), 1)
        inside = graph.op("Cast", graph.op("CumSum", wanted, 1, reverse=int(not left)), to=TensorProto.BOOL)
        return graph.op("Where", inside, characters, "")


def _composed(graph: Graph, done: Value, last: Value, character: Value) -> list[Value]:
    """A step along the texts, in which the last character and the next become one if Unicode joins them."""
    both = graph.look_up(graph.op("StringConcat", last, character), _compositions(), "")
    apart = graph.op("Equal", both, "")
    done = graph.op("StringConcat", done, graph.op("Where", apart, last, ""))
    return [done, graph.op("Where", apart, character, both)]


def _in_any_case(word: str) -> str:
    """A pattern for the texts that `lower` turns into the word."""
    parts = []
    for letter in re.finditer("i\u0307|.", word, re.DOTALL):  # a dotted capital I has two in lower case
        forms = {letter[0], letter[0].upper(), letter[0].title(), _nfc(letter[0].upper()), "\u1e9e"}
        fitting = (
            form for form in forms if (word[: letter.start()] + form + word[letter.end() :]).lower() == word
        )
        parts.append("|".join(sorted("".join(rf"\x{{{ord(each):x}}}" for each in form) for form in fitting)))
    return "(?:" + "".join(f"(?:{part})" for part in parts) + ")"


@cache
def _all_characters() -> list[str]:
    """Those that can have a case, a decomposition or an accent's place. The later planes have none."""
    return [chr(code) for code in range(0x30000) if unicodedata.category(chr(code)) not in ("Cn", "Cs", "Co")]


@cache
def _compatible() -> dict[str, str]:
    return {each: form for each in _all_characters() if (form := _nfkc(each)) != each}


@cache
def _compositions() -> dict[str, str]:
    """By each pair of characters that Unicode joins, the one that they become."""
    split = ((each, _nfd(each)) for each in _all_characters() if each not in _compatible())
    return {_nfc(parts[:-1]) + parts[-1]: each for each, parts in split if parts != each}


@cache
def _combining_classes() -> list[dict[str, int]]:
    """By character: the class of its first part, of its last, and its own if it can join an earlier one."""
    first, last = (
        {each: found for each in _all_characters() if (found := unicodedata.combining(_nfd(each)[end]))}
        for end in (0, -1)
    )
    return [first, last, {pair[-1]: first[pair[-1]] for pair in _compositions() if pair[-1] in first}]


@cache
def _folded_characters(typography: bool) -> dict[str, str]:
    """What `fold` makes of each character that it changes in a text of the form NFKC."""
    normal = (each for each in _all_characters() if each not in _compatible())
    return {each: form for each in normal if (form := fold(each, typography) or " ") != each}
