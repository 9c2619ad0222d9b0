"""What a run's pictures have in common."""

from typing import Any

from safehold_runtime.events import Driver
from safehold_sim.flying.record import Flags, Run

# Names come from users' files, and a dollar sign in one is not mathematics.
STYLE: dict[Any, Any] = {"text.parse_math": False, "font.size": 9, "lines.linewidth": 0.8}
UNGUARDED = "0.4"


def drivers(run: Run) -> list[tuple[str, str, Flags]]:
    """Of those who drove: a label, a colour, and when."""
    own = run.driven_by(Driver.NETWORK)
    every = (
        ("policy drives", "tab:blue", run.armed & own),
        ("guard steers", "tab:orange", run.armed & ~own),
        ("disarmed", "tab:purple", ~run.armed),
    )
    return [one for one in every if one[2].any()]
