"""Ways in which one person has shown in a folder, each tried on neighbouring data and with its fix undone."""

import random
import shutil
from types import SimpleNamespace

import clinic
import numpy as np
import pandas
import pytest
import torch
from support import assert_refused
from tape import assert_neighbours, assert_same_files, side_of_the_new_row
from torch import nn
from torch.utils.data import TensorDataset, random_split

import dptrain
from dptrain.data import split as units
from dptrain.data import survey
from dptrain.data.items import prepadded, subsets, unpadding
from dptrain.data.records import surveyed
from dptrain.formats import parquet_folder
from dptrain.gradients.chunks import Chunks
from dptrain.privacy.ledger import Ledger
from dptrain.reports import facts
from dptrain.runs import folder as run_folder
from dptrain.training import loop, recorder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # on the odd rows
FOUND = r"differs|moved by|another query|has epsilon|dates differ"


def pairs(extra=()):
    return [*extra, *((row["x"], row["label"]) for row in clinic.items())]


def test_an_export_shows_neither_the_count_nor_a_rare_class(taped, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(
        "dptrain.inference.export.bundle._add_onnx_file", lambda *arguments: "it is slow to make"
    )

    def export(run):
        assert cli("export", run, "-o", "shared").status == 0
        shutil.move("shared", run / "shared")

    first = taped(clinic.table(tmp_path), afterwards=export)
    rare = [{"id": clinic.id_on("training"), "outcome": "Kuru"}]
    assert "shared/summary.json" in first[1]
    assert_neighbours(first, taped(clinic.table(tmp_path, rare), first[0], export), "training")


def test_repeated_people_stop_a_run_before_it_asks_anything(cli, tmp_path):
    rows = [
        {"patient": f"{name} Okafor", "pulse": 60 + row, "outcome": row % 2}
        for name in ("Ada", "Ben", "Chi", "Dee", "Eze", "Femi")
        for row in range(30)
    ]
    pandas.DataFrame(rows).to_csv("icu.csv", index=False)
    result = cli("dataset=table", "dataset.path=icu.csv", "dataset.label=outcome", "hydra.run.dir=run")
    assert_refused(result, "dataset.user=patient", "dataset.user=row")
    assert not (tmp_path / "run").exists()


def test_lab_values_places_and_jobs_are_not_taken_for_people(taped, tmp_path):
    def run(extra, replayed):
        dice = np.random.default_rng(0)
        columns = {
            "troponin": dice.integers(1, 150, 600),
            "commune": [f"Saint-{number}" for number in dice.integers(0, 130, 600)],
            "job_title": [f"Clerk grade {number}" for number in dice.integers(0, 130, 600)],
            "outcome": dice.integers(0, 2, 600),
        }
        pandas.concat([pandas.DataFrame(columns), *extra]).to_csv(tmp_path / "a.csv", index=False)
        return taped(["dataset=table", f"dataset.path={tmp_path}/a.csv", "dataset.label=outcome"], replayed)

    first = run([], None)
    mayor = pandas.DataFrame([{"troponin": 9000, "commune": "Tiny", "job_title": "Mayor", "outcome": 1}])
    second = run([mayor], first[0])
    assert_neighbours(first, second, side_of_the_new_row(first, second))


def split_by_position(extra):
    x, y = zip(*pairs(extra), strict=True)
    whole = TensorDataset(torch.tensor(np.stack(x)), torch.tensor(y))
    return random_split(whole, [0.8, 0.2], torch.Generator().manual_seed(0))


def test_a_split_by_position_is_refused_and_the_whole_dataset_is_not(taped, tmp_path, monkeypatch):
    one_more = [(np.ones(4, np.float32), 1)]
    with pytest.raises(dptrain.DptrainError, match="Give the whole Dataset"):
        taped([], dataset=split_by_position([]))
    assert not (tmp_path / "run").exists()
    first = taped([], dataset=pairs())
    second = taped([], first[0], dataset=pairs(one_more))
    assert_neighbours(first, second, side_of_the_new_row(first, second))

    monkeypatch.setattr(subsets, "object_to_a_split_by_position", lambda *arguments: None)
    first = taped([], dataset=split_by_position([]))
    with pytest.raises(AssertionError, match=FOUND):
        assert_neighbours(first, taped([], first[0], dataset=split_by_position(one_more)), "training", "test")


@pytest.mark.parametrize("fixed", [True, False])
def test_a_row_in_both_files_has_the_stated_epsilon(taped, tmp_path, monkeypatch, fixed):
    def run(extra, replayed):
        rows = [row | {"id": number} for number, row in enumerate(clinic.visits())]
        extra = [rows[0] | row for row in extra]
        clinic.write_table(tmp_path / "a.csv", rows[:400] + extra)
        clinic.write_table(tmp_path / "b.csv", rows[310:510] + extra)  # 45% of it is training rows
        files = [f"dataset.path={tmp_path}/a.csv", f"dataset.test_path={tmp_path}/b.csv"]
        return taped(["dataset=table", *files, "dataset.label=outcome", "dataset.drop=[id,note]"], replayed)

    if not fixed:
        monkeypatch.setattr(surveyed, "test_side", lambda *arguments, has_ids: survey.TestSide(0.0))
    first = run([], None)
    second = run([{"id": 9999, "age": 104}], first[0])
    if fixed:
        assert_neighbours(first, second, "training", "test")
        assert b"two parts as they were given" in first[1]["privacy.md"]
    else:
        with pytest.raises(AssertionError, match="has epsilon"):
            assert_neighbours(first, second, "training", "test")


def test_few_distinct_texts_are_split_as_asked_and_one_more_copy_moves_no_other(taped, tmp_path, monkeypatch):
    def run(extra, replayed):
        numbers = [*extra, *(row % 18 for row in range(600))]
        lines = [f"the answer is number {number},{'ab'[number % 2]}\n" for number in numbers]
        (tmp_path / "a.csv").write_text("".join(["body,kind\n", *lines]))
        words = [
            "dataset=text",
            f"dataset.path={tmp_path}/a.csv",
            "dataset.label=kind",
            "dataset.features=16",
        ]
        return taped(words, replayed)

    first = run([], None)
    assert first[0].queries[0].exact[0] == pytest.approx(480, abs=30)
    for number in (0, 1):
        second = run([number], first[0])
        assert_neighbours(first, second, side_of_the_new_row(first, second))

    monkeypatch.setattr(units, "_COPIES_TOGETHER", 40)
    assert (600 - run([], None)[0].queries[0].exact[0]) % 33 < 7  # whole texts are held out, or none


class Brittle(nn.Linear):
    """It raises on one value, which lies between the others' and so is not among the rows that are tried."""

    def __init__(self):
        torch.manual_seed(0)
        super().__init__(4, 2)

    def forward(self, x):
        if (x == 0.125).any():
            raise ValueError("cannot take this row")
        return super().forward(x)


class BrittleInBatches(Brittle):
    """It runs on the fast engine, on which one unit's error is the whole chunk's."""

    def forward(self, x):
        torch.linalg.cholesky((x[:, :1, None] - 0.125).square())
        return nn.Linear.forward(self, x)


class Unreadable(list):
    """One item can be read for the checks, and never again. A random draw has every item fetched anew."""

    reads = 0

    def __getitem__(self, at):
        item = super().__getitem__(at)
        random.random()
        self.reads += item["x"][0] == 0.125
        if item["x"][0] == 0.125 and self.reads > 1:
            raise OSError("the file is gone")
        return item


@pytest.mark.parametrize("side", ["training", "test"])
@pytest.mark.parametrize(
    ("model", "dataset"), [(Brittle, list), (BrittleInBatches, list), (BrittleInBatches, Unreadable)]
)
def test_a_row_that_fails_adds_zero_and_leaves_no_trace(taped, model, dataset, side):
    words, rows = ["dataset.user=id", "dataset.classes=2"], clinic.items()[:120]
    first = taped(words, model=model(), dataset=dataset(rows))
    failing = rows[0] | {"id": clinic.id_on(side), "x": np.full(4, 0.125, np.float32)}
    with pytest.warns(UserWarning, match="added nothing there"):
        second = taped(words, first[0], model=model(), dataset=dataset([*rows[:50], failing, *rows[50:]]))
    assert_same_files(first, second)
    assert (second[0].summary["engine"] == "loop") == (model is Brittle)
    for query, other in zip(first[0].queries, second[0].queries, strict=True):
        if query.kind == "gradient" or query.side == "test":
            assert query.exact == pytest.approx(other.exact, abs=1e-4)


@pytest.mark.parametrize("people", [1, 2])
def test_each_view_of_a_random_row_is_its_own_draw_whoever_shares_the_chunk(taped, monkeypatch, people):
    class Noisy(list):
        def __getitem__(self, at):
            item = super().__getitem__(at)
            return item | {"x": item["x"] + torch.rand(1, 4, 4)}

    draws, parts_of = set(), Chunks._parts

    def counted(self, *arguments):
        for parts in parts_of(self, *arguments):
            units = parts.batch["input"]
            draws.update(len(unit.flatten(1).amax(1).unique()) for unit in units if len(unit) == 12)
            yield parts

    monkeypatch.setattr(Chunks, "_parts", counted)
    ids = [*range(2, 60), *list(range(people)) * 3]
    items = Noisy({"id": each, "x": torch.zeros(1, 4, 4), "label": each % 2} for each in ids)
    words = ["dataset.user=id", "dataset.classes=2", "dataset.test_share=0", "model=linear"]
    taped([*words, "train.augmentations=4", "train.crop=0"], dataset=items)
    assert draws == {12}


def test_a_run_stops_when_most_units_fail(tmp_path):
    model = Brittle()

    def spoil(line):
        model.forward = lambda x: 1 / 0

    words = ["privacy.epsilon=8", "dataset.classes=2", f"hydra.run.dir={tmp_path}/run"]
    with pytest.raises(dptrain.DptrainError, match=r"most units now fail.*ZeroDivisionError"):
        dptrain.run(words, model, pairs(), callback=spoil)
    assert Ledger(tmp_path / "run/ledger.jsonl").steps <= 9  # one epoch


def keep_every_ledger_line(monkeypatch):
    monkeypatch.setattr(Ledger, "merged_text", lambda self: self.path.read_text())


def keep_the_dates(monkeypatch):
    monkeypatch.setattr(run_folder, "level_dates", lambda *arguments: None)


@pytest.mark.parametrize("undo", [None, keep_every_ledger_line, keep_the_dates])
def test_a_person_with_very_many_rows_leaves_no_trace_of_the_time_they_took(
    taped, tmp_path, monkeypatch, undo
):
    rows_done, gradients = [0], Chunks.__call__

    def counted(self, units, seeds):
        rows_done[0] += sum(group.numel() for group in units)
        return gradients(self, units, seeds)

    monkeypatch.setattr(Chunks, "__call__", counted)
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: rows_done[0]))  # a second a row
    monkeypatch.setattr("dptrain.releases.planning.look_steps", lambda *arguments: ())
    words = [
        "train.batch_size=100",
        "train.steps=24",
        "train.checkpoint_minutes=20",
        "train.tensorboard=true",
    ]

    def compare():
        first = taped([*clinic.arrays(tmp_path), *words])
        heavy = [{"id": clinic.id_on("training")}] * 3000
        assert_same_files(first, taped([*clinic.arrays(tmp_path, heavy), *words], first[0]))

    if undo is None:
        compare()
        return
    undo(monkeypatch)
    with pytest.raises(AssertionError, match=FOUND):
        compare()


def with_a_part(tmp_path, own=None, index=None):
    """A folder of two Parquet parts, of which the second has one new person, or none without `own`."""
    shutil.rmtree(tmp_path / "parts", ignore_errors=True)
    (tmp_path / "parts").mkdir()
    rows = [row | {"load": None} for row in clinic.visits()]
    pandas.DataFrame(rows).to_parquet(tmp_path / "parts/0.parquet")
    if own is not None:
        row = rows[0] | own | {"id": clinic.id_on("training")}
        pandas.DataFrame([row], index).to_parquet(tmp_path / "parts/1.parquet")
    return [*clinic.table(tmp_path), f"dataset.path={tmp_path}/parts", "dataset.categorical=[ward]"]


@pytest.mark.parametrize(
    "own", [{"hiv_status": "positive"}, {"NOTE": "a"}, {"age": "old"}, {"load": 3.5}, {"ward": 7}], ids=str
)
def test_one_persons_parquet_part_with_other_columns_or_types_is_refused(taped, tmp_path, own):
    with pytest.raises(dptrain.DptrainError, match=rf"(?si)'{min(own)}'.*dataset\.drop"):
        taped(with_a_part(tmp_path, own))
    assert not (tmp_path / "run").exists()


def test_a_parquet_part_that_is_let_through_decides_nothing(taped, tmp_path, monkeypatch):
    first = taped(with_a_part(tmp_path))
    assert_neighbours(
        first, taped(with_a_part(tmp_path, {"load": "high"}, ["an index"]), first[0]), "training"
    )

    monkeypatch.setattr(parquet_folder, "_objections", lambda *arguments: [])
    with pytest.raises(AssertionError, match=FOUND):
        assert_neighbours(first, taped(with_a_part(tmp_path, {"age": "old"}), first[0]), "training")


class Careless(nn.Module):
    """It ignores the mask, so padding changes what it learns."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.words = nn.Embedding(9, 2)

    def forward(self, input_ids, attention_mask):
        return self.words(input_ids).mean(1)


@pytest.mark.parametrize("fixed", [True, False])
def test_the_longest_row_of_a_padded_dataset_changes_no_other(taped, monkeypatch, fixed):
    def run(extra, replayed):
        dice = np.random.default_rng(0)
        texts = [*(dice.integers(1, 9, 3 + row % 3).tolist() for row in range(200)), *extra]
        longest = max(map(len, texts))
        padded = [np.pad(text, (0, longest - len(text))) for text in texts]
        items = [{"input_ids": ids, "attention_mask": (ids > 0) * 1, "labels": ids[0] % 2} for ids in padded]
        return taped(["dataset.classes=2"], replayed, model=Careless(), dataset=items)

    def compare():
        first = run([], None)
        second = run([[1] * 37], first[0])
        assert_neighbours(first, second, side_of_the_new_row(first, second))

    if fixed:
        compare()
        return
    monkeypatch.setattr(unpadding, "has_mask", lambda paths: False)
    monkeypatch.setattr(prepadded, "objections", lambda *arguments: [])
    with pytest.raises(AssertionError, match=FOUND):
        compare()


def test_one_persons_test_folder_does_not_decide_the_split(taped, tmp_path):
    words = clinic.images(tmp_path)
    (tmp_path / "both/test/dark").mkdir(parents=True)
    shutil.move(tmp_path / "scans", tmp_path / "both/train")
    shutil.move(tmp_path / "both/train/dark/p0_0.png", tmp_path / "both/test/dark")
    with pytest.raises(dptrain.DptrainError, match=r"dataset\.test_path"):
        taped([*words, f"dataset.path={tmp_path}/both"])


def test_one_label_does_not_decide_whether_a_spare_output_of_a_meta_model_is_a_class(taped):
    def run(extra, replayed):
        torch.manual_seed(0)
        words = ["objective=meta", "objective.shots=1", "dataset.user=id"]
        return taped(words, replayed, model=nn.Linear(4, 3), dataset=clinic.items(extra))

    first = run([], None)
    assert_neighbours(first, run([{"id": clinic.id_on("test"), "label": 2}], first[0]), "test")


def test_epsilon_holds_however_the_run_ended(taped, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(
        "dptrain.inference.export.bundle._add_onnx_file", lambda *arguments: "it is slow to make"
    )
    words = [*clinic.arrays(tmp_path), "train.steps=12"]

    def stopped_on_accuracy():
        export = lambda run: cli("export", run, "-o", tmp_path / "shared")  # noqa: E731
        shutil.rmtree(tmp_path / "shared", ignore_errors=True)
        return taped(words, afterwards=export, callback=lambda line: line["test_accuracy"] > 0)[0].summary

    whole, stopped = taped(words)[0].summary, stopped_on_accuracy()
    assert (stopped["steps"], stopped["ended_early"], stopped["epsilon"]) == (2, True, 8)
    assert stopped["epsilon_of_steps_taken"] < 7.9
    assert dptrain.load(tmp_path / "shared").summary["epsilon"] == 8
    assert '"epsilon": 8' in (tmp_path / "shared/summary.json").read_text()
    for name in ("replacement_epsilon", "attack_tpr_at_1_percent_fpr"):
        assert stopped[name] == pytest.approx(whole[name], rel=0.02)

    monkeypatch.setattr(recorder, "guarantee", lambda *arguments: facts.guarantee(*arguments[:4]))
    assert stopped_on_accuracy()["epsilon"] < 7.9


def test_scores_of_people_stay_out_of_the_folder(cli, tmp_path):
    cli(*clinic.table(tmp_path), *clinic.FOLDER, "hydra.run.dir=run")
    before = sorted((tmp_path / "run").iterdir())
    assert_refused(cli("predict", "run", "visits.csv", "-o", "run/scores.csv", "--keep", "id"), "-o")
    assert sorted((tmp_path / "run").iterdir()) == before


def test_a_folder_that_holds_the_data_is_refused(cli, tmp_path):
    assert_refused(cli(*clinic.table(tmp_path), *clinic.FOLDER, "hydra.run.dir=."), "inside the run folder")


def test_a_thread_that_seeds_the_generators_has_no_hold_on_later_steps(tmp_path):
    def later_draws(name):
        draws, lines = [], []

        class Drawing(nn.Linear):
            def forward(self, x):
                if self.training and len(lines) == 1:  # where another thread's call would land
                    for seed in (torch.manual_seed, np.random.seed, random.seed):
                        seed(0)
                if self.training and len(lines) == 2:
                    draws.extend([np.random.rand(), random.random()])
                return super().forward(x)

        words = ["privacy.epsilon=8", "dataset.classes=2", "train.batch_size=1000", "train.steps=3"]
        dptrain.run(
            [*words, f"hydra.run.dir={tmp_path / name}"], Drawing(4, 2), pairs(), callback=lines.append
        )
        return set(draws)

    first = later_draws("first")
    assert first and not first & later_draws("second")
