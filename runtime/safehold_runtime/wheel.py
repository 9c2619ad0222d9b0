"""The wheel monitor: speed and friction in, one of 13 classes out at the end of each window."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from safehold_runtime.friction import BINS, MAX_SPAN, Estimator, Features, Settings, finish, push
from safehold_runtime.functions import Floats
from safehold_runtime.graph import Graph, evaluate

ANOMALY_A, ANOMALY_B, ANOMALY_C, ANOMALY_D = 1, 2, 3, 4
LABELS = ("N", *(f"{anomaly}{urgency}" for anomaly in "ABCD" for urgency in (1, 2, 3)))
CLASSES = 4  # of each network: absent, then urgency 1 to 3
SETTING_COUNT = len(Settings._fields)
MAX_WINDOW_SAMPLES = 1 << 20  # float32 running means stall on longer ones

Regions = tuple[tuple[Graph | None, ...], ...]
NO_REGIONS: Regions = ((None,) * CLASSES,) * 2


@dataclass(frozen=True, eq=False)
class WheelModel:
    """Raises ValueError unless a board could run it."""

    settings: Floats  # in the order of `Settings`; `named` gives them by name
    networks: tuple[Graph, Graph]  # C, then D: a histogram -> a score for each class
    # For each network and class. A histogram is inside if its bins are within [0, 1] and every
    # output of the graph is <= 0.
    regions: Regions = NO_REGIONS

    def __post_init__(self) -> None:
        if self.settings.dtype != np.float32 or self.settings.shape != (SETTING_COUNT,):
            raise ValueError(f"a wheel model has {SETTING_COUNT} float32 settings")
        require_runnable(self.named)
        if len(self.networks) != 2 or [len(row) for row in self.regions] != [CLASSES] * 2:
            raise ValueError(f"a wheel model has two networks, each with {CLASSES} regions")
        for name, network, regions in zip("CD", self.networks, self.regions, strict=True):
            if not network.flyable or (network.inputs, network.outputs) != (BINS, CLASSES):
                raise ValueError(
                    f"network {name} must be float32, with {BINS} inputs and {CLASSES} outputs"
                )
            if any(one and not (one.flyable and one.inputs == BINS) for one in regions):
                raise ValueError(f"network {name}'s regions must be float32, with {BINS} inputs")

    @cached_property
    def named(self) -> Settings:
        return Settings(*self.settings)

    @cached_property
    def window_samples(self) -> int:
        return int(self.named.window_samples)

    @property
    def period_s(self) -> float:
        return float(self.named.period_s)


def require_runnable(settings: Settings) -> None:
    """Raises ValueError, naming the setting."""
    counts: dict[str, tuple[float, float]] = {
        "window_samples": (1, MAX_WINDOW_SAMPLES),
        "span_samples": (2, MAX_SPAN),
        "pulse_samples": (1, MAX_WINDOW_SAMPLES),
        "least_jumps": (1, MAX_WINDOW_SAMPLES),
        "least_samples": (1, float(settings.window_samples)),
    }
    for name, value in zip(settings._fields, settings, strict=True):
        # Within these limits a setting's square is a normal float32.
        if not abs(value) <= 1e15:
            raise ValueError(f"{name} must be a finite number, at most 1e15 in size")
        if name in counts:
            least, most = counts[name]
            if not (least <= value <= most and value == int(value)):
                raise ValueError(f"{name} must be a whole number from {least} to {int(most)}")
        elif name != "viscous_mNm_s_rad" and not value >= 1e-15:
            raise ValueError(f"{name} must be positive (1e-15 or more)")
    if not settings.a1_mNm < settings.a2_mNm < settings.a3_mNm:
        raise ValueError("a1_mNm, a2_mNm and a3_mNm must increase")
    if not settings.b1_mNm_s_rad < settings.b2_mNm_s_rad < settings.b3_mNm_s_rad:
        raise ValueError("b1_mNm_s_rad, b2_mNm_s_rad and b3_mNm_s_rad must increase")


class Reason(IntEnum):
    """What decided a verdict. From TOO_FEW_SAMPLES on, the verdict is "cannot tell"."""

    NOTHING_UNUSUAL = 0
    DRY_FRICTION = 1
    VISCOUS_FRICTION = 2
    PULSES = 3
    STEPS = 4
    TOO_FEW_SAMPLES = 5
    SPEED_TOO_STEADY = 6
    OVERFLOW = 7
    SPEED_LEAPT = 8


@dataclass(frozen=True, eq=False)
class WheelVerdict:
    anomaly: int  # 1 to 4 for A to D; 0 for none, and for "cannot tell"
    urgency: int  # 1 to 3; 0 with no anomaly
    certified: bool  # each network consulted had its histogram in the region of its class
    reason: Reason
    features: Features

    @property
    def label(self) -> str | None:
        """None: cannot tell."""
        if self.reason >= Reason.TOO_FEW_SAMPLES:
            return None
        return LABELS[3 * (self.anomaly - 1) + self.urgency if self.anomaly else 0]


class Monitor:
    def __init__(self, model: WheelModel) -> None:
        self._model, self._estimator = model, Estimator()

    def feed(self, speed_rad_s: float, friction_mNm: float) -> WheelVerdict | None:
        """One period; a value that is not finite is a missing one. A window ends in a verdict."""
        settings = self._model.named
        with np.errstate(all="ignore"):
            push(settings, self._estimator, np.float32(speed_rad_s), np.float32(friction_mNm))
            if self._estimator.time < self._model.window_samples:
                return None
            features = finish(settings, self._estimator)
        self._estimator = Estimator()
        return decide(self._model, features)


def friction_factors(
    every: int, period_s: float, inertia_kg_m2: float, mNm_per_reading: float
) -> tuple[float, float]:
    """As `Wheel.gain` and `Wheel.inertia`."""
    with np.errstate(over="ignore"):
        gain, inertia = np.array(
            [mNm_per_reading / every, 1000 * inertia_kg_m2 / (every * period_s)], np.float32
        )
    return float(gain), float(inertia)


def decide(model: WheelModel, features: Features) -> WheelVerdict:
    settings = model.named
    if (doubt := why_undecidable(settings, features)) is not None:
        return WheelVerdict(0, 0, False, doubt, features)
    dry, viscous = features.dry_mNm, features.viscous_mNm_s_rad
    a = sum(bool(dry >= level) for level in (settings.a1_mNm, settings.a2_mNm, settings.a3_mNm))
    b = sum(
        bool(viscous >= level)
        for level in (settings.b1_mNm_s_rad, settings.b2_mNm_s_rad, settings.b3_mNm_s_rad)
    )
    if b:
        return WheelVerdict(ANOMALY_B, b, True, Reason.VISCOUS_FRICTION, features)
    if a == 3:
        return WheelVerdict(ANOMALY_A, a, True, Reason.DRY_FRICTION, features)
    # Pulses and steps also move the mean dry friction a little, so they come before A1 and A2.
    certified = True
    stages = (ANOMALY_C, Reason.PULSES, features.pulses), (ANOMALY_D, Reason.STEPS, features.steps)
    for network, regions, (anomaly, reason, histogram) in zip(
        model.networks, model.regions, stages, strict=True
    ):
        scores = evaluate(network, histogram)
        if not np.isfinite(scores).all():
            return WheelVerdict(0, 0, False, Reason.OVERFLOW, features)
        urgency = int(np.argmax(scores))  # the first, in a tie
        alone = int(np.count_nonzero(scores == scores[urgency])) == 1
        certified = certified and alone and in_region(regions[urgency], histogram)
        if urgency:
            return WheelVerdict(anomaly, urgency, certified, reason, features)
    if a:
        return WheelVerdict(ANOMALY_A, a, certified, Reason.DRY_FRICTION, features)
    return WheelVerdict(0, 0, certified, Reason.NOTHING_UNUSUAL, features)


def why_undecidable(settings: Settings, features: Features) -> Reason | None:
    if features.leaps:
        return Reason.SPEED_LEAPT
    if features.samples < settings.least_samples:
        return Reason.TOO_FEW_SAMPLES
    if not np.isfinite([features.dry_mNm, features.viscous_mNm_s_rad, features.noise_mNm]).all():
        return Reason.OVERFLOW
    # At one speed, dry and viscous friction cannot be told apart.
    if not (
        features.speed_range_rad_s >= settings.least_speed_range_rad_s
        and features.dry_error_mNm <= settings.most_dry_error_mNm
        and features.viscous_error_mNm_s_rad <= settings.most_viscous_error_mNm_s_rad
    ):
        return Reason.SPEED_TOO_STEADY
    return None


def in_region(region: Graph | None, histogram: Floats) -> bool:
    if region is None or not ((histogram >= 0) & (histogram <= 1)).all():
        return False
    return bool((evaluate(region, histogram) <= 0).all())
