"""Passes over real rows outside the private step: for evaluation, stored features, and refusals."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from dptrain.data.encoding import Encoding
from dptrain.data.rows import Batch, Column, Rows
from dptrain.data.structure import Spec
from dptrain.errors import DptrainError, brief
from dptrain.gradients.checks.id_inputs import CastsToIds, table_sizes
from dptrain.gradients.checks.trials import trial
from dptrain.gradients.isolation import isolated
from dptrain.gradients.lookups import BoundedLookups, OutsideTableError
from dptrain.gradients.parameter_copies import parameter_copies
from dptrain.models.network import Network
from dptrain.observer import Progress, no_progress
from dptrain.privacy.transfer import send

LENGTH_FOR_PREDICTION = 128  # what `rows_at_once` takes a varying length to be
# Each number of a row may go to an embedding table of its own.
_FEW_IDS = 16  # up to this many numbers, the extremes of each are tried
_MOST_ID_COLUMNS = 1024  # past this many, they are taken to share one table


def rows_at_once(encoding: Encoding) -> int:
    """The batch size of a pass without gradients, of which nothing but the rows' size is known."""
    values = 0
    for spec in encoding.structure.specs:
        values += math.prod(size or LENGTH_FOR_PREDICTION for size in spec.shape)
    return _rows_at_once(values)


def batches_of(rows: Rows, at_once: int, at_length: int | None, most: int | None = None) -> Iterator[Batch]:
    """The rows as batches, in no set order. With `most`, it ends once it has given that many rows."""
    given = 0
    for numbers, batch in rows.in_chunks(at_once, at_length):
        yield batch
        given += len(numbers)
        if most is not None and given >= most:
            return


@torch.no_grad()
def features_of(
    function: Callable[[Tensor], Tensor],
    inputs: Column,
    device: torch.device,
    progress: Progress = no_progress,
    title: str = "",
) -> Tensor:
    """The function's results for all the rows [rows, ...], on the CPU."""
    chunks = torch.arange(len(inputs)).split(_rows_at_once(inputs.take(torch.arange(1)).numel()))
    results: Tensor | None = None
    for rows in progress(chunks, title, len(chunks)):
        part = function(send(inputs.take(rows), device))
        if results is None:
            results = torch.empty(len(inputs), *part.shape[1:], dtype=part.dtype)
        results[int(rows[0]) : int(rows[-1]) + 1] = part
    assert results is not None
    return results


@torch.no_grad()
def refuse_failing_rows(
    network: Network, run: Callable[[Batch], object], rows: Rows, side: str, device: torch.device
) -> None:
    """Try the longest and shortest rows, and those with the largest and smallest ids, before any is paid for.

    Rows whose tensors differ most in length from each other, such as tokens and their tags, are tried too.
    An error on one of them would stop the run later, and an id outside its table would make its unit add
    nothing. Each row runs alone and in isolation, and nothing comes of it but a refusal on the console.
    """

    def try_alone(row: int, mode: TorchFunctionMode) -> None:
        batch = {name: send(tensor, device) for name, tensor in rows.take(torch.tensor([row])).items()}
        copies = parameter_copies(network.module)
        with isolated(network.module, copies), trial(device), mode:
            run(batch)

    casts = CastsToIds()
    if any(spec.dtype == "float32" for spec in network.encoding.structure.specs):
        with suppress(Exception):  # only the casts matter here
            try_alone(0, casts)
    id_types = {"int64", "uint8"}
    safe_below = min(table_sizes(network.module), default=0)
    if casts.floats:  # the model makes ids of floats, and may scale them first
        id_types.add("float32")
        safe_below = 0
    extremes = _with_extreme_lengths(rows) | _with_extreme_ids(rows, network.encoding, id_types, safe_below)
    for row in sorted(extremes):
        where = rows.where(row) if rows.where else f"{side} row {row}"
        try:
            try_alone(row, BoundedLookups(strict=True))
        except OutsideTableError as error:
            raise DptrainError(f"{where} {error}") from error
        except Exception as error:  # the user's own code
            raise DptrainError(f"the model or its loss fails on {where}: {brief(error)}") from error


def _with_extreme_lengths(rows: Rows) -> set[int]:
    """The rows in which a tensor is longest or shortest, in itself or beside the row's first tensor."""
    if rows.lengths is None:
        return set()
    extremes: set[int] = set()
    for lengths in (rows.lengths, rows.lengths - rows.lengths[:, :1]):
        extremes.update(lengths.argmin(0).tolist(), lengths.argmax(0).tolist())
    return extremes


def _with_extreme_ids(rows: Rows, encoding: Encoding, id_types: set[str], safe_below: int) -> set[int]:
    """The rows with the highest and the lowest numbers in the tensors whose type is one of `id_types`.

    Of many columns, those whose numbers are all from 0 to below `safe_below` fit any table and are skipped.
    """
    specs = [spec for spec in encoding.structure.specs if spec.dtype in id_types]
    if not specs:
        return set()
    # For each tensor: the highest of each column and of its negative so far, and the rows that have them.
    peaks: dict[str, tuple[Tensor, Tensor]] = {}
    for chunk, batch in rows.in_chunks(16 * rows_at_once(encoding), LENGTH_FOR_PREDICTION):
        for spec in specs:
            values = batch[spec.name].cpu().reshape(len(chunk), -1, _id_columns(spec, encoding))
            highs = torch.cat([values.amax(1).double(), -values.amin(1).double()], 1)
            highs, places = highs.nan_to_num(-math.inf, -math.inf, -math.inf).max(0)
            earlier, owners = peaks.get(spec.name, (highs, chunk[places]))
            peaks[spec.name] = (highs.maximum(earlier), chunk[places].where(highs > earlier, owners))
    extremes: set[int] = set()
    for highs, owners in peaks.values():
        # The first half may be past a table's end, and the second, of the negatives, before its start.
        for half, its_owners, limit in zip(highs.chunk(2), owners.chunk(2), (safe_below, 1), strict=True):
            tried = (half >= limit) | (len(half) <= _FEW_IDS)
            extremes.add(int(its_owners[half.argmax()]))
            extremes.update(its_owners[tried].tolist())
    return extremes


def _id_columns(spec: Spec, encoding: Encoding) -> int:
    """How many columns of the tensor could each have a table of their own. A tokenizer's ids share one."""
    if encoding.tokens:
        return 1
    fixed = [size for size in spec.shape if size is not None]
    if math.prod(fixed) <= _FEW_IDS:
        return math.prod(fixed)
    return fixed[-1] if fixed[-1] <= _MOST_ID_COLUMNS else 1


def _rows_at_once(values_in_a_row: int) -> int:
    return max(8, min(256, 2**19 // values_in_a_row))
