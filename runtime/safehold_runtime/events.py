"""What a board says about a period, as numbers for the link and as sentences for people."""

from enum import IntEnum, IntFlag
from typing import NamedTuple, assert_never

from safehold_runtime import layout
from safehold_runtime.plan import Plan

NO_GUARANTEE = "no guarantee holds"
ANOMALIES = "NABCD"
# In a status, this bit says that the bits of anomaly and urgency together number a user's class.
OWN_CLASS, CLASS_BITS = 0x80, 0x1F
# A reading that has jittered for so many periods, and then stays the same for so many, is stuck.
JITTERS, REPEATS = 30, 15


class Driver(IntEnum):
    DEFAULT = 0
    FALLBACK = 1
    NETWORK = 2


class Restart(IntEnum):
    """Why flight last started from reset."""

    POWER_ON = 0
    ACTIVATED = 1
    REVERTED = 2
    WATCHDOG = 3
    FAULT = 4
    BUNDLE_DAMAGED = 5
    STORE_DAMAGED = 6


_RESTARTS = {
    Restart.POWER_ON: "started",
    Restart.ACTIVATED: "started a new bundle",
    Restart.REVERTED: "went back to the confirmed bundle",
    Restart.WATCHDOG: "restarted by the watchdog",
    Restart.FAULT: "restarted after a fault",
    Restart.BUNDLE_DAMAGED: "restarted from a good copy of a damaged bundle",
    Restart.STORE_DAMAGED: "started with a damaged store",
}


class Finding(IntFlag):
    """What was wrong in a period, in any loop or wheel."""

    NO_SAMPLE = 1 << 0
    STALE_SAMPLE = 1 << 1
    SAMPLE_NOT_FINITE = 1 << 2
    SAMPLE_OUT_OF_RANGE = 1 << 3
    MISSED_PERIOD = 1 << 4
    OUTSIDE_BOX = 1 << 5
    OUTSIDE_OUTER_SET = 1 << 6
    WHEEL_TOO_FAST = 1 << 7
    WHEEL_NOT_POWERED = 1 << 8
    COMMAND_NOT_FINITE = 1 << 9
    MODE_STATE_BROKEN = 1 << 10
    OUTSIDE_INNER_SET = 1 << 11
    NETWORK_NOT_FINITE = 1 << 12
    NOT_A_SUCCESSOR = 1 << 13
    DEADLINE_MISSED = 1 << 14
    SETPOINT_CHANGED = 1 << 15
    # Alarms. A report's `findings` has OUTSIDE_BOX for any of them, and its events say which.
    ATTITUDE_LOST = 1 << 16
    ATTITUDE_FROZEN = 1 << 17
    ATTITUDE_JUMPED = 1 << 18
    ATTITUDE_DRIFTED = 1 << 19
    SENSOR_STUCK = 1 << 20
    BUDGET_SPENT = 1 << 21
    DIRECTION_LOST = 1 << 22
    CONE_CLOSING = 1 << 23


ALARMS = Finding(0xFF << 16)
UNUSABLE = (
    Finding.NO_SAMPLE
    | Finding.STALE_SAMPLE
    | Finding.SAMPLE_NOT_FINITE
    | Finding.SAMPLE_OUT_OF_RANGE
)
BREACH = (
    Finding.MISSED_PERIOD
    | Finding.OUTSIDE_BOX
    | Finding.OUTSIDE_OUTER_SET
    | Finding.WHEEL_TOO_FAST
    | Finding.WHEEL_NOT_POWERED
    | Finding.COMMAND_NOT_FINITE
    | Finding.DEADLINE_MISSED
    | Finding.SETPOINT_CHANGED
    | ALARMS
)
LEVEL_TEST_FAILED = Finding.OUTSIDE_INNER_SET | Finding.NETWORK_NOT_FINITE
TRIP = LEVEL_TEST_FAILED | Finding.NOT_A_SUCCESSOR
DISARMING = UNUSABLE | BREACH | Finding.MODE_STATE_BROKEN

_FINDINGS = {
    Finding.NO_SAMPLE: "there is no sample",
    Finding.STALE_SAMPLE: "the sample is stale",
    Finding.SAMPLE_NOT_FINITE: "the sample is not finite",
    Finding.SAMPLE_OUT_OF_RANGE: "the sample is outside the sensor's range",
    Finding.MISSED_PERIOD: "a period was missed",
    Finding.OUTSIDE_BOX: "the measurement is outside the box that the proofs cover",
    Finding.OUTSIDE_OUTER_SET: "the state has left the outer set",
    Finding.WHEEL_TOO_FAST: "a wheel is beyond its speed limit",
    Finding.WHEEL_NOT_POWERED: "a wheel is not powered",
    Finding.COMMAND_NOT_FINITE: "a fallback or actuator command is not finite",
    Finding.MODE_STATE_BROKEN: "the mode logic was in an impossible state and has been reset",
    Finding.OUTSIDE_INNER_SET: "the state is or would be outside the inner set",
    Finding.NETWORK_NOT_FINITE: "the network's command is not finite",
    Finding.NOT_A_SUCCESSOR: "nominal disturbances do not explain the measurement",
    Finding.DEADLINE_MISSED: "the last period's work missed its deadline",
    Finding.SETPOINT_CHANGED: "the set-point changed, and the slew is not proved",
    Finding.ATTITUDE_LOST: "the sample has no valid attitude",
    Finding.ATTITUDE_FROZEN: "the attitude sensor is frozen",
    Finding.ATTITUDE_JUMPED: "the attitude jumped, against the measured rate",
    Finding.ATTITUDE_DRIFTED: "the attitude has drifted from the integrated rate",
    Finding.SENSOR_STUCK: "a sensor is stuck, as its reading should have moved",
    Finding.BUDGET_SPENT: "the momentum budget is spent",
    Finding.DIRECTION_LOST: "a cone's direction is not valid, or moves faster than stated",
    Finding.CONE_CLOSING: "a moving cone leaves no path that passes the guard",
}


class WheelStatus(NamedTuple):
    """A wheel's latest verdict. It is `known` once a window has ended with a label."""

    anomaly: int = 0  # 0 for none, then A to D
    urgency: int = 0
    certified: bool = False
    known: bool = False

    @property
    def byte(self) -> int:
        return self.anomaly | self.urgency << 3 | self.certified << 5 | self.known << 6

    @classmethod
    def from_byte(cls, byte: int) -> "WheelStatus":
        return cls(byte & 7, byte >> 3 & 3, bool(byte >> 5 & 1), bool(byte >> 6 & 1))

    @property
    def label(self) -> str | None:
        return f"{ANOMALIES[self.anomaly]}{self.urgency or ''}" if self.known else None


def label_of(plan: Plan, position: int, status: int) -> str | None:
    """Of a Report's `wheels`. None: it cannot tell. Raises IndexError for what names no class."""
    if position < len(plan.wheels):
        return WheelStatus.from_byte(status).label
    classes = plan.classifiers[position - len(plan.wheels)].classes
    return classes[status & CLASS_BITS] if WheelStatus.from_byte(status).known else None


class EventKind(IntEnum):
    STARTED = 1  # value: a `Restart`
    ARMED = 2
    DISARMED = 3  # value: the findings that caused it
    GUARD_TRIPPED = 4  # value: likewise
    NETWORK_TOOK_OVER = 5
    MODE_CHANGED = 6  # value: the new mode
    WHEEL_VERDICT = 7  # subject: a position in `layout.verdicts`; value: its status
    MODE_RESET = 8
    DEFAULT_SENT = 9  # value: the findings of the first such period in a row
    ALARM = 10  # value: the alarms, whenever they change


# Their findings run on from the value into the subject.
_CAUSED = (EventKind.DISARMED, EventKind.GUARD_TRIPPED, EventKind.DEFAULT_SENT, EventKind.ALARM)


class Event(NamedTuple):
    kind: EventKind
    value: int = 0
    subject: int = 0

    @property
    def word(self) -> int:
        return self.kind << 24 | self.subject << 16 | int(self.value)

    @property
    def causes(self) -> Finding:
        return Finding(self.subject << 16 | self.value if self.kind in _CAUSED else 0)

    @classmethod
    def from_word(cls, word: int) -> "Event":
        return cls(EventKind(word >> 24), word & 0xFFFF, word >> 16 & 0xFF)


def mode_name(plan: Plan, mode: int) -> str:
    names = plan.modes.mode_names
    return names[mode] if mode < len(names) else f"mode {mode}"


def in_words(findings: int) -> str:
    findings &= ~Finding.OUTSIDE_BOX if findings & ALARMS else findings
    return " and ".join(text for finding, text in _FINDINGS.items() if findings & finding)


def describe(event: Event, plan: Plan) -> str:
    causes = in_words(event.causes)
    because = f"because {causes}" if causes else "by the mode logic"
    match event.kind:
        case EventKind.STARTED:
            unarmed = f": {NO_GUARANTEE} until the board arms" * plan.controls
            return _RESTARTS[Restart(event.value)] + unarmed
        case EventKind.ARMED:
            return "armed: the Hard guarantee holds"
        case EventKind.DISARMED:
            return f"disarmed {because}: {NO_GUARANTEE}"
        case EventKind.GUARD_TRIPPED:
            return f"the guard tripped {because}"
        case EventKind.NETWORK_TOOK_OVER:
            return "the network took over"
        case EventKind.MODE_CHANGED:
            return f"the mode is now {mode_name(plan, event.value)}"
        case EventKind.WHEEL_VERDICT:
            status, label = (
                WheelStatus.from_byte(event.value),
                label_of(plan, event.subject, event.value),
            )
            certified = "certified" if status.certified else "not certified"
            verdict = f"{label} ({certified})" if label else "cannot tell"
            return f"verdict on {layout.verdicts(plan)[event.subject]}: {verdict}"
        case EventKind.MODE_RESET:
            return _FINDINGS[Finding.MODE_STATE_BROKEN]
        case EventKind.DEFAULT_SENT:
            return f"the default command is sent {because}"
        case EventKind.ALARM:
            return f"alarm: {causes}" if causes else "the alarm is over"
        case _:
            assert_never(event.kind)
