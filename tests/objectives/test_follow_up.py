"""The layouts and shapes of follow-up: each is read rightly, or stops the run and names the setting."""

from dataclasses import asdict

import numpy as np
import pandas
import pytest
from support import config_of

import dptrain
from dptrain.config.parsed import ParsedSettings
from dptrain.data.outcomes import Outcomes
from dptrain.data.readers import table as table_reader
from dptrain.data.source import Request
from dptrain.findings import Fault, raise_objections
from dptrain.findings.about_follow_up import InputTellsEvent
from dptrain.metrics.exact.survival_metrics import observed_risk
from dptrain.privacy.statistics import PublicFacts
from dptrain.training.stages.specify_run import checked_objective

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # notes on the rows
SURVIVAL = ["dataset=table", "objective=survival", "dataset.label=status", "dataset.time=days", "device=cpu"]
BY_ID = "dataset.user=id"


def cohort(people=200, shape=lambda unit: np.ceil(1500 * unit)):
    random = np.random.default_rng(0)
    marker = random.normal(size=people)
    times = shape(random.exponential(size=people) / np.exp(0.7 * marker))
    ends = random.integers(1, 3000, people)
    return pandas.DataFrame(
        {
            "marker": marker.round(3),
            "status": (times <= ends).astype(int),
            "days": np.minimum(times, ends),
            "id": np.arange(people),
        }
    )


def by_year(people):
    """A row for each year, with a marker that changes after the first."""
    rows = people.loc[people.index.repeat(np.ceil(people.days / 365).astype(int))].reset_index(drop=True)
    start = 365 * rows.groupby("id").cumcount()
    status = rows.status * (rows.days <= start + 365)
    return rows.assign(
        marker=rows.marker + start, start=start, status=status, days=rows.days.clip(upper=start + 365)
    )


def coded(rows, event, *others):
    """The rows with that value for the event, and the `others` in turn for the rest."""
    return rows.assign(status=np.where(rows.status == 1, event, np.resize(others, len(rows))))


def read(rows, folder, *overrides, objective=SURVIVAL):
    """The Source of a run without noise or test rows. Any objection is raised."""
    rows.to_csv(folder / "rows.csv", index=False)
    config = config_of(*objective, f"dataset.path={folder}/rows.csv", "dataset.test_share=0", *overrides)
    request = Request(config.dataset, config.model, checked_objective(ParsedSettings(asdict(config), config)))
    unsurveyed = table_reader.read(request)
    raise_objections(unsurveyed.findings, [Fault.LOSS])
    source = unsurveyed.under(unsurveyed.answers(PublicFacts()))
    raise_objections(source.findings, [Fault.LOSS])
    return source


def follow_ups(source):
    """Each one's first input and its targets, in sorted order."""
    side = source.sides.train
    return sorted(np.column_stack([side.inputs[0], side.labels])[side.rows].tolist())


def as_expected(people, *more):
    return sorted(people[["marker", "status", "days", *more]].to_numpy(float).tolist())


def dated(rows, form="%Y-%m-%d"):
    entry = pandas.Timestamp("2005-01-13") + pandas.to_timedelta(7 * rows.id, "D")
    columns = {"start": rows.get("start", 0), "days": rows.days}
    return rows.assign(
        **{name: (entry + pandas.to_timedelta(columns[name], "D")).dt.strftime(form) for name in columns}
    )


PEOPLE = cohort()
YEARS = by_year(PEOPLE)
SHUFFLED = YEARS.sample(frac=1, random_state=0)
LENGTHS = YEARS.assign(days=YEARS.days - YEARS.start)
REPEATED = YEARS[["id", "marker"]].merge(PEOPLE.drop(columns="marker"))
START = "dataset.start=start"


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        (SHUFFLED, [START]),
        (YEARS.assign(start=YEARS.start + (YEARS.start > 0)), [START]),
        (SHUFFLED.drop(columns="start"), ["objective.rows=periods"]),
        (LENGTHS.drop(columns="start"), ["objective.rows=lengths"]),
        (LENGTHS[::-1], [START, "objective.rows=lengths"]),
        (REPEATED, []),
        (YEARS.assign(id=YEARS.id.astype(str).where(YEARS.start == 0, "00" + YEARS.id.astype(str))), [START]),
        (dated(PEOPLE), [START]),
        (dated(PEOPLE, "%Y%m%d"), [START]),
        (dated(SHUFFLED, "%d/%m/%Y"), [START]),
        (dated(PEOPLE), [START, "dataset.bounds={days:[2005-01-01,2020-01-01]}"]),
        (PEOPLE.assign(start=PEOPLE.id, days=PEOPLE.days + PEOPLE.id), [START, "objective.since=entry"]),
        (PEOPLE.assign(days=PEOPLE.days.map(lambda days: f">{days}")), []),
        (coded(PEOPLE, "Deceased", "Alive", "lost to follow-up"), []),
        (coded(PEOPLE, "1:DECEASED", "0:LIVING"), []),
        (coded(PEOPLE, 2, 1), ["objective.event=2"]),
        (coded(PEOPLE, 0, 1), ["objective.event=0"]),
        (coded(PEOPLE, 0, 1, 2), ["objective.event=0", "objective.censored=[1,2]"]),
        (coded(PEOPLE, 1, 0, 2), ["objective.event=1", "objective.competing=[]"]),
        (coded(PEOPLE, "relapse", "no relapse", "relapse-free"), ["objective.event=relapse"]),
    ],
)
def test_each_layout_gives_the_peoples_own_follow_ups_with_their_first_inputs(tmp_path, rows, settings):
    found = follow_ups(read(rows, tmp_path, BY_ID, *settings))
    assert [each[:3] for each in found] == as_expected(PEOPLE)
    assert not any(entry for each in found for entry in each[3:])


@pytest.mark.parametrize(
    ("values", "settings"),
    [
        ((1, 0, 2), ["objective.event=1"]),
        ((2, 0, 1), ["objective.event=2"]),
        (("relapse", "alive", "died"), ["objective.event=relapse"]),
        (("cancer death", "censored", "other death"), ["objective.event=cancer death"]),
        ((1, 2, 3), ["objective.event=1", "objective.competing=3"]),
    ],
)
def test_a_competing_event_is_told_from_censoring(tmp_path, values, settings):
    source = read(coded(PEOPLE, *values), tmp_path, BY_ID, *settings)
    assert follow_ups(source) == as_expected(coded(PEOPLE, 1, 0, 2))
    assert len(source.outputs.names) == 2


def test_follow_up_ends_at_the_first_event_or_gap_unless_the_gap_was_followed(tmp_path):
    cells = [[0, 10, 0], [10, 20, 1], [20, 30, 1], [5, 10, 0], [50, 60, 1], [0, 7, 1]]
    rows = pandas.DataFrame(cells, columns=["start", "days", "status"]).assign(
        id=[0, 0, 0, 1, 1, 2], marker=range(6)
    )
    periods = read(rows, tmp_path, BY_ID, START, "objective.rows=periods")
    assert follow_ups(periods) == [[0, 1, 20, 0], [3, 0, 10, 5], [5, 1, 7, 0]]
    assert follow_ups(read(rows, tmp_path, BY_ID, START, "objective.rows=visits"))[1] == [3, 1, 60, 5]
    assert len(follow_ups(read(rows, tmp_path, BY_ID, START, "objective.rows=separate"))) == 6


@pytest.mark.parametrize("layout", ["periods", "lengths", "visits"])
def test_no_persons_rows_change_the_follow_up_of_another(tmp_path, layout):
    rows = YEARS.drop(columns="start").assign(days=YEARS.days / 7)
    stranger = pandas.DataFrame({"marker": 1e9, "status": [0, 1] * 30, "days": 1e17, "id": 777})
    alone = follow_ups(read(rows, tmp_path, BY_ID, f"objective.rows={layout}"))
    among = follow_ups(
        read(pandas.concat([rows[:99], stranger, rows[99:]]), tmp_path, BY_ID, f"objective.rows={layout}")
    )
    assert among[:-1] == alone


SPELLED = coded(PEOPLE, "dead", "alive")
TO_THE_END = PEOPLE.assign(status=1 - PEOPLE.status * (PEOPLE.days < 900), days=PEOPLE.days.clip(upper=900))
AGES = PEOPLE.assign(start=50 + PEOPLE.id / 10, days=50 + PEOPLE.id / 10 + PEOPLE.days / 365)


@pytest.mark.parametrize(
    ("rows", "settings", "named"),
    [
        (SPELLED.replace("dead", "Deceased"), ["objective.event=dead"], r"objective.event=\[Deceased\]"),
        (coded(PEOPLE, "dead", "alive", "alive", "died"), ["objective.event=dead"], r"event=\[dead,died\]"),
        (coded(PEOPLE, "dead", "alive", "alive", "D"), ["objective.event=dead"], r"event=\[dead,D\]"),
        (coded(PEOPLE, "relapse", "none", "relapsed"), ["objective.event=relapse"], r"\[relapse,relapsed\]"),
        (
            coded(PEOPLE, "1", "0", "0", "yes"),
            ["objective.event=1"],
            r"objective.event=\['1',yes\]|\[1,yes\]",
        ),
        (coded(PEOPLE, "dead", "alive", "verstorben"), ["objective.event=dead"], "objective.competing"),
        (SPELLED, ["objective.event=relapse"], "no event.*objective.event"),
        (SPELLED, ["objective.event=alive"], "objective.censored"),
        (PEOPLE.rename(columns={"status": "CNSR"}), ["dataset.label=CNSR"], "objective.event=0"),
        (PEOPLE.rename(columns={"status": "is_alive"}), ["dataset.label=is_alive"], "objective.event=0"),
        (TO_THE_END, [], "objective.event=0"),
        (coded(PEOPLE, 2, 1), [], "objective.event"),
        (coded(PEOPLE, 1, 2, 3), ["objective.event=1"], "objective.competing"),
        (YEARS, [], START),
        (YEARS.rename(columns={"start": "a"}), [], "dataset.start=a"),
        (YEARS.drop(columns="id"), ["dataset.user=row"], START),
        (
            AGES.rename(columns={"start": "age", "days": "age_out"}),
            ["dataset.time=age_out"],
            "dataset.start=age",
        ),
        (LENGTHS.drop(columns="start"), [], "objective.rows"),
        (LENGTHS, [START], "objective.rows=lengths"),
        (YEARS.assign(start=0), [START], "objective.rows"),
        (YEARS[YEARS.start != 365], [START], "objective.rows: visits"),
        (AGES, [START, "objective.times=[5]"], "objective.since=entry"),
        (AGES.assign(start=AGES.start + 1950, days=AGES.days + 1950), [START], "objective.since=entry"),
        (PEOPLE.assign(start=40_000 + PEOPLE.id, days=41_000 + PEOPLE.days), [START], "since=entry"),
        (dated(PEOPLE), [], "dataset.start"),
        (dated(PEOPLE).assign(days=PEOPLE.days), [START], "Leave dataset.start out"),
        (
            PEOPLE.assign(days=PEOPLE.days.where(PEOPLE.status == 1)),
            ["dataset.skip_unlabelled=true"],
            "dataset.time",
        ),
        (PEOPLE.assign(days=PEOPLE.days.where(PEOPLE.id % 9 > 0, -999)), [], "dataset.skip_unlabelled"),
        (PEOPLE.assign(days=PEOPLE.days.where(PEOPLE.id % 9 > 0, 99999)), [], "dataset.missing"),
    ],
)
def test_a_follow_up_in_doubt_is_refused_in_two_lines_that_name_the_setting(tmp_path, rows, settings, named):
    with pytest.raises(dptrain.DptrainError, match=f"(?s){named}") as refusal:
        read(rows, tmp_path, BY_ID, *settings)
    assert str(refusal.value).count("\n") <= 1


def test_one_odd_cell_stops_nothing(tmp_path):
    rows = SPELLED.astype(object)
    rows.loc[3, "days"], rows.loc[4, "days"], rows.loc[5, "status"] = -2, -999, "maybe"
    assert follow_ups(read(rows, tmp_path, BY_ID)) == as_expected(PEOPLE.drop([3, 4, 5]))


def test_an_input_that_repeats_the_event_is_noted(tmp_path):
    source = read(SPELLED.assign(CNSR=1 - PEOPLE.status, sex=PEOPLE.id % 2), tmp_path, BY_ID)
    assert [found.column for found in source.findings if isinstance(found, InputTellsEvent)] == ["CNSR"]


def test_an_age_at_entry_beside_days_is_an_input(tmp_path):
    rows = PEOPLE.assign(age_at_entry=PEOPLE.id % 40 + 30, days=PEOPLE.days + 100)
    assert len(read(rows, tmp_path, BY_ID).columns) == 2


def test_a_regression_label_is_read_at_its_limit_and_never_as_a_code(tmp_path):
    regression = ["dataset=table", "objective=regression", "dataset.label=days", BY_ID]
    stays = PEOPLE.id % 20
    rows = PEOPLE.assign(days=stays.astype(str).where(stays <= 14, ">14").where(stays > 0, "-999"))
    with pytest.raises(dptrain.DptrainError, match=r"dataset\.skip_unlabelled"):
        read(rows, tmp_path, objective=regression)
    side = read(rows, tmp_path, "dataset.skip_unlabelled=true", objective=regression).sides.train
    assert side.labels[side.rows, 0].tolist() == stays[stays > 0].clip(upper=14).tolist()


@pytest.mark.parametrize(
    ("rows", "settings", "named"),
    [
        (SPELLED.replace("dead", "Deceased"), ["objective.event=dead"], "objective.event"),
        (YEARS, [], START),
        (coded(cohort(1000), 1, *[0] * 15, 2), ["objective.event=1"], "objective.competing"),
    ],
    ids=["spelling", "start", "a competing event that the noise could hide"],
)
def test_such_a_stop_costs_nothing(tmp_path, rows, settings, named):
    rows.to_csv(tmp_path / "rows.csv", index=False)
    account = [f"privacy.account={tmp_path}/account.json", "privacy.total=5", "privacy.epsilon=1"]
    places = [f"dataset.path={tmp_path}/rows.csv", f"hydra.run.dir={tmp_path}/run"]
    with pytest.raises(dptrain.DptrainError, match=named):
        dptrain.run([*SURVIVAL, BY_ID, *settings, *account, *places])
    assert not list(tmp_path.rglob("ledger.jsonl")) and not (tmp_path / "account.json").exists()


def mixed_shapes(unit):
    """Events at time 0, many soon after, some at two scheduled visits, and a long tail."""
    visit = np.where(unit < 0.5, 365.25, 730.5)
    return np.select([unit < 0.1, unit < 0.3, unit < 0.8], [0, 50 * (unit - 0.1), visit], 900 * unit**3 + 300)


def competing(people):
    others = np.random.default_rng(1).geometric(1 / 1500, len(people))
    return people.assign(
        status=people.status.where(people.days <= others, 2), days=people.days.clip(upper=others)
    )


def delayed(people):
    entries = np.random.default_rng(1).integers(-500, 1000, len(people)).clip(min=0)
    return people.assign(start=entries)[people.days > entries]


@pytest.mark.parametrize("case", ["shapes", "years", "competing periods", "delayed"])
def test_the_risks_are_kaplan_and_meiers_at_any_time(tmp_path, case):
    people, settings, times = cohort(4000), [], [1, 5, 12, 200, 365, 366, 700, 731, 1500, 2200]
    if case == "shapes":
        people = cohort(4000, mixed_shapes)
    elif case == "years":
        people = cohort(4000, lambda unit: np.ceil(4 * unit))
        people, times = (
            people.assign(status=people.status * (people.days <= 6), days=people.days.clip(upper=6)),
            [0.9, 1, 1.9, 2, 3.5, 6],
        )
    rows = followed = people
    if case == "competing periods":
        followed = competing(people)
        rows, settings = by_year(followed), [START, "objective.event=1"]
    elif case == "delayed":
        rows = followed = delayed(people)
        settings = [START]
    rows.to_csv(tmp_path / "rows.csv", index=False)
    private = ["privacy.epsilon=4", "privacy.insecure_seed=0", "train.epochs=4", f"objective.times={times}"]
    dptrain.run(
        [
            *SURVIVAL,
            BY_ID,
            *settings,
            *private,
            f"dataset.path={tmp_path}/rows.csv",
            f"hydra.run.dir={tmp_path}/run",
        ]
    )

    trained = dptrain.load(tmp_path / "run")
    outcomes = Outcomes.of(followed.filter(["status", "days", "start"]).to_numpy(float))
    observed = [observed_risk(outcomes, time) for time in times]
    assert trained.predict(people[["marker"]]).mean().tolist() == pytest.approx(observed, abs=0.03)
    evaluated = trained.evaluate(tmp_path / "rows.csv")
    assert evaluated["rows"] == len(followed)
    assert evaluated[f"test_observed_risk_by_{times[-1]}"] == pytest.approx(observed[-1])
    if case == "competing periods":
        with pytest.raises(dptrain.DptrainError, match="'id'"):
            trained.evaluate(rows.drop(columns="id"))


def test_a_column_of_free_text_is_not_taken_for_ids(tmp_path):
    rows = PEOPLE.drop(columns="id").assign(patient=[f"patient {number // 4} seen" for number in range(200)])

    def asks(*settings):
        return any(
            getattr(found, "fault", None) is Fault.PEOPLE
            for found in read(rows, tmp_path, *settings).findings
        )

    assert asks() and not asks("dataset.text=patient")
