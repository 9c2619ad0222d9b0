"""What a user says about telemetry files that the files do not say themselves."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reading:
    """Each field is the option of that name. A column is given by its name, or its number."""

    time: str | None = None
    speed: str | None = None
    friction: str | None = None
    motor_torque: str | None = None
    motor_current: str | None = None
    wheel: str | None = None  # its tag
    sheet: str | None = None
    time_unit: str | None = None
    speed_unit: str | None = None
    torque_unit: str | None = None
    current_unit: str | None = None
    date_order: str | None = None  # dmy, mdy or ymd
    decimal_mark: str | None = None  # "." or ","
    inertia: str | None = None  # with its unit
    torque_constant: str | None = None  # with its unit
    torque_timing: str | None = None  # before, after or around its time stamp
    coast_down: bool = False
    steady_state: bool = False
    filled_down: bool = False


AS_WRITTEN = Reading()
