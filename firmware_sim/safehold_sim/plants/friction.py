"""The simulated friction of one reaction wheel's bearing, healthy or wearing."""

import math
from collections.abc import Sequence

from numpy.random import Generator

from safehold_sim.scenario.schema import AnomalyFault, FrictionFault

# What each anomaly changes: its healthy value, then its value at urgency 1 to 3.
_LEVELS = {
    "A": (4.0, 4.48, 5.0, 5.7),  # dry friction, mNm
    "B": (0.020, 0.0244, 0.029, 0.035),  # viscous friction, mNm s/rad
    "C": (0.30, 0.60, 0.90, 1.25),  # the height of short pulses, mNm
    "D": (0.25, 0.48, 0.72, 0.90),  # the size of lasting steps, mNm
}
_SPREADS = {"A": 0.025, "B": 0.035, "C": 0.06, "D": 0.06}  # between wheels, as a share
_PULSE_EVERY_S, _PULSE_LASTS_S, _PULSE_SPREAD = (200, 900), (30, 90), 0.08
_STEP_EVERY_S = (150, 450)
_STICTION_SHARE, _STICTION_RAD_S = 0.25, 3.0
_ORBIT_S, _ORBIT_SWING = 5700.0, 0.01


def healthy_mNm(speed_rad_s: float) -> float:
    """What a wheel's driver expects of its bearing."""
    dry = math.copysign(_LEVELS["A"][0], speed_rad_s) if speed_rad_s else 0.0
    return dry + _LEVELS["B"][0] * speed_rad_s


class Bearing:
    def __init__(
        self,
        anomalies: Sequence[AnomalyFault],
        faults: Sequence[FrictionFault],
        random: Generator,
        *,
        unlike: bool,
        scale: float,
        lasting_mNm: float = 0.0,
        lasting_mNm_s_rad: float = 0.0,
    ) -> None:
        self._lasting_mNm, self._lasting_mNm_s_rad = lasting_mNm, lasting_mNm_s_rad
        self._smooth = not (scale or faults or lasting_mNm or lasting_mNm_s_rad)
        self._anomalies = sorted(anomalies, key=lambda anomaly: anomaly.at_s)
        self._faults = faults
        self._random = random
        self._own = {
            kind: scale * (random.normal(1, x) if unlike else 1.0) for kind, x in _SPREADS.items()
        }
        self._orbit_phase = random.uniform(0, math.tau)
        self._steps = self._pulse = 0.0  # in units of their sizes
        self._next_step_s = random.uniform(0, _STEP_EVERY_S[1])
        self._next_pulse_s = random.uniform(0, _PULSE_EVERY_S[1])
        self._pulse_ends_s = 0.0
        self._dry_mNm = self.viscous_mNm_s_rad = 0.0
        self.age_to(0.0)

    def age_to(self, time_s: float) -> None:
        random = self._random
        while time_s >= self._next_step_s:
            # Steps lean back towards the wheel's own level, so that they do not add up.
            upwards = random.uniform(-1, 1) > self._steps
            self._steps += random.uniform(0.5, 1.5) * (1 if upwards else -1)
            self._next_step_s += random.uniform(*_STEP_EVERY_S)
        while time_s >= self._next_pulse_s:
            self._pulse = random.normal(1, _PULSE_SPREAD)
            self._pulse_ends_s = self._next_pulse_s + random.uniform(*_PULSE_LASTS_S)
            self._next_pulse_s += random.uniform(*_PULSE_EVERY_S)
        level = self._levels(time_s)
        pulse = self._pulse if time_s < self._pulse_ends_s else 0.0
        warmth = _ORBIT_SWING * math.sin(math.tau * time_s / _ORBIT_S + self._orbit_phase)
        self._dry_mNm = level["A"] + level["C"] * pulse + level["D"] * self._steps
        self.viscous_mNm_s_rad = level["B"] * (1 + warmth) + self._lasting_mNm_s_rad

    def _levels(self, time_s: float) -> dict[str, float]:
        level = {kind: values[0] for kind, values in _LEVELS.items()}
        for anomaly in self._anomalies:
            if time_s >= anomaly.at_s:
                kind, urgency = anomaly.label[0], int(anomaly.label[1])
                age_s = time_s - anomaly.at_s
                grown = age_s / anomaly.grows_for_s if age_s < anomaly.grows_for_s else 1.0
                level[kind] += grown * (_LEVELS[kind][urgency] - level[kind])
        return {kind: size * self._own[kind] for kind, size in level.items()}

    def dry_mNm(self, time_s: float, speed_rad_s: float) -> float:
        slowness = speed_rad_s / _STICTION_RAD_S
        dry = self._dry_mNm * (1 + _STICTION_SHARE * math.exp(-slowness * slowness))
        for fault in self._faults:
            dry += fault.extra_mNm if fault.active(time_s) else 0.0
        return dry + self._lasting_mNm

    def friction_mNm(self, time_s: float, speed_rad_s: float, stopping_mNm: float) -> float:
        """Dry friction can stop a wheel but not reverse it, so it is at most `stopping_mNm`."""
        if self._smooth:
            return 0.0
        dry = self.dry_mNm(time_s, speed_rad_s)
        return max(-dry, min(dry, stopping_mNm)) + self.viscous_mNm_s_rad * speed_rad_s
