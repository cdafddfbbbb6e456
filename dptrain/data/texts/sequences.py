"""A row of text as a language model's tokens, of which some are to be learned and the others are given.

Each row is tokenised alone, and padded by its own length alone. Two rows never share a sequence.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from dptrain.data.rows import INPUT, TARGET, Column, Ragged, Rows, Stored
from dptrain.data.texts import chat
from dptrain.data.texts.chat import RowError
from dptrain.errors import DptrainError

# The forms of a row. A run saves its own.
PLAIN = "plain"
PROMPTED = "prompted"
CHAT = "chat"

PROMPT_END = "\n"
NO_TARGET = -100  # at a position that has no loss, as in torch and transformers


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
        if self.form == CHAT:
            if cells[0] in ("", "[]"):
                raise EmptyCompletionError("there are no messages")
            ids, learned = self._conversation(chat.parse_messages(cells[0]))
        else:
            ids, learned = self._completion(cells)
        if not learned[: self.window].any():
            raise RowError(
                f"the prompt has {learned.argmax():,} tokens, and leaves no room for a completion in "
                f"model.max_tokens={self.window}: shorten it, or raise that"
            )
        return Tokens(ids[: self.window], learned[: self.window], cut=len(ids) > self.window)

    def prompt(self, cell: str) -> list[int]:
        """The tokens that a completion follows. In a chat, `cell` is the user's only message."""
        if self.form == PLAIN:
            start = self.tokenizer.bos_token_id
            return [self.tokenizer.eos_token_id if start is None else start, *self._encoded(cell)]
        if self.form == PROMPTED:
            ids = self._own_start + self._encoded(cell + PROMPT_END)
            return ids if ids else [self.tokenizer.eos_token_id]  # a completion must follow some token
        return self._asking([{"role": "user", "content": cell}])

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
            ids, learned = self._conversation(turns)
            ends.add(int(ids[learned][-1]))
        return sorted(ends)

    def _asking(self, messages: chat.Messages) -> list[int]:
        if not messages:
            raise RowError("there is no message to answer")
        text = chat.rendered(self.tokenizer, messages, then_assistant=True)
        return self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

    def _encoded(self, text: str) -> list[int]:
        """A text that spells a special token, such as the end token, stays text."""
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return self.tokenizer(text, **options)["input_ids"] if text else []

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

    def _completion(self, cells: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The tokens of a plain text, or of a prompt and its completion, and which of them are learned."""
        if not cells[-1].strip():
            raise EmptyCompletionError(f"the {'text' if self.form == PLAIN else 'completion'} is empty")
        given = self.prompt(cells[0] if self.form == PROMPTED else "")
        ids = np.array([*given, *self._encoded(cells[-1]), self.tokenizer.eos_token_id], np.int32)
        return ids, np.arange(len(ids)) >= len(given)

    def _conversation(self, messages: chat.Messages) -> tuple[np.ndarray, np.ndarray]:
        """The tokens up to the end of the last answer. Each answer is learned with the token that ends it."""
        answers = [message["content"] for message in messages if chat.is_answer(message)]
        if not answers:
            raise EmptyCompletionError("the messages have no assistant's turn")
        if not all(answers):
            raise EmptyCompletionError("an assistant's message is empty")
        text, spans = chat.with_answers(self.tokenizer, messages)
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        ids = encoded["input_ids"]
        token_starts, token_stops = zip(*encoded["offset_mapping"], strict=True)  # in characters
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


def as_rows(examples: Sequence[Tokens], format: Format) -> Rows:
    """Each position has a token as its input, and the next as its target if that one is learned.

    Padding comes last and has no target. A causal model computes the same with it as without it.
    """
    lengths = np.array([padded_length(len(example.ids) - 1, format.window - 1) for example in examples])
    starts = lengths.cumsum() - lengths
    inputs = np.full(lengths.sum(), format.tokenizer.eos_token_id, np.int32)
    targets = np.full(lengths.sum(), NO_TARGET, np.int32)
    for start, (ids, learned, _) in zip(starts, examples, strict=True):
        inputs[start : start + len(ids) - 1] = ids[:-1]
        targets[start : start + len(ids) - 1] = np.where(learned[1:], ids[1:], NO_TARGET)

    def column(values: np.ndarray) -> Column:
        positions = Stored(torch.from_numpy(values), torch.Tensor.long)
        return Ragged(positions, torch.from_numpy(starts), torch.from_numpy(lengths))

    return Rows({INPUT: column(inputs), TARGET: column(targets)}, lengths=torch.from_numpy(lengths)[:, None])
