import numpy as np
import pytest
from privacy import faults
from support import summary_of

from dptrain.privacy.audit import best_lower_bound, lower_bound

AUDIT = (
    "audit",
    "dataset.size=1000",
    "train.batch_size=250",
    "train.steps=12",
    "privacy.insecure_seed=0",
    "hydra.run.dir=run",
)


@pytest.mark.parametrize(
    "mechanism",
    [
        "clip=global",
        "clip=per_layer train.engine=vmap",
        "clip=automatic average=ema",
        "clip=adaptive noise.decay=exp",
        "clip=value",
        "train.microbatches=2000",
        "noise=correlated",
        "sampler=shuffle",
        "sampler=fixed",
        "compress.percentile=0.5 compress.error_feedback=true",
        "compress=sample_topk compress.percentile=0.5",
        "compress=random compress.percentile=0.5",
        "compress=public compress.dataset=mnist compress.percentile=0.5",
    ],
)
def test_every_gaussian_mechanism_passes(cli, tmp_path, mechanism):
    result = cli(*AUDIT, *mechanism.split())
    summary = summary_of(tmp_path / "run")
    assert result.status == 0 and "passed" in result.out
    assert 0 <= summary["epsilon_lower_bound"] < summary["epsilon"] <= 3
    if mechanism == "clip=global":  # the attack has power against a sound mechanism too
        assert summary["epsilon_lower_bound"] > 0.6


@pytest.mark.parametrize("faulty", [faults.ATenthOfTheNoise, faults.NoClipping, faults.TheSameNoiseEveryStep])
def test_a_planted_fault_is_caught(cli, tmp_path, monkeypatch, faulty):
    faults.plant(monkeypatch, faulty)
    result = cli(*AUDIT, "device=cpu")
    assert result.status == 1 and "FAILED" in result.out
    assert summary_of(tmp_path / "run")["epsilon_lower_bound"] > 3


def test_the_bound_is_the_binomial_one_without_delta():
    # All of n guesses are right with probability p^n, where p = e^epsilon / (1 + e^epsilon).
    chance = 0.05 ** (1 / 100)
    assert lower_bound(100, 100, 100, 0, 0.05) == pytest.approx(np.log(chance / (1 - chance)), abs=1e-6)
    assert lower_bound(1000, 100, 100, 1e-4, 0.05) < lower_bound(1000, 100, 100, 0, 0.05)


def test_the_bound_rarely_passes_the_epsilon_of_randomised_response():
    random, bounds = np.random.default_rng(0), []
    for _ in range(20):
        included = random.random(400) < 0.5
        told = included ^ (random.random(400) > np.e / (1 + np.e))
        bounds.append(best_lower_bound([told + random.random(400) / 2], included, 0))
    assert np.median(bounds) > 0.6
    assert sum(bound > 1 for bound in bounds) <= 1
