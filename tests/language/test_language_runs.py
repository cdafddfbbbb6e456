"""A language model's run: its metrics, its checkpoints, generating from it and exporting it."""

import math
import shutil
import signal
from pathlib import Path

import pytest
import tiny_lm
import torch
from safetensors.torch import load_file
from support import assert_refused, summary_of, weights_of
from tiny_lm import read_csv, turns, write_csv

import dptrain
from dptrain.data.texts.tokenizing import quiet_transformers
from dptrain.errors import DptrainError, DptrainWarning
from dptrain.training.trainer import Trainer

ANSWERS = {"cat": "purrs", "a dog": "barks, then", "sum": "=1+1", "bee": 'a "hum"\nhm'}
COLUMNS = ["dataset.prompt=q", "dataset.text=a"]
ONE_STEP = ["train.steps=1", "dataset.test_share=0"]
SHORT = ["--max-new-tokens", 2]
BY_HEART = ["noise=none", "clip=none", "train.steps=60", "optimizer.lr=0.03", "model.tune=all"]


pytestmark = pytest.mark.filterwarnings("ignore::dptrain.errors.DptrainWarning")


def run_in(place, path, *overrides, family="gpt2"):
    settings = [*tiny_lm.settings(path, family), "train.batch_size=4", f"hydra.run.dir={place / 'run'}"]
    dptrain.run([*settings, *overrides])
    return place / "run"


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("rows") / "rows.csv", "qa", *ANSWERS.items())


@pytest.fixture(scope="module")
def taught(tmp_path_factory, rows):
    """A run that knows ANSWERS by heart."""
    return run_in(tmp_path_factory.mktemp("taught"), rows, *COLUMNS, *BY_HEART, f"dataset.test_path={rows}")


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """A private run with adapters, on plain texts."""
    place = tmp_path_factory.mktemp("private")
    path = write_csv(place / "texts.csv", ["text"], *([f"note {number}"] for number in range(20)))
    return run_in(
        place, path, "dataset.text=text", "train.steps=2", "privacy.epsilon=3", "dataset.test_share=0"
    )


def perplexity(model):
    losses = [tiny_lm.own_loss(model, tiny_lm.tokenizer(), *row) for row in ANSWERS.items()]
    return math.exp(sum(loss.item() * count for loss, count in losses) / sum(count for _, count in losses))


def opened(folder):
    with quiet_transformers() as transformers:
        if Path(folder, "adapter_config.json").exists():
            return pytest.importorskip("peft").AutoPeftModelForCausalLM.from_pretrained(folder)
        return transformers.AutoModelForCausalLM.from_pretrained(folder)


def test_perplexity_is_over_the_completions_and_stands_beside_the_untrained_models(taught, rows):
    summary, trained = summary_of(taught), dptrain.load(taught)
    assert summary["test_untrained_perplexity"] == pytest.approx(perplexity(opened(tiny_lm.folder())), 1e-4)
    assert summary["test_perplexity"] == pytest.approx(perplexity(trained.model), 1e-4)
    assert trained.evaluate(rows)["test_perplexity"] == pytest.approx(summary["test_perplexity"], 1e-4)
    assert trained.predict(rows)["tokens"].tolist() == [len(answer) + 1 for answer in ANSWERS.values()]
    assert "untrained perplexity" in (taught / "report.html").read_text()


@pytest.mark.parametrize("flags", [[], ["--beams", 3], ["--batch-size", 1]])
def test_prompts_are_completed_in_their_order_and_stay_text(cli, tmp_path, taught, flags):
    write_csv(tmp_path / "asked.csv", ("id", "q"), *enumerate(ANSWERS))
    result = cli("generate", taught, "asked.csv", "-o", "out.csv", "--keep", "id", *flags)
    assert result.status == 0 and "NOT private" in result.err
    expected = [answer.replace("=", "'=") for answer in ANSWERS.values()]
    assert read_csv(tmp_path / "out.csv") == [{"id": str(n), "text": a} for n, a in enumerate(expected)]


def test_from_python_the_texts_are_as_written(taught):
    with pytest.warns(DptrainWarning, match="The run is NOT private"):
        assert dptrain.load(taught).generate(["sum", "cat"]) == ["=1+1", "purrs"]


def test_a_synthetic_corpus_states_its_guarantee_and_a_seed_repeats_it(cli, tmp_path, private):
    def sampled(name, *flags):
        result = cli(
            "generate", private, "--count", 5, "--batch-size", 2, "--max-new-tokens", 9, "-o", name, *flags
        )
        assert "the run's guarantee" in result.err and "are cut there" in result.err
        return [row["text"] for row in read_csv(tmp_path / name)]

    first = sampled("a.csv", "--seed", 1)
    assert len(set(first)) == 5
    assert first == sampled("b.csv", "--seed", 1) != sampled("c.csv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either an INPUT"),
        ({"prompts": ["cat"], "count": 2}, "either an INPUT"),
        ({"count": 2, "beams": 2}, "would all be the same"),
        ({"prompts": ["cat"], "top_p": 2}, "--top-p must be"),
    ],
)
def test_what_generate_refuses(taught, arguments, message):
    with pytest.raises(DptrainError, match=message):
        dptrain.load(taught).generate(**arguments)


def test_a_file_of_prompts_that_is_refused_leaves_no_output(cli, tmp_path, taught):
    write_csv(tmp_path / "asked.csv", ("id", "question"), (1, "cat"), (2, "c" * 99))
    command = ["generate", taught, "asked.csv", "-o", "out.csv"]
    assert_refused(cli(*command), "--prompt names another column")
    assert_refused(cli(*command, "--prompt", "question"), "line 3: the prompt has 100 tokens")
    assert not (tmp_path / "out.csv").exists()


def test_a_run_holds_its_adapters_and_nothing_of_the_published_model(private):
    assert not (private / "frozen.safetensors").exists()
    for file in private.glob("*.safetensors"):
        large = [name for name, tensor in load_file(file).items() if tensor.numel() > 1]
        assert large and all("lora_" in name for name in large), file.name


def test_a_resumed_run_is_the_run_that_was_never_stopped(cli, tmp_path, rows, monkeypatch):
    settings = [*tiny_lm.settings(rows), *COLUMNS, "noise=none", "train.steps=3", "train.batch_size=4"]
    settings += [f"dataset.test_path={rows}", "seed=0"]
    cli(*settings, "hydra.run.dir=whole")
    apply_gradients = Trainer.apply_gradients

    def then_stop(trainer):
        apply_gradients(trainer)
        if trainer.steps_done == 2:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Trainer, "apply_gradients", then_stop)
    assert cli(*settings, "hydra.run.dir=run").status == 128 + signal.SIGTERM
    assert cli("resume", "run").status == 0
    assert torch.equal(weights_of(tmp_path / "run"), weights_of(tmp_path / "whole"))
    for name in ("test_perplexity", "test_untrained_perplexity"):
        assert summary_of(tmp_path / "run")[name] == summary_of(tmp_path / "whole")[name]


def test_another_base_model_under_the_same_name_is_refused(cli, tmp_path, rows):
    base = shutil.copytree(tiny_lm.folder(), tmp_path / "base")
    run = run_in(tmp_path, rows, *COLUMNS, *ONE_STEP, f"model.name={base}")
    shutil.copytree(tiny_lm.folder(initializer_range=0.1), base, dirs_exist_ok=True)
    assert_refused(cli("generate", run, "--count", 1, "-o", "out.csv"), "other weights")


@pytest.mark.parametrize(
    ("family", "tune", "flags"), [("gpt2", "lora", []), ("gpt2", "lora", ["--adapter"]), ("llama", "all", [])]
)
def test_an_export_opens_in_transformers_with_the_same_logits(
    cli, tmp_path, monkeypatch, family, tune, flags
):
    path = tiny_lm.write_chats(tmp_path / "chats.jsonl", *(turns(*row) for row in ANSWERS.items()))
    overrides = [f"model.tune={tune}", "train.steps=2", "optimizer.lr=0.03", "dataset.test_share=0"]
    run = run_in(tmp_path, path, *overrides, family=family)
    ids = torch.randint(250, (2, 9))
    untrained = opened(tiny_lm.folder(family))(ids).logits
    trained, asked = dptrain.load(run), [turns("cat"), "a dog"]
    logits, texts = trained.model(ids).logits, trained.generate(asked, max_new_tokens=5)
    assert cli("export", run, "-o", "shared", *flags).status == 0
    shutil.rmtree(run)
    assert (logits - untrained).abs().max() > 0.1
    torch.testing.assert_close(opened(tmp_path / "shared")(ids).logits, logits, rtol=1e-4, atol=1e-4)
    assert dptrain.load(tmp_path / "shared").generate(asked, max_new_tokens=5) == texts
    assert (tmp_path / "shared/privacy.md").exists()
    monkeypatch.chdir(tmp_path / "shared")
    exec((tmp_path / "shared/model_card.md").read_text().split("```python")[1].split("```")[0], {})


def test_only_adapters_are_exported_as_an_adapter(cli, taught):
    assert_refused(cli("export", taught, "-o", "shared", "--adapter"), "model.tune=lora")


def test_a_run_on_an_export_states_the_guarantee_that_the_export_came_with(cli, tmp_path, taught, rows):
    cli("export", taught, "-o", "shared")
    run = run_in(tmp_path, rows, *COLUMNS, *ONE_STEP, f"model.name={tmp_path / 'shared'}")
    assert [earlier["private"] for earlier in summary_of(run)["earlier_runs"]] == [False]
    assert "earlier training, NOT private" in cli("generate", run, "--count", 1, "-o", "a.csv", *SHORT).err
    with pytest.warns(DptrainWarning, match="earlier training, NOT private"):
        dptrain.load(run).generate(count=1, max_new_tokens=2)


def test_completions_of_the_training_prompts_are_not_called_private_and_python_hears_that_too(cli, private):
    prompts = private.parent / "texts.csv"
    result = cli("generate", private, prompts, "-o", "a.csv", *SHORT)
    assert "NOT private" in result.err and "epsilon" not in result.err
    notes = [line.removeprefix("Note: ") for line in result.err.splitlines() if line.startswith("Note: ")]
    with pytest.warns(DptrainWarning) as heard:
        dptrain.load(private).generate(prompts, max_new_tokens=2)
    assert [str(warning.message) for warning in heard if warning.category is DptrainWarning] == notes
    assert any("NOT private" in note for note in notes)


def test_adapters_with_one_factor_frozen_are_saved_whole(cli, tmp_path, rows):
    run = run_in(tmp_path, rows, *COLUMNS, *ONE_STEP, "model.freeze=['*lora_A*']")
    assert cli("export", run, "-o", "shared", "--adapter").status == 0
    ids = torch.randint(250, (1, 9))
    torch.testing.assert_close(opened(tmp_path / "shared")(ids).logits, dptrain.load(run).model(ids).logits)
    assert tiny_lm.folder() not in (tmp_path / "shared/model_card.md").read_text()
    assert "folder of the base model" in (tmp_path / "shared/privacy.md").read_text()
    start = "model.weights=shared/adapter_model.safetensors"
    assert_refused(cli(*tiny_lm.settings(rows), *COLUMNS, *ONE_STEP, start), "adapter")
