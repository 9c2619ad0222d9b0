"""A loop's failing run as a bench scenario, which replays its start, noise and disturbances."""

import json
import textwrap
from decimal import Decimal

from safehold_offline.check.claims.guard import GuardClaim
from safehold_offline.model.mission import Mission, qualified
from safehold_offline.search.run import Run

# Of the ground commands that the examples and the default mode logic have.
_BARRING_THE_NETWORK = ("use_fallback", "use_shadow")


def as_scenario(mission: Mission, claim: GuardClaim, run: Run) -> bytes:
    """It expects the limits to hold, so it fails until what it shows is mended."""
    loop, periods = mission.loops[claim.loop], run.rows[:-1]
    states = _names(mission, loop.name, [x.system.states for x in mission.loops])
    pushes = _names(mission, loop.name, [tuple(x.system.disturbances) for x in mission.loops])
    # With latency the run has more states: the commands that are on their way.
    width = len(run.rows[-1])
    noise_from = width + len(loop.commands)
    description = f"{claim.name} is refuted. After {len(periods)} periods, {run.failure}."
    lines = [
        "format = 1",
        f"description = {_quoted(description)}",
        f"duration_s = {Decimal(max(len(periods), 1) * mission.period_us).scaleb(-6):f}",
        "\n[start]",
        *(f"{name} = {value!r}" for name, value in zip(states, run.rows[0], strict=False)),
    ]
    for table, names, first in (
        ("noise", states, noise_from),
        ("disturbance", pushes, noise_from + width),
    ):
        lines.append(f"\n[script.{table}]")
        for column, name in enumerate(names, first):
            values = ", ".join(repr(row[column]) for row in periods)
            lines += textwrap.wrap(
                f"{name} = [{values}]",
                100,
                subsequent_indent="    ",
                break_long_words=False,
                break_on_hyphens=False,
            )
    if claim.part == "nominal":
        lines += ["\n[expect]", 'unguarded_fine_limits = "hold"']
    elif barring := [x for x in _BARRING_THE_NETWORK if x in mission.modes.command_names]:
        lines += ["\n[[commands]]", "at_s = 0", f"name = {_quoted(barring[0])}"]
    else:
        lines.append("\n# The fallback drove this run. Add a command that keeps the network out.")
    return ("\n".join(lines) + "\n").encode()


def _names(mission: Mission, owner: str, by_loop: list[tuple[str, ...]]) -> list[str]:
    """One loop's, as keys that the bench knows."""
    pairs = [(x.name, n) for x, names in zip(mission.loops, by_loop, strict=True) for n in names]
    keys = zip(pairs, qualified(pairs), strict=True)
    return [_quoted(key) for (loop, _), key in keys if loop == owner]


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
