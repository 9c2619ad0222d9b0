"""Tells when the plant's latency is not the one that the mission was proved for."""

import numpy as np

from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.spacecraft import MILLI
from safehold_offline.model.system import support
from safehold_sim.flying.record import Run
from safehold_sim.flying.track import Array
from safehold_sim.scenario.trial import Trial

_EXTRA_PERIODS = np.arange(0, 3.01, 0.25)
_LEAST_EXTRA = 0.5  # periods: any real actuator smears a command a little
_CLEARLY_BETTER = 0.5  # as a ratio of misfits
_LEAST_PERIODS, _MOST_PERIODS = 30, 2000


def misstated_latency(run: Run) -> str | None:
    """Our plants have the latency that the bench gives them. A user's may hide more."""
    trial = run.trial
    stated_s, given_s = (float(x.total_s) for x in (trial.build.mission.latency, trial.latency))
    if given_s != stated_s:
        found, word = f"is {given_s:g} s", "understates" if given_s > stated_s else "overstates"
    elif trial.is_own and (extra := _hidden_periods(run)):
        found_s = given_s + extra * trial.build.time_s(1)
        found, word = f"is about {found_s:g} s, by its motion", "understates"
    else:
        return None
    return f"the plant's latency {found}, and the mission {word} it as {stated_s:g} s"


def mean_actuators(trial: Trial, taking_effect: Array, periods_late: float) -> Array:
    """What acts in each period, on average."""
    whole, share = int(periods_late), periods_late % 1
    waiting = np.tile(trial.build.plan.actuators.default, (whole + 1, 1))
    queued: Array = np.vstack((waiting, taking_effect))
    count = len(taking_effect)
    return np.asarray(share * queued[:count] + (1 - share) * queued[1 : count + 1])


def _hidden_periods(run: Run) -> float:
    """The further delay with which the models best predict each next state, if clearly so."""
    periods = np.flatnonzero(~run.slewing)[:_MOST_PERIODS]
    if len(periods) < _LEAST_PERIODS:
        return 0.0
    ends = run.track.speeds[1:] if run.trial.truth else run.track.ends
    with np.errstate(all="ignore"):
        misses = np.array([_misses(run, extra)[periods] for extra in _EXTRA_PERIODS])
        # Differences leave out a disturbance that lasts, and the median one that is sudden.
        sizes = np.median(np.abs(np.diff(misses, axis=1)), axis=1)
        rounding = 1e-6 * np.median(np.abs(ends[periods]), axis=0) + 1e-30
        misfits = np.nan_to_num(((sizes + rounding) / (sizes[0] + rounding)).mean(axis=1), nan=1)
    extra = float(_EXTRA_PERIODS[misfits.argmin()])
    return extra if extra >= _LEAST_EXTRA and misfits.min() < _CLEARLY_BETTER else 0.0


def _misses(run: Run, extra: float) -> Array:
    trial, mission, track = run.trial, run.trial.build.mission, run.track
    acting = mean_actuators(trial, track.actuators, trial.late_share + extra)
    if craft := mission.spacecraft:  # its wheels show each command at once
        gains = np.array([float(MILLI * craft.period / wheel.inertia) for wheel in craft.wheels])
        return np.asarray(np.diff(track.speeds, axis=0) - gains * acting)
    commands = evaluate_ideal(mission.applied, np.hstack((acting, track.speeds[:-1])))
    states, predicted = track.states, []
    for loop in mission.loops:
        own, states = np.hsplit(states, [len(loop.states)])
        given, commands = np.hsplit(commands, [len(loop.commands)])
        calm = np.mean(support(loop.system.disturbances.values()).outer(), axis=0)
        inputs = np.hstack((own, given, np.tile(calm, (len(own), 1))))
        predicted.append(evaluate_ideal(loop.system.plant, inputs))
    return np.asarray(track.ends - np.hstack(predicted))
