"""Whole jobs on a second device: they finish, no step makes the host wait, and the results are the CPU's."""

import contextlib
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import jobs
import numpy as np
import pytest
import torch
from runner import Runner

import dptrain
from dptrain.gradients.checks import chunk_size
from dptrain.gradients.checks.chunk_size import prefer_channels_last
from dptrain.privacy.mechanism import Mechanism

CONF = Path(__file__).parents[2] / "conf"


@pytest.mark.parametrize(
    "group", ["clip", "noise", "compress", "objective", "sampler", "optimizer", "average"]
)
def test_every_option_is_in_some_job(group):
    named = {word for job in jobs.JOBS.values() for word in job.overrides}
    options = {f"{group}={path.stem}" for path in (CONF / group).glob("*.yaml")}
    assert len(options) > 1 and options - named == set()


def in_a_gpus_memory_order(module, run):
    """A model with GroupNorm is channels-last on a CPU alone, and noise is added in the order of memory."""
    if not any(isinstance(layer, torch.nn.GroupNorm) for layer in module.modules()):
        prefer_channels_last(module, run)


def on_both(device, job):
    found = jobs.run(job, Runner(device))
    Path().absolute().with_suffix(".cpu").mkdir()
    with (
        contextlib.chdir(Path().absolute().with_suffix(".cpu")),
        patch.object(chunk_size, "prefer_channels_last", in_a_gpus_memory_order),
    ):
        return found, jobs.run(job, Runner("cpu"))


def assert_alike(found, expected, tolerance):
    """Numbers are close, also those in the cells of a CSV file, and all else is equal."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = [found[key] for key in expected], list(expected.values())
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair, tolerance)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
    elif found != expected:
        assert float(found) == pytest.approx(float(expected), rel=10 * tolerance, abs=10 * tolerance)


@pytest.mark.parametrize("name", jobs.JOBS)
def test_a_job(there, device, name):
    job = jobs.JOBS[name]
    if not all(map(find_spec, job.needs)):
        pytest.skip(f"needs {' and '.join(job.needs)}")
    found, expected = there(on_both, job)

    assert (found.runner.devices, found.runner.steps) == ({device}, jobs.STEPS)
    assert found.runner.syncs == []
    assert all(np.isfinite(weights).all() for weights in found.weights.values())
    for key in ("engine", "epsilon"):
        assert found.summary[key] == expected.summary[key]
    assert ("drowned_metrics" in found.summary) == job.covered
    if job.covered:
        assert sum(map(bool, found.test_metrics[:-1])) == job.looks
    if device == "cuda":
        assert_alike(found.evaluation["test_loss"], found.evaluation_on_cpu["test_loss"], 1e-3)
    # CUDA makes its noise and its masks with another cipher than the CPU does.
    if device != "cuda" or "noise=none" in job.overrides:
        for part in ("weights", "test_metrics", "evaluation", "tables"):
            assert_alike(getattr(found, part), getattr(expected, part), 1e-3 if device == "cuda" else 1e-5)


def other_commands(device):
    runner, given = Runner(device), [*jobs.IMAGES.split(), "model=linear", "train.steps=2"]
    audited = runner("audit", *given, "noise.multiplier=1", "hydra.run.dir=audit")
    model = torch.nn.Linear(3, 2)
    rows, before = [(torch.randn(3), row % 2) for row in range(20)], model.weight.clone()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with runner.in_use():
        for _ in dptrain.steps(
            "train.steps=2 noise.multiplier=1 dataset.classes=2", model=model, dataset=rows
        ):
            optimizer.step()
    assert model.weight.is_cpu and not torch.equal(model.weight, before)
    return audited, runner


def test_an_audit_and_a_users_own_loop(there, device):
    audited, runner = there(other_commands)
    assert "epsilon" in audited and runner.devices == {device}


PLANTED = {
    "cpu tensor": lambda update: update + torch.zeros(len(update)),
    "item": lambda update: update * (update.sum().item() != 0),
}


def with_planted_fault(device, fault):
    release, runner = Mechanism.release, Runner(device)
    with patch.object(Mechanism, "release", lambda *arguments: PLANTED[fault](release(*arguments))):
        runner(*jobs.Job(f"{jobs.IMAGES} model=linear").overrides)
    return runner.syncs


def test_a_planted_cpu_tensor_is_caught(there):
    with pytest.raises(RuntimeError, match="on the same device"):
        there(with_planted_fault, "cpu tensor")


def test_a_planted_item_is_caught_at_each_step(there):
    syncs = there(with_planted_fault, "item")
    assert len(syncs) == jobs.STEPS and all(Path(__file__).name in sync for sync in syncs)


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_cuda_trains_digits(cli, precision):
    if precision == "bf16" and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this GPU has no bf16")
    result = cli("device=cuda", f"device.precision={precision}", "privacy.insecure_seed=0")
    assert float(result.out.split("Test accuracy: ")[1].split("%")[0]) >= 90
