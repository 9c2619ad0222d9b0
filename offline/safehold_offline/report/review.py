"""`report.html`: a certification, for a review board."""

from safehold_offline.check.claims.claim import GROUPS
from safehold_offline.report import wording
from safehold_offline.report.certification import Certification
from safehold_offline.report.page import machine, render_page, versions
from safehold_runtime.verdict import Word

_TRUSTED = ("numpy", "numba", "llvmlite", "onnx", "pydantic", "python-sat", "cryptography")
_SEARCHING = ("torch", "scipy", "highspy", "onnxruntime", "maraboupy", "imgtool")


def render_report(result: Certification, *, with_plots: bool = True) -> bytes:
    fine, plots = result.verdict_on("fine") is Word.PROVED, {}
    if with_plots and result.verdict_on("hard") is Word.PROVED:
        from safehold_offline.report.sets import plot_sets  # matplotlib is slow to load

        plots = {n: plot_sets(loop.case, fine=fine) for n, loop in result.loops.items()}
    tools = {
        "Made by": f"{versions('safehold')}, with seed {result.seed}; {machine()}",
        "Trusted": versions(*_TRUSTED),
        "Not trusted": versions(*_SEARCHING),
    }
    values = {"mission": result.mission, "plots": plots, "wording": wording, "tools": tools}
    return render_page("certify.html", result=result, groups=GROUPS, Word=Word, **values)
