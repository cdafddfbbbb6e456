"""model=hf_text: a pre-trained transformer, as the sequence classifier of the transformers package."""

import inspect
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dptrain.config.schema import ModelConfig
from dptrain.data.encoding import Encoding, required
from dptrain.data.texts.tokenizing import load_tokenizer, quiet_transformers, tokenised
from dptrain.errors import DptrainError
from dptrain.extras import pretrained
from dptrain.gradients.isolation import isolated
from dptrain.models import finetune
from dptrain.models.attention_masks import PaddingMasked, choose_mask
from dptrain.models.hub_code import OWN_CODE_ONLY, no_hub_kernels
from dptrain.models.model import Model
from dptrain.observer import no_progress

EXAMPLE = "distilbert/distilbert-base-uncased"
_BATCH_TOKENS = 1024  # the number of tokens that a frozen backbone takes at once
# Made-up texts of mixed tone and topic, from which the mean of the features is taken.
_PROBES = """a good idea|not very good|the next day|it was a long and dull story|thank you so much
|one of the best things about it|please call me when you get home|the patient has no pain today
|this is a serious problem|warm , funny and clever|prices fell again in the second quarter|people
|i do not know what to say about this|a waste of time and money|the results are shown in the table
|we had a wonderful time there|nothing works and nobody answers|the film|is more or less what you expect
|an old man and his daughter|hard to follow|they won the game on sunday|simple but effective|too much"""


def build(config: ModelConfig, encoding: Encoding, training: bool) -> Model:
    """The classifier of model.name, set up for fine-tuning; without `training`, only its architecture."""
    finetune.check_settings(config)
    if encoding.token_inputs is None:
        raise DptrainError("model=hf_text needs dataset=text")
    with quiet_transformers() as transformers, no_hub_kernels(config.name):
        module, fresh = _create(transformers, config, encoding, training)
        pair = encoding.token_inputs.pair
        forward = PaddingMasked(module, encoding.token_inputs.pad)
        if pair is not None:
            forward.vocabulary, forward.typed = pair.vocabulary, _takes_types(module, encoding)
        return _set_up(config, encoding, forward, fresh) if training else Model(module, forward=forward)


def _set_up(config: ModelConfig, encoding: Encoding, forward: PaddingMasked, fresh: set[str]) -> Model:
    module, (width,) = forward.model, encoding.input_shape
    tokenizer, texts = load_tokenizer(config.name, width), [text.strip() for text in _PROBES.split("|")]

    def ids_of(texts: list[str], length: int) -> Tensor:
        rows = texts if forward.vocabulary is None else list(zip(texts, texts[1:] + texts[:1], strict=True))
        return tokenised(rows, tokenizer, length, no_progress, forward.vocabulary).values.long()

    probes = ids_of(texts, min(width, 16))
    padded = F.pad(probes, (0, width - probes.shape[1]), value=forward.pad)
    samples = torch.cat([ids_of([" ".join(texts * (width // 100 + 1))], width), padded[:2]])
    choose_mask(forward, samples)
    linear = [name for name, layer in module.named_modules() if isinstance(layer, nn.Linear)]
    head_name = linear[-1]
    trims = _ignores_padding(forward, samples[1:])
    probes = probes if trims else padded
    for name in linear[:-1]:
        if f"{name}.weight" in fresh:
            _init_near_identity(module.get_submodule(name), forward, probes)
    features = partial(_features, head_name, forward, trims)
    return finetune.fine_tune(config, module, forward, head_name, features, probes, "text")


def _takes_types(module: Any, encoding: Encoding) -> bool:
    """Whether the model has embeddings for a pair's type ids. GPT-2 takes the argument, but has none."""
    pair = required(required(encoding.token_inputs).pair)
    if "token_type_ids" not in inspect.signature(module.forward).parameters:
        return False
    if not hasattr(module.config, "type_vocab_size"):
        return pair.typed
    return module.config.type_vocab_size * pair.vocabulary >= required(encoding.tokens) > pair.vocabulary


def _create(
    transformers: Any, config: ModelConfig, encoding: Encoding, training: bool
) -> tuple[Any, set[str]]:
    """The module, and the names of the weights that the checkpoint did not have."""
    family = transformers.AutoModelForSequenceClassification
    options = OWN_CODE_ONLY | {"attn_implementation": "eager", "dtype": torch.float32}
    with pretrained(config.name, EXAMPLE):
        settings = transformers.AutoConfig.from_pretrained(
            config.name, num_labels=len(encoding.outputs), trust_remote_code=False
        )
        settings.pad_token_id, settings.use_cache = required(encoding.token_inputs).pad, False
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
            found = [
                forward(row[None, :length])
                for row, length in zip(padded, _lengths(padded, forward.pad), strict=True)
            ]
    except (RuntimeError, ValueError, IndexError):  # this model needs more tokens
        return False
    return torch.allclose(torch.cat(found), expected, rtol=1e-4, atol=1e-5 * float(expected.abs().max()))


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


def _features(head_name: str, forward: PaddingMasked, trims: bool, ids: Tensor) -> Tensor:
    """The head's input, [rows, features].

    With `trims`, rows of equal length run together without their padding, which would be most of the work.
    """
    head, own = forward.model.get_submodule(head_name), _lengths(ids, forward.pad)
    lengths = own if trims else torch.full_like(own, ids.shape[1])
    parts, order = [], []
    for length in lengths.unique().tolist():
        for rows in (lengths == length).nonzero()[:, 0].split(max(1, _BATCH_TOKENS // length)):
            seen = finetune.input_of(head, forward, ids[rows, :length])
            if seen.ndim == 3:  # a decoder scores its last token
                seen = seen[torch.arange(len(rows)), own[rows].clamp(max=seen.shape[1]) - 1]
            parts.append(seen)
            order.append(rows)
    return torch.cat(parts)[torch.cat(order).argsort()]


def _lengths(ids: Tensor, pad: int) -> Tensor:
    positions = torch.arange(1, ids.shape[1] + 1, device=ids.device)
    return ((ids != pad) * positions).amax(1).clamp(min=1)
