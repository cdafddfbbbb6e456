import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_wheel_holds_everything_and_runs_from_an_empty_folder(tmp_path):
    source, unpacked, empty = tmp_path / "source", tmp_path / "unpacked", tmp_path / "empty"
    for name in ("dptrain", "conf"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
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
