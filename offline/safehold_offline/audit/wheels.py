"""Each wheel's change of momentum against its motor's commands. The body's inertia has no part."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import maximum_filter1d

from safehold_offline.audit import latency
from safehold_offline.audit.craft import ALIGNMENT, RATE, SCALES, SPEED, TORQUE, Craft
from safehold_offline.audit.findings import Assumption, Findings, Span
from safehold_offline.audit.record import Array, Commands, Flags, Indices, Record, length, running
from safehold_offline.audit.windows import Balance, merged, spans_of, unrefuted, windows
from safehold_runtime.verdict import Word

NO_TORQUES = "This needs the motors' commands, for every period."


class Wheels:
    """`bounds` has what the kinematics showed, and gets what the tachometers need."""

    def __init__(
        self, craft: Craft, record: Record, commands: Commands, bounds: dict[str, float]
    ) -> None:
        self._craft, self._record, self._commands, self._bounds = craft, record, commands, bounds
        speeds, rates = record.channels["speeds"], record.channels["rates"]
        self._start, self._end = record.time_s[:-1], record.time_s[1:]
        spin = craft.spins * (speeds.values + rates.values @ craft.axes.T)
        dragged = craft.viscous * (speeds.values[:-1] + speeds.values[1:]) / 2
        self._moved = np.diff(spin, axis=0) + dragged * record.steps_s[:, None]
        tilt = craft.wheel_bounds[ALIGNMENT] * length(rates.values)[:, None]
        self._ends = craft.spins * (speeds.rounding + length(rates.rounding)[:, None] + tilt)
        self._ends += 2 * record.clock_s * craft.max_torques  # a sample's stamp, and a command's
        self._powered = np.ones(self._moved.shape, bool)
        if ticks := record.ticks:
            off = maximum_filter1d(ticks.unpowered, 3, axis=0)
            rows = np.searchsorted(ticks.time_s, self._start).clip(max=len(off) - 1)
            self._powered = ~off[rows]

    def _effect(self, rows: Indices, latency_s: float) -> Array:
        return self._commands.impulse(self._start[rows], self._end[rows], latency_s)

    def audit(self, stated_s: float, found: Findings) -> dict[str, Assumption]:
        record, period_s = self._record, self._craft.period_s
        every = np.arange(len(self._moved))
        known = self._commands.known(self._start, self._end, stated_s, stated_s)
        self._known = known & record.joined
        reach = latency.MOST_PERIODS * period_s
        usable = self._commands.known(self._start, self._end, 0, reach) & record.joined
        usable &= self._powered.all(axis=1)
        delay = latency.fit_delay(record, usable, self._moved, self._effect, stated_s, period_s)
        due, extra = self._effect(every, stated_s), np.zeros(self._moved.shape)
        broken = self._excess(every, stated_s) > 1
        # A wheel feels its own motor alone, so the fit is not misled by feedback.
        if delay and latency.is_other(delay, stated_s, period_s):
            timing = latency.wrong_latency(stated_s, delay.latency_s, (delay.span,))
            other_s: float | None = delay.latency_s
        elif delay and (times := self._mended_by(delay, stated_s)):
            timing, other_s = (
                latency.wrong_latency(stated_s, delay.latency_s, times),
                delay.latency_s,
            )
        else:
            why_not = "The commands vary too little." if usable.any() else NO_TORQUES
            timing = latency.judge_latency(record, stated_s, period_s, delay, why_not)
            rows = np.flatnonzero(broken & usable)
            other_s = latency.delay_that_mends(rows, self._excess, stated_s, period_s)
        if other_s is not None:
            mended = broken & usable & (self._excess(every, other_s) <= 1)
            throughout = delay and delay.latency_s == other_s and delay.explained > 0.8
            if mended.any() and not (timing.times and (throughout or mended.sum() < 2)):
                times = merged(spans_of(self._end, mended), 10 * period_s)
                timing = latency.wrong_latency(stated_s, other_s, times)
            # From here on, either latency may have held, and the fit may have fallen short.
            extra = 2 * (self._effect(every, other_s) - due)
            self._known &= self._commands.known(self._start, self._end, other_s, other_s)
        judged = [self._judge(n, due[:, n], extra[:, n], found) for n in range(due.shape[1])]
        torques, speeds = zip(*judged, strict=True)
        results = {TORQUE: _worst(torques), SPEED: _worst(speeds)}
        for name, one in results.items():
            if one.verdict is Word.FAILED and timing.verdict is Word.UNKNOWN:
                results[name] = replace(one, detail=f"{one.detail} The latency is untested.")
        return results | {latency.LATENCY: timing}

    def _mended_by(self, delay: latency.Delay, stated_s: float) -> tuple[Span, ...]:
        """The times of a misfit that nearly vanishes at a latency which the fit only hints at."""
        if not latency.is_other(delay, stated_s, self._craft.period_s, latency.HINTED):
            return ()
        every, times = np.arange(len(self._moved)), list[Span]()
        known = self._known & self._commands.known(self._start, self._end, *[delay.latency_s] * 2)
        excess = dict.fromkeys((stated_s, delay.latency_s), 0.0)
        for latency_s in excess:
            for n, due in enumerate(self._effect(every, latency_s).T):
                balance, bounds = self._balance(n, known, due, 0 * due), self._stated(n)
                excess[latency_s] += np.maximum(0, balance.misfit - balance.allowed(bounds)).sum()
                times += balance.times(balance.broken(bounds)) if latency_s == stated_s else ()
        return merged(times) if excess[delay.latency_s] < 0.2 * excess[stated_s] else ()

    def _stated(self, wheel: int) -> dict[str, float]:
        own = {key: float(self._craft.wheel_bounds[key][wheel]) for key in (TORQUE, SPEED)}
        return own | {RATE: self._bounds[RATE]}

    def _excess(self, rows: Indices, latency_s: float) -> Array:
        """By interval, the most by which a wheel's misfit fills its allowance."""
        craft = self._craft
        allowed = self._ends[rows] + self._ends[rows + 1] + 1e-30
        allowed += 2 * craft.spins * (craft.wheel_bounds[SPEED] + self._bounds[RATE])
        allowed += np.outer(self._record.steps_s[rows], craft.wheel_bounds[TORQUE])
        allowed += self._commands.rounding(self._start[rows], self._end[rows], latency_s)
        misfit = np.abs(self._moved[rows] - self._effect(rows, latency_s))
        return np.asarray((misfit / allowed).max(axis=1, initial=0))

    def _balance(self, wheel: int, known: Flags, due: Array, extra: Array) -> Balance:
        craft, record = self._craft, self._record
        first, last = windows(known & self._powered[:, wheel])
        misses = running(self._moved[:, wheel] - due)
        lasting_s = record.time_s[last] - record.time_s[first]
        rounding = self._commands.rounding(self._start, self._end, 0)[:, wheel]
        # The speed's path between the samples matters only to the viscous friction.
        steps = maximum_filter1d(np.abs(due), 3) / craft.spins[wheel]
        steady = running(rounding + craft.viscous[wheel] * steps * record.steps_s / 2)
        ends = self._ends[:, wheel] + 1e-12 * craft.spins[wheel]
        if extra.any():
            ends = ends + maximum_filter1d(np.abs(running(extra)), 3)
        at_ends = np.full(len(first), 2 * craft.spins[wheel])
        weights = {
            TORQUE: lasting_s,
            RATE: at_ends,
            SPEED: at_ends + craft.viscous[wheel] * lasting_s,
        }
        slack = ends[first] + ends[last] + steady[last] - steady[first]
        return Balance(
            record.time_s, first, last, np.abs(misses[last] - misses[first]), slack, weights
        )

    def _judge(
        self, wheel: int, due: Array, extra: Array, found: Findings
    ) -> tuple[Assumption, Assumption]:
        balance, name = self._balance(wheel, self._known, due, extra), self._craft.names[wheel]
        bounds, results = self._stated(wheel), {}
        stated = {key: bounds[key] for key in (TORQUE, SPEED)}
        if len(balance.first):
            found.traces.append(balance.trace("Wheels against their commands", bounds))
        if (broken := balance.broken(bounds)).any():
            # A tachometer's error does not add up over time, and a torque's does.
            brief = balance.only(balance.lags <= 2).least(SPEED, bounds)
            bounded = balance.least(SPEED, bounds) < 2 * brief
            key = SPEED if bounded and self._misreads(wheel, due, balance.only(broken)) else TORQUE
            seen, scale = balance.least(key, bounds), SCALES[key]
            detail = f"Wheel {name}."
            if self._moved[self._known, wheel] @ due[self._known] < -0.5 * due @ due:
                detail = f"Wheel {name} slows when its torque is positive: one has the wrong sign."
            times = balance.times(broken)
            results[key] = Assumption(
                key, stated[key] * scale, seen * scale, Word.FAILED, detail, times
            )
            bounds[key] = 2 * seen
            if key == SPEED:
                self._bounds[SPEED] = max(self._bounds[SPEED], 2 * seen / self._share(wheel))
        for key in stated.keys() - results.keys():
            results[key] = unrefuted(key, [balance], bounds, stated[key], SCALES[key])
            if not len(balance.first):
                results[key] = replace(results[key], detail=NO_TORQUES)
        return results[TORQUE], results[SPEED]

    def _share(self, wheel: int) -> float:
        return float(self._craft.shares(SPEED)[wheel]) or 1.0

    def _misreads(self, wheel: int, due: Array, broken: Balance) -> bool:
        """Unlike a wheel that truly changed its speed, a wrong reading leaves the body alone."""
        craft, rows = self._craft, broken.first[broken.lags == broken.lags.min()]
        lag, channels = int(broken.lags.min()), self._record.channels
        misses, impulses = running(self._moved[:, wheel] - due), running(due)
        missed = misses[rows + lag] - misses[rows]
        body = channels["rates"].values[rows + lag] - channels["rates"].values[rows]
        others = np.arange(len(craft.names)) != wheel
        spins = (
            channels["speeds"].values[rows + lag] - channels["speeds"].values[rows]
        ) * craft.spins
        axis = craft.axes[wheel]
        reaction = -(body @ craft.inertia + spins[:, others] @ craft.axes[others]) @ axis
        unordered = reaction - (impulses[rows + lag] - impulses[rows])
        return bool(unordered @ missed < 0.5 * missed @ missed)


def _worst(each: tuple[Assumption, ...]) -> Assumption:
    """One line for all the wheels."""
    rank = {Word.FAILED: 2, Word.UNKNOWN: 1, Word.PASSED: 0}
    worst = max(each, key=lambda x: (rank[x.verdict], (x.seen or 0) - (x.assumed or 0)))
    if failed := [one for one in each if one.verdict is Word.FAILED]:
        times = merged(span for one in failed for span in one.times)
        return replace(worst, detail=" ".join(one.detail for one in failed), times=times)
    return worst
