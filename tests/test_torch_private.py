"""torch has every private name that dptrain needs, and only torch_private.py uses any."""

import ast
import importlib.util
import pkgutil
import runpy
from functools import cache
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from dptrain import torch_private
from dptrain.errors import RunError

MODULE = Path(torch_private.__file__)
SOURCE = MODULE.parent


class Subclass(torch.Tensor):
    pass


def spectral_parametrization():
    return nn.utils.parametrizations.spectral_norm(nn.Linear(2, 2)).parametrizations.weight[0]


def group_norm_node():
    output = F.group_norm(torch.ones(1, 2, requires_grad=True), 1)
    return output.grad_fn


# The private attributes that the module reads or writes, each with what makes an object that must have it.
ATTRIBUTES = {
    "_version": lambda: torch.ones(1),
    "_saved_result1": group_norm_node,
    "_saved_result2": group_norm_node,
    "_u": spectral_parametrization,
    "_v": spectral_parametrization,
    "_parameters": nn.Module,
    "_buffers": nn.Module,
    "_modules": nn.Module,
    "_forward_pre_hooks": nn.Module,
    "_conv_forward": lambda: nn.Conv2d(1, 1, 1),
    "_init_flat_weights": lambda: nn.LSTM(1, 1),
    "_flat_weight_refs": lambda: nn.LSTM(1, 1),
    "_schema": lambda: torch.ops.aten.add.Tensor,
    "_qualified_op_name": lambda: torch.ops.aten.add,
    "_is_param": lambda: nn.Parameter(torch.ones(1).as_subclass(Subclass)),
}
OPTIONAL = {"_get_fp32_precision_state"}  # only its presence is asked for
# Names that torch's objects have, but that the source uses for something else.
NOT_TORCHS = {"_indices", "_dir"}


@pytest.mark.parametrize("path", torch_private.PATHS)
def test_torch_has_the_function_or_class(path):
    assert pkgutil.resolve_name(path) is not None


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_torch_has_the_attribute(name):
    owner = ATTRIBUTES[name]()
    assert name in dir(owner), f"{type(owner).__name__}.{name} has gone from torch {torch.__version__}"


def test_torch_has_the_compilers_module():
    assert importlib.util.find_spec("torch._dynamo"), f"torch._dynamo has gone from torch {torch.__version__}"


def test_every_attribute_that_the_module_uses_is_tested():
    used = {name for node in ast.walk(ast.parse(MODULE.read_bytes())) for name in attribute_names(node)}
    assert set(filter(is_private, used)) == ATTRIBUTES.keys() | OPTIONAL


def test_a_name_that_has_gone_fails_where_it_is_used_and_not_on_import(monkeypatch):
    monkeypatch.delattr(torch.nn.modules.batchnorm, "_BatchNorm")
    monkeypatch.delattr(torch._C, "_set_conj")
    names = runpy.run_path(str(MODULE))
    with pytest.raises(RunError, match=r"torch\._C\._set_conj"):
        names["mark_conjugated"](torch.ones(1), False)
    with pytest.raises(RunError, match="_BatchNorm"):
        isinstance(nn.BatchNorm1d(2), names["BatchNorm"])


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name.isidentifier()


def attribute_names(node):
    """The name in `x.name`, or a string, which getattr could take for one."""
    if isinstance(node, ast.Attribute):
        return [node.attr]
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return [node.value]
    return []


def is_private_path(path):
    """Whether a dotted name leads into torch's private names, or to operations other than aten's."""
    parts = path.split(".")
    if parts[0] != "torch":
        return False
    is_foreign_operation = parts[1:2] == ["ops"] and parts[2:3] not in ([], ["aten"])
    return is_foreign_operation or any(map(is_private, parts))


@cache
def torchs_private_attributes():
    owners = [make() for make in ATTRIBUTES.values()]
    owners += [torch.optim.SGD([torch.ones(1)]), nn.BatchNorm1d(1), nn.MultiheadAttention(2, 1)]
    return {name for owner in owners for name in dir(owner) if is_private(name)} - NOT_TORCHS


def private_uses(source):
    """The private names of torch's that this code imports, reads, writes, or has in a string."""
    nodes = list(ast.walk(ast.parse(source)))
    paths = {}  # the dotted name that each imported or assigned name stands for
    defined = set()  # the attributes that this file's own classes have
    uses = set()

    def path_of(node):
        if isinstance(node, ast.Attribute):
            return f"{path_of(node.value)}.{node.attr}"
        return paths.get(node.id, "") if isinstance(node, ast.Name) else ""

    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.split(".")[0]
                paths[alias.asname or top] = alias.name if alias.asname else top
                uses.update(filter(is_private_path, [alias.name]))
        elif isinstance(node, ast.ImportFrom):
            imported = {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
            paths.update(imported)
            uses.update(filter(is_private_path, imported.values()))
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            paths.setdefault(node.targets[0].id, path_of(node.value))
        elif isinstance(node, ast.FunctionDef):
            defined.add(node.name)
        elif is_on_self(node) and isinstance(node.ctx, ast.Store):
            defined.add(node.attr)

    bases = [base for node in nodes if isinstance(node, ast.ClassDef) for base in node.bases]
    extends_torch = any(path_of(base).startswith("torch.") for base in bases)
    for node in nodes:
        for name in attribute_names(node):
            # In a file that subclasses nothing of torch's, an attribute of `self` is dptrain's own.
            if is_on_self(node) and (name in defined or not extends_torch):
                continue
            if name in torchs_private_attributes() or (is_private(name) and "fsdp" in name):
                uses.add(name)
            uses.update(filter(is_private_path, [path_of(node), name]))
    return sorted(uses)


def is_on_self(node):
    return isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "self"


def test_no_other_file_uses_a_private_name_of_torchs():
    uses = [
        f"{path.relative_to(SOURCE)}: {name}"
        for path in sorted(SOURCE.rglob("*.py"))
        if path != MODULE
        for name in private_uses(path.read_bytes())
    ]
    assert not uses, "\n".join(uses)


@pytest.mark.parametrize(
    "source",
    [
        "import torch._dynamo",
        "from torch.utils._pytree import tree_map",
        "from torch.nn.modules.batchnorm import _BatchNorm as Norm",
        "import torch\ndef late():\n    return torch._C.DisableTorchFunction()",
        "import torch.nn.functional as F\nF._canonical_mask",
        "import torch\ntorch.ops.mkldnn.linear",
        "import torch\naten = torch.ops.aten\naten._unsafe_view",
        "tensor._version",
        "layer._forward_pre_hooks = {}",
        "getattr(layer, '_parameters')",
        "sys.modules['torch._dynamo']",
        "module._get_fsdp_state()",
        "import torch\nclass Layer(torch.nn.Module):\n    def names(self):\n        return self._modules",
    ],
)
def test_every_form_of_use_is_seen(source):
    assert private_uses(source)


def test_public_names_and_a_classs_own_attributes_are_allowed():
    source = "import torch\ntorch.ops.aten.clone, torch.__version__\nself._parameters = []\nself._parameters"
    assert private_uses(source) == []
