"""Every number in a folder comes from a charged release or a public setting.

A run is recorded at the few places where noise is added. A run on neighbouring data is then given the same
noised answers. If nothing else of the data reaches the folder, the two folders are equal. And the privacy of
those answers is what the ledger says, if each exact query moved by no more than its noise was scaled to.
"""

import math
import shutil
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import clinic
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import dptrain
from dptrain.data.tabular import cellwise, schema
from dptrain.objectives import selection, supervised
from dptrain.privacy import count, noise
from dptrain.privacy.ledger import Ledger
from dptrain.privacy.statistics import Statistics
from dptrain.privacy.tally import Tally
from dptrain.training import surveying

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # on the odd rows
EVERYONE_EACH_STEP = "train.batch_size=1000000"


@dataclass
class Query:
    kind: str
    exact: dict  # by coordinate or by name
    answer: object
    multiplier: float = 0.0  # of the mechanism that it is part of
    deviation: float = 0.0


@dataclass
class Tape:
    queries: list = field(default_factory=list)
    replayed: list | None = None
    count_epsilon: float = 0.0

    def answer(self, query):
        if self.replayed is not None:
            earlier = self.replayed[len(self.queries)]
            assert (query.kind, query.deviation) == (earlier.kind, earlier.deviation), (
                "another query was asked"
            )
            query.answer = earlier.answer
        self.queries.append(query)
        return query.answer


class Exact(Tally):
    def threshold(self, most):
        return 0


class NoNoise(Statistics):
    def release(self, values, sensitivity, share):
        return values


@pytest.fixture
def taped(monkeypatch, tmp_path):
    """Runs the command's work under a Tape, and returns that with the folder's files."""
    tapes, selecting = [], []
    release, select, add_to = Statistics.release, Tally.select, noise.Independent.add_to
    noised_count, laplace = surveying.noised_count, count.discrete_laplace

    def on_release(self, values, sensitivity, share):
        answer = release(self, values, sensitivity, share)
        if selecting:
            return answer
        exact = dict(enumerate(values / sensitivity))
        return tapes[-1].answer(Query("sum", exact, answer, self._multiplier, self.deviation(1, share)))

    def on_select(self, *votes):
        exact = select(Exact(NoNoise(0, None), self.weights, self.owners), *votes)
        selecting.append(True)
        answer = select(self, *votes)
        selecting.clear()
        return tapes[-1].answer(Query("names", exact, answer, self.statistics._multiplier, self.deviation))

    def on_gradients(self, total, scale):
        exact = dict(enumerate(total.tolist()))  # the clip bound is 1
        add_to(self, total, scale)
        total.copy_(tapes[-1].answer(Query("gradient", exact, total.clone(), float(scale), float(scale))))

    def on_count(units, epsilon, stream):
        return tapes[-1].answer(Query("count", {0: units}, noised_count(units, epsilon, stream)))

    def on_laplace(epsilon, stream):
        tapes[-1].count_epsilon += epsilon
        return laplace(epsilon, stream)

    monkeypatch.setattr(Statistics, "release", on_release)
    monkeypatch.setattr(Tally, "select", on_select)
    monkeypatch.setattr(noise.Independent, "add_to", on_gradients)
    monkeypatch.setattr(surveying, "noised_count", on_count)
    monkeypatch.setattr(count, "discrete_laplace", on_laplace)

    def run(overrides, replayed=None, **parts):
        tapes.append(Tape(replayed=replayed and replayed.queries))
        folder = tmp_path / "run"
        dptrain.run([*overrides, *clinic.FOLDER, EVERYONE_EACH_STEP, f"hydra.run.dir={folder}"], **parts)
        files = {path.name: contents(path) for path in folder.rglob("*")}
        if replayed is None:
            assert_all_is_charged(tapes[-1], Ledger(folder / "ledger.jsonl").charges)
        shutil.rmtree(folder)
        return tapes[-1], files

    return run


def contents(path):
    if path.suffix == ".safetensors":
        return {name: tensor.tolist() for name, tensor in load_file(path).items()}
    return path.read_bytes()


def assert_all_is_charged(tape, charges):
    """The noise that was drawn is no less than the ledger says."""
    steps = Counter(round(query.multiplier, 4) for query in tape.queries if query.kind == "gradient")
    spent, charged = defaultdict(float), defaultdict(float)
    for query in tape.queries:
        if query.kind in ("sum", "names"):
            spent[round(query.multiplier, 4)] += query.deviation**-2
    for multiplier, number in steps.items():
        spent[multiplier] += number / multiplier**2
    for charge in charges:
        if charge.noise == "gaussian":
            charged[round(charge.multiplier, 4)] += charge.count / charge.multiplier**2
    assert spent and all(spent[key] <= charged[key] * 1.001 for key in spent)
    (counted,) = [charge for charge in charges if charge.noise == "discrete_laplace"]
    assert counted.pure_epsilon == pytest.approx(tape.count_epsilon)
    selected_under = {query.multiplier for query in tape.queries if query.kind == "names"}
    assert selected_under <= {charge.multiplier for charge in charges if charge.failure}


def assert_neighbours(first, second, side):
    """Each exact query moved by at most 1, only on the new person's side, and the folders are equal."""
    (tape, files), (other_tape, other_files) = first, second
    assert files.keys() == other_files.keys() and "summary.json" in files
    for name in files:
        assert files[name] == other_files[name], f"{name} differs"
    of_the_test_side = tape.queries[-1].multiplier
    for at, (query, other) in enumerate(zip(tape.queries, other_tape.queries, strict=True)):
        assert query.kind == "names" or len(query.exact) == len(other.exact)
        keys = query.exact.keys() | other.exact.keys()
        moved = math.hypot(*(query.exact.get(key, 0) - other.exact.get(key, 0) for key in keys))
        reads_the_person = (side == "test") == (query.multiplier == of_the_test_side)
        assert moved <= reads_the_person + 1e-3, f"query {at}, of {query.kind}, moved by {moved}"


ODD_PEOPLE = {
    "a rare label": [{"outcome": "Kuru"}],
    "a stray text": [{"age": "ask Dr Okafor", "ward": "Zanzibar", "dose": "3 pints", "note": "Zanzibar"}],
    "a huge value": [{"age": "9e18", "cost": "7e15"}],
    "another date style": [{"seen": "12/31/2021", "age": "41,5".join('""')}],
    "a thousand rows": [
        {"age": 20 + row % 70, "ward": "Attic", "outcome": f"rare {row % 3}" if row % 2 else "Ill"}
        for row in range(1000)
    ],
}
ODD_ITEMS = {
    "a rare label": [{"label": 7}],
    "a label that is no class": [{"label": 0.5}],
    "a huge value": [{"x": np.float32([1e30, 0, 0, 0])}],
    "a thousand rows": [{"x": np.float32([row, 0, 0, 0]), "label": row % 4} for row in range(1000)],
}
ALL_AT_ONCE = {"all of these": [row for rows in ODD_PEOPLE.values() for row in rows]}
ALL_ITEMS_AT_ONCE = {"all of these": [row for rows in ODD_ITEMS.values() for row in rows]}


def check(run, oddities):
    """`run(extra, replayed)` is tried with each odd person, on each side."""
    first = run([], None)
    for rows in oddities.values():
        for side in ("training", "test"):
            assert_neighbours(first, run([row | {"id": clinic.id_on(side)} for row in rows], first[0]), side)


@pytest.mark.parametrize(
    ("written", "oddities"),
    [
        (clinic.table, ODD_PEOPLE),
        (clinic.regression, {"all": [*ALL_AT_ONCE["all of these"], {"cost": "a lot"}]}),
        (clinic.texts, ALL_AT_ONCE),
        (clinic.language, {"long and rare": [{"note": "Kuru " * 40}, {"ward": "Zanzibar", "note": "é"}]}),
        (clinic.json_table, {"a key of their own": [{"hiv_status": "positive"}, {"outcome": "Kuru"}]}),
        (clinic.arrays, ALL_ITEMS_AT_ONCE),
        (clinic.images, {"a rare label": [{"label": "tumour"}, *[{"label": "dark"}] * 20]}),
    ],
    ids=["table", "regression", "text", "language", "json", "arrays", "images"],
)
def test_one_more_person_changes_nothing_but_the_charged_releases(taped, tmp_path, written, oddities):
    def run(extra, replayed):
        shutil.rmtree(tmp_path / "scans", ignore_errors=True)
        return taped(written(tmp_path, extra), replayed)

    check(run, oddities)


class Pooled(nn.Module):
    """Takes any length. In eval mode it lets the rows of a batch mix, and remembers the largest input."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.head = nn.Linear(1, 2)
        self.register_buffer("largest", torch.zeros(()))

    def forward(self, x):
        if not self.training:
            self.largest.copy_(self.largest.maximum(x.max()))
            x = x / self.largest.clamp(min=1)
        return self.head(x.mean(1, keepdim=True))


def test_one_more_person_in_a_dataset_of_any_length_under_a_model_that_remembers(taped):
    def run(extra, replayed):
        return taped(["dataset.user=id"], replayed, model=Pooled(), dataset=clinic.items(extra))

    check(
        run, {"all of these": [{"x": np.float32([5, 5, 5, 5, 5, 5, 5])}, *ALL_ITEMS_AT_ONCE["all of these"]]}
    )


class Found(list):
    """Numbers its classes by the names that its rows have, as torchvision's ImageFolder does."""

    ordered = sorted

    def __init__(self, rows):
        self.classes = self.ordered(dict.fromkeys(name for _, name in rows))
        super().__init__((x, self.classes.index(name)) for x, name in rows)


class FoundInOrder(Found):
    ordered = list


def part_of_found(rows):
    return torch.utils.data.Subset(Found(rows), range(len(rows)))


@pytest.mark.parametrize(
    ("dataset", "odd", "overrides"),
    [
        (Found, "ant", []),
        (Found, "ant", ["dataset.classes=[cat,dog]"]),
        (part_of_found, "ant", []),
        (FoundInOrder, "dog", []),
        (list, None, []),
    ],
    ids=["selected", "declared", "a Subset", "in the order of the rows", "no label in item 0"],
)
def test_one_odd_label_of_a_dataset_changes_how_no_other_is_read(taped, dataset, odd, overrides):
    rows = sorted(
        ((row["x"], ("cat", "dog")[row["label"]]) for row in clinic.items()), key=lambda row: row[1]
    )
    first = taped(overrides, dataset=dataset(rows))
    second = taped(overrides, first[0], dataset=dataset([(np.ones(4, np.float32), odd), *rows]))
    assert_neighbours(first, second, side_of_the_new_row(first, second))


def side_of_the_new_row(first, second):
    return "test" if first[0].queries[0].exact == second[0].queries[0].exact else "training"


def test_without_ids_one_more_row_moves_no_other_across_the_split(taped, tmp_path):
    def run(extra, replayed):
        overrides = [
            word
            for word in clinic.table(tmp_path, extra)
            if not word.startswith(("dataset.user", "dataset.drop"))
        ]
        return taped([*overrides, "dataset.drop=[id,note,cost]"], replayed)

    first = run([], None)
    second = run([{"age": "ask Dr Okafor", "seen": "12/31/2021", "dose": "3 pints"}], first[0])
    assert_neighbours(first, second, side_of_the_new_row(first, second))


def exact_count(monkeypatch):
    monkeypatch.setattr(
        surveying.Surveyor,
        "size",
        lambda self, size=surveying.Surveyor.size: size(self) * 0 + self._source.units,
    )


def exact_metric(monkeypatch):
    evaluate = supervised.SupervisedProblem.evaluate
    monkeypatch.setattr(
        supervised.SupervisedProblem,
        "evaluate",
        lambda self, final: evaluate(self, final) | self._measure(self._test, None, "exact", False),
    )


def exact_classes(monkeypatch):
    select = selection.select_classes

    def with_all(labels, tally):
        names, codes = labels.texts[0]
        return select(labels, tally) | {"names": sorted({names[code].lower() for code in codes})}

    monkeypatch.setattr(selection, "select_classes", with_all)


def exact_maximum(monkeypatch):
    describe = schema.InputColumn.describe
    monkeypatch.setattr(
        schema.InputColumn,
        "describe",
        lambda self, values, *rest: describe(self, values, *rest) | {"largest": float(np.nanmax(values))},
    )


def one_cell_decides_the_spelling(monkeypatch):
    def by_any_cell(self, kind):
        return int(
            not any(self._column_votes(at, kind)[0] for at in self.kinds if self.kinds[at] == kind)
        ), True

    monkeypatch.setattr(cellwise.CellwiseValues, "_given_spelling", by_any_cell)


def rows_for_people(monkeypatch):
    of = Tally.of
    monkeypatch.setattr(
        Tally,
        "of",
        lambda statistics, rows, users: replace(of(statistics, rows, users), weights=np.ones(rows)),
    )


@pytest.mark.parametrize(
    ("plant", "oddity", "side"),
    [
        (exact_count, "a huge value", "training"),
        (exact_metric, "a huge value", "test"),
        (exact_classes, "a rare label", "training"),
        (exact_maximum, "a huge value", "training"),
        (one_cell_decides_the_spelling, "another date style", "test"),
        (rows_for_people, "a thousand rows", "test"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_planted_exact_value_is_found(taped, tmp_path, monkeypatch, plant, oddity, side):
    plant(monkeypatch)
    first = taped(clinic.table(tmp_path))
    extra = [row | {"id": clinic.id_on(side)} for row in ODD_PEOPLE[oddity]]
    with pytest.raises(
        (AssertionError, RuntimeError), match=r"differs|moved by|another query|size of tensor"
    ):
        assert_neighbours(first, taped(clinic.table(tmp_path, extra), first[0]), side)


def test_an_uncharged_release_is_found(taped, tmp_path, monkeypatch):
    monkeypatch.setattr(
        Ledger,
        "_record",
        lambda self, steps, charges, more, record=Ledger._record: record(
            self, steps, [c for c in charges if c.side != "test"], more
        ),
    )
    with pytest.raises(AssertionError, match="charged"):
        taped(clinic.table(tmp_path))
