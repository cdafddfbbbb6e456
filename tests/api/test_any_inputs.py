"""Items of any structure, through `dptrain.run`, `dptrain.steps` and `dptrain.load`."""

import json
from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from per_example import assert_exact
from PIL import Image
from torch import nn

import dptrain
from dptrain.privacy.ledger import Ledger

QUICK = ["noise.multiplier=1", "train.steps=2", "train.batch_size=4"]


class Two(nn.Module):
    def __init__(self, wrap=lambda logits: logits):
        super().__init__()
        self.ids, self.values, self.wrap = nn.Embedding(7, 3), nn.Linear(4, 3), wrap

    def forward(self, ids, values):
        return self.wrap(self.ids(ids).tanh() * self.values(values))


def parts(count=24):
    generator = torch.Generator().manual_seed(0)
    return [(row % 7, torch.randn(4, generator=generator), row % 3) for row in range(count)]


def by_position(model, batch):
    return F.cross_entropy(model(*batch[:-1]), batch[-1], reduction="none")


def train(tmp_path, model, rows, *overrides, **parts):
    return dptrain.run([*QUICK, f"hydra.run.dir={tmp_path / 'run'}", *overrides], model, rows, **parts)


def assert_no_step_charged(tmp_path):
    assert Ledger(tmp_path / "run/ledger.jsonl").steps == 0


@pytest.mark.parametrize("engine", ["fast", "vmap", "loop"])
def test_a_tuples_last_part_is_the_target_and_the_rest_are_positional(tmp_path, engine):
    assert_exact(tmp_path, Two(), parts(), by_position, f"train.engine={engine}", engine=engine)


@pytest.mark.parametrize(("key", "overrides"), [("label", []), ("labels", []), ("y", ["dataset.label=y"])])
def test_a_dicts_label_is_the_target_and_the_rest_are_keywords(tmp_path, key, overrides):
    def loss(model, batch):
        return F.cross_entropy(model(batch["ids"], batch["values"]), batch[key], reduction="none")

    rows = [{"values": values, key: label, "ids": ids} for ids, values, label in parts()]
    rows[3] = dict(reversed(rows[3].items()))
    assert_exact(tmp_path, Two(), rows, loss, *overrides)


def test_a_dict_inside_a_tuple_gives_keywords(tmp_path):
    rows = [({"values": values, "ids": ids}, label) for ids, values, label in parts()]
    assert_exact(tmp_path, Two(), rows, lambda model, batch: F.cross_entropy(model(**batch[0]), batch[1]))


@pytest.mark.parametrize("wrap", [lambda x: {"loss": None, "logits": x}, lambda x: SimpleNamespace(logits=x)])
def test_an_outputs_logits_are_used(tmp_path, wrap):
    def loss(model, batch):
        return F.cross_entropy(model.ids(batch[0]).tanh() * model.values(batch[1]), batch[2])

    assert_exact(tmp_path, Two(wrap), parts(), loss)


def test_parts_that_no_model_can_take_are_left_out_and_named(tmp_path, cli):
    (tmp_path / "own.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Linear):\n"
        "    def forward(self, x): return super().forward(x)\n"
        "def build(shape, outputs): return Net(2, outputs)\n"
        "def load(): return [{'x': [i / 9, 1.0], 'idx': i, 'note': 'a', 'label': i % 2} for i in range(40)]\n"
    )
    own = ("dataset=custom", "dataset.target=own.py:load", "dataset.classes=2", *QUICK)
    result = cli(*own, "model=custom", "model.target=own.py:build")
    assert "left out: note" in result.out and "does not take them: idx" in result.out
    assert "dataset.drop" in cli(*own).err
    assert cli(*own, "dataset.drop=idx").status == 0


def test_a_users_loss_gets_each_part_in_its_own_place_and_type(tmp_path):
    Item, seen = namedtuple("Item", "pair path mask weight"), []
    rows = [
        Item(
            (torch.ones(4).double(), torch.tensor([row % 7]).int()),
            f"{row}.png",
            torch.ones(2, 2).byte(),
            0.5,
        )
        for row in range(20)
    ]

    def loss(model, batch):
        (values, ids), tensors = batch.pair, (*batch.pair, batch.mask, batch.weight)
        seen.append((batch.path, *((tensor.dtype, tuple(tensor.shape[1:])) for tensor in tensors)))
        return model(ids[:, 0], values).sum(1)

    train(tmp_path, Two(), rows, loss=loss)
    assert set(seen) == {
        (None, (torch.float32, (4,)), (torch.int64, (1,)), (torch.uint8, (2, 2)), (torch.float32, ()))
    }


def test_an_image_beside_a_table_is_scaled_as_an_image_alone_is(tmp_path):
    class Both(nn.Linear):
        def forward(self, image, table):
            return super().forward(torch.cat([image.flatten(1), table], 1))

    pixels = np.random.default_rng(0).integers(256, size=(12, 1, 2, 2), dtype=np.uint8)
    forms = [lambda x: Image.fromarray(x[0]), torch.from_numpy]
    model = Both(5, 2)
    train(tmp_path, model, [(forms[0](x), [1.0], row % 2) for row, x in enumerate(pixels)])
    trained = dptrain.load(tmp_path / "run", model=Both(5, 2))
    expected = model(torch.from_numpy(pixels) / 255, torch.ones(12, 1)).softmax(1)[:, 1].tolist()
    for form in forms:
        assert trained.predict([(form(x), [1.0]) for x in pixels])["p_1"].tolist() == pytest.approx(expected)


def test_a_key_of_the_items_names_the_person_and_reaches_the_model_only_if_asked_for(tmp_path):
    rows = [
        {"x": values, "who": f"p{row % 6}", "label": label} for row, (_, values, label) in enumerate(parts())
    ]
    counted = "dataset.test_share=0", "privacy.scope=training"
    summary = train(tmp_path / "a", nn.Linear(4, 3), rows, "dataset.user=who", *counted)
    assert (summary["unit"], summary["dataset_size"]) == ("person", 6)
    rows = [{"ids": ids, "values": values, "label": label} for ids, values, label in parts()]
    summary = train(tmp_path / "b", Two(), rows, "dataset.user=ids", *counted)
    assert (summary["unit"], summary["dataset_size"]) == ("person", 7)
    assert "takes the id of dataset.user" in summary["notes"][0]
    with pytest.raises(dptrain.DptrainError, match="lack the part ids"):
        dptrain.load(summary["run_dir"], model=Two()).predict([{"values": torch.ones(4)}])


def test_predict_needs_no_id_that_the_model_does_not_take(tmp_path):
    rows = [{"x": values, "who": ids, "label": label} for ids, values, label in parts()]
    summary = train(tmp_path, nn.Linear(4, 3), rows, "dataset.user=who", "dataset.test_share=0")
    trained = dptrain.load(summary["run_dir"], model=nn.Linear(4, 3))
    assert trained.predict([{"x": row["x"]} for row in rows]).equals(trained.predict(rows))


def test_the_label_is_the_last_part_that_is_not_dropped_and_classes_may_be_a_count(tmp_path):
    rows = [(values, label, row) for row, (_, values, label) in enumerate(parts())]
    summary = train(tmp_path, nn.Linear(4, 5), rows, "dataset.drop=2", "dataset.classes=5")
    assert json.loads(Path(summary["run_dir"], "preprocessing.json").read_text())["outputs"] == list("01234")
    assert "list of classes" not in Path(summary["run_dir"], "privacy.md").read_text()


@pytest.mark.parametrize("form", ["plain", "torch", "numpy"])
def test_a_hugging_face_dataset_trains_a_transformer_and_predicts(tmp_path, form):
    datasets = pytest.importorskip("datasets", reason="needs the dev extra")
    transformers = pytest.importorskip("transformers", reason="needs the text extra")
    ids = [[1, *range(2, 3 + row % 5)] for row in range(20)]
    columns = {"text": ["words"] * 20, "input_ids": ids, "label": [row % 2 for row in range(20)]}
    data = datasets.Dataset.from_dict(columns | {"attention_mask": [[1] * len(row) for row in ids]})
    data = data.cast_column("label", datasets.ClassLabel(names=["no", "yes"]))
    data = data if form == "plain" else data.with_format(form)
    settings = transformers.DistilBertConfig(vocab_size=9, dim=8, hidden_dim=8, n_layers=1, n_heads=2)
    model = transformers.DistilBertForSequenceClassification(settings)
    sides = datasets.DatasetDict(train=data, test=data.select(range(2)))
    summary = train(tmp_path, model, sides, "dataset.classes=[no,yes]")
    assert summary["payers_of_test_metrics"] == "both"

    trained = dptrain.load(summary["run_dir"], model=type(model)(settings))
    scores = trained.predict(data.remove_columns("label"))
    expected = [model.eval()(torch.tensor([row])).logits.softmax(1)[0, 1].item() for row in ids]
    assert scores["p_yes"].tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ((1, torch.ones(4)), "item 5 .* has the part 2"),
        ((1, torch.ones(4), 0, 0), "item 5 .* a tuple of 4 parts"),
        ({"ids": 1, "values": torch.ones(4), "label": 0}, "item 5 is not like"),
        ((1.5, torch.ones(4), 0), r"item 5 is float32 \[\] in its part 0, where int64"),
        ((1, torch.ones(2, 4), 0), r"item 5 is float32 \[2, 4\]"),
        ((1, None, 0), "item 5 is not like"),
        ((1, torch.ones(0), 0), "item 5 .* is empty"),
        ((1, torch.ones(5), 0), r"item 5 has length 5, not 4.*dataset\.pad"),
        ((7, torch.ones(4), 0), "item 5 has a token outside the model's 7 embeddings"),
    ],
)
def test_an_item_unlike_the_others_is_named_before_any_step(tmp_path, odd, message):
    rows = parts()
    rows[5] = odd
    with pytest.raises(dptrain.DptrainError, match=message):
        train(tmp_path, Two(), rows, "dataset.test_share=0")
    assert_no_step_charged(tmp_path)


def test_each_id_is_held_to_its_own_table(tmp_path):
    class Pair(nn.Module):
        def __init__(self):
            super().__init__()
            self.users, self.items = nn.Embedding(500, 2), nn.Embedding(50, 2)

        def forward(self, ids):
            return self.users(ids[:, 0]) * self.items(ids[:, 1])

    rows = [(torch.tensor([499 - row, 50 if row == 9 else row]), row % 2) for row in range(20)]
    with pytest.raises(dptrain.DptrainError, match="item 9 has a token outside the model's 50 embeddings"):
        train(tmp_path, Pair(), rows)


def test_a_plain_pair_is_saved_as_it_always_was(tmp_path):
    summary = train(tmp_path, nn.Linear(4, 3), [item[1:] for item in parts()])
    saved = json.loads(Path(summary["run_dir"], "preprocessing.json").read_text())
    assert (saved["input_shape"], saved["details"]) == ([4], {})


def test_load_gives_the_summary_the_model_and_the_commands_predictions(cli, tmp_path):
    from sklearn.datasets import load_digits

    images = load_digits().images[:30]
    np.savez("new.npz", x=images)
    cli("train.steps=3", "hydra.run.dir=run")
    cli("predict", "run", "new.npz", "-o", "scores.csv")
    trained, written = dptrain.load("run"), np.genfromtxt("scores.csv", delimiter=",", names=True)
    assert trained.summary["steps"] == 3 and not trained.model.training
    for rows in ("new.npz", images, torch.from_numpy(images)):
        scores = trained.predict(rows)
        assert list(scores.columns) == list(written.dtype.names)
        assert scores["p_7"].tolist() == pytest.approx(written["p_7"].tolist())


def test_load_says_what_it_lacks(tmp_path):
    summary = train(tmp_path, Two(), parts())
    trained = dptrain.load(summary["run_dir"])
    assert trained.summary["epsilon"] == summary["epsilon"]
    with pytest.raises(dptrain.DptrainError, match=r"load\(RUN, model="):
        trained.predict(parts())
    with pytest.raises(dptrain.DptrainError, match="another model"):
        dptrain.load(summary["run_dir"], model=nn.Linear(4, 3)).predict(parts())
    with pytest.raises(dptrain.DptrainError, match="no part 1"):
        dptrain.load(summary["run_dir"], model=Two()).predict([(1,)])
    with pytest.raises(dptrain.DptrainError, match="not a run folder"):
        dptrain.load(tmp_path)


def test_a_run_on_text_predicts_from_strings(cli, tmp_path):
    texts = [f"{'good' if row % 2 else 'bad'} day {row}" for row in range(40)]
    (tmp_path / "a.csv").write_text("text,y\n" + "".join(f"{text},{text[0]}\n" for text in texts))
    data = "dataset=text", "dataset.path=a.csv", "dataset.label=y", "dataset.classes=[b,g]"
    assert cli(*data, *QUICK, "hydra.run.dir=run").status == 0
    trained = dptrain.load("run")
    assert trained.predict(texts).equals(trained.predict("a.csv"))


def test_the_usual_call_needs_no_setting_however_few_the_rows_or_rare_a_class(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [(torch.randn(4), 2 if row < 2 else row % 2) for row in range(30)]
    summary = dptrain.run([], model=nn.Linear(4, 3), dataset=rows)
    assert summary["private"] and summary["scope"] == "folder"
    trained = dptrain.load(summary["run_dir"], model=nn.Linear(4, 3))
    assert list(trained.predict(rows).columns) == ["prediction", "p_0", "p_1", "p_2"]
    assert sum(trained.evaluate(rows)["test_confusion_matrix"][2]) == 2


def test_a_model_with_more_outputs_than_there_are_classes_is_refused(tmp_path):
    with pytest.raises(dptrain.DptrainError, match=r"dataset\.classes"):
        train(tmp_path, nn.Linear(4, 1000), [item[1:] for item in parts()])


class Clothes(list):
    __module__ = "torchvision.datasets.mnist"
    classes = ("T-shirt/top", "Trouser", "Bag")


def test_classes_in_torchvisions_code_name_the_outputs_in_their_own_order(tmp_path):
    rows, model = Clothes(item[1:] for item in parts()), nn.Linear(4, 3)
    trousers = Clothes((torch.randn(4), 1) for _ in range(5))
    summary = train(tmp_path, model, (rows, trousers))
    trained = dptrain.load(summary["run_dir"], model=nn.Linear(4, 3))
    scores = trained.predict(rows)
    assert list(scores.columns[1:]) == [f"p_{name}" for name in Clothes.classes]
    expected = model(torch.stack([x for x, _ in rows])).softmax(1)[:, 0].tolist()
    assert scores["p_T-shirt/top"].tolist() == pytest.approx(expected)
    for new in (trousers, list(trousers)):
        assert list(map(sum, trained.evaluate(new)["test_confusion_matrix"])) == [0, 5, 0]


def test_an_unsorted_list_that_may_come_from_the_rows_must_be_declared(tmp_path):
    rows = Clothes(item[1:] for item in parts())
    rows.classes = ["b", "c", "a"]
    with pytest.raises(dptrain.DptrainError, match=r"list them in dataset\.classes"):
        train(tmp_path, nn.Linear(4, 3), rows)
