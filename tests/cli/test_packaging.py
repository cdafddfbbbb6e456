import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from compiler import CAN_BUILD_EXTENSIONS

ROOT = Path(__file__).parents[2]
EXTENSIONS = ["dptrain/privacy/_fused.abi3.so"]
NO_COMPILER = {"CC": "/bin/false"}


@pytest.fixture
def source(tmp_path):
    """A copy of the sources, with nothing built."""
    source = tmp_path / "source"
    for name in ("dptrain", "conf"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    return source


def python(*arguments, cwd, variables):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("variables", [{}, NO_COMPILER], ids=["as it is", "no compiler"])
def test_an_editable_install_builds_the_extensions_if_it_can(source, variables):
    program = "from setuptools.build_meta import build_editable; build_editable('dist')"
    python("-c", program, cwd=source, variables=variables)
    if variables or CAN_BUILD_EXTENSIONS:
        assert {(source / each).exists() for each in EXTENSIONS} == {not variables}


@pytest.mark.parametrize("variables", [{}, NO_COMPILER], ids=["as it is", "no compiler"])
def test_the_wheel_holds_everything_and_runs_from_an_empty_folder(tmp_path, source, variables):
    unpacked, empty = tmp_path / "unpacked", tmp_path / "empty"
    # This builds the sdist, and then the wheel from the sdist.
    python("-m", "build", "--no-isolation", source, cwd=tmp_path, variables=variables)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(unpacked)
        names = set(wheel.namelist())
    wanted = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("dptrain/**/*.py")}
    wanted |= {f"dptrain/{path.relative_to(ROOT).as_posix()}" for path in ROOT.glob("conf/**/*.yaml")}
    assert wanted <= names
    assert "dptrain/reports/page.html" in names
    if variables or CAN_BUILD_EXTENSIONS:
        assert {each in names for each in EXTENSIONS} == {not variables}
    assert {name.split("/")[0].split("-")[0] for name in names} == {"dptrain"}

    empty.mkdir()
    program = (
        f"import sys; sys.path.insert(0, {str(unpacked)!r}); import dptrain.conf, dptrain.cli.main as cli; "
        "assert dptrain.conf.__file__.startswith(sys.path[0]); cli.main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, "noise.multiplier=1.1", "train.steps=2"],
        cwd=empty,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "epsilon" in done.stdout and "accuracy" in done.stdout
    (report,) = empty.glob("outputs/*/*/report.html")
    assert "Confusion matrix" in report.read_text()
