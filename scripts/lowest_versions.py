"""Run the tests with the lowest version of every direct dependency that pyproject.toml allows.

    python scripts/lowest_versions.py [--environment FOLDER] [--no-tests] [PYTEST ARGUMENTS]

uv resolves the versions and installs them in an environment of their own, which later calls reuse. Use
Python 3.11: many of the lowest versions have no wheels for later ones.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from argparse import ArgumentParser
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).resolve().parents[1]
EXTRAS = ("dev", "timm", "text", "stats", "export", "joblib", "slurm", "tensorboard")


def floors(pyproject: Path) -> dict[str, Version]:
    """The lowest allowed version of each direct dependency, of the package and of EXTRAS."""
    project = tomllib.loads(pyproject.read_text())["project"]
    lines = [
        *project["dependencies"],
        *(x for extra in EXTRAS for x in project["optional-dependencies"][extra]),
    ]
    found: dict[str, Version] = {}
    for requirement in map(Requirement, lines):
        bounds = [Version(each.version) for each in requirement.specifier if each.operator in (">=", "==")]
        if not bounds:
            raise SystemExit(f"{requirement} has no lowest version in {pyproject.name}: add one with >=")
        if found.setdefault(canonicalize_name(requirement.name), max(bounds)) != max(bounds):
            raise SystemExit(
                f"{requirement.name} has two lowest versions in {pyproject.name}: make them equal"
            )
    return found


def untested(wanted: dict[str, Version], installed: dict[str, Version]) -> list[str]:
    """A line for each floor that is not the installed version, and so would go untested."""
    return [
        f"{name}: pyproject.toml allows {floor}, but {installed.get(name, 'nothing')} was installed"
        for name, floor in wanted.items()
        # Without the local part, so that torch 2.9.0+cpu counts as 2.9.0.
        if name not in installed or Version(installed[name].public) != floor
    ]


def install(environment: Path) -> dict[str, Version]:
    """Make the environment hold the lowest versions and nothing else. Returns all that it then holds."""
    uv = shutil.which("uv", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))
    if uv is None:
        raise SystemExit('uv is not installed: run pip install ".[lowest]", or use make lowest')

    def call(*arguments: str | Path) -> str:
        done = subprocess.run([uv, *arguments], cwd=ROOT, stdout=subprocess.PIPE, text=True)
        if done.returncode:
            raise SystemExit(done.returncode)  # uv has said why
        return done.stdout

    if not (environment / "pyvenv.cfg").exists():
        call("venv", "--python", sys.executable, environment)
    python, pins = ("--python", environment), environment / "lowest.txt"
    # Resolved apart from installing, since an install keeps any higher version that is there already.
    extras = [f"--extra={extra}" for extra in EXTRAS]
    resolved = call(
        "pip", "compile", *python, "--quiet", "--resolution=lowest-direct", *extras, "pyproject.toml"
    )
    pins.write_text(f"{resolved}--editable .\n")
    call("pip", "sync", *python, "--compile-bytecode", pins)
    listed = json.loads(call("pip", "list", *python, "--format=json"))
    return {canonicalize_name(each["name"]): Version(each["version"]) for each in listed}


def main() -> int:
    """Install, check the versions, and return pytest's exit status."""
    parser = ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--environment", type=Path, default=ROOT / "build/lowest", metavar="FOLDER")
    parser.add_argument("--no-tests", action="store_true", help="only install, and check the versions")
    options, for_pytest = parser.parse_known_args()
    environment = options.environment.expanduser().absolute()
    wanted = floors(ROOT / "pyproject.toml")
    if problems := untested(wanted, install(environment)):
        raise SystemExit("\n".join([*problems, "Raise each of these floors to the installed version."]))
    print(f"All {len(wanted)} direct dependencies are at their lowest allowed versions.", flush=True)
    if options.no_tests:
        return 0
    scripts = Path(sysconfig.get_path("scripts", "venv", {"base": str(environment)}))
    variables = os.environ | {"PATH": os.pathsep.join([str(scripts), *os.get_exec_path()])}
    return subprocess.run(
        [scripts / "python", "-m", "pytest", *for_pytest], cwd=ROOT, env=variables
    ).returncode


if __name__ == "__main__":
    sys.exit(main())
