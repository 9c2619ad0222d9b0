"""Training's options, with their units, as the monitor's settings."""

import re
from dataclasses import dataclass

from safehold_offline.wheel.telemetry.units import Kind, quantity
from safehold_runtime.errors import InputError

_THREE = re.compile(r"\s*([^,\s]+)\s*,\s*([^,\s]+)\s*,\s*([\d.]+(?:[eE][-+]?\d+)?)(.*)")


@dataclass(frozen=True)
class Stated:
    """Each field is the option of that name, as typed: "80 rpm"."""

    period: str | None = None
    window: str | None = None
    dead_band: str | None = None
    noise_floor: str | None = None
    bin_width: str | None = None
    dry_thresholds: str | None = None  # "4.3,4.8,5.4 mNm"
    viscous_thresholds: str | None = None

    def amount(self, name: str, kind: Kind) -> float | None:
        text = getattr(self, name)
        return None if text is None else quantity(text, kind, _option(name))

    def settings(self) -> dict[str, float]:
        """By their names in `Settings`."""
        amounts = {
            "dead_band_rad_s": self.amount("dead_band", Kind.SPEED),
            "noise_floor_mNm": self.amount("noise_floor", Kind.TORQUE),
            "bin_mNm": self.amount("bin_width", Kind.TORQUE),
        }
        return (
            {name: value for name, value in amounts.items() if value is not None}
            | self._thresholds("dry_thresholds", Kind.TORQUE, "a{}_mNm")
            | self._thresholds("viscous_thresholds", Kind.VISCOUS, "b{}_mNm_s_rad")
        )

    def _thresholds(self, name: str, kind: Kind, setting: str) -> dict[str, float]:
        if (text := getattr(self, name)) is None:
            return {}
        match = _THREE.fullmatch(text)
        levels = [quantity(match[n] + match[4], kind, _option(name)) for n in (1, 2, 3) if match]
        if not (levels and levels[0] < levels[1] < levels[2]):
            remedy = f"Write them as 1,2,3 and then a unit such as {kind.examples}."
            raise InputError(_option(name), f"{text!r} is not three increasing numbers", remedy)
        return {setting.format(urgency): level for urgency, level in enumerate(levels, 1)}


def _option(name: str) -> str:
    return "--" + name.replace("_", "-")
