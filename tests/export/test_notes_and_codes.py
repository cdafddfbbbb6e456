"""A run on a table with free text and codes: its scores, their explanations, and its ONNX file."""

import numpy as np
import pandas as pd
import pytest
from exported import session_of, succeeded
from sklearn.metrics import roc_auc_score

import dptrain

CODES = [250, 272, 401, 410, 414, 428, 486, 496, 584, 599]
WORDS = ["pain", "fever", "cough", "stable", "alert", "resting", "walks", "eats", "sleeps", "poorly", "today"]
ANSWERS = (["no", "N", "FALSE"], ["yes", "Y", "1"])


def patients(count, seed):
    """Each column adds to the risk: every other code does, and the word "worsening" in a note."""
    random = np.random.default_rng(seed)
    age = random.integers(20, 90, count)
    code = random.integers(len(CODES), size=count)
    worse, smokes = random.integers(2, size=(2, count))
    odds = (age - 55) / 20 + 4 * (code % 2) + 4 * worse + smokes - 4.5 + random.logistic(size=count)
    return pd.DataFrame(
        {
            "age": np.where(random.random(count) < 0.05, -999, age),
            "dx": np.take(CODES, code),
            "note": [" ".join([*random.choice(WORDS, 5), "Worsening."][: 5 + each]) for each in worse],
            "smokes": [random.choice(ANSWERS[each]) for each in smokes],
            "died": (odds > 0).astype(int),
        }
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notes")
    patients(3600, seed=0).to_csv(folder / "train.csv", index=False)
    data = ["dataset=table", f"dataset.path={folder / 'train.csv'}", "dataset.label=died", "dataset.user=row"]
    short = ["privacy.epsilon=4", "train.epochs=8", "optimizer.lr=0.05", "dataset.test_share=0"]
    dptrain.run([*data, *short, f"hydra.run.dir={folder / 'run'}"])
    return folder / "run"


@pytest.fixture(scope="module")
def new():
    return patients(600, seed=1)


def test_the_words_and_the_codes_are_both_used_and_no_word_is_saved(run, new):
    # With one of the two alone, the best possible is 0.81, and with both 0.92.
    assert roc_auc_score(new.died, dptrain.load(run).predict(new)["p_1"]) > 0.87
    for path in run.iterdir():
        if path.is_file():
            assert b"worsening" not in path.read_bytes().lower(), path.name


def test_the_onnx_file_gives_the_scores_of_predict(run, new, cli):
    new = new.assign(note=["", "NA", "Ça s\u2019aggrave, 39.5°C", *new.note[3:]])
    succeeded(cli("export", run, "-o", "export"))
    feed = {name: new[name].to_numpy(float) for name in ("age", "dx")}
    feed |= {name: new[name].to_numpy(object) for name in ("note", "smokes")}
    (scores,) = session_of("export").run(None, feed)
    np.testing.assert_allclose(scores, dptrain.load(run).predict(new)[["p_0", "p_1"]], atol=1e-5)


def test_reasons_name_the_note_and_the_code(run, new):
    lines = dptrain.load(run).predict(new, reasons=4)
    effects = pd.concat(
        lines.pivot(columns=f"reason_{rank}", values=f"reason_{rank}_effect") for rank in range(1, 5)
    )
    effects = effects.groupby(level=0).sum()
    assert roc_auc_score(new.note.str.contains("Worsening"), effects["note"]) > 0.95
    assert roc_auc_score(new.dx.isin(CODES[1::2]), effects["dx"]) > 0.95


def test_the_effect_of_text_needs_rows_and_quotes_none(run, new, cli):
    assert "no word of the free text in 'note'" in succeeded(cli("explain", run)).err
    alone = {column["name"]: column for column in dptrain.load(run).effects()["columns"]}
    assert alone["note"]["spread"] is None and alone["dx"]["spread"] > 0.3

    effects = dptrain.load(run).effects(new)
    columns = {column["name"]: column for column in effects["columns"]}
    assert columns["note"]["spread"] > 0.3 and "worsening" not in str(effects).lower()
    ranked = [int(name) for name, _ in columns["dx"]["levels"]]
    assert set(ranked[:5]) == set(CODES[1::2])
