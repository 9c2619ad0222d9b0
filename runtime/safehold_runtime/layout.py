"""What the lists of a plan's Ticks and Reports hold. A loop's signals are named `LOOP.NAME`."""

from collections.abc import Iterable

from safehold_runtime.plan import Loop, Plan
from safehold_runtime.signals import Signal


def states(plan: Plan) -> tuple[Signal, ...]:
    """A Tick's."""
    if plan.shield:
        return *plan.shield.states, *plan.channels
    of_loops = (x for loop in plan.loops for x in _of(loop, loop.states))
    return *of_loops, *plan.setpoint, *plan.channels


def commands(plan: Plan) -> tuple[Signal, ...]:
    """A Report's `proposed`."""
    if plan.shield and plan.shield.drive:
        return plan.shield.drive.commands
    return tuple(x for loop in plan.loops for x in _of(loop, loop.commands))


def gauges(plan: Plan) -> tuple[Signal, ...]:
    """A Report's `outer`."""
    if plan.shield and plan.shield.drive:
        return plan.shield.drive.gauges
    return tuple(Signal(loop.name) for loop in plan.loops)


def verdicts(plan: Plan) -> tuple[str, ...]:
    """Whose statuses a Report's `wheels` holds."""
    return *(wheel.name for wheel in plan.wheels), *(one.name for one in plan.classifiers)


def _of(loop: Loop, signals: Iterable[Signal]) -> Iterable[Signal]:
    return (Signal(f"{loop.name}.{signal.name}", signal.unit) for signal in signals)
