"""A look is an objective's leading metric alone, and spends all of the budget that it is given."""

import numpy as np
import pytest
import torch
from torch import nn

from dptrain.data.baseline import Baseline
from dptrain.data.encoding import Encoding
from dptrain.data.rows import INPUT, TARGET
from dptrain.models.network import Network
from dptrain.objectives import build_objective
from dptrain.privacy.randomness import Keystream, new_key
from dptrain.privacy.statistics import Statistics
from dptrain.privacy.tally import Tally

ROWS = 2000
RANDOM = torch.Generator().manual_seed(0)
X = torch.randn(ROWS, 3, generator=RANDOM)
NOISY = X + 0.5 * torch.randn(ROWS, 3, generator=RANDOM)
TIMES = 10 * torch.empty(ROWS).exponential_(generator=RANDOM) / X[:, 0].exp()
NAMES = ["a", "b", "c"]


def results_of(objective, encoding, outputs, targets):
    """What `row_results` gives for these outputs, and the exact metrics."""
    results = {"outputs": outputs, "targets": targets, "loss": torch.ones(ROWS)}
    exact = objective.metrics(outputs, targets, encoding, False)
    return {name: values.double().numpy() for name, values in results.items()}, exact


def assert_look(objective, encoding, results, exact, name):
    def released(release, multiplier, rows=ROWS):
        statistics = Statistics(multiplier, Keystream(new_key(None), "test"))
        some = {key: values[:rows] for key, values in results.items()}
        found = release(some, encoding, Tally.of(statistics, rows, None))
        assert statistics._spent == pytest.approx(1)
        return found

    def leading(estimates):
        return next((key for key in estimates if key != "loss"), "loss")

    look = released(objective.noised_look, 0.5)
    assert leading(look) == leading(released(objective.noised_metrics, 0.5)) == name
    assert look.keys() <= {"loss", name}
    assert not look[name].drowned and look[name].value == pytest.approx(exact[name], rel=0.03)
    for rows in (0, 3):
        assert released(objective.noised_look, 300, rows)[name].drowned


@pytest.mark.parametrize(
    ("kind", "encoding", "targets", "name"),
    [
        ("classification", Encoding([3], NAMES), NOISY.argmax(1), "accuracy"),
        ("classification", Encoding([3], NAMES), NOISY.softmax(1), "accuracy"),
        ("multilabel", Encoding([3], NAMES), (NOISY > 0).float(), "accuracy"),
        ("regression", Encoding([3], NAMES), 40 * NOISY, "rmse"),
        (
            "regression",
            Encoding([3], NAMES, target_shift=[5.0] * 3, target_scale=[1.0, 30, 900]),
            NOISY,
            "rmse",
        ),
        (
            "survival",
            Encoding([3], ["x"], baseline=Baseline([0, 1, 2, 4, 8, 13, 20], [0.3] * 6)),
            torch.stack([(TIMES < 20).float(), TIMES.clamp(max=20)], 1),
            "concordance",
        ),
    ],
    ids=["classes", "soft", "multilabel", "unscaled", "scaled", "survival"],
)
def test_an_objective_with_a_vector_of_outputs(kind, encoding, targets, name):
    objective, outputs = build_objective({"kind": kind}), X[:, : len(encoding.outputs)]
    assert_look(objective, encoding, *results_of(objective, encoding, outputs, targets), name)


def measured(objective, network, batch):
    with torch.no_grad():
        results = objective.row_results(network, batch)
        exact = objective.evaluate(network, [batch], False)
    return {name: values.double().numpy() for name, values in results.items()}, exact


def test_tokens():
    objective, encoding = build_objective({"kind": "tokens"}), Encoding([2, 3], NAMES)
    objective._axis, objective._weights = -1, None
    batch = {INPUT: torch.stack([X, -X], 1), TARGET: torch.stack([NOISY.argmax(1), X.argmax(1)], 1)}
    assert_look(
        objective, encoding, *measured(objective, Network(nn.Identity(), encoding), batch), "accuracy"
    )


def test_a_language_model():
    losses = np.random.default_rng(0).uniform(1, 3, ROWS)
    objective, encoding = build_objective({"kind": "causal_lm"}), Encoding([8], [], tokens=300)
    batch = {INPUT: torch.from_numpy(losses)[:, None], TARGET: torch.ones(ROWS, 1, dtype=torch.int64)}

    class Losses(nn.Module):
        def forward(self, given, targets):
            return given

    results, exact = measured(objective, Network(Losses(), encoding), batch)
    assert exact["perplexity"] == pytest.approx(np.exp(losses.mean()))
    assert_look(objective, encoding, results, exact, "perplexity")


@pytest.mark.parametrize(("like", "name"), [(None, "loss"), ("classification", "accuracy")])
def test_a_users_loss(like, name):
    objective, encoding = build_objective({"kind": "custom"}), Encoding([3], NAMES)
    objective.scorer = like and build_objective({"kind": like})
    results, exact = results_of(build_objective({"kind": "classification"}), encoding, X, NOISY.argmax(1))
    own = np.random.default_rng(0).uniform(0, 50, ROWS)
    assert_look(objective, encoding, results | {"own loss": own}, exact | {"loss": own.mean()}, name)
