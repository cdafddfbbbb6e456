"""A corpus is encoded a block at a time, into a store that may be on the disk."""

import json

import numpy as np
import pyarrow as pa
import pytest
import tiny_lm
import torch
from own_data import dense, encoded, read, settings, write
from sklearn.feature_extraction import FeatureHasher

from dptrain.data import on_disk
from dptrain.data.texts import ngrams, sequences, text_blocks, tokenizing
from dptrain.data.texts.chat import RowError
from dptrain.data.texts.sequences import CHAT, PLAIN, PROMPTED, Format, as_rows
from dptrain.errors import DptrainError
from dptrain.formats import cells, long_texts

WORDS = ["so", "é", "12.5", "a longer one", "😀", "<|endoftext|>", "\n", *map(str, range(40))]
TEXTS = [" ".join(np.random.default_rng(size).choice(WORDS, size)) for size in range(40)]


@pytest.fixture(params=["memory", "disk"])
def kept_in(request, monkeypatch):
    monkeypatch.setattr(text_blocks, "_MOST_CHARACTERS", 300)
    if request.param == "disk":
        monkeypatch.setattr(sequences, "_IN_MEMORY", 500)
        for store in (on_disk.Store, on_disk.RaggedStore):
            monkeypatch.setattr(store.__init__, "__defaults__", (500,))
    return request.param


def test_hashed_texts_are_the_hashers_at_their_norm(kept_in):
    column = ngrams.hashed(iter(TEXTS), 64)
    assert isinstance(column.groups.positions, on_disk.OnDisk) == (kept_in == "disk")
    counts = FeatureHasher(64, input_type="string").transform(map(ngrams.grams, TEXTS)).toarray()
    expected = ngrams.NORM * counts / np.linalg.norm(counts, axis=1, keepdims=True).clip(min=1)
    np.testing.assert_allclose(dense(column), expected, rtol=1e-6)
    np.testing.assert_allclose(dense(column.only(np.array([9, 0, 9]))), expected[[9, 0, 9]], rtol=1e-6)
    assert not column.take(torch.tensor([0])).any()


def test_a_classifiers_ids_are_the_tokenizers_own(kept_in):
    words = tiny_lm.tokenizer()
    words.pad_token = "<|done|>"
    column, full = tokenizing.tokenised(iter(TEXTS), words, 32)
    assert isinstance(column, on_disk.OnDisk) == (kept_in == "disk")
    expected = words(TEXTS, padding="max_length", truncation=True, max_length=32)
    assert dense(column).tolist() == expected["input_ids"]
    assert full == sum(mask[-1] for mask in expected["attention_mask"])


@pytest.mark.parametrize("form", [PLAIN, PROMPTED, CHAT])
def test_a_row_has_the_same_tokens_in_any_block(kept_in, form):
    format = Format(tiny_lm.tokenizer(), form, 64)
    pairs = list(zip(reversed(TEXTS), TEXTS, strict=True))
    chats = [[{"role": "user", "content": q}, {"role": "assistant", "content": a}] for q, a in pairs]
    rows = {PLAIN: [[a] for a in TEXTS], PROMPTED: pairs, CHAT: [[json.dumps(chat)] for chat in chats]}[form]
    kept = []
    for texts, example in zip(rows, format.examples(rows), strict=True):
        if isinstance(example, RowError):
            with pytest.raises(type(example)):
                format.example(texts)
        else:
            kept.append((texts, example))
    assert 5 < len(kept) < len(rows)
    together = as_rows((example for _, example in kept), format)
    assert isinstance(together.inputs.positions, on_disk.OnDisk) == (kept_in == "disk")
    for number, (texts, _) in enumerate(kept):
        alone = as_rows([format.example(texts)], format).take(torch.tensor([0]))
        assert all(map(torch.equal, alone.values(), together.take(torch.tensor([number])).values()))


def test_long_texts_in_a_file_make_the_same_column_as_in_memory(monkeypatch):
    texts = [TEXTS[at] * 3 for at in np.random.default_rng(0).integers(40, size=300)]
    whole = pa.array(texts, pa.large_string())
    chunks = pa.chunked_array([whole[:0], whole[:70], whole[70:]])
    in_memory = cells.Cells.of(chunks)
    monkeypatch.setattr(long_texts, "IN_MEMORY", 1000)
    monkeypatch.setattr(long_texts, "_BYTES_AT_ONCE", 700)
    monkeypatch.setattr(cells, "_BYTES_IN_A_BLOCK", 2000)
    in_file = cells.Cells.of(chunks)
    assert isinstance(in_file._stored, long_texts.LongTexts) and len(in_file.blocks()) > 3
    for rows in (np.arange(300), np.arange(5, 20), np.array([texts.index("")]), np.arange(0)):
        ours, theirs = in_file.take(rows), in_memory.take(rows)
        assert ours.values == theirs.values and np.array_equal(ours.codes, theirs.codes)
        assert np.array_equal(ours.among({""}), theirs.among({""}))


def test_a_saved_dataset_is_read_as_its_rows_in_a_file_are(tmp_path):
    datasets = pytest.importorskip("datasets")
    rows = [{"text": f"text {row}", "y": row % 2} for row in range(60)]
    dataset = datasets.Dataset.from_list(rows)
    dataset.save_to_disk(tmp_path / "saved", num_shards=3)
    (tmp_path / "saved" / "cache-1.arrow").write_bytes(b"not a part")
    file = write(tmp_path / "a.jsonl", map(json.dumps, rows))
    from_folder, from_file = (
        encoded(settings("text", path, label="y")) for path in (tmp_path / "saved", file)
    )
    for ours, theirs in zip(from_folder[1:], from_file[1:], strict=True):
        assert torch.equal(dense(ours.inputs), dense(theirs.inputs))
        assert torch.equal(ours.targets, theirs.targets)

    part = tmp_path / "saved" / "data-00001-of-00003.arrow"
    part.write_bytes(part.read_bytes()[:-100])
    with pytest.raises(DptrainError, match=r"cannot read .*saved as a saved Dataset"):
        read(settings("text", part.parent, label="y"))
    part.unlink()
    with pytest.raises(DptrainError, match="it lacks the part data-00001"):
        read(settings("text", part.parent, label="y"))
    datasets.DatasetDict(train=dataset).save_to_disk(tmp_path / "splits")
    with pytest.raises(DptrainError, match="name the folder of one split"):
        read(settings("text", tmp_path / "splits", label="y"))


@pytest.mark.cuda
def test_a_store_hands_out_the_same_rows_on_a_gpu(kept_in):
    column = ngrams.hashed(TEXTS, 64)
    on_gpu = dense(column.to(torch.device("cuda")))
    assert on_gpu.is_cuda and torch.equal(on_gpu.cpu(), dense(column))
