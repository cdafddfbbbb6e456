"""Which tokens of a file are learned, and what is refused before any budget is spent."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tiny_lm
from hypothesis import given
from hypothesis import strategies as st
from per_example import assert_nothing_spent
from support import assert_refused, config_of
from tiny_lm import turns

import dptrain
from dptrain.data.readers import text
from dptrain.data.source import Request
from dptrain.data.texts.chat import RowError
from dptrain.data.texts.sequences import CHAT, NO_TARGET, PLAIN, PROMPTED, Format, as_rows, padded_length
from dptrain.errors import DptrainError
from dptrain.objectives import build_objective

RUN = ["train.steps=1", "train.batch_size=2", "dataset.test_share=0", "hydra.run.dir=run"]
COLUMNS = ["dataset.prompt=q", "dataset.text=a"]
END = "<|endoftext|>"


def parts(format, *cells):
    """The text of the tokens that are given, and of those that are learned."""
    ids, learned, _ = format.example(cells)
    return tuple(format.tokenizer.decode(ids[chosen].tolist()) for chosen in (~learned, learned))


def test_a_plain_text_is_learned_whole_and_a_completion_alone():
    words = tiny_lm.tokenizer()
    assert parts(Format(words, PLAIN, 32), "né 😀") == (END, "né 😀" + END)
    assert parts(Format(words, PROMPTED, 32), "why?", "so") == ("why?\n", "so" + END)
    assert parts(Format(words, PROMPTED, 6), "why?", "so") == ("why?\n", "s")


def test_a_text_that_spells_the_end_token_stays_text():
    format = Format(tiny_lm.tokenizer(), PLAIN, 32)
    assert list(format.example([f"a{END}b"]).ids).count(format.tokenizer.eos_token_id) == 2


def test_only_the_assistants_turns_are_learned_each_with_the_token_that_ends_it():
    format = Format(tiny_lm.tokenizer(), CHAT, 96)
    messages = [{"role": " System", "content": "yes"}, *turns("yes", "yes", "more", "no", "bye")]
    given, learned = parts(format, json.dumps(messages))
    assert learned == "yes<|done|>no<|done|>"
    assert given.count("yes") == 2 and "more" in given and "bye" not in given
    assert format.tokenizer.convert_ids_to_tokens(format.ends) == [END, "<|done|>"]


def test_a_template_with_no_token_after_a_turn_gets_the_end_token():
    words = tiny_lm.tokenizer("{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}")
    assert parts(Format(words, CHAT, 96), json.dumps(turns("a", "b"))) == ("user: a\nassistant: ", "b" + END)


@given(st.integers(1, 5000), st.integers(0, 5000))
def test_padding_is_short_and_stays_in_the_window(length, room):
    assert length <= padded_length(length, length + room) <= min(length + max(7, length // 8), length + room)


def test_a_row_is_padded_by_its_own_length_alone():
    format = Format(tiny_lm.tokenizer(), PROMPTED, 96)
    rows = as_rows([format.example(["q", "ab"]), format.example(["q", "c" * 40])], format)
    assert rows.lengths.flatten().tolist() == [8, 48]
    ((_, batch),) = rows.batches(rows.lengths.argmin()[None])
    inputs, targets = (tensor[0].tolist() for tensor in batch.values())
    assert format.tokenizer.decode(inputs[:4]) == "q\nab"
    assert targets == [NO_TARGET, *inputs[2:4], format.tokenizer.eos_token_id, *[NO_TARGET] * 4]


def test_long_rows_are_cut_and_empty_ones_skipped_with_notes_on_the_console_alone(cli, tmp_path):
    path = tiny_lm.write_csv(tmp_path / "a.csv", "qa", ("q", "c"), ("q", ""), ("q", "long " * 9), ("q", "b"))
    settings = [*tiny_lm.settings(path), *COLUMNS, *RUN[:3], "model.max_tokens=8"]
    settings += ["dataset.skip_unlabelled=true", "noise.multiplier=1"]
    result = cli(*settings, RUN[3])
    shown = " ".join((result.out + result.err).split())
    assert "line 4 is longer than model.max_tokens=8" in shown and "skipped 1 row(s)" in shown
    assert "3 examples" in cli("epsilon", *settings).out
    assert not any(b"is longer" in file.read_bytes() for file in (tmp_path / "run").iterdir())


def read(*overrides):
    config = config_of(*overrides)
    return text.read(Request(config.dataset, config.model, build_objective(config.objective)))


@pytest.mark.parametrize(
    ("row", "overrides", "message"),
    [
        (("q", " "), COLUMNS, "line 3: the completion is empty"),
        (("q" * 96, "a"), COLUMNS, "line 3: .* leaves no room for a completion"),
        (("x", "y"), ["dataset.header=true"], "set dataset.text"),
        (("x", "y"), ["dataset.prompt=a", "dataset.text=a"], "the same column"),
        (("x", "y"), [*COLUMNS, "model.max_tokens=97"], "model.max_tokens=97 is past the 96"),
        (("x", "y"), ["dataset.messages=a"], "line 2: messages must be a list"),
    ],
)
def test_bad_rows_and_settings(tmp_path, row, overrides, message):
    path = tiny_lm.write_csv(tmp_path / "a.csv", "qa", ("fine", "fine"), row)
    with pytest.raises(DptrainError, match=message):
        read(*tiny_lm.settings(path), *overrides)


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        ("hello", "messages must be a list"),
        ([{"from": "human", "value": "hi"}], 'message 1 needs a "role"'),
        (turns("hi", None), 'message 2 needs a "content"'),
        (turns("hi"), "no assistant's turn"),
        (turns("hi", " "), "an assistant's message is empty"),
        (turns("hi" * 50, "ho"), "leaves no room"),
    ],
)
def test_malformed_messages(messages, message):
    with pytest.raises(RowError, match=message):
        Format(tiny_lm.tokenizer(), CHAT, 96).example([json.dumps(messages)])


def test_the_command_names_a_malformed_conversation_and_spends_nothing(cli, tmp_path):
    path = tiny_lm.write_chats(tmp_path / "a.jsonl", turns("hi", "ho"), turns("hi", None))
    assert_refused(cli(*tiny_lm.settings(path), *RUN), "line 2", 'message 2 needs a "content"')
    assert_nothing_spent(tmp_path / "run")


@pytest.mark.parametrize(
    ("family", "setting", "message"),
    [
        ("bert", "model.tune=lora", "causal"),
        ("gpt2", "model.tune=head", "lora, bias or all"),
        ("gpt2", "dataset.label=q", "dataset.label has no effect"),
    ],
)
def test_unsuitable_settings_are_refused_before_the_count_is_charged(cli, tmp_path, family, setting, message):
    path = tiny_lm.write_csv(tmp_path / "a.csv", "qa", ("x", "y"), ("q", "b"))
    assert_refused(cli(*tiny_lm.settings(path, family), setting, *COLUMNS, *RUN), message)
    assert_nothing_spent(tmp_path / "run")


def test_training_conversations_are_recognised_in_a_test_file_of_another_format(cli, tmp_path):
    chats = [turns("q", f"a{number}") for number in range(30)]
    pq.write_table(pa.table({"messages": chats}), tmp_path / "a.parquet")
    settings = [*tiny_lm.settings(tiny_lm.write_chats(tmp_path / "a.jsonl", *chats)), *RUN[:2]]
    assert_refused(cli("epsilon", *settings, "dataset.test_path=a.parquet"), "test set is the training data")


def test_a_list_of_texts_keeps_its_commas_and_a_missing_conversation_can_be_skipped(cli, tmp_path):
    (tmp_path / "a.txt").write_text('one, two\n"three", four\nfive, six\nseven\n')
    assert cli(*tiny_lm.settings("a.txt"), *RUN, "dataset.header=false").status == 0
    assert dptrain.load(tmp_path / "run").predict(tmp_path / "a.txt")["tokens"].tolist() == [9, 14, 10, 6]
    conversations = [turns("q", "a"), None, [], turns("q", "b")]
    lines = [{"id": number, "messages": messages} for number, messages in enumerate(conversations)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, lines)))
    result = cli("epsilon", *tiny_lm.settings("a.jsonl"), *RUN[:3], "dataset.skip_unlabelled=true")
    assert "2 examples" in result.out, result.err
