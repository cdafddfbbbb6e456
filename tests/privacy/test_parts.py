"""The formula of each clipping rule and compression."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import config_of
from torch import nn

from dptrain.errors import SettingError
from dptrain.privacy.compression import Compression, SampleTopK, ScoreMask, TopK
from dptrain.privacy.contribution import Dense, row_norms
from dptrain.privacy.layout import Layout
from dptrain.privacy.mechanism import Mechanism
from dptrain.releases.planning import make_plan

LAYOUT = Layout([("weight", torch.zeros(4)), ("bias", torch.zeros(1))])


def mechanism(*overrides, compression=None, batch=1):
    config = config_of(*overrides, "noise.multiplier=1", f"train.batch_size={batch}", "train.steps=200")
    return Mechanism(make_plan(config, batch), LAYOUT, compression or Compression(LAYOUT), None)


def released(mechanism, units):
    units = torch.as_tensor(units).float().view(-1, 5)
    return mechanism.release(0, [[Dense(units[:, :4].clone()), Dense(units[:, 4:].clone())]]).clone()


@pytest.mark.parametrize(
    ("overrides", "expected", "bound"),
    [
        (["clip.norm=6.5"], [1.5, 2, 0, 0, 6], 6.5),
        (["clip.norm=20"], [3, 4, 0, 0, 12], 20),
        (["clip=per_layer", f"clip.norm={2**0.5}"], [0.6, 0.8, 0, 0, 1], 2**0.5),
        (["clip=per_layer", "clip.bounds={b*:4,*:3}"], [1.8, 2.4, 0, 0, 4], 5),
        (["clip=automatic", "clip.norm=28", "clip.stability=1"], [6, 8, 0, 0, 24], 28),
        (["clip=value", "clip.value=3.5"], [3, 3.5, 0, 0, 3.5], 3.5 * 5**0.5),
        (["noise=laplace", "clip.norm=1.9"], [0.3, 0.4, 0, 0, 1.2], 1.9),
        (["noise=laplace", "clip=per_layer", "clip.norm=1.4"], [0.3, 0.4, 0, 0, 0.7], 1.4),
        (["noise=laplace", "clip=value", "clip.value=1"], [1, 1, 0, 0, 1], 5),
    ],
)
def test_each_rule_gives_its_formula_and_states_its_bound(overrides, expected, bound):
    built = mechanism(*overrides)
    assert released(built, [3, 4, 0, 0, 12]).tolist() == pytest.approx(expected)
    assert built.plan.rule.bound(built.space) == pytest.approx(bound)
    assert float(built.bound) == pytest.approx(bound)


@given(
    st.sampled_from(["global", "per_layer", "automatic", "adaptive", "value"]),
    st.lists(st.floats(width=32), min_size=5, max_size=5),
)
def test_any_float_contributes_at_most_the_bound(clip, unit):
    others = torch.linspace(-1, 2, 15)
    change = released(mechanism(f"clip={clip}"), [*unit, *others]) - released(
        mechanism(f"clip={clip}"), others
    )
    assert change.norm() <= 1 + 1e-5


def test_a_pattern_that_matches_nothing_is_refused():
    with pytest.raises(SettingError, match="head"):
        mechanism("clip=per_layer", "clip.bounds={head.*:1}")


@pytest.mark.parametrize(("update", "rate"), [("geometric", 0.2), ("linear", 2)])
def test_the_adaptive_bound_finds_its_quantile(update, rate):
    built = mechanism(
        "clip=adaptive", f"clip.update={update}", f"clip.rate={rate}", "clip.quantile=0.3", batch=100
    )
    for _ in range(150):
        released(built, nn.functional.pad(torch.linspace(0.1, 10, 100)[:, None], (0, 4)))
    assert built.bound == pytest.approx(3, abs=0.15)


def test_long_norms_are_not_low():
    values = torch.full((2, 5_000_001), 0.1)
    assert row_norms(values, 2).tolist() == pytest.approx(values.double().norm(dim=1).tolist(), rel=1e-5)


def test_topk_keeps_one_of_every_tensor_and_feeds_the_rest_back():
    topk = TopK(LAYOUT, 0.25, error_feedback=True)
    steps = [topk.after_noise(torch.tensor([1, -3, 2, 0, 0.5])).tolist() for _ in range(2)]
    assert steps == [[0, -3, 0, 0, 0.5], [0, 0, 4, 0, 0.5]]
    assert (topk.kept, topk.update_bytes) == (2, 9)
    assert TopK(LAYOUT, 0.25, error_feedback=False).state == {}


def test_sample_topk_chooses_for_each_unit_before_clipping():
    built = mechanism("clip.norm=5", compression=SampleTopK(LAYOUT, 0.25))
    assert released(built, [[1, -6, 2, 0, 8], [2, 1, 1, 1, 0]]).tolist() == pytest.approx([2, -3, 0, 0, 4])


def test_a_public_mask_comes_before_clipping():
    masked = ScoreMask(LAYOUT, 0.25, lambda: torch.tensor([0, 0, 9, 0, 1]), 1)
    assert released(
        mechanism("clip.norm=5", compression=masked), [100, 100, 6, 100, 8]
    ).tolist() == pytest.approx([0, 0, 3, 0, 4])
    assert masked.update_bytes == 8
