"""Images whose labels and people are in a table."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from own_data import dense, encoded, read, read_new, settings, told, write
from scan_files import write_image

import dptrain
from dptrain.errors import DptrainError

LABELS = ("no", "yes")


def write_images(folder, count=40):
    """Each image's shade is 5 times its number, and the odd ones are of the class yes."""
    for number in range(count):
        write_image(folder / f"x{number:02}.png", np.full((4, 4), 5 * number, np.uint8))
    return [[f"x{number:02}.png", LABELS[number % 2]] for number in range(count)]


def manifest_settings(path, objective="classification", **keys):
    return settings("image_folder", path, objective, **{"image_size": 4, "test_share": 0} | keys)


def numbers(rows):
    return ((dense(rows.inputs).mean((1, 2, 3)) * 0.25 + 0.5) * 51).round().long()


def assert_rightly_labelled(config, count=40):
    encoding, train, _ = encoded(config)
    assert encoding.outputs == list(LABELS) and len(train) == count
    assert (numbers(train) % 2 == train.targets).all()


@pytest.mark.parametrize(
    "header", [["file_name", "label"], ["filename", "diagnosis"], ["Image", "Class"], ["path", "target"]]
)
def test_a_metadata_file_beside_images_needs_no_setting(tmp_path, header):
    write(tmp_path / "metadata.csv", [header, *write_images(tmp_path)[::-1]])
    assert_rightly_labelled(manifest_settings(tmp_path))


@pytest.mark.parametrize(
    "form", ["images/{}.png", ".\\images\\{}.png", "{}.PNG", "{}", "{root}/images/{}.png"]
)
def test_a_manifest_finds_its_files_however_it_names_them(tmp_path, form):
    rows = [
        [form.format(name[:-4], root=tmp_path), label] for name, label in write_images(tmp_path / "images")
    ]
    path = write(tmp_path / "list.csv", ["Export of scans", ["scan", "ill"], *rows], separator=";")
    assert_rightly_labelled(manifest_settings(path, image="scan", label="ill"))


def test_a_name_that_two_files_have_is_not_guessed(tmp_path):
    write_images(tmp_path / "a")
    path = write(tmp_path / "list.csv", [["file", "label"], *write_images(tmp_path / "b")])
    with pytest.raises(DptrainError, match=r"may be a/x00\.png or b/x00\.png"):
        read(manifest_settings(path))


def test_people_in_a_manifest_are_asked_for_and_stay_on_one_side(tmp_path):
    rows = [[*row, f"P{number // 4}"] for number, row in enumerate(write_images(tmp_path))]
    write(tmp_path / "metadata.csv", [["file_name", "ill", "patient_id"], *rows])
    with pytest.raises(DptrainError, match=r"Set dataset\.user=patient_id"):
        read(manifest_settings(tmp_path))
    _, train, test = encoded(manifest_settings(tmp_path, user="patient_id", test_share=0.4))
    people = [set((numbers(side) // 4).tolist()) for side in (train, test)]
    assert len(people[0]) == train.units == 10 - len(people[1]) and not people[0] & people[1]
    with pytest.raises(DptrainError, match="did you mean 'patient_id'"):
        read(manifest_settings(tmp_path, user="patent_id"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder, row: (folder / row[0]).unlink(), "there is no file 'x00.png'"),
        (lambda folder, row: row.clear(), "has no row for"),
        (lambda folder, row: row.__setitem__(1, ""), "label"),
    ],
)
def test_one_lost_image_is_noted_and_several_stop_the_run(tmp_path, spoil, message):
    def spoiled(count):
        rows = write_images(tmp_path)
        for row in rows[:count]:
            spoil(tmp_path, row)
        write(tmp_path / "metadata.csv", [["file_name", "label"], *filter(None, rows)])
        return manifest_settings(tmp_path)

    assert_rightly_labelled(spoiled(1), count=39)
    assert message in told(read(spoiled(1)))
    with pytest.raises(DptrainError, match=message):
        read(spoiled(3))


def test_images_without_a_row_can_be_left_out(tmp_path):
    path = write(tmp_path / "metadata.csv", [["file_name", "label"], *write_images(tmp_path)[:20]])
    for config in (manifest_settings(tmp_path, skip_unlabelled=True), manifest_settings(path)):
        assert_rightly_labelled(config, count=20)
        assert "no row for 20 image(s)" in told(read(config))


def test_a_file_that_is_listed_twice_trains_once_or_is_refused(tmp_path):
    rows = [["file_name", "label"], *write_images(tmp_path)]
    assert_rightly_labelled(manifest_settings(write(tmp_path / "list.csv", [*rows, ["./x00.png", "no"]])))
    with pytest.raises(DptrainError, match=r"line 42 names x00\.png again"):
        read(manifest_settings(write(tmp_path / "list.csv", [*rows, ["x00.png", "yes"]])))


@pytest.mark.parametrize("one_manifest", [False, True])
def test_training_and_test_folders_keep_their_sides(tmp_path, one_manifest):
    rows = write_images(tmp_path)
    sides = {"train": rows[:30], "test": rows[30:]}
    for side, own in sides.items():
        (tmp_path / side).mkdir()
        for name, _ in own:
            (tmp_path / name).rename(tmp_path / side / name)
        if not one_manifest:
            write(tmp_path / side / "metadata.csv", [["file_name", "label"], *own])
    if one_manifest:
        lines = [[f"{side}/{name}", label] for side, own in sides.items() for name, label in own]
        write(tmp_path / "metadata.csv", [["file_name", "label"], *lines])
    _, train, test = encoded(manifest_settings(tmp_path, test_share=None))
    assert numbers(train).tolist() == list(range(30)) and numbers(test).tolist() == list(range(30, 40))


def test_class_folders_keep_their_labels_beside_another_table(tmp_path):
    rows = write_images(tmp_path)
    for name, label in rows:
        (tmp_path / label).mkdir(exist_ok=True)
        (tmp_path / name).rename(tmp_path / label / name)
    write(tmp_path / "metadata.csv", [["series", "scanner"], ["1", "A"]])
    assert_rightly_labelled(manifest_settings(tmp_path))
    write(tmp_path / "metadata.csv", [["file_name", "site"], *([f"{y}/{x}", "A"] for x, y in rows)])
    with pytest.raises(DptrainError, match="such as 'site', or to folder"):
        read(manifest_settings(tmp_path))
    assert_rightly_labelled(manifest_settings(tmp_path, label="folder"))


def test_a_manifest_gives_several_labels_or_a_quantity(tmp_path):
    rows = [[*row, number % 4 // 2, 100 + number] for number, row in enumerate(write_images(tmp_path))]
    write(tmp_path / "metadata.csv", [["file_name", "odd", "second", "age"], *rows])
    encoding, train, _ = encoded(manifest_settings(tmp_path, "multilabel", label=["odd", "second"]))
    assert encoding.outputs == ["odd", "second"]
    assert train.targets[:4].tolist() == [[0, 0], [1, 0], [0, 1], [1, 1]]
    for bounds in (None, {"age": [100, 140]}):
        config = manifest_settings(tmp_path, "regression", label="age", bounds=bounds)
        encoding, train, _ = encoded(config)
        ages = train.targets[:, 0] * encoding.target_scale[0] + encoding.target_shift[0]
        assert train.targets.abs().max() < 4 and np.allclose(ages, 100 + np.arange(40), atol=1e-3)
        assert read_new(config, encoding, tmp_path, labelled=True).rows.targets.equal(train.targets)


@pytest.mark.filterwarnings("ignore::UserWarning")  # on the rows that get no score
def test_scoring_takes_a_manifest_and_says_which_rows_it_could_not_read(cli, tmp_path):
    rows = write_images(tmp_path / "images")
    write(tmp_path / "images/metadata.csv", [["file_name", "label"], *rows])
    given = "dataset=image_folder dataset.path=images dataset.image_size=4 model=linear train.steps=2"
    assert cli(*given.split(), "privacy.epsilon=20", "hydra.run.dir=run").status == 0
    assert json.loads(Path("run/preprocessing.json").read_text())["outputs"] == list(LABELS)
    whole = dptrain.load("run").predict("images").set_index("file")["p_yes"]
    assert len(whole) == 40

    lines = [["images/x03.png", "yes", "a"], ["images/gone.png", "no", "b"], ["images/x00.png", "", "c"]]
    write(tmp_path / "new.csv", [["scan", "label", "case"], *lines])
    assert "dataset.image" in cli("predict", "run", "new.csv", "-o", "out.csv").err
    assert (
        cli("predict", "run", "new.csv", "dataset.image=scan", "--keep", "case", "-o", "out.csv").status == 0
    )
    scores = pd.read_csv("out.csv")
    assert scores["case"].tolist() == ["a", "b", "c"] and "no file" in scores["not_scored"][1]
    np.testing.assert_allclose(scores["p_yes"], [whole["x03.png"], np.nan, whole["x00.png"]], atol=1e-4)
    counts = json.loads(cli("evaluate", "run", "new.csv", "dataset.image=scan").out)
    assert (counts["rows"], counts["rows_left_out"]) == (1, 2)
