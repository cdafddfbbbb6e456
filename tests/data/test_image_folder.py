import re
import shlex
import tracemalloc

import numpy as np
import own_data
import pytest
import torch
from own_data import dense, encoded, findings_of, read, read_new
from PIL import Image
from support import config_of

from dptrain.data.images import pillow_files, scans
from dptrain.data.images.decoding_images import View, decode
from dptrain.data.images.pictures import Streamed
from dptrain.errors import DptrainError
from dptrain.findings.about_rows import IgnoredFiles

PICTURE = np.repeat(np.repeat(np.array([[0, 85], [170, 255]], np.uint8), 8, 0), 8, 1)


def settings(path, **keys):
    """The names in `folder` show people, so the question about them needs an answer."""
    return own_data.settings("image_folder", path, **{"user": "row"} | keys)


def save(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or Image.fromarray(PICTURE)).save(path, **options)
    return path


@pytest.fixture
def folder(tmp_path):
    for i in range(40):
        image = Image.new("L", (10 + i, 12), 5 * i)
        save(
            tmp_path / "scans" / ["ill", "well"][i % 2] / f"p{i // 4}_{i}.{['png', 'PNG'][i % 3 == 0]}", image
        )
    return tmp_path / "scans"


def test_modes_depths_and_rotation_give_the_same_pixels(folder, tmp_path):
    config = settings(folder, image_size=16)
    grey, exif = Image.fromarray(PICTURE), Image.Exif()
    exif[0x0112] = 6
    ink = Image.fromarray(np.stack([0 * PICTURE, 255 - PICTURE], axis=2))
    for name, image in {
        "rgb.bmp": grey.convert("RGB"),
        "palette.gif": grey.convert("P"),
        "cmyk.tiff": grey.convert("CMYK"),
        "deep.png": Image.fromarray(PICTURE.astype(np.uint16) * 257),
        "float.tif": Image.fromarray(PICTURE.astype(np.float32) / 255),
        "ink.png": ink,
    }.items():
        save(tmp_path / "new" / name, image)
    save(tmp_path / "new" / "turned.png", grey.transpose(Image.Transpose.ROTATE_90), exif=exif)
    new = read_new(config, encoded(config)[0], tmp_path / "new")
    assert len(new.names) == 7
    for name, image in zip(new.names, dense(new.rows.inputs), strict=True):
        assert torch.allclose((image * 0.25 + 0.5) * 255, torch.tensor(PICTURE).float(), atol=0.01), name


def test_stray_files_are_noted_and_no_file_name_is_saved(folder):
    for name in ("notes.txt", "ill/Thumbs.db", "ill/._p0_0.png", ".cache/x.png"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("x")
    source = read(settings(folder, test_share=0))
    assert source.units == 40 and source.encoding.outputs == ["ill", "well"]
    assert findings_of(IgnoredFiles, source)[0].count == 4
    assert "png" not in str(source.encoding).lower()


def test_many_pictures_in_a_format_that_is_not_read_stop_the_run_until_they_are_converted(folder):
    for number in range(3):
        (folder / "ill" / f"phone{number}.HEIC").write_text("x")
    with pytest.raises(DptrainError, match=r"3 images, such as .*phone0\.HEIC"):
        read(settings(folder))
    save(folder / "ill" / "phone0.jpg")
    assert read(settings(folder, test_share=0)).units == 41


@pytest.mark.parametrize("memory_gb", [2, 0])
def test_an_unreadable_image_is_named_before_training(folder, memory_gb):
    path = folder / "well" / "p0_1.png"
    path.write_bytes(path.read_bytes()[:45])
    with pytest.raises(DptrainError, match=r"p0_1\.png is not a readable image"):
        read(settings(folder, memory_gb=memory_gb))


def test_an_image_past_the_limit_is_refused(folder):
    save(folder / "ill" / "huge.png", Image.new("1", (9000, 9000)))
    with pytest.raises(DptrainError, match=r"huge\.png is past the limit"):
        read(settings(folder))


@pytest.mark.parametrize("workers", [0, 2])
def test_streaming_gives_the_same_batches(folder, workers):
    kept, streamed = (
        encoded(settings(folder, memory_gb=gb, channels=1, workers=workers))[1] for gb in (2, 0)
    )
    assert isinstance(streamed.inputs, Streamed) and kept.expect is None
    streamed.expect(torch.tensor([0, 5, 1]), bytes(32))
    for rows in (torch.tensor([5, 0, 5]), torch.arange(0)):
        assert torch.equal(kept.inputs.take(rows), streamed.inputs.take(rows))


def test_a_person_is_on_one_side_across_classes(folder):
    _, *sides = encoded(settings(folder, user="prefix", test_share=0.4))
    train, test = (
        {round(float(x.mean() * 0.25 + 0.5) * 51) // 4 for x in dense(side.inputs)} for side in sides
    )
    assert test and not train & test and sides[0].units == len(train)
    with pytest.raises(DptrainError, match="finds no person"):
        read(settings(folder, user="folder"))


@pytest.mark.parametrize(
    "name",
    [
        "PERSON{person}_{scan}.png",
        "{person:03}/{scan}.png",
        "scan-{scan} (Patient {person}).png",
        "OAS1_{person:04}_MR{scan}.png",
    ],
)
def test_the_answer_that_is_suggested_for_repeated_people_can_be_pasted_into_a_shell(tmp_path, name):
    for person in range(10, 22):
        for scan in range(3):
            image = Image.new("L", (4, 4), 3 * person + scan)
            save(tmp_path / ["ill", "well"][person % 2] / name.format(person=person, scan=scan), image)
    given = "dataset=image_folder", f"dataset.path={tmp_path}", "dataset.test_share=0"
    with pytest.raises(DptrainError, match=r"or dataset\.user=row") as refusal:
        read(config_of(*given))
    (answer,) = shlex.split(re.search("Set (.*) to protect", str(refusal.value))[1])
    assert read(config_of(*given, answer)).units == 12
    assert read(config_of(*given, "dataset.user=row")).units == 36


def test_numbered_images_raise_no_question(tmp_path):
    for number in range(30):
        save(tmp_path / ["ill", "well"][number % 2] / f"IMG_{number:04}.png")
    assert read(settings(tmp_path, user=None, test_share=0)).units == 30


def test_train_and_test_folders_are_recognised(folder, tmp_path):
    (tmp_path / "all").mkdir()
    folder.rename(tmp_path / "all" / "train")
    for person in (3, 4, 5):
        save(tmp_path / "all" / "test" / "WELL" / f"p{person}_x.png")
    source = read(settings(tmp_path / "all"))
    assert source.units == 40 and source.encode(source.encoding)[1].targets.tolist() == [1] * 3
    with pytest.raises(DptrainError, match=r"p3_x\.png: this person"):
        read(settings(tmp_path / "all", user="prefix"))


def test_a_file_of_nearly_the_same_name_moves_no_other_across_the_split(folder):
    def trained_on():
        inputs = dense(encoded(settings(folder, test_share=0.5))[1].inputs)
        return {float(image.mean()) for image in inputs if image.std() < 1e-6}

    before = trained_on()
    for file in list(folder.glob("*/*")):
        save(file.with_suffix(".BMP"))
    assert trained_on() == before


def test_a_part_of_the_private_folder_is_no_public_data(cli, folder):
    (folder.parent / "all").mkdir()
    folder.rename(folder.parent / "all/train")
    result = cli(
        "dataset=image_folder",
        "dataset.path=all",
        "dataset.user=row",
        "dataset.classes=[ill,well]",
        "compress=public",
        "compress.path=all/train",
        "train.steps=1",
    )
    assert result.status == 1 and "private dataset" in result.err


def test_avif_is_read(tmp_path):
    path = save(tmp_path / "new/a.AVIF", quality=100)
    assert path.suffix.lower() in pillow_files.SUFFIXES
    assert np.abs(decode(path, View([1, 16, 16])).pixels[0].astype(int) - PICTURE).max() <= 3


@pytest.mark.parametrize("mode", ["I;16", "I", "F", "RGBA", "LA", "P", "CMYK", "1"])
def test_a_large_image_is_converted_strip_by_strip_to_the_same_pixels(tmp_path, monkeypatch, mode):
    noise = np.random.default_rng(0).integers(0, 256, (500, 400, 4), np.uint8)
    ramp = noise[..., 0] * np.linspace(-100, 400, 500)[:, None]
    deep = {"I;16": noise[..., 0] * np.uint16(257), "I": ramp.astype(np.int32), "F": ramp.astype(np.float32)}
    image = Image.fromarray(deep[mode]) if mode in deep else Image.fromarray(noise).convert(mode)
    path = save(tmp_path / ("a.png" if mode in ("P", "I;16") else "a.tif"), image)

    def decoded():
        tracemalloc.start()  # which sees NumPy's arrays
        try:
            return decode(path, View([3, 24, 24])).pixels, tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    whole, _ = decoded()
    monkeypatch.setattr(scans, "STRIP_PIXELS", 3000)
    strips, peak = decoded()
    assert np.array_equal(whole, strips)
    assert peak < 3 * 500 * 400
