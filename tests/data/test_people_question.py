"""Which columns, arrays and image paths are taken to show people who repeat."""

import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch

from dptrain.data.images.image_ids import ids_of
from dptrain.data.images.image_people import person_setting
from dptrain.data.images.listings import Listing
from dptrain.formats.grid import Cells, Grid
from dptrain.tables.identifiers import people_columns, seems_to_name_people

ROWS = 1200
FIRST_NAMES = ["Maria", "Kwame", "John", "Aiko", "Peter", "Noor", "Ines", "Bo", "Tariq", "Ulla"]
SPELLINGS = {
    "numbers": lambda person: person + 1,
    "long numbers": lambda person: 1_000_003 + person * 7919,
    "codes": lambda person: f"AB-{person:04}",
    "UUIDs": lambda person: uuid.uuid5(uuid.NAMESPACE_OID, str(person)),
    "addresses": lambda person: f"p{person}@example.org",
    "names": lambda person: (
        f"{FIRST_NAMES[person % 10]} {chr(65 + person // 260)}{chr(97 + person // 10 % 26)}"
    ),
}


def found(table, header=True):
    """The names of the columns that are taken for people's ids."""
    columns = [
        Cells.of(pa.chunked_array([list(map(str, each))], pa.large_string())) for each in table.values()
    ]
    grid = Grid(Path("a.csv"), list(table) if header else None, columns, np.arange(len(columns[0].codes)))
    chosen = people_columns(grid, list(range(len(columns))), lambda column: columns[column].among({"", "na"}))
    return [list(table)[column] for column in chosen]


def about(people):
    """Columns that describe the person of each row, and one that is measured anew."""
    random = np.random.default_rng(1)
    return {
        "age": random.integers(18, 90, ROWS)[people],
        "sex": random.choice(["F", "M"], ROWS)[people],
        "pulse": random.normal(80, 12, len(people)).astype(int),
    }


@pytest.mark.parametrize(
    "name",
    [
        *("patient_id", "PatientID", "subjectId", "id", "MRN", "USUBJID", "customer", "subject_no", "pid"),
        *("Patientennummer", "id_paciente", "numéro du patient", "Kunden-Nr.", "患者ID", "환자번호"),
    ],
)
def test_one_duplicate_is_enough_under_the_name_of_a_persons_id(name):
    others = about(np.arange(30))
    assert found({name: [*range(29), 7], **others}) == [name]
    assert found({name: range(30), **others}) == []
    assert found({name: [*range(28), "", ""], **others}) == []


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("count", [40, 300, 1100])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_shuffled_ids_are_found_without_a_telling_name(spelling, count, header):
    people = np.random.default_rng(0).permutation(ROWS) % count
    ids = [SPELLINGS[spelling](int(person)) for person in people]
    assert found({**about(people), "wer": ids}, header) == ["wer"]


def test_one_row_for_each_time_shows_a_subject():
    table = {"llama": np.repeat(list("abcdefgh"), 6), "week": np.tile(range(6), 8), "mass": range(48)}
    assert found(table) == ["llama"]


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("in_order", [True, False])
def test_other_things_that_repeat_are_not_people(header, in_order):
    random = np.random.default_rng(0)
    draws = random.integers(0, 60, ROWS)
    columns = {
        "troponin": random.lognormal(4, 1, ROWS).astype(int),
        "creatinine": random.normal(1, 0.3, ROWS).round(2),
        "commune": [f"Saint Paul {chr(65 + each % 26)}" for each in draws],
        "position": [f"Senior {chr(65 + each % 26)} Engineer" for each in draws],
        "dx": [f"{chr(65 + each % 9)}{each}.1" for each in draws],
        "bought": [f"SKU-{each:04}" for each in draws],
        "unit": [f"Ward {each}" for each in draws],
        "seen": [f"2021-{each % 12 + 1:02}-{each % 28 + 1:02}" for each in draws],
        "remark": [f"John said that he has felt unwell for {each} days" for each in draws],
        "student": random.choice(["yes", "no"], ROWS),
        "subject": random.choice(["Art", "Maths", "Latin", "Music", "Physics", "History"], ROWS),
        "num_child": random.poisson(1.5, ROWS),
    }
    for name, values in columns.items():
        table = {name: np.sort(values) if in_order else values, **about(np.arange(ROWS))}
        assert found(table, header) == [], name


def test_a_family_is_not_a_person():
    assert found({"nucleus": np.arange(ROWS) // 4, **about(np.arange(ROWS))}) == []


def test_pupils_who_are_numbered_within_each_school_do_not_repeat():
    rows = np.arange(ROWS)
    assert found({"school": rows // 30, "pupil": rows % 30, **about(rows)}) == []


def test_copied_rows_do_not_make_a_measurement_an_id():
    table = {"platelets": np.random.default_rng(0).integers(100_000, 400_000, ROWS), **about(np.arange(ROWS))}
    assert found({name: [*values, *values[:100]] for name, values in table.items()}) == []


def test_a_unique_id_of_a_person_settles_it():
    assert found({"patient_id": range(60), "seen_by": [f"d{row % 9}@example.org" for row in range(60)]}) == []


def test_the_column_with_more_people_comes_first():
    assert found({"mother_id": np.arange(60) // 6, "child_id": np.arange(60) // 3}) == [
        "child_id",
        "mother_id",
    ]


@pytest.mark.parametrize("name", ["patient_id", "patient_ids", "groups", "subject", "subjects", "userIds"])
def test_an_array_of_people(name):
    ids = np.random.default_rng(0).integers(0, 12, 200)
    for form in (ids, ids.tolist(), torch.tensor(ids), np.array([f"p{each}".encode() for each in ids])):
        assert seems_to_name_people(name, form)
    assert not seems_to_name_people(name, range(200))
    assert not seems_to_name_people(name, [])
    assert not seems_to_name_people(name, np.ones((200, 3)))


@pytest.mark.parametrize("name", ["y", "labels", "targets", "idx", "weights", "x", "class_id", "token_ids"])
def test_other_arrays(name):
    assert not seems_to_name_people(name, np.arange(1000) // 10)


def paths(form, people=24, images=3):
    """Paths in two class folders, with half of the people in each."""
    return [
        f"{'ab'[person % 2]}/"
        + form.format(p=person, i=image, n=person * images + image, name=FIRST_NAMES[person % 10])
        for person in range(people)
        for image in range(images)
    ]


@pytest.mark.parametrize(
    ("form", "plain"),
    [
        ("P{p:03}_{i}.png", "prefix"),
        ("{p:04}_left{i}.png", "prefix"),
        ("{name}{p}_{i}.png", "prefix"),
        ("patient{p}/img{i}.png", "folder"),
        ("{p:05}/{i}.png", "folder"),
        ("sub-{p:02}_ses-{i}.png", "prefix"),
        ("scan_P{p:03}_{i}.png", None),
        ("patient{p}-slice{i}.png", None),
        ("batch{i}/site1_subject{p}_{i}.png", None),
        ("IM-{p:04}-{i:04}.jpeg", None),
        ("OAS1_{p:04}_MR1_{i}.png", None),
        ("mri/{p:03}/{i}.png", None),
    ],
)
def test_the_setting_groups_the_images_by_person(form, plain):
    names = paths(form)
    setting = person_setting(names)
    ids = ids_of(Listing(Path(), names), setting)
    assert len(set(ids)) == 24 and ids[::3] == ids[1::3] == ids[2::3]
    assert plain is None or setting == plain


@pytest.mark.parametrize(
    "form",
    [
        "img_{n:03}.png",
        "cat_{n}.jpg",
        "{n:04}.png",
        "{n:04}_x.png",
        "patient{n}_scan.png",
        "IMG_202401{p:02}_12000{i}.jpg",
        "202401{p:02}_12000{i}.jpg",
        "2024-01-{p:02}/{i}.jpg",
        "batch{p}/{i}.png",
        "kind{i}/{n}.png",
        "n014407{p:02}_{n}.JPEG",
    ],
)
def test_paths_without_people(form):
    assert person_setting(paths(form)) is None


def test_one_prefix_a_class_and_numbers_that_start_again_in_each_class():
    assert person_setting([f"{kind}/k{kind:03}_{n}.png" for kind in range(30) for n in range(5)]) is None
    assert person_setting([f"{kind}/{n:03}_{kind}.png" for kind in "abc" for n in range(50)]) is None
    assert person_setting([]) is None
