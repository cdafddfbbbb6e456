"""Text as the token ids of a pre-trained model, whose vocabulary is public.

A pair of texts is still one row of numbers: each is the token's id, plus its type id times the vocabulary's
size. Padding has type 0.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch import Tensor

from dptrain.config.schema import ModelConfig
from dptrain.data.on_disk import Store
from dptrain.data.rows import Held
from dptrain.data.texts.text_blocks import characters_in, in_blocks
from dptrain.errors import DptrainError
from dptrain.extras import pretrained, require

# The names that messages give as examples.
LANGUAGE_MODEL = "distilbert/distilgpt2"
TEXT_CLASSIFIER = "distilbert/distilbert-base-uncased"


@contextmanager
def quiet_transformers() -> Iterator[Any]:
    """The transformers package, without its warnings and progress bars until the context ends."""
    transformers = require("transformers", "text", "a model of text")
    logging = transformers.logging
    verbosity = logging.get_verbosity()
    had_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def load_tokenizer(name: str | None, length: int) -> Any:
    """The Hugging Face tokenizer of `name`, set to pad on the right. It must allow `length` tokens."""
    with quiet_transformers() as transformers, pretrained(name, TEXT_CLASSIFIER):
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise DptrainError(f"model.name={name} has no tokenizer files")
    if length > tokenizer.model_max_length:
        raise DptrainError(
            f"model.max_tokens={length} is past the {tokenizer.model_max_length} that {name} reads"
        )
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    tokenizer.padding_side = "right"
    return tokenizer


def context_length(model: ModelConfig) -> int | None:
    """The most tokens that a causal language model reads, if it has a limit. Other models are refused."""
    with quiet_transformers() as transformers, pretrained(model.name, LANGUAGE_MODEL):
        config = transformers.AutoConfig.from_pretrained(model.name, trust_remote_code=False)
    fills_gaps = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    if (
        type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        or config.is_encoder_decoder
        or (fills_gaps and not getattr(config, "is_decoder", False))
    ):
        raise not_causal(model.name, f"it is of the type {config.model_type}")
    limits = (getattr(config.get_text_config(), key, 0) for key in ("max_position_embeddings", "max_seq_len"))
    context = next((limit for limit in limits if limit and limit > 0), None)
    if context and (model.max_tokens or 0) > context:
        raise DptrainError(
            f"model.max_tokens={model.max_tokens} is past the {context} that {model.name} reads"
        )
    return context


def not_causal(name: str | None, reason: str) -> DptrainError:
    """The error for a model.name that model=hf_lm cannot take."""
    return DptrainError(
        f"model.name={name} is not a causal language model: {reason}. Choose one such as {LANGUAGE_MODEL}, "
        "or classify texts with model=hf_text"
    )


def pair_types(tokenizer: Any) -> int:
    """The number of type ids that the tokenizer gives the tokens of a pair."""
    return max(tokenizer("a", "a", return_token_type_ids=True)["token_type_ids"], default=0) + 1


def tokenised(
    texts: Iterable[str | tuple[str, ...]], tokenizer: Any, length: int, vocabulary: int | None = None
) -> tuple[Held, int]:
    """A Column that hands out the token ids as int64 [rows, length], and how many texts fill all of that.

    Every text is cut or padded to `length`. That is a setting, because the length of the longest text would
    be private. Pairs need the `vocabulary` size.
    """
    store = Store()
    store.append(np.empty((0, length), np.int32))
    full = 0
    for block in in_blocks(texts, len if vocabulary is None else characters_in):
        with quiet_transformers():
            encoded = tokenizer(
                block,
                truncation=True,
                max_length=length,
                return_attention_mask=False,
                return_token_type_ids=vocabulary is not None,
            )
        ids = _padded(encoded["input_ids"], length, tokenizer.pad_token_id)
        if vocabulary is not None:
            ids += (
                vocabulary * _padded(encoded["token_type_ids"], length, 0) * (ids != tokenizer.pad_token_id)
            )
        full += int((ids[:, -1] != tokenizer.pad_token_id).sum())
        store.append(ids)
    return store.column(Tensor.long), full


def _padded(rows: list[list[int]], length: int, fill: int) -> np.ndarray:
    padded = np.full((len(rows), length), fill, np.int32)
    for place, row in zip(padded, rows, strict=True):
        place[: len(row)] = row
    return padded
