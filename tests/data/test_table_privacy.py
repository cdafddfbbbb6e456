"""The saved encoding is a function of noised releases, each within its stated sensitivity."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
import torch
from own_data import dense, encoded, read, settings, statistics, unsurveyed, write

from dptrain.data.estimates import categories, scales
from dptrain.errors import DptrainError
from dptrain.findings.about_cells import UnscaledColumns
from dptrain.privacy.tally import Tally

HEADER = ["person", "income", "seen", "town", "y"]


def rows(count=400):
    random = np.random.default_rng(0)
    return [
        [
            f"p{i // 2}",
            round(random.lognormal(10, 1)) * (i % 3 > 0),
            f"2024-03-{1 + i % 28:02}",
            "abc"[i % 3],
            i % 7,
        ]
        for i in range(count)
    ]


class Tape:
    """Records queries. Given another tape, it answers as that one did, whatever the data."""

    def __init__(self, replay=None):
        self.real, self.replay, self.calls = statistics(2.0), replay, []
        self.deviation, self.failure = self.real.deviation, self.real.failure

    def release(self, values, sensitivity, share):
        answer = self.real.release(values, sensitivity, share)
        if self.replay:
            answer = self.replay.calls[len(self.calls)][3]
        self.calls.append((values.copy(), sensitivity, share, answer))
        return answer


NEIGHBOURS = {
    "an outlier": (None, [["new", 1e17, "1901-01-01", "rare", -1e9]]),
    "an ordinary row": (None, [["new", 22000, "2024-03-05", "a", 3]]),
    "a zero and a gap": (None, [["new", 0, "", "", 0]]),
    "a person with equal rows": ("person", [["new", 22000, "2024-03-05", "a", 3]] * 50),
    "a person with varied rows": ("person", [["new", 10**i, "2024-03-05", f"t{i}", i] for i in range(12)]),
}


@pytest.mark.parametrize("name", NEIGHBOURS)
def test_one_unit_moves_each_release_within_its_sensitivity_and_nothing_else(name, tmp_path):
    user, added = NEIGHBOURS[name]
    keys = {"label": "y", "objective": "regression", "user": user or "row", "test_share": 0, "size": 5000}
    first, encodings = Tape(), []
    second = Tape(first)
    keys |= {"categories": {"town": ["a", "b"]}, "drop": None if user else "person"}  # names are tested below
    answers = None
    for tape, table in ((first, rows()), (second, added + rows())):
        found = unsurveyed(settings("table", write(tmp_path / "a.csv", [HEADER, *table]), **keys))
        answers = answers or found.answers(statistics(0.01)) | {"size": 5000}
        encodings.append(found.under(answers).fit(tape))
    assert encodings[0] == encodings[1]
    moves = [np.linalg.norm(a[0] - b[0]) / a[1] for a, b in zip(first.calls, second.calls, strict=True)]
    assert 0.2 < max(moves) <= 1 + 1e-9
    assert sum(call[2] for call in first.calls) == pytest.approx(1)


def test_no_value_of_one_row_is_saved(tmp_path):
    table = [HEADER, ["Zebedee", 987654321, "1911-11-11", "Quixote", 1], *rows()]
    source = read(
        settings("table", write(tmp_path / "a.csv", table), label="y", user="row", test_share=0, bins=32)
    )
    encoding = source.fit(statistics(2.0))
    saved = json.dumps(dataclasses.asdict(encoding)).lower()
    assert "zebedee" not in saved and "quixote" not in saved
    columns = {column["name"]: column for column in encoding.table.columns}
    assert max(columns["income"]["edges"]) < 1e7 and min(columns["seen"]["edges"]) > 40000
    assert encoding != source.fit(statistics(2.0, seed=1))


def test_common_categories_are_named_and_one_persons_or_the_test_rows_are_not(tmp_path):
    own = [["Zebedee", 1, "2024-03-01", "Quixote", 1]] * 500
    test = write(tmp_path / "b.csv", [HEADER, *([f"t{i}", 1, "2024-03-01", "Sancho", 1] for i in range(500))])
    path = write(tmp_path / "a.csv", [HEADER, *own, *rows(1200)])
    source = read(settings("table", path, label="y", user="person", test_path=test))
    columns = {column["name"]: column for column in source.fit(statistics(2.0)).table.columns}
    assert columns["town"]["names"] == ["a", "b", "c"]


def test_a_name_that_one_person_alone_has_is_never_selected():
    digests, users = np.array([7] * 300 + [9] * 300 + [0] * 300, np.uint64), np.arange(900)
    users[300:] = np.append([300] * 300, 301 + np.arange(300))
    for seed in range(20):
        tally = Tally.of(statistics(10.0, seed), 900, users)
        assert categories.common_names(digests, {7: "common", 9: "own"}, tally, True) == ["common"]


SHAPES = {
    "centred": lambda random, n: random.normal(0, 1e-5, n),
    "skewed": lambda random, n: random.lognormal(10, 1, n),
    "narrow and far from zero": lambda random, n: random.normal(-1.7e9, 30, n),
    "mostly zero": lambda random, n: random.lognormal(8, 0.5, n) * (random.random(n) < 0.1),
    "years": lambda random, n: random.integers(2015, 2025, n) * 1.0,
    "mostly missing": lambda random, n: np.where(random.random(n) < 0.7, np.nan, random.normal(170, 10, n)),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_scales_fit_awkward_columns(shape):
    values = SHAPES[shape](np.random.default_rng(0), 10_000)
    centre, scale = scales.estimate(values, np.ones(10_000), statistics(20.0), 1.0).centre_and_scale()
    assert abs(centre - np.nanmean(values)) < 0.4 * np.nanstd(values)
    assert 0.5 < scale / np.nanstd(values) < 2


def test_a_table_too_small_for_its_budget_still_gives_bounded_inputs(tmp_path):
    source = read(
        settings(
            "table", write(tmp_path / "a.csv", [HEADER, *rows(30)]), label="y", classes=["7"], user="row"
        )
    )
    encoding = source.fit(statistics(100.0))
    train, _ = source.encode(encoding)
    assert dense(train.inputs).abs().max() <= 3
    assert [type(finding) for finding in source.findings_under(encoding)] == [UnscaledColumns]


def test_noise_alone_gives_a_regression_target_no_scale(tmp_path):
    path = write(tmp_path / "a.csv", [HEADER, *rows(400)])
    source = read(settings("table", path, "regression", label="y", user="person", drop=["seen", "town"]))
    for seed in range(100):
        with pytest.raises(DptrainError, match="the scale of the target"):
            source.fit(statistics(1e5, seed))
    assert source.fit(statistics(10.0)).target_shift[0] == pytest.approx(3, abs=1.5)


def test_declared_columns_cost_nothing(tmp_path):
    config = settings(
        "table",
        write(tmp_path / "a.csv", [HEADER, *rows()]),
        "regression",
        label="y",
        user="row",
        drop="person",
        test_share=0,
        bounds={"income": [0, 1000], "seen": ["2024-03-01", "2024-03-05"], "y": [0, 8]},
        categories={"town": ["A", "b"]},
    )
    source = read(config)
    assert not source.needs_statistics
    encoding = source.fit(None)
    train, _ = source.encode(encoding)
    assert (encoding.target_shift, encoding.target_scale) == ([4], [2])
    assert dense(train.inputs)[:3, :2].tolist() == [[-2, -2], [2, -1], [2, 0]]
    assert train.targets[:3, 0].tolist() == [-2, -1.5, -1]
    assert len(dense(train.inputs)[:3, 2:].unique(dim=0)) == 3


def test_a_person_is_on_one_side(tmp_path):
    path = write(tmp_path / "a.csv", [HEADER, *rows()])
    config = settings("table", path, label="y", user="person")
    sides = read(config).sides
    assert not set(sides.train.rows // 2) & set(sides.test.rows // 2)
    assert torch.bincount(encoded(config)[1].users).tolist() == [2] * sides.units
    other = write(tmp_path / "b.csv", [HEADER, ["q", *rows()[0][1:]], ["P7 ", *rows()[0][1:]]])
    with pytest.raises(DptrainError, match=r"b\.csv, line 3: this person"):
        read(settings("table", path, label="y", user="person", test_path=other))


def test_multilabel_columns(tmp_path):
    path = write(tmp_path / "a.csv", ["x,a,b", "3,yes,0", "2,No,1.0"])
    encoding, train, _ = encoded(settings("table", path, "multilabel", label=["b", "a"], test_share=0))
    assert encoding.outputs == ["b", "a"] and train.targets.tolist() == [[0, 1], [1, 0]]
    with pytest.raises(DptrainError, match=r"line 2.*'3'.* 0 or 1"):
        read(settings("table", path, "multilabel", label=["x", "a"], test_share=0))


def test_no_other_column_settles_a_spelling_that_one_row_could_overturn(tmp_path):
    frame = pd.DataFrame(
        {"a": np.arange(40) + 0.5, "b": [f"1,{100 + i}" for i in range(40)], "y": [0, 1] * 20}
    )
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    for name in ("a.parquet", "a.xlsx"):
        with pytest.raises(DptrainError, match=r"dataset\.decimal"):
            read(settings("table", tmp_path / name, label="y"))
    for decimal, first in (("comma", 1.1), ("point", 1100)):
        source = read(settings("table", tmp_path / "a.parquet", label="y", decimal=decimal))
        assert [column[0] for column in source.sides.train.inputs] == [0.5, first]


@pytest.mark.parametrize("separator", [",", ", ", ";"])
def test_a_stray_quote_cannot_swallow_other_rows(tmp_path, separator):
    table = rows(40)
    table[5][3], table[30][3] = '"a', 'b 5"'
    path = write(tmp_path / "a.csv", [HEADER, *table], separator)
    with pytest.raises(DptrainError, match=r"lines 7 to 32 .*\n.*dataset\.multiline"):
        read(settings("table", path, label="y"))
    assert (
        read(settings("table", path, "regression", label="y", user="row", test_share=0, multiline=True)).units
        == 15
    )


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("prose", ['"one\ntwo"', '"Dear all, hello\nand, now, goodbye\n\nYours, A"'])
def test_prose_over_several_lines_is_one_cell(tmp_path, prose, order):
    table = [row[::order] for row in (["y", "text"], *([i % 2, prose] for i in range(8)))]
    assert read(settings("text", write(tmp_path / "a.csv", table), label="y", test_share=0)).units == 8
