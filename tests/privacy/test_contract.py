"""What every allowed combination of mechanisms must do. Each pair of options meets in some case.

The options are the files in conf/, and the plan says which combinations are allowed, so a new file is covered
as it stands. Only one that cannot run on its defaults needs a line in NEEDS.
"""

import itertools
import math
import random
from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from privacy import faults
from safetensors.torch import save_file
from support import config_of, flat_weights, trainer_of
from torch import nn

from dptrain.config.known_keys import GROUPS, option_keys
from dptrain.distributed.ranks import Ranks
from dptrain.errors import SettingError
from dptrain.gradients.checks.engine_choice import ENGINES
from dptrain.privacy.units import Units
from dptrain.releases.planning import draft_plan

BOUND, MULTIPLIER, UNITS, BATCH, STEPS, BANDS = 0.7, 1.3, 24, 8, 160, 3
COMMON = [
    "dataset=arrays",
    f"dataset.size={UNITS + 1}",
    f"train.batch_size={BATCH}",
    f"train.steps={STEPS}",
    "optimizer=sgd",
    "optimizer.lr=0.01",
]
# For every option that has the key.
VALUES = {"norm": BOUND, "multiplier": MULTIPLIER, "bands": BANDS, "percentile": 0.5, "error_feedback": True}
NEEDS = {
    "compress=public": ["compress.path={files}/public.npz"],
    "compress=mask": ["compress.path={files}/mask.safetensors"],
}


def overrides_of(group, option):
    values = [f"{group}.{key}={value}" for key, value in VALUES.items() if key in option_keys(group, option)]
    return [f"{group}={option}", *values, *NEEDS.get(f"{group}={option}", [])]


OPTIONS = {
    group: {option: overrides_of(group, option) for option in GROUPS[group]}
    for group in ("clip", "noise", "sampler", "compress")
}
OPTIONS["noise"]["decay"] = [*OPTIONS["noise"]["gaussian"], "noise.decay=exp", "noise.decay_rate=0.01"]
OPTIONS["unit"] = {
    "example": [],
    "microbatch": ["train.microbatches=3"],
    "views": ["train.augmentations=3"],
    "person": [],
    "people_in_microbatches": ["train.microbatches=3"],
}
OPTIONS["engine"] = {name: [f"train.engine={name}"] for name in ENGINES}
PLAIN = {
    "clip": "global",
    "noise": "gaussian",
    "sampler": "poisson",
    "compress": "none",
    "unit": "example",
    "engine": "fast",
}


@cache
def config_for(files, **case):
    words = [word.format(files=files) for factor, option in case.items() for word in OPTIONS[factor][option]]
    return config_of(*COMMON, *words)


def every_plan():
    """Each case with its plan before calibration, or with None if that is refused.

    Composing thousands of configs would take minutes. Those that are composed here hold one option of every
    factor each, and the rest are put together from their groups.
    """
    groups = {}
    for turn in range(max(map(len, OPTIONS.values()))):
        case = {factor: list(options)[turn % len(options)] for factor, options in OPTIONS.items()}
        config = config_for("files", **case)
        for factor, option in case.items():
            groups[factor, option] = getattr(config, factor if factor in GROUPS else "train")
    for options in itertools.product(*OPTIONS.values()):
        case = dict(zip(OPTIONS, options, strict=True))
        chosen = {factor: groups[factor, option] for factor, option in case.items() if factor in GROUPS}
        train = replace(groups["unit", case["unit"]], engine=case["engine"])
        try:
            yield case, draft_plan(replace(config, train=train, **chosen), UNITS + 1)
        except SettingError:
            yield case, None


def pairs(case):
    return set(itertools.combinations(case.items(), 2))


def pairwise(cases):
    candidates = [(case, pairs(case)) for case in cases]
    random.Random(0).shuffle(candidates)
    unmet, chosen = set().union(*(met for _, met in candidates)), []
    while unmet:
        case, met = max(candidates, key=lambda candidate: len(candidate[1] & unmet))
        chosen.append(case)
        unmet -= met
    return chosen


PLANS = list(every_plan())
REFUSED = [case for case, plan in PLANS if plan is None]
PRIVATE = [case for case, plan in PLANS if plan is not None and plan.multiplier > 0]
NOT_PRIVATE = [case for case, plan in PLANS if plan is not None and plan.multiplier == 0]
each_case = pytest.mark.parametrize("case", pairwise(PRIVATE), ids=lambda case: "-".join(case.values()))


class Net(nn.Module):
    """`mix` sees an image's two channels as two positions, and adds its outputs, so they can cancel."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.mix, self.conv, self.head = nn.Linear(64, 16), nn.Conv2d(2, 4, 3), nn.Linear(20, 3)
        self.unused = nn.Linear(20, 20)

    def forward(self, x):
        return self.head(torch.cat([self.mix(x.flatten(2)).sum(1), self.conv(x).tanh().mean((2, 3))], 1))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, generator = tmp_path_factory.mktemp("public"), np.random.default_rng(0)
    np.savez(folder / "public.npz", x=generator.normal(size=(8, 2, 8, 8)), y=np.arange(8) % 3)
    masks = {name: (torch.rand_like(weight) < 0.5).float() for name, weight in Net().named_parameters()}
    save_file(masks, folder / "mask.safetensors")
    return folder


class Wire(Ranks):
    """Keeps what each step sends between ranks: the released sum, then the adaptive count."""

    def __init__(self):
        self.sent = []

    def sum(self, tensor):
        self.sent.append(tensor.double().clone())


class Coupled:
    """Random draws that belong to the units, counted from the last, so that one inserted first moves none."""

    def integers(self, count, below):
        return (
            torch.randint(2**40, (1000,), generator=torch.Generator().manual_seed(1))[1000 - count :] % below
        )


def build(case, files, first=None, chunk=None, noise=True):
    """A trainer and its wire. `first` is the rows of a unit to put before the others."""
    config = deepcopy(config_for(files, **case))
    config.train.chunk_size = chunk
    if not noise:  # two such runs are compared, under one mask
        config.compress.refresh = 1000
    people = case["unit"] in ("person", "people_in_microbatches")
    users = torch.arange(UNITS).repeat_interleave(1 + torch.arange(UNITS) % 4 * people)
    generator = torch.Generator().manual_seed(0)
    # The others all pull one way, which makes the most of a microbatch that turns round.
    inputs, targets = 3 + torch.randn(len(users), 2, 8, 8, generator=generator), torch.full_like(users, 2)
    if first is not None:
        first = first.expand(5 if people else 1, -1, -1, -1)
        inputs, targets = torch.cat([first, inputs]), torch.cat([torch.ones(len(first)).long(), targets])
        users = torch.cat([torch.zeros(len(first)).long(), users + 1])
    wire = Wire()
    return trainer_of(
        config, Net(), inputs, targets, users=users if people else None, noise=noise, ranks=wire
    ), wire


def hostile_units():
    pattern = torch.randn(8, 8, generator=torch.Generator().manual_seed(2))
    yield from (torch.full((2, 8, 8), value) for value in (0.0, 3.0, 1e4, -1e4, -1e12, 1e30, math.inf))
    yield torch.ones(2, 8, 8).index_fill_(2, torch.tensor([3]), math.nan)
    for scale, gap in itertools.product((1e5, -1e6), (3e-4, 2e-4, 1e-4, 1e-6)):
        yield scale * torch.stack([pattern, -pattern * (1 + gap)])


def sum_over_everyone(trainer, wire):
    step = trainer.private_step
    step._batches, step._stream = itertools.repeat(torch.arange(step._units.count)), Coupled()
    trainer.mechanism.bound.fill_(BOUND)
    step.take()
    return wire.sent[-1]


def check_sensitivity(case, files):
    """The sum and the count, each over its own noise, move by no more than the accountant was told."""
    without = sum_over_everyone(*build(case, files, noise=False))
    trainer, wire = build(case, files, first=torch.zeros(2, 8, 8), noise=False)
    rows, plan, moves = trainer.problem.rows, trainer.plan, []
    (charge,) = plan.charges(1, 2)
    own = slice(1 if rows.users is None else 5)
    for unit, label in itertools.product(hostile_units(), (1, 2)):
        rows.inputs.values[own], rows.targets[own] = unit, label
        change = sum_over_everyone(trainer, wire) - without
        size = change[:-1].norm(1 if charge.noise == "laplace" else 2)
        moved = size / plan.noise_scale(1, torch.tensor(BOUND))
        assert plan.adaptive or change[-1] == 0
        counted = change[-1] / plan.count_scale(1) if plan.adaptive else 0
        moves.append(math.hypot(moved, counted) * charge.multiplier)
    assert all(move <= 1 + 1e-4 for move in moves), moves
    assert max(moves) > 0.2


def check_noise(case, files):
    """On empty batches all that is released is noise. Its size is worked out here from first principles."""
    trainer, wire = build(case, files)
    sensitivity = 2 if "microbatch" in case["unit"] else 1
    coefficients = np.array([1, 1 / 2, 3 / 8] if case["noise"] == "correlated" else [1.0])
    inverse = np.linalg.inv(sum(c * np.eye(STEPS, k=-j) for j, c in enumerate(coefficients)))
    spreads = (
        np.linalg.norm(coefficients)
        * np.linalg.norm(inverse, axis=1)
        * (2**0.5 if trainer.plan.charges(0, 1)[0].noise == "laplace" else 1)
    )
    gradient, count, bounds = [], [], []
    for step in range(STEPS):
        bounds.append(float(trainer.mechanism.bound))
        trainer.mechanism.release(step, [])
        (charge,) = trainer.plan.charges(step, step + 1)
        gradient.append(wire.sent[-1][:-1] / (charge.multiplier * sensitivity * bounds[-1] * spreads[step]))
        count.append(float(wire.sent[-1][-1]) / (charge.multiplier * sensitivity / 2))
    assert bounds[0] == pytest.approx(BOUND)
    deviations = torch.stack(gradient).unflatten(0, (4, -1)).flatten(1).std(1)  # of each quarter of the run
    if case["clip"] == "adaptive":
        assert max(bounds) > 1.2 * min(bounds)
        assert np.std(count) ** -2 == pytest.approx(0.05, rel=0.35)
        deviations *= 0.95**0.5
    assert deviations.tolist() == pytest.approx([1] * 4, rel=0.02)
    assert torch.stack(gradient).std(0).min() > 0.5  # no coordinate goes without
    assert charge.multiplier == pytest.approx(
        MULTIPLIER * math.exp(-0.01 * (STEPS - 1) * (case["noise"] == "decay"))
    )


def check_chunks(case, files):
    updates = []
    for chunk in (64, 7, 2):
        trainer, _ = build(case, files, chunk=chunk)
        before = flat_weights(trainer)
        for _ in range(2):
            trainer.step()
        updates.append(flat_weights(trainer) - before)
    assert updates[0].norm() > 0
    for update in updates[1:]:
        torch.testing.assert_close(update, updates[0], rtol=1e-3, atol=2e-6)


@each_case
def test_a_hostile_unit_moves_the_sum_by_at_most_the_sensitivity(case, files):
    check_sensitivity(case, files)


@each_case
def test_the_noise_is_what_the_accountant_was_told(case, files):
    check_noise(case, files)


@each_case
def test_the_update_does_not_depend_on_the_chunk_size(case, files):
    check_chunks(case, files)


def test_without_noise_no_privacy_is_claimed_and_the_chunk_size_still_does_not_matter(files):
    case = PLAIN | {"clip": "none", "noise": "none"}
    assert case in NOT_PRIVATE and {each["noise"] for each in NOT_PRIVATE} == {"none"}
    plan = build(case, files)[0].plan
    assert plan.epsilon(plan.all_charges()) == math.inf
    check_chunks(case, files)


def test_exactly_these_pairs_are_refused(files):
    allowed = set().union(*map(pairs, PRIVATE + NOT_PRIVATE))
    refused = set().union(*map(pairs, REFUSED)) - allowed
    assert refused == {
        *((("clip", "none"), ("noise", kind)) for kind in OPTIONS["noise"] if kind != "none"),
        (("clip", "adaptive"), ("noise", "laplace")),
        (("clip", "adaptive"), ("noise", "correlated")),
        (("noise", "correlated"), ("sampler", "shuffle")),
        (("noise", "correlated"), ("sampler", "fixed")),
    }
    assert all(pairs(case) & refused for case in REFUSED)  # nothing else is refused
    for pair in refused:
        with pytest.raises(SettingError):
            build(PLAIN | dict(pair), files)


# Each faulty part, with the check that must catch it and how the case differs from PLAIN.
FAULTS = {
    faults.NoClipping: (check_sensitivity, {}),
    faults.EachTensorGetsTheWholeBound: (check_sensitivity, {"clip": "per_layer"}),
    faults.AutomaticOvershoots: (check_sensitivity, {"clip": "automatic"}),
    faults.EachCoordinateGetsTheWholeBound: (check_sensitivity, {"clip": "value"}),
    faults.CountNotCentred: (check_sensitivity, {"clip": "adaptive"}),
    faults.CountIsFree: (check_sensitivity, {"clip": "adaptive"}),
    faults.MicrobatchesAtTheBound: (check_sensitivity, {"unit": "microbatch"}),
    faults.RowsForPeople: (check_sensitivity, {"unit": "person"}),
    faults.ViewsClippedApart: (check_sensitivity, {"unit": "views"}),
    faults.L2UnderLaplace: (check_sensitivity, {"noise": "laplace"}),
    faults.NanWeighted: (check_sensitivity, {}),
    faults.ZeroTimesNanWrittenOut: (check_sensitivity, {"engine": "loop"}),
    faults.ZeroTimesNanFactored: (check_sensitivity, {}),
    faults.NoAllowanceForRounding: (check_sensitivity, {}),
    faults.UnmaskedCoordinatesSent: (check_sensitivity, {"compress": "mask"}),
    faults.NoiseAtTheFirstBound: (check_noise, {"clip": "adaptive"}),
    faults.CountWithHalfItsNoise: (check_noise, {"clip": "adaptive"}),
    faults.DecayNotAccounted: (check_noise, {"noise": "decay"}),
    faults.BandsWithoutTheirNorm: (check_noise, {"noise": "correlated"}),
    faults.NoiseOnHalfTheCoordinates: (check_noise, {}),
    faults.PartsNotWeighted: (check_chunks, {"unit": "person"}),
    faults.OnlyTheLastChunk: (check_chunks, {}),
}


@cache
def check_once(check, files, **case):
    check(case, files)


@pytest.mark.parametrize("faulty", FAULTS)
def test_the_contract_catches_a_planted_fault(faulty, files, monkeypatch):
    check, options = FAULTS[faulty]
    check_once(check, files, **PLAIN | options)  # the sound part passes
    faults.plant(monkeypatch, faulty)
    with pytest.raises(AssertionError):
        check(PLAIN | options, files)


def test_a_record_joins_a_microbatch_whatever_its_position():
    def changed_buckets(units):
        buckets = [
            {tuple(b.tolist()) for rows in units.rows(torch.arange(first, 31), Coupled()) for b in rows}
            for first in (0, 1)
        ]
        return len(buckets[0] - buckets[1])

    assert changed_buckets(Units(31, None, 5)) == 1
    assert changed_buckets(faults.MicrobatchesCutInOrder(31, None, 5)) > 1
