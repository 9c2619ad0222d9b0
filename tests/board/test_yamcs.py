"""The configuration for Yamcs, and a real Yamcs if SAFEHOLD_YAMCS names the folder of its jars."""

import base64
import hashlib
import json
import os
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.error import HTTPError

import pytest

from safehold_offline.yamcs_config import HTTP_PORT, TELEMETRY_PORT
from safehold_runtime import link
from safehold_runtime.ground import connect
from safehold_runtime.port import DEFAULT_LISTEN
from safehold_runtime.subscribers import subscribers_at
from support.boards import board_process, cable
from support.bridges import PATIENCE_S, bridge_process, unfinished
from support.command import assert_bad_input, in_process
from support.plans import PERIOD_US, make_plan, tick

JARS = os.environ.get("SAFEHOLD_YAMCS")
AWKWARD = "a: #b 'c' \"d\" {e} *π"


@pytest.fixture
def bundle(signed, tmp_path):
    (path := tmp_path / "bundle.bin").write_bytes(signed(make_plan()))
    return path


def test_the_configuration_is_written_once_and_is_then_the_users(bundle, tmp_path):
    out = tmp_path / AWKWARD / "link.xml"
    folder = Path(in_process("xtce", bundle, "--out", out, "--json").json["yamcs"])
    server, instance = folder / "yamcs.yaml", folder / "yamcs.safehold.yaml"
    assert folder.parent == out.parent
    assert "address: 127.0.0.1" in server.read_text() and not server.stat().st_mode & 0o077
    assert json.loads((text := instance.read_text()).split("file: ")[1].split("\n")[0]) == str(out)
    server.write_text("mine")
    instance.unlink()
    assert "yamcs.yaml, processor.yaml" in in_process("xtce", bundle, "--out", out).out
    assert (server.read_text(), instance.read_text()) == ("mine", text)


def test_a_configuration_that_cannot_be_written_leaves_no_dictionary(bundle, tmp_path):
    (tmp_path / "link.xml.yamcs").write_text("mine")
    assert_bad_input(in_process("xtce", bundle, "--out", tmp_path / "link.xml"), "link.xml.yamcs")
    assert_bad_input(in_process("xtce", bundle, "--out", tmp_path / "${x}.xml"), "variable")
    assert {one.name for one in tmp_path.iterdir()} == {"bundle.bin", "link.xml.yamcs"}


def test_a_dictionary_that_is_no_file_has_no_configuration(bundle):
    assert in_process("xtce", bundle, "--out", os.devnull, "--json").json["yamcs"] is None


def free_port(kind):
    with socket.socket(socket.AF_INET, kind) as one:
        one.bind(("127.0.0.1", 0))
        return one.getsockname()[1]


class Yamcs:
    def __init__(self, process, port):
        self._process, self._url = process, f"http://127.0.0.1:{port}/api"
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def call(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        with self._opener.open(self._url + path, data, PATIENCE_S) as reply:
            return json.load(reply)

    def until(self, holds):
        give_up = time.monotonic() + PATIENCE_S
        while self._process.poll() is None and time.monotonic() < give_up:
            with suppress(OSError):
                if holds():
                    return
            time.sleep(0.1)
        pytest.fail("Yamcs stopped, or never showed what was expected")

    def value(self, name):
        shown = self.call(f"/processors/safehold/realtime/parameters/safehold/{name}")
        return next((v for k, v in shown.get("engValue", {}).items() if k != "type"), None)

    def shows(self, name, value):
        self.until(lambda: str(self.value(name)) == str(value))

    def command(self, name, **arguments):
        path = f"/processors/safehold/realtime/commands/safehold/{name}"
        return base64.b64decode(self.call(path, {"args": arguments})["binary"])


@contextmanager
def yamcs_process(folder, http_port):
    command = ["java", "-cp", f"{JARS}/*", "org.yamcs.YamcsServer", "--etc-dir", folder]
    with subprocess.Popen(command, cwd=folder.parents[1]) as process:
        try:
            yamcs = Yamcs(process, http_port)
            yamcs.until(lambda: yamcs.call("/instances/safehold")["state"] == "RUNNING")
            yield yamcs
        finally:
            process.kill()


def test_a_subscriber_that_does_not_keep_up_is_cut_off_and_holds_up_no_other():
    address = "127.0.0.1", free_port(socket.SOCK_STREAM)
    with (
        subscribers_at(str(address[1])) as stream,
        socket.create_connection(address) as slow,
        socket.create_connection(address) as quick,
    ):
        for number in range(1000):
            stream.publish(packet := number.to_bytes(2) * 8000)
            assert quick.recv(len(packet), socket.MSG_WAITALL) == packet
        assert 0 < len(slow.makefile("rb").read()) < 1000 * len(packet)


@pytest.mark.skipif(not JARS, reason="SAFEHOLD_YAMCS does not name the folder of Yamcs's jars")
def test_yamcs_shows_a_flying_board_and_commands_it(bundle, signed, key_files, tmp_path):
    http, telemetry = free_port(socket.SOCK_STREAM), free_port(socket.SOCK_STREAM)
    out = tmp_path / AWKWARD / "link.xml"
    folder = Path(in_process("xtce", bundle, "--out", out, "--json").json["yamcs"])
    with ExitStack() as stack:
        near, far = stack.enter_context(cable())
        stack.enter_context(board_process(far, key_files[1], tmp_path / "store"))
        listener = "--stream", f"127.0.0.1:{telemetry}"
        bridge = stack.enter_context(bridge_process(near, *listener)).listens()
        ports = {HTTP_PORT: http, TELEMETRY_PORT: telemetry}
        for path in folder.iterdir():
            text = path.read_text()
            for usual, ours in (*ports.items(), (DEFAULT_LISTEN.split(":")[1], bridge.port)):
                text = text.replace(f"port: {usual}\n", f"port: {ours}\n")
            path.write_text(text)
        yamcs = stack.enter_context(yamcs_process(folder, http))
        yamcs.until(lambda: yamcs.call("/links/safehold/replies")["status"] == "OK")
        flying = stack.enter_context(connect(bridge.url, patience_s=PATIENCE_S))

        flying.upload(bundle.read_bytes())
        reports = [flying.tick(tick(period, (0.125, 0))) for period in range(5)]
        yamcs.shows("report_step", 4)
        assert yamcs.value("report_driver") == "network"
        assert yamcs.value("actuator_motor") == reports[-1].actuators[0] == -0.5
        assert yamcs.value("status_counter") == 5

        now_us = 5 * PERIOD_US
        sample = {"state_loop0_x": 0.125, "state_loop0_v": 0, "powered_wheel0": 1}
        sample |= {"speed_wheel0": 0, "friction_wheel0": 0}
        yamcs.command("Tick", now_us=now_us, taken_us=now_us, command="use_fallback", **sample)
        yamcs.shows("report_step", 5)
        assert yamcs.value("report_driver") == "fallback"
        assert yamcs.value("event_1_kind") == "mode_changed"

        update = signed(make_plan(counter=6))
        sha256 = hashlib.sha256(update).digest()
        yamcs.command("Begin", size=len(update), sha256=sha256.hex())
        for offset in range(0, len(update), link.MAX_CHUNK_BYTES):
            data = update[offset : offset + link.MAX_CHUNK_BYTES]
            sent = yamcs.command("Chunk", offset=offset, data_count=len(data), data=data.hex())
            assert sent == unfinished(0, link.Chunk(offset, data))
            yamcs.shows("received_size", offset + len(data))
        for name in ("Activate", "Confirm"):
            yamcs.command(name, sha256=sha256.hex())
        yamcs.command("Hello")
        yamcs.shows("status_minimum_counter", 6)
        assert flying.hello().bundle_sha256 == sha256

        with pytest.raises(HTTPError, match="400"):
            yamcs.command("Hello", packet_type=0)
        history = "/archive/safehold/parameters/safehold/report_step?source=replay"
        yamcs.until(lambda: len(yamcs.call(history).get("parameter", ())) == 6)
