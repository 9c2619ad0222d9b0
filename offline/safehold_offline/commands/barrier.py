"""`safehold barrier`."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import click

from safehold_offline.commands.options import evidence_option, scheduler_option, search_options
from safehold_runtime import console
from safehold_runtime.commands.options import FILE
from safehold_runtime.verdict import Word

_RULES = (
    "auto invariant k-step-invariant infinite-lower k-step-lower linear-lower exponential-lower "
    "discounted-upper k-step-upper linear-upper exponential-upper stepwise chernoff reach "
    "statistical"
)


def _start(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, Fraction]:
    start = {}
    for name, _equals, number in (
        part.partition("=") for text in given for part in text.split(",")
    ):
        try:
            # By way of float, so that a huge exponent is refused before it is worked out.
            if not (float(number) == 0 or 1e-50 < abs(float(number)) < 1e50):
                raise ValueError
            start[name.strip()] = Fraction(number) if float(number) else Fraction(0)
        except ValueError:
            raise click.BadParameter("write STATE=NUMBER, such as angle=0.1,rate=0.") from None
    return start


@click.command()
@click.argument("system", type=FILE)
@click.option(
    "--rule",
    type=click.Choice(_RULES.split(), case_sensitive=False),
    default="auto",
    metavar="RULE",
    help=f"One of: {', '.join(_RULES.split())}. Auto, the default, tries them in turn.",
)
@click.option(
    "-k", "--k", type=click.IntRange(min=1), help="Steps at a time, for the k-step rules."
)
@click.option(
    "--shape",
    type=click.Choice(["auto", "quadratic", "relu", "mixed", "table"], case_sensitive=False),
    default="auto",
    show_default=True,
    help="Of the certificate. Mixed is a quadratic plus a ReLU network.",
)
@click.option("--tighten", is_flag=True, help="Spend all the time on narrowing both bounds.")
@click.option(
    "--start",
    multiple=True,
    callback=_start,
    metavar="STATE=NUMBER,...",
    help="Start these states here, and not anywhere in their initial range.",
)
@click.option(
    "--margin",
    metavar="NAME",
    help="Also find the largest scale that proves of a disturbance, of one state's sensor noise, "
    "or of all `sensor_noise`.",
)
@evidence_option
@scheduler_option
@search_options(default_timeout_s=290)
@console.json_option
def barrier(
    system: Path,
    rule: str,
    start: dict[str, Fraction],
    margin: str | None,
    out: Path | None,
    timeout_s: float,
    seed: int,
    jobs: int | None,
    as_json: bool,
    **request: Any,
) -> None:
    """Certify a closed loop: is it safe for certain, or else between which probabilities?"""
    from safehold_offline.jobs import Deadline

    deadline = Deadline.after(timeout_s)

    from safehold_offline.barrier.stochastic.request import Request
    from safehold_offline.barrier.stochastic.wording import explain, explain_margin
    from safehold_offline.decide import decide_system

    asked = Request(None if rule == "auto" else rule, **request)
    answer = decide_system(
        system, deadline, asked, start=start, margin=margin, out=out, seed=seed, jobs=jobs
    )
    words = explain(answer.system, answer.findings)
    text = f"{answer.verdict}: {words}"
    fields: dict[str, object] = {"lower": answer.lower, "upper": answer.upper, "rule": answer.rule}
    if answer.statistical:
        fields["statistical"] = answer.statistical
    if (growth := answer.findings.growth) and answer.verdict is Word.UNKNOWN:
        fields["growth"] = {"step": growth.step, "state": growth.state}
    if answer.verdict is not Word.PROVED:
        fields["reason"] = words.partition(":\n")[0]
    if (run := answer.findings.run) and answer.findings.refuted_by_run(answer.system):
        fields["counterexample"] = {"columns": run.columns, "rows": run.rows}
    if found := answer.margin:
        text += f"\n{explain_margin(found)}"
        scales = {"scale": found.proved, "not_proved": found.not_proved, "refuted": found.refuted}
        numbers = {key: None if x is None else float(x) for key, x in scales.items()}
        fields["margin"] = {"name": found.name, **numbers}
    console.finish(as_json, answer.verdict, text, fields)
