"""A mission's link as an XTCE dictionary, made from the table that the boards use.

Lists are laid out as plain fields under the mission's names, since not every reader has arrays.
"""

import re
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import yamcs.pymdb as mdb

from safehold_runtime import layout, link
from safehold_runtime.console import printable
from safehold_runtime.events import ANOMALIES, Driver, EventKind, Finding, Restart
from safehold_runtime.plan import Plan, Reading, Wheel
from safehold_runtime.refusal import Refusal
from safehold_runtime.signals import Signal

_EVENTS_OF_NO_WHEEL = len(EventKind) - 1  # a report has each at most once
_EVENT_COUNT = "report_events_count"


@dataclass(frozen=True)
class _Field:
    name: str
    bits: int
    kind: type = int  # or float, or bytes
    unit: str = ""
    choices: tuple[tuple[int, str], ...] = ()
    fixed: int | None = None  # in a command


_CRC = _Field("crc", 16, fixed=0)


def xtce_text(plan: Plan) -> str:
    about = f"The link to a safehold board flying {printable(plan.name)}"
    system = mdb.System("safehold", short_description=about, extra={"protocol": str(link.PROTOCOL)})
    _Telemetry(system, plan).add_replies()
    for apid, kind in link.MESSAGES.items():
        if issubclass(kind, link.Request):
            _add_command(system, kind.__name__, apid, _fields(plan, kind, ""))
            if kind is link.Tick:
                empty = replace(plan, loops=(), wheels=(), setpoint=(), shield=None)
                _add_command(system, "TickWithoutSample", apid, _fields(empty, kind, ""))
    return system.dumps(top_comment=False)


def _header(apid: int | None = None) -> list[_Field]:
    """The sender works out a command's length and CRC, and writes them over the zeros."""
    return [
        _Field("version", 3, fixed=0),
        _Field("packet_type", 1, fixed=1),
        _Field("secondary_header", 1, fixed=0),
        _Field("apid", 11, fixed=apid),
        _Field("sequence_flags", 2, fixed=3),
        _Field("sequence_count", 14),
        _Field("packet_length", 16, fixed=0),
    ]


def _fields(plan: Plan, kind: type[link.Message], prefix: str) -> list[_Field]:
    """A Report's events and a Chunk's data vary in number, so these end at their counts."""
    setpoint = () if plan.shield else plan.setpoint
    states = layout.states(plan)[: -len(setpoint + plan.channels) or None]
    wheels = [wheel.name for wheel in plan.wheels]
    lists: dict[str, list[list[_Field]]] = {
        "states": _reals("state_", states)
        + _reals("setpoint_", setpoint)
        + _reals("channel_", plan.channels),
        "proposed": _reals("proposed_", layout.commands(plan)),
        "wheel_speeds": _reals("speed_", (Signal(name, "rad/s") for name in wheels)),
        "wheel_frictions": _reals("", map(_reading, plan.wheels)),
        "wheels_powered": [[_Field(f"powered_{name}", 8)] for name in wheels],
        "actuators": _reals("actuator_", plan.actuators.signals),
        "outer": _reals("outer_" if plan.loops else "", layout.gauges(plan)),
        "inner": _reals("inner_", (Signal(loop.name) for loop in plan.loops)),
        "wheels": [_verdict(f"verdict_{name}") for name in wheels]
        + [_own_verdict(f"verdict_{one.name}", one.classes) for one in plan.classifiers],
    }
    choices = {
        "command": tuple(enumerate(map(printable, plan.modes.command_names))),
        "mode": tuple(enumerate(map(printable, plan.modes.mode_names))),
        "driver": _choices(Driver),
        "reason": _choices(Refusal),
        "restart_cause": _choices(Restart),
    }
    fields: list[_Field] = []
    for name, code in link.FIELDS[kind].items():
        if code.startswith("*"):
            count = len(lists[name]) if name in lists else None
            fields.append(_Field(f"{prefix}{name}_count", 16, fixed=count))
            fields += (field for item in lists.get(name, ()) for field in item)
        elif name == "findings":
            fields += _findings(8 * struct.calcsize(code))
        else:
            bits, unit = 8 * struct.calcsize(f">{code}"), name.rpartition("_")[2]
            held = bytes if code.endswith("s") else int
            unit = unit if unit in ("us", "ns") else ""
            fields.append(_Field(prefix + name, bits, held, unit, choices.get(name, ())))
    return list(_named_apart(fields))


def _reals(prefix: str, signals: Iterable[Signal]) -> list[list[_Field]]:
    named = ((prefix + one.name.replace(".", "_"), printable(one.unit)) for one in signals)
    return [[_Field(name, 32, float, unit)] for name, unit in named]


def _verdict(name: str) -> list[_Field]:
    return [
        _Field(f"{name}_spare", 1),
        _Field(f"{name}_known", 1),
        _Field(f"{name}_certified", 1),
        _Field(f"{name}_urgency", 2),
        _Field(f"{name}_anomaly", 3, choices=tuple(enumerate(ANOMALIES))),
    ]


def _own_verdict(name: str, classes: tuple[str, ...]) -> list[_Field]:
    choices = tuple(enumerate(map(printable, classes)))
    return [*_verdict(name)[:3], _Field(f"{name}_class", 5, choices=choices)]


def _reading(wheel: Wheel) -> Signal:
    unit = "A" if wheel.reading is Reading.CURRENT else "mNm"
    return Signal(f"{wheel.reading.name.lower()}_{wheel.name}", unit)


def _findings(bits: int) -> list[_Field]:
    return [_Field(f"finding_{Finding(1 << bit).name}".lower(), 1) for bit in range(bits)][::-1]


def _event(number: int) -> list[_Field]:
    return [
        _Field(f"event_{number}_kind", 8, choices=_choices(EventKind)),
        _Field(f"event_{number}_wheel", 8),
        _Field(f"event_{number}_value", 16),
    ]


def _choices(kind: type[IntEnum]) -> tuple[tuple[int, str], ...]:
    return tuple((one.value, one.name.lower()) for one in kind)


def _named_apart(fields: list[_Field]) -> Iterator[_Field]:
    taken: set[str] = set()
    for field in fields:
        name = re.sub(r"\W", "_", field.name, flags=re.ASCII)
        while name in taken:
            name += "_"
        taken.add(name)
        yield replace(field, name=name)


class _Telemetry:
    def __init__(self, system: mdb.System, plan: Plan) -> None:
        self._system, self._plan = system, plan
        self._parameters: dict[str, mdb.Parameter[Any]] = {}

    def add_replies(self) -> None:
        # The name under which space_packet_parser looks for the root.
        root = mdb.Container(self._system, "CCSDSPacket", self._entries(_header()), abstract=True)
        for apid, kind in link.MESSAGES.items():
            if issubclass(kind, link.Reply):
                name, is_report = kind.__name__, kind is link.Report
                fields = _fields(self._plan, kind, f"{name.lower()}_")
                container = mdb.Container(
                    self._system,
                    name,
                    self._entries(fields if is_report else [*fields, _CRC]),
                    base=root,
                    abstract=is_report,
                    condition=mdb.eq(self._parameters["apid"], apid),
                )
                if is_report:
                    self._add_endings(container)

    def _add_endings(self, report: mdb.Container) -> None:
        for count in range(_EVENTS_OF_NO_WHEEL + len(layout.verdicts(self._plan)) + 1):
            events = [field for number in range(1, count + 1) for field in _event(number)]
            mdb.Container(
                self._system,
                f"Report{count}",
                self._entries([*events, _CRC]),
                base=report,
                condition=mdb.eq(self._parameters[_EVENT_COUNT], count),
            )

    def _entries(self, fields: list[_Field]) -> list[mdb.ParameterEntry]:
        for field in fields:
            if field.name not in self._parameters:
                self._parameters[field.name] = self._parameter(field)
        return [mdb.ParameterEntry(self._parameters[field.name]) for field in fields]

    def _parameter(self, field: _Field) -> mdb.Parameter[Any]:
        named, unit = (self._system, field.name), field.unit or None
        if field.kind is bytes:
            return mdb.BinaryParameter(*named, encoding=mdb.BinaryEncoding(field.bits))
        if field.kind is float:
            return mdb.FloatParameter(*named, units=unit, encoding=mdb.float32_t)
        encoding = mdb.IntegerEncoding(field.bits)
        if field.choices:
            return mdb.EnumeratedParameter(*named, field.choices, encoding=encoding)
        bits = max(field.bits, 32)
        return mdb.IntegerParameter(*named, signed=False, bits=bits, units=unit, encoding=encoding)


def _add_command(system: mdb.System, name: str, apid: int, fields: list[_Field]) -> None:
    entries = [_command_entry(field) for field in (*_header(apid), *fields)]
    if link.MESSAGES[apid] is link.Chunk:
        octet = mdb.IntegerDataType(signed=False, encoding=mdb.uint8_t)
        data = mdb.ArrayArgument("data", octet, mdb.ArgumentValue(fields[-1].name))
        entries.append(mdb.ArgumentEntry(data))
    arguments = [one.argument for one in entries if isinstance(one, mdb.ArgumentEntry)]
    mdb.Command(system, name, arguments=arguments, entries=[*entries, _command_entry(_CRC)])


def _command_entry(field: _Field) -> mdb.FixedValueEntry | mdb.ArgumentEntry:
    name, bits, unit = field.name, field.bits, field.unit or None
    if field.fixed is not None:
        return mdb.FixedValueEntry(field.fixed.to_bytes(-(-bits // 8)), name, bits=bits)
    if field.kind is bytes:
        return mdb.ArgumentEntry(mdb.BinaryArgument(name, encoding=mdb.BinaryEncoding(bits)))
    if field.kind is float:
        return mdb.ArgumentEntry(mdb.FloatArgument(name, units=unit, encoding=mdb.float32_t))
    encoding = mdb.IntegerEncoding(bits)
    if field.choices:
        return mdb.ArgumentEntry(mdb.EnumeratedArgument(name, field.choices, encoding=encoding))
    return mdb.ArgumentEntry(
        mdb.IntegerArgument(name, signed=False, bits=max(bits, 32), units=unit, encoding=encoding)
    )
