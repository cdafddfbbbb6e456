"""What torchvision's own image Datasets tell of their items without an image being decoded."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from torchvision import datasets

from dptrain.data.items.item_blocks import digest
from dptrain.data.items.whole_columns import below_subsets, reads_like

_END_BYTES = 4096  # that are read at each end of a file
_FILES_A_TASK = 256
# How a JPEG and a PNG file begin, and what they have at their end unless they were cut short.
_ENDINGS = {b"\xff\xd8\xff": b"\xff\xd9", b"\x89PNG": b"IEND"}


def listed_labels(dataset: Any) -> np.ndarray | None:
    """int64 [items], if the Dataset's code shows that each item is an image with that label; or else None.

    That is so only where all the code is torchvision's. A `targets` of anyone else's proves nothing, and a
    transform of the user's could make of an image a sequence whose length varies.
    """
    whole, rows = below_subsets(dataset, range(len(dataset)))
    if reads_like(whole, datasets.DatasetFolder) and whole.loader is datasets.folder.default_loader:
        listed = [label for _, label in whole.samples]
    elif reads_like(whole, datasets.CIFAR10) or reads_like(whole, datasets.MNIST):
        listed = whole.targets
    else:
        return None
    if whole.target_transform is not None or not _is_torchvisions(whole.transform):
        return None
    listed = listed.tolist() if hasattr(listed, "tolist") else listed
    if not all(isinstance(label, int | np.integer) for label in listed):
        return None
    if len(listed) != len(whole) or not 0 <= min(rows) <= max(rows) < len(listed):
        return None
    return np.asarray(listed, np.int64)[rows]


def source_keys(dataset: Any, labels: np.ndarray) -> list[bytes] | None:
    """For a Dataset with `listed_labels`, what each item's copies have in common, whatever its transforms.

    It is None unless every file looks like a whole JPEG or PNG. The items must then be read.
    """
    whole, rows = below_subsets(dataset, range(len(dataset)))
    if isinstance(whole, datasets.DatasetFolder):
        paths = [whole.samples[row][0] for row in rows]
        tasks = [paths[start : start + _FILES_A_TASK] for start in range(0, len(paths), _FILES_A_TASK)]
        with ThreadPoolExecutor() as threads:
            images = [
                key for keys in threads.map(lambda task: list(map(_file_key, task)), tasks) for key in keys
            ]
    else:
        pixels = np.asarray(whole.data)
        images = [digest([pixels[row]]) for row in rows]
    keys = [image + b"%d" % label for image, label in zip(images, labels.tolist(), strict=True) if image]
    return keys if len(keys) == len(images) else None


def _file_key(path: str) -> bytes | None:
    try:
        with open(path, "rb", buffering=0) as file:
            head = file.read(_END_BYTES)
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _END_BYTES))
            tail = file.read()
    except OSError:
        return None
    if not any(head.startswith(start) and ending in tail for start, ending in _ENDINGS.items()):
        return None
    return digest([np.array(size), np.frombuffer(head + tail, np.uint8)])


def _is_torchvisions(transform: Any) -> bool:
    kind = type(transform)
    if not kind.__module__.startswith("torchvision.") or kind.__name__ == "Lambda":
        return False
    return all(map(_is_torchvisions, getattr(transform, "transforms", [])))
