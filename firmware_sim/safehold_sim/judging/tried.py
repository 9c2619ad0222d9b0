"""What a scenario planned and its run never tried. Such a run would pass for the wrong reason."""

from collections.abc import Callable, Iterator, Sequence

from safehold_sim.flying.record import Run
from safehold_sim.scenario.schema import BiasFault, DisturbanceFault, SensorFault, Timed
from safehold_sim.scenario.trial import Trial, state_names

_SENSOR_ORDER = ("nothing", "nan", "stale", "frozen")  # each hides those after it
_UNHEARD = "nothing reached the board at that time"


def without_effect(trial: Trial, run: Run) -> Iterator[str]:
    """Those that lie outside the run were refused in reading, unless the scenario allows them."""
    for place, cause in _idle(trial, run):
        if not trial.scenario.expect.allows_no_effect(place):
            yield f"{place} never took effect, since {cause}"


def _idle(trial: Trial, run: Run) -> Iterator[tuple[str, str]]:
    scenario, faults, build = trial.scenario, trial.scenario.faults, trial.build
    heard = {step for step, _ in run.reports()}

    def judged(
        place: str, fault: Timed, hidden: Callable[[int], bool], *, on_board: bool = True
    ) -> Iterator[tuple[str, str]]:
        cause = _UNHEARD
        for step in range(trial.step_at(fault.at_s), trial.steps):
            if fault.active(build.time_s(step)) and (step in heard or not on_board):
                if not hidden(step):
                    return
                cause = "another fault hid it"
        yield place, cause

    def during(others: Sequence[Timed]) -> Callable[[int], bool]:
        return lambda step: any(one.active(build.time_s(step)) for one in others)

    for number, command in enumerate(scenario.commands, 1):
        if trial.step_at(command.at_s) not in heard:
            yield f"commands[{number}]", _UNHEARD
    for number, harm in enumerate(faults.board, 1):
        if harm.does == "overrun" and trial.step_at(harm.at_s) not in heard:
            yield f"faults.board[{number}]", _UNHEARD
    for number, link in enumerate(faults.link, 1):
        if link.does != "break":
            yield from judged(f"faults.link[{number}]", link, during(()))
    for number, sensor in enumerate(faults.sensor, 1):
        place, above = f"faults.sensor[{number}]", _sensors_above(faults.sensor, sensor)
        if sensor.sends in ("stale", "frozen") and _only_at_the_start(trial, sensor):
            yield place, "the first period has no earlier sample to repeat"
        else:
            yield from judged(place, sensor, during(above))
    for number, bias in enumerate(faults.bias, 1):
        yield from judged(f"faults.bias[{number}]", bias, during(_hiding(trial, bias)))
    for number, push in enumerate(faults.disturbance, 1):
        later = _overriding(faults.disturbance[number:], push)
        yield from judged(f"faults.disturbance[{number}]", push, during(later), on_board=False)


def _sensors_above(faults: Sequence[SensorFault], fault: SensorFault) -> list[SensorFault]:
    above = _SENSOR_ORDER[: _SENSOR_ORDER.index(fault.sends)]
    return [one for one in faults if one.sends in above]


def _only_at_the_start(trial: Trial, fault: Timed) -> bool:
    return not any(fault.active(trial.build.time_s(step)) for step in range(1, trial.steps))


def _hiding(trial: Trial, bias: BiasFault) -> list[SensorFault]:
    """A wheel's values go on while the states are NaN or frozen."""
    hiding = _SENSOR_ORDER if bias.name in state_names(trial.build) else ("nothing", "stale")
    return [one for one in trial.scenario.faults.sensor if one.sends in hiding]


def _overriding(
    later: Sequence[DisturbanceFault], fault: DisturbanceFault
) -> list[DisturbanceFault]:
    return [one for one in later if one.name == fault.name and one.value != fault.value]
