"""A row of text as a language model's tokens, of which some are to be learned and the others are given.

Each row is tokenised alone, and padded by its own length alone. Two rows never share a sequence.
"""

import json
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from dptrain.data.on_disk import Store
from dptrain.data.rows import INPUT, TARGET, Column, Ragged, Rows
from dptrain.data.texts import chat
from dptrain.data.texts.chat import RowError
from dptrain.data.texts.text_blocks import in_blocks
from dptrain.errors import DptrainError

# The forms of a row. A run saves its own.
PLAIN = "plain"
PROMPTED = "prompted"
CHAT = "chat"

PROMPT_END = "\n"
NO_TARGET = -100  # at a position that has no loss, as in torch and transformers
_IN_MEMORY = 2**25  # bytes. Beside a language model's step, gathering from the disk takes no time.
_ONLY_IDS = {
    "add_special_tokens": False,
    "return_attention_mask": False,
    "return_token_type_ids": False,
    "verbose": False,
}
_Whole = tuple[np.ndarray, np.ndarray]  # a row's `ids` and `learned`, before it is cut at the window
_Spans = list[tuple[int, int]]  # where some parts of a text start and stop, in characters


class EmptyCompletionError(RowError):
    """A row that has nothing to learn."""


class Tokens(NamedTuple):
    """The tokens of one row, and which of them the model learns to predict."""

    ids: np.ndarray  # int32 [tokens]
    learned: np.ndarray  # bool [tokens]: those that have a loss, which the first never has
    cut: bool  # whether the row was longer than the window


@dataclass(frozen=True)
class Format:
    """How the cells of a row become tokens. They are [text], [prompt, completion] or [messages].

    A plain text lies between a start and an end token. A completion follows its prompt and a line break, and
    has an end token after it. Messages go through the chat template.
    """

    tokenizer: Any
    form: str
    window: int  # the most tokens in a row

    def __post_init__(self) -> None:
        name = self.tokenizer.name_or_path
        if self.tokenizer.eos_token_id is None:
            raise DptrainError(f"the tokenizer of {name} has no end token, so no text could end")
        if self.form == CHAT and not (self.tokenizer.chat_template and self.tokenizer.is_fast):
            raise DptrainError(
                f"messages need a fast tokenizer with a chat template, which {name} lacks: choose a chat "
                "model, such as HuggingFaceTB/SmolLM2-135M-Instruct, or give dataset.prompt and dataset.text"
            )

    def example(self, cells: Sequence[str]) -> Tokens:
        """A row to learn from, cut at the window. Raises RowError if no token of it would have a loss."""
        (example,) = self.examples([cells])
        if isinstance(example, RowError):
            raise example
        return example

    def examples(self, rows: Sequence[Sequence[str]]) -> list[Tokens | RowError]:
        """The `example` of each row, or its error. One call of the tokenizer encodes each text alone."""
        whole = self._conversations(rows) if self.form == CHAT else self._completions(rows)
        return [row if isinstance(row, RowError) else self._cut(*row) for row in whole]

    def _cut(self, ids: np.ndarray, learned: np.ndarray) -> Tokens | RowError:
        if not learned[: self.window].any():
            return RowError(
                f"the prompt has {learned.argmax():,} tokens, and leaves no room for a completion in "
                f"model.max_tokens={self.window}: shorten it, or raise that"
            )
        return Tokens(ids[: self.window], learned[: self.window], cut=len(ids) > self.window)

    def prompt(self, cell: str) -> list[int]:
        """The tokens that a completion follows. In a chat, `cell` is the user's only message."""
        if self.form == CHAT:
            return self._asking([{"role": "user", "content": cell}])
        return self._prompts([cell])[0]

    def _prompts(self, cells: list[str]) -> list[list[int]]:
        end = self.tokenizer.eos_token_id
        if self.form == PLAIN:
            start = end if self.tokenizer.bos_token_id is None else self.tokenizer.bos_token_id
            return [[start, *ids] for ids in self._encoded(cells)]
        # A completion must follow some token.
        return [
            self._own_start + ids or [end] for ids in self._encoded([cell + PROMPT_END for cell in cells])
        ]

    def prompt_of_messages(self, cell: str) -> list[int]:
        """The tokens that the next answer in a conversation follows. A last answer in it is left out."""
        messages = chat.parse_messages(cell)
        return self._asking(messages[:-1] if chat.is_answer(messages[-1]) else messages)

    def decoded(self, ids: list[int], after: list[int]) -> str:
        """The text of a completion's tokens. One that continues a plain text keeps the space before it."""
        given = after if self.form == PLAIN else []
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        start = self.tokenizer.decode(given, **options)
        whole = self.tokenizer.decode(given + ids, **options)
        return whole[len(start) :].rstrip() if start else whole.strip()

    @cached_property
    def ends(self) -> list[int]:
        """The tokens with which a completion may end."""
        ends = {self.tokenizer.eos_token_id}
        if self.form == CHAT:
            turns = [{"role": "user", "content": "a"}, {"role": chat.ASSISTANT, "content": "a"}]
            (whole,) = self._conversations([[json.dumps(turns)]])
            if isinstance(whole, RowError):
                raise whole
            ids, learned = whole
            ends.add(int(ids[learned][-1]))
        return sorted(ends)

    def _asking(self, messages: chat.Messages) -> list[int]:
        if not messages:
            raise RowError("there is no message to answer")
        text = chat.rendered(self.tokenizer, messages, then_assistant=True)
        return self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

    def _encoded(self, texts: list[str]) -> list[list[int]]:
        """A text that spells a special token, such as the end token, stays text."""
        if not any(texts):
            return [[] for _ in texts]
        encoded = self.tokenizer(texts, split_special_tokens=True, **_ONLY_IDS)["input_ids"]
        return [ids if text else [] for text, ids in zip(texts, encoded, strict=True)]

    @cached_property
    def _own_start(self) -> list[int]:
        """The start token, if the tokenizer puts one before every text."""
        first = self.tokenizer("a")["input_ids"][:1]
        if first and first[0] in (self.tokenizer.bos_token_id, self.tokenizer.eos_token_id):
            return first
        return []

    @cached_property
    def _markers(self) -> set[int]:
        """The tokens that were added to the vocabulary, of which a template may use one to end a turn."""
        added = self.tokenizer.added_tokens_decoder
        return {token_id for token_id, token in added.items() if token.content.strip()}

    def _completions(self, rows: Sequence[Sequence[str]]) -> Iterator[_Whole | RowError]:
        """The tokens of each plain text, or of each prompt and its completion."""
        end = self.tokenizer.eos_token_id
        prompts = self._prompts([cells[0] if self.form == PROMPTED else "" for cells in rows])
        completions = self._encoded([cells[-1] for cells in rows])
        for cells, given, completion in zip(rows, prompts, completions, strict=True):
            if not cells[-1].strip():
                yield EmptyCompletionError(f"the {'text' if self.form == PLAIN else 'completion'} is empty")
                continue
            ids = np.array([*given, *completion, end], np.int32)
            yield ids, np.arange(len(ids)) >= len(given)

    def _conversations(self, rows: Sequence[Sequence[str]]) -> Iterator[_Whole | RowError]:
        """The tokens of each conversation."""
        rendered = [self._rendered(cells[0]) for cells in rows]
        texts = ["" if isinstance(row, RowError) else row[0] for row in rendered]
        encoded = self.tokenizer(texts, return_offsets_mapping=True, **_ONLY_IDS)
        for row, ids, offsets in zip(rendered, encoded["input_ids"], encoded["offset_mapping"], strict=True):
            yield row if isinstance(row, RowError) else self._conversation(*row, ids, offsets)

    def _rendered(self, cell: str) -> tuple[str, _Spans] | RowError:
        """The conversation's text, and where its answers are."""
        if cell in ("", "[]"):
            return EmptyCompletionError("there are no messages")
        try:
            messages = chat.parse_messages(cell)
            answers = [message["content"] for message in messages if chat.is_answer(message)]
            if not answers:
                return EmptyCompletionError("the messages have no assistant's turn")
            if not all(answers):
                return EmptyCompletionError("an assistant's message is empty")
            return chat.with_answers(self.tokenizer, messages)
        except RowError as error:
            return error

    def _conversation(self, text: str, spans: _Spans, ids: list[int], offsets: _Spans) -> _Whole:
        """The tokens up to the end of the last answer. Each answer is learned with the token that ends it."""
        token_starts, token_stops = zip(*offsets, strict=True)
        learned = np.zeros(len(ids) + 1, bool)  # with room for an end token
        for answer_start, answer_stop in spans:
            first = bisect_right(token_stops, answer_start)
            end = bisect_left(token_starts, answer_stop)
            following = end  # the next token that is not blank
            while following < len(ids) and not text[token_starts[following] : token_stops[following]].strip():
                following += 1
            has_marker = following < len(ids) and ids[following] in self._markers
            if has_marker:
                end = following + 1
            learned[max(first, 1) : end] = True
        # From here on, `end` and `has_marker` are those of the last answer.
        ids = ids[:end]
        if not has_marker:  # the template has no token that ends a turn
            ids.append(self.tokenizer.eos_token_id)
            learned[end] = True
        return np.array(ids, np.int32), learned[: len(ids)]


def padded_length(length: int, most: int) -> int:
    """The length rounded up to a multiple of 8, or above 128 to one of eight steps in each doubling."""
    step = max(8, 1 << max(length.bit_length() - 4, 0))
    return min(math.ceil(length / step) * step, most)


def as_rows(examples: Iterable[Tokens], format: Format) -> Rows:
    """Each position has a token as its input, and the next as its target if that one is learned.

    Padding comes last and has no target. A causal model computes the same with it as without it.
    """
    stores = {INPUT: Store(_IN_MEMORY), TARGET: Store(_IN_MEMORY)}
    lengths = []
    for block in in_blocks(examples, lambda example: len(example.ids)):
        lengths.append(np.array([padded_length(len(ids) - 1, format.window - 1) for ids, _, _ in block]))
        inputs = np.full(lengths[-1].sum(), format.tokenizer.eos_token_id, np.int32)
        targets = np.full(len(inputs), NO_TARGET, np.int32)
        for start, (ids, learned, _) in zip(lengths[-1].cumsum() - lengths[-1], block, strict=True):
            inputs[start : start + len(ids) - 1] = ids[:-1]
            targets[start : start + len(ids) - 1] = np.where(learned[1:], ids[1:], NO_TARGET)
        stores[INPUT].append(inputs)
        stores[TARGET].append(targets)
    all_lengths = torch.from_numpy(np.concatenate(lengths))
    starts = all_lengths.cumsum(0) - all_lengths
    columns: dict[str, Column] = {
        name: Ragged(store.column(torch.Tensor.long), starts, all_lengths) for name, store in stores.items()
    }
    return Rows(columns, lengths=all_lengths[:, None])


def some_of(sequences: Rows, rows: np.ndarray) -> Rows:
    """These rows of what `as_rows` gave. They share its tokens."""
    numbers = torch.from_numpy(rows.astype(np.int64))
    assert sequences.lengths is not None
    columns: dict[str, Column] = {}
    for name, column in sequences.columns.items():
        assert isinstance(column, Ragged)
        columns[name] = column.only(numbers)
    return Rows(columns, lengths=sequences.lengths[numbers])
