"""A mode file's modes and transitions, drawn by Graphviz."""

import shutil
import subprocess
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from safehold_offline.dar.explain.probes import Notice
from safehold_offline.model.circuits import Design
from safehold_offline.read.syntax import one_line
from safehold_runtime.errors import InputError

if TYPE_CHECKING:
    from safehold_offline.read.mode_compiler import ModeDesign

_SOURCE_SUFFIXES = (".dot", ".gv")
_PICTURE_SUFFIXES = (".svg", ".png", ".pdf")
_LAYOUT_LIMIT_S = 20
_LABEL_WIDTH = 28
_NEVER = ', style="rounded,dashed", color=gray55, fontcolor=gray45'
_AS_SOURCE = "Or end the name in .dot, for the diagram as text."


def require_drawable(path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix not in _SOURCE_SUFFIXES + _PICTURE_SUFFIXES:
        remedy = f"End the name in one of: {', '.join(_PICTURE_SUFFIXES + _SOURCE_SUFFIXES)}."
        raise InputError(path, "is not a kind of file that a diagram can be", remedy)
    if suffix in _PICTURE_SUFFIXES and not shutil.which("dot"):
        remedy = f"Install Graphviz (apt install graphviz). {_AS_SOURCE}"
        raise InputError(path, "cannot be drawn without the program `dot`", remedy)


def diagram(design: Design, notices: Sequence[Notice], path: Path) -> bytes:
    """In the format that the path's suffix names."""
    source, suffix = _source(design, notices).encode(), path.suffix.lower()
    if suffix in _SOURCE_SUFFIXES:
        return source
    command = ["dot", f"-T{suffix[1:]}"]
    try:
        return subprocess.run(
            command, input=source, capture_output=True, check=True, timeout=_LAYOUT_LIMIT_S
        ).stdout
    except (OSError, subprocess.SubprocessError) as error:
        problem = f"could not be drawn ({str(error).rstrip('.')})"
        raise InputError(path, problem, f"Try fewer transitions. {_AS_SOURCE}") from error


def _source(design: Design, notices: Sequence[Notice]) -> str:
    """Each arrow has its priority. What is proved never to happen is dashed."""
    never = {(notice.kind, notice.subject): _NEVER for notice in notices}
    mode = next(field for field in design.legend.state if field.name == "mode")
    initial = mode.decode([bool(latch.reset) for latch in design.circuit.latches])
    lines = [
        'node [shape=box, style=rounded, fontname="Helvetica"]',
        'edge [fontname="Helvetica", fontsize=10]',
        '"at reset" [shape=point, width=0.12]',
        f'"at reset" -> "{initial}"',
    ]
    lines += [f'"{one}" [label="{one}"{never.get(("mode", str(one)), "")}]' for one in mode.values]
    for number, arrow in enumerate(cast("ModeDesign", design).file.transitions, 1):
        effects = "".join(f" / {name} = {text}" for name, text in arrow.assign.items())
        if not arrow.sources:
            lines.append(f'"any mode {number}" [label="any mode", shape=plaintext]')
        escaped = (
            line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
            for line in textwrap.wrap(f"{number}. {one_line(arrow.when + effects)}", _LABEL_WIDTH)
        )
        label = "".join(f" {line} \\l" for line in escaped)
        style = never.get(("transition", str(number)), "").replace("rounded,", "")
        for source in arrow.sources or [f"any mode {number}"]:
            lines.append(f'"{source}" -> "{arrow.to}" [label="{label}"{style}]')
    return "digraph modes {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
