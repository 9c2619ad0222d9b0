"""What an audit finds."""

from dataclasses import dataclass, field

from safehold_offline.audit.record import Array
from safehold_runtime.verdict import Word

Span = tuple[float, float]  # from and until, in seconds


@dataclass(frozen=True)
class Assumption:
    name: str  # the mission's key, which names the unit
    assumed: float | None
    seen: float | None  # the least that explains the record, given the others
    verdict: Word
    detail: str = ""
    times: tuple[Span, ...] = ()  # at which it failed
    # It needs no model of the motion, so by itself it says nothing of the plant.
    direct: bool = False
    suspect: bool = False  # it is unknown, but looks so broken that the whole must not pass


@dataclass(frozen=True)
class Jump:
    from_s: float
    until_s: float
    angle_deg: float  # by which the attitude differs from the integrated rate
    allowed_deg: float  # by the stated errors, the rounding and the gap between the samples


@dataclass(frozen=True, eq=False)
class Trace:
    """By time, the most by which any window's misfit fills its allowance. Above 1, it is beyond."""

    title: str
    time_s: Array
    share: Array


@dataclass(frozen=True, eq=False)
class InertiaFit:
    kg_m2: Array
    uncertainty_kg_m2: Array  # of each entry, at about 95%


@dataclass(eq=False)
class Findings:
    assumptions: list[Assumption] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    traces: list[Trace] = field(default_factory=list)
    jumps: list[Jump] = field(default_factory=list)
    inertia: InertiaFit | None = None

    @property
    def verdict(self) -> Word:
        if any(one.verdict is Word.FAILED for one in self.assumptions):
            return Word.FAILED
        shown = any(one.verdict is Word.PASSED and not one.direct for one in self.assumptions)
        suspect = any(one.suspect for one in self.assumptions)
        return Word.PASSED if shown and not suspect else Word.UNKNOWN
