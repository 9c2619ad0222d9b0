import io
import struct
import xml.etree.ElementTree as ET
from dataclasses import asdict, replace

import numpy as np
import pytest
import space_packet_parser
from cobs import cobs
from space_packet_parser.xtce.validation import validate_xtce

from safehold_offline.xtce import xtce_text
from safehold_runtime import flight, link
from safehold_runtime.bundle import BundleRefused
from safehold_runtime.events import ALARMS, ANOMALIES, Driver, Event, WheelStatus
from safehold_runtime.ground import Ground, LinkError
from safehold_runtime.signals import Signal
from support.bridges import unfinished
from support.command import assert_bad_input, in_process
from support.firmware import CORTEX, PYTHON
from support.plans import changed, make_plan, tick
from support.random_plans import random_plan, random_ticks, signals
from support.random_shields import random_shielded

# A packet with bits left over is only a warning to the parser.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def definition(text):
    return space_packet_parser.load_xtce(io.BytesIO(text.encode()))


def assert_valid(text):
    assert validate_xtce(
        io.BytesIO(text.encode()), print_results=False, allow_schema_download=False
    )


def assert_same_report(plan, report, row):
    assert (row["report_step"], row["report_armed"]) == (report.step, report.armed)
    assert row["report_driver"] == Driver(report.driver).name.lower()
    assert row["report_mode"] == plan.modes.mode_names[report.mode]
    assert sum(one for one in ~ALARMS if row[f"finding_{one.name.lower()}"]) == report.findings
    names = [f"actuator_{one.name}" for one in plan.actuators.signals]
    names += [f"{which}_{loop.name}" for which in ("outer", "inner") for loop in plan.loops]
    names += [f"proposed_{loop.name}_{one.name}" for loop in plan.loops for one in loop.commands]
    numbers = report.actuators + report.outer + report.inner + report.proposed
    np.testing.assert_array_equal([row[name] for name in names], numbers)
    for wheel, byte in zip(plan.wheels, report.wheels, strict=True):
        anomaly, *rest = (row[f"verdict_{wheel.name}_{part}"] for part in WheelStatus._fields)
        assert (ANOMALIES.index(anomaly), *rest) == WheelStatus.from_byte(byte)
    assert row["report_events_count"] == len(report.events)
    for number, event in enumerate(map(Event.from_word, report.events), 1):
        parts = [row[f"event_{number}_{part}"] for part in ("kind", "value", "wheel")]
        assert parts == [event.kind.name.lower(), event.value, event.subject]


def test_a_shield_names_its_own_states_and_gauges():
    plan = random_shielded(rng := np.random.default_rng(0), "drives")
    assert_valid(text := xtce_text(plan))
    assert text.count('name="state_s') == len(plan.shield.states)
    state, parser = flight.start(plan), definition(text)
    for report in (flight.step(state, sample) for sample in random_ticks(rng, plan, 10)):
        row = parser.parse_bytes(link.encode_packet(link.Packet(0, report)))
        found = row["s0"], row["s1"], row["proposed_s0"]
        np.testing.assert_array_equal(found, (*report.outer, report.proposed[0]))


@pytest.mark.parametrize("rig", [PYTHON, CORTEX], indirect=True)
def test_another_parser_decodes_a_recorded_run(rig, signed):
    rng, heard, recording = np.random.default_rng(3), bytearray(), io.BytesIO()
    plan, read = random_plan(rng, loops=2, wheels=2, features=15), rig.read
    rig.read = lambda: (heard.extend(data := read()), data)[1]
    ground = Ground(rig, 60, recording)
    ground.hello()
    with pytest.raises(LinkError):
        ground.tick(tick(0))
    with pytest.raises(BundleRefused):
        ground.upload(b"not a bundle")
    ground.upload(signed(plan))
    reports = [ground.tick(sample) for sample in random_ticks(rng, plan, 120)]
    status = ground.hello()

    packets = list(space_packet_parser.ccsds_generator(recording.getvalue()))
    assert set(packets) == {cobs.decode(bytes(frame)) for frame in heard.split(b"\0") if frame}
    rows = list(map(definition(xtce_text(plan)).parse_bytes, packets))
    assert {row["apid"] for row in rows} == {0x20, 0x21, 0x22, 0x23, 0x24}
    assert [row["refused_reason"] for row in rows if row["apid"] == 0x22] == ["not_an_image"]
    expected = asdict(status) | {"restart_cause": "activated"}
    assert {name: rows[-1][f"status_{name}"] for name in expected} == expected
    for report, row in zip(reports, rows[-121:-1], strict=True):
        assert_same_report(plan, report, row)
    assert len({report.wheels for report in reports}) > 2


def command_bits(root, name, values):
    """Lays a command out as the dictionary says, for which the parser has no code."""
    command = root.find(f".//{{*}}MetaCommand[@name='{name}']")
    types = {a.get("name"): a.get("argumentTypeRef") for a in command.iterfind(".//{*}Argument")}
    for argument in (entry.get("argumentRef") for entry in command.find(".//{*}EntryList")):
        kind = root.find(f".//{{*}}ArgumentTypeSet/*[@name='{types[argument]}']")
        value = values[argument] if argument in values else int(kind.get("initialValue"))
        if isinstance(value, str):
            value = int(kind.find(f".//*[@label='{value}']").get("value"))
        if isinstance(value, int):
            yield f"{value:0{kind.find('{*}IntegerDataEncoding').get('sizeInBits')}b}"
        else:
            floats = kind.find("{*}FloatDataEncoding") is not None
            yield from (f"{byte:08b}" for byte in (struct.pack(">f", value) if floats else value))


def test_every_command_is_laid_out_as_the_link_has_it():
    plan = make_plan(setpoint=(Signal("roll"),), channels=(Signal("heat"),))
    root, sha256 = ET.fromstring(xtce_text(plan)), bytes(range(32))
    values = {"sequence_count": 77, "sha256": sha256, "size": 9, "offset": 16, "data_count": 2}
    values |= {"data": b"ab", "now_us": 2**40, "taken_us": 5, "command": "use_fallback"}
    values |= {"state_loop0_x": 0.5, "state_loop0_v": -2.0, "speed_wheel0": 3.0}
    values |= {
        "friction_wheel0": 4.0,
        "powered_wheel0": 1,
        "carry": 1,
        "discard": 0,
        "setpoint_roll": 7.0,
        "channel_heat": 8.0,
    }
    requests = {
        "Hello": link.Hello(),
        "Begin": link.Begin(9, sha256),
        "Chunk": link.Chunk(16, b"ab"),
        "Activate": link.Activate(sha256),
        "Tick": link.Tick(2**40, 1, 5, (0.5, -2, 7, 8), (3,), (4,), b"\1"),
        "TickWithoutSample": link.Tick(2**40, 1, 5),
        "Confirm": link.Confirm(sha256),
        "Revert": link.Revert(),
        "Inquire": link.Inquire(),
        "Lift": link.Lift(),
        "Rehearse": link.Rehearse(sha256, 1, 0),
    }
    assert {one.get("name") for one in root.iterfind(".//{*}MetaCommand")} == set(requests)
    for name, request in requests.items():
        unfilled = unfinished(77, request)
        assert "".join(command_bits(root, name, values)) == "".join(f"{b:08b}" for b in unfilled)


def test_the_dictionary_keeps_to_what_openc3_reads():
    """By a reading of its xtce_parser.rb. OpenC3 itself is not run."""
    root = ET.fromstring(xtce_text(make_plan()))
    tags = {one.tag.partition("}")[2] for one in root.iter()}
    assert not tags & {"BooleanExpression", "LocationInContainerInBits", "ArrayArgumentType"}
    assert {one for one in tags if "Entry" in one} == {
        "EntryList",
        "ParameterRefEntry",
        "ArgumentRefEntry",
    }
    defined = set()
    for container in root.iterfind(".//{*}SequenceContainer"):
        assert {one.get("containerRef") for one in container.findall("{*}BaseContainer")} <= defined
        defined.add(container.get("name"))
    for container in root.iterfind(".//{*}SequenceContainer[@abstract='false']"):
        assert container.find(".//{*}Comparison").get("value").isdecimal()


def test_awkward_names_stay_text_and_stay_apart():
    plan = replace(make_plan(2, 0), name="<a> & \x01")
    odd = (Signal("a b", "<°/s>"), Signal("a.b", "\x07"), Signal("π"), *signals(1))
    text = xtce_text(changed(plan, "actuators.signals", odd))
    assert_valid(text)
    parameters = definition(text).parameters
    assert parameters["actuator_a_b"].parameter_type.unit == "<°/s>"
    assert parameters["actuator_a_b_"].parameter_type.unit == r"\x07"


def test_the_command_writes_a_valid_dictionary_or_says_why_not(signed, tmp_path):
    bundle, out = tmp_path / "bundle.bin", tmp_path / "link.xml"
    bundle.write_bytes(signed(make_plan()))
    assert_bad_input(in_process("xtce", bundle, "--out", bundle), "is an input")
    assert in_process("xtce", bundle, "--out", out, "--json").json["dictionary"] == str(out)
    assert_bad_input(in_process("xtce", out, "--out", bundle), "not a signed safehold bundle")
    assert_valid(out.read_text(encoding="utf-8"))
