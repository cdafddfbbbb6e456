"""A user's Dataset against a DataLoader with as many workers, and a corpus against `datasets`."""

import itertools
import os
import resource
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import dptrain
from interfaces import Cell, Reading, python, seconds

IMAGES, BATCH, STEPS, TEXTS = 2000, 64, 40, 20_000
WORKERS = min(8, os.cpu_count() or 1)
DISTINCT_IMAGES, WORDS, WORDS_A_TEXT, WINDOW = 100, 20_000, 150, 512
SETTINGS = ["noise.multiplier=1", "privacy.scope=training", "dataset.test_share=0", "device=cpu"]
_runs = itertools.count()


def photographs(count: int) -> ImageFolder:
    """JPEG files of 256 by 256 pixels, with the usual random crop and flip."""
    random = np.random.default_rng(0)
    for number in range(DISTINCT_IMAGES):
        folder = Path("images", str(number % 2))
        folder.mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(random.integers(256, size=(32, 32, 3), dtype=np.uint8))
        coarse.resize((256, 256)).save(folder / f"{number}.jpg")
    steps = [transforms.RandomResizedCrop(64), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    images = ImageFolder("images", transforms.Compose(steps))
    images.samples = list(itertools.islice(itertools.cycle(images.samples), count))
    return images


class Own(Dataset):
    """The same items, from code that dptrain knows nothing about."""

    def __init__(self, images: ImageFolder) -> None:
        self._images = images

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        return self._images[row]


def small_cnn() -> nn.Module:
    layers = [nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.Conv2d(16, 32, 4, 4), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 4 * 4, 2))


def private_steps(images: Dataset, batch: int) -> Iterator[None]:
    model = small_cnn()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    words = [*SETTINGS, f"train.batch_size={batch}", "train.steps=1000", f"hydra.run.dir=run{next(_runs)}"]
    with dptrain.steps(words, model, images) as steps:
        for _ in steps:
            yield optimizer.step()


def plain_steps(images: Dataset, batch: int) -> Iterator[None]:
    model = small_cnn()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    loader = DataLoader(images, batch, shuffle=True, num_workers=WORKERS, persistent_workers=True)
    while True:
        for inputs, targets in loader:
            optimizer.zero_grad()
            F.cross_entropy(model(inputs), targets).backward()
            yield optimizer.step()


def seconds_of(steps: Iterator[None], count: int, after: int = 0) -> float:
    """The contenders cannot take turns, since the workers of each would read ahead in the other's time."""
    with closing(steps):
        list(itertools.islice(steps, after))
        return seconds(lambda: list(itertools.islice(steps, count)))


def first_step(wrap: Callable[[ImageFolder], Dataset], scale: int, folder: Path) -> Reading:
    for loop in (private_steps, plain_steps):  # imports and compilation
        seconds_of(loop(photographs(BATCH), BATCH), 1)
    images = wrap(photographs(IMAGES * scale))
    ours = seconds_of(private_steps(images, BATCH), 1)
    first = seconds_of(plain_steps(images, BATCH), 1)
    epoch = seconds_of(plain_steps(images, BATCH), len(images) // BATCH)
    return Reading(ours, epoch, note=f"its first step takes {first:.2f} s")


def step(scale: int, folder: Path) -> Reading:
    images = photographs(IMAGES * scale)
    count = STEPS if scale == 1 else STEPS // 4
    ours, theirs = (
        seconds_of(loop(images, BATCH * scale), count, after=count // 3) / count
        for loop in (private_steps, plain_steps)
    )
    return Reading(ours, theirs, note=f"{WORKERS} workers")


def write_corpus(count: int) -> None:
    """corpus.parquet, of invented words with Zipf's frequencies; and model/, with a tokenizer for them."""
    import transformers

    random = np.random.default_rng(0)
    letters = np.array(list("etaoinshrdlucmfw"))
    words = np.array(["".join(random.choice(letters, 2 + rank.bit_length() // 2)) for rank in range(WORDS)])

    def texts(rows: int) -> list[str]:
        sizes = random.integers(10, 2 * WORDS_A_TEXT - 10, rows)
        return [" ".join(words[(WORDS ** random.random(size)).astype(int) - 1].tolist()) for size in sizes]

    with pq.ParquetWriter("corpus.parquet", pa.schema({"text": pa.string()})) as file:
        for _ in range(count // 2000):
            file.write_table(pa.table({"text": texts(2000)}))
    empty = transformers.GPT2Tokenizer(vocab={"<|endoftext|>": 0}, merges=[])
    empty.train_new_from_iterator(texts(2000), 8192, show_progress=False).save_pretrained("model")
    sizes = {"vocab_size": 8192, "n_embd": 8, "n_layer": 1, "n_head": 1, "bos_token_id": 0, "eos_token_id": 0}
    transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).save_pretrained("model")


def to_first_step() -> None:
    words = ["dataset=text", "dataset.path=corpus.parquet", "objective=causal_lm", "model=hf_lm"]
    words += [f"model.name={Path('model').absolute()}", f"model.max_tokens={WINDOW}", "train.batch_size=8"]
    dptrain.run([*words, *SETTINGS, "train.steps=1", "hydra.run.dir=run"])


def mapped() -> None:
    import datasets
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained("model")
    corpus = datasets.Dataset.from_parquet("corpus.parquet", cache_dir="cache")
    options = {"truncation": True, "max_length": WINDOW, "return_attention_mask": False}
    corpus.map(lambda rows: tokenizer(rows["text"], **options), batched=True, remove_columns=["text"])


def report(name: str) -> None:
    """Print the seconds that the function of this name takes, and its peak megabytes above the imports'."""
    import datasets  # noqa: F401
    from transformers import AutoTokenizer, GPT2LMHeadModel  # noqa: F401

    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)

    before = peak()
    print(seconds(globals()[name]), peak() - before)


def corpus(scale: int, folder: Path) -> Reading:
    import datasets  # noqa: F401

    write_corpus(TEXTS * scale)
    start = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r}); from interfaces import items"
    (ours, our_peak), (theirs, their_peak) = (
        map(float, python("-c", f"{start}; items.report({name!r})").split()[-2:])
        for name in ("to_first_step", "mapped")
    )
    return Reading(ours, theirs, note=f"peaks of {our_peak:.0f} and {their_peak:.0f} MB above the imports")


CELLS = [
    Cell("first_step", "2,000 images", "a DataLoader's epoch", None, partial(first_step, Own)),
    Cell(
        "first_step_torchvision",
        "2,000 images",
        "a DataLoader's epoch",
        None,
        partial(first_step, lambda it: it),
    ),
    Cell("step", "batch 64", "the plain loop over a DataLoader", 1.4, step),
    Cell("corpus", "20,000 texts, to the end of one step", "tokenising with datasets", None, corpus),
]
