"""Tiny language models with one token a byte, saved to folders so that nothing is downloaded."""

import csv
import json
import tempfile
from functools import cache
from itertools import cycle
from pathlib import Path

import pytest
import torch

from dptrain.data.texts.tokenizing import quiet_transformers

SIZES = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 96,
    "initializer_range": 0.2,
    "tie_word_embeddings": True,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": None,
}
GROUPED = {"num_key_value_heads": 1, "head_dim": 8}
FAMILIES = {
    "gpt2": {},
    "llama": GROUPED,
    "qwen2": GROUPED,
    "qwen3": GROUPED,
    "gemma2": GROUPED | {"final_logit_softcapping": 2.0, "pad_token_id": 0},  # capped logits, a padding row
    "granite": GROUPED | {"logits_scaling": 4.0},  # scaled logits
    "phi": {"tie_word_embeddings": False},  # an output layer of its own, with a bias
    "bert": {},  # not causal
}
TEMPLATE = (
    "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|done|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
_KEPT = tempfile.TemporaryDirectory()


def library():
    return pytest.importorskip("transformers", reason="needs the text extra")


def tokenizer(template=TEMPLATE):
    """It has no pad token, like GPT-2's."""
    transformers = library()
    from tokenizers.pre_tokenizers import ByteLevel

    words = ["<|endoftext|>", *sorted(ByteLevel.alphabet())]
    made = transformers.GPT2Tokenizer(vocab={word: at for at, word in enumerate(words)}, merges=[])
    made.add_tokens(["<|turn|>", "<|done|>"], special_tokens=True)
    made.chat_template = template
    return made


@cache
def folder(family="gpt2", **sizes):
    transformers = library()
    place = Path(tempfile.mkdtemp(dir=_KEPT.name))
    words = tokenizer()
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(words), **SIZES | FAMILIES[family] | sizes
    )
    with torch.random.fork_rng(), quiet_transformers():
        torch.manual_seed(0)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(place)
    words.save_pretrained(place)
    return str(place)


def settings(path, family="gpt2", **sizes):
    model = ["objective=causal_lm", "model=hf_lm", f"model.name={folder(family, **sizes)}"]
    return ["dataset=text", f"dataset.path={path}", *model, "device=cpu"]


def write_csv(path, *rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def read_csv(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def write_chats(path, *conversations):
    path.write_text("".join(json.dumps({"messages": each}) + "\n" for each in conversations))
    return path


def turns(*contents):
    """A conversation in which the user and the assistant take turns."""
    roles = cycle(["user", "assistant"])
    return [{"role": role, "content": content} for role, content in zip(roles, contents, strict=False)]


def own_loss(model, words, prompt, completion):
    """The mean loss over a completion and its end token, as transformers computes it, and their number."""
    given = words(prompt + "\n")["input_ids"]
    learned = [*words(completion)["input_ids"], words.eos_token_id]
    labels = torch.tensor([[-100] * len(given) + learned])
    return model(input_ids=torch.tensor([given + learned]), labels=labels, use_cache=False).loss, len(learned)
