"""Invented data for the tests of the default scope. Each writer takes extra rows, and gives overrides."""

import json
import signal

import numpy as np
import tiny_lm
from PIL import Image

from dptrain.data.split import held_out
from dptrain.training.trainer import Trainer

FOLDER = ["privacy.epsilon=8", "train.steps=2", "device=cpu"]
PEOPLE = 400
HEADER = ["id", "age", "seen", "ward", "dose", "note", "cost", "outcome"]


def id_on(side):
    """The id of a new person whom the split puts on that side."""
    ids = [f"new{number}" for number in range(1, 50)]  # new0 with many rows would be a placeholder
    return next(
        each
        for each, test in zip(ids, held_out(map(str.encode, ids), 0.2), strict=True)
        if test == (side == "test")
    )


def visits(people=PEOPLE):
    """One or two rows a person, as dicts."""
    random, rows = np.random.default_rng(0), []
    for person in range(people):
        for _ in range(1 + person % 2):
            age = int(random.integers(20, 90))
            ill = age + random.normal(0, 8) > 55
            cells = [
                f"p{person}",
                age,
                f"{random.integers(1, 29):02}/{random.integers(1, 13):02}/2021",
                random.choice(["North", "South", "East"]),
                f"{random.integers(1, 50)} mg",
                f"feels {'bad' if ill else 'fine'} on day {random.integers(300)}",
                round(10 * age + random.normal(0, 50), 1),
                "Ill" if ill else "Well",
            ]
            rows.append(dict(zip(HEADER, cells, strict=True)))
    return rows


def write_table(path, rows):
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row, default=str) + "\n" for row in rows))
    else:
        path.write_text(
            "".join(",".join(map(str, row)) + "\n" for row in [HEADER, *(r.values() for r in rows)])
        )
    return path


def table(tmp_path, extra=(), name="visits.csv", label="outcome", people=PEOPLE):
    rows = visits(people)
    path = write_table(tmp_path / name, [*rows[:3], *(rows[0] | row for row in extra), *rows[3:]])
    dropped = "cost" if label == "outcome" else "outcome"
    return [
        f"dataset.path={path}",
        "dataset=table",
        "dataset.user=id",
        f"dataset.label={label}",
        f"dataset.drop=[note,{dropped}]",
    ]


def json_table(tmp_path, extra=()):
    return table(tmp_path, extra, "visits.jsonl")


def regression(tmp_path, extra=()):
    return [*table(tmp_path, extra, label="cost"), "objective=regression"]


def texts(tmp_path, extra=()):
    return [
        table(tmp_path, extra)[0],
        "dataset=text",
        "dataset.user=id",
        "dataset.label=outcome",
        "dataset.text=note",
        "dataset.features=64",
    ]


def language(tmp_path, extra=()):
    path = table(tmp_path, extra, people=12)[0].partition("=")[2]
    columns = ["dataset.user=id", "dataset.prompt=ward", "dataset.text=note"]
    return [*tiny_lm.settings(path), *columns, "model.max_tokens=24", "model.rank=1"]


def items(extra=()):
    """Dicts of an id, four numbers and a class number."""
    random = np.random.default_rng(0)
    rows = [
        {"id": f"p{row % PEOPLE}", "x": x, "label": int(x[0] > 0)}
        for row, x in enumerate(random.normal(size=(600, 4)).astype(np.float32))
    ]
    return [*(rows[0] | row for row in extra), *rows]


def arrays(tmp_path, extra=()):
    rows = items(extra)
    np.savez(
        tmp_path / "rows.npz",
        **{
            name: np.array([row[key] for row in rows])
            for name, key in (("ids", "id"), ("x", "x"), ("y", "label"))
        },
    )
    return ["dataset=arrays", f"dataset.path={tmp_path / 'rows.npz'}", "dataset.user=ids", "model=linear"]


def scans(tmp_path, extra=()):
    """Images of 12 bits, whose window is estimated. An odd person's are on a scale of their own."""
    settings = images(tmp_path, extra)
    odd_people = {row["id"] for row in extra}
    for path in (tmp_path / "scans").glob("*/*"):
        scale = 250 if path.name.rpartition("_")[0] in odd_people else 16
        Image.fromarray(np.asarray(Image.open(path), np.uint16) * np.uint16(scale)).save(path)
    return settings


def images(tmp_path, extra=()):
    random = np.random.default_rng(0)
    usual = [{"id": f"p{person}", "label": ("dark", "light")[person % 2]} for person in range(120)]
    for number, row in enumerate([*usual, *extra]):
        (folder := tmp_path / "scans" / row["label"]).mkdir(parents=True, exist_ok=True)
        pixels = random.integers(0, 100, (4, 4)) + 150 * (row["label"] == "light")
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{row['id']}_{number}.png")
    return [
        "dataset=image_folder",
        f"dataset.path={tmp_path / 'scans'}",
        "dataset.user=prefix",
        "dataset.image_size=4",
        "model=linear",
    ]


def stop_after_a_step(monkeypatch, number=signal.SIGTERM):
    """Makes the next run get the signal after its first step."""
    armed, apply_gradients = [number], Trainer.apply_gradients

    def applied(self):
        apply_gradients(self)
        if armed:
            signal.raise_signal(armed.pop())

    monkeypatch.setattr(Trainer, "apply_gradients", applied)
