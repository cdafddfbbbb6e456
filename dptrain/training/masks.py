"""Building the chosen compression, with the public sources of its masks."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from dptrain.config.schema import CompressConfig, DatasetConfig
from dptrain.data.encoding import Encoding
from dptrain.data.readers import reader
from dptrain.data.readers.npz import read_npz
from dptrain.data.rows import TARGET, Rows, Stored
from dptrain.data.source import Request
from dptrain.distributed.ranks import Ranks
from dptrain.errors import DptrainError
from dptrain.gradients.engine import any_tensor
from dptrain.objectives.objective import Problem
from dptrain.objectives.supervised import SupervisedProblem
from dptrain.privacy import compression, device_noise
from dptrain.privacy.layout import Layout
from dptrain.privacy.randomness import Keystream
from dptrain.runs.tensor_files import read_tensors

_BUILT_IN = ("digits", "mnist", "fashion_mnist", "cifar10", "cifar100")


def make_compression(
    settings: CompressConfig, layout: Layout, key: bytes, public_scores: Callable[[], Tensor] | None = None
) -> compression.Compression:
    """The compression that the settings name. compress=public needs `public_scores`, from `public_scorer`."""
    match settings.kind:
        case "none":
            return compression.Compression(layout)
        case "topk":
            return compression.TopK(layout, settings.percentile, settings.error_feedback)
        case "sample_topk":
            return compression.SampleTopK(layout, settings.percentile)
        case "random":
            stream = Keystream(key, "mask")
            return compression.ScoreMask(
                layout,
                settings.percentile,
                lambda: device_noise.words(stream, layout.size, layout.device),
                settings.refresh,
            )
        case "public":
            assert public_scores is not None
            return compression.ScoreMask(layout, settings.percentile, public_scores, settings.refresh)
        case "mask":
            return compression.FixedMask(layout, _file_mask(Path(str(settings.path)), layout))
    raise DptrainError(f"compress.kind={settings.kind} is not a compression")


def public_scorer(
    settings: CompressConfig, request: Request, encoding: Encoding, problem: Problem, ranks: Ranks, seed: int
) -> Callable[[], Tensor]:
    """A function that gives the size of each coordinate's gradient on the next few public rows."""
    assert isinstance(problem, SupervisedProblem)
    public = _public_rows(settings, request, encoding)
    count = min(settings.rows, len(public))
    order = torch.randperm(len(public), generator=torch.Generator().manual_seed(seed))[: 16 * count]
    if encoding.structure.has_one_fixed_input and len(encoding.structure.specs) == 1:
        # Only the chosen rows are made ready, since a frozen backbone's features are costly.
        targets = public.targets[order] if TARGET in public.columns else None
        public = Rows.of(Stored(public.inputs.take(order)), targets)
        order = torch.arange(len(order))
    ready = problem.ready(public, "public")
    turns = itertools.cycle(order.split(count))
    trainable = problem.loss.trainable()
    layout = Layout(trainable.items())

    def scores() -> Tensor:
        total = layout.zeros()
        for rows in next(turns).split(problem.chunk_rows):
            for _, batch in ready.batches(rows):
                loss = problem.loss({}, batch) * len(any_tensor(batch))
                gradients = torch.autograd.grad(loss, list(trainable.values()), materialize_grads=True)
                # In torch 2.9, the zeros that stand for an unused parameter's gradient require a gradient.
                total += layout.flatten(gradient.detach().to_dense() for gradient in gradients)
        return total.abs_().nan_to_num_()

    if ranks.count == 1:
        return scores
    return lambda: ranks.from_leader(lambda: scores().cpu()).to(layout.device)


def refuse_private_rows(settings: CompressConfig, dataset: DatasetConfig) -> None:
    """Refuse the private dataset as the public one."""
    private = dataset.path or dataset.target
    same_file = False
    if settings.kind == "public" and settings.path and private:
        same_file = _overlap(settings.path, private)
    if settings.dataset == dataset.kind or same_file:
        raise DptrainError(
            "compress=public was given the private dataset: a mask from its gradients has no guarantee"
        )


def _public_rows(settings: CompressConfig, request: Request, encoding: Encoding) -> Rows:
    refuse_private_rows(settings, request.dataset)
    kind = settings.dataset
    if kind is None:
        module = reader(request.dataset.kind)
        return module.read_new(request, encoding, Path(str(settings.path)), labelled=True).rows
    if kind not in _BUILT_IN:
        raise DptrainError(
            f"compress.dataset={kind} is not one of {', '.join(_BUILT_IN)}; for a file set compress.path"
        )
    source = reader(kind).read(replace(request, dataset=DatasetConfig(kind))).under({})
    if source.encoding.input_shape != encoding.input_shape:
        raise DptrainError(
            f"compress.dataset={kind} has rows shaped {source.encoding.input_shape}, "
            f"not {encoding.input_shape}"
        )
    return Rows.of(source.train.inputs, source.train.targets % max(len(encoding.outputs), 1))


def _overlap(public_place: str, private_place: str) -> bool:
    public = Path(public_place).resolve()
    private = Path(private_place).resolve()
    if public.is_dir():
        return public.is_relative_to(private) or private.is_relative_to(public)
    if public.exists() and private.exists():
        return public.samefile(private)
    return public == private  # FILE.py:NAME is no file.


def _file_mask(path: Path, layout: Layout) -> Tensor:
    if path.suffix == ".npz":
        most_gb = 0.1 + 8 * layout.size / 1e9  # a float64 for each weight, and room for the headers
        masks = {
            name: torch.from_numpy(array)
            for name, array in read_npz(path, most_gb, is_setting=False).items()
            if array.dtype.kind in "biuf"
        }
    else:
        masks, _ = read_tensors(path)
    unknown = masks.keys() - layout.names
    if unknown:
        raise DptrainError(f"{path}: {min(unknown)} is not a trainable parameter")
    flat = layout.zeros()
    for name, view in zip(layout.names, layout.views(flat), strict=True):
        mask = masks.get(name)
        if mask is None or mask.shape != view.shape or ((mask != 0) & (mask != 1)).any():
            raise DptrainError(f"{path} needs an array {name} of 0s and 1s, shaped {list(view.shape)}")
        view.copy_(mask)
    if not flat.any():
        raise DptrainError(f"{path} keeps no coordinate")
    return flat
