"""Small invented stand-ins for the files and the pre-trained models that the manual's examples name."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny_lm
from manual_pages import ROOT
from PIL import Image
from tiny_pretrained import write_bert, write_timm


def visits():
    table = runpy.run_path(str(ROOT / "scripts/examples/clinic.py"))["invent_visits"](1000)
    table.to_csv("visits.csv", index=False)
    table[:40].to_csv("support.csv", index=False)
    table[:5].drop(columns="readmitted").to_csv("new_visits.csv", index=False)


def cohort():
    random = np.random.default_rng(0)
    age = random.integers(40, 90, 600)
    days = random.exponential(100_000 / age).round()
    table = pd.DataFrame({"age": age, "died": (days < 2500).astype(int), "days": days.clip(max=2500)})
    table.to_csv("cohort.csv", index=False)
    table[["age"]][:5].to_csv("new_cohort.csv", index=False)


def scans():
    random = np.random.default_rng(0)
    for person in range(240):
        folder = Path("scans", ("healthy", "ill")[person % 2])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (8, 8), np.uint8)).save(folder / f"p{person}_1.png")
    shutil.copytree("scans/ill", "new_scans")


def xrays():
    random = np.random.default_rng(0)
    rows = [(f"xrays/{row}.png", ("no", "yes")[row % 2], f"p{row}") for row in range(240)]
    Path("xrays").mkdir(exist_ok=True)
    for name, _, _ in rows:
        Image.fromarray(random.integers(0, 256, (8, 8), np.uint8)).save(name)
    pd.DataFrame(rows, columns=["picture", "finding", "patient"]).to_csv("xrays.csv", index=False)


def ct():
    pydicom = pytest.importorskip("pydicom", reason="needs the dicom extra")
    random = np.random.default_rng(0)
    for person in range(240):
        scan = pydicom.Dataset()
        scan.SOPClassUID = pydicom.uid.CTImageStorage
        scan.PatientID = f"p{person}"
        scan.set_pixel_data(random.integers(-1000, 1000, (8, 8), np.int16), "MONOCHROME2", 16)
        folder = Path("ct", ("no", "yes")[person % 2])
        folder.mkdir(parents=True, exist_ok=True)
        scan.save_as(folder / f"IM{person}", enforce_file_format=True)


def messages():
    rows = [(f"s{row}", ("see you", "win money")[row % 2], ("no", "yes")[row % 2]) for row in range(300)]
    table = pd.DataFrame(rows, columns=["sender", "body", "spam"])
    table.to_csv("messages.csv", index=False)
    table[["body"]][:5].to_csv("new_messages.csv", index=False)


def notes():
    rows = [(row // 2, f"Dose {row}?", f"Take {row % 3}.") for row in range(120)]
    pd.DataFrame(rows, columns=["patient_id", "question", "answer"]).to_csv("notes.csv", index=False)
    pd.DataFrame({"id": [1, 2], "question": ["Dose 1?", "Dose 2?"]}).to_csv("questions.csv", index=False)


# A model's name may be a folder, so a folder with the hub's name keeps the example offline and unchanged.
def resnet():
    pytest.importorskip("timm", reason="needs the timm extra")
    folder = Path("resnet18.a1_in1k")
    folder.mkdir()
    write_timm(folder)


def distilbert():
    pytest.importorskip("transformers", reason="needs the text extra")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "see", "you", "win", "money"]
    write_bert(Path("distilbert/distilbert-base-uncased"), words)


def distilgpt2():
    shutil.copytree(tiny_lm.folder(), "distilbert/distilgpt2")


WRITERS = {
    "visits.csv": visits,
    "cohort.csv": cohort,
    "=scans": scans,
    "=xrays.csv": xrays,
    "path=ct ": ct,
    "messages.csv": messages,
    "notes.csv": notes,
    "resnet18.a1_in1k": resnet,
    "distilbert-base-uncased": distilbert,
    "distilbert/distilgpt2": distilgpt2,
}


def write_files_named_in(code):
    """Write them into the current folder."""
    for name, write in WRITERS.items():
        if name in code:
            write()
