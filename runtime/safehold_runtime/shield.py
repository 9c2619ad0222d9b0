"""The shield: a sparse graph with carried state, through which each sample goes first.

It raises alarms. In a plan with loops it also works out their states. In a plan with none it is
the whole guard: it tests the policy's command, and has a command ready for each way in which the
mode logic may decide. Its results are named by their positions among the graph's values.

The graph's inputs are, in turn: what it `carried`, what the last `Drive.outcomes` carried, the last
actuator signals, the sample's states, each wheel's speed, 1 for each powered wheel, and 1 if the
last period came just before this one. With a `Drive`, the policy's commands follow, and then 1 if
those are finite. All that is carried starts as zeros.
"""

from dataclasses import dataclass

from safehold_runtime.packed import read_ranges, read_signals, write_ranges, write_signals
from safehold_runtime.refusal import Refusal, require
from safehold_runtime.sections import Reader, Writer
from safehold_runtime.signals import Ranges, Signal
from safehold_runtime.sparse import SparseGraph, read_sparse, write_sparse

MAX_CARRIED = 256
MAX_GAUGES = 16
ALARM_FINDINGS = 0xFF0060  # those that a shield may raise; each is a breach
OUTCOMES = 3

Positions = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Drive:
    commands: tuple[Signal, ...]  # the last values of the policy's action
    policy_every: int  # periods, through which the action is held
    # Each passes at 0 or below: the board may arm; the policy may be in charge; its own command,
    # and no substitute, then goes out.
    tests: Positions
    # With the policy in charge, with the fallback while armed, and with the fallback while
    # disarmed: values to carry, and then the actuators' signals.
    outcomes: tuple[Positions, ...]
    gauges: tuple[Signal, ...]  # a report has these in place of the outer barriers' values
    readings: Positions


@dataclass(frozen=True, eq=False)
class Shield:
    states: tuple[Signal, ...]  # of a sample
    # A bit for each state without which a sample is of no use. Any other that is not finite is
    # replaced by the top of its range.
    essential: int
    ranges: Ranges  # each input is clipped to its own
    graph: SparseGraph
    alarms: tuple[tuple[int, int], ...]  # a position, and the findings if its value is above 0
    carried: Positions
    measured: Positions = ()  # all loops' states, and then the set-point
    drive: Drive | None = None

    def remembered(self, actuators: int) -> int:
        """How many of the inputs come from the last period."""
        return len(self.carried) + (len(self.drive.outcomes[0]) if self.drive else actuators)


def write_shield(out: Writer, shield: Shield) -> None:
    write_signals(out, shield.states)
    out.words((shield.essential,))
    out.words(word for alarm in shield.alarms for word in alarm)
    out.words(shield.carried)
    out.words(shield.measured)
    if drive := shield.drive:
        write_signals(out, drive.commands)
        out.words((drive.policy_every,))
        out.words(drive.tests)
        out.words(sum(drive.outcomes, ()))
        write_signals(out, drive.gauges)
        out.words(drive.readings)
    write_ranges(out, shield.ranges)
    write_sparse(out, shield.graph)


def read_shield(source: Reader, measured: int, wheels: int, actuators: int, actions: int) -> Shield:
    """With no value to measure, it drives."""
    states, (essential,), alarms = read_signals(source), source.words(1), source.words()
    require(len(alarms) % 2 == 0, Refusal.BAD_SECTION, "wrong size")
    require(not any(x & ~ALARM_FINDINGS for x in alarms[1::2]), Refusal.BAD_VALUE, "an alarm")
    carried, derived = tuple(source.words()), tuple(source.words(measured))
    drive = None if measured else _read_drive(source, actuators, actions)
    remembered = len(carried) + (len(drive.outcomes[0]) if drive else actuators)
    require(remembered <= MAX_CARRIED, Refusal.TOO_LARGE, f"more than {MAX_CARRIED} carried values")
    inputs = remembered + len(states) + 2 * wheels + 1 + (len(drive.commands) + 1 if drive else 0)
    ranges, graph = read_ranges(source, inputs), read_sparse(source, inputs)
    results = [*alarms[0::2], *carried, *derived]
    results += sum((drive.tests, *drive.outcomes, drive.readings), ()) if drive else ()
    require(max(results) < graph.size, Refusal.BAD_GRAPH, "the shield has no such value")
    pairs = tuple(zip(alarms[0::2], alarms[1::2], strict=True))
    return Shield(states, essential, ranges, graph, pairs, carried, derived, drive)


def _read_drive(source: Reader, actuators: int, actions: int) -> Drive:
    commands, (every,) = read_signals(source), source.words(1)
    require(every > 0 and len(commands) <= actions, Refusal.BAD_VALUE, "the shield's policy")
    tests, words = tuple(source.words(3)), tuple(source.words())
    width, rest = divmod(len(words), OUTCOMES)
    require(not rest and width >= actuators, Refusal.BAD_SECTION, "wrong size")
    gauges = read_signals(source)
    require(len(gauges) <= MAX_GAUGES, Refusal.TOO_LARGE, f"more than {MAX_GAUGES} gauges")
    outcomes = tuple(words[at : at + width] for at in range(0, len(words), width))
    return Drive(commands, every, tests, outcomes, gauges, tuple(source.words(len(gauges))))
