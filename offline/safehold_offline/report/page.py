"""Renders `report.html`, one file with nothing to fetch."""

import base64
from importlib.metadata import version

import jinja2

from safehold_offline.report import wording
from safehold_offline.report.certification import Certification

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("safehold_offline.report", "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_report(result: Certification, *, with_plots: bool = True) -> str:
    fine, plots = result.verdict_on("fine") == "proved", {}
    if with_plots and result.verdict_on("hard") == "proved":
        from safehold_offline.report.sets import plot_sets  # matplotlib is slow to load

        plots = {
            index: base64.b64encode(plot_sets(loop.case, fine=fine)).decode()
            for index, loop in result.loops.items()
            if loop.case
        }
    return _TEMPLATES.get_template("certify.html").render(
        result=result,
        mission=result.mission,
        plots=plots,
        wording=wording,
        version=version("safehold"),
    )
