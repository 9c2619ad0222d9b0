"""Audits a described spacecraft: its sensors first, then its wheels, and then the whole body.

Each step needs more of the model than the one before. So a misfit is blamed on the first that
shows it, and later steps allow for what was found.
"""

from dataclasses import replace

import numpy as np

from safehold_offline.audit import direct, inertia, latency
from safehold_offline.audit.craft import (
    ALIGNMENT,
    ATTITUDE,
    BUDGET,
    DEGREES,
    INERTIA,
    OUTSIDE,
    RATE,
    SCALES,
    SPEED,
    TORQUE,
    Craft,
)
from safehold_offline.audit.findings import Assumption, Findings, InertiaFit, Span
from safehold_offline.audit.kinematics import Kinematics
from safehold_offline.audit.momentum import Momentum
from safehold_offline.audit.record import Array, Flags, Record, length, running
from safehold_offline.audit.signatures import gyro_is_sound, misreading_sensor
from safehold_offline.audit.wheels import NO_TORQUES, Wheels
from safehold_offline.audit.windows import NEARLY, Balance, merged, unrefuted
from safehold_runtime.verdict import Word

_ORDER = (INERTIA, OUTSIDE, ATTITUDE, RATE, TORQUE, SPEED, ALIGNMENT, latency.LATENCY)
_MOST_TILT = 0.5  # rad. A fit that needs more is explaining something else


def audit_spacecraft(craft: Craft, latency_s: float, record: Record) -> Findings:
    return _Audit(craft, record).run(latency_s)


class _Audit:
    def __init__(self, craft: Craft, record: Record) -> None:
        self._craft, self._record, self._found = craft, record, Findings()
        self._stated = craft.bounds
        self._bounds = dict(craft.bounds)  # widened where the record refutes one
        self._results: dict[str, Assumption] = {}
        self._kinematics = Kinematics(craft, record)
        self._joined = record.joined  # less the intervals in which the attitude is of no use
        self._frozen = np.zeros(len(record.joined), bool)
        self._gyro_only = False

    def run(self, latency_s: float) -> Findings:
        record, results, found = self._record, self._results, self._found
        turning = self._sensors()
        exchanges = inertia.Exchanges.of(self._kinematics, record.joined, self._stated[RATE])
        momentum = self._momentum(self._craft)
        if exchanges:
            momentum = self._with_true_signs(exchanges, momentum)
        if record.commands:
            # Where the whole sample froze, the wheels are not to blame.
            still = self._frozen & _near_repeats(record.channels["speeds"].values)
            live = replace(record, joined=record.joined & ~still)
            wheels = Wheels(self._craft, live, record.commands, self._bounds)
            results |= wheels.audit(latency_s, found)
        else:
            period_s, assumed = self._craft.period_s, self._stated[TORQUE] * SCALES[TORQUE]
            timing = latency.judge_latency(record, latency_s, period_s, None, NO_TORQUES)
            results[latency.LATENCY] = timing
            results[TORQUE] = Assumption(TORQUE, assumed, None, Word.UNKNOWN, NO_TORQUES)
        whole = self._body(momentum, exchanges)
        for name in (ATTITUDE, RATE, SPEED, OUTSIDE, ALIGNMENT):
            if name not in results or (name == SPEED and results[name].seen is None):
                shown = turning if name in (ATTITUDE, RATE) else whole
                bounds = self._bounds | {name: self._stated[name]}
                results[name] = unrefuted(name, [shown], bounds, self._stated[name], SCALES[name])
        if results[RATE].verdict is Word.PASSED:
            results[RATE] = replace(results[RATE], detail=self._hidden_jitter(whole))
        found.assumptions += [results[name] for name in _ORDER]
        self._limits(momentum)
        return found

    def _hidden_jitter(self, whole: Balance) -> str:
        """The attitude shows a gyro's bias. Noise averages out there, but moves the momentum."""
        stated, hidden = self._stated[RATE], whole.sharpest(RATE, self._bounds)[0]
        if hidden <= stated / 2:
            return ""
        return f"This is for a bias. Noise of up to {(stated + hidden) * DEGREES:.3g} could hide."

    def _fail(self, name: str, seen: float, times: tuple[Span, ...], detail: str = "") -> None:
        scale, earlier = SCALES[name], self._results.get(name)
        if earlier and earlier.verdict is Word.FAILED:
            seen, times = max(seen, (earlier.seen or 0) / scale), merged(earlier.times + times)
            detail = " ".join(dict.fromkeys((earlier.detail, detail))).strip()
        figures = self._stated[name] * scale, seen * scale
        self._results[name] = Assumption(name, *figures, Word.FAILED, detail, times)

    def _blame(
        self, name: str, balance: Balance, detail: str = "", also: tuple[Span, ...] = ()
    ) -> None:
        seen = balance.least(name, self._bounds)
        self._fail(name, seen, merged(balance.times(balance.broken(self._bounds)) + also), detail)
        self._bounds[name] = 2 * seen  # the truth may be well above the least that explains

    def _sensors(self) -> Balance:
        kinematics, bounds = self._kinematics, self._bounds
        balance = kinematics.balance(self._joined)
        self._found.traces.append(balance.trace("Attitude against the integrated rate", bounds))
        if not balance.broken(bounds).any():
            return balance
        frozen = kinematics.frozen()
        still = _spanning(balance, ~frozen) == 0
        if (stuck := still & balance.broken(bounds)).any():
            seen = balance.only(still).least(ATTITUDE, bounds)
            self._fail(ATTITUDE, seen, balance.times(stuck), "The reading froze.")
            self._joined = self._joined & ~frozen
            self._frozen = frozen | np.roll(frozen, 1)  # and the interval in which it thaws
        jumped, self._found.jumps = kinematics.jumps(balance, bounds)
        if jumps := self._found.jumps:
            seen = balance.only((balance.lags == 1) & jumped[balance.first]).least(ATTITUDE, bounds)
            times = merged((one.from_s, one.until_s) for one in jumps)
            self._fail(ATTITUDE, seen, times, "It jumps, as at a change of frame or a wrong time.")
            self._joined = self._joined & ~jumped
        if ATTITUDE in self._results:
            balance = kinematics.balance(self._joined)
        if (broken := balance.broken(bounds)).any():
            onset = balance.times(broken)[0]
            if balance.stretch(ATTITUDE, bounds) < balance.stretch(RATE, bounds):
                self._blame(ATTITUDE, balance)
            elif gyro_is_sound(kinematics, onset):
                self._blame(ATTITUDE, balance, "It drifts, while the momentum bears the gyro out.")
                self._gyro_only = True
            else:
                self._blame(RATE, balance, "A gyro's bias, unless the attitude drifts as steadily.")
        return balance

    def _momentum(self, craft: Craft) -> Momentum:
        kinematics = self._kinematics
        frames = kinematics.integrated if self._gyro_only else kinematics.measured
        return Momentum(craft, self._record, frames.as_matrix(), kinematics.rounding, self._joined)

    def _with_true_signs(self, exchanges: inertia.Exchanges, momentum: Momentum) -> Momentum:
        craft, signs = self._craft, exchanges.signs()
        if (signs > 0).all() or not (balance := momentum.balance()).broken(self._bounds).any():
            return momentum
        names = ", ".join(name for name, sign in zip(craft.names, signs, strict=True) if sign < 0)
        detail = (
            f"The fitted inertia is negative, because the speeds of {names} count against the "
            "body's axes as the mission gives them. Change the sign of each such wheel's axis. "
            "The other figures here take that as done."
        )
        self._fail(ALIGNMENT, np.pi, balance.times(balance.broken(self._bounds)), detail)
        self._craft = replace(craft, axes=craft.axes * signs[:, None])
        return replace(momentum, craft=self._craft)

    def _body(self, momentum: Momentum, exchanges: inertia.Exchanges | None) -> Balance:
        bounds, found = self._bounds, self._found
        balance = momentum.balance()
        found.traces.append(balance.trace("Momentum of body and wheels", bounds))
        if sensor := misreading_sensor(momentum, balance, bounds, self._results.get(SPEED)):
            self._blame(sensor, balance.only(balance.lags == 1), "The momentum shows it.")
        if exchanges is None:
            detail = "The body's rate changes too little."
            self._results[INERTIA] = Assumption(
                INERTIA, bounds[INERTIA], None, Word.UNKNOWN, detail
            )
        else:
            momentum, balance = self._hardware(momentum, balance, exchanges)
        if balance.broken(bounds).any():
            self._blame(OUTSIDE, balance, also=momentum.push(balance, bounds))
        return balance

    def _hardware(
        self, momentum: Momentum, balance: Balance, shown: inertia.Exchanges
    ) -> tuple[Momentum, Balance]:
        """Judges the inertia and the axes. Returns the momentum by their best known values."""
        craft, bounds, assumed = self._craft, self._bounds, self._stated[INERTIA]
        broken = balance.broken(bounds)
        fit, fitted = shown.fit(craft)
        if broken.any() and (tilted := self._tilted(momentum, balance, shown, fitted)):
            fit, fitted = tilted
        self._found.inertia = fit
        least, likeliest, most = inertia.departure(fit, craft.inertia)
        doubt, refit = inertia.doubt(fit, craft.inertia), None
        better = replace(momentum, craft=fitted)
        if np.linalg.eigvalsh(fit.kg_m2).min() > 0:
            refit = better.balance()
        if refit and least > assumed and _mends(balance, refit, bounds):
            self._fail(INERTIA, least, balance.times(broken & ~refit.broken(bounds)))
            momentum, balance = better, refit
        elif refit and assumed < likeliest < 0.5 and _cures(balance, refit, bounds):
            # Turns about one axis leave most of the fit in doubt, but not what they need of it.
            self._fail(
                INERTIA, min(likeliest, balance.least(INERTIA, bounds)), balance.times(broken)
            )
            momentum, balance = better, refit
        elif least <= assumed and likeliest <= NEARLY * assumed and most <= 2 * assumed:
            self._results[INERTIA] = Assumption(INERTIA, assumed, least, Word.PASSED)
        else:
            detail = f"The fit leaves it anywhere from {least:.2g} to {most:.2g}."
            if least > assumed:
                detail = f"The fit needs {least:.2g}, but a torque that varies could mislead it."
            seen = min(least, assumed)
            self._results[INERTIA] = Assumption(
                INERTIA, assumed, seen, Word.UNKNOWN, detail, suspect=least > NEARLY * assumed
            )
        # A sharp fit leaves less room for a torque to hide in than the mission's bound does.
        sharp = 2 * doubt + 0.01
        if refit and (ALIGNMENT in self._results or sharp < assumed):
            trusted = self._results[INERTIA].verdict is not Word.UNKNOWN
            if trusted and sharp < assumed:
                bounds[INERTIA] = sharp
            if trusted or fitted.axes is not craft.axes:
                return better, refit
        return momentum, balance

    def _tilted(
        self, momentum: Momentum, balance: Balance, shown: inertia.Exchanges, upright: Craft
    ) -> tuple[InertiaFit, Craft] | None:
        """The fit with other axes, if they explain what no inertia does."""
        bounds = self._bounds
        fit, fitted = shown.fit(self._craft, tilts=True)
        tilts = length(fitted.axes - self._craft.axes)
        beyond = tilts > 2 * self._craft.wheel_bounds[ALIGNMENT]
        if not beyond.any() or tilts.max() > _MOST_TILT:
            return None
        if min(np.linalg.eigvalsh(one.inertia).min() for one in (fitted, upright)) <= 0:
            return None
        suspects, after = balance.only(balance.broken(bounds)), replace(momentum, craft=fitted)
        if after.balance(suspects).broken(bounds).any():
            return None
        before = replace(momentum, craft=upright).balance(suspects)
        if not (broken := before.broken(bounds)).any() or after.balance().broken(bounds).any():
            return None
        name = self._craft.names[tilts.argmax()]
        detail = f"Wheel {name} fits best about {tilts.max() * DEGREES:.2g}° from its axis."
        seen = min(float(tilts.max()), before.only(broken).least(ALIGNMENT, bounds))
        self._fail(ALIGNMENT, seen, before.times(broken), detail)
        return fit, fitted

    def _limits(self, momentum: Momentum) -> None:
        craft, record, bounds = self._craft, self._record, self._bounds
        speeds, rates = record.channels["speeds"], record.channels["rates"].values
        errors = bounds[SPEED] * craft.shares(SPEED)
        slowest = np.abs(speeds.values) - speeds.rounding - errors
        unsure = bounds[RATE] + self._stated[INERTIA] * length(rates)
        unsure = (
            unsure * np.linalg.norm(craft.inertia, 2) + momentum.rounding + errors @ craft.spins
        )
        least = (
            length(momentum.total) - unsure - np.abs(momentum.spins).sum(axis=1) * bounds[ALIGNMENT]
        )
        seen = max(0.0, float(least.max())) * 1e3
        if craft.budget:
            budget = direct.within(
                BUDGET, craft.budget * 1e3, seen, record.time_s, least > craft.budget
            )
        else:
            detail = "The mission states none. Give its build, for the one that certify chose."
            budget = Assumption(BUDGET, None, seen, Word.UNKNOWN, detail)
        top = direct.wheel_speeds(
            "max_speed_rad_s", craft.names, craft.max_speeds, record.time_s, slowest
        )
        if top.verdict is Word.PASSED and direct.may_overspeed(craft, record):
            detail = "A wheel could have passed it between two samples."
            top = replace(top, verdict=Word.UNKNOWN, detail=detail)
        self._found.assumptions += [
            budget,
            top,
            *direct.directions(craft, record),
            *direct.of_board(record, craft.names),
        ]


def _near_repeats(values: Array) -> Flags:
    """Intervals in which, or just before which, no value changes."""
    same = ~np.diff(values, axis=0).any(axis=1)
    return np.asarray(same | np.roll(same, 1))


def _spanning(balance: Balance, flags: Flags) -> Array:
    """How many of these intervals each window holds."""
    counts = running(flags.astype(float))
    return np.asarray(counts[balance.last] - counts[balance.first])


def _cures(before: Balance, after: Balance, bounds: dict[str, float]) -> bool:
    """Whether it removes all of a misfit for which a torque would have to be far beyond its own."""
    return before.stretch(OUTSIDE, bounds) > 5 and not after.broken(bounds).any()


def _mends(before: Balance, after: Balance, bounds: dict[str, float]) -> bool:
    """Whether it removes most of the excess, in windows too short for a torque to count."""
    excess = [np.maximum(0, one.misfit - one.allowed(bounds)) for one in (before, after)]
    if not excess[0].any():
        return False
    short = before.lags <= 4 * before.lags[excess[0] > 0].min()
    return bool(excess[1][short].sum() < 0.25 * excess[0][short].sum())
