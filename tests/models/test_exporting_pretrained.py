"""An export of a model from a local folder opens without that folder, and does not name it."""

import json
import shutil
from pathlib import Path

from vocabulary import WORDS

import dptrain


def test_the_export_takes_the_configuration_and_the_tokenizer_along(cli, bert_folder, tmp_path):
    base = shutil.copytree(bert_folder, tmp_path / "secret-place")
    config = json.loads((base / "config.json").read_text())
    (base / "config.json").write_text(json.dumps(config | {"_name_or_path": str(base)}))
    texts = [" ".join(WORDS[5 + (row + at) % (len(WORDS) - 5)] for at in range(4)) for row in range(40)]
    Path("rows.csv").write_text("text,y\n" + "".join(f"{text},{row % 2}\n" for row, text in enumerate(texts)))
    data = ["dataset=text", "dataset.path=rows.csv", "dataset.label=y", "dataset.text=text"]
    data += ["dataset.classes=2", "noise.multiplier=1"]
    dptrain.run([*data, "model=hf_text", f"model.name={base}", "train.steps=2", "hydra.run.dir=run"])
    expected = dptrain.load("run").predict(texts)

    assert cli("export", "run", "-o", "out").status == 0
    shutil.rmtree(base)
    moved = Path("out").rename("moved")
    assert not [file for file in moved.rglob("*.*") if b"secret-place" in file.read_bytes()]
    assert not (moved / "base_model" / "model.safetensors").exists()
    assert dptrain.load(moved).predict(texts).equals(expected)
