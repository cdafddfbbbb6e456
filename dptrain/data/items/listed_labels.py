"""The labels of torchvision's own image Datasets, which list them, so that no image need be opened."""

from typing import Any

import numpy as np
from torchvision import datasets

from dptrain.data.items.whole_columns import below_subsets, reads_like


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


def _is_torchvisions(transform: Any) -> bool:
    kind = type(transform)
    if not kind.__module__.startswith("torchvision.") or kind.__name__ == "Lambda":
        return False
    return all(map(_is_torchvisions, getattr(transform, "transforms", [])))
