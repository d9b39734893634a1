"""Jinja2 templates of the pages. Every value is escaped, except the charts that bulksift renders."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from bulksift.mr.report.campaigns import format_title
from bulksift.mr.report.text import escape_control_characters


def _escape_template_value(value: Any) -> Any:
    """Return `value` with control characters escaped if it is a `str`, or else unchanged.

    Jinja2's autoescaping does not escape bidirectional control characters.
    """
    return escape_control_characters(value) if type(value) is str and not value.isprintable() else value


def _compute_csp_hash(inline_source: str) -> str:
    """Return the Content-Security-Policy hash that allows the style or script `inline_source`."""
    return f"sha256-{base64.b64encode(hashlib.sha256(inline_source.encode()).digest()).decode()}"


@cache
def get_template(file_name: str) -> jinja2.Template:
    """Return the compiled template `file_name`, cached."""
    return _get_environment().get_template(file_name)


@cache
def _get_environment() -> jinja2.Environment:
    """Return the cached Jinja2 environment, with autoescaping, the inline style and script, and the filters."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_escape_template_value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,
    )

    for name, file_name in (("style", "page.css"), ("script", "page.js")):
        source = files(__package__).joinpath("templates", file_name).read_text("utf-8")
        environment.globals |= {name: Markup(source), f"{name}_hash": _compute_csp_hash(source)}

    environment.filters |= {"count": "{:,}".format, "title_of": format_title}
    return environment
