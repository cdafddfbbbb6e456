"""The text of an export's score.py, which is gathered from dptrain's own source.

It holds `script_scores.main` and every definition that this depends on. So the patterns and rules that need
no pyarrow are written once, for `predict` and for the script. Such a definition must name what it uses from
dptrain by `from MODULE import NAME`, and may use no other library than those in _LIBRARIES.
"""

import ast
import importlib
import inspect
import sys
from collections.abc import Iterator
from functools import cache

_ENTRY = ("dptrain.inference.export.script_scores", "main")
_LIBRARIES = {"numpy", "onnxruntime", *sys.stdlib_module_names}
_HEAD = '''"""Scores a table with the model.onnx in this folder. It needs only onnxruntime and NumPy.

    python score.py ROWS.csv SCORES.csv

From Python, call `score_rows`. A row gets the scores that `dptrain predict` gives, or none and a reason.
This file was gathered from dptrain's source, and holds nothing about the model or its training data.
"""

from __future__ import annotations  # some of them name types that were left behind
'''
_FOOT = 'if __name__ == "__main__":\n    main()\n'


@cache
def script_text() -> str:
    """The whole file."""
    script = _Script()
    script.add(*_ENTRY)
    head = "\n".join([_HEAD, *sorted(script.imports, key=lambda line: (line.startswith("from"), line))])
    return "\n\n\n".join([head, *script.definitions, _FOOT])


class _Script:
    """The definitions so far, each of which comes after those that it uses."""

    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.definitions: list[str] = []
        self._modules: dict[str, str] = {}  # by each name that is defined, the module that it comes from

    def add(self, module: str, name: str) -> None:
        """Add what `name` means at the top of `module`. A built-in means nothing there."""
        statement, text = _top_level(module).get(name, (None, ""))
        if isinstance(statement, ast.Import | ast.ImportFrom):
            self._add_import(statement, name)
        elif statement is not None and self._modules.get(name) != module:
            if name in self._modules:
                raise ValueError(f"score.py would get {name} from both {self._modules[name]} and {module}")
            self._modules[name] = module
            for used in _global_names(statement):
                self.add(module, used)
            self.definitions.append(text)

    def _add_import(self, statement: ast.Import | ast.ImportFrom, name: str) -> None:
        (alias,) = (alias for alias in statement.names if (alias.asname or alias.name) == name)
        if isinstance(statement, ast.Import):
            source = alias.name
            line = f"import {ast.unparse(alias)}"
        else:
            source = statement.module or ""
            line = f"from {source} import {ast.unparse(alias)}"
        if source.partition(".")[0] in _LIBRARIES:
            self.imports.add(line)
        elif source.startswith("dptrain.") and name in _top_level(source):
            self.add(source, name)
        else:
            raise ValueError(f"score.py cannot have `{line}`")


@cache
def _top_level(module: str) -> dict[str, tuple[ast.stmt, str]]:
    """By each name that the module defines or imports: the statement, and its text with its comments."""
    source = inspect.getsource(importlib.import_module(module))
    lines = source.split("\n")
    statements = {}
    start = 0
    for statement in ast.parse(source).body:
        text = "\n".join(lines[start : statement.end_lineno]).strip()
        start = statement.end_lineno or start
        for name in _bound_names(statement):
            statements[name] = (statement, text)
    return statements


def _bound_names(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name for alias in statement.names]
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Assign):
        return [target.id for target in statement.targets if isinstance(target, ast.Name)]
    if isinstance(statement, ast.AnnAssign):
        return [ast.unparse(statement.target)]
    return []


def _global_names(statement: ast.stmt) -> list[str]:
    """The names that the statement reads and does not bind itself."""
    nodes = list(_without_annotations(statement))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    own = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    own |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    return [node.id for node in names if node.id not in own]


def _without_annotations(node: ast.AST) -> Iterator[ast.AST]:
    """The node and all below it. The script never evaluates an annotation, so those need no definitions."""
    yield node
    annotations = (getattr(node, "annotation", None), getattr(node, "returns", None))
    for child in ast.iter_child_nodes(node):
        if child not in annotations:
            yield from _without_annotations(child)
