"""A board with a link key, against forged, altered and replayed frames on a port of our own."""

import socket
import threading
from types import SimpleNamespace

import pytest
import serial
import serial.rfc2217
from cobs import cobs
from cryptography.hazmat.primitives import hashes, hmac

from safehold_runtime import link
from safehold_runtime.authentication import AuthenticatedPort, read_link_key
from safehold_runtime.ground import Ground, KeyWanted, LinkError, connect
from safehold_runtime.port import is_remote
from support.barring import barring_plan
from support.boards import board_process, cable
from support.command import assert_bad_input, in_process
from support.firmware import EVERY, HOST, MODELLED, PYTHON, PythonRig
from support.flights import fly, scenario
from support.plans import make_plan, tick

KEY = bytes(range(32))
every_board = pytest.mark.parametrize("rig", [PYTHON, HOST, MODELLED], indirect=True)


def tag(key, *parts):
    """As the manual has it, by another library."""
    mac = hmac.HMAC(key, hashes.SHA256())
    mac.update(b"".join(parts))
    return mac.finalize()[:16]


def request(message, sequence, session, number, key=KEY):
    numbered = link.encode_packet(link.Packet(sequence, message)) + number.to_bytes(8)
    return numbered + tag(key, b"Q", session.to_bytes(8), numbered)


def answer(rig, content):
    """The reply's message, whose tag must be right if it has one."""
    if not (frame := rig.receive(link.framed(content))):
        return None
    reply = cobs.decode(frame.strip(b"\0"))
    if bare := link.decode_packet(reply):
        assert bare.message == link.Challenge(0, 0)
        return bare.message
    assert reply[-16:] == tag(KEY, b"A", content[-16:], reply[:-16])
    return link.decode_packet(reply[:-16]).message


def flown_and_overheard(rig, signed):
    rig.set_link_key(KEY)
    heard, write = [], rig.write
    rig.write = lambda data: (heard.append(cobs.decode(data.strip(b"\0"))), write(data))
    ground = rig.ground()
    ground.upload(signed(barring_plan("default")))
    ground.lift()
    ground.tick(tick(0, command=1))
    assert ground.tick(tick(1)).step == 1
    rig.write = write
    return ground, heard


@every_board
def test_forged_altered_and_replayed_requests_change_nothing(rig, signed):
    ground, heard = flown_and_overheard(rig, signed)
    before = ground.hello(), ground.inquire(), bytes(rig.flash)
    now, sequence = answer(rig, heard[0]), before[0].last_sequence + 1
    genuine = request(link.Lift(), sequence, now.session, now.number + 1)
    attempts = [
        *heard,
        *(genuine[:size] for size in range(len(genuine))),
        genuine + b"\0",
        request(link.Lift(), sequence, now.session, now.number + 1, bytes(32)),
        request(link.Lift(), sequence, now.session ^ 1, now.number + 1),
        request(link.Lift(), sequence, now.session, now.number),
        link.encode_packet(link.Packet(sequence, link.Revert())) + genuine[-24:],
    ]
    for bit in range(8 * len(genuine)):
        attempts.append((int.from_bytes(genuine) ^ 1 << bit).to_bytes(len(genuine)))
    assert {type(answer(rig, one)) for one in attempts} == {link.Challenge, type(None)}
    assert answer(rig, heard[0]) == now
    assert (ground.hello(), ground.inquire(), bytes(rig.flash)) == before
    now = answer(rig, heard[0])
    genuine = request(link.Lift(), sequence, now.session, now.number + 1)
    assert [type(answer(rig, genuine)) for _ in range(2)] == [link.Received, link.Challenge]
    assert before[1].bars and not ground.inquire().bars


@every_board
def test_no_request_outlives_a_restart_and_the_ground_goes_on(rig, signed):
    ground, heard = flown_and_overheard(rig, signed)
    sessions = set()
    for _ in range(60):
        rig.power_cycle()
        (challenge,) = {answer(rig, one) for one in heard}
        sessions.add(challenge.session)
        assert ground.tick(tick(2)).step == 0 and ground.inquire().bars
    assert len(sessions) == 60


@pytest.mark.parametrize("rig", [HOST, MODELLED], indirect=True)
def test_a_start_that_cannot_be_counted_obeys_nothing_until_it_is(rig, signed):
    ground, heard = flown_and_overheard(rig, signed)
    rig.fault(EVERY, 0, False)
    rig.power_cycle()
    now = answer(rig, heard[0])
    assert isinstance(answer(rig, request(link.Hello(), 0, now.session, 1)), link.Challenge)
    rig.fault(2**32 - 1, 0, False)
    assert ground.hello().loaded


@every_board
def test_a_request_that_was_kept_back_dies_with_its_ground_program(rig, signed):
    ground, _ = flown_and_overheard(rig, signed)
    held, write = [], rig.write
    rig.write = held.append
    for sequence in range(100, 400):
        ground.port.write(link.frame(link.Packet(sequence, link.Lift())))
    rig.write = write
    later = rig.ground()
    rig.receive(b"".join(held))
    assert later.inquire().bars


def test_a_challenge_revives_no_request_that_was_kept_back(key, signed):
    ground, _ = flown_and_overheard(rig := PythonRig(key.public_key()), signed)
    held, write = [], rig.write

    def raise_the_number(data):
        content = cobs.decode(data.strip(b"\0"))
        rig.write = held.append
        write(link.framed(content[:-24] + b"\xff" * 8 + content[-16:]))

    for rig.write in (raise_the_number, *[held.append] * 5, raise_the_number):
        ground.port.write(link.frame(link.Packet(300, link.Lift())))
        ground.port.read()
    rig.write = write
    assert ground.tick(tick(2, command=1)).step == 2
    rig.receive(b"".join(held))
    assert ground.inquire().bars


def test_a_reply_that_was_kept_back_is_over_once_a_later_one_comes(key, signed):
    ground, _ = flown_and_overheard(rig := PythonRig(key.public_key()), signed)
    ground.port.write(link.frame(link.Packet(0, link.Inquire())))
    held = rig.read()
    ground.inquire()
    rig.waiting = held
    assert ground.port.read() == b""


def test_the_ground_takes_no_forged_or_recorded_reply(key, signed):
    flown_and_overheard(rig := PythonRig(key.public_key()), signed)
    recorded, read = [], rig.read
    rig.read = lambda: (recorded.append(data := read()), data)[1]
    status = rig.ground().hello()
    recorded.append(link.frame(link.Packet(0, status)))
    player = SimpleNamespace(write=len, read=lambda: b"".join(recorded))
    with pytest.raises(LinkError):
        Ground(AuthenticatedPort(player, KEY), 0.05).hello()
    for port in (rig, AuthenticatedPort(rig, bytes(32))):
        with pytest.raises(KeyWanted):
            Ground(port, 0.05).hello()


@pytest.mark.usefixtures("no_plots")
def test_the_commands_take_a_key_and_a_recording_has_none_of_it(pendulum_build, tmp_path):
    build, key = (
        pendulum_build,
        in_process("keygen", "--link", tmp_path / "a", "--json").json["link_key"],
    )
    assert_bad_input(in_process("keygen", "--link", tmp_path / "a"), "already exists")
    options = (
        build.public_key,
        tmp_path / "store",
        "--link-key",
        key,
        "--record",
        tmp_path / "f.rec",
    )
    with cable() as (near, far), board_process(far, *options) as process:
        keyless = in_process("flash", build.out, "--port", near, "--patience", 1)
        assert_bad_input(keyless, "has a link key", "--link-key")
        assert in_process("flash", build.out, "--port", near, "--link-key", key).code == 0
        assert in_process("board", "status", "--port", near, "--link-key", key).code == 0
        (outcome,) = fly(
            build, tmp_path / "runs", scenario(tmp_path), board=near, link_key=tmp_path / "a.link"
        )
        process.terminate()
        process.wait(60)
    again = in_process(
        "replay", build.out, tmp_path / "f.rec", "--trust", build.public_key, "--json"
    )
    assert outcome.failures == () and again.json["digest"] == outcome.digest


def test_a_key_file_is_read_as_it_was_saved_and_only_if_it_is_private(key_files, tmp_path):
    path = tmp_path / "a.link"
    path.write_bytes(f"\ufeffsafehold link key 1\r\n{KEY.hex().upper()}\r\n\r\n".encode())
    options = "board", "status", "--port", "loop://", "--link-key"
    path.chmod(0o644)
    assert_bad_input(in_process(*options, path), "chmod 600")
    assert_bad_input(in_process(*options, key_files[0]), "is not a link key")
    path.chmod(0o600)
    assert read_link_key(path) == KEY


@pytest.mark.parametrize(
    "url",
    [
        *("socket://192.0.2.1:5", "RFC2217://board.invalid:5", "socket://127.0.0.1@192.0.2.1:5"),
        *("socket://127.0.0.1.invalid:5", "socket://[2001:db8::1]:5", "socket://[:5"),
    ],
)
def test_run_refuses_a_network_without_a_key_before_it_connects(
    url, key_files, tmp_path, monkeypatch
):
    monkeypatch.setattr(serial, "serial_for_url", lambda *_, **__: pytest.fail("it connects"))
    run = in_process("run", "--port", url, "--trust", key_files[1], "--store", tmp_path)
    assert_bad_input(run, "on a network", "--link-key")


def test_loopback_and_devices_need_no_key():
    local = "socket://127.0.0.9:5", "rfc2217://localhost:5", "socket://[::1]:5", "/dev/ttyS0"
    assert not any(map(is_remote, (*local, "loop://")))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of pyserial's thread
def test_a_port_server_by_rfc_2217(key, signed):
    rig = PythonRig(key.public_key())

    def serve(server):
        with server.accept()[0] as line:
            manager = serial.rfc2217.PortManager(
                serial.serial_for_url("loop://"), SimpleNamespace(write=line.sendall)
            )
            while data := line.recv(4096):
                line.sendall(b"".join(manager.escape(rig.receive(b"".join(manager.filter(data))))))

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, args=[server], daemon=True).start()
        with connect(f"rfc2217://127.0.0.1:{server.getsockname()[1]}") as ground:
            assert ground.upload(signed(make_plan())).loaded
