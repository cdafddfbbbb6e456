"""Which part of the package may import which. Imports inside functions and for type hints count too."""

import ast
import re
from collections import Counter
from functools import cache
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "dptrain"
# Each may import those after it.
LAYERS = [
    *("api", "cli", "audit", "training", "releases", "distributed", "inference", "runs", "reports"),
    *("objectives", "metrics", "models", "data", "tables", "formats", "gradients", "privacy"),
]
# Any layer may import these, and they import no layer.
LEAVES = [
    *("allocator", "config", "deferred", "devices", "errors", "extras", "files", "findings", "observer"),
    *("machine_code", "scratch_file", "torch_private", "user_text", "usercode", "world_size"),
]
ENTRY_POINTS = ["__init__", "__main__"]


def imported(source, package):
    """The full dotted names that a module of `package` imports."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@cache
def imports_by_module():
    """The names that each module of ours imports. A package's name stands for its __init__.py."""
    found = {}
    for path in sorted(SOURCE.rglob("*.py")):
        file = path.relative_to(SOURCE.parent)
        module = ".".join(file.with_suffix("").parts).removesuffix(".__init__")
        found[module] = list(imported(path.read_bytes(), ".".join(file.parent.parts)))
    return found


def part_of(module):
    return "__init__" if module == "dptrain" else module.split(".")[1]


def outside(part, allowed):
    """The imports by `part` of anything of ours but itself and the parts in `allowed`."""
    return [
        f"{module} imports {name}"
        for module, names in imports_by_module().items()
        if part_of(module) == part
        for name in names
        if name.split(".")[0] == "dptrain" and part_of(name) not in (part, *allowed)
    ]


def importers(wanted):
    """The modules that import `wanted`, or anything within it."""
    return {
        module
        for module, names in imports_by_module().items()
        if any(f"{name}.".startswith(f"{wanted}.") for name in names)
    }


def circle(imports):
    """Some modules that import each other in a circle, or an empty list if there are none."""
    needs = {
        module: {name if name in imports else name.rpartition(".")[0] for name in names}
        for module, names in imports.items()
    }
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def test_every_part_has_its_place():
    assert set(map(part_of, imports_by_module())) == {*LAYERS, *LEAVES, *ENTRY_POINTS}


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down_the_layers(layer):
    assert outside(layer, LAYERS[LAYERS.index(layer) :] + LEAVES) == []


@pytest.mark.parametrize("leaf", LEAVES)
def test_a_leaf_imports_no_layer(leaf):
    assert outside(leaf, LEAVES) == []


def test_no_files_import_each_other_in_a_circle():
    assert circle(imports_by_module()) == []


def test_a_circle_within_a_package_would_be_found():
    imports = dict(imports_by_module())
    imports["dptrain.privacy.charge"] = ["dptrain.privacy.plan.Plan"]
    assert {"dptrain.privacy.charge", "dptrain.privacy.plan"} <= set(circle(imports))


def test_privacy_imports_nothing_of_ours_but_errors_and_findings():
    assert outside("privacy", ["errors", "findings"]) == []


def test_gradients_imports_no_config():
    assert outside("gradients", {*LAYERS, *LEAVES} - {"config"}) == []


def test_only_cli_imports_rich():
    assert set(map(part_of, importers("rich"))) == {"cli"}


def test_the_words_of_findings_are_reached_through_reports():
    assert set(map(part_of, importers("dptrain.findings.registry"))) == {"findings", "reports"}
    assert not importers("dptrain.findings.words")


def callers(pattern):
    """The files with a call of something whose dotted name matches `pattern`."""
    return {
        path.relative_to(SOURCE).as_posix()
        for path in SOURCE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call) and re.search(pattern, ast.unparse(node.func))
    }


def test_budget_is_spent_in_few_named_places():
    spending = r"\bStatistics$|ledger\.(charge|release|begin_segment)|account\.(release|reserve|finish)"
    assert callers(spending) == {
        "privacy/step.py",
        "releases/committing.py",
        "releases/final_releases.py",
        "releases/search_release.py",
        "releases/spending.py",
        "releases/survey_release.py",
    }


def test_settings_and_findings_need_no_torch():
    with_torch = set(map(part_of, importers("torch")))
    for part in ("config", "findings"):
        assert part not in with_torch
        assert outside(part, set(LEAVES) - with_torch) == []  # nor through a helper that does


def test_no_two_files_have_one_name():
    names = Counter(path.name for path in SOURCE.rglob("*.py") if path.parent.name != "wording")
    # A dataset, a model and an objective can each be `custom`, and a module is named as its option is.
    assert {name for name, count in names.items() if count > 1} == {"__init__.py", "custom.py"}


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
    assert "dptrain.privacy.plan imports dptrain.errors.SettingError" in outside("privacy", [])
