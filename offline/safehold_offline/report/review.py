"""`report.html`: a certification, for a review board."""

from safehold_offline.check.claims.claim import GROUPS
from safehold_offline.model.verdict import overall
from safehold_offline.report import wording
from safehold_offline.report.certification import Certification, Outcome
from safehold_offline.report.page import machine, render_page, versions
from safehold_runtime.verdict import Word

_TRUSTED = ("numpy", "numba", "llvmlite", "onnx", "pydantic", "python-sat", "cryptography")
_SEARCHING = ("torch", "scipy", "highspy", "onnxruntime", "maraboupy", "imgtool")
_TITLES = {
    "guard": "Each loop's guard and fallback",
    "continuous": "The coupled plant, between samples",
    "motor": "The actuator stage",
    "modes": "The mode logic",
    "properties": "The mode file's properties",
    "regions": "The wheel classifier's regions",
    "probability": "Probabilities",
    "arrival": "Arrival and recovery",
    "monitors": "Your classifiers' regions",
    "slew": "The slew guard",
    "hold": "From the loops to the described spacecraft",
}


def render_report(result: Certification, *, with_plots: bool = True) -> bytes:
    fine, plots = result.verdict_on("fine") is Word.PROVED, {}
    if with_plots and result.verdict_on("hard") is Word.PROVED:
        from safehold_offline.report.sets import plot_sets  # matplotlib is slow to load

        plots = {n: plot_sets(loop.case, fine=fine) for n, loop in result.loops.items()}
    picture = next(iter(plots.values()), None)
    if with_plots and result.slew and result.mission.spacecraft:
        from safehold_offline.report.envelope import plot_envelope

        picture = plot_envelope(result.mission.spacecraft, result.slew)
    tools = {
        "Made by": f"{versions('safehold')}, with seed {result.seed}; {machine()}",
        "Trusted": versions(*_TRUSTED),
        "Not trusted": versions(*_SEARCHING),
    }
    values = {"mission": result.mission, "plots": plots, "wording": wording, "tools": tools}
    values |= {"picture": picture, "families": _families(result)}
    return render_page("certify.html", result=result, groups=GROUPS, Word=Word, **values)


def _families(result: Certification) -> list[tuple[str, Word, list[Outcome]]]:
    """Each with its title and its verdict."""
    families: dict[str, list[Outcome]] = {}
    for one in result.outcomes:
        families.setdefault(one.claim.family, []).append(one)
    return [
        (_TITLES.get(name, name.capitalize()), overall(x.verdict for x in outcomes), outcomes)
        for name, outcomes in families.items()
    ]
