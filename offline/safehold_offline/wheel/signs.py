"""Torques and speeds that were recorded with no sign, or with the other convention for it."""

import numpy as np

from safehold_offline.model.obligation import Flags, Reals
from safehold_offline.wheel.telemetry.channels import NoTorqueError

_SLOW = 0.05  # of the top speed; slower samples may have either sign
_NEARLY_ALL = 0.9
_LEAST_ROWS = 3
_MOST_SAMPLES = 1 << 16
_BLOCK = 8  # samples, over which the speed's noise evens out
_EXPORT = "Export the torque with its sign, which is that of the speed when the motor drives."


def signed_friction(name: str, speed: Reals, torque: Reals) -> tuple[Reals, Reals, list[str]]:
    """Speed and friction with one sign, as friction always opposes motion, and a note on it."""
    every = 1 + len(speed) // _MOST_SAMPLES
    w, f = speed[::every], torque[::every]
    fast = _turning(w) & (f != 0)
    w, f = w[fast], f[fast]
    forward, least = w > 0, max(_LEAST_ROWS, len(w) / 200)
    if min(forward.sum(), (~forward).sum()) >= least:
        sign = np.sign(np.median(f))
        if min(np.mean(sign * f[one] > 0) for one in (forward, ~forward)) > _NEARLY_ALL:
            _require_alike(name, w, sign * f)
            note = "the torque was recorded with no sign, and is given that of the speed"
            return speed, sign * torque * np.sign(speed), [note]
    elif min((f > 0).sum(), (f < 0).sum()) >= least and _reverses_at_rest(speed, torque):
        note = "the speed was recorded with no sign, and is given that of the friction"
        return np.abs(speed) * np.sign(torque), torque, [note]
    if np.count_nonzero(speed * torque < 0) > 4 * np.count_nonzero(speed * torque > 0):
        note = "friction was recorded with the opposite sign to speed, and is negated"
        return speed, -torque, [note]
    return speed, torque, []


def _turning(speed: Reals, share: float = _SLOW) -> Flags:
    size = np.abs(speed)
    present = size[np.isfinite(size)]
    return size > share * np.quantile(present, 0.99) if len(present) else np.isfinite(size)


def _require_alike(name: str, speed: Reals, size: Reals) -> None:
    """A magnitude is much the same in both directions. A torque with a large offset is not."""
    ways = [(np.abs(speed[one]), size[one]) for one in (speed > 0, speed < 0)]
    (narrow, its), (wide, other) = sorted(ways, key=lambda way: way[0].max())
    order = np.argsort(wide)
    level, mirrored = np.median(its), np.median(np.interp(narrow, wide[order], other[order]))
    if max(level, mirrored) > 1.6 * min(level, mirrored):
        raise NoTorqueError(
            name,
            f"the torque keeps its sign when the wheel reverses, and is {level:.3g} mNm one way "
            f"and {mirrored:.3g} mNm the other: it has an offset, or no sign",
            "Export it with its sign, and less what it reads at rest.",
        )


def _reverses_at_rest(speed: Reals, torque: Reals) -> bool:
    """Whether friction keeps its sign through each spell of turning, but not through all."""
    fast = _turning(speed, 3 * _SLOW)
    spell = np.cumsum(~fast)[fast]
    counts, sums = np.bincount(spell), np.bincount(spell, np.sign(torque[fast]))
    lasting = sums[counts >= _BLOCK]
    both_ways = (lasting > 0).any() and (lasting < 0).any()
    return bool(both_ways and np.abs(sums).sum() > 0.98 * counts.sum())


def require_signed_motor(
    name: str, noun: str, time_s: Reals, speed: Reals, motor_mNm: Reals, inertia: float
) -> None:
    """Raises if the motor's torque cannot have moved the wheel as it did, for want of a sign.

    It is not mended as friction is, since a motor brakes as well as drives.
    """
    whole = len(speed) // _BLOCK * _BLOCK
    every = 1 + whole // _BLOCK // _MOST_SAMPLES
    t, w, m = (one[:whole].reshape(-1, _BLOCK)[::every] for one in (time_s, speed, motor_mNm))
    span = t[:, -1] - t[:, 0]
    sound = _turning(w).all(axis=1) & (np.ptp(np.sign(w), axis=1) == 0)
    if sound.sum() < _BLOCK:
        return
    sound &= span < 1.5 * np.median(span)
    t, w, m = t[sound], w[sound], m[sound] * np.sign(w[sound])
    # From here on, a torque is positive if it speeds the wheel up.
    size, torque = np.abs(w), m.mean(axis=1)
    taken = 1000 * inertia * (size[:, -1] - size[:, 0]) / span[sound]
    least = max(_LEAST_ROWS, len(torque) / 100)
    braking = (m < 0).all(axis=1)
    unslowed = braking & (taken > 0.2 * torque)
    if unslowed.sum() >= max(least, braking.sum() / 4):
        one_sign = max(np.mean(motor_mNm >= 0), np.mean(motor_mNm <= 0)) > 0.99
        cause = "has no sign" if one_sign and np.ptp(np.sign(w)) else "has the wrong sign"
        problem = f"the {noun} {cause}: it opposes the speed where the wheel does not slow"
        raise NoTorqueError(name, problem, _EXPORT)
    if np.mean(m >= 0) > 0.99 and _brakes_as_it_drives(size.mean(axis=1), torque, taken, least):
        problem = f"the {noun} has no sign: it is as large where the wheel brakes as braking takes"
        raise NoTorqueError(name, problem, _EXPORT)


def _brakes_as_it_drives(speed: Reals, torque: Reals, taken: Reals, least: float) -> bool:
    """Whether the torque mirrors what braking took, which it does not if a bearing seizes."""
    driven = taken >= min(0, np.median(taken))
    if driven.sum() < _LEAST_ROWS or not np.isfinite(torque - taken).all():
        return False
    terms = np.column_stack((np.ones(len(speed)), speed))
    friction = terms @ np.linalg.lstsq(terms[driven], (torque - taken)[driven])[0]
    needed = taken + friction
    scatter = np.median(np.abs(torque - needed)[driven])
    braked = (needed < -0.1 * friction - 5 * scatter) & (friction > 0)
    if braked.sum() < least:
        return False
    return bool(np.median(np.abs(torque / needed + 1)[braked]) < 0.25)
