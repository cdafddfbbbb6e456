"""Text as the token ids of a pre-trained model, whose vocabulary is public."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dptrain.data.rows import Stored
from dptrain.errors import DptrainError
from dptrain.extras import pretrained, require
from dptrain.observer import Progress

_BLOCK = 1024


def load_tokenizer(name: str | None, length: int) -> Any:
    """The Hugging Face tokenizer of `name`, set to pad on the right. It must allow `length` tokens."""
    transformers = require("transformers", "text", "model=hf_text")
    transformers.logging.set_verbosity_error()
    with pretrained(name, "distilbert/distilbert-base-uncased"):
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


def tokenised(texts: list[str], tokenizer: Any, length: int, progress: Progress) -> Stored:
    """The token ids as a Column that hands out int64 [rows, length].

    Every text is cut or padded to `length`. That is a setting, because the length of the longest text would
    be private.
    """
    ids = np.empty((len(texts), length), np.int32)
    starts = range(0, len(texts), _BLOCK)
    for start in progress(starts, "Tokenising", len(starts)):
        block = tokenizer(
            texts[start : start + _BLOCK], padding="max_length", truncation=True, max_length=length
        )
        ids[start : start + _BLOCK] = block["input_ids"]
    return Stored(torch.from_numpy(ids), Tensor.long)
