"""Reads a bench's log or a board's recording: only what the board was told, and what it sent."""

from array import array
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from safehold_offline.audit.plant import Plant
from safehold_offline.audit.quaternions import MOST_LENGTH_ERROR
from safehold_offline.audit.record import Array, Channel, Commands, Flags, Record, Ticks, length
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.read.bench_log import LOG_REMEDY, log_records
from safehold_runtime import link
from safehold_runtime.errors import InputError
from safehold_runtime.events import Finding
from safehold_runtime.recording import Exchange, Lost, is_recording, read_recording

_LOG_FORMATS = (1, 2)
_MISSED = Finding.NO_SAMPLE | Finding.STALE_SAMPLE | Finding.MISSED_PERIOD
_MISSED_BITS = int(_MISSED)
_MISSED_NAMES = frozenset(str(one.name).lower() for one in _MISSED)
_OTHER_MISSION = "Give the mission or the build that flew it."


class _Period(NamedTuple):
    now_us: int
    taken_us: int
    missed: bool
    armed: bool
    states: Sequence[Any]
    speeds: Sequence[Any]
    powered: Sequence[int]
    actuators: Sequence[Any]  # none if the board did not answer


class BoardFile:
    def __init__(self, path: Path) -> None:
        self.path, self.simulated = path, False
        self._notes: list[str] = []

    def record(self, plant: Plant) -> Record:
        states, wheels, actuators = _widths(plant)
        periods = self._of_recording() if is_recording(self.path) else self._of_log()
        table = self._table(periods, states, wheels, actuators)
        head, sensed, speeds, powered, sent = np.hsplit(
            table, np.cumsum([4, states, wheels, wheels])
        )
        now_s, taken_s = head[:, 0] / 1e6, head[:, 1] / 1e6
        finite = np.isfinite(sensed).all(axis=1) & np.isfinite(speeds).all(axis=1)
        if plant.craft:  # a board takes such an attitude for none
            finite &= np.abs(length(np.nan_to_num(sensed[:, :4])) - 1) < MOST_LENGTH_ERROR
        age_s = now_s - taken_s
        fresh = finite & (age_s >= 0) & np.append(True, taken_s[1:] != taken_s[:-1])
        fresh &= age_s < plant.latency_s + plant.period_s
        if fresh.sum() < 3:
            raise InputError(self.path, "has fewer than three usable samples", "Give a longer one.")
        # A period with no sample still has a command, which acts when a sample's would have.
        time_s = np.where(fresh, taken_s, now_s - np.median(age_s[fresh]))
        time_s, restarts = self._unwound(time_s, plant.period_s)
        missed = (head[:, 2] > 0) | ~finite
        ticks = Ticks(time_s, missed, powered == 0, np.where(fresh, age_s, 0), speeds)
        joined = np.diff(restarts[fresh]) == 0
        if plant.craft:
            channels = _of_spacecraft(plant, sensed[fresh], speeds[fresh])
            commands = Channel.of_float32(sent / 1e3)
        else:
            own = states - plant.setpoints
            channels = {"states": Channel.of_float32(sensed[fresh, :own])}
            joined &= _holding(sensed[fresh, own:], head[fresh, 3] > 0)
            commands = _applied(plant, sent, speeds)
        known = np.asarray(np.isfinite(commands.values).all(axis=1))
        given = Commands(time_s[known], commands[known], plant.period_s) if known.any() else None
        return Record(
            time_s[fresh],
            joined,
            channels,
            given,
            ticks,
            simulated=self.simulated,
            notes=self._notes,
        )

    def _table(self, periods: Iterator[_Period], states: int, wheels: int, actuators: int) -> Array:
        """A row for each period, with NaN for what it lacks."""
        numbers, width = array("d"), 4 + states + 2 * wheels + actuators
        no_sample, no_answer = [np.nan] * (states + 2 * wheels), [np.nan] * actuators
        fitting, other = 0, None
        for one in periods:
            # Channels for the user's own classifiers may follow the states.
            fits = len(one.states) >= states and len(one.speeds) == len(one.powered) == wheels
            fitting += fits
            other = one if not fits and one.states else other
            sample = (*one.states[:states], *one.speeds, *one.powered) if fits else no_sample
            if len(one.actuators) not in (0, actuators):
                problem = f"has {len(one.actuators)} actuators, and the mission has {actuators}"
                raise InputError(self.path, problem, _OTHER_MISSION)
            row = [*one[:4], *sample, *(one.actuators or no_answer)]
            try:
                numbers.fromlist(row)
            except (TypeError, OverflowError):
                numbers.fromlist(self._spelt(row, len(numbers) // width))
        if other and not fitting:
            problem = (
                f"has {len(other.states)} states and {len(other.speeds)} wheels, and the mission "
                f"has {states} and {wheels}"
            )
            raise InputError(self.path, problem, _OTHER_MISSION)
        table = np.frombuffer(numbers).reshape(-1, width)
        return np.where(np.abs(table) < 1e30, table, np.nan)

    def _spelt(self, row: list[Any], period: int) -> list[float]:
        """A log has text for numbers that are not finite."""
        try:
            return [float(one) for one in row]
        except (TypeError, ValueError, OverflowError) as error:
            place = f"period {period}"
            raise InputError(
                self.path, "has a value that is no number", LOG_REMEDY, place
            ) from error

    def _unwound(self, time_s: Array, period_s: float) -> tuple[Array, Array]:
        """Times that go on where the clock went back, and how often it has done so by each."""
        steps = np.diff(time_s, prepend=-np.inf)
        back = steps <= 0
        if back.any():
            self._notes.append(
                f"The clock goes back {back.sum()} times. Each stretch is audited by itself, and "
                "its times here follow on from the last one's."
            )
        return time_s + np.cumsum(np.where(back, 10 * period_s - steps, 0)), np.cumsum(back * 1.0)

    def _of_recording(self) -> Iterator[_Period]:
        unanswered, lost = None, 0
        for entry in read_recording(self.path):
            if not (isinstance(entry, Exchange) and isinstance(entry.request.message, link.Tick)):
                lost += isinstance(entry, Lost)
                continue
            tick, reply = entry.request.message, entry.reply and entry.reply.message
            if unanswered and unanswered.now_us != tick.now_us:
                yield unanswered
            sample = tick.states, tick.wheel_speeds, tick.wheels_powered
            if isinstance(reply, link.Report):
                unanswered, missed = None, bool(reply.findings & _MISSED_BITS)
                armed = bool(reply.armed)
                yield _Period(tick.now_us, tick.taken_us, missed, armed, *sample, reply.actuators)
            else:  # the ground may yet repeat it
                unanswered = _Period(tick.now_us, tick.taken_us, False, False, *sample, ())
        if unanswered:
            yield unanswered
        if lost:
            self._notes.append(f"The recording lacks entries in {lost} places.")

    def _of_log(self) -> Iterator[_Period]:
        with closing(log_records(self.path)) as records:
            try:
                heading = next(records, (0, {}))[1]
            except InputError:
                heading = {}
            if heading.get("format") not in _LOG_FORMATS or "bundle_sha256" not in heading:
                remedy = f"{LOG_REMEDY} Give tables with --attitude or --states."
                raise InputError(self.path, "is neither a bench's log nor a recording", remedy)
            self.simulated = True
            for line, row in records:
                if "result" not in row:
                    yield self._logged(line, row)

    def _logged(self, line: int, row: dict[str, Any]) -> _Period:
        try:
            missed = not _MISSED_NAMES.isdisjoint(row.get("findings", ()))
            lists = row["sensed"], row["speeds"], row["powered"], row.get("actuators", [])
            if not all(type(one) is list for one in lists):
                raise TypeError
            return _Period(
                int(row["now_us"]), int(row["taken_us"]), missed, bool(row.get("armed")), *lists
            )
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            problem = f"{error} is missing" if isinstance(error, KeyError) else "has a wrong value"
            raise InputError(self.path, problem, LOG_REMEDY, f"line {line}") from error


def _widths(plant: Plant) -> tuple[int, int, int]:
    """Of a Tick's states and wheels, and of a Report's actuators."""
    if craft := plant.craft:
        return 11 + 3 * len(craft.directions), len(craft.names), len(craft.names)
    states = sum(len(loop.states) for loop in plant.loops) + plant.setpoints
    if not plant.staged:
        return states, 0, sum(len(loop.commands) for loop in plant.loops)
    mission = plant.whole_mission
    return states, len(mission.wheels), len(mission.actuators.signals)


def _of_spacecraft(plant: Plant, sensed: Array, speeds: Array) -> dict[str, Channel]:
    parts = {"attitude": sensed[:, :4], "rates": sensed[:, 4:7], "speeds": speeds}
    for n, name in enumerate(plant.craft.directions if plant.craft else ()):
        parts[f"direction {name}"] = sensed[:, 11 + 3 * n : 14 + 3 * n]
    return {name: Channel.of_float32(values) for name, values in parts.items()}


def _holding(setpoints: Array, armed: Flags) -> Flags:
    """For each interval. A loop's model is not meant for the way to a new set-point."""
    changed = np.append(False, (setpoints[1:] != setpoints[:-1]).any(axis=1))
    rows = np.arange(len(armed))
    since = [np.maximum.accumulate(np.where(one, rows, -1)) for one in (changed, armed & ~changed)]
    return np.asarray((since[0] <= since[1])[:-1] & ~changed[1:])


def _applied(plant: Plant, sent: Array, speeds: Array) -> Channel:
    """The loops' commands, as far as the actuators' signals and the tachometers tell them."""
    if not plant.staged:
        return Channel.of_float32(sent)
    mission = plant.whole_mission
    inputs = np.hstack((sent, speeds))
    commands = Channel.of_float32(evaluate_ideal(mission.applied, inputs))
    rounding = commands.rounding
    errors = mission.tachometer.fault_rad_s if mission.tachometer else ()
    for n, error in enumerate(errors, sent.shape[1]):
        moved = inputs + float(error) * np.eye(inputs.shape[1])[n]
        rounding = rounding + np.abs(evaluate_ideal(mission.applied, moved) - commands.values)
    return Channel(commands.values, rounding)
