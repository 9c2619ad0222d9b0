from dataclasses import fields, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from safehold_offline.wheel.batch import estimate
from safehold_offline.wheel.simulate import Fleet, simulate
from safehold_runtime.friction import Estimator, push
from safehold_runtime.wheel import LABELS
from support.wheels import example_model, fly, plain_wheel

MODEL = example_model()
SHORT = example_model(window_samples=150, least_samples=10, span_samples=3, pulse_samples=20)


def only_window(speed, friction, model=MODEL):
    (window,) = estimate(model.named, speed, friction)
    return window


def bits(features):
    """All NaNs count as one."""
    flat = np.hstack(features).astype(np.float32)
    return np.where(np.isnan(flat), np.float32(np.nan), flat).tobytes()


def assert_same_on_board(model, speed, friction):
    board = [verdict.features for verdict in fly(model, speed, friction).values()]
    ground = [window.features for window in estimate(model.named, speed, friction)]
    assert board
    assert list(map(bits, board)) == list(map(bits, ground))
    assert [type(x) for x in board[0]] == [type(x) for x in ground[0]]


def counted(window, histogram):
    """The bins of the jumps in one histogram."""
    features = window.features
    counts = getattr(features, histogram) * max(features.jumps, MODEL.named.least_jumps)
    return np.repeat(np.arange(len(counts)), np.rint(counts).astype(int)).tolist()


def mid_bin(number):
    return (number + 0.5) * float(MODEL.named.bin_mNm)


def test_compiled_and_board_agree_bit_for_bit_on_untidy_series():
    series = [simulate(Fleet(), label, seed=5).series for label in LABELS]
    speed = np.concatenate([one.speed_rad_s for one in series])
    friction = np.concatenate([one.friction_mNm for one in series])
    chance = np.random.default_rng(0).random(len(speed))
    speed[chance < 0.002] *= 2
    friction[chance > 0.95] = np.nan
    speed[9000:9500] = np.inf
    assert_same_on_board(MODEL, speed, friction)


@given(st.lists(st.tuples(st.integers(0, 299), st.integers(1, 40), *[st.floats(width=32)] * 2)))
def test_compiled_and_board_agree_on_extreme_values(stretches):
    speed, friction = (one[:300] for one in plain_wheel([(60, 1), (70, -1), (200, 0.7)]))
    for at, length, *values in stretches:
        speed[at : at + length], friction[at : at + length] = values
    assert_same_on_board(SHORT, speed, friction)


def test_state_keeps_its_types_and_size():
    state, series = Estimator(), simulate(Fleet(), "C2", seed=1).series
    for sample in zip(series.speed_rad_s, series.friction_mNm, strict=True):
        push(MODEL.named, state, *sample)
    for one in fields(state):
        now, before = getattr(state, one.name), getattr(Estimator(), one.name)
        assert (type(now), np.shape(now)) == (type(before), np.shape(before)), one.name


@pytest.mark.parametrize("label", ["N", "A2", "B3", "C3", "D3"])
def test_fit_equals_float64_least_squares_on_the_same_pieces(label):
    series = simulate(Fleet(jitter_share=0), label, seed=3).series
    window = only_window(series.speed_rad_s, series.friction_mNm)
    speed, friction = series.speed_rad_s.astype(float), series.friction_mNm.astype(float)
    used = np.flatnonzero(np.abs(speed) > MODEL.named.dead_band_rad_s)
    used = used[used > 0]
    assert window.features.samples == len(used)
    piece = np.searchsorted(window.cuts, used, side="right")
    piece += np.cumsum(np.diff(used, prepend=used[0]) > MODEL.named.pulse_samples)
    columns = np.column_stack((np.abs(speed[used]), np.eye(piece[-1] + 1)[piece]))
    solution = np.linalg.lstsq(columns, (friction * np.sign(speed))[used])[0]
    assert window.features.viscous_mNm_s_rad == pytest.approx(solution[0], rel=1e-4)
    assert window.features.dry_mNm == pytest.approx(solution[1:][piece].mean(), rel=1e-4)


@pytest.mark.parametrize("jitter_share", [0, 1])
def test_estimates_match_the_hidden_truth(jitter_share):
    errors, found, true, cut, false = [], 0, 0, 0, 0
    for number, label in enumerate(LABELS * 3):
        truth = simulate(Fleet(jitter_share=jitter_share), label, 4, number)
        window = only_window(truth.series.speed_rad_s, truth.series.friction_mNm)
        features = window.features
        assert features.glitches < 20, "a jittery wheel's samples are not glitches"
        assert 0.03 < features.noise_mNm < 0.075
        viscous = features.viscous_mNm_s_rad - truth.viscous_mNm_s_rad
        errors.append((features.dry_mNm - truth.dry_mNm.mean(), viscous))
        changes = np.abs(np.diff(truth.dry_mNm, prepend=truth.dry_mNm[0]))
        jumps = window.cuts[window.jumps_mNm != 0]
        near = np.abs(np.flatnonzero(changes)[:, None] - jumps) <= 3
        large = changes[changes > 0] > 0.2
        found, true = found + near[large].any(axis=1).sum(), true + large.sum()
        cut, false = cut + len(jumps), false + (~near.any(axis=0)).sum()
    assert (np.sqrt(np.mean(np.square(errors), axis=0)) < (0.05, 0.0003)).all()
    assert found / true > 0.9
    assert false / cut < 0.05


def test_a_pulse_is_paired_across_a_step_and_a_slow_return_is_not():
    pulse, step, slow = mid_bin(12), mid_bin(4), mid_bin(8)
    jumps = [(1000, pulse), (1030, step), (1060, -pulse), (3000, slow), (4000, -slow)]
    window = only_window(*plain_wheel(jumps, noise=0.005))
    assert window.cuts.tolist() == [at for at, _ in jumps]
    assert window.jumps_mNm == pytest.approx([size for _, size in jumps], abs=0.02)
    assert (counted(window, "pulses"), counted(window, "steps")) == ([12], [4, 8, 8])


def test_no_jump_is_lost_when_many_rises_wait_and_the_last_bin_is_open():
    jumps = [(1000 + 20 * n, mid_bin(5)) for n in range(6)] + [(5000, 50)]
    assert counted(only_window(*plain_wheel(jumps, noise=0.005)), "steps") == [5] * 6 + [19]


def test_a_torque_offset_makes_no_jumps_at_reversals():
    speed = 250 * np.sin(np.arange(8000) / 500)
    window = only_window(speed, 4 * np.sign(speed) + 0.02 * speed + 0.3)
    assert len(window.cuts) == 5
    assert window.features.jumps == 0
    assert window.features.viscous_mNm_s_rad == pytest.approx(0.02, rel=1e-3)


def test_glitches_are_dropped_alone_in_pairs_and_at_the_start():
    speed, friction = plain_wheel()
    clean = only_window(speed, friction).features
    speed[[0, 700, 2000, 2001, 7999]] *= 2
    speed[3000], friction[4000] = 0, 40
    features = only_window(speed, friction).features
    assert clean.samples - features.samples == features.glitches == 9
    assert features.jumps == 0
    assert features.dry_mNm == pytest.approx(clean.dry_mNm, abs=1e-3)


def test_a_real_change_of_speed_across_a_gap_is_followed():
    speed, friction = plain_wheel()
    speed[1000:2500] = np.nan
    features = only_window(speed, friction).features
    assert (features.glitches, features.samples) == (3, 8000 - 1500 - 4)
    assert features.dry_mNm == pytest.approx(4, abs=0.02)


def test_a_long_window_keeps_its_accuracy():
    length = 1 << 20
    truth = simulate(replace(Fleet(), duration_s=length, quiet_share=0), "N", seed=2)
    model = example_model(window_samples=length)
    features = only_window(truth.series.speed_rad_s, truth.series.friction_mNm, model).features
    assert features.dry_mNm == pytest.approx(truth.dry_mNm.mean(), abs=0.02)
    assert features.viscous_mNm_s_rad == pytest.approx(truth.viscous_mNm_s_rad, rel=0.01)
