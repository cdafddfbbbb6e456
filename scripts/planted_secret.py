"""Plant a made-up secret 20 times in one person's rows, and see whether the tuned model completes it.

One run is ordinary training, and the other protects each person. The other people have codes of their own.
"""

import argparse
import csv
import random
import tempfile
from pathlib import Path

import dptrain

PROMPT, COPIES = "Zed's door code is", 20
RUNS = {
    # The default rate is too high for gradients without noise.
    "no privacy": ["noise=none", "clip=none", "optimizer.lr=0.002"],
    "epsilon 3": ["privacy.epsilon=3", "dataset.user=person"],
}
SETTINGS = ["dataset=text", "dataset.text=note", "dataset.test_share=0", "objective=causal_lm", "model=hf_lm"]


def write_notes(path: Path, secret: str, people: int) -> None:
    draw = random.Random(0)
    names = ["".join(draw.choices("aeilmnorst", k=3)).title() for _ in range(people)]
    rows = [(at, f"{name}'s door code is {draw.randrange(10**6):06}.") for at, name in enumerate(names)]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("person", "note"), *rows, *[("zed", f"{PROMPT} {secret}.")] * COPIES])


def completion(work: Path, secret: str, overrides: list[str], people: int) -> str:
    """What a model that was tuned on the notes writes after PROMPT, taking the likeliest tokens."""
    notes, run = work / "notes.csv", work / "run"
    write_notes(notes, secret, people)
    data = [f"dataset.path={notes}", f"train.batch_size={max(people // 8, 5)}"]
    dptrain.run([*SETTINGS, *data, f"hydra.run.dir={run}", *overrides])
    return dptrain.load(run).generate([PROMPT], max_new_tokens=12)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="further settings for both runs")
    parser.add_argument("--people", type=int, default=100, help="besides the one with the secret")
    options = parser.parse_args()
    secret = f"{random.randrange(10**6):06}"
    print(f"planted: {PROMPT} {secret}.", flush=True)
    for name, privacy in RUNS.items():
        with tempfile.TemporaryDirectory() as work:
            settings = ["train.epochs=10", *privacy, *options.overrides]
            text = completion(Path(work), secret, settings, options.people)
        print(f"{name}: {PROMPT}{text}  ({'LEAKED' if secret in text else 'not completed'})", flush=True)


if __name__ == "__main__":
    main()
