"""A language model's step is held to one backward pass an example, through transformers' own loss."""

import copy

import pytest
import tiny_lm
import torch
from per_example import EXACT, flat

import dptrain
from dptrain.gradients.checks import engine_choice
from dptrain.gradients.forms import embedding_tables, outer
from dptrain.gradients.rules import vocabulary

# Of different lengths, with tokens that repeat within a row and between its prompt and its completion.
ROWS = [
    ("ann", "aa", "aaaa"),
    ("ann", "banana", "an"),
    ("bob", "ab", "abba"),
    ("bob", "to be or", "not to be, not to be"),
    ("cy", "z", "mississippi"),
    ("di", "zz zz zz zz", "z"),
]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """The tiny vocabulary then has three pieces, as a real one has many."""
    monkeypatch.setattr(vocabulary, "PIECE", 100)


def trainable(model):
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def assert_exact(tmp_path, family, *overrides, by_person=False, tolerance=1e-4):
    """One step over all the rows, at a bound that clips every unit, so that each unit's norm counts."""
    path = tiny_lm.write_csv(tmp_path / "rows.csv", ("id", "q", "a"), *ROWS)
    units = [[row] for row in ROWS]
    columns = ["dataset.prompt=q", "dataset.text=a"]
    if by_person:
        columns.append("dataset.user=id")
        units = [[row for row in ROWS if row[0] == name] for name in ("ann", "bob", "cy", "di")]
    words = tiny_lm.tokenizer()
    bound = 0.001
    step = [*EXACT, f"clip.norm={bound}", f"train.batch_size={len(units)}", f"hydra.run.dir={tmp_path}/run"]
    loop = dptrain.steps([*tiny_lm.settings(path, family), *columns, *step, *overrides])
    with torch.no_grad():  # half of each new adapter is zero, which leaves the other half without a gradient
        for parameter in trainable(loop.model):
            parameter += 0.05 * torch.randn_like(parameter)
    model, expected = copy.deepcopy(loop.model), 0
    for rows in units:
        loss = torch.stack([tiny_lm.own_loss(model, words, *row[1:])[0] for row in rows]).mean()
        loss.backward()
        gradient = flat(parameter.grad for parameter in trainable(model))
        assert gradient.norm() > bound
        expected = expected + gradient * bound / gradient.norm()
        model.zero_grad()
    (found,) = [len(units) * flat(parameter.grad for parameter in trainable(loop.model)) for _ in loop]
    assert (found - expected).norm() < tolerance * expected.norm(), "the sums differ"
    return loop


@pytest.mark.parametrize("tune", ["lora", "bias", "all"])
@pytest.mark.parametrize("family", ["gpt2", "llama", "qwen2"])
def test_tied_models_are_exact_on_the_fast_engine(tmp_path, family, tune):
    loop = assert_exact(tmp_path, family, f"model.tune={tune}")
    assert loop.summary["engine"] == "fast", loop.summary["notes"]
    assert loop.model.get_output_embeddings().weight is loop.model.get_input_embeddings().weight


@pytest.mark.parametrize("family", ["gpt2", "llama", "qwen2"])
def test_without_the_cross_term_they_are_not(tmp_path, monkeypatch, family):
    monkeypatch.setattr(embedding_tables, "cross_term", lambda ids, gradients, head: 0)
    # The check at start-up sees the fault too, and would move to another engine.
    monkeypatch.setattr(engine_choice, "wrong_gradients", lambda *_: None)
    with pytest.raises(AssertionError, match="the sums differ"):
        assert_exact(tmp_path, family, "model.tune=all")


def test_the_tied_table_is_never_written_out_for_an_example(tmp_path, monkeypatch):
    monkeypatch.setattr(engine_choice, "wrong_gradients", lambda *_: None)
    for form in (embedding_tables.Tied, outer.InPieces):
        monkeypatch.delattr(form, "dense")
    assert_exact(tmp_path, "llama", "model.tune=all", "train.engine=fast")


@pytest.mark.parametrize("family", ["gemma2", "granite", "phi"])
def test_capped_scaled_and_biased_logits(tmp_path, family):
    loop = assert_exact(tmp_path, family, "model.tune=all")
    assert (loop.summary["engine"], loop.summary["notes"]) == ("fast", [])


@pytest.mark.parametrize("tune", ["lora", "all"])
def test_a_person_is_clipped_once_over_rows_of_any_lengths(tmp_path, tune):
    assert_exact(tmp_path, "qwen3", f"model.tune={tune}", by_person=True)


@pytest.mark.parametrize(("family", "tune"), [("gpt2", "lora"), ("llama", "all")])
def test_blocks_that_are_computed_again_and_logits_in_many_blocks(tmp_path, monkeypatch, family, tune):
    monkeypatch.setattr(vocabulary, "BLOCK", 1000)
    loop = assert_exact(tmp_path, family, f"model.tune={tune}", "model.checkpointing=true")
    assert loop.summary["engine"] == "fast"


@pytest.mark.parametrize("engine", ["vmap", "loop"])
def test_the_other_engines(tmp_path, engine):
    assert_exact(tmp_path, "gpt2", "model.tune=all", f"train.engine={engine}")


def test_bf16_is_close(tmp_path):
    loop = assert_exact(tmp_path, "llama", "model.tune=all", "device.precision=bf16", tolerance=0.1)
    assert loop.summary["engine"] == "fast"
