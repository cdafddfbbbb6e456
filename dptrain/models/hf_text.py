"""model=hf_text: a pre-trained transformer, as the sequence classifier of the transformers package."""

import inspect
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dptrain.config.schema import ModelConfig
from dptrain.data.encoding import Encoding, required
from dptrain.data.texts.tokenizing import TEXT_CLASSIFIER, load_tokenizer, quiet_transformers, tokenised
from dptrain.errors import DptrainError
from dptrain.extras import pretrained
from dptrain.gradients.isolation import isolated
from dptrain.models import finetune
from dptrain.models.model import Model
from dptrain.models.pretrained.attention_masks import PaddingMasked, choose_mask
from dptrain.models.pretrained.hub_code import OWN_CODE_ONLY, no_hub_kernels

_BATCH_TOKENS = 1024  # the number of tokens that a frozen backbone takes at once
# Made-up texts of mixed tone and topic, from which the mean of the features is taken.
_PROBE_TEXTS = [
    "a good idea", "not very good", "the next day", "it was a long and dull story", "thank you so much",
    "one of the best things about it", "please call me when you get home", "the patient has no pain today",
    "this is a serious problem", "warm , funny and clever", "prices fell again in the second quarter",
    "people", "i do not know what to say about this", "a waste of time and money",
    "the results are shown in the table", "we had a wonderful time there", "nothing works and nobody answers",
    "the film", "is more or less what you expect", "an old man and his daughter", "hard to follow",
    "they won the game on sunday", "simple but effective", "too much",
]  # fmt: skip
_PROBE_TOKENS = 16  # enough for each of them


def build(config: ModelConfig, encoding: Encoding, training: bool) -> Model:
    """The classifier of model.name, set up for fine-tuning; without `training`, only its architecture."""
    finetune.check_settings(config)
    if encoding.token_inputs is None:
        raise DptrainError("model=hf_text needs dataset=text")
    with quiet_transformers() as transformers, no_hub_kernels(config.name):
        module, untrained = _create(transformers, config, encoding, training)
        pad = encoding.token_inputs.pad
        pair = encoding.token_inputs.pair
        if pair is None:
            forward = PaddingMasked(module, pad)
        else:
            forward = PaddingMasked(module, pad, pair.vocabulary, _takes_types(module, encoding))
        if not training:
            return Model(module, forward=forward)
        return _set_up_training(config, encoding, forward, untrained)


def _set_up_training(
    config: ModelConfig, encoding: Encoding, forward: PaddingMasked, untrained: set[str]
) -> Model:
    """Choose the mask, and initialise the `untrained` weights and the head, all on made-up texts."""
    module = forward.model
    (length,) = encoding.input_shape
    tokenizer = load_tokenizer(config.name, length)
    short_rows = _token_ids(_PROBE_TEXTS, tokenizer, min(length, _PROBE_TOKENS), forward.vocabulary)
    padded_rows = F.pad(short_rows, (0, length - short_rows.shape[1]), value=forward.pad)
    long_text = " ".join(_PROBE_TEXTS * (length // 100 + 1))  # they have over 100 words in all
    full_row = _token_ids([long_text], tokenizer, length, forward.vocabulary)
    choose_mask(forward, torch.cat([full_row, padded_rows[:2]]))

    can_trim = _ignores_padding(forward, padded_rows[:2])
    probes = short_rows if can_trim else padded_rows
    linear_names = [name for name, layer in module.named_modules() if isinstance(layer, nn.Linear)]
    head_name = linear_names[-1]
    for name in linear_names[:-1]:
        if f"{name}.weight" in untrained:
            _init_near_identity(module.get_submodule(name), forward, probes)
    features = partial(_features, head_name, forward, can_trim)
    return finetune.fine_tune(config, module, forward, head_name, features, probes, extra="text")


def _token_ids(texts: list[str], tokenizer: Any, length: int, vocabulary: int | None) -> Tensor:
    """int64 [texts, length]. A model of pairs, for which `vocabulary` is given, gets each with the next."""
    rows = texts if vocabulary is None else list(zip(texts, texts[1:] + texts[:1], strict=True))
    ids, _ = tokenised(rows, tokenizer, length, vocabulary)
    return ids.take(torch.arange(len(rows)))


def _takes_types(module: Any, encoding: Encoding) -> bool:
    """Whether the model has embeddings for a pair's type ids. GPT-2 takes the argument, but has none."""
    pair = required(required(encoding.token_inputs).pair)
    if "token_type_ids" not in inspect.signature(module.forward).parameters:
        return False
    if not hasattr(module.config, "type_vocab_size"):
        return pair.typed
    tokens = required(encoding.tokens)  # the vocabulary's size, times the tokenizer's number of types
    return pair.vocabulary < tokens <= module.config.type_vocab_size * pair.vocabulary


def _create(
    transformers: Any, config: ModelConfig, encoding: Encoding, training: bool
) -> tuple[Any, set[str]]:
    """The module, and the names of the weights that the checkpoint did not have."""
    family = transformers.AutoModelForSequenceClassification
    options = OWN_CODE_ONLY | {"attn_implementation": "eager", "dtype": torch.float32}
    with pretrained(config.name, TEXT_CLASSIFIER):
        settings = transformers.AutoConfig.from_pretrained(
            config.name, num_labels=len(encoding.outputs), trust_remote_code=False
        )
        settings.pad_token_id = required(encoding.token_inputs).pad
        settings.use_cache = False
        if 0 < getattr(settings, "max_position_embeddings", 0) < encoding.input_shape[0]:
            raise DptrainError(
                f"model.max_tokens is past the {settings.max_position_embeddings} of {config.name}"
            )
        if not training:
            return family.from_config(settings, **options).eval(), set()
        options |= {"use_kernels": False, "ignore_mismatched_sizes": True, "output_loading_info": True}
        module, loaded = family.from_pretrained(config.name, config=settings, **options)
    return module.eval(), set(loaded["missing_keys"])


@torch.no_grad()
def _ignores_padding(forward: PaddingMasked, padded: Tensor) -> bool:
    """Whether rows give the same outputs without their padding, which a convolution may see."""
    expected = forward(padded)
    try:
        with isolated(forward.model, {}):  # BigBird changes its attention for good when it sees a short row
            lengths = _lengths(padded, forward.pad)
            trimmed = [forward(row[None, :length]) for row, length in zip(padded, lengths, strict=True)]
    except (RuntimeError, ValueError, IndexError):  # this model needs more tokens
        return False
    return torch.allclose(torch.cat(trimmed), expected, rtol=1e-4, atol=1e-5 * float(expected.abs().max()))


@torch.no_grad()
def _init_near_identity(layer: Any, forward: PaddingMasked, probes: Tensor) -> None:
    """Set an untrained layer before the head to a scaled identity; random weights would blur the features.

    Its outputs then lie around 0.5, where both ReLU and tanh are close to linear.
    """
    if layer.in_features != layer.out_features or layer.bias is None:
        return
    samples = finetune.input_of(layer, forward, probes).flatten(0, -2)
    gain = 0.1 / max(float(samples.std(0).mean()), 1e-6)
    layer.weight.copy_(gain * torch.eye(layer.in_features))
    layer.bias.copy_(0.5 - gain * samples.mean(0))


def _features(head_name: str, forward: PaddingMasked, trim: bool, ids: Tensor) -> Tensor:
    """The head's input [rows, features], for padded ids [rows, tokens].

    With `trim`, rows of equal length run together without their padding, which would be most of the work.
    """
    head = forward.model.get_submodule(head_name)
    text_lengths = _lengths(ids, forward.pad)
    run_lengths = text_lengths if trim else torch.full_like(text_lengths, ids.shape[1])
    parts = []
    row_order = []
    for length in run_lengths.unique().tolist():
        rows_of_length = (run_lengths == length).nonzero()[:, 0]
        for rows in rows_of_length.split(max(1, _BATCH_TOKENS // length)):
            features = finetune.input_of(head, forward, ids[rows, :length])
            if features.ndim == 3:  # a decoder scores its last token
                last_token = text_lengths[rows].clamp(max=features.shape[1]) - 1
                features = features[torch.arange(len(rows)), last_token]
            parts.append(features)
            row_order.append(rows)
    return torch.cat(parts)[torch.cat(row_order).argsort()]


def _lengths(ids: Tensor, pad: int) -> Tensor:
    """[rows]: each row's length up to its last token that is not padding, and at least 1."""
    positions = torch.arange(1, ids.shape[1] + 1, device=ids.device)
    return ((ids != pad) * positions).amax(1).clamp(min=1)
