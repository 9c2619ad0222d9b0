"""Streaming estimate of a wheel's friction: `f = dry * sign(w) + viscous * w`, where dry jumps.

The series is cut wherever two adjacent sliding means differ by more than noise explains. The
pieces share one viscous slope. A rise that a like fall soon undoes is a pulse; every other jump
is a step.

A few wrong speeds would decide that slope, so friction is their witness: a wheel that really
changes speed changes its friction too. A leap in speed that friction does not follow counts as
missing until the speed comes back. If it never does, either side of it may be the wrong one, and
the window can give no verdict.

The ground compiles these same functions, and gets the same bits. So every real number here is a
float32 (a bare literal would be compiled as a float64), selections are spelled as comparisons, and
the state holds only numbers and arrays of fixed size.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from safehold_runtime.functions import Floats

BINS = 20
MAX_SPAN = 32  # samples in one sliding mean
GLITCH_RUN = 3  # this many samples in a row, if friction bears them out, are a real change
OPEN_RISES = 4  # rises that can wait for their fall at one time

_ZERO, _HALF, _ONE, _TWO = float32(0), float32(0.5), float32(1), float32(2)
_INFINITY = float32(np.inf)
_LAST_BIN = float32(BINS - 1)
_JITTER_GAIN = float32(4)
_JITTER_WEIGHT = float32(1 / 32)
_STUCK_REPEATS = 8
_REPEAT_COST, _MOST_FLICKER = 4, 64
_APPEAL, _LEAST_PROBATION = 8, 32  # samples
_FIT_DEVIATIONS, _FIT_SHARE = float32(3), float32(0.25)
_WITNESS_TRUST = float32(1024)
_NOISE_CLIP = float32(9)
_NOISE_FIRST_COUNT, _NOISE_LAST_COUNT = float32(16), float32(256)


class Settings(NamedTuple):
    """All that depends on the wheel. Bundles store the values in this order."""

    period_s: float32
    window_samples: float32  # one verdict for this many periods
    span_samples: float32  # the length of each sliding mean
    # In squared standard deviations. A needless cut costs little, but a missed one bends the
    # slope, so it takes less to end a piece than to count as a jump.
    least_cut_score: float32
    least_jump_score: float32
    dead_band_rad_s: float32  # slower samples are skipped, for stiction
    speed_glitch_rad_s: float32  # a larger change, beyond the recent jitter, is suspect
    friction_glitch_mNm: float32
    noise_mNm: float32  # assumed at the start of a window
    noise_floor_mNm: float32
    viscous_mNm_s_rad: float32  # assumed until the speed has varied
    viscous_spread_mNm_s_rad: float32  # how wrong that may be
    pulse_samples: float32  # the longest pulse
    pulse_mismatch_mNm: float32  # a pulse's rise and fall differ by at most this,
    pulse_mismatch_share: float32  # plus this share of the rise
    bin_mNm: float32
    least_jumps: float32  # histograms are divided by at least this, so one jump is no pattern
    least_samples: float32  # from here on, the limits within which a verdict is given
    least_speed_range_rad_s: float32
    most_dry_error_mNm: float32
    most_viscous_error_mNm_s_rad: float32
    a1_mNm: float32  # from here on, the value at which each class begins
    a2_mNm: float32
    a3_mNm: float32
    b1_mNm_s_rad: float32
    b2_mNm_s_rad: float32
    b3_mNm_s_rad: float32


class Features(NamedTuple):
    """What one window showed."""

    samples: int  # those used: not missing, not glitches and outside the dead band
    glitches: int
    jumps: int  # pulses and steps
    leaps: int  # in speed, that friction did not follow and that were never undone
    speed_range_rad_s: float32  # of |w|
    noise_mNm: float32
    dry_mNm: float32
    dry_error_mNm: float32  # one standard deviation, from the slope's
    viscous_mNm_s_rad: float32
    viscous_error_mNm_s_rad: float32
    pulses: Floats  # histogram C
    steps: Floats  # histogram D


def _zeros(count: int, dtype: type = float32) -> Any:
    return field(default_factory=lambda: np.zeros(count, dtype))


@dataclass(slots=True, eq=False)
class Estimator:
    """One window's state, all zero at its start. Here x is |w|, and y is f * sign(w)."""

    time: int = 0  # periods so far
    used: int = 0
    # The glitch filter.
    glitches: int = 0
    leaps: int = 0
    anchor_speed: float32 = _ZERO  # of the last sample believed
    anchor_friction: float32 = _ZERO
    jitter: float32 = _ZERO
    rival_time: int = 0  # of the last sample weighed, believed or not
    rival_speed: float32 = _ZERO
    rival_samples: int = 0  # doubted in a row, with no leap among them
    doubted: int = 0  # since the anchor, up to GLITCH_RUN
    borne_out: int = 0  # doubted in a row that friction bears out, likewise
    leapt: bool = False  # since the anchor, with nothing to show that the wheel did
    # The test for a stuck tachometer.
    read_speed: float32 = _ZERO
    rising: bool = False
    repeats: int = 0
    flicker: int = 0  # changes of direction, less a cost for each repeat
    # The last sample used.
    last_time: int = 0
    last_speed: float32 = _ZERO
    last_x: float32 = _ZERO
    last_y: float32 = _ZERO
    unbroken: int = 0  # samples since a reversal or a long gap
    least_x: float32 = _ZERO
    most_x: float32 = _ZERO
    variance: float32 = _ZERO  # of the noise in y
    variance_count: float32 = _ZERO
    # Two spans of samples, and the newer span's sum less the older one's.
    ring_x: Floats = _zeros(2 * MAX_SPAN)  # noqa: RUF009
    ring_y: Floats = _zeros(2 * MAX_SPAN)  # noqa: RUF009
    ring_time: NDArray[np.int32] = _zeros(2 * MAX_SPAN, np.int32)  # noqa: RUF009
    change_x: float32 = _ZERO
    change_y: float32 = _ZERO
    # The best cut in sight. It is made when it reaches the ring's old end unbeaten.
    cut_score: float32 = _ZERO
    cut_due: int = 0
    cut_time: int = 0
    cut_size: float32 = _ZERO  # zero unless it counts as a jump
    cuts: int = 0
    last_cut_time: int = 0
    last_cut_size: float32 = _ZERO
    # Centred sums: raw float32 sums cancel on a long hold.
    piece_time: int = 0  # of its last sample
    piece_count: float32 = _ZERO
    piece_x: float32 = _ZERO
    piece_y: float32 = _ZERO
    piece_xx: float32 = _ZERO
    piece_xy: float32 = _ZERO
    closed_count: float32 = _ZERO
    closed_x: float32 = _ZERO
    closed_y: float32 = _ZERO
    closed_xx: float32 = _ZERO
    closed_xy: float32 = _ZERO
    # Rises that wait for a fall (size zero: a free place), and the counts by size.
    rise_size: Floats = _zeros(OPEN_RISES)  # noqa: RUF009
    rise_time: NDArray[np.int32] = _zeros(OPEN_RISES, np.int32)  # noqa: RUF009
    jumps: int = 0
    pulses: Floats = _zeros(BINS)  # noqa: RUF009
    steps: Floats = _zeros(BINS)  # noqa: RUF009


def push(settings: Settings, state: Estimator, speed: float32, friction: float32) -> None:
    """Take one period's sample. A value that is not finite means that there was none."""
    state.time += 1
    x = abs(speed)
    if not (x < _INFINITY and abs(friction) < _INFINITY) or _stuck(settings, state, speed):
        return
    if not _agrees(settings, state, speed, friction) or x <= settings.dead_band_rad_s:
        return
    y = friction if speed > _ZERO else -friction
    if state.used == 0:
        state.last_x = state.least_x = state.most_x = x
        state.last_y = y
        state.variance = settings.noise_mNm * settings.noise_mNm
        state.variance_count = _NOISE_FIRST_COUNT
    if x < state.least_x:
        state.least_x = x
    if x > state.most_x:
        state.most_x = x
    reverses = (speed > _ZERO) != (state.last_speed > _ZERO)
    if reverses or state.time - state.last_time > int(settings.pulse_samples):
        state.unbroken = 0
    state.unbroken += 1

    viscous, xx = _slope(settings, state, _ONE)
    _track_noise(settings, state, (y - state.last_y) - viscous * (x - state.last_x))
    state.last_time, state.last_speed, state.last_x, state.last_y = state.time, speed, x, y
    _slide(settings, state, x, y)
    _look_for_cut(settings, state, viscous, xx)


def finish(settings: Settings, state: Estimator) -> Features:
    """End the window. The state is spent."""
    end_window(settings, state)
    return features_of(settings, state)


def end_window(settings: Settings, state: Estimator) -> None:
    ring = 2 * int(settings.span_samples)
    # The end of the window hides how large a last jump is, and whether a late rise falls back.
    state.cut_size = _ZERO
    for number in range(state.used, state.used + ring):
        _retire(settings, state, number)
    _close_piece(state)
    _expire_rises(settings, state, state.time)


def features_of(settings: Settings, state: Estimator) -> Features:
    viscous, dry, error, dry_error = _ZERO, _ZERO, _INFINITY, _INFINITY
    if state.closed_xx > _ZERO:
        viscous = state.closed_xy / state.closed_xx
        dry = state.closed_y - viscous * state.closed_x
        error = np.sqrt(state.variance / state.closed_xx)
        dry_error = error * state.closed_x
    jumps = float32(state.jumps)
    divisor = jumps if jumps > settings.least_jumps else settings.least_jumps
    return Features(
        state.used,
        state.glitches,
        state.jumps,
        state.leaps,
        state.most_x - state.least_x,
        np.sqrt(state.variance),
        dry,
        dry_error,
        viscous,
        error,
        state.pulses / divisor,
        state.steps / divisor,
    )


def _slope(settings: Settings, state: Estimator, trust: float32) -> tuple[float32, float32]:
    """Viscous friction so far, and the sum of squares that it rests on.

    `trust` weighs the slope that the settings assume.
    """
    spread = settings.viscous_spread_mNm_s_rad
    prior = trust * state.variance / (spread * spread)
    xx = state.closed_xx + state.piece_xx + prior
    return (state.closed_xy + state.piece_xy + prior * settings.viscous_mNm_s_rad) / xx, xx


def _stuck(settings: Settings, state: Estimator, speed: float32) -> bool:
    """Whether a reading that used to flicker stands still. A coarse or exact one may well."""
    if speed != state.read_speed:
        rising = bool(speed > state.read_speed)
        if rising != state.rising and state.flicker < _MOST_FLICKER:
            state.flicker += 1
        state.read_speed, state.rising, state.repeats = speed, rising, 0
    elif state.repeats < _STUCK_REPEATS:
        state.repeats += 1
        # A long run is the fault itself, and must not teach that repeats are usual.
        if state.repeats <= GLITCH_RUN:
            state.flicker = state.flicker - _REPEAT_COST if state.flicker > _REPEAT_COST else 0
    stands_still = state.repeats == _STUCK_REPEATS and 2 * state.flicker > _MOST_FLICKER
    stuck = stands_still and abs(speed) > settings.dead_band_rad_s
    if stuck:
        state.glitches += 1
    return bool(stuck)


def _agrees(settings: Settings, state: Estimator, speed: float32, friction: float32) -> bool:
    """Whether a sample is near the last one believed. A jittery wheel earns a wider tolerance."""
    if state.rival_time == 0:
        _anchor(state, speed, friction)  # it may itself be a glitch, so it is not used
        return False
    change = abs(speed - state.anchor_speed)
    tolerance = settings.speed_glitch_rad_s + _JITTER_GAIN * state.jitter
    near = change <= tolerance
    # In a longer burst, one sample may be near by chance.
    if near and state.doubted < GLITCH_RUN:
        state.jitter += (change - state.jitter) * _JITTER_WEIGHT
        if abs(abs(friction) - abs(state.anchor_friction)) <= settings.friction_glitch_mNm:
            _anchor(state, speed, friction)
            return True
    state.glitches += 1
    if state.doubted < GLITCH_RUN:
        state.doubted += 1
    # A tachometer that drops out reads zero, which is no more than a gap.
    if near or abs(speed) > settings.dead_band_rad_s:
        _weigh(settings, state, speed, friction, tolerance)
    return False


def _anchor(state: Estimator, speed: float32, friction: float32) -> None:
    state.anchor_speed, state.anchor_friction = speed, friction
    state.rival_speed, state.rival_time = speed, state.time
    state.rival_samples = state.doubted = state.borne_out = 0
    state.leapt = False


def _weigh(
    settings: Settings, state: Estimator, speed: float32, friction: float32, tolerance: float32
) -> None:
    """Make a doubted sample the anchor, if friction bears it out or it has lasted."""
    change, distance = abs(speed - state.rival_speed), abs(speed - state.anchor_speed)
    if change > tolerance:
        state.rival_samples = 0
        if _TWO * distance < abs(state.rival_speed - state.anchor_speed):
            state.leapt = False  # back, to a wheel that may have moved on meanwhile
        elif change > tolerance * float32(state.time - state.rival_time):
            state.leapt = True
    state.rival_speed, state.rival_time = speed, state.time
    state.rival_samples += 1
    lasted = state.rival_samples

    moved, fits = True, bool(distance <= tolerance)
    if not fits and state.used > 0:
        moved, fits = _witness(settings, state, speed, friction)
    # Not at the leap itself, where a friction that was derived from the speed has a spike.
    if moved and lasted == GLITCH_RUN:
        state.leapt = False
    # Sooner or later, a jump in dry friction or a slew makes any wrong speed fit.
    if not fits or (state.leapt and lasted > _APPEAL):
        state.borne_out = 0
    elif state.borne_out < GLITCH_RUN:
        state.borne_out += 1
    else:
        state.jitter += (tolerance - state.jitter) * _JITTER_WEIGHT  # it really slews this fast

    if state.borne_out == GLITCH_RUN and lasted >= GLITCH_RUN:
        _anchor(state, speed, friction)
    elif state.used < 2 * int(settings.span_samples) and lasted >= state.used + GLITCH_RUN:
        _start_over(state)  # the window began in a burst, which is still all in the ring
        _anchor(state, speed, friction)
    elif lasted > int(settings.pulse_samples) and lasted > _LEAST_PROBATION:
        # So long a gap ends the piece, and no jump is counted across it.
        if state.leapt:
            state.leaps += 1
        _anchor(state, speed, friction)


def _witness(
    settings: Settings, state: Estimator, speed: float32, friction: float32
) -> tuple[bool, bool]:
    """Whether friction has moved since the anchor, and whether to where this speed puts it."""
    # In a first hold the fitted slope wanders, and near zero it would bear out any speed.
    viscous, _ = _slope(settings, state, _WITNESS_TRUST)
    _, xx = _slope(settings, state, _ONE)
    span = int(settings.span_samples)
    count = state.used if state.used < span else span
    dry = _ZERO
    for number in range(state.used - count, state.used):
        dry += state.ring_y[number % (2 * span)] - viscous * state.ring_x[number % (2 * span)]
    dry /= float32(count)
    before = (dry if state.anchor_speed > _ZERO else -dry) + viscous * state.anchor_speed
    after = (dry if speed > _ZERO else -dry) + viscous * speed
    shift, misfit = abs(friction - before), abs(friction - after)
    run = abs(speed) - abs(state.anchor_speed)
    deviation = np.sqrt(state.variance * (_ONE + run * run / xx))
    allowed = _FIT_DEVIATIONS * deviation + _FIT_SHARE * abs(viscous * run)
    follows = misfit < shift
    # A bearing that seizes slows its wheel while friction rises.
    moved = follows or shift > settings.friction_glitch_mNm
    # Just after a jump in dry friction, the mean lags behind and the anchor does not.
    step = friction - state.anchor_friction
    steps_along = abs(step - (after - before)) < abs(step)
    return bool(moved), bool(follows and steps_along and misfit <= allowed)


def _start_over(state: Estimator) -> None:
    for number in range(state.used):
        state.ring_x[number] = state.ring_y[number] = _ZERO
    state.glitches += state.used
    state.used = state.unbroken = 0
    state.change_x = state.change_y = _ZERO


def _track_noise(settings: Settings, state: Estimator, difference: float32) -> None:
    seen = _HALF * difference * difference
    clip = _NOISE_CLIP * state.variance  # so that a jump is not taken for noise
    if state.variance_count < _NOISE_LAST_COUNT:
        state.variance_count += _ONE
    state.variance += ((seen if seen < clip else clip) - state.variance) / state.variance_count
    floor = settings.noise_floor_mNm * settings.noise_floor_mNm
    if state.variance < floor:
        state.variance = floor


def _slide(settings: Settings, state: Estimator, x: float32, y: float32) -> None:
    span = int(settings.span_samples)
    old, middle = state.used % (2 * span), (state.used + span) % (2 * span)
    _retire(settings, state, state.used)
    middle_x, middle_y = state.ring_x[middle], state.ring_y[middle]
    state.change_x += (x - middle_x) - (middle_x - state.ring_x[old])
    state.change_y += (y - middle_y) - (middle_y - state.ring_y[old])
    state.ring_x[old], state.ring_y[old], state.ring_time[old] = x, y, state.time - 1
    state.used += 1


def _retire(settings: Settings, state: Estimator, number: int) -> None:
    """Add to the current piece the sample that this one pushes out of the ring."""
    ring = 2 * int(settings.span_samples)
    if number < ring:
        return
    x, y = state.ring_x[number % ring], state.ring_y[number % ring]
    time = int(state.ring_time[number % ring])
    if time - state.piece_time > int(settings.pulse_samples):
        _close_piece(state)  # no slope is fitted across a gap that could hide a jump
    state.piece_time = time
    state.piece_count += _ONE
    offset = x - state.piece_x
    state.piece_x += offset / state.piece_count
    state.piece_y += (y - state.piece_y) / state.piece_count
    state.piece_xx += offset * (x - state.piece_x)
    state.piece_xy += offset * (y - state.piece_y)
    if number == state.cut_due:
        _close_piece(state)
        _count_jump(settings, state, state.cut_size, state.cut_time)
        state.cut_score = _ZERO
        state.cuts += 1
        state.last_cut_time, state.last_cut_size = state.cut_time, state.cut_size


def _look_for_cut(settings: Settings, state: Estimator, viscous: float32, xx: float32) -> None:
    span = int(settings.span_samples)
    if state.used < 2 * span:
        return
    run = state.change_x / settings.span_samples
    jump = state.change_y / settings.span_samples - viscous * run
    # The jump's variance has a part from the two means and a part from the slope.
    score = jump * jump / (state.variance * (_TWO / settings.span_samples + run * run / xx))
    if score > settings.least_cut_score and score > state.cut_score:
        state.cut_score = score
        state.cut_due = state.used - 1 + span
        state.cut_time = int(state.ring_time[(state.used + span) % (2 * span)])
        # A torque offset looks like a jump at each reversal, and a gap can hide several.
        counts = score > settings.least_jump_score and state.unbroken >= 2 * span
        state.cut_size = jump if counts else _ZERO


def _close_piece(state: Estimator) -> None:
    if state.piece_count > _ZERO:
        state.closed_count += state.piece_count
        share = state.piece_count / state.closed_count
        state.closed_x += (state.piece_x - state.closed_x) * share
        state.closed_y += (state.piece_y - state.closed_y) * share
        state.closed_xx += state.piece_xx
        state.closed_xy += state.piece_xy
    state.piece_count = state.piece_x = state.piece_y = state.piece_xx = state.piece_xy = _ZERO


def _count_jump(settings: Settings, state: Estimator, size: float32, time: int) -> None:
    _expire_rises(settings, state, time)
    if size > _ZERO:
        place = 0  # a free one, or else the oldest
        for other in range(OPEN_RISES):
            if state.rise_size[other] == _ZERO:
                place = other
                break
            if state.rise_time[other] < state.rise_time[place]:
                place = other
        if state.rise_size[place] > _ZERO:
            _tally(settings, state, state.steps, state.rise_size[place])
        state.rise_size[place], state.rise_time[place] = size, time
    elif size < _ZERO:
        # Any waiting rise may match, since a step can land in the middle of a pulse.
        match, least = -1, _INFINITY
        for place in range(OPEN_RISES):
            rise = state.rise_size[place]
            mismatch = abs(rise + size)
            allowed = settings.pulse_mismatch_mNm + settings.pulse_mismatch_share * rise
            if rise > _ZERO and mismatch <= allowed and mismatch < least:
                match, least = place, mismatch
        if match < 0:
            _tally(settings, state, state.steps, -size)
        else:
            _tally(settings, state, state.pulses, _HALF * (state.rise_size[match] - size))
            state.rise_size[match] = _ZERO


def _expire_rises(settings: Settings, state: Estimator, time: int) -> None:
    for place in range(OPEN_RISES):
        waited = time - int(state.rise_time[place])
        if state.rise_size[place] > _ZERO and waited > int(settings.pulse_samples):
            _tally(settings, state, state.steps, state.rise_size[place])
            state.rise_size[place] = _ZERO


def _tally(settings: Settings, state: Estimator, counts: Floats, size: float32) -> None:
    position = size / settings.bin_mNm
    counts[int(position) if position < _LAST_BIN else BINS - 1] += _ONE
    state.jumps += 1
