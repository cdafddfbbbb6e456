"""The models and trainers that scripts/bench.py compares. Each trainer is a function that returns a step."""

import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dptrain.allocator import keep_freed_memory
from dptrain.config.composition import composed
from dptrain.config.loading import parse
from dptrain.data.encoding import Encoding, Pixels
from dptrain.data.rows import INPUT, TARGET, Rows, Stored
from dptrain.distributed.ranks import Ranks
from dptrain.gradients.precision import Precision
from dptrain.models.model import Model
from dptrain.models.preparation import prepare_model
from dptrain.objectives import build_objective
from dptrain.privacy.noise import Gaussian
from dptrain.privacy.randomness import Keystream, new_key
from dptrain.releases.planning import make_plan
from dptrain.training.stages.build_trainer import make_setup, make_trainer
from dptrain.training.trainer import Segment, Trainer

Step = Callable[[], object]
LR, MOMENTUM = 0.001, 0.9


@dataclass(frozen=True)
class Case:
    overrides: list[str]
    shape: list[int]
    batch: int
    precision: str = field(default="fp32", kw_only=True)

    def autocast(self, device: torch.device) -> AbstractContextManager:
        return Precision.of(self.precision).autocast(device)

    @property
    def encoding(self) -> Encoding:
        pixels = Pixels(mean=[0.5], std=[0.25])  # for reading public rows
        return Encoding(self.shape, list("0123456789"), pixels=pixels)

    def given(self) -> nn.Module | None:
        """A new module, if the overrides do not name one."""
        return None

    def model(self) -> Model:
        """As dptrain trains it, so with GroupNorm in place of BatchNorm. Every contender gets the same."""
        config = parse(composed(self.overrides)[0])
        return prepare_model(config.model, self.encoding, config.seed, self.given()).model

    def module(self, device: torch.device) -> nn.Module:
        return self.model().module.to(device)

    def data(self, rows: int, device: torch.device) -> tuple[Tensor, Tensor]:
        return torch.randn(rows, *self.shape, device=device), torch.randint(10, (rows,), device=device)

    def rows(self, count: int, device: torch.device) -> Rows:
        inputs, targets = self.data(count, device)
        return Rows.of(Stored(inputs), targets)


CASES = {
    "mlp": Case(["model=mlp", "model.hidden=[1000]"], [784], 256),
    "small_cnn": Case(["model=cnn"], [1, 28, 28], 2048),
    "six_conv": Case(["model=cnn"], [3, 32, 32], 256),
    "resnet18": Case(["model=resnet18"], [3, 32, 32], 64),
    "vit": Case(["model=vit"], [3, 32, 32], 64),
}


def trainer_for(case: Case, device: torch.device, ranks: Ranks | None = None, rows: int = 0) -> Trainer:
    """dptrain as the command runs it: Poisson sampling, secure noise, its own engine and chunk size."""
    keep_freed_memory()
    ranks, rows = ranks or Ranks(), rows or 4 * case.batch
    settings = [
        f"train.batch_size={case.batch}",
        "train.steps=1000",
        f"optimizer.lr={LR}",
        "noise.multiplier=1",
        f"device.precision={case.precision}",
    ]
    config = parse(composed([*settings, *case.overrides])[0])
    train = case.rows(rows, device)
    plan = make_plan(config, train.units)
    setup = make_setup(config, plan, case.model(), case.encoding, train, None, device)
    segment = Segment(0, plan.steps, ranks.from_leader(new_key), new_key() if ranks.leads else None)
    return make_trainer(config, build_objective(config.objective), plan, setup, segment, ranks)


def dptrain(case: Case, device: torch.device, rows: int = 0) -> Step:
    return trainer_for(case, device, rows=rows).step


@contextmanager
def engine_calls(trainer: Trainer) -> Iterator[list[None]]:
    """A list that gains an entry at each call of the trainer's engine."""
    kind, calls = type(trainer.problem.engine), []
    call = kind.__call__

    def counted(*arguments: object, **options: object) -> object:
        calls.append(None)
        return call(*arguments, **options)

    with patch.object(kind, "__call__", counted):
        yield calls


def exactness(case: Case, device: torch.device) -> tuple[str, float]:
    """dptrain's engine, and its largest relative error on four rows, against one backward pass for each.

    Dropout and other draws are off for this.
    """
    problem, (inputs, targets) = trainer_for(case, device).problem, case.data(4, device)
    module = problem.module.eval()
    torch.backends.mha.set_fastpath_enabled(False)
    found = problem.engine({INPUT: inputs[:, None].clone(), TARGET: targets[:, None]})
    norms = sum(gradient.squared_norms().double() for gradient in found).sqrt()
    parameters, errors = [p for p in module.parameters() if p.requires_grad], []
    for row, weights in enumerate(torch.eye(4, device=device)):
        loss = F.cross_entropy(module(inputs[row, None]), targets[row, None])
        expected = torch.autograd.grad(loss, parameters, materialize_grads=True)
        differences = [-true for true in expected]
        for gradient, difference in zip(found, differences, strict=True):
            gradient.add_to(difference, weights)
        true_norm = _norm(expected)
        errors += [_norm(differences) / true_norm, abs(float(norms[row]) / true_norm - 1)]
    return problem.engine_name, max(errors)


def plain(case: Case, device: torch.device) -> Step:
    return _ordinary(case, case.module(device), *case.data(case.batch, device), case.batch)


def tuned(case: Case, device: torch.device) -> Step:
    """Plain PyTorch with our allocator settings, channels-last, in its best chunk size."""
    keep_freed_memory()
    module, (inputs, targets) = case.module(device), case.data(case.batch, device)
    if inputs.ndim == 4:
        module, inputs = (
            module.to(memory_format=torch.channels_last),
            inputs.to(memory_format=torch.channels_last),
        )
    steps = [_ordinary(case, module, inputs, targets, case.batch // parts) for parts in (1, 2, 4, 8, 16)]
    turns = torch.tensor([[timed(step, device) for step in steps] for _ in range(5)])
    return steps[int(turns[1:].median(0).values.argmin())]


def vmap(case: Case, device: torch.device) -> Step:
    module, (inputs, targets) = case.module(device), case.data(case.batch, device)
    optimizer = torch.optim.SGD(module.parameters(), LR, MOMENTUM)
    weights = {name: parameter.detach() for name, parameter in module.named_parameters()}

    def loss(weights: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(torch.func.functional_call(module, weights, x[None]), y[None])

    def step() -> None:
        gradients = torch.vmap(torch.func.grad(loss), (None, 0, 0))(weights, inputs, targets).values()
        norms = torch.stack([gradient.flatten(1).norm(dim=1) for gradient in gradients]).norm(dim=0)
        factors = (1 / norms).clamp(max=1)
        for parameter, gradient in zip(module.parameters(), gradients, strict=True):
            parameter.grad = (
                torch.tensordot(factors, gradient, 1) + torch.randn_like(parameter)
            ) / case.batch
        optimizer.step()

    return step


def opacus(case: Case, device: torch.device, mode: str) -> Step:
    """With its defaults, so without its secure noise."""
    from opacus import PrivacyEngine
    from opacus.validators import ModuleValidator

    module, (inputs, targets) = case.module(device), case.data(case.batch, device)
    for layer in module.modules():  # Opacus cannot follow in-place changes
        if hasattr(layer, "inplace"):
            layer.inplace = False
        if hasattr(layer, "row_positions"):
            layer.row_positions = True
        if type(layer).__name__ == "BasicBlock":
            layer.forward = _out_of_place(layer)
    if hasattr(module, "positions"):  # a bare parameter would send the whole model through its slowest path
        module = _with_position_layer(module)
    if any(isinstance(layer, nn.RNNBase | nn.MultiheadAttention) for layer in module.modules()):
        module = ModuleValidator.fix(module)  # which puts in its own versions of those
    criterion = nn.CrossEntropyLoss()
    private = PrivacyEngine().make_private(
        module=module,
        optimizer=torch.optim.SGD(module.parameters(), LR, MOMENTUM, fused=fused_on(device)),
        criterion=criterion,
        data_loader=torch.utils.data.DataLoader(torch.utils.data.TensorDataset(inputs, targets), case.batch),
        noise_multiplier=1.0,
        max_grad_norm=1.0,
        poisson_sampling=False,
        grad_sample_mode=mode,
    )
    module, optimizer, criterion = private[0], private[1], private[2] if mode == "ghost" else criterion

    def step() -> None:
        with case.autocast(device):
            loss = criterion(module(inputs), targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()  # last, so that it holds no gigabytes during the others' turns

    return step


def build(name: str, case: Case, device: torch.device) -> Step:
    warnings.simplefilter("ignore")
    trainer, _, mode = name.partition(":")
    if trainer == "opacus":
        return opacus(case, device, mode)
    return {"plain": plain, "tuned": tuned, "vmap": vmap, "dptrain": dptrain}[trainer](case, device)


def noise_steps(weights: int, device: torch.device) -> tuple[Step, Step]:
    """Adding secure noise to that many weights, and torch's insecure `normal_`."""
    total, scale = torch.zeros(weights, device=device), torch.ones((), device=device)
    secure = Gaussian().source(Keystream(new_key(), "benchmark"), device)
    return lambda: secure.add_to(total, scale), total.normal_


def timed(step: Step, device: torch.device) -> float:
    began = time.perf_counter()
    step()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - began


def fused_on(device: torch.device) -> bool | None:
    """An optimizer's `fused`. dptrain's is fused on a GPU, so the others' are too."""
    return device.type == "cuda" or None


def _norm(tensors: Iterable[Tensor]) -> float:
    return sum(float(tensor.double().square().sum()) for tensor in tensors) ** 0.5


def _ordinary(case: Case, module: nn.Module, inputs: Tensor, targets: Tensor, chunk: int) -> Step:
    optimizer = torch.optim.SGD(module.parameters(), LR, MOMENTUM, fused=fused_on(inputs.device))

    def step() -> None:
        optimizer.zero_grad()
        for x, y in zip(inputs.split(chunk), targets.split(chunk), strict=True):
            with case.autocast(inputs.device):
                loss = F.cross_entropy(module(x), y, reduction="sum") / len(inputs)
            loss.backward()
        optimizer.step()

    return step


def _out_of_place(block: nn.Module) -> Callable[[Tensor], Tensor]:
    def forward(x: Tensor) -> Tensor:
        branch = block.bn2(block.conv2(F.relu(block.bn1(block.conv1(x)))))
        return F.relu(branch + (x if block.downsample is None else block.downsample(x)))

    return forward


def _with_position_layer(vit: nn.Module) -> nn.Module:
    table = nn.Embedding.from_pretrained(vit.positions.detach()[0], freeze=False)
    del vit.positions
    vit.table = table

    def forward(images: Tensor) -> Tensor:
        ids = torch.arange(table.num_embeddings, device=images.device).repeat(len(images), 1)
        return vit.head(
            vit.norm(vit.blocks(vit.patches(images).flatten(2).transpose(1, 2) + table(ids))).mean(1)
        )

    vit.forward = forward
    return vit
