"""Draws the manual's pictures into docs/figures: each Graphviz file there, and those of real runs.

Usage: figures.py [diagrams] [sets] [reach] [wheel]     (all by default; `diagrams` needs Graphviz)

continuous.svg and tube.svg are written by hand, and cactus.svg comes from circuits.py.
"""

import io
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from safehold_models.examples import copy_example
from safehold_offline.certify import certify_mission
from safehold_offline.decide import decide_system
from safehold_offline.jobs import Deadline
from safehold_offline.report.sets import plot_sets

FIGURES = Path(__file__).parents[1] / "docs" / "figures"
STYLE = """{
    graph [fontname=Helvetica, fontsize=12, compound=true, pad=0.15]
    node [fontname=Helvetica, fontsize=12, color="#555555", fillcolor="#e3eef8"]
    node [shape=box, style="rounded,filled"]
    edge [fontname=Helvetica, fontsize=12, color="#555555", arrowsize=0.7]
"""


def diagrams(_: Path) -> None:
    for source in FIGURES.glob("*.dot"):
        styled = source.read_bytes().replace(b"{", STYLE.encode(), 1)
        subprocess.run(["dot", "-Tsvg", "-o", source.with_suffix(".svg")], input=styled, check=True)


def reach(scratch: Path) -> None:
    """The sets of the system in docs/reach.md."""
    example = (FIGURES.parent / "reach.md").read_text().split("```toml")[1].split("```")[0]
    (scratch / "system.toml").write_text(example)
    decide_system(scratch / "system.toml", Deadline.after(600), out=scratch / "out")
    save("reach.png", (scratch / "out/plots/sets.png").read_bytes())


def sets(scratch: Path) -> None:
    """The pendulum example's certified sets, as its report shows them."""
    copy_example("pendulum", scratch)
    result = certify_mission(scratch / "mission.toml", scratch / "build", Deadline.after(600))
    (loop,) = result.loops.values()
    save("sets.png", plot_sets(loop.case, fine=True))


def wheel(scratch: Path) -> None:
    """The pointing example's monitor on a simulated wheel."""
    copy_example("pointing", scratch)
    for command in (
        "simulate --out series --label C2 --per-class 1",
        "classify wheel series/C2_0001.csv --plot wheel.png",
    ):
        subprocess.run(["safehold", *command.split()], cwd=scratch, check=True)
    save("wheel.png", (scratch / "wheel.png").read_bytes())


def save(name: str, png: bytes) -> None:
    """With a palette, which keeps the repository small."""
    image = Image.open(io.BytesIO(png)).convert("RGB")
    image.quantize(128, Image.Quantize.MAXCOVERAGE).save(FIGURES / name, optimize=True)


if __name__ == "__main__":
    stages = {stage.__name__: stage for stage in (diagrams, sets, reach, wheel)}
    if set(sys.argv[1:]) - set(stages):
        sys.exit(__doc__)
    for name in sys.argv[1:] or stages:
        with TemporaryDirectory() as folder:
            stages[name](Path(folder))
