"""Invented data, and a tiny language model."""

import csv
import json
import random
from pathlib import Path

import numpy as np
import torch
from PIL import Image

OWN_CODE = '''"""A user's Datasets and models. The numbers are the same on every machine."""

import random

import torch
from torch import nn
from torch.utils.data import TensorDataset


def _inputs(count, seed):
    dice = random.Random(seed)
    return torch.tensor([[4 * dice.random() - 2 for _ in range(5)] for _ in range(count)])


def numbered(count=150, seed=0):
    x = _inputs(count, seed)
    return TensorDataset(x, x[:, :3].argmax(1))


def new():
    return numbered(12, seed=1)


def named():
    return [(x, "high" if x[0] > 0 else "low") for x in _inputs(150, 2)]


def tagged():
    x = _inputs(150, 3)
    return TensorDataset(x, (x[:, :2] > 0).float())


def repeated():
    rows = list(numbered(300))
    return rows + [rows[at] for at, copies in enumerate((5, 9, 20, 50)) for _ in range(copies - 1)]


def pair():
    return numbered(240), numbered(60, seed=6)


def padded(count=300, seed=4):
    dice, items = random.Random(seed), []
    for _ in range(count):
        tokens = [dice.randint(1, 11) for _ in range(dice.randint(3, 8))]
        ids = torch.tensor(tokens + [0] * (8 - len(tokens)))
        label = int(sum(tokens) > 6 * len(tokens))
        items.append({"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": label})
    return items


def new_padded():
    return padded(12, seed=5)


class MeanOfTokens(nn.Module):
    def __init__(self, input_shape, num_outputs):
        super().__init__()
        self.table, self.head = nn.Embedding(12, 4), nn.Linear(4, num_outputs)

    def forward(self, input_ids, attention_mask):
        mask = attention_mask.unsqueeze(-1)
        return self.head((self.table(input_ids) * mask).sum(1) / mask.sum(1).clamp(min=1))


def with_batchnorm(input_shape, num_outputs):
    return nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, num_outputs))


def with_dropout(input_shape, num_outputs):
    return nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Dropout(0.3), nn.Linear(8, num_outputs))
'''

COPIES = (5, 6, 9, 12, 20, 39, 41, 50)  # on both sides of the limits up to which copies are split together


def write_table(name: str, count: int, seed: int, labels: list[str]) -> None:
    dice, lines = random.Random(seed), [["person", "age", "dose", "visit", "site", *labels]]
    for row in range(count):
        age, dose = dice.randint(20, 89), round(dice.lognormvariate(1, 0.5), 2)
        site, visit = (
            dice.choice(["north", "south", "east"]),
            f"2024-{dice.randint(1, 12):02}-{row % 28 + 1:02}",
        )
        known = {
            "outcome": "yes" if age + dice.gauss(0, 10) > 55 else "no",
            "days": round(age / 5 + dose + dice.gauss(0, 1), 1),
            "cough": int(dose + dice.gauss(0, 0.5) > 3),
            "fever": int((site == "north") != (dice.random() < 0.1)),
        }
        cells = [f"p{seed}-{row * 2 // 3}", age, "" if row % 11 == 5 else dose, visit, site]
        lines.append([*cells, *(known[label] for label in labels)])
    Path(name).write_text("".join(",".join(map(str, line)) + "\n" for line in lines))


def write_texts(name: str, count: int, seed: int) -> None:
    dice = random.Random(seed)
    own = {"offer": ["FREE", "prize", "winner!", "£250", "0800-123"], "chat": ["lunch", "café", "I'm", "7pm"]}
    common = ["the", "your", "today", "call", "tomorrow", "please", "now"]
    kinds = dice.choices(list(own), k=count)
    lines = [f"{' '.join(dice.choices(own[kind] + common, k=dice.randint(3, 7)))},{kind}\n" for kind in kinds]
    Path(name).write_text("body,kind\n" + "".join(lines), encoding="utf-8")


def vectors(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    x = np.random.RandomState(seed).randn(count, 6).astype(np.float32)
    return x, x[:, :3].argmax(1).astype(np.uint8)


def pictures(classes: range, each: int, seed: int, shape: tuple[int, ...] = (8, 8)) -> tuple[np.ndarray, ...]:
    """A pattern for each class, under noise."""
    y = np.repeat(classes, each).astype(np.uint8)
    patterns = np.stack([np.random.RandomState(label).randint(0, 160, shape) for label in y])
    return (patterns + np.random.RandomState(seed).randint(0, 96, patterns.shape)).astype(np.uint8), y


def write_rows(name: str, rows: tuple[np.ndarray, ...]) -> None:
    np.savez_compressed(name, x=rows[0], y=rows[1])


def write_training_rows(name: str, rows: tuple[np.ndarray, ...], **others: np.ndarray) -> None:
    np.savez_compressed(name, x_train=rows[0], y_train=rows[1], **others)


def write_images(name: str, each: int, seed: int) -> None:
    for row, (pixels, label) in enumerate(zip(*pictures(range(2), each, seed, (10, 12, 3)), strict=True)):
        folder = Path(name, ["Moss", "Sand"][label])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).convert("RGB" if row % 3 else "L").save(folder / f"{row}.png")


def visits(count: int, seed: int) -> list[dict]:
    """One or two rows a patient, with a date, a category, a unit and capitalised classes."""
    dice, rows = random.Random(seed), []
    for row in range(count):
        age = dice.randint(20, 89)
        rows.append(
            {
                "patient_id": f"p{seed}-{row * 2 // 3}",
                "age": age,
                "seen": f"{dice.randint(1, 28):02}/{dice.randint(1, 12):02}/2024",
                "ward": dice.choice(["North", "South", "East"]),
                "dose": f"{dice.randint(1, 50)} mg",
                "outcome": "Ill" if age + dice.gauss(0, 10) > 55 else "Well",
            }
        )
    return rows


def without_ids(rows: list[dict]) -> list[dict]:
    return [{name: cell for name, cell in row.items() if name != "patient_id"} for row in rows]


def with_copies(rows: list) -> list:
    rows = rows + [rows[at] for at, copies in enumerate(COPIES) for _ in range(copies - 1)]
    random.Random(0).shuffle(rows)
    return rows


def follow_ups(count: int, seed: int) -> list[dict]:
    dice, rows = random.Random(seed), []
    for _ in range(count):
        age, ward = dice.randint(20, 89), dice.choice(["North", "South"])
        death, end = dice.expovariate(age**2 / 2e6), dice.uniform(200, 1500)
        rows.append({"age": age, "ward": ward, "days": round(min(death, end)), "died": int(death < end)})
    return rows


def write_records(name: str, rows: list[dict]) -> None:
    """As JSON Lines or as CSV, by the name."""
    with Path(name).open("w", newline="") as file:
        if name.endswith(".jsonl"):
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)


def repeat_lines(name: str) -> None:
    header, *lines = Path(name).read_text("utf-8").splitlines(keepends=True)
    Path(name).write_text("".join([header, *with_copies(lines)]), encoding="utf-8")


def write_language_model(name: str) -> None:
    """GPT-2 with one small block, random weights and one token a byte."""
    import transformers
    from tokenizers.pre_tokenizers import ByteLevel

    words = ["<|endoftext|>", *sorted(ByteLevel.alphabet())]
    tokenizer = transformers.GPT2Tokenizer(vocab={word: at for at, word in enumerate(words)}, merges=[])
    tokenizer.save_pretrained(name)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "n_positions": 96, "vocab_size": len(words)}
    config = transformers.GPT2Config(**sizes, initializer_range=0.2, bos_token_id=0, eos_token_id=0)
    torch.manual_seed(0)
    transformers.GPT2LMHeadModel(config).save_pretrained(name)
