"""Which part of the package may import which. Imports inside functions and for type hints count too."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "dptrain"
# Each may import those after it.
LAYERS = ["api", "cli", "training", "runs", "reports", "objectives", "models", "data", "gradients", "privacy"]
LEAVES = ["allocator", "config", "errors", "extras", "files", "devices", "deferred", "observer", "usercode"]
ENTRY_POINTS = ["__init__", "__main__"]


def imported(source, package):
    """The full dotted names that a module of `package` imports."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def part_of(path):
    return path.relative_to(SOURCE).parts[0].removesuffix(".py")


def imports_of(part):
    """Each file of a package or top-level module, with each name that it imports."""
    for path in sorted(SOURCE.rglob("*.py")):
        if part_of(path) == part:
            file = path.relative_to(SOURCE.parent)
            yield from ((file, name) for name in imported(path.read_bytes(), ".".join(file.parent.parts)))


def outside(part, allowed):
    """The imports by `part` of anything of ours but itself and the parts in `allowed`."""
    permitted = [["dptrain", other] for other in (part, *allowed)]
    return [
        f"{file} imports {name}"
        for file, name in imports_of(part)
        if name.split(".")[0] == "dptrain" and name.split(".")[:2] not in permitted
    ]


def importers(library):
    parts = LAYERS + LEAVES + ENTRY_POINTS
    return {part for part in parts for _, name in imports_of(part) if name.split(".")[0] == library}


def test_every_part_has_its_place():
    assert {part_of(path) for path in SOURCE.rglob("*.py")} == {*LAYERS, *LEAVES, *ENTRY_POINTS}


def test_privacy_imports_nothing_of_ours_but_errors():
    assert outside("privacy", ["errors"]) == []


def test_gradients_imports_no_config():
    assert outside("gradients", {*LAYERS, *LEAVES} - {"config"}) == []


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down_the_layers(layer):
    assert outside(layer, LAYERS[LAYERS.index(layer) :] + LEAVES) == []


@pytest.mark.parametrize("leaf", LEAVES)
def test_a_leaf_imports_no_layer(leaf):
    assert outside(leaf, LEAVES) == []


def test_only_cli_imports_rich():
    assert importers("rich") == {"cli"}


def test_config_imports_no_torch():
    with_torch = importers("torch")
    assert "config" not in with_torch
    assert outside("config", set(LEAVES) - with_torch) == []  # nor through a helper that does


@pytest.mark.parametrize(
    "source",
    [
        "import dptrain.config.schema as schema",
        "from dptrain.config import schema",
        "from ..config import schema",
        "def late():\n    from dptrain.config import schema",
        "if TYPE_CHECKING:\n    from dptrain.config import schema",
    ],
)
def test_every_form_of_import_is_seen(source):
    assert list(imported(source, "dptrain.privacy")) == ["dptrain.config.schema"]


def test_an_import_that_is_not_allowed_is_named():
    assert "dptrain/privacy/plan.py imports dptrain.errors.SettingError" in outside("privacy", [])
