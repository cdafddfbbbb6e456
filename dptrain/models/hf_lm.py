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
from dptrain.findings import PublicRemark
from dptrain.findings.about_models import GainsTrainedForBiases, WholeLogitsNeeded
from dptrain.gradients.recomputation import recomputed
from dptrain.gradients.rules.vocabulary import losses_of_logits, token_losses
from dptrain.models import finetune
from dptrain.models.changes import Changes
from dptrain.models.model import Model
from dptrain.models.pretrained.hub_code import OWN_CODE_ONLY, no_hub_kernels

DEFAULT_RANK = 32  # docs/figures.md says how it was chosen
# What models' configurations call the bound on their logits.
_CAP_NAMES = ("final_logit_softcapping", "logits_soft_cap", "output_logit_soft_cap")


class NextTokenLosses(nn.Module):
    """Maps token ids [rows, tokens] and their targets to the cross-entropy at each position.

    The model runs up to its output layer. `token_losses` then computes that layer and the loss together,
    which saves the memory of the logits. The model stays in eval mode, which turns off every kind of dropout:
    the privacy noise already regularises.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model.eval()
        # The logits are `scale` times the output layer's result, then bounded by cap x tanh(logit / cap) if
        # there is a cap. A scale of None means that they have another form, and the model computes them.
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
        head = self.model.get_output_embeddings()
        self.cap = _logit_cap(self.model.config.get_text_config())
        logits = self.logits(ids).float()
        with suppress(Exception):  # a model may do anything with the outputs that it expected
            with _skipped(head) as inputs:
                self.logits(ids)
            outputs = head(inputs[0]).double()
            uncapped = logits if self.cap is None else self.cap * (logits / self.cap).atanh()
            scale = float((uncapped / outputs).nanmedian())
            self.scale = 1.0 if abs(scale - 1) < 1e-5 else scale
            expected = losses_of_logits(logits, ids)
            if type(head) is nn.Linear and torch.allclose(self(ids, ids), expected, rtol=1e-4):
                return
        self.scale = None


def build(config: ModelConfig, encoding: Encoding, training: bool) -> Model:
    """The model of model.name with its published weights; for `training`, set up as model.tune says."""
    finetune.check_settings(config)
    if encoding.language is None:
        raise DptrainError("model=hf_lm needs dataset=text and objective=causal_lm")
    with quiet_transformers() as transformers, no_hub_kernels(config.name):
        forward = NextTokenLosses(_published(transformers, config.name))
        module = forward.model
        changes = Changes(module, str(config.name))
        ids_below = min(encoding.tokens or 2, 1000)
        probe = torch.randint(ids_below, (2, 3), generator=torch.Generator().manual_seed(0))
        _refuse_unless_causal(forward, probe, config.name)
        forward.find_output_layer(probe)
        findings: list[PublicRemark] = []
        if forward.scale is None:
            findings.append(WholeLogitsNeeded())
        module.requires_grad_(training and config.tune == "all")
        if training and config.tune == "bias":
            findings += _train_biases(module)
        elif training and config.tune == "lora":
            _train_adapters(forward, config.rank or DEFAULT_RANK, probe)
        if training and config.checkpointing:
            _recompute_blocks(module, transformers.GradientCheckpointingLayer, config.name)
    return Model(
        module, forward=forward, export=changes.saved, load=changes.load, published=True, findings=findings
    )


def _logit_cap(settings: Any) -> float | None:
    for name in _CAP_NAMES:
        if cap := getattr(settings, name, None):
            return cap
    return None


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
    """Changing the last token must not change the logits at any position before it."""
    other_last_token = (ids[:, -1:] == 0).long()
    before = forward.logits(ids)[:, :-1]
    after = forward.logits(torch.cat([ids[:, :-1], other_last_token], dim=1))[:, :-1]
    if (before - after).abs().max() > 1e-4 * before.std():
        raise not_causal(name, "its outputs depend on later tokens")


def _train_biases(module: nn.Module) -> list[PublicRemark]:
    """Make the biases trainable, or the gains of the normalisations in a model that has no biases."""
    biases = [value for name, value in module.named_parameters() if name.rpartition(".")[2] == "bias"]
    if biases:
        for bias in biases:
            bias.requires_grad_(True)
        return []
    for parameter in module.parameters():
        if parameter.ndim == 1:
            parameter.requires_grad_(True)
    return [GainsTrainedForBiases()]


def _train_adapters(forward: NextTokenLosses, rank: int, probe: Tensor) -> None:
    module = forward.model
    # An adapter would have no effect on a layer whose weight the model reads without calling the layer.
    called: set[nn.Module] = set()
    hook = nn.modules.module.register_module_forward_pre_hook(lambda layer, _: called.add(layer))
    with hook, torch.no_grad():
        forward.logits(probe)
    excluded = set(module.modules()) - called
    excluded.add(module.get_output_embeddings())
    for layer in module.modules():
        # peft refuses the last layer of a Mamba block, which its GPU kernel reads in that way.
        if hasattr(layer, "A_log") and hasattr(layer, "out_proj"):
            excluded.add(layer.out_proj)
    finetune.add_adapters(module, excluded, rank, extra="text", scale=Changes.ADAPTER_SCALE)


def _recompute_blocks(module: nn.Module, block_type: type, name: str | None) -> None:
    blocks: list[Any] = [layer for layer in module.modules() if isinstance(layer, block_type)]
    if not blocks:
        raise DptrainError(f"model.checkpointing: transformers marks no block of {name} for it")
    for block in blocks:
        block.forward = partial(recomputed, block.forward)


@contextmanager
def _skipped(layer: Any) -> Iterator[list[Tensor]]:
    """Within this context the layer computes nothing, and its inputs are collected in the list."""
    inputs: list[Tensor] = []

    def collect(hidden: Tensor) -> Tensor:
        inputs.append(hidden)
        return hidden[..., :1].clone()

    layer.forward = collect
    try:
        yield inputs
    finally:
        del layer.forward
