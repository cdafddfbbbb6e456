"""Classes that are selected with noise: their spelling, well-known pairs, and those that are missed."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from support import assert_refused, config_of

import dptrain
from dptrain.data.found_classes import FoundClasses
from dptrain.data.labels import Labels, declared_classes
from dptrain.data.outputs import row_targets
from dptrain.data.structure import Spec
from dptrain.data.survey import CLASSES
from dptrain.findings import Objection
from dptrain.objectives import build_objective
from dptrain.privacy.randomness import Keystream, new_key
from dptrain.privacy.statistics import Statistics
from dptrain.privacy.tally import Tally
from dptrain.reports.wording import about_check, words

CLASSIFICATION = build_objective({"kind": "classification"})
SHORT = ["privacy.epsilon=1", "train.steps=1", "objective.calibration_share=0"]


def column(counts, users=None):
    """A table's labels, with that many rows of each spelling."""
    codes = np.repeat(np.arange(len(counts)), list(counts.values()))
    return Labels("the labels", lambda row: f"row {row}", [(list(counts), codes)], users=users)


def items(counts, **fields):
    """A Dataset's labels, with that many items of each number."""
    numbers = np.repeat(list(counts), list(counts.values()))
    return Labels("the Dataset", str, numbers=list(numbers[:, None]), numbers_are_positions=True, **fields)


def selected(labels):
    """A class needs about 110 units here, and a spelling about 380."""
    statistics = Statistics(20, Keystream(new_key(None), "test"), failure=1e-6)
    tally = Tally.of(statistics, len(labels.as_classes()[1]), labels.users)
    return CLASSIFICATION.select_classes(labels, tally)["names"]


def objections(labels, outputs, objective=CLASSIFICATION):
    findings = row_targets(objective, labels, outputs, {CLASSES: {"names": outputs}}).findings
    return [finding for finding in findings if isinstance(finding, Objection)]


def advice_in(message):
    """The setting that the message advises, as a shell would hand it over."""
    (setting,) = shlex.split(re.search(r"as in (.*?)(\.$|\. The attempt|; a quantity)", message)[1])
    return setting


@pytest.mark.parametrize(
    "counts",
    [
        {"Ill": 250, "Well": 900},  # the first is too rare for its own spelling, and takes the usual style
        {"ILL": 250, "WELL": 900},
        {"ill": 250, "well": 900},
        {"Not seen": 250, "Seen at home": 900},
        {"Not Seen": 250, "Seen At Home": 900},
        {"McDonald": 800, "pT1a": 800, "UPPER": 800},
    ],
    ids="-".join,
)
def test_classes_keep_their_spelling(counts):
    for _ in range(10):
        assert selected(column(counts)) == list(counts)


def test_the_commonest_spelling_wins():
    assert selected(column({"ILL": 700, "Ill": 1400, "Well": 900, "well.": 30})) == ["Ill", "Well"]


@pytest.mark.parametrize("rows", [1, 5000])
def test_one_persons_spelling_or_class_is_never_selected(rows):
    counts = {"Ill": 300, "Well": 900, "iLL": rows, "Ann Smith": rows}
    users = np.arange(sum(counts.values())).clip(max=1200)
    for _ in range(10):
        assert selected(column(counts, users)) == ["Ill", "Well"]


@pytest.mark.parametrize(
    ("common", "rare", "pair"),
    [
        ("0", "1", ["0", "1"]),
        ("1", "0", ["0", "1"]),
        ("No", "yES", ["No", "Yes"]),
        ("TRUE", "FALSE", ["FALSE", "TRUE"]),
        ("negative", "positive", ["negative", "positive"]),
        ("alive", "dead", ["alive", "dead"]),
        ("not low", "low", ["low", "not low"]),
        ("<=50k", ">50k", ["<=50k", ">50k"]),
        ("home", "ward", []),
    ],
)
def test_a_well_known_pair_comes_whole(common, rare, pair):
    assert selected(column({common: 2000, rare: 2})) == pair


def test_a_datasets_0_and_1_come_whole():
    assert selected(items({0: 2000, 1: 2})) == selected(items({0: 2, 1: 2000})) == ["0", "1"]


def test_a_missed_class_of_ten_units_is_an_objection_and_fewer_are_a_slip():
    common, outputs = {"Well": 1500, "Ill": 1500}, ["Ill", "Well"]
    assert not objections(column(common | {"Died": 9}), outputs)
    one_person = np.arange(3050).clip(max=3000)
    assert not objections(column(common | {"Died": 50}, one_person), outputs)
    (objection,) = objections(column(common | {"died": 3, "Died": 7, "Ann Smith": 1}), outputs)
    assert objection.name == "Died" and advice_in(words(objection)) == "dataset.classes=[Died,Ill,Well]"


def test_a_label_that_is_no_class_is_not_advised_as_one():
    assert not objections(column({"0": 1500, "1": 1500, "-": 12}), ["0", "1"])
    assert not objections(items({0: 1500, 1: 1500, 0.5: 12}), ["0", "1"])


def test_a_missed_class_of_tokens_is_an_objection_too():
    labels = items({0: 1500, 1: 1500, 4: 10}, kept=Spec("target", "1", [1], "int64"))
    (objection,) = objections(labels, ["0", "1"], build_objective({"kind": "tokens"}))
    assert advice_in(words(objection)) == "dataset.classes=5"


@pytest.mark.parametrize(
    "labels",
    [
        column(dict.fromkeys(["Type 2", "a,b", "[x]", "=1", "{k: v}", "é", "<=50K"], 20)),
        column(dict.fromkeys(["it's", 'say "a"', "$5", "a\\b", "end\\", "wow!"], 20)),
        column(dict.fromkeys(["null", "true", "007", "2.50", "1e3", "1_0", "inf"], 20)),
        column({f"c{number}": 20 for number in range(40)}),
        column({str(number): 20 for number in range(40)}),
        column({"a": 8, "b": 8, "c": 1}),
        items({0: 20, 1: 20, 3: 20}),
        items({-1: 20, 1: 20}),
        items({0: 20, 1: 20, 2: 20}, class_names=["dog", "cat", "ant"]),
    ],
)
def test_the_advice_is_read_back_as_classes_that_the_rows_fit(labels):
    (setting,) = shlex.split(about_check.declared_classes(FoundClasses(labels).declaration()))
    declared = config_of("dataset=table", "dataset.path=a.csv", setting).dataset.classes
    outputs = declared_classes(declared)
    targets = CLASSIFICATION.targets(replace(labels, declared=declared), outputs)
    spellings, codes = labels.as_classes()
    common = np.bincount(codes)[codes] > 1
    assert [outputs[target] for target in targets[common]] == [spellings[code] for code in codes[common]]


def test_a_run_stops_for_a_missed_class_and_goes_ahead_with_the_advice(cli):
    outcomes = ["Went home"] * 1500 + ["ICU, stable"] * 1500 + ["Died"] * 15 + ["Ann Smith"]
    Path("rows.csv").write_text("x,y\n" + "".join(f'{at % 97},"{y}"\n' for at, y in enumerate(outcomes)))
    table = ["dataset=table", "dataset.path=rows.csv", "dataset.label=y", "dataset.user=row", *SHORT]
    stopped = cli(*table, "hydra.run.dir=first")
    assert stopped.status != 0 and "'Died'" in stopped.err and "Traceback" not in stopped.err
    assert not Path("first/model.safetensors").exists()

    assert cli(*table, advice_in(stopped.err), "hydra.run.dir=run").status == 0
    assert dptrain.load("run").encoding.outputs == ["Died", "ICU, stable", "Went home"]
    saved = [file for run in ("first", "run") for file in Path(run).rglob("*") if file.is_file()]
    assert not [file for file in saved if b"ann smith" in file.read_bytes().lower()]
    assert_refused(cli(*table, "dataset.classes=[Died,Lived]"), "is not one of the classes")


def test_so_does_one_with_too_few_units_for_any_class(tmp_path):
    rows = [(torch.randn(2), [0, 1, 3][at % 3]) for at in range(36)]
    with pytest.raises(dptrain.DptrainError, match="too few training units") as stopped:
        dptrain.run([*SHORT, f"hydra.run.dir={tmp_path}/first"], dataset=rows)
    dptrain.run([*SHORT, advice_in(str(stopped.value)), f"hydra.run.dir={tmp_path}/run"], dataset=rows)
    assert dptrain.load(tmp_path / "run").encoding.outputs == ["0", "1", "2", "3"]
