"""Frozen weights are not copied, and a lack of memory changes the chunk size and nothing else."""

import pytest
import torch
import torch.nn.functional as F
from support import config_of, flat_weights, trainer_of
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import dptrain
from dptrain.deferred import Deferred
from dptrain.errors import DptrainError
from dptrain.gradients.checks import chunk_size
from dptrain.gradients.checks.engine_choice import choose_engine
from dptrain.gradients.engine import UnitLoss
from dptrain.gradients.fast_engine import FastEngine
from dptrain.gradients.loop_engine import LoopEngine
from dptrain.gradients.precision import exact_gradients
from dptrain.privacy.clipping import Clipped

WIDTH = 300
X = torch.randn(120, WIDTH, generator=torch.Generator().manual_seed(0))
Y = (X[:, 0] > 0).long()
STEPS = ["train.batch_size=20", "train.steps=3", "noise.multiplier=1"]


def with_frozen(layer=None):
    torch.manual_seed(0)
    frozen = (layer or nn.Linear(WIDTH, WIDTH)).requires_grad_(False)
    return nn.Sequential(nn.Linear(WIDTH, 2), nn.Linear(2, WIDTH), frozen, nn.Linear(WIDTH, 3))


class CopiesOfFrozen(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func is torch.ops.aten.clone.default and not isinstance(result, Deferred):
            self.count += result.shape == (WIDTH, WIDTH)
        return result


@pytest.mark.parametrize("engine", ["fast", "loop"])
def test_neither_the_checks_nor_a_step_copy_a_frozen_weight(engine):
    module = with_frozen()
    with CopiesOfFrozen() as copies:
        trainer_of(config_of(*STEPS, f"train.engine={engine}"), module, X, Y).step()
    assert copies.count == 0


WRITES = {
    "in place": lambda weight, value: weight.add_(value),
    "through data": lambda weight, value: weight.data[3, 5].add_(value),
    "through a view": lambda weight, value: weight.T[5].fill_(value),
    "new data": lambda weight, value: setattr(weight, "data", weight + value),
    "through numpy": lambda weight, value: weight.numpy().fill(float(value)),
}


class Writing(nn.Linear):
    def __init__(self, write, above):
        super().__init__(WIDTH, WIDTH)
        self.write, self.above = write, above

    def forward(self, x):
        if (largest := x.detach().max()) > self.above:
            self.write(self.weight, largest)
        return super().forward(x)


@pytest.mark.parametrize("write", WRITES)
def test_the_checks_find_a_write_to_a_frozen_weight(write):
    with pytest.raises(DptrainError, match="changes its weight"):
        trainer_of(config_of(*STEPS), with_frozen(Writing(WRITES[write], above=-1e9)), X, Y)


@pytest.mark.parametrize("write", WRITES)
def test_a_rare_write_to_a_frozen_weight_reaches_no_other_unit(write):
    module = with_frozen(Writing(WRITES[write], above=100))
    before = module[2].weight.clone()
    engine = LoopEngine(UnitLoss(module, lambda batch: module(batch["x"]).square().mean(1)))
    alone = engine({"x": X[1:2, None]})
    after_outlier = engine({"x": torch.stack([1e6 * X[:1], X[1:2]])})
    assert all(torch.equal(a.dense()[0], b.dense()[1]) for a, b in zip(alone, after_outlier, strict=True))
    assert torch.equal(module[2].weight, before)


def with_room_for(monkeypatch, rows, where):
    """A larger chunk runs out of memory in the engine, or when half of it is in the sum."""
    call, add_to, sizes = FastEngine.__call__, Clipped.add_to, []

    def engine(self, units):
        sizes.append(next(iter(units.values())).shape[:2].numel())
        if where == "engine" and sizes[-1] > rows:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return call(self, units)

    def add(self, sums):
        add_to(self, sums)
        if where == "sum" and sizes[-1] > rows:
            sums[0].zero_()
            raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(FastEngine, "__call__", engine)
    monkeypatch.setattr(Clipped, "add_to", add)
    return sizes


@pytest.mark.parametrize("where", ["engine", "sum"])
@pytest.mark.parametrize("people", [False, True], ids=["rows", "people"])
def test_steps_that_run_out_of_memory_release_what_they_would_have(monkeypatch, where, people):
    """The same batches, each unit once, the same noise and the same adaptive bound."""
    users = torch.arange(40).repeat_interleave(torch.tensor([1, 2, 3, 6]).repeat(10)) if people else None
    config = config_of(*STEPS, "clip=adaptive", "train.chunk_size=32")
    roomy, cramped = (trainer_of(config, with_frozen(), X, Y, users=users) for _ in range(2))
    for _ in range(3):
        roomy.step()
    sizes = with_room_for(monkeypatch, 8, where)
    cramped.step()
    assert max(sizes) > 8
    for _ in range(2):
        cramped.step()
    torch.testing.assert_close(flat_weights(cramped), flat_weights(roomy), rtol=1e-4, atol=1e-6)
    torch.testing.assert_close(cramped.mechanism.bound, roomy.mechanism.bound)
    assert (cramped.steps_done, cramped.problem.failures.count) == (3, 0)
    assert cramped.problem.chunk_rows == 8  # a recording of three people that does not fit halves nothing


def test_the_cpus_own_lack_of_memory_drops_no_unit_either(monkeypatch):
    trainer = trainer_of(config_of(*STEPS, "train.chunk_size=32"), with_frozen(), X, Y)
    call = FastEngine.__call__

    def engine(self, units):
        if len(units["input"]) > 8:
            torch.empty(2**60, dtype=torch.uint8)
        return call(self, units)

    monkeypatch.setattr(FastEngine, "__call__", engine)
    trainer.step()
    assert (trainer.problem.chunk_rows, trainer.problem.failures.count) == (8, 0)


@pytest.mark.cuda
def test_so_does_a_step_on_a_gpu_that_is_really_full():
    def built():
        torch.manual_seed(0)
        module = nn.Sequential(
            nn.Linear(8, 4096), nn.Tanh(), nn.Linear(4096, 2), nn.Flatten(), nn.Linear(128, 3)
        )
        config = config_of(
            "train.batch_size=512", "train.steps=3", "noise.multiplier=1", "train.chunk_size=1024"
        )
        return trainer_of(config, module, torch.randn(600, 64, 8), torch.arange(600) % 3, device="cuda")

    roomy, cramped = built(), built()
    roomy.step()
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + (400 << 20)  # one layer's output for the batch takes 512 MB
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        cramped.step()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert cramped.problem.chunk_rows <= 256
    torch.testing.assert_close(flat_weights(cramped), flat_weights(roomy), rtol=1e-4, atol=1e-5)


def test_a_check_that_runs_out_of_memory_takes_fewer_units_and_keeps_its_engine(monkeypatch):
    module = with_frozen()
    loss = UnitLoss(module, lambda batch: F.cross_entropy(module(batch["x"]), batch["y"], reduction="none"))
    with_room_for(monkeypatch, 1, "engine")
    assert choose_engine("auto", loss, {"x": X[:3, None], "y": Y[:3, None]}) == ("fast", [])


class TooLarge(nn.Linear):
    def forward(self, x):
        raise torch.OutOfMemoryError("CUDA out of memory")


@pytest.mark.parametrize("when", ["forward", "engine check", "step"])
def test_a_row_that_does_not_fit_gives_one_message(monkeypatch, tmp_path, when):
    model = TooLarge(WIDTH, 2) if when == "forward" else nn.Linear(WIDTH, 2)
    if when == "engine check":
        with_room_for(monkeypatch, 0, "engine")
    settings = [*STEPS, "privacy.scope=training", "device=cpu", f"hydra.run.dir={tmp_path / 'run'}"]
    taken = []
    with pytest.raises(DptrainError, match=r"^cpu ran out of memory\. Try a smaller model"):
        for step in dptrain.steps(settings, model, torch.utils.data.TensorDataset(X, Y)):
            taken.append(step)
            with_room_for(monkeypatch, 0, "engine")
    assert len(taken) == (when == "step")


def test_a_chunk_is_sized_to_a_gpus_memory_with_torchs_cache_counted_as_free(monkeypatch):
    free = [1 << 30]
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: free.append(80 << 30))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free[-1], 80 << 30))
    loss = UnitLoss(nn.Linear(1, 1), lambda batch: batch["x"])
    monkeypatch.setattr(chunk_size, "_weight_bytes", lambda loss: 1 << 30)
    assert chunk_size.chunk_bytes(loss, torch.device("cuda")) == 38 << 30


def test_attention_does_without_cudnn_in_a_step_and_has_it_back_afterwards():
    with exact_gradients():
        assert not torch.backends.cuda.cudnn_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_experts_are_not_copied_for_each_token_where_transformers_would(monkeypatch):
    """It would on a GPU, for short rows."""
    moe = pytest.importorskip("transformers.integrations.moe")
    if not hasattr(moe, "get_best_experts_implementation"):
        pytest.skip("this version of transformers always takes grouped_mm")
    from architectures import from_transformers

    copied, batched = [], moe.batched_mm_experts_forward
    monkeypatch.setattr(moe, "get_best_experts_implementation", lambda *_: "batched_mm")
    monkeypatch.setattr(moe, "batched_mm_experts_forward", lambda *given: copied.append(1) or batched(*given))
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_attention_heads": 2, "num_key_value_heads": 2}
    module = from_transformers("mixtral", num_hidden_layers=1, **sizes)
    ids = torch.randint(3, 50, (40, 6), generator=torch.Generator().manual_seed(0))
    trainer = trainer_of(config_of(*STEPS), module, ids, Y[:40], outputs=10)
    trainer.step()
    assert trainer.problem.engine_name == "fast" and not copied
