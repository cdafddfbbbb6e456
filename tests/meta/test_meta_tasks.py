import json
from dataclasses import replace

import pytest
import torch
from meta_examples import as_tasks, configured, first_tasks, flat, images, problem_for, row_numbers

from dptrain.data.rows import INPUT
from dptrain.errors import DptrainError
from dptrain.findings.about_objectives import ClassesTooSmall, TasksCut
from dptrain.gradients.engine import indexed
from dptrain.objectives.meta.task_settings import TaskShape


def personal(**settings):
    config = configured(ways=None, **settings)
    config.dataset.user = "id"
    return config


@pytest.mark.parametrize(("counts", "expected"), [((12,) * 8, 5), ((100, 9, 8, 4, 3, 12, 12, 12), 2)])
def test_each_record_is_in_one_task_at_most_and_each_way_is_one_training_class(counts, expected):
    source = images(counts)
    tasks = as_tasks(source, configured())
    rows = row_numbers(tasks.train)
    assert tasks.units == expected
    assert len(rows.unique()) == len(rows) == expected * 12
    classes = source.train.targets[rows].view(expected, 3, 4)
    assert (classes == classes[..., :1]).all()
    assert all(len(task.unique()) == 3 for task in classes)
    assert classes.max() < 5
    assert torch.equal(tasks.train.targets.view(expected, 3, 4)[0, :, 0], torch.arange(3))
    assert tasks.test.targets.unique().tolist() == [5, 6, 7]
    assert row_numbers(tasks.test).min() >= 500


def test_the_findings_say_how_the_rows_were_cut():
    tasks = as_tasks(images((100, 9, 8, 4, 3, 12, 12, 12)), configured())
    assert tasks.findings == [
        ClassesTooSmall(count=1, side="training", rows_needed=4),
        TasksCut(tasks=2, ways=3, shots=2, classes=4, held_out=("class5", "class6", "class7")),
    ]


def test_the_tasks_do_not_depend_on_the_seed():
    other = replace(configured(), seed=1)
    assert torch.equal(*(row_numbers(as_tasks(images(), config).train) for config in (configured(), other)))


def test_turning_gives_each_way_one_turn_and_adds_no_copy():
    plain, turned = (as_tasks(images(), configured(rotate=rotate)).train for rotate in (False, True))
    plain, turned = (
        split.take(torch.arange(len(split)))[INPUT].view(15, 4, 8, 8) for split in (plain, turned)
    )
    pairs = zip(plain, turned, strict=True)
    turns = [next(k for k in range(4) if torch.equal(way.rot90(k, (1, 2)), seen)) for way, seen in pairs]
    assert len(set(turns)) > 2


def test_overlapping_episodes_are_for_runs_without_noise():
    config = configured(episodes=40)
    with pytest.raises(DptrainError, match="protects no record"):
        as_tasks(images(), config)
    config.noise.kind = "none"
    tasks = as_tasks(images(), config)
    assert tasks.units == 40
    assert all(len(task.unique()) == 12 for task in row_numbers(tasks.train).view(40, 12))


def test_without_a_test_set_the_test_tasks_are_said_to_come_from_the_training_file():
    tasks = as_tasks(
        images(test=False), configured(test_classes=["class[0-2]"], train_classes=["class[4-7]"])
    )
    assert images().train.targets[row_numbers(tasks.train)].unique().tolist() == [4, 5, 6, 7]
    assert tasks.test.targets.unique().tolist() == [0, 1, 2]
    assert "the training file's rows of the held-out classes" in tasks.encoding.public[-1]


@pytest.mark.parametrize(
    ("group", "key", "value", "message"),
    [
        ("train", "microbatches", 4, "train.microbatches"),
        ("train", "augmentations", 4, "train.augmentations"),
        ("train", "engine", "vmap", "train.engine"),
        ("device", "precision", "bf16", "device.precision"),
        ("compress", "kind", "public", "compress=public"),
        ("objective", "ways", 5, "training classes"),
        ("objective", "shots", 7, "14 rows"),
        ("objective", "test_classes", ["class0"], "test classes"),
        ("objective", "test_classes", ["shoe"], "matches no class"),
        ("objective", "proximal", 20.0, "diverges"),
        ("dataset", "user", "id", "objective.ways has no effect"),
    ],
)
def test_refusals_name_the_cause(group, key, value, message):
    config = configured()
    if group == "objective":
        config.objective[key] = value
    else:
        setattr(getattr(config, group), key, value)
    with pytest.raises(DptrainError, match=message):
        as_tasks(images(), config)


def test_pruning_cannot_end_before_it_starts():
    with pytest.raises(DptrainError, match=r"prune_start must be below objective\.prune_end"):
        as_tasks(images(), configured(prune_start=0.6, prune_end=0.5))


def test_a_class_cannot_be_on_both_sides():
    with pytest.raises(DptrainError, match="is a test class"):
        as_tasks(images(), configured(train_classes=["class[0-3]"], test_classes=["class[3-7]"]))


@pytest.mark.parametrize(("shots", "queries"), [(1, 1), (1, 4), (5, 3), (3, 7)])
def test_each_way_gives_its_shots_to_the_support_set(shots, queries):
    shape = TaskShape(3, shots, queries, personal=False)
    targets = (torch.randperm(shape.rows) % 3)[None]
    (support, labels), (query, _) = shape.divide(torch.arange(shape.rows)[None], targets)
    assert labels[0].bincount().tolist() == [shots] * 3
    assert torch.equal(targets[0, support[0]], labels[0])
    assert sorted(support[0].tolist() + query[0].tolist()) == list(range(shape.rows))


@pytest.mark.parametrize("rows", [1, 2, 5, 40])
def test_a_person_is_a_task_whatever_their_number_of_rows(rows):
    source = images()
    source = replace(source, train=replace(source.train, users=(torch.arange(96) // rows).clamp(max=2)))
    problem = problem_for(personal(), source=source)
    tasks = first_tasks(problem, 2)
    together = flat(problem.engine(tasks))
    torch.testing.assert_close(
        together[:1], flat(problem.engine(indexed(tasks, slice(1)))), atol=1e-5, rtol=1e-3
    )
    assert together.any() == (rows > 1)
    assert problem.module.network.head.weight.requires_grad
    assert as_tasks(source, personal()).units == 3


def test_held_out_people_are_the_test_tasks(tmp_path):
    source = images()
    users = torch.tensor([0] * 5 + [1] + [2] * 90)
    source = replace(source, train=replace(source.train, users=users), test=replace(source.test, users=users))
    metrics = problem_for(personal(), source=source, folder=tmp_path).evaluate(True)
    stored = json.loads((tmp_path / "test_tasks.json").read_text())["tasks"]
    assert sorted(stored) == [list(range(5)), list(range(6, 96))]
    assert 0 <= metrics["test_accuracy"] <= 1
