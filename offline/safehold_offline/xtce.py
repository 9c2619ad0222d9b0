"""A mission's link as an XTCE dictionary, made from the table that the boards use.

Lists are laid out as plain fields under the mission's names, since not every reader has arrays.
The XML keeps to what OpenC3's parser reads aright, which is far less than the schema allows:

- It skips a `FixedValueEntry`, so a command's constants are arguments with an initial value.
- It skips a `BooleanExpression`, so a reply is told by a `Comparison`.
- It takes `previousEntry` for a count of bytes, so entries have no location and just follow on.
- It stops at an array of varying length, so a Chunk's data are binary.
- It reads once through, so a base comes before what extends it.
"""

import re
import struct
import xml.etree.ElementTree as ET
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum

from safehold_runtime import layout, link
from safehold_runtime.console import printable
from safehold_runtime.events import ANOMALIES, Driver, EventKind, Finding, Restart
from safehold_runtime.plan import Plan, Reading, Wheel
from safehold_runtime.refusal import Refusal
from safehold_runtime.signals import Signal

SYSTEM = "safehold"
ROOT_CONTAINER = "CCSDSPacket"  # the name under which space_packet_parser looks for it
_NAMESPACE = "http://www.omg.org/spec/XTCE/20180204"
_SCHEMA = "https://www.omg.org/spec/XTCE/20180204/SpaceSystem.xsd"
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
    default: int | None = None  # in a command
    counted_by: str = ""  # the field that gives its length in bytes, if that varies


_CRC = _Field("crc", 16, default=0)


def xtce_text(plan: Plan) -> str:
    about = f"The link to a safehold board flying {printable(plan.name)}"
    schema = {
        "xmlns": _NAMESPACE,
        "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
        "xsi:schemaLocation": f"{_NAMESPACE} {_SCHEMA}",
    }
    system = ET.Element("SpaceSystem", schema, name=SYSTEM, shortDescription=about)
    _add(system, "AncillaryDataSet/AncillaryData", name="protocol").text = str(link.PROTOCOL)
    _add_replies(_Telemetry(system), plan)
    _add_requests(_Commands(system), plan)
    ET.indent(system)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ET.tostring(system, "unicode")}\n'


def _header(apid: int | None = None) -> list[_Field]:
    """The bridge, or else the sender, works out a command's length and CRC."""
    return [
        _Field("version", 3, fixed=0),
        _Field("packet_type", 1, fixed=1),
        _Field("secondary_header", 1, fixed=0),
        _Field("apid", 11, fixed=apid),
        _Field("sequence_flags", 2, fixed=3),
        _Field("sequence_count", 14, default=0),
        _Field("packet_length", 16, default=0),
    ]


def _fields(plan: Plan, kind: type[link.Message], prefix: str, filled: bool = True) -> list[_Field]:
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
    if not filled:
        lists = {name: [] for name in lists}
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


def _add(parent: ET.Element, path: str, **attributes: object) -> ET.Element:
    """Nested elements, such as "A/B". The innermost gets the attributes, and is returned."""
    for tag in path.split("/"):
        parent = ET.SubElement(parent, tag)
    for name, value in attributes.items():
        parent.set(name, str(value).lower() if isinstance(value, bool) else str(value))
    return parent


def _add_type(types: ET.Element, role: str, name: str, field: _Field) -> ET.Element:
    """The role is "Parameter" or "Argument"."""
    kind = {int: "Enumerated" if field.choices else "Integer", float: "Float", bytes: "Binary"}
    made = _add(types, f"{kind[field.kind]}{role}Type", name=name)
    if field.unit:
        _add(made, "UnitSet/Unit").text = field.unit
    if field.kind is bytes:
        size = _add(made, "BinaryDataEncoding/SizeInBits")
        if field.counted_by:
            varying = _add(size, "DynamicValue")
            _add(varying, "ArgumentInstanceRef", argumentRef=field.counted_by)
            _add(varying, "LinearAdjustment", slope=8)
        else:
            _add(size, "FixedValue").text = str(field.bits)
    elif field.kind is float:
        made.set("sizeInBits", str(field.bits))
        _add(made, "FloatDataEncoding", sizeInBits=field.bits, encoding="IEEE754_1985")
    else:
        _add(made, "IntegerDataEncoding", sizeInBits=field.bits, encoding="unsigned")
        if field.choices:
            labels = _add(made, "EnumerationList")
            for value, label in field.choices:
                _add(labels, "Enumeration", value=value, label=label)
        else:
            made.attrib.update(signed="false", sizeInBits=str(max(field.bits, 32)))
    return made


class _Telemetry:
    def __init__(self, system: ET.Element) -> None:
        section = _add(system, "TelemetryMetaData")
        self._types = _add(section, "ParameterTypeSet")
        self._parameters = _add(section, "ParameterSet")
        self._containers = _add(section, "ContainerSet")
        self._named: set[str] = set()

    def add(
        self,
        name: str,
        fields: Iterable[_Field],
        extends: tuple[str, str, int] | None = None,  # a base, where its parameter has this value
        abstract: bool = False,
    ) -> None:
        container = _add(self._containers, "SequenceContainer", name=name, abstract=abstract)
        entries = _add(container, "EntryList")
        for field in fields:
            if field.name not in self._named:
                self._named.add(field.name)
                _add_type(self._types, "Parameter", field.name, field)
                _add(self._parameters, "Parameter", name=field.name, parameterTypeRef=field.name)
            _add(entries, "ParameterRefEntry", parameterRef=field.name)
        if extends:
            base, parameter, value = extends
            of_base = _add(container, "BaseContainer", containerRef=base)
            _add(of_base, "RestrictionCriteria/Comparison", parameterRef=parameter, value=value)


class _Commands:
    def __init__(self, system: ET.Element) -> None:
        section = _add(system, "CommandMetaData")
        self._types = _add(section, "ArgumentTypeSet")
        self._commands = _add(section, "MetaCommandSet")

    def add(self, name: str, fields: Iterable[_Field]) -> None:
        """Each has a header of its own: space_packet_parser's validator refuses a shared one."""
        command = _add(self._commands, "MetaCommand", name=name)
        arguments = _add(command, "ArgumentList")
        entries = _add(_add(command, "CommandContainer", name=name), "EntryList")
        for field in fields:
            type_name = f"{name}__{field.name}"
            self._add_argument_type(type_name, field)
            _add(arguments, "Argument", name=field.name, argumentTypeRef=type_name)
            _add(entries, "ArgumentRefEntry", argumentRef=field.name)

    def _add_argument_type(self, name: str, field: _Field) -> None:
        made = _add_type(self._types, "Argument", name, field)
        if field.fixed is not None:
            made.set("initialValue", str(field.fixed))
            only = {"minInclusive": field.fixed, "maxInclusive": field.fixed}
            _add(made, "ValidRangeSet/ValidRange", **only)
        elif field.default is not None:
            made.set("initialValue", str(field.default))


def _add_replies(telemetry: _Telemetry, plan: Plan) -> None:
    telemetry.add(ROOT_CONTAINER, _header(), abstract=True)
    for apid, kind in link.MESSAGES.items():
        if issubclass(kind, link.Reply):
            name, is_report = kind.__name__, kind is link.Report
            fields = _fields(plan, kind, f"{name.lower()}_") + ([] if is_report else [_CRC])
            telemetry.add(name, fields, (ROOT_CONTAINER, "apid", apid), abstract=is_report)
    for count in range(_EVENTS_OF_NO_WHEEL + len(layout.verdicts(plan)) + 1):
        events = [field for number in range(1, count + 1) for field in _event(number)]
        telemetry.add(f"Report{count}", [*events, _CRC], ("Report", _EVENT_COUNT, count))


def _add_requests(commands: _Commands, plan: Plan) -> None:
    for apid, kind in link.MESSAGES.items():
        if issubclass(kind, link.Request):
            fields = _fields(plan, kind, "")
            if kind is link.Chunk:
                fields.append(_Field("data", 0, bytes, counted_by=fields[-1].name))
            commands.add(kind.__name__, [*_header(apid), *fields, _CRC])
            if kind is link.Tick:
                empty = _fields(plan, kind, "", filled=False)
                commands.add("TickWithoutSample", [*_header(apid), *empty, _CRC])
