"""Two ways to try the noise's kernel without a GPU: Triton's interpreter, and its compiler."""

import importlib.util
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from dptrain.privacy import device_noise


def loaded(path, interpret):
    """A new module of the file's kernels. Triton decides whether to interpret them as they are defined."""
    triton = pytest.importorskip("triton")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    with triton.knobs.runtime.scope():
        triton.knobs.runtime.interpret = interpret
        spec.loader.exec_module(module)
    return module


class Diverged(Exception):
    """The values of a block would take different branches. Its argument says which take the first."""


def map_elementwise(function, block):
    """The interpreter lacks this. As on a GPU, the values that take the same branch run together."""
    import triton.language as tl
    from triton.runtime.interpreter import TensorHandle

    def tensor_of(values):
        return tl.tensor(TensorHandle(values, block.dtype), tl.block_type(block.dtype, list(values.shape)))

    def branch(condition):
        taken = condition.handle.data
        if taken.any() != taken.all():
            raise Diverged(taken)
        return bool(taken.all())

    def mapped(values):
        # The length of a block is a power of two.
        padded = np.resize(values, 1 << (len(values) - 1).bit_length())
        try:
            return function(tensor_of(padded)).handle.data[: len(values)]
        except Diverged as diverged:
            taken, results = diverged.args[0][: len(values)], np.empty_like(values)
            results[taken], results[~taken] = mapped(values[taken]), mapped(values[~taken])
            return results

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tl.tensor, "__bool__", branch)
        return tensor_of(mapped(block.handle.data))


@contextmanager
def interpreting(path):
    """Meanwhile the CPU counts as a CUDA device, on which the interpreter runs the kernel of `path`."""
    module = loaded(path, interpret=True)
    import triton.language as tl
    from triton.runtime import interpreter

    # Only for speed: the interpreter would patch the language anew at each call of a helper, and work out
    # every addition twice in search of an overflow.
    for names in (vars(module), module._COMPILED):
        for name, helper in dict(names).items():
            if isinstance(helper, interpreter.InterpretedFunction) and name != "draw":
                names[name] = helper.rewrite()
    builder = interpreter.interpreter_builder
    patched = tl, tl.core, tl.math, tl.tensor, tl.dtype, tl.core.tensor_descriptor_base
    originals = [(place, dict(vars(place))) for place in patched]
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))
            patch.setattr(tl, "map_elementwise", map_elementwise)
            patch.setattr(device_noise, "DEVICE_TYPE", "cpu")
            patch.setattr(device_noise, "_kernel", lambda: module)
            yield module
    finally:
        # Some versions of the interpreter leave their patches behind, and the compiler then fails.
        for place, original in originals:
            for name, value in dict(vars(place)).items():
                if name not in original:
                    delattr(place, name)
                elif value is not original[name]:
                    setattr(place, name, original[name])


@contextmanager
def compiling(path, capability, cache):
    """Meanwhile a launch goes as far as a binary for that kind of GPU. The binary joins the list."""
    module, binaries = loaded(path, interpret=False), []
    import triton
    from triton.backends.compiler import GPUTarget

    gpu = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    run = module.draw.run
    module.draw.run = lambda *given, **named: binaries.append(run(*given, **named | {"warmup": True}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(cache))
        patch.setattr(triton.runtime.driver, "_active", gpu)
        patch.setattr(device_noise, "_kernel", lambda: module)
        yield binaries
