import numpy as np
import pytest
import torch
from privacy import faults
from support import summary_of

from dptrain.audit import attack
from dptrain.audit import lower_bound as bounds
from dptrain.audit.canaries import Attacker
from dptrain.audit.lower_bound import best_lower_bound, curve_lower_bound, lower_bound
from dptrain.config.composition import composed
from dptrain.config.parsed import ParsedSettings
from dptrain.findings.about_settings import AuditChange, AuditDiffers, CurveObstacle, WeakerAuditBound
from dptrain.observer import Observer, no_progress
from dptrain.privacy import noise
from dptrain.privacy.accounting import spent
from dptrain.privacy.charge import Charge
from dptrain.training.forecast import forecast

# The multiplier is given, since calibrating it would take longer than the audit. Epsilon is 2.8.
SMALL = "dataset.size=1000 train.batch_size=250 train.steps=8 noise.multiplier=1.5 privacy.insecure_seed=0"
RULES = ["clip=global", "clip=per_layer", "clip=automatic", "clip=adaptive", "clip=value"]


@faults.replaces(noise, "Independent")
class SixTenthsOfTheNoise(noise.Independent):
    def add_to(self, total, scale):
        super().add_to(total, 0.6 * scale)


@pytest.fixture(autouse=True)
def small_audits(monkeypatch):
    """Few canaries, and a coarse search among the curves. scripts/audit_power.py runs the full size."""
    monkeypatch.setattr(attack, "MOST_CANARIES", 2**14)
    monkeypatch.setattr(bounds, "_WIDEST_SCALE", 4.0)
    monkeypatch.setattr(bounds, "_HALVINGS", 5)


def settings_of(overrides):
    by_key = {override.split("=")[0]: override for override in f"{SMALL} device=cpu {overrides}".split()}
    return ParsedSettings.of(composed(list(by_key.values()))[0])


def audited(overrides=""):
    return attack.run_audit(settings_of(overrides), Observer())


@pytest.mark.parametrize(
    "mechanism",
    [
        *RULES,
        "clip=per_layer train.engine=vmap",
        "clip=automatic clip.norm=0.001",
        "clip=adaptive clip.rate=3 device.precision=fp16",  # the bound passes any fixed length of canary
        "clip=value clip.value=50",
        "noise.decay=exp train.steps=3",
        "noise=laplace",
        "noise=correlated noise.bands=2 train.steps=16",
        "sampler=shuffle",
        "sampler=fixed",
        "compress=sample_topk compress.percentile=0.5",
    ],
)
def test_a_sound_mechanism_passes_with_at_least_half_its_claim(mechanism):
    summary = audited(mechanism)
    assert summary["audit_passed"] and summary["lower_bound_method"] == "trade-off curve"
    assert summary["epsilon"] / 2 <= summary["epsilon_lower_bound"] < summary["epsilon"]


@pytest.mark.parametrize(
    ("mechanism", "method"),
    [
        ("compress.percentile=0.5 compress.error_feedback=true", "trade-off curve"),
        ("compress=random compress.percentile=0.5", "trade-off curve"),
        ("compress=public compress.dataset=mnist compress.percentile=0.5", "trade-off curve"),
        ("train.microbatches=4", "trade-off curve"),
        ("clip=value compress=random compress.percentile=0.5", "one-run"),
        ("clip=adaptive compress.percentile=0.5 compress.error_feedback=true", "one-run"),
        ("privacy.delta=1e-13", "one-run"),
    ],
)
def test_a_sound_mechanism_that_hides_more_still_passes_with_a_bound(mechanism, method):
    summary = audited(mechanism)
    assert summary["audit_passed"] and summary["lower_bound_method"] == method
    assert 0 < summary["epsilon_lower_bound"] < summary["epsilon"]


@pytest.mark.parametrize("rule", RULES)
def test_six_tenths_of_the_noise_is_caught_under_every_rule(monkeypatch, rule):
    faults.plant(monkeypatch, SixTenthsOfTheNoise)
    summary = audited(rule)
    assert not summary["audit_passed"] and summary["epsilon_lower_bound"] > summary["epsilon"]


@pytest.mark.parametrize(
    ("faulty", "mechanism"),
    [
        (faults.NoClipping, ""),
        (faults.TheSameNoiseEveryStep, "noise.multiplier=30 train.steps=24"),
        (faults.EachTensorGetsTheWholeBound, "clip=per_layer"),
        (faults.EachCoordinateGetsTheWholeBound, "clip=value"),
        (faults.NoiseAtTheFirstBound, "clip=adaptive"),
        (faults.NoiseOnHalfTheCoordinates, ""),
        (faults.ATenthOfTheNoise, "train.microbatches=4"),
    ],
)
def test_another_planted_fault_is_caught(monkeypatch, faulty, mechanism):
    faults.plant(monkeypatch, faulty)
    assert not audited(mechanism)["audit_passed"]


@pytest.mark.parametrize(("faulty", "status", "verdict"), [(False, 0, "passed"), (True, 1, "FAILED")])
def test_the_command_exits_with_the_verdict(cli, tmp_path, monkeypatch, faulty, status, verdict):
    if faulty:
        faults.plant(monkeypatch, SixTenthsOfTheNoise)
    result = cli("audit", *SMALL.split(), "device=cpu", "hydra.run.dir=run")
    summary = summary_of(tmp_path / "run")
    assert result.status == status and verdict in result.out
    assert (summary["audit_passed"], summary["confidence"], summary["canaries"]) == (not faulty, 0.95, 2**14)


def test_an_audit_says_how_it_differs_from_the_run_and_why_its_bound_is_weaker(monkeypatch):
    monkeypatch.setattr(attack, "MOST_CANARIES", 2**8)
    observer = Observer()
    heard = []
    observer.note = heard.append
    settings = settings_of("clip=value compress=public compress.dataset=mnist compress.percentile=0.5")
    attack.run_audit(settings, observer)
    assert heard == [
        AuditDiffers(AuditChange.RANDOM_MASK),
        WeakerAuditBound(CurveObstacle.MASK_ON_SIGN_PATTERNS),
    ]


def test_a_run_without_privacy_passes_with_a_large_bound():
    settings = ParsedSettings.of(
        composed(["dataset.size=1000", "train.steps=40", "clip=none", "noise=none"])[0]
    )
    summary = attack.run_audit(settings, Observer())
    assert summary["audit_passed"] and summary["epsilon"] is None and summary["epsilon_lower_bound"] > 4


def test_each_run_has_its_own_coins_and_noise(monkeypatch):
    monkeypatch.setattr(attack, "_SIDES", (64,))
    settings = settings_of("")
    attacks, included = attack._attack(forecast(settings, no_progress)[0], settings.config, Observer())
    assert len(np.unique(included.reshape(4, -1), axis=0)) == 4
    assert len(np.unique(attacks[0][~included])) == (~included).sum()


def test_a_costly_run_gets_fewer_canaries(monkeypatch):
    monkeypatch.setattr(attack, "MOST_CANARIES", 2**16)
    counts = []
    for steps in (100, 1000, 100_000):
        settings = settings_of(f"clip=value train.steps={steps} noise.multiplier=50")
        design, runs = attack._affordable(forecast(settings, no_progress)[0], settings.config)
        counts.append(runs * design.canaries)
    assert counts[0] > counts[1] > counts[2] > 0


def test_the_attacker_undoes_correlated_noise_exactly():
    # Without noise, one contribution at the first step is worth a log-ratio of 1 / (2 z^2) to its group.
    settings = settings_of("noise=correlated noise.bands=4")  # each group is taken whole on its turn
    attacker, sampled = Attacker(forecast(settings, no_progress)[0], 2), torch.zeros(2, dtype=torch.bool)
    for step in range(4):
        attacker.watch(step, torch.tensor([float(step == 0), 0.0]).double(), 2.0, sampled)
    assert attacker.scores()[0] == pytest.approx(np.log((np.exp([1 / 8, -1 / 8]) + 3) / 4))


def best_attack(random, charge, canaries):
    """The exact log-likelihood ratios of simulated canaries of a sampled Gaussian run, and their coins."""
    included = random.random(canaries) < 0.5
    taken = included & (random.random((charge.count, canaries)) < charge.rate)
    seen = taken + charge.multiplier * random.standard_normal(taken.shape)
    ratios = 1 - charge.rate + charge.rate * np.exp((seen - 0.5) / charge.multiplier**2)
    return np.log(ratios).sum(0), included


@pytest.mark.parametrize(
    "charge",
    [Charge("gaussian", 1.4, 1.0, 1), Charge("gaussian", 1.5, 0.25, 8), Charge("gaussian", 0.5, 0.05, 4)],
    ids=["unsampled", "sampled", "far from Gaussian"],
)
def test_the_best_attack_on_a_sound_run_refutes_its_claim_at_most_once_in_twenty(monkeypatch, charge):
    monkeypatch.setattr(bounds, "_HALVINGS", 1)  # so the bound is positive only if the claim is refuted
    random, refuted = np.random.default_rng(0), 0
    for _ in range(400):
        scores, included = best_attack(random, charge, 2000)
        others = [scores + random.standard_normal(2000) for _ in range(3)]
        refuted += curve_lower_bound([scores, *others], included, [charge], 1e-5) > 0
    assert refuted <= 20


def test_the_curve_bound_comes_close_to_the_true_epsilon_whatever_was_claimed(monkeypatch):
    monkeypatch.setattr(bounds, "_HALVINGS", 8)
    true = Charge("gaussian", 1.5, 0.25, 8)
    scores, included = best_attack(np.random.default_rng(0), true, 2**17)
    for claimed in (1.0, 3.0):
        bound = curve_lower_bound([scores], included, [Charge("gaussian", claimed, 0.25, 8)], 1e-5)
        assert 0.85 < bound / spent([true], 1e-5).epsilon < 1


def test_rare_but_sure_members_refute_a_claim_that_the_median_does_not():
    random = np.random.default_rng(0)
    included = random.random(4096) < 0.5
    scores = random.random(4096) + 9 * (included & (random.random(4096) < 0.05))
    charges = [Charge("gaussian", 2.0, 1.0, 1)]
    assert curve_lower_bound([scores], included, charges, 1e-5) > spent(charges, 1e-5).epsilon


def test_the_bound_is_the_binomial_one_without_delta():
    # All of n guesses are right with probability p^n, where p = e^epsilon / (1 + e^epsilon).
    chance = 0.05 ** (1 / 100)
    assert lower_bound(100, 100, 100, 0, 0.05) == pytest.approx(np.log(chance / (1 - chance)), abs=1e-6)
    assert lower_bound(1000, 100, 100, 1e-4, 0.05) < lower_bound(1000, 100, 100, 0, 0.05)


def test_the_bound_rarely_passes_the_epsilon_of_randomised_response():
    random, found = np.random.default_rng(0), []
    for _ in range(20):
        included = random.random(400) < 0.5
        told = included ^ (random.random(400) > np.e / (1 + np.e))
        found.append(best_lower_bound([told + random.random(400) / 2], included, 0))
    assert np.median(found) > 0.6
    assert sum(bound > 1 for bound in found) <= 1
