"""Run the CPU recipes through the command, and print their test accuracy as a Markdown table."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RECIPES = ["fashion_scatter", "fashion_cnn", "mnist_scatter", "mnist_cnn", "cifar10_scatter"]


def data_settings(recipe: str, data: Path | None) -> list[str]:
    """Without a copy under `data`, dptrain looks for the dataset in its usual places."""
    folder = data / recipe.partition("_")[0] if data else None
    if folder is None or not folder.is_dir():
        return []
    if (folder / "train").is_dir():  # class folders are a benchmark too, with exact test metrics
        return ["dataset=image_folder", "privacy.scope=training", f"dataset.path={folder}"]
    return [f"dataset.path={folder}"]


def run(recipe: str, seed: int, data: Path | None) -> tuple[float, float, float]:
    """Accuracy in percent, epsilon, and minutes."""
    with tempfile.TemporaryDirectory() as folder:
        settings = [
            f"experiment={recipe}",
            f"seed={seed}",
            *data_settings(recipe, data),
            f"hydra.run.dir={folder}",
        ]
        began = time.monotonic()
        if subprocess.run([sys.executable, "-m", "dptrain", *settings], stdout=subprocess.DEVNULL).returncode:
            sys.exit(f"{recipe} failed")
        summary = json.loads(Path(folder, "summary.json").read_text())
    return 100 * summary["test_accuracy"], summary["epsilon"], (time.monotonic() - began) / 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipes", nargs="+", default=RECIPES, choices=RECIPES)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument(
        "--data", type=Path, help="holds mnist/, fashion/ or cifar10/: published files or class folders"
    )
    options = parser.parse_args()
    print("| Recipe | Mean | Runs | Largest epsilon | Longest run, minutes |\n|---|---|---|---|---|")
    for recipe in options.recipes:
        scores, epsilons, minutes = zip(
            *(run(recipe, seed, options.data) for seed in range(options.runs)), strict=True
        )
        each = ", ".join(f"{score:.2f}" for score in scores)
        print(
            f"| `{recipe}` | {statistics.mean(scores):.2f} | {each} | "
            f"{max(epsilons):.4f} | {max(minutes):.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
