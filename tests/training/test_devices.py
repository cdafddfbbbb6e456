"""A step on the meta device fails on any read of a value by the host, and on most stray CPU tensors."""

import pytest
import torch
from support import config_of, flat_weights, trainer_of
from torch import nn

from dptrain.gradients.engine import UnitLoss
from dptrain.gradients.fast import FastEngine
from dptrain.objectives import classification, supervised
from dptrain.training.ranks import Ranks

VARIANTS = [
    "seed=0",
    "clip=per_layer compress.percentile=0.5 compress.error_feedback=true optimizer=adam average=ema",
    "clip=adaptive noise.decay=exp train.microbatches=3 optimizer=adam_bc",
    "clip=value noise=laplace train.augmentations=2 sampler=shuffle",
    "clip=automatic noise=correlated noise.bands=2 compress=random compress.percentile=0.5",
    "compress=sample_topk compress.percentile=0.5",
]


def trainer(variant, device):
    torch.manual_seed(0)
    layers = [
        nn.Conv2d(2, 4, 3),
        nn.GroupNorm(2, 4),
        nn.PReLU(),
        nn.Flatten(2),
        nn.Linear(36, 32),
        nn.LayerNorm(32),
    ]
    module = nn.Sequential(*layers, nn.Flatten(), nn.Linear(128, 3))
    config = config_of("train.batch_size=8", "noise.multiplier=1", "train.steps=4", *variant.split())
    return trainer_of(
        config, module, torch.randn(24, 2, 8, 8), torch.arange(24) % 3, device=device, ranks=Ranks()
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_step_never_reads_from_the_device(variant, monkeypatch):
    # The start-up checks do read values.
    monkeypatch.setattr(supervised.inspection, "refuse_leaks", lambda *_: False)
    monkeypatch.setattr(classification.OBJECTIVE, "check", lambda *_: [])
    monkeypatch.setattr(supervised, "choose_engine", lambda *_: ("fast", []))
    built = trainer(variant, "meta")
    built.step()
    built.step()
    assert built.steps_done == 2 and built.parameters[0].is_meta


def test_embeddings_never_read_from_the_device():
    module = nn.Sequential(nn.Embedding(9, 4, padding_idx=0), nn.Flatten()).to("meta")
    ids = torch.zeros(3, 1, 5, dtype=torch.int64, device="meta")
    (gradient,) = FastEngine(UnitLoss(module, lambda batch: module(batch["ids"]).sum(1)))({"ids": ids})
    gradient.add_to(module[0].weight.detach(), gradient.squared_norms())
    assert gradient.squared_norms().shape == (3,)


@pytest.mark.cuda
@pytest.mark.parametrize("variant", VARIANTS)
def test_cuda_gives_the_cpus_update_without_synchronising(variant, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    on_cpu, on_gpu = trainer(variant, "cpu"), trainer(variant, "cuda")
    for built in (on_cpu, on_gpu, on_cpu):
        built.step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        on_gpu.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert on_gpu.problem.engine_name == "fast"
    torch.testing.assert_close(flat_weights(on_gpu).cpu(), flat_weights(on_cpu), rtol=1e-3, atol=1e-4)


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_cuda_trains_digits(cli, precision):
    result = cli("device=cuda", f"device.precision={precision}", "privacy.insecure_seed=0")
    assert float(result.out.split("Test accuracy: ")[1].split("%")[0]) >= 90
