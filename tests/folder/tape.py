"""A run, recorded at the few places where noise is added.

A run on neighbouring data is then given the same noised answers. If nothing else of the data reaches the
folder, the two folders are equal. And the privacy of those answers is what the ledger says, if each exact
query moved by no more than its noise was scaled to.
"""

import math
import shutil
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import clinic
import pytest
from dp_accounting import get_epsilon_gaussian
from safetensors.torch import load_file

import dptrain
from dptrain.privacy import count, noise
from dptrain.privacy.ledger import Ledger
from dptrain.privacy.statistics import PublicFacts, Rehearsal, Statistics
from dptrain.privacy.tally import Tally
from dptrain.releases import final_releases, survey_release

EVERYONE_EACH_STEP = "train.batch_size=1000000"


@dataclass
class Query:
    kind: str
    exact: dict  # by coordinate or by name
    answer: object
    multiplier: float = 0.0  # of the mechanism that it is part of
    deviation: float = 0.0
    side: str = "training"  # that it reads


@dataclass
class Tape:
    queries: list = field(default_factory=list)
    replayed: list | None = None
    count_epsilon: float = 0.0
    side: str = "training"  # that is being read
    summary: dict | None = None

    def answer(self, query):
        query.side = self.side
        if self.replayed is not None:
            earlier = self.replayed[len(self.queries)]
            assert (query.kind, query.deviation) == (earlier.kind, earlier.deviation), (
                "another query was asked"
            )
            assert query.kind == "names" or len(query.exact) == len(earlier.exact), "another query was asked"
            query.answer = earlier.answer
        self.queries.append(query)
        return query.answer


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
    assert spent and all(spent[key] <= charged[key] * 1.001 for key in spent), "a draw is not charged"
    (counted,) = [charge for charge in charges if charge.noise == "discrete_laplace"]
    assert counted.pure_epsilon == pytest.approx(tape.count_epsilon)
    selected_under = {query.multiplier for query in tape.queries if query.kind == "names"}
    assert selected_under <= {charge.multiplier for charge in charges if charge.failure}


def assert_same_files(first, second):
    files, other_files = first[1], second[1]
    assert files.keys() == other_files.keys() and "summary.json" in files, "the list of files differs"
    for name in files:
        assert files[name] == other_files[name], f"{name} differs"


def assert_neighbours(first, second, *sides):
    """The folders are equal, and each exact query moved by at most 1, and only on the new person's sides.

    All the queries that read the person together are no less private than the summary says.
    """
    assert_same_files(first, second)
    tape, other_tape = first[0], second[0]
    precision = 0.0
    for at, (query, other) in enumerate(zip(tape.queries, other_tape.queries, strict=True)):
        assert query.kind == "names" or len(query.exact) == len(other.exact)
        keys = query.exact.keys() | other.exact.keys()
        moved = math.hypot(*(query.exact.get(key, 0) - other.exact.get(key, 0) for key in keys))
        assert moved <= (query.side in sides) + 1e-3, f"query {at}, of {query.kind}, moved by {moved}"
        if query.side in sides and query.deviation:
            precision += query.deviation**-2
    epsilon = get_epsilon_gaussian(precision**-0.5, tape.summary["delta"])
    epsilon += tape.count_epsilon if "training" in sides else 0
    assert epsilon <= tape.summary["epsilon"] * 1.001, f"the person has epsilon {epsilon}"


def side_of_the_new_row(first, second):
    return "test" if first[0].queries[0].exact == second[0].queries[0].exact else "training"


def recording(monkeypatch, tmp_path):
    """A function that makes a run under a Tape, and returns that with the folder's files."""
    tapes, selecting = [], []
    release, select, add_to = Statistics.release, Tally.select, noise.Independent.add_to
    noised_count, laplace = survey_release.noised_count, count.discrete_laplace

    def on_release(self, values, sensitivity, share):
        answer = release(self, values, sensitivity, share)
        if selecting or isinstance(self, PublicFacts):
            return answer
        exact = dict(enumerate(values / sensitivity))
        return tapes[-1].answer(Query("sum", exact, answer, self._multiplier, self.deviation(1, share)))

    def on_select(self, *votes):
        if isinstance(self.statistics, Rehearsal):
            return select(self, *votes)
        exact = select(Tally(PublicFacts(), self.weights, self.owners), *votes)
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

    def on_the_test_side(function):
        def call(*arguments):
            tapes[-1].side = "test"
            result = function(*arguments)
            tapes[-1].side = "training"
            return result

        return call

    for name in ("noised_look", "noised_metrics"):
        monkeypatch.setattr(final_releases, name, on_the_test_side(getattr(final_releases, name)))
    monkeypatch.setattr(Statistics, "release", on_release)
    monkeypatch.setattr(Tally, "select", on_select)
    monkeypatch.setattr(noise.Independent, "add_to", on_gradients)
    monkeypatch.setattr(survey_release, "noised_count", on_count)
    monkeypatch.setattr(count, "discrete_laplace", on_laplace)

    def run(overrides, replayed=None, afterwards=None, **parts):
        tapes.append(Tape(replayed=replayed and replayed.queries))
        folder = tmp_path / "run"
        words = [*clinic.FOLDER, EVERYONE_EACH_STEP, *overrides, f"hydra.run.dir={folder}"]
        tapes[-1].summary = dptrain.run(words, **parts)
        dates = {path.stat().st_mtime for path in (folder, *folder.rglob("*"))}
        assert len(dates) == 1, "the files' dates differ"
        if afterwards:
            afterwards(folder)
        files = {
            str(path.relative_to(folder)): contents(path) for path in folder.rglob("*") if path.is_file()
        }
        if replayed is None:
            assert_all_is_charged(tapes[-1], Ledger(folder / "ledger.jsonl").charges)
        shutil.rmtree(folder)
        return tapes[-1], files

    return run
