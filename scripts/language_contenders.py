"""The language models and trainers that the benchmarks compare, all with Adam."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import contenders
import numpy as np
import torch
import torch.nn.functional as F
from contenders import Step
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from dptrain.allocator import keep_freed_memory
from dptrain.config.overrides import quoted
from dptrain.data.encoding import Encoding
from dptrain.data.readers.corpus import encoding_of
from dptrain.data.rows import Rows
from dptrain.data.texts.sequences import NO_TARGET, PROMPTED, Format, Tokens, as_rows
from dptrain.data.texts.tokenizing import LANGUAGE_MODEL, load_tokenizer, quiet_transformers

CONTENDERS = ["plain", "tuned", "opacus:hooks", "opacus:ghost"]
CHUNK = 16  # rows at once, for the tuned loop and for Opacus
WRITTEN_OUT_BYTES = 1400 << 20  # by Opacus at once: four rows of distilgpt2 with all its weights
RANK = 8  # of every contender's adapters
TOKENS_AT_ONCE = 8192  # for the plain loop on texts of mixed lengths
DISTILGPT2 = {"model_type": "gpt2", "vocab_size": 50_257, "n_layer": 6}


@dataclass(frozen=True)
class Case(contenders.Case):
    name: str = LANGUAGE_MODEL  # as model.name
    vocabulary: int = 50_000  # the token ids that the rows use
    prompt: int = 32  # positions of a row that have no loss; of 64, that is about as in the E2E data

    @property
    def format(self) -> Format:
        return Format(load_tokenizer(self.name, 0), PROMPTED, 1024)

    @property
    def encoding(self) -> Encoding:
        return encoding_of(self.format, {})

    def data(self, rows: int, device: torch.device) -> tuple[Tensor, Tensor]:
        ids = torch.randint(self.vocabulary, (rows, self.shape[0] + 1), device=device)
        return ids[:, :-1], ids[:, 1:].index_fill(1, torch.arange(self.prompt, device=device), NO_TARGET)

    def rows(self, count: int, device: torch.device) -> Rows:
        ids = np.random.default_rng().integers(self.vocabulary, size=(count, self.shape[0] + 1))
        return as_rows([Tokens(row, np.arange(len(row)) > self.prompt, False) for row in ids], self.format)


@dataclass(frozen=True)
class Corpus(Case):
    """Texts of mixed lengths, whose median is `shape`. `batch` counts people, if dataset.user is set."""

    texts: int = 10_000

    def lengths(self) -> np.ndarray:
        """The tokens of each text that are inputs: log-normal, as sentences and short notes are."""
        lengths = self.shape[0] * np.random.default_rng(0).lognormal(0, 0.5, self.texts)
        return lengths.clip(2, 5 * self.shape[0]).astype(int)

    def owners(self) -> np.ndarray:
        """Each text's unit. A person has four texts on average, and a few have over twenty."""
        if BY_PERSON not in self.overrides:
            return np.arange(self.texts)
        counts = np.random.default_rng(1).geometric(1 / 4, self.texts)
        return np.arange(self.texts).repeat(counts)[: self.texts]

    def tokens(self) -> np.ndarray:
        """[texts, positions]. Each row begins with a text: its inputs, and then its last target."""
        return np.random.default_rng(2).integers(self.vocabulary, size=(self.texts, 5 * self.shape[0] + 9))

    def rows(self, count: int, device: torch.device) -> Rows:
        """All the texts, whatever the `count`."""
        texts = [ids[: length + 1] for ids, length in zip(self.tokens(), self.lengths(), strict=True)]
        rows = as_rows([Tokens(ids, np.arange(len(ids)) > 0, False) for ids in texts], self.format)
        return replace(rows, users=torch.from_numpy(self.owners())) if BY_PERSON in self.overrides else rows


SETTINGS = ["dataset=text", "objective=causal_lm", "model=hf_lm"]
LORA, ALL, BY_PERSON = ["model.tune=lora", f"model.rank={RANK}"], ["model.tune=all"], "dataset.user=person"
CASES = {
    "distilgpt2_lora": Case([*SETTINGS, *LORA], [64], 64),
    "distilgpt2_all": Case([*SETTINGS, *ALL], [64], 64),
}


def write_model(folder: Path, sizes: dict) -> None:
    """A model with random weights and made-up tokens, as a folder that model.name can name."""
    with quiet_transformers() as transformers:
        config = transformers.AutoConfig.for_model(**sizes, bos_token_id=0, eos_token_id=0)
        torch.manual_seed(0)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        tokens = {str(at) if at else "<|endoftext|>": at for at in range(config.vocab_size)}
        transformers.GPT2Tokenizer(vocab=tokens, merges=[]).save_pretrained(folder)


def on_written(folder: Path, sizes: dict, case: Case) -> Case:
    """The case on `write_model`'s model. Every token has a loss, since dptrain skips the others' logits."""
    overrides = [*SETTINGS, *case.overrides, f"model.name={quoted(str(folder))}"]
    return replace(case, overrides=overrides, name=str(folder), vocabulary=sizes["vocab_size"], prompt=0)


def published(lora: bool, source: str = LANGUAGE_MODEL) -> nn.Module:
    """The model without dropout. GPT-2's Conv1D layers become Linear, for which Opacus has fast rules."""
    import peft

    with quiet_transformers() as transformers:
        model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    for layer in model.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0.0
    names = [name for name, layer in model.named_modules() if type(layer).__name__ == "Conv1D"]
    for name in names:
        old = model.get_submodule(name)
        new = nn.Linear(*old.weight.shape, device="meta")
        new.weight, new.bias = nn.Parameter(old.weight.T.contiguous()), old.bias
        model.set_submodule(name, new)
    if lora:
        adapters = peft.LoraConfig(r=RANK, lora_alpha=4 * RANK, target_modules=names)
        peft.inject_adapter_in_model(adapters, model)
    return model.train()


def token_losses(model: nn.Module, ids: Tensor, targets: Tensor, everywhere: bool) -> Tensor:
    """[rows, tokens]. With logits `everywhere`, as in transformers, or only where there is a loss."""
    positions = torch.arange(ids.shape[1], device=ids.device).repeat(len(ids), 1)  # Opacus needs them by row
    hidden = model.base_model(input_ids=ids, position_ids=positions, use_cache=False).last_hidden_state
    if everywhere:
        logits = model.lm_head(hidden).flatten(0, 1)
        return F.cross_entropy(logits, targets.flatten(), reduction="none").view_as(targets)
    learned = targets >= 0
    losses = F.cross_entropy(model.lm_head(hidden[learned]), targets[learned], reduction="none")
    return losses.new_zeros(targets.shape).masked_scatter(learned, losses)


def ordinary(case: Case, device: torch.device, tuned: bool) -> Step:
    """Without privacy. The tuned loop works in chunks, and computes only the logits that have a loss."""
    model, data = _model_of(case).to(device), case.data(case.batch, device)
    optimizer = torch.optim.Adam(_trainable(model), contenders.LR, fused=contenders.fused_on(device))

    def step() -> None:
        optimizer.zero_grad()
        for chunk in zip(*(each.split(CHUNK if tuned else case.batch) for each in data), strict=True):
            with case.autocast(device):
                loss = token_losses(model, *chunk, everywhere=not tuned).mean()
            loss.backward()
        optimizer.step()

    return step


def by_length(case: Corpus, device: torch.device) -> Step:
    """Without privacy. It sorts each batch by length, and pads a part at a time to a multiple of 8."""
    model, lengths, owners = _model_of(case).to(device), case.lengths(), case.owners()
    optimizer = torch.optim.Adam(_trainable(model), contenders.LR, fused=contenders.fused_on(device))
    tokens, draw = case.tokens(), np.random.default_rng(3)
    has_loss = np.arange(tokens.shape[1] - 1) < lengths[:, None]
    inputs = torch.from_numpy(tokens[:, :-1]).to(device)
    targets = torch.from_numpy(np.where(has_loss, tokens[:, 1:], NO_TARGET)).to(device)
    # cuDNN's attention would make a plan for each new shape.
    backends = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

    def step() -> None:
        batch = np.flatnonzero(np.isin(owners, draw.choice(owners[-1] + 1, case.batch, replace=False)))
        batch = batch[np.argsort(-lengths[batch])]
        numbers, start = torch.from_numpy(batch).to(device), 0
        optimizer.zero_grad()
        while start < len(batch):
            width = -(-int(lengths[batch[start]]) // 8) * 8
            part = numbers[start : start + TOKENS_AT_ONCE // width]
            start += len(part)
            with case.autocast(device), sdpa_kernel(backends):
                losses = token_losses(model, inputs[part, :width], targets[part, :width], everywhere=True)
            (losses.sum() / len(batch)).backward()
        optimizer.step()

    return step


def opacus(case: Case, device: torch.device, mode: str) -> Step:
    """Without its secure noise, and with only the logits that have a loss. Its ghost mode unties the head."""
    from opacus import PrivacyEngine

    model, data = _model_of(case).to(device), case.data(case.batch, device)
    if mode == "ghost":
        tied = model.lm_head.weight
        model.lm_head.weight = nn.Parameter(tied.detach().clone(), tied.requires_grad)
    criterion = nn.CrossEntropyLoss()
    private = PrivacyEngine().make_private(
        module=model,
        optimizer=torch.optim.Adam(_trainable(model), contenders.LR, fused=contenders.fused_on(device)),
        criterion=criterion,
        data_loader=torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*data), case.batch),
        noise_multiplier=1.0,
        max_grad_norm=1.0,
        poisson_sampling=False,
        grad_sample_mode=mode,
    )
    optimizer = private[1]
    size = CHUNK
    if mode != "ghost":  # each row's gradient is written out
        size = min(CHUNK, max(1, WRITTEN_OUT_BYTES // sum(weight.nbytes for weight in _trainable(model))))

    def step() -> None:
        for start in range(0, case.batch, size):
            ids, targets = (each[start : start + size].contiguous() for each in data)
            positions = torch.arange(ids.shape[1], device=device).repeat(len(ids), 1)
            with case.autocast(device):
                logits = private[0](
                    input_ids=ids, position_ids=positions, logits_to_keep=ids.shape[1] - case.prompt
                ).logits
                flat = logits.flatten(0, 1), targets[:, case.prompt :].flatten()
                loss = private[2](*flat, shape=logits.shape) if mode == "ghost" else criterion(*flat)
            loss.backward()
            optimizer.signal_skip_step(start + size < case.batch)
            optimizer.step()
            optimizer.zero_grad()

    return step


def build(name: str, case: Case, device: torch.device) -> Step:
    """All have dptrain's allocator settings. dptrain gets just one batch of rows, so each step takes all."""
    warnings.simplefilter("ignore")
    keep_freed_memory()
    trainers = {
        "plain": by_length if isinstance(case, Corpus) else partial(ordinary, tuned=False),
        "tuned": partial(ordinary, tuned=True),
        "opacus": partial(opacus, mode=name.partition(":")[2]),
        "dptrain": partial(contenders.dptrain, rows=case.batch),
    }
    return trainers[name.partition(":")[0]](case, device)


def _model_of(case: Case) -> nn.Module:
    return published("model.tune=lora" in case.overrides, case.name)


def _trainable(model: nn.Module) -> list[Tensor]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]
