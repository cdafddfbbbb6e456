"""The HTML templates that lie beside this file."""

import base64
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2


def rendered(name: str, /, **values: Any) -> str:
    """The template of that file name, filled in. Every value is escaped, unless it is `Markup`."""
    return _template(name).render(values)


@cache
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, keep_trailing_newline=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    template = files("dptrain.reports").joinpath(name).read_text(encoding="utf-8")
    return environment.from_string(template)
