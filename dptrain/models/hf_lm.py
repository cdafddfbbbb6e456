"""model=hf_lm: a pre-trained causal language model of the transformers package, as it was published."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from dptrain.config.schema import ModelConfig
from dptrain.data.encoding import Encoding
from dptrain.data.texts.tokenizing import LANGUAGE_MODEL, not_causal, quiet_transformers
from dptrain.errors import DptrainError
from dptrain.extras import pretrained
from dptrain.gradients.recomputation import recomputed
from dptrain.gradients.rules.vocabulary import losses_of_logits, token_losses
from dptrain.models import finetune
from dptrain.models.changes import Changes
from dptrain.models.hub_code import OWN_CODE_ONLY, no_hub_kernels
from dptrain.models.model import Model

DEFAULT_RANK = 32  # docs/language.md says how it was chosen
_CAPS = ("final_logit_softcapping", "logits_soft_cap", "output_logit_soft_cap")  # in a model's configuration
_WHOLE_LOGITS = "This model's logits are not those of one linear layer, so they take more memory."
_GAINS = "This model has no biases, so model.tune=bias trains the gains of its normalisations."


class NextTokenLosses(nn.Module):
    """Maps token ids [rows, tokens] and their targets to the cross-entropy at each position.

    The model runs up to its output layer, whose place `token_losses` takes. It stays in eval mode, which
    turns off every kind of dropout: the privacy noise already regularises.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model.eval()
        # The logits are cap x tanh(scale x the output layer / cap). The scale is None if they are not.
        self.scale: float | None = None
        self.cap: float | None = None

    def train(self, mode: bool = True) -> Self:
        """Leave the model in eval mode."""
        self.model.eval()
        return self

    def forward(self, ids: Tensor, targets: Tensor) -> Tensor:
        """[rows, tokens], with 0 where the target is negative."""
        if self.scale is None:
            return losses_of_logits(self.logits(ids).float(), targets)
        head = self.model.get_output_embeddings()
        with _skipped(head) as inputs:
            self.logits(ids)
        if self.scale == 1:
            return token_losses(inputs[0], targets, head.weight, head.bias, self.cap)
        bias = None if head.bias is None else self.scale * head.bias
        return token_losses(self.scale * inputs[0], targets, head.weight, bias, self.cap)

    def logits(self, ids: Tensor) -> Tensor:
        """The model's own logits [rows, tokens, vocabulary]."""
        # Without a mask, transformers looks for padding among the ids, which torch.vmap cannot follow.
        mask = torch.ones(ids.shape, dtype=torch.int64, device=ids.device)
        return self.model(input_ids=ids, attention_mask=mask, use_cache=False).logits

    @torch.no_grad()
    def find_output_layer(self, ids: Tensor) -> None:
        """Set `scale` and `cap`, if some give the model's own losses on these made-up ids."""
        head, settings = self.model.get_output_embeddings(), self.model.config.get_text_config()
        self.cap = next(filter(None, (getattr(settings, name, None) for name in _CAPS)), None)
        logits = self.logits(ids).float()
        with suppress(Exception):  # a model may do anything with the outputs that it expected
            with _skipped(head) as inputs:
                self.logits(ids)
            outputs = head(inputs[0]).double()
            uncapped = logits if self.cap is None else self.cap * (logits / self.cap).atanh()
            scale = float((uncapped / outputs).nanmedian())
            self.scale = 1.0 if abs(scale - 1) < 1e-5 else scale
            if type(head) is nn.Linear and torch.allclose(
                self(ids, ids), losses_of_logits(logits, ids), 1e-4
            ):
                return
        self.scale = None


def build(config: ModelConfig, encoding: Encoding, training: bool) -> Model:
    """The model of model.name with its published weights; for `training`, set up as model.tune says."""
    finetune.check_settings(config)
    if encoding.language is None:
        raise DptrainError("model=hf_lm needs dataset=text and objective=causal_lm")
    with quiet_transformers() as transformers, no_hub_kernels(config.name):
        forward = NextTokenLosses(_published(transformers, config.name))
        module, changes = forward.model, Changes(forward.model, str(config.name))
        probe = torch.randint(
            min(encoding.tokens or 2, 1000), (2, 3), generator=torch.Generator().manual_seed(0)
        )
        _refuse_unless_causal(forward, probe, config.name)
        forward.find_output_layer(probe)
        findings = [_WHOLE_LOGITS] * (forward.scale is None)
        module.requires_grad_(training and config.tune == "all")
        if training:
            findings += _tune(forward, config, probe)
        if training and config.checkpointing:
            _recompute_blocks(module, transformers.GradientCheckpointingLayer, config.name)
    return Model(
        module, forward=forward, export=changes.saved, load=changes.load, published=True, findings=findings
    )


def _published(transformers: Any, name: str | None) -> Any:
    with pretrained(name, LANGUAGE_MODEL):
        module, loaded = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=torch.float32, use_kernels=False, output_loading_info=True, **OWN_CODE_ONLY
        )
    if missing := sorted(loaded["missing_keys"]):
        raise not_causal(name, f"its files lack {missing[0]}")
    if getattr(module.config, "rescale_every", 0):  # RWKV would divide its own weights in eval mode
        module.config.rescale_every = 0
    if getattr(module, "peft_config", None):
        raise DptrainError(f"model.name={name} is an adapter: name its base model, or merge it first")
    return module


@torch.no_grad()
def _refuse_unless_causal(forward: NextTokenLosses, ids: Tensor, name: str | None) -> None:
    others = torch.cat([ids[:, :-1], (ids[:, -1:] == 0).long()], 1)
    before, after = (forward.logits(each)[:, :-1] for each in (ids, others))
    if (before - after).abs().max() > 1e-4 * before.std():
        raise not_causal(name, "its outputs depend on later tokens")


def _tune(forward: NextTokenLosses, config: ModelConfig, probe: Tensor) -> list[str]:
    """Make the biases or new adapters trainable, and return any notes."""
    module = forward.model
    if config.tune == "bias":
        biases = [value for name, value in module.named_parameters() if name.rpartition(".")[2] == "bias"]
        for parameter in biases or (value for value in module.parameters() if value.ndim == 1):
            parameter.requires_grad_(True)
        return [] if biases else [_GAINS]
    if config.tune == "lora":
        # An adapter would have no effect on a layer whose weight the model reads without calling the layer.
        called: set[nn.Module] = set()
        with (
            torch.no_grad(),
            nn.modules.module.register_module_forward_pre_hook(lambda at, _: called.add(at)),
        ):
            forward.logits(probe)
        outside = {*module.modules()} - called | {module.get_output_embeddings()}
        # peft refuses the last layer of a Mamba block, which its GPU kernel reads in that way.
        outside |= {
            layer.out_proj
            for layer in module.modules()
            if hasattr(layer, "A_log") and hasattr(layer, "out_proj")
        }
        finetune.add_adapters(module, outside, config.rank or DEFAULT_RANK, "text", Changes.ADAPTER_SCALE)
    return []


def _recompute_blocks(module: nn.Module, block_type: type, name: str | None) -> None:
    blocks: list[Any] = [layer for layer in module.modules() if isinstance(layer, block_type)]
    if not blocks:
        raise DptrainError(f"model.checkpointing: transformers marks no block of {name} for it")
    for block in blocks:
        block.forward = partial(recomputed, block.forward)


@contextmanager
def _skipped(layer: Any) -> Iterator[list[Tensor]]:
    """Meanwhile the layer computes nothing, and its inputs are collected."""
    inputs: list[Tensor] = []

    def collect(hidden: Tensor) -> Tensor:
        inputs.append(hidden)
        return hidden[..., :1].clone()

    layer.forward = collect
    try:
        yield inputs
    finally:
        del layer.forward
