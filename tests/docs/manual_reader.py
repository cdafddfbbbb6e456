"""Follows a page of the manual from top to bottom, as a reader would, in the current folder.

- A `sh` block runs line by line, and a `python` block runs in one namespace for the whole page.
- A `python` block whose first line is `# NAME.py` is saved as that file.
- A `text` block shows the output of the block before it. Its lines must appear, in order. A number stands
  for any number, since the noise changes it, and `...` stands for anything.
- A command whose output is shown runs exactly as written. Other training is cut to two steps.
- A command that needs a GPU, a cluster or a download only has its overrides composed.
"""

import os
import re
import runpy
import shlex
import sys
import tomllib
from pathlib import Path
from unittest import mock

from manual_pages import ROOT, blocks

SHORT = "train.steps=2"
SHORT_SEARCH = ("--mean-runs", "2")
NEEDS_MORE_THAN_WE_HAVE = re.compile(
    r"device=(cuda|mps)|hydra/launcher=.*|experiment=.*|dataset=(mnist|fashion_mnist|cifar10|cifar100|omniglot)"
)
NUMBER = r"-?\d+(?:,\d{3})*\.?\d*(?:e-\d+)?"


def pattern_of(shown):
    """The regular expression for a line of output that the page shows."""
    pieces = []
    for piece in re.split(rf"(\.\.\.|{NUMBER}|\s+)", shown):
        if piece == "...":
            pieces.append(".*")
        elif re.fullmatch(NUMBER, piece):
            pieces.append(rf"{NUMBER}\s*")
        elif piece.isspace():
            pieces.append(r"\s+")
        else:
            pieces.append(re.escape(piece))
    return "".join(pieces)


def assert_shows(shown, printed):
    remaining = iter(printed.splitlines())
    for line in shown.splitlines():
        if line.strip() not in ("", "..."):
            pattern = pattern_of(line.strip())
            found = any(re.fullmatch(pattern, each.strip()) for each in remaining)
            assert found, f"The page shows\n{line}\nbut the output was\n{printed}"


def is_override(word):
    return re.match(r"[a-z][\w./]*=", word) is not None


class Reader:
    """Afterwards, `names` has the page's Python variables, and `printed` all of its output."""

    def __init__(self, cli, capsys, only_compose=False):
        self.cli = cli
        self.capsys = capsys
        self.only_compose = only_compose
        self.names = {}
        self.printed = ""

    def follow(self, page):
        for block in blocks(page):
            if block.language == "sh":
                lines = block.code.replace("\\\n", " ").splitlines()
                commands = [shlex.split(line, comments=True) for line in lines]
                printed = "".join(self.shell(words, block.output) for words in commands if words)
            elif block.language == "python":
                printed = self.python(block.code)
            else:
                assert block.language in ("json", "yaml"), f"Label this block sh or python:\n{block.code}"
                continue
            if block.output:
                assert_shows(block.output, printed)
            self.printed += printed

    def python(self, code):
        if named := re.match(r"# (\w+\.py)\n", code):
            Path(named[1]).write_text(code)
        elif not code.startswith("from opacus"):  # the other side of a comparison, which has its own test
            exec(code, self.names)
        return self.capsys.readouterr().out

    def shell(self, words, shown):
        """Run or check one command, and return its output."""
        match words:
            case ["dptrain", *arguments]:
                return self.dptrain(arguments, shown)
            case ["make", "run"]:
                return self.dptrain([], shown)
            case ["make", target, *_]:
                assert f"\n{target}:" in (ROOT / "Makefile").read_text()
            case ["torchrun" | "srun", *rest]:
                self.compose(rest[rest.index("dptrain") + 1 :])
            case ["python3", "-m", "venv", _] | [".", _]:
                pass  # the tests have an environment already
            case ["pip", "install", package] | ["pip", "install", "-e", package]:
                project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
                assert set(re.findall(r"\w+", package)) <= set(project["optional-dependencies"])
            case ["python", "-c", code]:
                return self.python(code)
            case ["python", script, *arguments]:
                self.script(Path(script) if Path(script).exists() else ROOT / script, arguments)
            case ["cd", folder]:
                os.chdir(folder)  # the cli fixture changes back
            case ["head", "-n", count, name]:
                return "".join(Path(name).read_text("utf-8-sig").splitlines(keepends=True)[: int(count)])
            case _:
                raise AssertionError(f"Teach {Path(__file__).name} to run: {shlex.join(words)}")
        return ""

    def script(self, path, arguments):
        assert path.is_file(), path
        if self.only_compose:
            self.compose([word for word in arguments if is_override(word)])
        else:
            with mock.patch.object(sys, "argv", [str(path), *arguments]):
                runpy.run_path(str(path), run_name="__main__")

    def dptrain(self, arguments, shown):
        if self.only_compose or any(map(NEEDS_MORE_THAN_WE_HAVE.fullmatch, arguments)):
            self.compose(arguments)
            return ""
        if shown is None:
            arguments = self.shortened(arguments)
        result = self.cli(*arguments)
        shows_a_refusal = shown is not None and (shown.startswith("dptrain: ") or "\nStop: " in shown)
        assert (result.status != 0) == shows_a_refusal, f"dptrain {shlex.join(arguments)}\n{result.err}"
        return result.out + result.err

    def shortened(self, arguments):
        command = arguments[0] if arguments and arguments[0].isalpha() else None
        if command == "tune":
            return [*arguments, SHORT, *SHORT_SEARCH]
        if command in (None, "audit"):
            return [*arguments, SHORT]
        return arguments

    def compose(self, arguments):
        overrides = [word for word in arguments if is_override(word)]
        if "-m" in arguments:  # Hydra shows the settings of one job only
            overrides = [word.split(",")[0] for word in overrides]
        result = self.cli(*overrides, "--cfg", "job", "--resolve")
        assert result.status == 0, f"dptrain {shlex.join(arguments)}\n{result.err}"
