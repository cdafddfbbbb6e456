"""Search the learning rate of each model.tune, on rows held out from a training set. No test row is read.

The search starts at the default rate, and moves by factors of 3 until both neighbours of the best are worse.
"""

import argparse
import csv
import gzip
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

import dptrain
from dptrain.config.composition import composed

COMMON = ["privacy.epsilon=8", "dataset.test_share=0"]


def split_table(source: Path, separator: str, work: Path, count: int, held_out: int) -> tuple[Path, Path]:
    """Two CSV files of evenly spaced rows: those to train on, and those halfway between them."""
    with gzip.open(source, "rt", newline="") as file:
        header, *rows = csv.reader(file, delimiter=separator)
    stride, paths = len(rows) // count, (work / "train.csv", work / "held_out.csv")
    others = rows[stride // 2 :: stride][:count][:: count // held_out]
    for path, chosen in zip(paths, (rows[::stride][:count], others), strict=True):
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([header, *chosen])
    return paths


def hf_text(data: Path, work: Path, rows: int) -> tuple[list[str], Path, str]:
    train, held_out = split_table(data / "sst2/train.tsv.gz", "\t", work, rows, rows)
    model = ["model=hf_text", "model.name=sentence-transformers/all-MiniLM-L6-v2", "model.max_tokens=16"]
    return ["dataset=text", f"dataset.path={train}", "dataset.label=label", *model], held_out, "test_accuracy"


def timm(data: Path, work: Path, rows: int) -> tuple[list[str], Path, str]:
    for folder in (data / "cifar10/train").iterdir():
        for number, image in enumerate(sorted(folder.iterdir())[: 2 * rows // 10]):
            place = work / ("train", "held_out")[number % 2] / folder.name
            place.mkdir(parents=True, exist_ok=True)
            shutil.copy(image, place)
    settings = ["dataset=image_folder", f"dataset.path={work / 'train'}", "model=timm", "model.image_size=64"]
    return settings, work / "held_out", "test_accuracy"


def hf_lm(data: Path, work: Path, rows: int) -> tuple[list[str], Path, str]:
    train, held_out = split_table(data / "e2e/trainset.csv.gz", ",", work, rows, 100)
    columns = ["dataset=text", f"dataset.path={train}", "dataset.prompt=mr", "dataset.text=ref"]
    return [*columns, "objective=causal_lm", "model=hf_lm"], held_out, "test_perplexity"


FAMILIES = {family.__name__: family for family in (hf_text, timm, hf_lm)}


def climb(score: Callable[[int], float]) -> int:
    """The whole number, reached from 0 in steps of 1, whose score is above those of both its neighbours."""
    best = 0
    for direction in (1, -1):
        while score(best + direction) > score(best):
            best += direction
    return best


def search(settings: list[str], held_out: Path, metric: str, rates: list[float] | None) -> float:
    """The best of `rates`, or else the best that a search finds. Each run is printed."""
    default = composed(settings)[0]["optimizer"]["lr"]

    @cache
    def score(rate: float) -> float:
        with tempfile.TemporaryDirectory() as run:
            dptrain.run([*settings, f"optimizer.lr={rate}", f"hydra.run.dir={run}"])
            value = dptrain.load(run).evaluate(held_out)[metric]
        print(f"  rate {rate:.2g}: {metric} {value}", flush=True)
        return -(value or float("inf")) if metric == "test_perplexity" else value

    return max(rates, key=score) if rates else default * 3 ** climb(lambda power: score(default * 3**power))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument("overrides", nargs="*", help="further settings for every run")
    parser.add_argument("--data", type=Path, required=True, help="holds sst2/, cifar10/ or e2e/")
    parser.add_argument("--modes", nargs="+", default=["lora", "bias", "all"])
    parser.add_argument("--optimizers", nargs="+", default=["adam", "sgd"])
    parser.add_argument("--rows", type=int, default=1000, help="to train on")
    parser.add_argument("--rates", nargs="+", type=float, help="try these alone, and do not search")
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as work:
        settings, held_out, metric = FAMILIES[options.family](options.data, Path(work), options.rows)
        for optimizer in options.optimizers:
            for mode in options.modes:
                print(f"{options.family}, {mode}, {optimizer}", flush=True)
                own = [*settings, *COMMON, f"model.tune={mode}", f"optimizer={optimizer}", *options.overrides]
                print(f"  best: {search(own, held_out, metric, options.rates):.2g}", flush=True)


if __name__ == "__main__":
    main()
