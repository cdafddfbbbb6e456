"""A language model's corpus BLEU, by sacrebleu. Each distinct prompt is scored against all its references."""

import argparse
import gzip
from collections import defaultdict
from csv import DictReader
from itertools import zip_longest
from pathlib import Path

from sacrebleu import BLEU

import dptrain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a finished run, or an export")
    parser.add_argument("references", type=Path, help="a CSV file or a .csv.gz, with one row a reference")
    parser.add_argument("--prompt", default="mr", help="the column of prompts")
    parser.add_argument("--text", default="ref", help="the column of references")
    parser.add_argument("--beams", type=int, default=5)
    parser.add_argument("--max-new-tokens", type=int, default=100)
    options = parser.parse_args()
    references = defaultdict(list)
    opener = gzip.open if options.references.suffix == ".gz" else open
    with opener(options.references, "rt", newline="", encoding="utf-8-sig") as file:
        for row in DictReader(file):
            references[row[options.prompt].strip()].append(row[options.text])
    texts = dptrain.load(options.run).generate(
        list(references), beams=options.beams, max_new_tokens=options.max_new_tokens
    )
    print(f"{len(texts):,} prompts, {options.beams} beams. The first gives: {texts[0]}")
    for metric in (BLEU(lowercase=True), BLEU()):  # the E2E challenge's own script ignores case
        print(metric.corpus_score(texts, list(zip_longest(*references.values()))), metric.get_signature())


if __name__ == "__main__":
    main()
