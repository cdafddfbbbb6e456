"""Two ways to try the noise's kernel without a GPU: Triton's interpreter, and its compiler."""

import importlib.util
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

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


@contextmanager
def interpreting(path):
    """Meanwhile the CPU counts as a CUDA device, on which the interpreter runs the kernel of `path`."""
    module = loaded(path, interpret=True)
    import triton.language as tl
    from triton.runtime import interpreter

    # Only for speed: the interpreter would patch the language anew at each call of a helper, and work out
    # every addition twice in search of an overflow.
    for name, helper in dict(vars(module)).items():
        if isinstance(helper, interpreter.InterpretedFunction) and name != "draw":
            setattr(module, name, helper.rewrite())
    builder = interpreter.interpreter_builder
    patched = tl, tl.core, tl.math, tl.tensor, tl.dtype, tl.core.tensor_descriptor_base
    originals = [(place, dict(vars(place))) for place in patched]
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))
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
