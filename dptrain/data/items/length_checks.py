"""The owner's checks of the items' lengths and padding. estimates/lengths.py decides which lengths vary."""

from collections.abc import Iterator

import numpy as np

from dptrain.data.items import prepadded
from dptrain.data.items.scan import Scan
from dptrain.data.rows import INPUT
from dptrain.data.source import Request
from dptrain.data.structure import Spec, Structure
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_cells import MaterialLoss
from dptrain.findings.about_rows import OddLengths, OneUnitUnlikeTheMask
from dptrain.tables.material_loss import is_material


def refuse_varying_input(scans: list[Scan], request: Request) -> None:
    """A built-in model takes inputs of one shape."""
    if request.model.kind == "custom":
        return
    reader = scans[0].reader
    for spec in reader.structure.specs:
        if spec.name != INPUT:
            continue
        unlike = _first_unlike(scans, spec)
        if unlike or spec.name in reader.padded_names:
            cause = "dataset.pad is set" if request.dataset.pad else unlike
            raise DptrainError(
                f"{cause}, and model={request.model.kind} takes inputs of one shape: "
                "pad or resize them alike, or use model=custom"
            )


def object_to_padding(scans: list[Scan], owners: list[np.ndarray | None]) -> Iterator[Finding]:
    """Object to padding that one unit decides. Both lists have the training side first."""
    train = scans[0]
    for path, rows in train.unlike_the_mask.items():
        units = np.array(rows) if owners[0] is None else owners[0][rows]
        if len(np.unique(units)) == 1:
            yield OneUnitUnlikeTheMask(train.where(rows[0]), path)
    for spec in train.reader.structure.specs:
        is_sequence = spec.dtype == "int64" or (spec.dtype == "float32" and len(spec.shape) <= 2)
        if not is_sequence or spec.name in train.reader.varying_names or not _is_one_array(train, spec):
            continue
        sides = [
            (_as_array(items, spec), people)
            for items, people in zip(scans, owners, strict=False)
            if _is_one_array(items, spec)
        ]
        yield from prepadded.objections(sides, train.title, spec.path)


def of_saved_lengths(
    items: Scan, structure: Structure, owners: np.ndarray | None
) -> tuple[np.ndarray, list[Finding]]:
    """bool [items]: whether each has the lengths that `structure` fixes; and a finding on the others."""
    fits = np.ones(len(items), bool)
    for spec in structure.specs:
        if spec.shape and spec.shape[0] is not None and spec.name in items.lengths:
            fits &= np.array(items.lengths[spec.name]) == spec.shape[0]
    if fits.all():
        return fits, []
    remark = OddLengths(items.where(int(fits.argmin())), int(np.count_nonzero(~fits)))
    return fits, [MaterialLoss(remark) if is_material(~fits, owners) else remark]


def _as_array(items: Scan, spec: Spec) -> np.ndarray:
    assert items.kept is not None
    shape = [size for size in spec.shape if size]
    return np.frombuffer(items.kept[spec.name], spec.dtype).reshape(-1, *shape)


def _is_one_array(items: Scan, spec: Spec) -> bool:
    """Whether that tensor is held in memory, and has one length in all the items."""
    return items.kept is not None and spec.name in items.kept and items.first_unlike(spec) is None


def _first_unlike(scans: list[Scan], spec: Spec) -> str | None:
    """A message on the first item in which that tensor has another length than in item 0, if there is one."""
    for items in scans:
        if (row := items.first_unlike(spec)) is not None:
            return f"{items.where(row)} has length {items.lengths[spec.name][row]}, not {spec.shape[0]}"
    return None
