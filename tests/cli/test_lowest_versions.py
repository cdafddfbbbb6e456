import runpy
from pathlib import Path

import pytest
from packaging.version import Version

ROOT = Path(__file__).parents[2]
SCRIPT = runpy.run_path(str(ROOT / "scripts/lowest_versions.py"))


@pytest.mark.parametrize(
    ("name", "crashes"),
    [
        ("safetensors", "0.5.3"),
        ("pillow", "11.2.1"),
        ("timm", "1.0.25"),
        ("peft", "0.17.1"),
        ("pyarrow", "21.0.0"),
    ],
)
def test_every_dependency_has_a_floor_above_the_versions_known_to_fail(name, crashes):
    assert SCRIPT["floors"](ROOT / "pyproject.toml")[name] > Version(crashes)


def test_a_floor_that_was_not_installed_is_named():
    wanted = {"torch": Version("2.9"), "scipy": Version("1.11"), "rich": Version("13")}
    lines = SCRIPT["untested"](wanted, {"torch": Version("2.9.0+cpu"), "scipy": Version("1.11.1")})
    assert [line.partition(":")[0] for line in lines] == ["scipy", "rich"]
