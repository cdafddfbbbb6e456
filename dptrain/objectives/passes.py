"""Passes over real rows outside the private step: for evaluation, stored features, and refusals."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from dptrain.data.rows import Batch, Column, Rows
from dptrain.data.source import Encoding
from dptrain.devices import send
from dptrain.errors import DptrainError, brief
from dptrain.gradients.isolation import isolated
from dptrain.gradients.lookups import BoundedLookups, OutsideTableError
from dptrain.models.network import Network
from dptrain.observer import Progress, no_progress

LENGTH_FOR_PREDICTION = 128  # what `rows_at_once` takes a varying length to be
_MOST_ID_COLUMNS = 16  # whole numbers in a row that may each go to a table of their own


def rows_at_once(encoding: Encoding) -> int:
    """The batch size of a pass without gradients, of which nothing but the rows' size is known."""
    values = (
        math.prod(size or LENGTH_FOR_PREDICTION for size in spec.shape) for spec in encoding.structure.specs
    )
    return _rows_at_once(sum(values))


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
    for row in _extreme_rows(rows, network.encoding):
        where = rows.where(row) if rows.where else f"{side} row {row}"
        batch = {name: send(tensor, device) for name, tensor in rows.take(torch.tensor([row])).items()}
        copies = {name: parameter.clone() for name, parameter in network.module.named_parameters()}
        try:
            with isolated(network.module, copies), BoundedLookups(strict=True):
                run(batch)
        except OutsideTableError as error:
            raise DptrainError(f"{where} {error}") from error
        except Exception as error:  # the user's own code
            raise DptrainError(f"the model or its loss fails on {where}: {brief(error)}") from error


def _extreme_rows(rows: Rows, encoding: Encoding) -> list[int]:
    measures = [] if rows.lengths is None else [rows.lengths, rows.lengths - rows.lengths[:, :1]]
    if whole := [spec for spec in encoding.structure.specs if spec.dtype == "int64"]:
        numbers, parts = [], []
        for chunk, batch in rows.in_chunks(16 * rows_at_once(encoding), LENGTH_FOR_PREDICTION):
            part = []
            for spec in whole:
                values = batch[spec.name].reshape(len(chunk), -1).cpu()
                by_column = None not in spec.shape and values.shape[1] <= _MOST_ID_COLUMNS
                part.append(values if by_column else torch.stack(values.aminmax(dim=1), 1))
            numbers.append(chunk)
            parts.append(torch.cat(part, 1))
        measures.append(torch.cat(parts)[torch.cat(numbers).argsort()])
    return sorted({row for each in measures for row in (*each.argmin(0).tolist(), *each.argmax(0).tolist())})


def _rows_at_once(values_in_a_row: int) -> int:
    return max(8, min(256, 2**19 // values_in_a_row))
