import numpy as np
import own_data
import pytest
import torch
from own_data import findings_of, told
from support import config_of

from dptrain.data.augmentation import Augmentation
from dptrain.data.rows import INPUT
from dptrain.errors import DptrainError
from dptrain.findings.about_rows import NotFiniteArrays, UnusedArrays

X, Y = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32), np.arange(200) % 2


def read(tmp_path, *overrides, **contents):
    np.savez(tmp_path / "data.npz", **contents)
    return own_data.read(config_of("dataset=arrays", f"dataset.path={tmp_path / 'data.npz'}", *overrides))


@pytest.mark.parametrize(("x", "model"), [(X * 1e6, "mlp"), (np.arange(600).reshape(200, 3), "custom")])
def test_floats_and_tokens_pass_unchanged(tmp_path, x, model):
    source = read(tmp_path, f"model={model}", x_train=x, y_train=Y, x_test=x[:5] + 1, y_test=Y[:5])
    assert torch.equal(source.train.take(torch.arange(200))[INPUT], torch.from_numpy(x))
    assert len(source.test) == 5


@pytest.mark.parametrize(
    ("stored", "shape"), [((28, 28), [1, 28, 28]), ((28, 28, 3), [3, 28, 28]), ((8, 8, 8), [1, 8, 8, 8])]
)
def test_medmnist_names_and_layouts(tmp_path, stored, shape):
    parts = {}
    for part, shade in (("train", 51), ("val", 52), ("test", 53)):
        parts[f"{part}_images"] = np.full((6, *stored), shade, np.uint8)
        parts[f"{part}_labels"] = np.array([[0], [1], [2]] * 2, np.uint8)
    source = read(tmp_path, **parts)
    inputs, targets = own_data.dense(source.train.inputs), source.train.targets
    assert (list(inputs.shape[1:]), targets.tolist(), source.encoding.outputs) == (
        shape,
        [0, 1, 2, 0, 1, 2],
        ["0", "1", "2"],
    )
    assert inputs.unique().tolist() == pytest.approx([0.2])
    assert findings_of(UnusedArrays, source)[0].names == ("val_images", "val_labels")


def test_a_person_is_never_on_both_sides_and_an_inserted_row_moves_no_other(tmp_path):
    ids = np.arange(200) // 4
    source = read(tmp_path, "dataset.user=ids", x_train=np.stack([ids, X[:, 0]], 1), y_train=Y, ids=ids)
    train, test = (set(split.inputs.values[:, 0].tolist()) for split in (source.train, source.test))
    assert test and not train & test and source.units == len(train) == 50 - len(test)
    whole, less = (
        read(tmp_path, x_train=X[first:], y_train=Y[first:]).train.inputs.values for first in (0, 1)
    )
    assert torch.equal(whole[-len(less) :], less) and len(whole) - len(less) <= 1


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"x_train": X}, "no array named y_train"),
        ({"x_train": X, "y_train": Y[:9]}, "200 inputs but 9 labels"),
        ({"x_train": X[:0], "y_train": Y[:0]}, "no rows"),
        ({"x_train": X, "y_train": X[:, 0]}, r"row \d: the label .* is not a class"),
        ({"x_train": X, "y_train": X > 0}, "objective=multilabel"),
        ({"x_train": X, "y_train": np.array([["a", "b"]] * 200)}, "2 labels a row"),
        ({"x_train": X.astype(object), "y_train": Y}, "Python objects"),
        ({"x_train": X.astype(str), "y_train": Y}, "not floats"),
        ({"x_train": X, "y_train": Y, "x_test": X[:, :2], "y_test": Y}, r"shaped \[2\]"),
        ({"x_train": X, "y_train": Y, "x_test": X + 1, "y_test": Y + 5}, "(?s)label '5'.*dataset.classes"),
    ],
)
def test_bad_arrays_are_named(tmp_path, contents, message):
    with pytest.raises(DptrainError, match=message):
        read(tmp_path, **contents)


def test_a_truncated_file_is_named(tmp_path):
    read(tmp_path, x_train=X, y_train=Y)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "data.npz").read_bytes()[:900])
    with pytest.raises(DptrainError, match=r"cut\.npz is not a whole"):
        read(tmp_path, f"dataset.path={tmp_path / 'cut.npz'}")


def test_views_are_every_shift_and_mirror_of_the_reflected_image():
    image = torch.rand(1, 2, 5, 6)
    padded = torch.nn.functional.pad(image, (1, 1, 1, 1), "reflect")[0]
    crops = [padded[:, y : y + 5, x : x + 6] for x in range(3) for y in range(3)]
    views = Augmentation(1, 1, True)({INPUT: image.expand(18, -1, -1, -1)}, torch.arange(18))[INPUT]
    assert torch.equal(views, torch.stack([*crops, *(crop.flip(2) for crop in crops)]))


def test_a_class_of_one_person_is_left_out_and_not_saved(tmp_path):
    labels, ids = np.array(["rare"] * 30 + ["a", "b"] * 85), np.arange(200).clip(29)
    source = read(tmp_path, "dataset.user=ids", "dataset.test_share=0", x_train=X, y_train=labels, ids=ids)
    assert source.encoding.outputs == ["a", "b"] and "rare" not in str(source.encoding)
    assert len(source.train) == 170 and "row 0 is left out" in told(source)


def test_an_array_of_repeated_people_must_be_answered_for(tmp_path):
    arrays = {"x_train": X, "y_train": Y, "patient_id": np.arange(200) // 4, "weights": X[:, 0]}
    with pytest.raises(DptrainError, match=r"dataset\.user=patient_id .* dataset\.user=row"):
        read(tmp_path, **arrays)
    for user, units in (("patient_id", 50), ("row", 200)):
        assert read(tmp_path, f"dataset.user={user}", "dataset.test_share=0", **arrays).units == units
    assert read(tmp_path, "dataset.test_share=0", **arrays | {"patient_id": np.arange(200)}).units == 200


def test_an_array_that_is_named_row_holds_the_ids_of_both_sides(tmp_path):
    arrays = {"x_train": X, "y_train": Y, "row": np.arange(200) // 4}
    assert read(tmp_path, "dataset.user=row", "dataset.test_share=0", **arrays).units == 50
    with pytest.raises(DptrainError, match="add the array row_test"):
        read(tmp_path, "dataset.user=row", x_test=X + 1, y_test=Y, **arrays)


def test_numbers_that_are_not_finite_are_noted(tmp_path):
    source = read(tmp_path, x_train=np.where(X > 2, np.nan, X), y_train=Y)
    assert findings_of(NotFiniteArrays, source)


@pytest.mark.parametrize("objective", ["classification", "regression"])
def test_an_empty_list_of_classes_declares_none(tmp_path, objective):
    source = read(tmp_path, f"objective={objective}", "dataset.classes=[]", x_train=X, y_train=Y)
    assert source.encoding.outputs == {"classification": ["0", "1"], "regression": ["0"]}[objective]


def test_labels_of_bytes_that_are_not_ascii_are_no_quantities(tmp_path):
    with pytest.raises(DptrainError, match="numbers"):
        read(tmp_path, "objective=regression", x_train=X, y_train=np.array(["Köln".encode(), b"Oslo"])[Y])


@pytest.mark.filterwarnings("error")
def test_quantities_past_the_largest_integer_are_read_without_a_warning(tmp_path):
    source = read(tmp_path, "objective=regression", "dataset.test_share=0", x_train=X, y_train=Y * 1e20)
    assert source.train.targets[:2, 0].tolist() == pytest.approx([0, 1e20])
