"""How columns become inputs: free text, numbers that are codes, spellings of yes and no, and stated types."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
import torch
from own_data import dense, read, read_new, settings, statistics, unsurveyed
from test_table_privacy import Tape

from dptrain.data.estimates import categories, synonyms
from dptrain.errors import DptrainError
from dptrain.findings import Fault, raise_objections
from dptrain.findings.about_inputs import MissedCodes, ReadAsCodesToo, ReadAsText

USUAL_NOISE = 9.0  # about that of the statistics at epsilon 1
CODES = [250, 272, 401, 410, 414, 428, 486, 496, 584, 599]
WORDS = ["pain", "fever", "cough", "stable", "alert", "resting", "walks", "eats", "sleeps", "poorly", "today"]


def patients(count=2000, seed=0):
    """The outcome follows the age, every other code in `finding`, and a word in the note."""
    random = np.random.default_rng(seed)
    age = random.integers(20, 90, count)
    code = random.integers(len(CODES), size=count)
    worried = random.random(count) < 0.5
    odds = (age - 55) / 20 + 4 * (code % 2) + 2 * worried - 3 + random.logistic(size=count)
    return pd.DataFrame(
        {
            "age": age,
            "finding": np.take(CODES, code),
            "visits": random.poisson(3 + (odds > 0)),
            "note": [" ".join([*random.choice(WORDS, 6), "worsening"][: 6 + each]) for each in worried],
            "ward": random.choice(["the old east wing", "the new west wing", "the day case unit"], count),
            "y": (odds > 0).astype(int),
        }
    )


def config_for(frame, folder, **keys):
    frame.to_csv(folder / "a.csv", index=False)
    return settings("table", folder / "a.csv", **{"label": "y", "user": "row", "test_share": 0} | keys)


def columns_of(encoding):
    return {column["name"]: column for column in encoding.table.columns}


def having(key, encoding):
    return [name for name, column in columns_of(encoding).items() if key in column]


def test_free_text_and_codes_are_found_and_long_names_and_counts_are_left_alone(tmp_path):
    source = read(config_for(patients(), tmp_path))
    for seed in range(5):
        encoding = source.fit(statistics(USUAL_NOISE, seed))
        assert (having("words", encoding), having("codes", encoding)) == (["note"], ["finding"])
    assert source.findings_under(encoding) == [ReadAsText(("note",)), ReadAsCodesToo(("finding",))]
    assert len(columns_of(encoding)["ward"]["names"]) == 3


def test_a_name_that_only_codes_have_is_enough_in_a_table_too_small_for_the_test(tmp_path):
    frame = patients(200)
    names = ["icd9", "mainDiagnosis", "dx_2", "age_at_diagnosis", "diagnosis_year", "number_of_dx", "ward"]
    frame = frame[["y"]].assign(**dict.fromkeys(names, frame.finding))
    encoding = read(config_for(frame, tmp_path)).fit(statistics(USUAL_NOISE))
    assert having("codes", encoding) == ["dx_2", "icd9", "mainDiagnosis"]


def test_a_count_whose_bins_tell_its_values_apart_is_no_code(tmp_path):
    random = np.random.default_rng(0)
    episodes = random.poisson(1.5, 9000)
    frame = pd.DataFrame({"illness": episodes, "y": random.random(9000) < np.where(episodes == 1, 0.8, 0.2)})
    source = read(config_for(frame, tmp_path))
    encoding = source.fit(statistics(USUAL_NOISE))
    assert having("codes", encoding) == [] and source.findings_under(encoding) == []


def test_the_owner_hears_of_codes_that_the_noise_hides(tmp_path):
    source = read(config_for(patients(400).drop(columns="note"), tmp_path))
    encoding = source.fit(statistics(USUAL_NOISE))
    assert having("codes", encoding) == []
    assert MissedCodes(("finding",)) in source.findings_under(encoding)


@pytest.mark.parametrize(
    ("keys", "texts"), [({"text": []}, []), ({"text": "ward"}, ["ward"]), ({"categorical": "note"}, [])]
)
def test_the_settings_overrule_the_search_for_text(keys, texts, tmp_path):
    source = read(config_for(patients(), tmp_path, **keys))
    assert having("words", source.fit(statistics(USUAL_NOISE))) == texts


@pytest.mark.parametrize("keys", [{}, {"text": "note"}])
def test_no_word_is_saved_even_of_a_note_that_many_share(keys, tmp_path):
    frame = patients()
    frame.loc[:600, "note"] = "nothing to add"
    encoding = read(config_for(frame, tmp_path, **keys)).fit(statistics(USUAL_NOISE))
    saved = json.dumps(dataclasses.asdict(encoding))
    assert having("words", encoding) == ["note"]
    assert [word for word in [*WORDS, "worsening", "nothing"] if word in saved] == []


def odd_person(rows):
    notes = [f"a long and unusual note, number {row}" for row in range(rows)]
    cells = {"age": 1e17, "finding": 410, "visits": 2.0**70, "note": notes, "ward": notes, "y": 1}
    return pd.DataFrame(cells | {"person": "new"})


@pytest.mark.parametrize(("user", "rows"), [("row", 1), ("person", 40)])
@pytest.mark.parametrize(
    ("objective", "labels"), [("classification", 2), ("classification", 4), ("regression", 2)]
)
def test_one_unit_moves_the_searches_within_their_sensitivity_and_no_other_rows_inputs(
    user, rows, objective, labels, tmp_path, monkeypatch
):
    # A selection has a count for each name that occurs, so a Tape cannot replay it. It has its own tests.
    monkeypatch.setattr(categories, "common_names", lambda *arguments, by_person: [])
    frame = patients(1200).assign(person=lambda rows: "p" + rows.index.astype(str))
    frame["y"] += 2 * (frame.age % (labels // 2))
    first = Tape()
    second = Tape(first)
    answers = None
    results = []
    for tape, table in ((first, frame), (second, pd.concat([frame, odd_person(rows)]))):
        keys = {"user": user, "drop": "person" if user == "row" else None, "size": 1200}
        found = unsurveyed(config_for(table, tmp_path, objective=objective, **keys))
        answers = answers or found.answers(statistics(0.01)) | {"size": 1200}
        source = found.under(answers)
        encoding = source.fit(tape)
        results.append((encoding, dense(source.encode(encoding)[0].inputs)[:1200]))

    (encoding, inputs), (other_encoding, other_inputs) = results
    assert having("words", encoding) == ["note"] and having("codes", encoding) == ["finding"]
    assert encoding == other_encoding and torch.equal(inputs, other_inputs)
    moves = [np.linalg.norm(a[0] - b[0]) / a[1] for a, b in zip(first.calls, second.calls, strict=True)]
    assert max(moves) <= 1 + 1e-9
    assert sum(call[2] for call in first.calls) <= 1


ANSWERS = {"yes": 1, "Y": 1, "TRUE": 1, "1": 1, "no": 0, "n": 0, "False": 0, "0": 0}


@pytest.mark.parametrize(
    ("trained_on", "keys"),
    [
        (list(ANSWERS), {}),
        (["yes", "no"], {}),
        (["Y", "N", "unknown"], {}),
        (["1", "0"], {}),
        (["1", "0", "1", "0", "yes", "no"], {}),
        (["1", "0"], {"categorical": "smokes"}),
        (list(ANSWERS), {"categories": {"smokes": ["yes", "no"]}}),
    ],
)
def test_spellings_of_yes_and_no_are_one_in_training_and_in_scoring(trained_on, keys, tmp_path):
    frame = pd.DataFrame({"smokes": trained_on * 200, "y": [0, 1] * 100 * len(trained_on)})
    config = config_for(frame, tmp_path, **keys)
    source = read(config)
    raise_objections(source.findings, list(Fault))
    encoding = source.fit(statistics(1.0))
    pd.DataFrame({"smokes": list(ANSWERS)}).to_csv(tmp_path / "new.csv", index=False)
    new = read_new(config, encoding, tmp_path / "new.csv")
    assert not new.unread
    inputs = dense(new.rows.inputs)
    no, yes = inputs[-1], inputs[0]
    assert not torch.equal(no, yes)
    assert torch.equal(inputs, torch.stack([(no, yes)[meaning] for meaning in ANSWERS.values()]))
    for text, row in zip(trained_on, dense(source.encode(encoding)[0].inputs), strict=False):
        if text in ANSWERS:
            assert torch.equal(row, (no, yes)[ANSWERS[text]])


@pytest.mark.parametrize(
    "known",
    [
        ["e", "n", "s", "w", "no"],
        ["0", "1", "2", "no", "yes"],
        ["f", "n"],
        ["f", "m", "no"],
        ["absent", "no"],
    ],
)
def test_letters_and_digits_that_answer_no_question_stay_apart(known):
    assert synonyms.merged(known)[0] == known


def test_yes_among_counts_stops_a_run(tmp_path):
    frame = pd.DataFrame({"cigarettes": [*range(18), "yes", "no"] * 20, "y": [0, 1] * 200})
    with pytest.raises(DptrainError, match="'yes' in column 'cigarettes' is not a number"):
        raise_objections(read(config_for(frame, tmp_path)).findings, list(Fault))


def test_stated_types_need_no_vote(tmp_path):
    frame = patients(300)[["age", "finding", "y"]]
    found = unsurveyed(config_for(frame, tmp_path, types={"age": "number", "Finding": "category"}))
    assert "types" not in found.questions
    source = found.under(found.answers(statistics(0.01)) | {"size": 300})
    assert [column.kind for column in source.columns] == ["number", "category"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"types": {"agee": "number"}}, "dataset.types: .* no column 'agee'; did you mean 'age'"),
        ({"past": ["agee"]}, "dataset.past: .* no column 'agee'"),
        ({"text": "notes"}, "dataset.text: .* no column 'notes'; did you mean 'note'"),
        ({"missing": {"*": [9], "agee": [99]}}, "dataset.missing: .* no column 'agee'"),
        ({"missing": {0: [99]}}, "dataset.missing takes a column's name: write 'age'"),
        ({"types": ["age"]}, "dataset.types must give a type for each column"),
        ({"types": {"age": "integer"}}, "must be number, date or category, not integer"),
        ({"types": {"y": "number"}}, "dataset.types has no effect on column 'y'"),
        (
            {"types": {"age": "number"}, "categorical": "age"},
            "dataset.types and dataset.categorical disagree",
        ),
        ({"text": "note", "categorical": "note"}, "is in dataset.text, and also in"),
    ],
)
def test_a_setting_that_could_not_act_is_refused(keys, message, tmp_path):
    with pytest.raises(DptrainError, match=message):
        unsurveyed(config_for(patients(50), tmp_path, **keys))
