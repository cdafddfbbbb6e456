"""A transformer computes one function in training and afterwards, at every length, and on pairs."""

from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from vocabulary import WORDS

import dptrain
from dptrain.config.schema import DatasetConfig, ModelConfig
from dptrain.data.encoding import Encoding, TokenInputs
from dptrain.data.readers import text
from dptrain.data.source import Request
from dptrain.formats.given_rows import GivenRows
from dptrain.models import build_model
from dptrain.objectives.classification import Classification
from dptrain.privacy.statistics import PublicFacts

transformers = pytest.importorskip("transformers", reason="needs the text extra")

SMALL = {"vocab_size": len(WORDS), "hidden_size": 16, "intermediate_size": 16, "pad_token_id": 0}
SMALL |= {"num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.5}
SPECIAL = {"bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}
PAIRS = [("a good", "the not very"), ("it was", "good"), ("not", "it is and of"), ("very good", "")]


def saved(folder, kind, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SMALL, **settings)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    transformers.BertTokenizer(vocab={word: at for at, word in enumerate(WORDS)}).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("modernbert", {"local_attention": 40, **SPECIAL}),
        ("gemma2", {"sliding_window": 20, "num_key_value_heads": 2, "head_dim": 8}),
        ("convbert", {"embedding_size": 16}),
    ],
)
def test_training_and_prediction_agree_at_every_length(tmp_path, kind, settings):
    config = ModelConfig(kind="hf_text", name=saved(tmp_path, kind, **settings))
    encoding = Encoding([48], ["a", "b"], tokens=len(WORDS), token_inputs=TokenInputs(pad=0))
    model, later = (build_model(config, encoding, training) for training in (True, False))
    torch.nn.init.normal_(model.head.weight)
    later.module.load_state_dict(model.export())
    ids = torch.randint(4, len(WORDS), (3, 48)) * (torch.arange(48) < torch.tensor([[48], [30], [5]]))
    expected = later.forward(ids)
    for found in (torch.vmap(model.forward)(ids[:, None])[:, 0], model.head(model.features(ids))):
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


@pytest.fixture
def pairs(tmp_path):
    lines = [f"{first},{second},{at % 2}\n" for at, (first, second) in enumerate(PAIRS * 2)]
    (tmp_path / "a.csv").write_text("premise,hypothesis,y\n" + "".join(lines))
    return tmp_path / "a.csv"


@pytest.mark.parametrize(("types", "tune"), [(2, "head"), (2, "all"), (1, "head")])
def test_two_columns_are_the_tokenizers_pair(tmp_path, pairs, types, tune):
    folder = saved(tmp_path / "bert", "bert", type_vocab_size=types)
    verbosity = transformers.logging.get_verbosity()
    summary = dptrain.run(
        f"dataset=text dataset.path={pairs} dataset.test_path={pairs} dataset.label=y model=hf_text "
        f"dataset.text=[premise,hypothesis] model.name={folder} model.tune={tune} model.max_tokens=8 "
        f"train.batch_size=4 train.steps=2 noise=none optimizer.lr=0.05 hydra.run.dir={tmp_path}/run"
    )
    assert summary["engine"] == "fast" and transformers.logging.get_verbosity() == verbosity
    plain = transformers.AutoModelForSequenceClassification.from_pretrained(folder, num_labels=2)
    plain.load_state_dict(load_file(tmp_path / "run/model.safetensors"))
    given = transformers.AutoTokenizer.from_pretrained(folder)(
        PAIRS,
        padding=True,
        truncation=True,
        max_length=8,
        return_token_type_ids=types > 1,
        return_tensors="pt",
    )
    logits = plain(**given).logits
    trained = dptrain.load(tmp_path / "run")
    expected = logits.softmax(1)[:, 1].tolist()
    assert trained.predict(PAIRS)["p_1"].tolist() == pytest.approx(expected, abs=1e-4)
    assert trained.predict(pairs)["p_1"].tolist() == pytest.approx(expected * 2, abs=1e-4)
    loss = torch.nn.functional.cross_entropy(logits, torch.arange(4) % 2).item()
    assert summary["test_loss"] == pytest.approx(loss, abs=1e-4)
    with pytest.raises(dptrain.DptrainError, match="list of pairs"):
        trained.predict(["a good"])


def test_a_run_that_joined_its_columns_keeps_to_that(bert_folder, pairs):
    dataset = DatasetConfig("text", str(pairs), label="y", text=["premise", "hypothesis"], test_share=0)
    request = Request(dataset, ModelConfig(kind="hf_text", name=bert_folder, max_tokens=8), Classification())
    found = text.read(request)
    source = found.under(found.answers(PublicFacts()))
    new = source.fit(None)
    old = replace(new, tokens=len(WORDS), token_inputs=TokenInputs(pad=0))
    assert source.reuse(new) == new and source.reuse(old).tokens == old.tokens
    for rows in (
        source.encode(old)[0],
        source.encode(source.reuse(old))[0],
        text.read_new(request, old, pairs, False).rows,
        text.read_new(request, old, GivenRows(PAIRS), False).rows,
    ):
        assert rows.inputs.take(torch.arange(1)).tolist() == [[2, 5, 6, 7, 8, 9, 3, 0]]
