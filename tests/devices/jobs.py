"""Tiny whole jobs that together take every option, and what is done with each finished run."""

import csv
import json
import random
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import tiny_lm
import torch
from runner import Runner
from safetensors.torch import load_file
from support import metrics_of, summary_of
from tiny_pretrained import write_bert, write_timm

OWN = Path(__file__).with_name("own_code.py")
STEPS = 3
COMMON = f"train.steps={STEPS} train.batch_size=8 privacy.insecure_seed=0 hydra.run.dir=run"
WORDS = "[PAD] [UNK] [CLS] [SEP] [MASK] a good the not very it was".split()  # noqa: SIM905


@dataclass(frozen=True)
class Job:
    settings: str
    rows: str | None = None  # to predict
    resumed: bool = False  # whether it is stopped after its first step
    more: tuple[str, ...] = ()  # further commands
    needs: tuple[str, ...] = ()  # optional packages
    flags: str = ""  # of predict and evaluate
    covered: bool = False  # whether it has the default scope, and so a survey and noised test metrics
    looks: int = 0  # at the test side, which only a covered job with enough test units has

    @property
    def overrides(self):
        noise = [] if "noise=none" in self.settings else ["noise.multiplier=1"]
        scope = [] if self.covered else ["privacy.scope=training"]
        return [*COMMON.split(), *noise, *scope, *self.settings.replace("OWN", str(OWN)).split()]


IMAGES = "dataset=arrays dataset.path=../images.npz"
TABLE = "dataset=table dataset.path=../table.csv"
ROWS = f"{TABLE} dataset.user=row dataset.drop=[person]"
DECLARED = "dataset.classes=[no,yes] dataset.types={age:number,days:number,smokes:category}"
DAYS = "dataset.bounds={days:[0,400]}"
TEXTS = "dataset=text dataset.path=../texts.csv"
LANGUAGE = f"{TEXTS} dataset.text=text objective=causal_lm model=hf_lm optimizer=sgd"
GENERATE = "generate run ../texts.csv --prompt text -o texts.csv --max-new-tokens 2 --temperature 0"
META = "objective=meta objective.shots=1 objective.test_tasks=2 objective.inner_steps=1 objective.cg_steps=1"

JOBS = {
    "convolutions": Job(
        f"{IMAGES} model=norm_cnn train.augmentations=2 clip=per_layer compress=topk compress.percentile=0.5 "
        "compress.error_feedback=true optimizer=adam average=ema",
        "../new.npz",
        resumed=True,
    ),
    "microbatches": Job(
        f"{IMAGES} train.microbatches=3 clip=adaptive noise=gaussian noise.decay=exp compress=mask "
        "compress.path=../mask.npz model=linear optimizer=adam_bc average=mean privacy.insecure_logs=true",
        resumed=True,
    ),
    "written out": Job(
        f"{IMAGES} model=cnn clip=value noise=laplace sampler=shuffle train.engine=vmap optimizer=adamw "
        "compress=none objective.class_weights=[1,2] objective.label_smoothing=0.1 "
        "objective.calibration_share=0 dataset.classes=2",
        covered=True,
    ),
    "public rows": Job(
        f"{IMAGES} model=lenet5 compress=public compress.path=../new.npz compress.percentile=0.5 "
        "compress.refresh=2 clip=global sampler=poisson optimizer=sgd average=none"
    ),
    "table of people": Job(
        f"{TABLE} objective=classification dataset.label=sick dataset.user=person "
        f"{DECLARED} objective.calibration_share=0.3 clip=automatic compress=random "
        "compress.percentile=0.5 model.interactions=4 dataset.bins=4",
        "../table.csv",
        more=("explain run",),
        flags="--reasons 1",
        covered=True,
    ),
    "regression": Job(
        f"{ROWS} objective=regression dataset.label=days model=mlp noise=correlated noise.bands=2 "
        f"objective.calibration_share=0.3 dataset.test_share=0.6 {DAYS}",
        "../table.csv",
        resumed=True,
        covered=True,
        looks=2,
    ),
    "multilabel": Job(
        f"{ROWS} objective=multilabel dataset.label=[sick,smokes] train.engine=loop "
        "compress=sample_topk compress.percentile=0.5 objective.class_weights=[1,2]",
        "../table.csv",
    ),
    "survival": Job(
        f"{ROWS} objective=survival dataset.label=sick dataset.time=days {DAYS} "
        "objective.calibration_share=0.3",
        "../table.csv",
    ),
    "n-grams": Job(f"{TEXTS} dataset.label=tone clip=none noise=none sampler=fixed", "../texts.csv"),
    "tagging": Job(
        "dataset=custom dataset.target=OWN:sentences objective=tokens model=custom model.target=OWN:tagger "
        "optimizer=sgd",
        "OWN:sentences",
    ),
    "own loss": Job(
        "dataset=custom dataset.target=OWN:visits dataset.user=person model=custom model.target=OWN:lstm "
        "objective=custom objective.target=OWN:huber optimizer=custom optimizer.target=OWN:rmsprop",
        "OWN:visits",
        resumed=True,
        covered=True,
    ),
    "meta": Job(
        f"dataset=arrays dataset.path=../classes.npz {META} objective.ways=2 objective.rotate=true "
        "model=conv4 model.width=4 objective.kernel_budget=0.5 objective.prune_start=0 optimizer=sgd",
        "../support.npz",
        resumed=True,
        flags="--support ../support.npz",
    ),
    "meta on people": Job(
        f"{TABLE} dataset.label=sick dataset.user=person {META} model=custom model.target=OWN:gru "
        f"optimizer=sgd {DECLARED}",
        "../table.csv",
        flags="--support ../table.csv",
        covered=True,
    ),
    "timm": Job(
        f"{IMAGES} model=timm model.name=../timm model.tune=bias optimizer=sgd", "../new.npz", needs=("timm",)
    ),
    "hf_text": Job(
        f"{TEXTS} dataset.label=tone model=hf_text model.name=../bert model.max_tokens=8 model.tune=head",
        "../texts.csv",
        needs=("transformers",),
    ),
    "language": Job(
        f"{LANGUAGE} model.name=../gpt2 model.tune=lora model.rank=2 model.checkpointing=true",
        "../texts.csv",
        more=(GENERATE, "export run -o bundle --adapter"),
        needs=("transformers", "peft"),
    ),
    "experts": Job(
        f"{LANGUAGE} model.name=../mixtral model.tune=all train.engine=fast", needs=("transformers",)
    ),
}


@dataclass
class Outcome:
    runner: Runner
    summary: dict
    lines: list[dict]  # of metrics.jsonl
    weights: dict[str, np.ndarray]
    evaluation: dict
    evaluation_on_cpu: dict | None  # of a run on CUDA, whose weights the CPU cannot repeat
    tables: dict[str, list[list[str]]]  # the CSV files that the commands wrote

    @property
    def test_metrics(self):
        """Those of each line, which have noise in a covered job."""
        return [{name: line[name] for name in line if name.startswith("test_")} for line in self.lines]


def run(job, runner):
    """Train in the current folder, whose parent has the data, and use the run."""
    _write_models(job)
    runner(*job.overrides, stop_after=1 if job.resumed else None)
    if job.resumed:
        runner("resume", "run")
    support = job.flags.split() if "--support" in job.flags else []
    evaluate = ["evaluate", "run", *([job.rows, *support] if support else [])]
    evaluation = runner(*evaluate)
    if job.rows:
        runner("predict", "run", job.rows.replace("OWN", str(OWN)), "-o", "scores.csv", *job.flags.split())
    for command in job.more:
        runner(*command.split())
    return Outcome(
        runner,
        summary_of(Path("run")),
        metrics_of(Path("run")),
        {name: tensor.numpy() for name, tensor in load_file("run/model.safetensors").items()},
        json.loads(evaluation.splitlines()[-1]),
        json.loads(runner(*evaluate, "device=cpu").splitlines()[-1]) if runner.device == "cuda" else None,
        {path.name: list(csv.reader(path.read_text().splitlines())) for path in Path().glob("*.csv")},
    )


def write_data(folder):
    """The files that the jobs read."""
    numbers, dice = np.random.default_rng(0), random.Random(0)

    def images(count, side, classes):
        return numbers.integers(256, size=(count, side, side), dtype=np.uint8), np.arange(count) % classes

    for name, sizes in (("images", (40, 16, 2)), ("classes", (60, 16, 6))):
        np.savez(folder / f"{name}.npz", **dict(zip(("x_train", "y_train"), images(*sizes), strict=True)))
    for name, count in (("new", 8), ("support", 4)):
        np.savez(folder / f"{name}.npz", **dict(zip("xy", images(count, 16, 2), strict=True)))
    np.savez(folder / "mask.npz", **{"1.weight": numbers.integers(2, size=(2, 256)), "1.bias": np.ones(2)})
    rows = [
        (f"p{row // 3}", dice.randint(20, 80), *dice.choices(["no", "yes"], k=2), dice.randint(1, 400))
        for row in range(300)
    ]
    tiny_lm.write_csv(folder / "table.csv", ("person", "age", "sick", "smokes", "days"), *rows)
    texts = [(" ".join(dice.choices(WORDS[5:], k=2)), ("cold", "warm")[row % 2]) for row in range(40)]
    tiny_lm.write_csv(folder / "texts.csv", ("text", "tone"), *texts)


def _write_models(job):
    """The published model that the job names, if any, with random weights."""
    bert = partial(write_bert, words=WORDS)
    for name, write in {"timm": write_timm, "bert": bert, "gpt2": _language, "mixtral": _language}.items():
        if f"model.name=../{name}" in job.settings and not (folder := Path("..", name)).exists():
            folder.mkdir()
            torch.manual_seed(0)
            write(folder)


def _language(folder):
    import transformers

    words, sizes = tiny_lm.tokenizer(), tiny_lm.SIZES | {"num_hidden_layers": 1}
    if folder.name == "mixtral":
        sizes |= tiny_lm.GROUPED | {"num_local_experts": 3}
    config = transformers.AutoConfig.for_model(folder.name, vocab_size=len(words), **sizes)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    words.save_pretrained(folder)
