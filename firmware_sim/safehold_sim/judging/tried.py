"""What a scenario planned and its run never tried. Such a run would pass for the wrong reason."""

from collections.abc import Container, Iterable, Iterator, Sequence

from safehold_sim.flying.motion import ATTITUDE
from safehold_sim.flying.record import Run
from safehold_sim.scenario.schema import Timed

_SENSOR_ORDER = ("nothing", "nan", "stale", "zero", "frozen")  # each hides those after it
_UNHEARD = "nothing reached the board at that time"


def without_effect(run: Run) -> Iterator[str]:
    """Those that lie outside the run were refused in reading, unless the scenario allows them."""
    for place, cause in _idle(run):
        if cause and not run.trial.scenario.expect.allows_no_effect(place):
            yield f"{place} never took effect, since {cause}"


def _idle(run: Run) -> Iterator[tuple[str, str | None]]:
    trial, faults, time_s = run.trial, run.trial.scenario.faults, run.trial.build.time_s
    every = range(trial.periods)

    def why(fault: Timed, hiding: Sequence[Timed], felt: Container[int]) -> str | None:
        cause = _UNHEARD
        for period in every[trial.period_at(fault.at_s) :]:
            if fault.active(time_s(period)) and period in felt:
                if not any(one.active(time_s(period)) for one in hiding):
                    return None
                cause = "another fault hid it"
        return cause

    def sending(kinds: Container[str], values: Iterable[int]) -> list[Timed]:
        """Those that strike all of these values."""
        wanted, whole = set(values), ("nothing", "stale")
        alike = [(struck, one) for struck, one in trial.spoilt if one.sends in kinds]
        return [one for struck, one in alike if one.sends in whole or wanted <= set(struck)]

    for number, command in enumerate(trial.scenario.commands, 1):
        if trial.period_at(command.at_s) not in run.reports:
            yield f"commands[{number}]", _UNHEARD
    for number, harm in enumerate(faults.board, 1):
        if harm.does == "overrun" and trial.period_at(harm.at_s) not in run.reports:
            yield f"faults.board[{number}]", _UNHEARD
    for number, link in enumerate(faults.link, 1):
        if link.does != "break":
            yield f"faults.link[{number}]", why(link, (), run.reports)
    for number, (struck, sensor) in enumerate(trial.spoilt, 1):
        place, above = f"faults.sensor[{number}]", _SENSOR_ORDER.index(sensor.sends)
        if sensor.sends in ("stale", "frozen") and why(sensor, (), every[1:]):
            yield place, "the first period has no earlier sample to repeat"
        else:
            yield place, why(sensor, sending(_SENSOR_ORDER[:above], struck), run.reports)
    for number, (position, bias) in enumerate(trial.biases, 1):
        yield f"faults.bias[{number}]", why(bias, sending(_SENSOR_ORDER, [position]), run.reports)
    for number, tracker in enumerate(faults.tracker, 1):
        hiding = sending(_SENSOR_ORDER, range(ATTITUDE.stop))
        yield f"faults.tracker[{number}]", why(tracker, hiding, run.reports)
    for number, push in enumerate(faults.disturbance, 1):
        later = faults.disturbance[number:]
        overriding = [one for one in later if one.name == push.name and one.value != push.value]
        yield f"faults.disturbance[{number}]", why(push, overriding, every)
