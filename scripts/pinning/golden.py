"""The weights and summaries of seeded runs."""

import json
import shutil
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from pinning.commands import dptrain, write_json
from pinning.invented import (
    OWN_CODE,
    pictures,
    vectors,
    write_rows,
    write_table,
    write_texts,
    write_training_rows,
)
from pinning.runs import META, TRAINING

MOST_WEIGHTS = 160  # that are recorded of one run

ARRAYS = "dataset=arrays dataset.path=vectors.npz dataset.user=row model.hidden=[6] train.batch_size=24"
LINEAR = "dataset=arrays dataset.path=vectors.npz dataset.user=row model=linear train.batch_size=24"
IMAGES = "dataset=arrays dataset.path=pictures.npz model=norm_cnn model.width=8 model.grid=2"
GOLDEN = {
    "defaults": "privacy.epsilon=1",
    "per_layer": f"{ARRAYS} clip=per_layer clip.bounds={{*.bias:0.1}} sampler=shuffle compress=none "
    "optimizer=adamw optimizer.weight_decay=0.5 average=mean average.start=0.5 noise.multiplier=4",
    "automatic": f"{ARRAYS} clip=automatic noise.decay=exp compress.percentile=0.4 "
    "compress.error_feedback=true optimizer=sgd optimizer.schedule=cosine optimizer.warmup_steps=2 "
    "optimizer.weight_decay=0.01 noise.multiplier=4",
    "value": f"{LINEAR} clip=value noise=laplace sampler=fixed optimizer=sgd optimizer.schedule=linear "
    "noise.multiplier=2",
    "adaptive": f"{ARRAYS} clip=adaptive optimizer=adam_bc average=ema noise.decay=time noise.multiplier=3",
    "correlated": f"{ARRAYS} noise=correlated noise.bands=3 compress=random compress.percentile=0.5 "
    "compress.refresh=2 noise.multiplier=3",
    "microbatches": f"{LINEAR} train.microbatches=6 compress=sample_topk compress.percentile=0.5 "
    "noise.decay=step noise.multiplier=3",
    "people": f"{LINEAR} dataset.user=person compress=public compress.path=public.npz compress.rows=8 "
    "compress.percentile=0.5 compress.refresh=2 clip=adaptive clip.update=linear noise.multiplier=3",
    "class_weights": f"{LINEAR} objective.class_weights=[0.5,1,3] clip.norm=4 compress=mask "
    "compress.path=mask.npz noise.multiplier=3 privacy.insecure_logs=true",
    "not_private": f"{ARRAYS} clip=none noise=none model.freeze=['*.bias'] seed=5",
    "augmentations": f"{IMAGES} train.augmentations=2 train.batch_size=24 optimizer=sgd noise.multiplier=3",
    "table": "dataset=table dataset.path=outcomes.csv dataset.label=outcome dataset.user=person "
    "dataset.bins=4 privacy.epsilon=8",
    "regression": "dataset=table dataset.path=days.csv dataset.label=days objective=regression "
    "dataset.user=row dataset.drop=[person,visit] dataset.bounds={age:[18,90],dose:[0,12],days:[0,30]} "
    "dataset.categories={site:[north,south,east]} noise.multiplier=2",
    "text": "dataset=text dataset.path=texts.csv dataset.label=kind dataset.features=64 noise.multiplier=2",
    "multilabel": "dataset=custom dataset.target=own.py:tagged model=linear objective=multilabel "
    "objective.class_weights=[2,0.5] clip.norm=2 noise.multiplier=2",
    "dropout": "dataset=custom dataset.target=own.py:named model=custom model.target=own.py:with_dropout "
    "train.chunk_size=64 noise.multiplier=2",
    "meta": f"{META} dataset.path=pictures.npz dataset.test_share=0 noise.multiplier=2",
}


def golden() -> None:
    write_training_rows("vectors.npz", vectors(150, 0), person=np.arange(150) * 2 // 5)
    write_training_rows("pictures.npz", pictures(range(7), 16, 0))
    write_rows("public.npz", vectors(24, 1))
    write_table("outcomes.csv", 300, 0, ["outcome"])
    write_table("days.csv", 100, 1, ["days"])
    write_texts("texts.csv", 120, 0)
    Path("own.py").write_text(OWN_CODE)
    dptrain(*LINEAR.split(), "train.steps=1", TRAINING, "hydra.run.dir=run")
    shapes = {name: tensor.shape for name, tensor in load_file("run/model.safetensors").items()}
    np.savez("mask.npz", **{name: np.arange(s.numel()).reshape(s) % 3 > 0 for name, s in shapes.items()})
    shutil.rmtree("run")

    cases = {}
    for name, words in GOLDEN.items():
        overrides = [*words.split(), "train.steps=6", "privacy.insecure_seed=7", "device=cpu", TRAINING]
        dptrain(*overrides, "hydra.run.dir=run")
        tensors = dict(sorted(load_file("run/model.safetensors").items()))
        weights = torch.cat([tensor.float().flatten() for tensor in tensors.values()])
        stride = -(-len(weights) // MOST_WEIGHTS)
        lines = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
        cases[name] = {
            "overrides": " ".join(overrides),
            "summary": json.loads(Path("run/summary.json").read_text()),
            "metric_steps": [line["step"] for line in lines],
            "metric_fields": [list(line) for line in lines],
            "shapes": {key: list(tensor.shape) for key, tensor in tensors.items()},
            "stride": stride,
            "weights": [float(f"{weight:.6g}") for weight in weights[::stride].tolist()],
        }
        shutil.rmtree("run")
    # Builds of torch differ in how they draw dropout's masks; this tells whether another draws the same.
    torch.manual_seed(0)
    cases["dropout"]["mask_of_seed_0"] = torch.nn.functional.dropout(torch.ones(64)).int().tolist()
    write_json("golden.json", {"torch": torch.__version__, "cases": cases})
