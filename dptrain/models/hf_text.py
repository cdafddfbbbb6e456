"""model=hf_text: a pre-trained transformer, as the sequence classifier of the transformers package."""

from typing import Any

import torch
from torch import Tensor, nn

from dptrain.config.schema import ModelConfig
from dptrain.data.readers.tokens import load_tokenizer, tokenised
from dptrain.data.source import Encoding
from dptrain.errors import DptrainError
from dptrain.extras import pretrained, require
from dptrain.models import finetune
from dptrain.models.model import Model
from dptrain.observer import no_progress

EXAMPLE = "distilbert/distilbert-base-uncased"
_BATCH_TOKENS = 1024  # the number of tokens that a frozen backbone takes at once
_MASKED_SCORE = -1e4  # added to the attention score of padding; finite in half precision too
# Made-up texts of mixed tone and topic, from which the mean of the features is taken.
_PROBES = """a good idea|not very good|the next day|it was a long and dull story|thank you so much
|one of the best things about it|please call me when you get home|the patient has no pain today
|this is a serious problem|warm , funny and clever|prices fell again in the second quarter|people
|i do not know what to say about this|a waste of time and money|the results are shown in the table
|we had a wonderful time there|nothing works and nobody answers|the film|is more or less what you expect
|an old man and his daughter|hard to follow|they won the game on sunday|simple but effective|too much"""


class PaddingMasked(nn.Module):
    """Maps padded token ids to outputs.

    Given the usual mask, transformers inspects its values, which torch.func.vmap cannot follow. A mask
    in the form that attention uses is passed through untouched; `direct` says that the model takes one.
    """

    def __init__(self, model: nn.Module, pad: int) -> None:
        super().__init__()
        self.model, self.pad = model, pad
        self.direct = self.causal = False

    def forward(self, ids: Tensor) -> Tensor:
        """Logits [rows, outputs] for ids [rows, tokens]. Padding is masked, except at the first position."""
        positions = torch.arange(ids.shape[1], device=ids.device)
        visible = (ids != self.pad) | (positions == 0)
        if not self.direct:
            return self.model(input_ids=ids, attention_mask=visible.long()).logits
        visible = visible[:, None, None, :]
        if self.causal:
            visible = visible & (positions <= positions[:, None])
        return self.model(input_ids=ids, attention_mask=(~visible).float() * _MASKED_SCORE).logits


def build(config: ModelConfig, encoding: Encoding, training: bool) -> Model:
    """The classifier of model.name, set up for fine-tuning; without `training`, only its architecture."""
    finetune.check_settings(config)
    if "pad" not in encoding.details:
        raise DptrainError("model=hf_text needs dataset=text")
    module, fresh = _create(config, encoding, training)
    forward = PaddingMasked(module, encoding.details["pad"])
    if not training:
        return Model(module, forward=forward)
    length = min(encoding.input_shape[0], 16)
    texts = [text.strip() for text in _PROBES.split("|")]
    probes = tokenised(texts, load_tokenizer(config.name, length), length, no_progress).values.long()
    _choose_mask(forward, probes[:4])
    linear = [name for name, layer in module.named_modules() if isinstance(layer, nn.Linear)]
    head_name = linear[-1]
    for name in linear[:-1]:
        if f"{name}.weight" in fresh:
            _init_near_identity(module.get_submodule(name), forward, probes)

    def features(ids: Tensor) -> Tensor:
        return _features(module.get_submodule(head_name), forward, ids)

    return finetune.fine_tune(config, module, forward, head_name, features, probes, "text")


def _create(config: ModelConfig, encoding: Encoding, training: bool) -> tuple[Any, set[str]]:
    """The module, and the names of the weights that the checkpoint did not have."""
    transformers = require("transformers", "text", "model=hf_text")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    family = transformers.AutoModelForSequenceClassification
    options = {"attn_implementation": "eager", "dtype": torch.float32, "trust_remote_code": False}
    with pretrained(config.name, EXAMPLE):
        settings = transformers.AutoConfig.from_pretrained(
            config.name, num_labels=len(encoding.outputs), trust_remote_code=False
        )
        settings.pad_token_id, settings.use_cache = encoding.details["pad"], False
        if encoding.input_shape[0] > getattr(settings, "max_position_embeddings", 2**31):
            raise DptrainError(
                f"model.max_tokens is past the {settings.max_position_embeddings} of {config.name}"
            )
        if not training:
            return family.from_config(settings, **options).eval(), set()
        module, loaded = family.from_pretrained(
            config.name, config=settings, ignore_mismatched_sizes=True, output_loading_info=True, **options
        )
    return module.eval(), set(loaded["missing_keys"])


@torch.no_grad()
def _choose_mask(forward: PaddingMasked, probes: Tensor) -> None:
    """Switch `forward` to a direct mask, plain or causal, if one reproduces the model's own outputs."""
    expected = forward(probes)
    for causal in (False, True):
        forward.direct, forward.causal = True, causal
        try:
            if torch.allclose(forward(probes), expected, rtol=1e-4, atol=1e-6):
                return
        except (RuntimeError, ValueError, IndexError):  # this model takes the usual mask only
            break
    forward.direct = False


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


def _features(head: nn.Module, forward: PaddingMasked, ids: Tensor) -> Tensor:
    """The head's input, [rows, features].

    Rows of equal length run together without their padding, which would be most of the work.
    """
    positions = torch.arange(1, ids.shape[1] + 1, device=ids.device)
    lengths = ((ids != forward.pad) * positions).amax(1).clamp(min=1)
    parts, order = [], []
    for length in lengths.unique().tolist():
        for rows in (lengths == length).nonzero()[:, 0].split(max(1, _BATCH_TOKENS // length)):
            seen = finetune.input_of(head, forward, ids[rows, :length])
            parts.append(seen[:, -1] if seen.ndim == 3 else seen)  # a decoder scores its last token
            order.append(rows)
    return torch.cat(parts)[torch.cat(order).argsort()]
