"""Conversations: checking a list of messages, and finding the assistant's turns in a chat template's text."""

import json
from typing import Any

import jinja2

from dptrain.errors import brief

Messages = list[dict[str, str]]
ASSISTANT = "assistant"
_ROLES = ("system", "developer", "user", ASSISTANT, "tool")
_EXAMPLE = '[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]'
# The marks around an answer. They are noncharacters, which Unicode sets aside for a program's own use.
_OPEN = "\ufdd0"
_CLOSE = "\ufdd1"


class RowError(Exception):
    """What is wrong with one row. Whoever knows the row's place puts that before it."""


def parse_messages(cell: str) -> Messages:
    """The messages in a cell of JSON. A content that is a list of text parts is joined."""
    try:
        listed = json.loads(cell, strict=False)
        # The reader of JSON files spells an object inside a list as a list of its keys and values.
        messages = [dict(message) for message in listed] if isinstance(listed, list) else []
    except (ValueError, TypeError, RecursionError):
        messages = []
    if not messages:
        raise RowError(f"messages must be a list such as {_EXAMPLE}")
    return [_message(message, number) for number, message in enumerate(messages, start=1)]


def _message(message: dict[str, Any], number: int) -> dict[str, str]:
    role = str(message.get("role")).strip().lower()
    content: Any = message.get("content")
    if role not in _ROLES:
        raise RowError(f'message {number} needs a "role", which is one of {", ".join(_ROLES)}')
    if message.get("tool_calls"):
        raise RowError(f'message {number} has "tool_calls", which are not read: write them in its "content"')
    try:
        text = content if isinstance(content, str) else "".join(dict(part)["text"] for part in content)
    except (TypeError, ValueError, KeyError):
        raise RowError(f'message {number} needs a "content" that is text') from None
    text = text.encode(errors="replace").decode()  # half an emoji has no UTF-8
    if _OPEN in text or _CLOSE in text:
        raise RowError(f"message {number} holds U+FDD0 or U+FDD1, which are not characters")
    return {"role": role, "content": text.strip() if role == ASSISTANT else text}


def rendered(tokenizer: Any, messages: Messages, then_assistant: bool = False) -> str:
    """The conversation in the model's chat template; with `then_assistant`, up to the start of an answer."""
    try:
        return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=then_assistant)
    except (jinja2.TemplateError, ValueError, TypeError) as error:
        raise RowError(f"the model's chat template refuses these messages: {brief(error)}") from error


def with_answers(tokenizer: Any, messages: Messages) -> tuple[str, list[tuple[int, int]]]:
    """The conversation in the chat template, and where in that text each assistant's turn starts and ends.

    Few templates say that themselves. So each turn is put between marks, which are then taken out again.
    """
    marked = [_marked(message) if is_answer(message) else message for message in messages]
    *parts, rest = rendered(tokenizer, marked).split(_CLOSE)
    text = ""
    spans = []
    for part in parts:  # each ends with an answer
        # A template that rewrites an answer's reasoning drops the first mark with it.
        opening = _OPEN if _OPEN in part else _header(tokenizer)
        before, found_opening, answer = part.rpartition(opening)
        text += before + found_opening.replace(_OPEN, "")
        if found_opening:
            spans.append((len(text), len(text) + len(answer)))
        text += answer
    text += rest
    if text != rendered(tokenizer, messages) or len(spans) != sum(map(is_answer, messages)):
        raise RowError("the model's chat template rewrites the assistant's turns, so they cannot be found")
    return text, spans


def _marked(message: dict[str, str]) -> dict[str, str]:
    return message | {"content": _OPEN + message["content"] + _CLOSE}


def is_answer(message: dict[str, str]) -> bool:
    """Whether the message is the assistant's."""
    return message["role"] == ASSISTANT


def _header(tokenizer: Any) -> str:
    """What the template puts before an answer. If that is nothing, the opening mark stands in for it."""
    question = [{"role": "user", "content": "a"}]
    up_to_answer = rendered(tokenizer, question, then_assistant=True)
    return up_to_answer.removeprefix(rendered(tokenizer, question)) or _OPEN
