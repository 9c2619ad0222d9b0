"""`safehold bridge`, between programs on loopback and a board on a pseudo-terminal."""

import hashlib
from contextlib import ExitStack, contextmanager

import pytest

from safehold_offline.signing import generate_link_key
from safehold_runtime import link
from safehold_runtime.bridge import Bridge
from safehold_runtime.ground import LinkError, connect
from support.boards import board_process, cable
from support.bridges import (
    PATIENCE_S,
    address_of,
    bridge_process,
    heard,
    loopback_socket,
    unfinished,
)
from support.command import assert_bad_input, in_process
from support.plans import make_plan, tick

pytestmark = pytest.mark.xdist_group("bridge")  # so that one worker starts the shared bridge
HELLO = link.Hello()


@pytest.fixture(scope="module")
def shared(key_files, signed, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    with (
        cable() as (near, far),
        board_process(far, key_files[1], store),
        bridge_process(near) as bridge,
    ):
        with connect(bridge.listens().url, patience_s=PATIENCE_S) as ground:
            ground.upload(signed(make_plan()))
        yield bridge


@pytest.fixture
def client():
    with loopback_socket() as udp:
        yield udp


@pytest.fixture
def bridge(shared):
    """Its board is at step 0."""
    with connect(shared.url, patience_s=PATIENCE_S) as ground:
        ground.lift()
    return shared


def test_clients_count_for_themselves_and_for_each_apid(bridge, client, signed):
    update = signed(make_plan(counter=6))
    sha256, size = hashlib.sha256(update).digest(), link.MAX_CHUNK_BYTES
    with loopback_socket() as other:
        assert bridge.ask(other, 0, link.Begin(len(update), sha256)) == link.Received(0)
        for count in range(4):
            # The flight software's count wraps, and then equals the other's.
            sequence = (count - 1) % link.SEQUENCES if count < 2 else count
            assert bridge.ask(client, sequence, tick(count)).step == count
            chunk = link.Chunk(count * size, update[count * size :][:size])
            assert bridge.ask(other, count, chunk) == link.Received((count + 1) * size)
        assert isinstance(bridge.ask(other, 0, link.Revert()), link.Received)
    status = bridge.ask(client, 0, HELLO)
    assert (status.steps, status.staged_size) == (4, 0)


def test_length_and_crc_may_be_left_to_the_bridge(bridge, client):
    whole = [link.encode_packet(link.Packet(0, tick(period))) for period in range(5)]
    forms = [
        unfinished(0, tick(0)),
        unfinished(0, tick(1))[:-2],
        whole[2][:-2] + bytes(2),
        whole[3][:-2],
        whole[4],
    ]
    for step, datagram in enumerate(forms):
        bridge.send(client, datagram)
        assert heard(client).message.step == step


def test_a_repeated_tick_steps_once(bridge, client):
    first = bridge.ask(client, 7, tick(0))
    assert bridge.ask(client, 7, HELLO).steps == 1
    assert bridge.ask(client, 7, tick(0)) == first
    assert bridge.ask(client, 7, tick(1)).step == 1
    assert bridge.ask(client, 7, HELLO).steps == 2


class SlowBoard:
    """Takes a minute over a request, on a clock of its own, and is lost at the first Hello."""

    def __init__(self):
        self.obeyed, self.now_s = [], 0.0

    def monotonic(self):
        return self.now_s

    def ask(self, request):
        if request == HELLO:
            raise LinkError("it is gone")
        self.obeyed.append(request)
        self.now_s += 60
        return link.Received(0)


def test_ticks_go_first_and_an_update_is_obeyed_again_only_if_it_is_sent_later(client, monkeypatch):
    monkeypatch.setattr("safehold_runtime.bridge.time", board := SlowBoard())
    lift, revert = link.Lift(), link.Revert()
    with loopback_socket() as udp, loopback_socket() as other:
        bridge = Bridge(udp, [], None)

        def obeyed(*sent):
            board.obeyed.clear()
            for sender, request in (*sent, (client, HELLO)):
                sender.sendto(unfinished(0, request), udp.getsockname())
            with pytest.raises(LinkError):
                bridge.serve(board)
            return board.obeyed

        sent = (client, lift), (other, revert), (client, lift), (other, tick(0))
        assert obeyed(*sent) == [tick(0), lift, revert]
        assert obeyed((client, lift), (other, tick(0))) == [lift]


def test_junk_gets_no_answer_and_never_reaches_the_board(bridge, client):
    good = link.encode_packet(link.Packet(1, tick(0)))
    junk = [
        *(b"", b"\0", bytes(8), b"\xff" * 60_000, good[:-5], good + b"\1"),
        good[:-1] + bytes([good[-1] ^ 1]),
        good[:5] + b"\1" + good[6:-2] + bytes(2),
        link.framed(good),
        link.encode_packet(link.Packet(1, link.Received(0))),
        # A packet whose frame no board would take, so that the bridge would wait in vain.
        link.encode_packet(link.Packet(1, link.Chunk(0, b"\1" * (link.MAX_FRAME_BYTES - 15)))),
    ]
    for datagram in junk:
        bridge.send(client, datagram)
        assert bridge.ask(client, 2, HELLO).steps == 0


def test_a_client_that_has_gone_troubles_no_other(bridge, client):
    with loopback_socket() as gone:
        bridge.send(gone, unfinished(0, tick(0)))
    assert bridge.ask(client, 0, tick(1)).step == 1


def test_flash_reaches_a_keyed_board_and_listeners_hear_it_all(key_files, signed, client, tmp_path):
    keyed = "--link-key", generate_link_key(tmp_path / "board")
    (bundle := tmp_path / "bundle.bin").write_bytes(signed(make_plan()))
    with ExitStack() as stack:
        near, far = stack.enter_context(cable())
        stack.enter_context(board_process(far, key_files[1], tmp_path / "store", *keyed))
        listeners = [stack.enter_context(loopback_socket()) for _ in range(2)]
        copies = [word for one in listeners for word in ("--telemetry", address_of(one))]
        bridge = stack.enter_context(bridge_process(near, *keyed, *copies)).listens()

        replies = [bridge.ask(client, 9, one) for one in (tick(0), HELLO, tick(1), HELLO)]
        expected = list(map(link.Packet, (0, 0, 1, 1), replies))
        assert [[heard(one) for _ in replies] for one in listeners] == [expected, expected]

        flash = "flash", bundle, "--port", bridge.url, "--patience", PATIENCE_S
        assert_bad_input(in_process(*flash, *keyed), "Leave out --link-key")
        assert in_process(*flash, "--json").json["counter"] == 5
        assert bridge.ask(client, 0, tick(0)).armed


def test_a_bridge_without_the_key_says_so(key_files, tmp_path):
    keyed = "--link-key", generate_link_key(tmp_path / "board")
    with (
        cable() as (near, far),
        board_process(far, key_files[1], tmp_path / "store", *keyed),
        bridge_process(near, "--patience", 0.2) as bridge,
    ):
        bridge.says("the board has a link key")


def test_a_board_vanishes_and_returns(key_files, signed, client, tmp_path):
    port, keyed = tmp_path / "port", ("--link-key", generate_link_key(tmp_path / "board"))

    @contextmanager
    def plugged_in():
        with cable() as (near, far), board_process(far, key_files[1], tmp_path / "store", *keyed):
            port.symlink_to(near)
            yield
            port.unlink()  # since another test may get the terminal's name

    with ExitStack() as stack:
        with plugged_in():
            bridge = stack.enter_context(bridge_process(port, *keyed)).listens()
            with connect(bridge.url, patience_s=PATIENCE_S) as ground:
                ground.upload(signed(make_plan()))
            assert bridge.ask(client, 0, tick(0)).step == 0
        bridge.send(client, unfinished(1, tick(1)))
        bridge.says("Waiting")
        bridge.send(client, unfinished(2, tick(2)))
        with plugged_in():
            status = bridge.listens().ask(client, 3, HELLO)
            assert (status.loaded, status.steps) == (1, 0)  # neither Tick was kept for it
            assert bridge.ask(client, 3, tick(3)).step == 0


@pytest.mark.parametrize("option", ["--listen", "--telemetry"])
@pytest.mark.parametrize(
    "address",
    [
        *("", "127.0.0.1", ":80", "127.0.0.1:x", "127.0.0.1:65536", "[::1", "udp://127.0.0.1:1"),
        *("127.0.0.1:1/x", "x@127.0.0.1:1"),
    ],
)
def test_a_bad_address_is_bad_input(option, address, tmp_path):
    run = in_process("bridge", "--port", tmp_path / "absent", option, address)
    assert_bad_input(run, "HOST:PORT")


def test_a_listener_needs_a_port_and_the_bridges_kind_of_address(tmp_path):
    for address in ("127.0.0.1:0", "[::1]:1"):
        run = in_process("bridge", "--port", tmp_path / "absent", "--telemetry", address)
        assert_bad_input(run, address)


def test_a_busy_or_missing_port_is_bad_input(client, tmp_path):
    with cable() as (near, _):
        run = in_process("bridge", "--port", near, "--listen", address_of(client))
    assert_bad_input(run, "cannot be listened on", "--listen")
    run = in_process("bridge", "--port", tmp_path / "absent", "--listen", "0")
    assert_bad_input(run, "cannot be opened")


def test_a_command_says_when_no_bridge_answers(client):
    url = f"udp://{address_of(client)}"
    assert_bad_input(in_process("board", "status", "--port", url, "--patience", 0.1), "not answer")
    assert_bad_input(in_process("board", "status", "--port", "udp://127.0.0.1"), "HOST:PORT")
