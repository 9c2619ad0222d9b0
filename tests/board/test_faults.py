import ctypes
import platform
import random
import time

import pytest

from safehold_runtime import flight, link
from safehold_runtime import ground as ground_module
from safehold_runtime.bundle import Refusal, decode_plan, encode_plan
from safehold_runtime.events import Driver, Event, EventKind, Finding, Restart
from safehold_runtime.ground import Ground, LinkError
from safehold_runtime.serve import serve
from safehold_sim.boards.cortex.debugger import symbols
from support.firmware import CORTEX, HOST, IN_RAM, NATIVE, PYTHON, CortexRig, HostRig, PythonRig
from support.plans import PERIOD_US, affine, changed, make_plan, refusal_of, tick
from support.random_plans import short_windows
from support.upsets import inject, most_periods

every_board = pytest.mark.parametrize("rig", [PYTHON, HOST, CORTEX], indirect=True)


def sample_at(period):
    speed = 100 + 10 * (period % 9)
    return tick(period, (period % 7 / 16, 0), speed, 4 + speed / 64)


def started(report):
    event = Event.from_word(report.events[0])
    assert (report.step, event.kind) == (0, EventKind.STARTED)
    return event.value


@pytest.mark.parametrize(
    ("rig", "flips"),
    [
        (PYTHON, 300),
        pytest.param("native", 100, marks=NATIVE.marks),
        pytest.param("host", 1000, marks=HOST.marks),
        pytest.param("cortex-m4", 40, marks=CORTEX.marks),
    ],
    indirect=["rig"],
)
def test_no_flipped_bit_goes_unnoticed_or_changes_a_report(rig, flips, signed):
    bundle = signed(short_windows(make_plan(), 5))
    in_ram = ("latches",) if isinstance(rig, PythonRig) else IN_RAM
    in_ram += ("scalars",) * isinstance(rig, HostRig)
    places = {name: name for name in in_ram} | {n: range(len(bundle)) for n in ("one", "two")}
    found = inject(rig, bundle, sample_at, places, flips)
    assert all(set(found[name]) == {1} for name in in_ram)


@every_board
def test_a_wheel_model_is_checked_before_its_verdict(rig, signed):
    # So long a bundle that the scrub does not come to the model in time.
    bundle = signed(short_windows(make_plan(claims=("x" * 1000,) * 40), 5))
    ground = rig.ground()
    ground.upload(bundle)
    for period in range(14):
        report = ground.tick(sample_at(period))
    assert report.wheels == b"\x60" and ground.hello().has_spare
    rig.flip_loaded(bundle.rindex(bytes(80) + b"\0\0\x80\xbf") + 83, 7)  # the last region's bias
    assert started(ground.tick(sample_at(14))) == Restart.BUNDLE_DAMAGED
    assert ground.hello().restarts == 1


@every_board
def test_a_policy_is_checked_before_every_step(rig, signed):
    policy = affine([0.75, 0, 0, 0, 0])
    plan = changed(make_plan(claims=("x" * 1000,) * 12), "loops.0.network.graph", affine([1]))
    bundle, ground = signed(changed(plan, "policy", policy)), rig.ground()
    ground.upload(bundle)
    for period in range(most_periods(bundle)):
        assert ground.tick(tick(period, (0.5, 0))).proposed == (0.375,)
    # The firmware copies a sector after it has answered, so the last may still be on its way.
    assert ground.hello().has_spare
    rig.flip_loaded(bundle.index(policy.nodes[-1].data.tobytes()) + 3, 7)
    report = ground.tick(tick(period + 1, (0.5, 0)))
    assert (started(report), report.proposed) == (Restart.BUNDLE_DAMAGED, (0.375,))


@every_board
def test_a_damaged_spare_is_mended_before_it_is_needed(rig, signed):
    bundle, ground = signed(make_plan()), rig.ground()
    ground.upload(bundle)
    spare = rig.slot_start(1 - rig.flash[12])
    for period in range(8):
        if period == 4:
            rig.flip_stored(spare + len(bundle) - 1, 3)
        assert ground.tick(tick(period)).step == period
    ground.hello()
    assert rig.flash[spare : spare + len(bundle)] == bundle


@pytest.mark.parametrize("rig", [HOST, CORTEX], indirect=True)
def test_with_no_spare_a_damaged_bundle_is_not_flown(rig, signed):
    bundle, ground = signed(make_plan()), rig.ground()
    ground.upload(bundle)
    rig.flip_loaded(bundle.index(b"motor"), 0)
    with pytest.raises(LinkError, match="no bundle"):
        ground.tick(tick(0))
    assert ground.hello().restart_cause == Restart.BUNDLE_DAMAGED
    assert ground.upload(bundle).loaded


@pytest.mark.parametrize("rig", [HOST], indirect=True)
def test_an_upset_in_the_record_in_ram_never_reaches_the_flash(rig, signed):
    ground, newer = rig.ground(), signed(make_plan(counter=6))
    ground.upload(signed(make_plan()))
    for restarts, byte in enumerate(range(3, 96, 4), 1):
        rig.flip("record", byte, 7)
        ground.stage(newer, most_chunks=0)
        status = ground.revert()
        assert (status.counter, status.minimum_counter) == (5, 5)
        assert (status.restart_cause, status.restarts) == (Restart.FAULT, restarts)


@pytest.mark.parametrize("rig", [PYTHON, NATIVE, HOST], indirect=True)
def test_a_late_period_disarms(rig, signed):
    ground = rig.ground()
    ground.upload(signed(make_plan()))
    reports = []
    for period, took_ns in enumerate((0, PERIOD_US * 1000, PERIOD_US * 1000 + 1, 0, 0)):
        rig.set_clock(took_ns)
        reports.append(ground.tick(tick(period)))
    assert [report.armed for report in reports] == [1, 1, 1, 0, 1]
    assert Event(EventKind.DISARMED, Finding.DEADLINE_MISSED).word in reports[3].events
    assert ground.hello().worst_step_ns == PERIOD_US * 1000 + 1


@pytest.mark.parametrize("rig", [CORTEX], indirect=True)
def test_the_cortex_cannot_keep_a_period_of_ten_microseconds(rig, signed):
    ground = rig.ground()
    ground.upload(signed(make_plan(period_us=10)))
    first, second = (ground.tick(tick(0, now_us=now, taken_us=now)) for now in (0, 10))
    assert (first.armed, second.armed, second.findings) == (1, 0, Finding.DEADLINE_MISSED)


@pytest.mark.parametrize("rig", [CORTEX], indirect=True)
@pytest.mark.parametrize(
    ("code", "cause"),
    [("fee7", Restart.WATCHDOG), ("00de", Restart.FAULT)],
    ids=["endless loop", "undefined instruction"],
)
def test_the_cortex_restarts_from_a_hang_or_a_fault_and_says_so(rig, signed, code, cause):
    ground = rig.ground()
    ground.upload(signed(make_plan()))
    rig.flip("plan", 0, 0)
    assert started(ground.tick(tick(0))) == Restart.BUNDLE_DAMAGED
    assert ground.hello().armed
    with rig.board.debugger.halted() as probe:
        # QEMU puts the code back at a reset, as if the upset had been in a register.
        probe.write(symbols(rig.board.firmware)["sh_begin_step"], bytes.fromhex(code))
    report = ground.tick(tick(1))
    assert (started(report), report.driver) == (cause, Driver.FALLBACK)
    status = ground.hello()
    assert (status.restart_cause, status.restarts) == (cause, 2)
    rig.power_cycle()
    status = rig.ground().hello()
    assert (status.restart_cause, status.restarts) == (Restart.POWER_ON, 0)


@pytest.mark.parametrize("rig", [PYTHON], indirect=True)
@pytest.mark.parametrize(
    ("trouble", "cause"),
    [(lambda: time.sleep(60), Restart.WATCHDOG), (lambda: 1 / 0, Restart.FAULT)],
)
def test_the_python_board_does_too(rig, signed, monkeypatch, trouble, cause):
    rig.ground().upload(signed(make_plan()))
    request, replies = link.frame(link.Packet(100, tick(0))), []

    class Line:
        write = replies.append

        def read(self):
            if replies:
                raise OSError("unplugged")
            return request

    monkeypatch.setattr(flight, "step", lambda *_: (monkeypatch.undo(), trouble()))
    serve(rig.board, Line(), watchdog_s=1)
    (packet,) = link.Deframer().feed(replies[0])
    assert started(packet.message) == cause
    assert rig.board.status().restarts == 1


def set_own_arithmetic(mxcsr):
    libm, environment = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    libm.fegetenv(environment)
    environment[7] = mxcsr
    libm.fesetenv(environment)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it sets an x86 register")
@pytest.mark.parametrize("rig", [PYTHON, NATIVE, HOST], indirect=True)
@pytest.mark.parametrize(
    "bits", [0x8000, 0x40, 0x2000, 0x4000, 0x6000], ids=["ftz", "daz", "down", "up", "to zero"]
)
def test_nothing_flies_with_other_arithmetic_than_was_proved(rig, signed, bits):
    bundle, ground, usual = signed(make_plan()), rig.ground(), 0x1F80
    ground.upload(bundle)
    set_arithmetic = getattr(rig, "set_arithmetic", set_own_arithmetic)
    set_arithmetic(usual | bits)
    try:
        with pytest.raises(LinkError, match="no bundle"):
            ground.tick(tick(0))
        assert refusal_of(ground.upload, bundle) is Refusal.WRONG_ANSWER
    finally:
        set_arithmetic(usual)
    assert ground.upload(bundle).loaded


class BadLine:
    """Drops, changes and repeats bytes and whole frames both ways, and can be pulled out."""

    def __init__(self, port):
        self.port, self.rng, self.history = port, random.Random(0), [b""]
        self.sends = self.hears = True
        self.heard = b""

    def damaged(self, data):
        at, byte = self.rng.randrange(len(data) + 1), self.rng.randbytes(1)
        start, end = data[:at], data[at + 1 :]
        ways = [b"", start, start + end, start + byte + end, data[: at + 1] + data[at:], data * 2]
        return self.rng.choice(ways) if self.rng.random() < 0.4 else data

    def write(self, data):
        self.history.append(data)
        stale = self.rng.choice(self.history) if self.rng.random() < 0.2 else b""
        self.port.write(stale + self.damaged(data) if self.sends else data[: len(data) // 2])

    def read(self):
        # By whole frames, or one that a busy machine delivers in pieces would never get through.
        self.heard += self.port.read()
        if not (any(self.heard) and self.heard.endswith(b"\0")):
            return b""
        data, self.heard = self.heard, b""
        return self.damaged(data) if self.hears else b""


@every_board
def test_a_bad_line_and_a_pulled_cable_change_no_result(rig, signed, monkeypatch):
    monkeypatch.setattr(ground_module, "_REPEAT_AFTER_S", 0.02 * isinstance(rig, CortexRig))
    monkeypatch.setattr(ground_module, "_BACK_OFF", 1.1)
    monkeypatch.setattr("safehold_sim.boards.simulated.READ_WAIT_S", 0.005)
    plan, line = short_windows(make_plan(), 5), BadLine(rig)
    twin, ground = flight.start(decode_plan(encode_plan(plan)), Restart.ACTIVATED), Ground(line, 60)
    ground.hello()
    ground.upload(signed(plan))
    periods = 50 if isinstance(rig, CortexRig) else 200
    for period in range(periods):
        if period % 50 in (10, 30):
            # Pulled in the middle of the request, or else once the board has acted on it.
            line.sends, line.hears = period % 50 == 30, False
            with monkeypatch.context() as patch, pytest.raises(LinkError, match="did not answer"):
                patch.setattr(ground, "_patience_s", 0.05)
                ground.tick(sample_at(period))
            line.sends = line.hears = True
            ground.hello()
        assert ground.tick(sample_at(period)) == flight.step(twin, sample_at(period))
    assert ground.hello().steps == periods
