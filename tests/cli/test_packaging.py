import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def source(tmp_path):
    """A copy of the sources."""
    source = tmp_path / "source"
    for name in ("dptrain", "conf"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    return source


def test_the_wheel_is_pure_python_holds_everything_and_runs_from_an_empty_folder(tmp_path, source):
    unpacked, empty = tmp_path / "unpacked", tmp_path / "empty"
    # This builds the sdist, and then the wheel from the sdist.
    command = [sys.executable, "-m", "build", "--no-isolation", source]
    built = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert built.returncode == 0, built.stdout + built.stderr
    (path,) = source.glob("dist/*-py3-none-any.whl")
    with zipfile.ZipFile(path) as wheel:
        wheel.extractall(unpacked)
        names = set(wheel.namelist())
    wanted = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("dptrain/**/*.py")}
    wanted |= {f"dptrain/{path.relative_to(ROOT).as_posix()}" for path in ROOT.glob("conf/**/*.yaml")}
    assert wanted <= names
    assert "dptrain/reports/page.html" in names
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
