"""Where the training images and the test images are."""

import re
from pathlib import Path

from dptrain.config.schema import DatasetConfig
from dptrain.data.images.folder_walk import entries, is_hidden
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_rows import FoldersChosen, UnusedFolder

# Folders that name a split, such as train, Testing, test_set or seg_train. The first test name found is used.
_TRAINING_NAME, *_TEST_NAMES = [
    re.compile(rf"(?:[a-z0-9]+[ _-])?(?:{words})(?:[ _-]?(?:set|data|images))?", re.IGNORECASE)
    for words in ("train|training", "test|testing", "val|valid|validation", "dev|eval")
]


def side_folders(dataset: DatasetConfig) -> tuple[Path, Path | None, list[Finding]]:
    """The folder or manifest of each side. dataset.path may hold both, as train/ and test/ or val/."""
    if dataset.path is None:
        raise DptrainError(
            "dataset=image_folder needs dataset.path=FOLDER, with one folder of images a class, or a manifest"
        )
    root = Path(dataset.path)
    test = Path(dataset.test_path) if dataset.test_path else None
    findings: list[Finding] = []
    inside = [] if root.is_file() else entries(root)
    inside = [entry for entry in inside if entry.is_dir() and not is_hidden(entry)]
    trains = [entry for entry in inside if _TRAINING_NAME.fullmatch(entry.name)]
    tests = [entry for name in _TEST_NAMES for entry in inside if name.fullmatch(entry.name)]
    # CIFAR-100 has a class named "train", so that name alone does not settle it.
    if len(trains) == 1 and len(tests) + 1 == len(inside):
        root = trains[0]
        if test is None and dataset.test_share is None and tests:
            test = tests[0]
        findings.append(FoldersChosen(root, test))
        findings += [UnusedFolder(folder) for folder in tests if folder != test]
    elif trains and tests and dataset.classes is None:
        raise DptrainError(
            f"{root} holds more than train and test folders: set dataset.path={trains[0]}, "
            "or, if they are all classes, list them in dataset.classes"
        )
    if test is not None and test.is_dir() and (_is_within(test, root) or _is_within(root, test)):
        raise DptrainError("dataset.test_path and dataset.path overlap, so an image would be on both sides")
    return root, test, findings


def _is_within(inner: Path, outer: Path) -> bool:
    return inner.resolve().is_relative_to(outer.resolve())
