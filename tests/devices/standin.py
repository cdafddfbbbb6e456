"""A second device that needs no hardware: `standin`, on torch's backend for devices written in Python.

Its tensors are ordinary ones whose memory is the host's, and each operation runs the CPU's kernel on that
memory. Around the kernel it keeps the rules of a GPU:

- tensors of two devices do not mix, but for the CPU scalars and CPU indices that CUDA takes;
- whatever would make the host wait for CUDA is listed in `STATE.syncs`;
- an index that is out of range fails every later operation, as a device-side assert does;
- recurrent layers have cuDNN's limits;
- autocast refuses binary_cross_entropy, and changes nothing else;
- under `STATE.float64 = False` it has no float64, as on a Mac.

`register` cannot be undone, and makes this torch's accelerator, so it is for a process of its own. On this
backend, torch aborts the process if a hook or an autograd.Function raises an error in a backward pass.
"""

import re
import sys
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.utils import backend_registration

NAME = "standin"
aten = torch.ops.aten

_HOST = torch.device("cpu")
_HOST_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
# What the CPU's kernels say of a bad value, where CUDA's assert.
_ASSERTED = re.compile("out of range|out of bound|between 0 and 1|probability tensor|valid range", re.I)
# These have no kernel for the CPU, or another for a device that torch does not know.
_ALSO = ("convolution", "convolution_backward", "_unique2", "bincount", "isin.Tensor_Tensor")
# These only describe memory, so the CPU's kernel serves as it is.
_VIEWS = ("as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex", "is_set_to")
_SETS = ("set_.source_Storage", "set_.source_Storage_storage_offset", "set_.source_Tensor")
_INDEXING = ("index", "index_put_", "_index_put_impl_")
# On CUDA, these read a result or a size back, besides those that torch tags as doing so.
_READ_BACK = ("_unique", "unique_consecutive", "unique_dim_consecutive", "_linalg_check_errors")


@dataclass
class State:
    float64: bool = True
    poisoned: str | None = None  # the error that would have been a device-side assert
    next_error: str | None = None  # for the next operation to raise, since a hook may not
    operations: int = 0
    syncs: list[str] = field(default_factory=list)  # each with the line that caused it


STATE = State()
_LIBRARIES = []  # a library's kernels last as long as it does


def reset(float64=True):
    vars(STATE).update(vars(State(float64)))


def is_possible():
    return hasattr(backend_registration, "_setup_privateuseone_for_python_backend")


def register():
    """Make `torch.device(NAME)` work in this process."""
    backend_registration._setup_privateuseone_for_python_backend(NAME)
    getattr(torch, NAME).get_amp_supported_dtype = lambda: [torch.float16]  # or autocast cannot be turned off
    kernels = dict.fromkeys([*_with_host_kernel(), *_ALSO], _run)
    kernels |= dict.fromkeys([*_VIEWS, *_SETS], lambda op, *args: op.redispatch(_HOST_KERNEL, *args))
    kernels["histc"] = lambda op, values, *args: _run(op, values.float(), *args).to(values.dtype)  # as CUDA's
    kernels |= {"copy_": _copy, "_thnn_fused_lstm_cell": _lstm_cell, "_thnn_fused_gru_cell": _gru_cell}
    library = torch.library.Library("aten", "IMPL")
    for name, kernel in kernels.items():
        packet, _, overload = name.partition(".")
        op = getattr(getattr(aten, packet), overload or "default")
        is_composite = kernel in (_lstm_cell, _gru_cell)
        library.impl(name, partial(kernel, op), "AutogradPrivateUse1" if is_composite else "PrivateUse1")
    for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        for op in (getattr(aten, name).input, getattr(aten, name).data):
            library.impl(op, partial(_recurrence, op), "AutogradPrivateUse1")
    library.impl("binary_cross_entropy", _unsafe_to_autocast, "AutocastPrivateUse1")
    others = torch.library.Library("_", "IMPL")
    others.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    _LIBRARIES.extend([library, others])
    nn.RNNBase.flatten_parameters = _flatten_parameters
    # A parameter that moves to CUDA stays the same object, and so stays tied.
    torch._has_compatible_shallow_copy_type = lambda *_: True
    nn.Parameter.data = property(Tensor.data.__get__, _set_data)


def _unsafe_to_autocast(*_):
    raise RuntimeError("torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast")


def _with_host_kernel():
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("aten::") and torch._C._dispatch_has_kernel_for_dispatch_key(name, "CPU"):
            yield name.removeprefix("aten::")


def _run(op, *args, **kwargs):
    """The CPU's kernel, under the rules of a GPU."""
    _begin()
    name, shown = op._schema.name.removeprefix("aten::"), {}

    def on_host(value, is_index=False):
        if isinstance(value, list | tuple):
            return [on_host(each, name in _INDEXING) for each in value]
        if isinstance(value, torch.device):
            return _HOST
        if not isinstance(value, Tensor):
            return value
        if is_index and value.dtype in (torch.bool, torch.uint8) and not value.is_cpu:
            if not _fills_mask(name, args):
                _sync(f"{name} by a mask")
        elif is_index and value.is_cpu:
            _sync(f"{name} by a CPU tensor")
        elif value.is_cpu and (value.ndim or (value is args[0] and op._schema.is_mutable)):
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {name} got {NAME} and cpu"
            )
        if value.is_cpu:
            return value
        host = _host_view(value)
        shown[id(host)] = value, host
        return host

    if not torch._C._should_allow_numbers_as_tensors(name):  # torch hands a wrapped number over as a number
        kinds = (str(argument.type) for argument in op._schema.arguments)
        args = [torch.as_tensor(each) if next(kinds) == "Tensor" else each for each in args]
    host_args, host_kwargs = [on_host(each) for each in args], {k: on_host(v) for k, v in kwargs.items()}
    if _reads_back(op, name, kwargs):
        _sync(name)
    if name in _INDEXING and name != "index" and args[2].ndim == 0 and not _fills_mask(name, args):
        _sync(f"{name} of a number, which CUDA copies from the host")
    if "out" in kwargs and kwargs["out"].numel() == 0:  # it is resized, which a view of it cannot be
        host_kwargs["out"] = torch.empty(0, dtype=kwargs["out"].dtype)
        shown[id(host_kwargs["out"])] = kwargs["out"], host_kwargs["out"]
    try:
        result = op(*host_args, **host_kwargs)
    except (IndexError, RuntimeError) as error:
        if _ASSERTED.search(str(error)) and not str(error).startswith("Dimension"):
            STATE.poisoned = f"{name}: {error}"
            _begin()
        raise

    def on_device(value):
        if isinstance(value, list | tuple):
            return type(value)([on_device(each) for each in value])
        if not isinstance(value, Tensor):
            return value
        if id(value) not in shown:
            return _placed(torch._C._acc.create_empty_tensor((0,), value.dtype), value)
        own = shown[id(value)][0]
        return own if (own.shape, own.data_ptr()) == (value.shape, value.data_ptr()) else _placed(own, value)

    return on_device(result)


def _reads_back(op, name, kwargs):
    if name == "index" or (name == "repeat_interleave" and kwargs.get("output_size") is not None):
        return False
    tagged = torch.Tag.dynamic_output_shape in op.tags or torch.Tag.data_dependent_output in op.tags
    return tagged or name in _READ_BACK


def _fills_mask(name, args):
    """Whether this is `tensor[mask] = number`, for which CUDA lists no places."""
    kinds = [index.dtype for index in args[1] if index is not None]
    return name != "index" and kinds == [torch.bool] and args[2].ndim == 0 and not any(args[3:4])


def _copy(op, target, source, non_blocking=False):
    _begin()
    if not isinstance(source, Tensor):  # a Python number
        return target.fill_(source)
    # A copy to the host is of no use until the host has waited for it, so that always counts.
    if target.is_cpu or (source.is_cpu and not non_blocking):
        _sync("copy to the host" if target.is_cpu else "blocking copy from the host")
    op(*(each if each.is_cpu else _host_view(each) for each in (target, source)))
    return target


def _begin():
    if STATE.poisoned:
        raise RuntimeError(f"device-side assert triggered ({STATE.poisoned})")
    if error := STATE.next_error:
        STATE.next_error = None
        raise RuntimeError(error)
    STATE.operations += 1


def _sync(what):
    frame = sys._getframe()
    while frame.f_back and (frame.f_code.co_filename == __file__ or _only_passes_on(frame)):
        frame = frame.f_back
    STATE.syncs.append(f"{what} at {Path(frame.f_code.co_filename).name}:{frame.f_lineno}")


def _only_passes_on(frame):
    return frame.f_globals["__name__"].startswith("torch.") or frame.f_code.co_name.startswith("__torch_")


def _host_view(tensor):
    view = torch.empty(0, dtype=tensor.dtype)
    if memory := getattr(tensor.untyped_storage(), "on_host", None):
        view.set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())
    else:
        view = view.new_empty(tensor.shape)
    return view


def _placed(tensor, host):
    """The device's `tensor`, which from now on has the memory and the shape of `host`."""
    if not STATE.float64 and host.dtype in (torch.float64, torch.complex128):
        raise TypeError(f"Cannot convert a {NAME} tensor to float64, which the device does not support")
    place = _storage(host.untyped_storage()), host.storage_offset(), host.shape, host.stride()
    return aten.set_.source_Storage_storage_offset.redispatch(_HOST_KERNEL, tensor, *place)


def _storage(memory):
    """The host's `memory` as a storage of the device, which keeps it alive."""
    device = torch.device(NAME, 0)
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), device, memory.nbytes())
    storage.on_host = memory
    storage.clone = lambda: _storage(memory.clone())  # for copy.deepcopy: the device has no allocator
    return storage


def _set_data(parameter, values):
    if values.device == parameter.device:
        Tensor.data.__set__(parameter, values)
    else:
        torch._C._swap_tensor_impl(parameter, values.detach().requires_grad_(parameter.requires_grad))


def _lstm_cell(op, from_input, from_hidden, cell, input_bias=None, hidden_bias=None):
    """The fused cell that torch calls on any device but the CPU. Its third result is never read."""
    gates = from_input + from_hidden + (0 if input_bias is None else input_bias + hidden_bias)
    enter, forget, candidate, leave = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * candidate.tanh()
    return leave.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(op, from_input, from_hidden, state, input_bias=None, hidden_bias=None):
    if input_bias is not None:
        from_input, from_hidden = from_input + input_bias, from_hidden + hidden_bias
    (reset_i, keep_i, new_i), (reset_h, keep_h, new_h) = from_input.chunk(3, 1), from_hidden.chunk(3, 1)
    new = (new_i + (reset_i + reset_h).sigmoid() * new_h).tanh()
    return new.lerp(state, (keep_i + keep_h).sigmoid()), from_input


def _recurrence(op, *args):
    """A whole recurrent layer. cuDNN's has no backward pass in eval mode, and no second derivative."""
    results = op.decompose(*args)
    training = args[[each.name for each in op._schema.arguments].index("train")]

    def refuse(gradient):
        if not training:
            STATE.next_error = "cudnn RNN backward can only be called in training mode"
        elif torch.is_grad_enabled():
            STATE.next_error = "the derivative for '_cudnn_rnn_backward' is not implemented"

    for result in results:
        if torch.backends.cudnn.enabled and result.requires_grad:
            result.register_hook(refuse)
    return results


def _flatten_parameters(layer):
    """As torch's own under cuDNN: it asks for each weight's address, and moves them all into one buffer."""
    weights = layer._flat_weights
    if not torch.backends.cudnn.enabled or any(w is None or w.device.type != NAME for w in weights):
        return
    if len({weight.data_ptr() for weight in weights}) == len(weights):
        with torch.no_grad():
            buffer = torch.cat([weight.flatten() for weight in weights])
            for weight, part in zip(weights, buffer.split([w.numel() for w in weights]), strict=True):
                weight.set_(part.view_as(weight))
