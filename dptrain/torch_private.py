"""Every name of torch's that is not public and that dptrain needs. No other file uses such a name.

A new release of torch may drop any of them. Importing this module succeeds even then: using the name raises
an error that says which one has gone, and tests/test_torch_private.py has a test for each.

Most are torch's own objects under plain names, and not wrappers, since a step calls them many times.
"""

import sys
from collections.abc import Callable
from operator import attrgetter
from pkgutil import resolve_name
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from dptrain.errors import RunError

PATHS: list[str] = []  # all that `_find` has been asked for


class Gone:
    """Stands for a function or a class that this torch lacks."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        """Raise an error that names it."""
        raise RunError(f"dptrain needs {self.path}, which torch {torch.__version__} does not have")

    # `isinstance` raises too. If it answered False, a BatchNorm layer would pass the checks unnoticed.
    __instancecheck__ = __call__


def _find(path: str) -> Any:
    """What a path of the form "module:attribute" names, or a `Gone`."""
    PATHS.append(path)
    try:
        return resolve_name(path)
    except (ImportError, AttributeError):
        return Gone(path.replace(":", "."))


# Tensors

# A tensor's version counter, which rises with each write in place. It shows that a model wrote to a weight.
version_of: Callable[[Tensor], int] = attrgetter("_version")
# A reshape that autograd does not take for a view, so that a model may go on to change the result in place.
unsafe_view: Callable[[Tensor, list[int]], Tensor] = _find("torch:ops.aten._unsafe_view.default")
# The means and the reciprocal deviations that group_norm's `grad_fn` holds, which its rule need not compute.
group_norm_statistics: Callable[[Any], tuple[Tensor, Tensor]] = attrgetter("_saved_result1", "_saved_result2")

# Layers

# The base classes by which the checks recognise BatchNorm, InstanceNorm and both, with their subclasses.
BatchNorm: Any = _find("torch.nn.modules.batchnorm:_BatchNorm")
InstanceNorm: Any = _find("torch.nn.modules.instancenorm:_InstanceNorm")
BatchOrInstanceNorm: Any = _find("torch.nn.modules.batchnorm:_NormBase")
# The parametrization that spectral_norm adds to a weight, and its left and right singular vectors.
SpectralParametrization: Any = _find("torch.nn.utils.parametrizations:_SpectralNorm")
singular_vectors: Callable[[nn.Module], tuple[Tensor, Tensor]] = attrgetter("_u", "_v")
# The attributes in which a layer keeps its parameters, buffers and layers. Isolation swaps them for copies.
LAYER_TABLES = ("_parameters", "_buffers", "_modules")
# A layer's own parameters by name, as they are registered: no parametrization runs, and None stays listed.
own_parameters: Callable[[nn.Module], dict[str, nn.Parameter | None]] = attrgetter("_parameters")
# The hooks that run before a layer's forward, among which is torch's older kind of spectral normalisation.
forward_pre_hooks: Callable[[nn.Module], dict[int, Any]] = attrgetter("_forward_pre_hooks")
# The name of the method (input, weight, bias) by which a convolution layer pads and convolves.
CONV_FORWARD = "_conv_forward"


def drop_forward_pre_hooks(layer: nn.Module) -> None:
    """Give the layer a new, empty table of hooks. The old table is unchanged, so isolation can restore it."""
    layer._forward_pre_hooks = type(layer._forward_pre_hooks)()


def list_recurrent_weights(layer: nn.RNNBase) -> None:
    """Have a recurrent layer list its weights anew, which drops any that weight_norm has since replaced."""
    layer._init_flat_weights()


def drop_weak_references(layer: nn.RNNBase) -> None:
    """Drop a recurrent layer's weak references to its weights, which would stop torch from swapping them."""
    layer._flat_weight_refs = []


# The parts of torch.vmap, by which the fast engine steps out of it for one call. Each running transform has
# a level. A batched tensor wraps an ordinary one, which has a further axis for the units.

transforms_are_active: Callable[[], bool] = _find("torch._C:_are_functorch_transforms_active")
innermost_level: Callable[[], int | None] = _find("torch._C._functorch:maybe_current_level")
level_of: Callable[[Tensor], int] = _find("torch._C._functorch:maybe_get_level")
# Suspend the innermost transform, and resume it with what that returned.
pop_transform: Callable[[], Any] = _find("torch._C._functorch:pop_dynamic_layer_stack")
push_transform: Callable[[Any], object] = _find("torch._C._functorch:push_dynamic_layer_stack")
# Whether any transform has wrapped a tensor, the tensor within the wrapper, and its axis for the units.
is_wrapped: Callable[[Tensor], bool] = _find("torch._C._functorch:is_functorch_wrapped_tensor")
unwrap_once: Callable[[Tensor], Tensor] = _find("torch._C._functorch:get_unwrapped")
batch_axis_of: Callable[[Tensor], int] = _find("torch._C._functorch:maybe_get_bdim")
# From (tensor, axis, level) to a batched tensor, and from (tensor, level) back to the tensor and its axis.
wrap_batched: Callable[[Tensor, int, int], Tensor] = _find("torch._C._functorch:_add_batch_dim")
unwrap_batched: Callable[[Tensor, int], tuple[Tensor, Any]] = _find("torch._C._functorch:_unwrap_batched")

# Operations, as torch's dispatcher sees them

# The base class of a context that sees each operation, by which a trial runs it on the CPU first.
DispatchMode: Any = _find("torch.utils._python_dispatch:TorchDispatchMode")
# The innermost such context that is open, or None. A backward pass on a GPU's thread has its caller's.
innermost_dispatch_mode: Callable[[], Any] = _find("torch.utils._python_dispatch:_get_current_dispatch_mode")
# A context in which no TorchFunctionMode sees the calls, for gathering shards in the middle of a model's run.
without_function_modes: Callable[[], Any] = _find("torch._C:DisableTorchFunction")
# An operation's schema, which has its name, its arguments' names, and which of them it writes to.
schema_of: Callable[[Any], Any] = attrgetter("_schema")
# The class of the operations in torch.ops, and the "library::name" of one, by which its rule is looked up.
Operation: Any = _find("torch._ops:OpOverloadPacket")
qualified_name_of: Callable[[Any], str] = attrgetter("_qualified_op_name")
# What `Tensor.to` becomes when it copies, which a deferred tensor puts off.
to_copy: Any = _find("torch:ops.aten._to_copy")
# An assertion on a tensor's values, which on a GPU cannot be caught.
assert_async: Any = _find("torch:ops.aten._assert_async")
# The product by which a mixture of experts applies its matrices, which the fast engine has a rule for.
grouped_mm: Callable[..., Tensor] = _find("torch:_grouped_mm")

# Tensors within nested arguments: listing them, putting them back, and applying a function to each.

tree_flatten: Callable[[Any], tuple[list[Any], Any]] = _find("torch.utils._pytree:tree_flatten")
tree_unflatten: Callable[[list[Any], Any], Any] = _find("torch.utils._pytree:tree_unflatten")
tree_leaves: Callable[[Any], list[Any]] = _find("torch.utils._pytree:tree_leaves")
tree_map_only: Callable[[type, Callable[[Any], Any], Any], Any] = _find("torch.utils._pytree:tree_map_only")

# Subclasses of Tensor, for deferred tensors

# Makes an instance that has a shape, strides, a type and a device, but no memory.
make_wrapper_subclass: Callable[..., Any] = _find("torch:Tensor._make_wrapper_subclass")
# The `__torch_function__` of a subclass that acts only in `__torch_dispatch__`.
NO_TORCH_FUNCTION: Any = _find("torch._C:_disabled_torch_function_impl")
# Mark a view as conjugated or negated. torch applies these marks only when it reads the values.
mark_conjugated: Callable[[Tensor, bool], None] = _find("torch._C:_set_conj")
mark_negated: Callable[[Tensor, bool], None] = _find("torch._C:_set_neg")
# The attribute by which nn.Parameter marks an instance of a subclass as a parameter.
PARAMETER_MARK = "_is_param"

# Global settings

# Read and write the `fp32_precision` of (backend, operation). The public attributes call these, but the one
# for oneDNN's "all" writes the generic setting instead.
get_fp32_precision: Callable[..., str] = _find("torch._C:_get_fp32_precision_getter")
set_fp32_precision: Callable[..., object] = _find("torch._C:_set_fp32_precision_setter")
# Whether those two take `raw=True`, for a setting as it is stored. They do from torch 2.16 on.
HAS_RAW_FP32_PRECISION = hasattr(torch.backends, "_get_fp32_precision_state")


def compiler_is_loaded() -> bool:
    """Whether torch.compile can have been used. Asking torch would load the compiler, which takes seconds."""
    return "torch._dynamo" in sys.modules
