"""One window for a dataset of scans, and the patient as the unit of DICOM files."""

import json
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from own_data import dense, encoded, read, read_new, settings, statistics, told, unsurveyed
from scan_files import DEPTHS, lesion_scan, write_dicom, write_image, write_scans

import dptrain
from dptrain.config.composition import composed_candidates
from dptrain.data.encoding import FIRST_READING
from dptrain.data.estimates import scan_window
from dptrain.data.images.default_unit import with_default_units
from dptrain.data.readers.image_folder import goes_by_patients
from dptrain.errors import DptrainError
from dptrain.privacy.statistics import Statistics
from dptrain.privacy.tally import Tally

SMALL = (
    "dataset=image_folder",
    "dataset.path=scans",
    "dataset.image_size=8",
    "model=linear",
    "hydra.run.dir=run",
)


def scan_settings(path, **keys):
    return settings("image_folder", path, **{"image_size": 8, "channels": 1} | keys)


def as_bytes(inputs):
    return ((dense(inputs) * 0.25 + 0.5) * 255).round().numpy()


def saved_window(run="run"):
    return json.loads(Path(run, "preprocessing.json").read_text())["details"]["scan_window"]


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("memory_gb", [2, 0])
def test_an_estimated_window_shows_the_same_pictures_at_every_depth(tmp_path, depth, memory_gb):
    config = scan_settings(write_scans(tmp_path, depth, 24), test_share=0, memory_gb=memory_gb)
    encoding, train, _ = encoded(config)
    pixels = as_bytes(train.inputs)
    assert pixels[:, 0, 0].mean() < 20 and 100 < pixels[:, 0, 2, 2].mean() < 135
    assert np.array_equal(as_bytes(read_new(config, encoding, tmp_path).rows.inputs), pixels)


def test_a_window_is_estimated_charged_saved_and_used_for_new_scans(cli, tmp_path):
    depth = "Hounsfield units in a TIFF"
    write_scans(tmp_path / "scans", depth, 300)
    write_scans(tmp_path / "new", depth, 40, seed=1)
    assert cli(*SMALL, "privacy.epsilon=4").status == 0
    low, high = saved_window()
    assert -1100 < low < -900 and 850 < high < 1100
    assert json.loads(Path("run/summary.json").read_text())["statistics_multiplier"] > 1
    assert dptrain.load("run").evaluate("new")["test_accuracy"] > 0.9

    write_image(tmp_path / "new/ill/other_scale.tif", np.linspace(0, 1, 64, dtype=np.float32).reshape(8, 8))
    (tmp_path / "new/ill/damaged.png").write_text("x")
    with pytest.warns(UserWarning):
        scores = dptrain.load("run").predict("new").set_index("file")
    assert scores["p_ill"].isna().sum() == 2
    assert "lost in the window" in scores.loc["ill/other_scale.tif", "not_scored"]
    assert "not a readable image" in scores.loc["ill/damaged.png", "not_scored"]
    assert "cannot change" in cli("predict", "run", "new", "dataset.window=each", "-o", "out.csv").err


def test_too_few_scans_for_a_window_stop_for_free_and_the_advice_works(cli, tmp_path):
    write_scans(tmp_path / "scans", "12 bits in a PNG", 40)
    given = (*SMALL, "dataset.classes=[well,ill]", "privacy.epsilon=1", "train.steps=1")
    stopped = cli(*given, "privacy.account=account.json", "privacy.total=2")
    assert stopped.status == 1 and not Path("run").exists() and not Path("account.json").exists()
    (advice,) = shlex.split(re.search("as in (.*), or set", stopped.err)[1])
    assert cli(*given, advice).status == 0
    assert saved_window() == [0, 4000]
    assert json.loads(Path("run/summary.json").read_text())["statistics_multiplier"] is None

    pytest.importorskip("onnxruntime", reason="needs the export extra")
    assert cli("export", "run", "-o", "shared").status == 0
    assert saved_window("shared") == [0, 4000]
    assert "from 0.0 to 4000.0" in Path("shared/model_card.md").read_text()


def test_noise_alone_hardly_ever_widens_a_window():
    ranges = np.random.default_rng(0).normal([31750, 32400], 50, (400, 2))
    windows = [
        scan_window.estimate(ranges, np.ones(400, bool), Tally.of(statistics(11.0, seed), 400, None))
        for seed in range(40)
    ]
    assert all(29_000 < low < 31_800 and 32_300 < high < 35_000 for low, high in windows)


def test_scans_too_faint_for_the_estimate_stop_the_run(tmp_path):
    for number in range(10):
        values = 30_000 + number % 2 + np.arange(16, dtype=np.int16).reshape(4, 4)
        write_image(tmp_path / f"{number % 2}/IMG_{number}.tif", values)
    with pytest.raises(DptrainError, match=r"dataset\.window=\[30000,30016\]"):
        encoded(scan_settings(tmp_path))


def test_scans_that_fill_their_format_need_no_estimate(tmp_path):
    source = read(scan_settings(write_scans(tmp_path, "16 bits in a PNG", 10)))
    assert source.fit(statistics(multiplier=100)).pixels.window == "full"


def test_scans_on_two_scales_stop_until_each_gets_its_own_range(tmp_path):
    write_scans(tmp_path, "12 bits in a PNG", 20)
    write_scans(tmp_path, "floats in a TIFF", 10, seed=1)
    with pytest.raises(DptrainError, match=r"dataset\.window=each"):
        read(scan_settings(tmp_path))
    _, train, _ = encoded(scan_settings(tmp_path, window="each"))
    assert as_bytes(train.inputs)[:, 0, 2, 2].min() > 80


@pytest.mark.parametrize(
    ("window", "message"),
    [
        ([5000, 6000], "lost in the window"),
        ([400, 40], "rising order"),
        ("lung", "rising"),
        ([0, True], "rising"),
    ],
)
def test_a_wrong_window_is_refused(tmp_path, window, message):
    with pytest.raises(DptrainError, match=message):
        read(scan_settings(write_scans(tmp_path, "12 bits in a PNG", 10), window=window))


def test_no_one_unit_decides_whether_a_window_is_paid_for(tmp_path):
    for number in range(30):
        write_image(tmp_path / f"{number % 2}/IMG_{number}.png", np.full((4, 4), number, np.uint8))
    outcomes = []
    for count in range(1, 8):
        write_scans(tmp_path, "12 bits in a PNG", count)
        try:
            outcomes.append(unsurveyed(scan_settings(tmp_path, test_share=0, user="row")).needs_statistics)
        except DptrainError:
            outcomes.append("stops")
    assert outcomes == [False, False, False, "stops", True, True, True]


def test_one_person_moves_the_releases_of_a_window_by_no_more_than_their_noise_allows():
    class Taped(Statistics):
        """Gives the answers of an earlier tape, so that both ask the same questions."""

        def __init__(self, earlier=None):
            self.inner, self.earlier, self.sums, self.answers = statistics(2.0), earlier, [], []

        def deviation(self, sensitivity, share):
            return self.inner.deviation(sensitivity, share)

        def release(self, values, sensitivity, share):
            self.sums.append(values / self.deviation(sensitivity, share))
            self.answers.append(self.inner.release(values, sensitivity, share))
            return (self.earlier or self).answers[len(self.answers) - 1]

    def window(ranges, users, tape):
        return scan_window.estimate(ranges, np.ones(len(ranges), bool), Tally.of(tape, len(ranges), users))

    usual = np.random.default_rng(0).normal([-1000, 900], 20, (200, 2))
    first = Taped()
    found = window(usual, np.arange(200), first)
    for odd in ([-1e30, 1e30], [5, 6]):
        second = Taped(first)
        ranges = np.vstack([usual, np.tile(odd, (500, 1))])
        assert window(ranges, np.arange(700).clip(max=200), second) == found
        moved = np.linalg.norm(np.concatenate(second.sums) - np.concatenate(first.sums))
        assert 0.4 < moved <= 1 / 2.0


def test_a_run_from_before_there_were_windows_keeps_its_reading(tmp_path):
    config = scan_settings(write_scans(tmp_path, "12 bits in a PNG", 10))
    encoding, _, _ = encoded(config)
    released = replace(encoding, reading=FIRST_READING, pixels=replace(encoding.pixels, window=None))
    (tmp_path / "metadata.csv").write_text("file_name,label\nother.png,ill\n")
    new = read_new(config, released, tmp_path)
    assert len(new.names) == 10 and as_bytes(new.rows.inputs).max() <= 16


def write_patients(folder, patients, name="{label}/IM{number:04}", patient="MRN{person}"):
    random = np.random.default_rng(0)
    for number in range(3 * patients):
        person = number // 3
        fields = {"label": ("well", "ill")[person % 2], "number": number, "person": person}
        stored = (lesion_scan(random, person % 2) * 2000).astype(np.uint16)
        tags = {"RescaleSlope": 1, "RescaleIntercept": -1000, "WindowCenter": 0, "WindowWidth": 2000}
        write_dicom(folder / name.format(**fields), stored, PatientID=patient.format(**fields), **tags)
    return folder


def test_the_patient_is_the_unit_of_dicom_files_without_a_setting(cli, tmp_path):
    write_patients(tmp_path / "scans", 20)
    given = ("dataset.classes=[well,ill]", "privacy.scope=training", "train.steps=2")
    assert cli(*SMALL, *given).status == 0
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["unit"] == "person" and summary["statistics_multiplier"] is None
    assert 3 * summary["dataset_size"] + dptrain.load("run").evaluate()["rows"] == 60
    assert "user: PatientID" in Path("run/config.yaml").read_text()
    assert not any(b"MRN" in file.read_bytes() for file in Path("run").rglob("*") if file.is_file())
    assert cli("predict", "run", "scans/ill/IM0003", "-o", "scores.csv").status == 0
    assert pd.read_csv("scores.csv")["file"].tolist() == ["IM0003"]
    from_python = dptrain.run([*SMALL[:-1], *given, "hydra.run.dir=other"])
    assert from_python["dataset_size"] == summary["dataset_size"]


@pytest.mark.parametrize(
    ("name", "patient", "message"),
    [
        ("{label}/{number}.dcm", "Anonymous", "18 file(s) have no DICOM PatientID"),
        ("{label}/{number}.dcm", "X1", "all the files have the PatientID 'X1'"),
        ("{label}/patient{person}/{number}.dcm", "study{number}", "Set dataset.user=folder"),
    ],
)
def test_ids_that_an_anonymiser_has_spoiled_stop_the_run(cli, tmp_path, name, patient, message):
    write_patients(tmp_path / "scans", 6, name, patient)
    stopped = cli(*SMALL)
    assert stopped.status == 1 and message in " ".join(stopped.err.split()) and not Path("run").exists()


@pytest.mark.parametrize(("column", "goes"), [(None, True), ("patient_id", False), ("subject", False)])
def test_the_dicom_files_of_a_manifest_go_by_patients_unless_it_names_people(tmp_path, column, goes):
    """Files of any format would have ids there, so one more DICOM file could change the unit unstopped."""
    write_patients(tmp_path, 20, name="{number}.dcm")
    table = pd.DataFrame({"file": range(60), "label": [row // 3 % 2 for row in range(60)]})
    if column:
        table[column] = [f"S{row // 6:03}" for row in range(60)]
    table.to_csv(tmp_path / "list.csv", index=False)
    assert goes_by_patients(scan_settings(tmp_path / "list.csv").dataset) is goes
    source = read(scan_settings(tmp_path / "list.csv", user="PatientID", test_share=0))
    assert source.units == (10 if column == "patient_id" else 20)


def test_dicom_files_without_a_picture_or_a_patient_are_noted(tmp_path):
    write_patients(tmp_path, 6)
    write_dicom(tmp_path / "ill/outline.dcm", np.ones((2, 8, 8), np.uint8), Modality="SEG")
    write_image(tmp_path / "ill/screenshot.png", np.ones((8, 8), np.uint8))
    source = read(scan_settings(tmp_path, user="PatientID", test_share=0))
    assert source.units == 6 and "outline.dcm" in told(source) and "screenshot.png" in told(source)
    with pytest.raises(DptrainError, match=r"Set dataset\.user=PatientID"):
        read(scan_settings(tmp_path))


def test_a_patient_in_the_training_and_the_test_folder_is_refused(tmp_path):
    write_patients(tmp_path / "train", 6)
    shutil.copytree(tmp_path / "train/ill", tmp_path / "test/ill")
    with pytest.raises(DptrainError, match="also in the training data"):
        read(scan_settings(tmp_path, user="PatientID"))


def test_every_command_that_plans_a_run_takes_the_patient_as_its_unit(cli, tmp_path):
    write_patients(tmp_path / "scans", 20)
    given = (*SMALL, "dataset.classes=[well,ill]", "train.steps=1", "privacy.epsilon=8")
    assert json.loads(cli("epsilon", *given, "--json").out)["unit"] == "person"
    checked = cli("check", *given)
    assert checked.status == 0 and "people" in checked.out
    assert cli("tune", *given, "optimizer.lr=0.1,0.2", "--mean-runs", "1.1").status == 0
    assert json.loads(Path("run/summary.json").read_text())["unit"] == "person"


def test_each_candidate_of_a_search_gets_its_unit_from_one_listing_of_its_dataset(tmp_path, monkeypatch):
    write_patients(tmp_path / "scans", 4)
    monkeypatch.chdir(tmp_path)
    listed = []

    def counted(dataset):
        listed.append(dataset.path)
        return goes_by_patients(dataset)

    monkeypatch.setattr("dptrain.data.readers.image_folder.goes_by_patients", counted)
    candidates, _ = composed_candidates([*SMALL, "optimizer.lr=0.1,0.2,0.3", "dataset.user=null,folder"])
    settled = with_default_units([each.settings for each in candidates])
    assert [each.config.dataset.user for each in settled] == ["PatientID", "folder"] * 3
    assert [each.plain["optimizer"]["lr"] for each in settled] == [0.1, 0.1, 0.2, 0.2, 0.3, 0.3]
    assert len(listed) == 1


def test_a_run_that_starts_from_another_keeps_its_window_at_no_cost(cli, tmp_path):
    write_scans(tmp_path / "scans", "12 bits in a PNG", 30)
    given = (*SMALL[:-1], "dataset.classes=[well,ill]", "privacy.scope=training", "train.steps=1")
    assert cli(*given, "dataset.window=[100,4000]", "hydra.run.dir=first").status == 0
    assert cli(*given, "model.weights=first", "hydra.run.dir=run").status == 0
    assert saved_window() == [100, 4000]
    assert json.loads(Path("run/summary.json").read_text())["statistics_multiplier"] is None
