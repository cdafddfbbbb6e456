"""objective=survival, from its loss and its noised releases to whole runs."""

import math
from dataclasses import asdict, replace

import numpy as np
import pandas
import pytest
import torch
from support import assert_refused, config_of, settings_of

import dptrain
from dptrain.config.parsed import ParsedSettings
from dptrain.data.baseline import BASELINE, Baseline
from dptrain.data.encoding import Encoding
from dptrain.data.estimates.follow_up import FollowUp
from dptrain.data.estimates.life_table import LifeTable, Shape, noised_counts
from dptrain.data.labels import Labels
from dptrain.data.outcomes import Outcomes
from dptrain.data.readers import table as table_reader
from dptrain.data.source import Request
from dptrain.findings import Fault, raise_objections
from dptrain.metrics.exact.survival_metrics import concordance, observed_risk
from dptrain.objectives.survival import Survival
from dptrain.privacy.randomness import Keystream, new_key
from dptrain.privacy.statistics import Statistics
from dptrain.privacy.tally import Tally
from dptrain.training.stages.specify_run import checked_objective

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # notes on the rows
SURVIVAL = ["dataset=table", "objective=survival", "dataset.label=died", "dataset.time=days", "device=cpu"]
SHORT = [*SURVIVAL, "dataset.path=rows.csv", "train.steps=2", "noise.multiplier=1", "hydra.run.dir=run"]
DECLARED = "dataset.bounds={days:[0,2000]}"


def cohort(rows, seed=0):
    """True log hazard ratios, and the events and times [rows, 2] of a rising hazard under censoring."""
    random = np.random.default_rng(seed)
    scores = random.normal(size=rows)
    times, ends = (
        1500 * (random.exponential(size=rows) / np.exp(scores)) ** 0.7,
        random.uniform(0, 2000, rows),
    )
    return scores, np.stack([times <= ends, np.minimum(times, ends).round()], axis=1)


def true_risk(scores, time):
    return 1 - np.exp(-np.exp(scores) * (time / 1500) ** (1 / 0.7))


def table(rows=300, seed=0):
    scores, targets = cohort(rows, seed)
    columns = {"age": (60 + 10 * scores).round(2), "died": targets[:, 0].astype(int), "days": targets[:, 1]}
    return pandas.DataFrame(columns).astype(object)


def statistics(multiplier, seed=None):
    return Statistics(multiplier, Keystream(new_key(seed), "test"), failure=1e-6)


def encoding_of(targets, source):
    return FollowUp([None]).fit(Encoding([1], ["x"]), targets, np.ones(len(targets)), source, 0.42)


def results_of(scores, targets):
    return {"outputs": scores[:, None], "targets": targets, "loss": np.abs(scores)}


def with_entries_and_causes(targets):
    """A third of the events compete, half of the rows enter late, and a tenth end at one time."""
    random = np.random.default_rng(1)
    events = targets[:, 0] * random.choice([1, 1, 2], len(targets))
    times = np.where(random.random(len(targets)) < 0.1, 700, targets[:, 1])
    return np.column_stack([events, times, times * random.uniform(-1, 1, len(targets)).clip(min=0)])


class Replaying(Statistics):
    """Keeps each exact query. Given an earlier one's tape, it gives the same answers again."""

    def __init__(self, earlier=None):
        super().__init__(2.0, Keystream(new_key(0), "test"), failure=1e-6)
        self.tape, self.earlier = [], earlier

    def release(self, values, sensitivity, share):
        answer = super().release(values, sensitivity, share)
        answer = self.earlier[len(self.tape)][1] if self.earlier else answer
        self.tape.append((values / sensitivity, answer))
        return answer


@pytest.mark.parametrize("release", ["baseline", "fit_calibration", "noised_metrics"])
@pytest.mark.parametrize(("visits", "causes"), [(1, 1), (500, 1), (1, 2), (500, 2)])
def test_one_more_person_moves_each_release_by_one_at_most_and_nothing_else(release, visits, causes):
    scores, targets = cohort(2000)
    if causes == 2:
        targets = with_entries_and_causes(targets)
    follow_up = FollowUp([None] * causes)
    encoding = follow_up.fit(
        Encoding([1], ["x"] * causes), targets, np.ones(2000), statistics(1, seed=0), 0.35
    )
    assert encoding.baseline.delayed == (causes == 2)

    def released(source, scores, targets):
        tally = Tally.of(source, len(scores), np.arange(len(scores)).clip(max=2000))
        if release == "baseline":
            return follow_up.fit(encoding, targets, tally.weights, source, 0.35)
        results = results_of(scores, targets) | {"outputs": np.tile(scores[:, None], causes)}
        return getattr(Survival(), release)(results, encoding, tally)

    first = Replaying()
    expected = released(first, scores, targets)
    # Each time is one that others have too, since a replayed answer cannot hold a further name.
    early, late = np.sort(targets[:, 1])[[1000, -1]]
    people = [(1e9, 1, early, 0), (-1e9, 0, late, 650), (math.nan, causes, early, early)]
    for score, *target in people:
        second = Replaying(first.tape)
        more = np.append(scores, [score] * visits), np.vstack([targets, [target[: causes + 1]] * visits])
        assert repr(released(second, *more)) == repr(expected)
        moved = [np.linalg.norm(a - b) for (a, _), (b, _) in zip(first.tape, second.tape, strict=True)]
        assert 0 < max(moved) <= 1 + 1e-9


@pytest.mark.parametrize("bounds", [[None], [(0.0, 2000.0)], [None, None], [None, (0.0, 900.0)]])
def test_the_follow_up_spends_the_budget_that_it_asks_for(bounds):
    follow_up, source = FollowUp(bounds), statistics(1)
    targets = with_entries_and_causes(cohort(500)[1])[:, : len(bounds) + 1]
    follow_up.fit(Encoding([1], ["x"]), targets, np.ones(500), source, 0.35)
    assert source._spent == pytest.approx(0.35 * follow_up.unknown)


def test_the_calibration_spends_its_budget():
    scores, targets = cohort(2000)
    source = statistics(1)
    Survival().fit_calibration(
        results_of(scores, targets), encoding_of(targets, statistics(1)), Tally.of(source, 2000, None)
    )
    assert source._spent == pytest.approx(1)


def test_a_life_table_counts_a_censored_row_for_the_part_that_it_was_followed():
    targets = np.array([[1, 0], [1, 10], [0, 2.5], [0, 15], [1, 20], [1, 99]])
    edges, tally = np.array([0, 10.0, 20]), Tally.of(statistics(0), 6, None)
    counts, _ = noised_counts(Outcomes.of(targets), edges, Shape(), tally.part(0.5))
    events, at_risk, _ = LifeTable.of(counts, Shape())
    assert (events.tolist(), at_risk.tolist()) == ([[2, 1]], [[5.25, 2.5]])

    late, shape = np.column_stack([targets, [0, 5, 0, 10, 0, 12.5]]), Shape(delayed=True)
    counts, _ = noised_counts(Outcomes.of(late), edges, shape, tally.part(0.5))
    assert LifeTable.of(counts, shape).at_risk[0] == pytest.approx([2.75, 2.25])


def test_the_loss_is_the_likelihood_of_the_predicted_risks():
    baseline = Baseline(edges=[0, 10, 30], hazards=[0.1, 0.6])
    encoding, times = Encoding([1], ["x"], baseline=baseline), [0.0, 5, 10, 20, 60]
    cumulative, log_rate = (each(torch.tensor(times)) for each in (baseline.cumulative, baseline.log_rate))
    assert cumulative.tolist() == pytest.approx([0, 0.05, 0.1, 0.4, 1.6])
    assert log_rate.exp().tolist() == pytest.approx([0.3, 0.3, 0.3, 0.9, 0.9])
    objective, outputs = Survival(times=times), torch.full((5, 1), math.log(2))
    survival = 1 - objective.scores(outputs[:1], encoding)[0]
    for event, likelihood in ((0.0, survival), (1.0, survival * 2 * log_rate.exp())):
        targets = torch.stack([torch.full((5,), event), cumulative, log_rate], 1)[..., None]
        assert torch.allclose(objective.losses(outputs, targets), -likelihood.log(), atol=1e-6)
    assert objective.losses(outputs * 1000, targets).isfinite().all()


@pytest.mark.parametrize("distinct", [1, 3, 1000])
def test_concordance_equals_a_count_of_all_pairs(distinct):
    random = np.random.default_rng(distinct)
    scores, events, times = (random.integers(most, size=200) for most in (distinct, 2, 12))
    entries = (times - random.integers(1, 20, size=200)).clip(min=0)
    later = (times > times[:, None]) | ((times == times[:, None]) & (events == 0))
    has_entered = (entries < times[:, None]) | (entries == 0)
    for columns, compared in (([events, times], later), ([events, times, entries], later & has_entered)):
        agreement = (1 + np.sign(scores[:, None] - scores))[compared & (events[:, None] == 1)] / 2
        assert concordance(scores, Outcomes.of(np.stack(columns, 1))) == pytest.approx(agreement.mean())
    assert concordance(scores, Outcomes.of(np.stack([0 * events, times], 1))) is None


def test_observed_risk_is_kaplan_and_meiers():
    outcomes = Outcomes.of(np.array([[1, 1], [0, 1], [0, 2], [1, 3], [0, 4.0]]))
    assert observed_risk(outcomes, 3) == pytest.approx(1 - 4 / 5 * 1 / 2)
    assert observed_risk(outcomes, 5) is None


def test_observed_risk_allows_for_competing_events_and_late_entries():
    targets = np.array([[2, 1, 0], [0, 1, 0], [0, 2, 0], [1, 3, 1], [0, 4.0, 0]])
    assert observed_risk(Outcomes.of(targets[:, :2]), 3) == pytest.approx(4 / 5 * 1 / 2)
    assert observed_risk(Outcomes.of(targets), 3) == pytest.approx(3 / 4 * 1 / 2)


def test_the_incidence_is_the_events_share_of_a_constant_hazard():
    baseline = Baseline(edges=[0, 10, 30], hazards=[0.1, 0.2], competing=[0.3, 0.6])
    times = torch.tensor([0.0, 5, 10, 20, 60])
    risks = baseline.risks(torch.tensor([[math.log(2), 0.0]]), times)
    assert torch.allclose(risks[0], 0.4 * (1 - (-0.05 * times).exp()), atol=1e-6)


def test_calibration_recovers_the_true_risks_from_a_distorted_score():
    scores, targets = cohort(5000)
    objective, raw = Survival(times=[500, 1200]), torch.from_numpy(2.5 * scores - 2)[:, None]
    encoding = encoding_of(targets, statistics(6))
    results = results_of(raw[:, 0].numpy(), targets)
    fit = objective.fit_calibration(results, encoding, Tally.of(statistics(4), 5000, None))

    def error(encoding):
        risks = objective.scores(objective.calibrated(raw, encoding), encoding).numpy()
        return np.abs(risks - true_risk(scores[:, None], np.array(objective.times))).mean()

    assert error(replace(encoding, calibration=fit)) < 0.03 < 0.1 < error(encoding)


@pytest.mark.parametrize("rows", [0, 1, 60])
def test_noise_alone_leaves_a_rising_curve_and_drowned_metrics(rows):
    encoding, results = encoding_of(cohort(500)[1], statistics(1)), results_of(*cohort(rows))
    for _ in range(3):
        fit = Survival().fit_calibration(results, encoding, Tally.of(statistics(30), rows, None))
        assert (np.diff(fit["values"]) > 0).all() and (np.diff(fit["knots"]) > 0).all()
        assert 0 < min(fit[BASELINE]["hazards"]) <= sum(fit[BASELINE]["hazards"]) < math.inf
        estimates = Survival().noised_metrics(results, encoding, Tally.of(statistics(30), rows, None))
        assert estimates["concordance"].drowned


def test_noised_intervals_hold_the_exact_metrics():
    scores, targets = cohort(3000)
    objective, encoding = Survival(times=[1000]), encoding_of(targets, statistics(2))
    exact = objective.metrics(torch.from_numpy(scores)[:, None], torch.from_numpy(targets), encoding, True)
    trials = [
        objective.noised_metrics(results_of(scores, targets), encoding, Tally.of(statistics(3), 3000, None))
        for _ in range(40)
    ]
    for name, value in exact.items():
        assert np.mean([abs(each[name].value - value) <= each[name].interval for each in trials]) >= 0.8
        assert np.median([each[name].interval for each in trials]) < 0.07


def test_a_private_run_ranks_people_and_predicts_without_their_times(tmp_path):
    table(3000).assign(id=np.arange(3000)).to_csv(tmp_path / "rows.csv", index=False)
    (test := table(2000, seed=1)).assign(id=3000 + np.arange(2000)).to_csv(tmp_path / "test.csv", index=False)
    files = [f"dataset.path={tmp_path}/rows.csv", f"dataset.test_path={tmp_path}/test.csv", "dataset.user=id"]
    settings = ["privacy.epsilon=3", "train.epochs=10", "objective.times=[365,1000]"]
    summary = dptrain.run([*SURVIVAL, *files, *settings, f"hydra.run.dir={tmp_path}/run"])
    best = concordance(cohort(2000, seed=1)[0], Outcomes.of(cohort(2000, seed=1)[1]))
    assert summary["test_concordance"] == pytest.approx(
        best, abs=0.01 + 2 * summary["test_concordance_interval"]
    )
    trained = dptrain.load(tmp_path / "run")
    assert trained.evaluate()["test_concordance"] == pytest.approx(best, abs=0.01)
    test[["age"]].to_csv(tmp_path / "new.csv", index=False)
    risks = trained.predict(tmp_path / "new.csv")
    assert list(risks) == ["risk_by_365", "risk_by_1000"]
    assert (risks.risk_by_365 < risks.risk_by_1000).all()
    assert np.abs(risks.risk_by_1000 - true_risk(cohort(2000, seed=1)[0], 1000)).mean() < 0.04


def test_every_coding_of_the_event_gives_the_same_targets():
    def targets(no, yes, event=None):
        labels = Labels(
            "rows.csv", str, [([no, yes], np.array([0, 1, 1]))], np.array([5.0, 7, 9]), timed=True
        )
        objective = Survival(event=event)
        return objective.targets(labels, objective.name_outputs(labels).names).tolist()

    wanted = [[0, 5], [1, 7], [1, 9]]
    assert targets("0", "1.0") == targets("No", "TRUE") == wanted
    assert targets("1", "2", event=["2"]) == targets("alive", "Dead", event=["dead"]) == wanted


def test_an_event_that_is_named_by_a_number_reaches_the_objective_as_text(cli):
    rows = table()
    rows.assign(died=rows.died + 1).to_csv("rows.csv", index=False)
    result = cli(*SHORT, DECLARED, "objective.event=2")
    assert result.status == 0, result.err


def read(rows, folder, *overrides):
    """Checks the settings and reads the rows as a run would, and trains nothing."""
    rows.to_csv(folder / "rows.csv", index=False)
    config = config_of(*SURVIVAL, f"dataset.path={folder}/rows.csv", *overrides)
    objective = checked_objective(ParsedSettings(asdict(config), config))
    unsurveyed = table_reader.read(Request(config.dataset, config.model, objective))
    source = unsurveyed.under(unsurveyed.answers(statistics(0.01)))
    raise_objections(source.findings, [Fault.LOSS])


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("days", "2021-03-04", "line 9.* is a date"),
        ("days", "NA", "line 9.* time is missing"),
        ("died", 2, "(?s)line 9.* objective.event"),
    ],
)
def test_bad_cells_are_refused(tmp_path, column, cell, message):
    rows = table()
    rows.loc[7:12, column] = cell
    with pytest.raises(dptrain.DptrainError, match=message):
        read(rows, tmp_path, "dataset.test_share=0")


def test_the_command_refuses_negative_times_before_anything_is_spent(cli, tmp_path):
    rows = table()
    rows.loc[7:12, "days"] = -3
    rows.to_csv("rows.csv", index=False)
    assert_refused(cli(*SHORT, "dataset.test_share=0"), "line 9", "'-3'", "negative time")
    assert not list(tmp_path.rglob("ledger.jsonl"))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("objective=classification", "dataset.time has no effect"),
        ("dataset.time=null", "needs dataset.time"),
        ("dataset.time=died", "both dataset.time and dataset.label"),
        ("dataset.drop=days", "both dataset.time and dataset.drop"),
        ("dataset.label=[died,age]", "one column"),
        ("dataset.classes=2", "objective.event"),
        ("dataset.bounds={days:[-1,9]}", "below 0"),
        ("objective.event=relapse", "has no event"),
        ("dataset.start=days", "both dataset.start and dataset.time"),
        ("objective.since=entry", "no effect without dataset.start"),
        ("objective.times=[0]", "above 0"),
        ("objective.times=[5,5.0]", "twice"),
    ],
)
def test_a_bad_setting_is_refused(tmp_path, override, message):
    with pytest.raises(dptrain.DptrainError, match=message):
        read(table(), tmp_path, override)


def test_times_need_bounds_or_a_budget(cli):
    table().to_csv("rows.csv", index=False)
    assert_refused(cli(*SHORT, "dataset.statistics_share=0"), "dataset.bounds")


def test_other_datasets_are_refused():
    with pytest.raises(dptrain.DptrainError, match="dataset=table"):
        checked_objective(settings_of("objective=survival"))


def test_one_missing_time_or_odd_event_is_left_out_and_zero_is_a_time(cli, tmp_path):
    rows = table()
    rows.loc[7, "days"], rows.loc[8, ["died", "days"]], rows.loc[9, "died"] = "NA", [1, 0], "maybe"
    rows.to_csv("rows.csv", index=False)
    result = cli(*SHORT, DECLARED, "dataset.test_share=0")
    assert result.status == 0, result.err
    assert "line 9" in result.out and "line 11 is left out" in result.out
    rows.drop([7, 9]).to_csv("rest.csv", index=False)
    assert math.isfinite(dptrain.load("run").evaluate("rest.csv")["test_loss"])


def test_times_are_round_by_default_and_late_ones_get_a_note(cli, tmp_path):
    table().to_csv("rows.csv", index=False)
    assert "extrapolation" not in cli(*SHORT, DECLARED, "dataset.statistics_share=0").out
    assert list(dptrain.load("run").predict("rows.csv")) == ["risk_by_300", "risk_by_500", "risk_by_1000"]
    later = cli(*SHORT, "model.weights=run", "objective.times=[0.5,9000]", "hydra.run.dir=later")
    again = cli("predict", "later", "rows.csv", "-o", "risks.csv")
    assert all("risk by 9000 is an extrapolation" in each.out + each.err for each in (later, again))
    assert list(pandas.read_csv("risks.csv")) == ["risk_by_0.5", "risk_by_9000"]
    assert dptrain.load("later").encoding.baseline == dptrain.load("run").encoding.baseline
