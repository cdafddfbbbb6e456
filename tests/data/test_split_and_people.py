"""Who is held out, who counts as one person, and what is said when either weakens the guarantee."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from own_data import findings_of, read, request, settings, unsurveyed, write
from PIL import Image
from table_grids import resumed
from torch.utils.data import Dataset, Subset, TensorDataset

from dptrain.data import earlier_splits, overlap
from dptrain.data.people import canonical_id
from dptrain.data.readers.custom import from_datasets
from dptrain.data.rows import INPUT
from dptrain.errors import DptrainError
from dptrain.findings import Caveat
from dptrain.findings.about_cells import RareKeys
from dptrain.findings.about_rows import IdsCutToZeros, IdsKeptApart, JoinedIds, SameLabelsOnBothSides

RANDOM = np.random.default_rng(0)
MEASURED = [[round(x, 4), round(w, 2), "pq"[int(x > 0)]] for x, w in RANDOM.normal(size=(300, 2))]


def source_of(tmp_path, rows, name="a.csv", **keys):
    return read(settings("table", write(tmp_path / name, rows), **{"label": "y"} | keys))


def held_out(tmp_path, rows, **keys):
    body = rows[1:] if keys.get("header", True) else rows
    return Counter(tuple(body[row]) for row in source_of(tmp_path, rows, **keys).sides.test.rows)


def caveats(source):
    return findings_of(Caveat, source)


SAME_DATA = "the test set is the training data"


def survey(count, questions=5, seed=0):
    answers = np.random.default_rng(seed).choice(list("abc"), (count, questions + 1))
    return [[*"uvwxz"[:questions], "y"], *answers.tolist()]


@pytest.mark.parametrize("blank", ["", "unknown", "-"])
@pytest.mark.parametrize("value", ["5", "2024-01-02", "some"])
def test_a_value_in_an_empty_column_moves_no_other_row(tmp_path, blank, value):
    rows = [["x", "empty", "y"], *([x, blank, y] for x, _, y in MEASURED)]
    added = (0.5, value, "p")
    before, after = held_out(tmp_path, rows), held_out(tmp_path, [*rows, added])
    assert before.total() > 40 and after - Counter([added]) == before


def test_values_in_a_spare_last_column_move_no_other_row(tmp_path):
    rows, added = [[y, x, ""] for x, _, y in MEASURED], [("p", n + 0.5, 5) for n in range(10)]
    before, after = (held_out(tmp_path, each, label=0, header=False) for each in (rows, [*rows, *added]))
    assert before.total() > 40 and after - Counter(added) == before


def test_a_json_row_with_a_rare_key_moves_no_row_without_it(tmp_path):
    def side(*more):
        rows = [{"x": x, "w": w, "y": y} for x, w, y in MEASURED] + [{"a": "nuts", "y": "p"}, *more]
        held = source_of(tmp_path, map(json.dumps, rows), "a.jsonl").sides.test.rows
        return held[held < len(MEASURED)].tolist()

    assert side() == side({"a": "eggs", "y": "q"})


@pytest.mark.parametrize("form", ["March {}th, 2020", "{}th March 2020", "{},Mar,2020", "Mar\t{}\t2020 1:30"])
def test_one_more_date_moves_no_other_row(tmp_path, form):
    rows = [
        ["x", "day", "y"],
        *([x, f'"{form.format(4 + n % 17)}"', y] for n, (x, _, y) in enumerate(MEASURED)),
    ]
    added = (0.5, "4 March 2021", "p")
    before, after = (held_out(tmp_path, each, categorical=["day"]) for each in (rows, [*rows, added]))
    assert after - Counter([added]) == before


def test_one_longer_label_moves_no_other_row_of_an_array(tmp_path):
    x = RANDOM.normal(size=(101, 1))

    def side(labels):
        np.savez(tmp_path / "a.npz", x=x[: len(labels)], y=np.array(labels)[:, None])
        test = read(settings("arrays", tmp_path / "a.npz", classes=["a", "b", "other"])).test
        return set(test.take(torch.arange(len(test)))[INPUT].ravel().tolist())

    assert len(side([*"ab" * 50]) ^ side([*"ab" * 50, "other"])) <= 1


@pytest.mark.parametrize("levels", [["-1", "1"], ["(1)", "1"], ["1", "10", "100"], ["0.05", "0.5", "5"]])
def test_rows_that_differ_in_sign_or_size_are_drawn_apart(tmp_path, levels):
    cells = np.random.default_rng(0).choice(levels, (1000, 10)).tolist()
    source = source_of(tmp_path, [[*"abcdefghijy"], *([*row, n % 2] for n, row in enumerate(cells))])
    assert 140 < len(source.sides.test.rows) < 260


def test_a_quantity_to_predict_tells_equal_inputs_apart(tmp_path):
    rows = [["arm", "y"], *(["ab"[n % 2], x] for n, (x, _, _) in enumerate(MEASURED))]
    arms = Counter(arm for arm, _ in held_out(tmp_path, rows, objective="regression"))
    assert all(15 < arms[arm] < 45 for arm in "ab")


def test_copies_of_an_image_fall_on_one_side(tmp_path):
    for shade in range(40):
        (folder := tmp_path / "ab"[shade % 2]).mkdir(exist_ok=True)
        for name in (f"{shade}.png", f"{shade} copy.png"):
            Image.new("L", (4, 4), shade).save(folder / name)
    source = read(settings("image_folder", tmp_path))
    train, test = (
        set(rows.take(torch.arange(len(rows)))[INPUT][:, 0, 0, 0].tolist())
        for rows in source.encode(source.encoding)
    )
    assert test and not train & test


def test_the_split_follows_neither_spellings_nor_types(tmp_path):
    def side(spell, **keys):
        rows = [
            ["x", "seen", "y"],
            *([*spell(1000 + i / 4, 1 + i % 28, 1 + i % 12), i % 2] for i in range(200)),
        ]
        return source_of(tmp_path, rows, **keys).sides.test.rows.tolist()

    plain = side(lambda x, day, month: [x, f"2024-{month:02}-{day:02}"])
    assert plain == side(lambda x, day, month: [f'"${x:,.3f}"', f"{day}/{month}/2024"])
    assert plain == side(lambda x, day, month: [f'"{x} kg"'.replace(".", ","), f"{month}/{day}/2024"])
    assert plain == side(lambda x, day, month: [x, f"{day}.{month}.2024"], categorical=["x", "seen"])


def test_a_cells_form_is_the_same_beside_a_cell_that_is_not_ascii(tmp_path):
    cells = ["a1", "1a", "#7", "12 mg/dl", "3 m2", "$5", "5 abcdefghi", "1e5", "(4)", "x", "7_", "1 a b"]
    rows = [["a", "x", "y"], *([cell, n + 0.5, n % 2] for n in range(20) for cell in cells)]
    added = ("Köln", 1, 0)
    before, after = (held_out(tmp_path, each, categorical=["a"]) for each in (rows, [*rows, added]))
    assert before.total() > 30 and after - Counter([added]) == before


def test_the_split_stays_as_saved_runs_need_it(tmp_path):
    cells = ["", "n/a", "-1,234.50", "71 kg", "12%", "2024-02-01", "1/2/24 10:30", "Ünï", "A 12", "1e-3", "0"]
    rows = [["a", "b", "y"], *([f'"{a}"', f'"{b}"', n % 2] for n, a in enumerate(cells) for b in cells)]
    config = settings("table", write(tmp_path / "a.csv", rows), label="y", categorical=["a", "b"])
    source = read(config)
    held = [0, 1, 3, 4, 9, 26, 29, 36, 38, 39, 42, 44, 45, 46, 49, 52, 54, 57]
    held += [58, 73, 74, 88, 89, 92, 93, 95, 97, 105, 106, 112, 117, 118]
    assert source.sides.test.rows.tolist() == held
    held = [4, 9, 15, 20, 22, 23, 24, 40, 41, 46, 49, 57, 64, 65, 70, 75, 82, 83, 95, 97, 113, 118]
    for split in (earlier_splits.SECOND, earlier_splits.THIRD):
        assert resumed(config, replace(source.fit(None), split=split)).sides.test.rows.tolist() == held


def test_a_record_that_was_saved_a_few_times_does_not_test_itself(tmp_path):
    test = held_out(tmp_path, [["x", "w", "y"], *MEASURED * 4])
    assert set(test.values()) == {4} and 40 < len(test) < 80


def held_texts(tmp_path, kinds):
    rows = [["body", "y"], *([f"reply {chr(97 + kind)}", kind % 2] for kind in kinds)]
    source = read(settings("text", write(tmp_path / "a.csv", rows), label="y", features=64))
    return np.array(kinds)[source.sides.test.rows]


def held_table_rows(tmp_path, kinds):
    rows = [[*"uvwy"], *([kind // 6, "abc"[kind // 2 % 3], "x", kind % 2] for kind in kinds)]
    return np.array(kinds)[source_of(tmp_path, rows).sides.test.rows]


def held_items(source):
    return source.test.take(torch.arange(len(source.test)))[INPUT][:, 0].long().numpy()


def held_array_rows(tmp_path, kinds):
    np.savez(tmp_path / "a.npz", x=np.float32(kinds)[:, None], y=np.array(kinds) % 2)
    return held_items(read(settings("arrays", tmp_path / "a.npz")))


def held_dataset_items(tmp_path, kinds):
    items = TensorDataset(torch.tensor(kinds).float()[:, None], torch.tensor(kinds) % 2)
    return held_items(read(settings("custom"), items))


@pytest.mark.parametrize("held", [held_texts, held_table_rows, held_array_rows, held_dataset_items])
def test_few_distinct_rows_are_divided_as_asked_and_one_more_copy_moves_no_other(tmp_path, held):
    kinds = [row % 18 for row in range(600)]
    before = np.bincount(held(tmp_path, kinds), minlength=18)
    assert 90 < before.sum() < 150 and np.count_nonzero(before) >= 17 and before.max() < 17
    for added in (0, 7, 11):
        moved = np.bincount(held(tmp_path, [added, *kinds]), minlength=18) - before
        assert moved[added] in (0, 1) and not np.delete(moved, added).any()


@pytest.mark.parametrize(
    "spellings",
    [
        ["3", "00003", "3.0", "03.00", "+3", "'003", '="003"', "3,0", "b'3'", "\uff13"],
        ["100000", "1e+05", "1.00E+05", "100,000", "100 000", "100.000", "100,000.00"],
        ["100000", "1,00,000", "100,000.000", "100.000,000"],
        ["9434765919", "943 476 5919", "943-476-5919", "(943) 476-5919"],
        ["021391234", "02139-1234"],
        ["12e3", "1.20E+04"],
        ["123-45-6789", "123456789"],
        ["{0F8FAD5B-D9CB-469F-A165-70867728950E}", "0f8fad5bd9cb469fa16570867728950e"],
    ],
)
def test_respelled_ids_are_one(spellings):
    assert len({canonical_id(text) for text in spellings}) == 1


@given(st.lists(st.integers(-(10**20), 10**20), unique=True), st.sampled_from(["{}", "P{}", "{}-1"]))
def test_different_ids_stay_apart(numbers, form):
    assert len({canonical_id(form.format(number)) for number in numbers}) == len(numbers)


def visits(*forms, people=range(200)):
    return [["id", "x", "y"], *([form.format(n), n % 7, "pq"[n % 2]] for form in forms for n in people)]


def test_a_person_whose_id_lost_its_zeros_is_one_unit(tmp_path):
    source = source_of(tmp_path, visits("{:05}", "{}"), user="id", test_share=0)
    assert source.units == 200 and JoinedIds("00000", "0") in source.findings
    test = write(tmp_path / "b.csv", visits("{}", people=[3]))
    with pytest.raises(DptrainError, match=r"b\.csv, line 2: this person .* as '00003'"):
        source_of(tmp_path, visits("{:05}"), user="id", test_path=test)


def test_a_released_run_keeps_its_people_and_says_so(tmp_path):
    config = settings(
        "table", write(tmp_path / "a.csv", visits("{:05}", "{}")), label="y", user="id", test_share=0
    )
    saved = replace(read(config).fit(None), split=earlier_splits.FIRST)
    source = resumed(config, saved)
    assert source.units == 400 and caveats(source) == [IdsKeptApart()]


def test_ids_that_lost_digits_are_not_taken_for_other_people(tmp_path):
    people = [123456789012 + 7654321 * n for n in range(20)]
    with pytest.raises(DptrainError, match="digits lost"):
        source_of(tmp_path, visits("{}", "{:.5E}", people=people), user="id")
    people = [1234567890123451 + 7654321 * n for n in range(20)]
    rows = visits("{}", people=people + [each // 10 * 10 for each in people])
    assert caveats(source_of(tmp_path, rows, user="id")) == [IdsCutToZeros()]
    assert not caveats(source_of(tmp_path, visits("{}", people=range(10**15, 10**15 + 50)), user="id"))


def test_ids_with_three_decimals_are_not_taken_for_thousands(tmp_path):
    with pytest.raises(DptrainError, match=r"'1\.000' may be 1 "):
        source_of(tmp_path, visits("{}", "{}.000"), user="id")
    rows = [
        ["id", "x", "y"],
        *([who, 1, n % 2] for n, who in enumerate(["1", "2", "1.000", "1.001", "2.000"])),
    ]
    assert source_of(tmp_path, rows, user="id", test_share=0).units == 5


def test_a_released_run_keeps_an_id_that_looks_like_a_missing_one(tmp_path):
    config = settings("table", write(tmp_path / "a.csv", visits("{}")), label="y", user="id", test_share=0)
    saved = replace(read(config).fit(None), split=earlier_splits.FIRST)
    write(tmp_path / "a.csv", [*visits("{}"), [".a", 1, "p"]])
    assert resumed(config, saved).units == 201


def test_a_json_key_of_one_person_is_not_saved(tmp_path):
    rows = [{"id": n // 12, "x": x, "y": y} for n, (x, _, y) in enumerate(MEASURED)]
    rows[:12] = [row | {"id": "0" * (1 + n % 2), "insulin": 1} for n, row in enumerate(rows[:12])]
    source = source_of(tmp_path, map(json.dumps, rows), "a.jsonl", user="id")
    assert source.layout["inputs"] == ["x"] and findings_of(RareKeys, source)[0].first == "insulin"


def test_ids_in_arrays_are_joined_and_kept_off_the_test_side(tmp_path):
    x, y = RANDOM.normal(size=(40, 2)), np.arange(40) % 2
    np.savez(
        tmp_path / "a.npz", x=x, y=y, who=[form.format(n) for form in ("{:03}", "{}") for n in range(20)]
    )
    assert read(settings("arrays", tmp_path / "a.npz", user="who", test_share=0)).units == 20
    config = settings("arrays", tmp_path / "a.npz", user="who", test_path=tmp_path / "b.npz")
    np.savez(tmp_path / "b.npz", x=-x, y=y, who=np.arange(40) + 19)
    with pytest.raises(DptrainError, match="test row 0: this person"):
        read(config)
    np.savez(tmp_path / "b.npz", x=-x, y=y)
    with pytest.raises(DptrainError, match="no ids for its test rows"):
        read(config)


IDS = {
    "padded, in runs": [f"{n // 2:05}" for n in range(600)],
    "a visit each year": [n % 50 for n in range(600)],
    "addresses": [f"{''.join(name)}@example.org" for name in RANDOM.choice(list("abcdef"), (600, 3))],
}
MEASUREMENTS = {
    "ages": RANDOM.integers(18, 90, 600),
    "pressures": RANDOM.normal(300, 60, 600).astype(int),
    "salaries": RANDOM.integers(200, 500, 600) * 100,
    "fractions": RANDOM.normal(size=600).round(2),
    "dates": np.datetime64("2024-01-01") + np.sort(RANDOM.integers(0, 200, 600)),
    "towns": ["".join(name) for name in RANDOM.choice(list("abcdefg"), (600, 2))],
    "row numbers": range(600),
}


@pytest.mark.parametrize("name", [*IDS, *MEASUREMENTS])
def test_repeating_ids_are_noticed_under_any_name(tmp_path, name):
    values = (IDS | MEASUREMENTS)[name]
    rows = [["k", "x", "y"], *([value, n + 0.5, n % 2] for n, value in enumerate(values))]
    config = settings("table", write(tmp_path / "a.csv", rows), label="y", test_share=0)
    if name in IDS:
        with pytest.raises(DptrainError, match=r"dataset\.user=k"):
            unsurveyed(config)
    else:
        assert unsurveyed(config).units == 600


@pytest.mark.parametrize("name", ["record_id", "MRN", "subject"])
def test_a_single_repeated_id_is_asked_about(tmp_path, name):
    with pytest.raises(DptrainError, match=f"dataset.user={name}"):
        source_of(tmp_path, [[name, "x", "y"], *([max(n, 1), n, n % 2] for n in range(30))], drop=name)


@pytest.mark.parametrize("kind", ["table", "text"])
@pytest.mark.parametrize(
    ("test", "verdict"),
    [
        (MEASURED[:200], "refused"),
        (MEASURED[199::-1], "refused"),
        (MEASURED[:20], "refused"),
        (MEASURED, "refused"),
        (MEASURED[180:], "warned"),
        (MEASURED[200:], "clean"),
    ],
)
def test_training_rows_in_the_test_file(tmp_path, kind, test, verdict):
    paths = (write(tmp_path / n, [["x", "w", "y"], *r]) for n, r in (("a", MEASURED[:200]), ("b", test)))
    keys = {"text": "x"} if kind == "text" else {}
    config = settings(kind, next(paths), label="y", test_path=next(paths), **keys)
    if verdict == "refused":
        with pytest.raises(DptrainError, match=SAME_DATA):
            read(config)
    else:
        assert ("warned" if caveats(read(config)) else "clean") == verdict


@pytest.mark.parametrize("part", [slice(-2, None, -1), slice(500)])
def test_a_survey_that_is_tested_on_itself_is_refused(tmp_path, part):
    header, *rows = survey(5000)
    test = write(tmp_path / "b.csv", [header, *rows[part]])
    with pytest.raises(DptrainError, match=SAME_DATA):
        source_of(tmp_path, [header, *rows], test_path=test)


def test_rows_that_match_by_chance_give_no_caveat():
    for seed in range(60):
        draws = np.random.default_rng(seed).zipf(1.1 + seed % 5 / 4, 2000).astype("S")
        cut = [50, 400, 1000, 1600][seed % 4]
        assert not overlap.shared_rows(draws[:cut], draws[cut:])
        assert not overlap.shared_rows(np.sort(draws[:cut]), np.sort(draws[cut:]))


def test_training_rows_among_test_arrays_items_and_images(tmp_path):
    x, y = RANDOM.normal(size=(40, 2)), np.arange(40) % 2
    np.savez(tmp_path / "a.npz", x=x, y=y, x_test=x[:20].astype(np.float32), y_test=y[:20])
    with pytest.raises(DptrainError, match=SAME_DATA):
        read(settings("arrays", tmp_path / "a.npz"))

    class Noisy(Dataset):
        __len__ = lambda self: 40  # noqa: E731
        __getitem__ = lambda self, row: (torch.randn(2), row % 2)  # noqa: E731

    def copy():
        return TensorDataset(torch.tensor(x), torch.tensor(y))

    noisy = Noisy()
    for pair, void in (
        ((copy(), copy()), True),
        ((noisy, Subset(noisy, range(20))), True),
        ((Subset(noisy, range(20, 40)), Subset(noisy, range(20))), False),
    ):
        notes = from_datasets(request(settings("custom")), pair).findings
        assert any(isinstance(note, Caveat) and note.voids for note in notes) == void
    assert caveats(from_datasets(request(settings("custom")), (noisy, copy()))) == [SameLabelsOnBothSides()]

    for side in ("train", "test"):
        for shade in range(8):
            (folder := tmp_path / "images" / side / "ab"[shade % 2]).mkdir(parents=True, exist_ok=True)
            Image.new("L", (4, 4), shade).save(folder / f"{side}{shade}.png")
    with pytest.raises(DptrainError, match=SAME_DATA):
        read(settings("image_folder", tmp_path / "images"))
