"""Renders pages for people, each one file with nothing to fetch."""

import base64
import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

import jinja2

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("safehold_offline.report", "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["png"] = lambda data: f"data:image/png;base64,{base64.b64encode(data).decode()}"


def render_page(template: str, **values: object) -> bytes:
    # A file's name may hold bytes that are not text.
    return _TEMPLATES.get_template(template).render(values).encode(errors="replace")


def versions(*packages: str) -> str:
    """Of those that are installed."""
    found = []
    for package in packages:
        with suppress(PackageNotFoundError):
            found.append(f"{package} {version(package)}")
    return ", ".join(found)


def machine() -> str:
    return f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
