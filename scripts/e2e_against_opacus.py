"""Time and perplexity of dptrain and Opacus: distilgpt2 with LoRA, 2,000 E2E rows, 2 epochs, epsilon 8.

dptrain has its defaults, but for privacy.scope=training: like Opacus, it then takes the number of rows and
the test rows as public. Each is timed as a whole process, one after the other, so run this alone.
"""

import argparse
import csv
import gzip
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROWS, EPOCHS, EPSILON, DELTA = 2000, 2, 8, 1e-5


def write_evenly_spaced(source: Path, count: int, place: Path) -> None:
    with gzip.open(source, "rt", newline="") as file:
        header, *rows = csv.reader(file)
    with place.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows[:: len(rows) // count][:count]])


def with_opacus(work: Path) -> None:
    """Adam at 0.004, batches of 125 and a clip norm of 0.1. Rows are padded to the longest of their chunk."""
    import language_contenders as language
    import torch
    from opacus import PrivacyEngine
    from opacus.utils.batch_memory_manager import BatchMemoryManager
    from torch.nn.utils.rnn import pad_sequence
    from torch.utils.data import DataLoader

    language.keep_freed_memory()
    model, format = language.published(lora=True), language.CASES["distilgpt2_lora"].format

    def rows(name: str) -> list[tuple[torch.Tensor, torch.Tensor]]:
        with (work / name).open(newline="") as file:
            examples = [format.example([row["mr"], row["ref"]]) for row in csv.DictReader(file)]
        tensors = [(torch.tensor(each.ids).long(), torch.tensor(each.learned)) for each in examples]
        return [(ids[:-1], ids.where(learned, language.NO_TARGET)[1:]) for ids, learned in tensors]

    def padded(batch: list) -> tuple[torch.Tensor, torch.Tensor]:
        ids, targets = zip(*batch, strict=True)
        return pad_sequence(ids, True), pad_sequence(targets, True, language.NO_TARGET)

    @torch.no_grad()
    def perplexity() -> float:
        batches = list(DataLoader(rows("dev.csv"), language.CHUNK, collate_fn=padded))
        total = sum(language.token_losses(model.eval(), *batch, False).sum() for batch in batches)
        return math.exp(total / sum((targets >= 0).sum() for _, targets in batches))

    before = perplexity()
    _, optimizer, loader = PrivacyEngine().make_private_with_epsilon(
        module=model.train(),
        optimizer=torch.optim.Adam([each for each in model.parameters() if each.requires_grad], 0.004),
        data_loader=DataLoader(rows("train.csv"), 125, collate_fn=padded),
        target_epsilon=EPSILON,
        target_delta=DELTA,
        epochs=EPOCHS,
        max_grad_norm=0.1,
    )
    for _ in range(EPOCHS):
        with BatchMemoryManager(
            data_loader=loader, max_physical_batch_size=language.CHUNK, optimizer=optimizer
        ) as chunks:
            for ids, targets in chunks:
                losses = language.token_losses(model, ids, targets, everywhere=False)
                (losses.sum(1) / (targets >= 0).sum(1)).mean().backward()
                optimizer.step()
                optimizer.zero_grad()
    (work / "opacus").mkdir()
    summary = {"test_untrained_perplexity": before, "test_perplexity": perplexity()}
    (work / "opacus/summary.json").write_text(json.dumps(summary))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds e2e/, with gzipped CSV files")
    parser.add_argument("--dev-rows", type=int, default=100)
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the runs")
    parser.add_argument("--opacus-in", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.opacus_in:
        with_opacus(options.opacus_in)
        return
    with tempfile.TemporaryDirectory() as temporary:
        work = options.keep or Path(temporary)
        work.mkdir(exist_ok=True)
        write_evenly_spaced(options.data / "e2e/trainset.csv.gz", ROWS, work / "train.csv")
        write_evenly_spaced(options.data / "e2e/devset.csv.gz", options.dev_rows, work / "dev.csv")
        settings = [
            *("dataset=text", f"dataset.path={work}/train.csv", f"dataset.test_path={work}/dev.csv"),
            *("dataset.prompt=mr", "dataset.text=ref", "objective=causal_lm", "model=hf_lm", "device=cpu"),
            *(f"train.epochs={EPOCHS}", f"privacy.epsilon={EPSILON}", f"hydra.run.dir={work}/dptrain"),
            "privacy.scope=training",
        ]
        commands = {
            "dptrain": ["-m", "dptrain", *settings],
            "opacus": [__file__, "--data", options.data, "--opacus-in", work],
        }
        for name, command in commands.items():
            began = time.perf_counter()
            subprocess.run([sys.executable, *command], check=True, stdout=subprocess.DEVNULL)
            seconds, summary = (
                time.perf_counter() - began,
                json.loads((work / name / "summary.json").read_text()),
            )
            before, after = summary["test_untrained_perplexity"], summary["test_perplexity"]
            print(f"{name}: perplexity {before:.1f} to {after:.2f}, in {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
