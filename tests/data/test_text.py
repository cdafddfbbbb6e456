from dataclasses import replace

import numpy as np
import pytest
import torch
from own_data import dense, encoded, read, read_new, real_data, settings, write

from dptrain.data.readers import text as text_reader
from dptrain.data.texts.ngrams import grams
from dptrain.errors import DptrainError

TEXTS = ['"Hi, there', "win 500 now, call", 'so he said"', "win, win", '"Quoted" and more', "win a prize"]
ROWS = [[["ham", "spam"][i % 2], text] for i, text in enumerate(TEXTS)]


def texts_of(source):
    side = source.sides.train
    return list(text_reader._texts(side.inputs, np.arange(len(side.inputs.grid))))


def test_stray_quotes_swallow_no_rows(tmp_path):
    source = read(settings("text", write(tmp_path / "a", ROWS, "\t"), label=0, test_share=0))
    assert texts_of(source) == TEXTS
    assert not source.needs_statistics


@pytest.mark.parametrize("separator", [",", "\t"])
def test_quoted_cells_may_span_lines(separator, tmp_path):
    rows = [
        ["y", "text"],
        ["ham", '"one\ntwo ""2"""'],
        ["spam", "it\u2019s"],
        *(row for row in ROWS if "," not in row[1] and '"' not in row[1]),
        ["ham", "x"],
    ]
    source = read(settings("text", write(tmp_path / "a", rows, separator), label="y", test_share=0))
    assert texts_of(source) == ['one two "2"', "it's", "win a prize", "x"]


def test_a_texts_features_depend_on_that_text_alone(tmp_path):
    config = settings("text", write(tmp_path / "a", ROWS, "\t"), label=0, test_share=0, features=256)
    encoding, train, _ = encoded(config)
    alone = read_new(config, encoding, write(tmp_path / "b", [TEXTS[3].upper(), TEXTS[1]])).rows
    assert torch.equal(dense(alone.inputs), dense(train.inputs)[[3, 1]])
    assert torch.allclose(dense(train.inputs).norm(dim=1), torch.tensor(4.0))
    assert train.inputs.take(torch.arange(0)).shape == (0, 256)
    assert "win" not in str(encoding)


def test_a_list_of_new_texts_keeps_its_commas(tmp_path):
    path = write(tmp_path / "a", [["y", "message"], *ROWS], "\t")
    config = settings("text", path, label="y", test_share=0)
    encoding, train, _ = encoded(config)
    new = read_new(config, encoding, write(tmp_path / "b", ["message", TEXTS[1], TEXTS[3]])).rows
    assert torch.equal(dense(new.inputs), dense(train.inputs)[[1, 3]])


def test_the_text_column_is_asked_for_and_several_are_joined(tmp_path):
    path = write(tmp_path / "a", ["title,body,stars", "a,b,1", "c,,5"])
    keys = {"label": "stars", "objective": "regression", "bounds": {"stars": [1, 5]}, "test_share": 0}
    with pytest.raises(DptrainError, match=r"dataset\.text .* title, body"):
        read(settings("text", path, **keys))
    config = settings("text", path, text=["title", "body"], **keys)
    assert texts_of(read(config)) == ["a b", "c"]
    assert encoded(config)[1].targets.tolist() == [[-2], [2]]


@pytest.mark.parametrize(
    ("name", "label", "count", "positive"),
    [("sms-spam/SMSSpamCollection", 0, 5574, 747), ("sst2/train.tsv.gz", "label", 67349, 37569)],
)
def test_published_files_are_read_whole(name, label, count, positive):
    source = read(settings("text", real_data(name), label=label, test_share=0))
    assert (source.units, source.sides.train.labels.sum()) == (count, positive)


def test_a_blank_line_in_a_list_of_texts_keeps_its_row(tmp_path):
    path = write(tmp_path / "a.csv", ["body,y", *["good,p", "bad,q"] * 3])
    config = settings("text", path, label="y", test_share=0)
    rows = read_new(
        config, encoded(config)[0], write(tmp_path / "b.txt", ["body", "good", "", "bad", ""])
    ).rows
    assert len(rows.inputs) == 3


def test_a_label_column_may_be_named_like_one_of_its_classes(tmp_path):
    path = write(tmp_path / "a", [["spam", "body"], *ROWS], "\t")
    assert read(settings("text", path, label="spam", text="body", test_share=0)).units == 6


@pytest.mark.parametrize(
    "word",
    ["தமிழ்", "हिन्दी", "كَتَبَ", "می\u200cخواهم", "ශ්\u200dරී", "ẹ̀kọ́"],  # noqa: RUF001
    ids=["Tamil", "Hindi", "Arabic", "Persian", "Sinhala", "Yoruba"],
)
def test_marks_and_joiners_stay_in_their_word(word):
    assert {word, f"{word} ok"} <= grams(f"{word} ok")
    assert word not in grams(f"{word} ok", marks=False)


def test_other_texts_hash_as_ever_and_unspaced_scripts_are_still_cut():
    for text in ("Café crème, 3½ €!", "東京タワーへ go", "привет_мир", "❤\ufe0f 👩\u200d💻"):
        assert grams(text) == grams(text, marks=False)
    assert {"กิ", "น"} <= grams("กิน") and {"ខ្", "មែ"} <= grams("ខ្មែរ")


def test_a_run_that_cut_words_at_their_marks_keeps_to_that(tmp_path):
    path = write(tmp_path / "a.csv", ["body,y", *["தமிழ்,p", "மொழி,q"] * 2])
    config = settings("text", path, label="y", test_share=0)
    source, (new, train, _) = read(config), encoded(config)
    old = replace(new, marks_join_words=False)
    assert (dense(train.inputs)[0] != 0).sum() == 2  # the word, and its start
    for rows in (
        source.encode(old)[0],
        source.encode(source.reuse(old))[0],
        read_new(config, old, path).rows,
    ):
        assert (dense(rows.inputs)[0] != 0).sum() == 7  # four pieces, and their pairs


def test_dropping_the_other_columns_leaves_the_text(cli, tmp_path):
    write(tmp_path / "a.csv", ["id,body,y", *(f"{at},word{at},{at % 2}" for at in range(16))])
    result = cli("epsilon", "dataset=text", "dataset.path=a.csv", "dataset.label=y", "dataset.drop=id")
    assert result.status == 0, result.err


def test_a_labels_spelling_holds_for_later_files(tmp_path):
    path = write(tmp_path / "a.csv", ["body;y", *(f"word;{at},5" for at in range(12))])
    test = write(tmp_path / "b.csv", ["body;y", "other;1,250"])
    config = settings("text", path, "regression", label="y", bounds={"y": [-4, 4]}, test_path=test)
    encoding, _, rows = encoded(config)
    assert rows.targets.tolist() == read_new(config, encoding, test, True).rows.targets.tolist() == [[0.625]]
