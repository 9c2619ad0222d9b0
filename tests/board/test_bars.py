"""A bar on the network lasts until the ground lifts it."""

import hashlib
import random
from contextlib import suppress
from dataclasses import replace

import pytest

from safehold_runtime import flight, link
from safehold_runtime.board import RETRY_PERIODS
from safehold_runtime.events import Driver, Restart
from safehold_runtime.flash import SECTOR_BYTES
from safehold_runtime.kept import IN_DOUBT, KEPT_BYTES, Kept
from safehold_runtime.refusal import Refusal
from support.barring import FILES, WINDOW, barring_plan
from support.firmware import CORTEX, EVERY, HOST, NATIVE, PYTHON, PowerCut, PythonRig
from support.plans import PERIOD_US, make_plan, refusal_of, tick

every_board = pytest.mark.parametrize("rig", [PYTHON, NATIVE, HOST, CORTEX], indirect=True)
both_cores = pytest.mark.parametrize("rig", [PYTHON, NATIVE, HOST], indirect=True)
either_bundle = pytest.mark.parametrize("stated", [True, False], ids=["stated", "guessed"])


class Pilot:
    """Flies a plant at rest, on which the network drives unless it is barred."""

    def __init__(self, rig, signed, name, stated=True):
        self.rig, self.signed, self.period, self.ground = rig, signed, 0, rig.ground()
        self.flash(name, stated)

    def flash(self, name, stated=True):
        self.plan = barring_plan(name, stated)
        self.bundle = self.signed(self.plan)
        self.ground.upload(self.bundle)

    def sample(self, command="none", worn=False):
        self.period += 1
        speed, code = 100 + 10 * (self.period % 9), self.plan.modes.command_names.index(command)
        return tick(self.period, (0, 0), speed, (6 if worn else 3) + speed / 64, command=code)

    def send(self, command="none", worn=False):
        return self.ground.tick(self.sample(command, worn))

    def drives(self, command="none"):
        """Whether the network takes over once the command, which is not the first Tick's, is in."""
        self.send()
        self.send(command)
        return [self.send().driver for _ in range(6)][-1] == Driver.NETWORK

    def stays_off(self):
        return all(self.send().driver != Driver.NETWORK for _ in range(8))

    def wear_the_wheel(self):
        for _ in range(2 * WINDOW):
            report = self.send(worn=True)
        assert self.plan.modes.mode_names[report.mode] == "degraded"

    def power_cycle(self):
        self.rig.power_cycle()
        self.ground = self.rig.ground()

    def upset(self):
        self.rig.flip("latches", self.period, 0)

    def damage_bundle(self):
        while not self.ground.hello().has_spare:
            self.send()
        self.rig.flip_loaded(self.bundle.index(b"motor"), 0)

    def activate(self):
        self.ground.activate(hashlib.sha256(self.bundle).digest())

    def try_other_logic(self):
        other = self.signed(barring_plan("toggle"))
        self.ground.stage(other)
        self.ground.activate(hashlib.sha256(other).digest())
        assert self.stays_off()
        self.ground.revert()

    def update(self):
        self.bundle = self.signed(replace(self.plan, name=f"build {self.period}"))
        self.ground.upload(self.bundle)

    def lose_a_sample(self):
        self.period += 1
        self.ground.tick(link.Tick(self.period * PERIOD_US, 0))

    @property
    def mishaps(self):
        restarts = self.power_cycle, self.damage_bundle, self.activate, self.update
        return (*restarts, self.upset, self.try_other_logic, self.lose_a_sample)

    def lifting(self):
        mask = int.from_bytes(self.ground.inquire().commands, "little")
        return [name for code, name in enumerate(self.plan.modes.command_names) if mask >> code & 1]


@every_board
@either_bundle
def test_two_bars_outlive_every_mishap_and_stay_apart(rig, signed, stated):
    pilot = Pilot(rig, signed, "pointing", stated)
    for number, mishap in enumerate(pilot.mishaps):
        assert pilot.drives() and not pilot.ground.inquire().bars
        pilot.send("use_fallback")
        pilot.wear_the_wheel()
        mishap()
        assert pilot.stays_off() and pilot.lifting() == ["use_network", "clear_wheel"]
        first, second = ("use_network", "clear_wheel")[:: (-1) ** number]
        assert not pilot.drives(first) and pilot.lifting() == [second]
        mishap()
        assert pilot.stays_off() and pilot.drives(second)


@both_cores
@pytest.mark.parametrize(
    ("name", "stated", "bar", "lift"),
    [
        ("default", True, "use_fallback", "use_network"),
        ("default", False, "use_fallback", "use_network"),
        *((name, True, "stop", "go") for name in ("flag", "enum", "counter", "mode")),
        *((name, False, "stop", "go") for name in ("enum", "counter")),
        ("flag", True, "stop", "reset_all"),
        ("starts barred", True, "stop", "go"),
    ],
)
def test_a_bar_of_any_form_does_too(rig, signed, name, stated, bar, lift):
    pilot = Pilot(rig, signed, name, stated)
    for mishap in pilot.mishaps:
        assert pilot.drives(lift)
        pilot.send(bar)
        mishap()
        assert pilot.stays_off() and lift in pilot.lifting()
    assert pilot.drives(lift)


@both_cores
@either_bundle
def test_a_restart_gives_the_logic_its_state_back(rig, signed, stated):
    pilot = Pilot(rig, signed, "counter", stated)
    for _ in range(3):
        pilot.send("stop")
    for expected in (False, False, True):
        pilot.power_cycle()
        assert pilot.drives("go") == expected
    pilot.flash("toggle", stated)
    assert not pilot.drives("flip")
    pilot.power_cycle()
    assert pilot.stays_off() and pilot.drives("flip")


@every_board
def test_a_verdict_that_the_logic_reads_directly_lasts_until_the_next(rig, signed):
    pilot = Pilot(rig, signed, "verdict")

    def update_to(*wheels):
        plan = make_plan(1, len(wheels))
        named = (replace(one, name=name) for one, name in zip(plan.wheels, wheels, strict=True))
        pilot.ground.upload(signed(replace(plan, wheels=tuple(named))))

    def change_the_wheels():
        update_to()
        update_to("other", "wheel0")
        assert pilot.ground.tick(link.Tick(0, 0)).wheels == worn * 2
        pilot.flash("verdict")

    for mishap in (pilot.power_cycle, pilot.activate, pilot.update, change_the_wheels):
        worn = [pilot.send(worn=True) for _ in range(2 * WINDOW)][-1].wheels
        mishap()
        reports = [pilot.send() for _ in range(WINDOW + 1)]
        assert {(x.wheels, x.driver) for x in reports[: WINDOW - 1]} == {(worn, Driver.FALLBACK)}
        assert reports[-1].driver == Driver.NETWORK
        pilot.power_cycle()
        assert [pilot.send() for _ in range(2)][-1].driver == Driver.NETWORK
    assert [pilot.send(worn=True) for _ in range(2 * WINDOW)][-1].driver == Driver.FALLBACK
    pilot.ground.lift()
    assert [pilot.send() for _ in range(2)][-1].driver == Driver.NETWORK


@both_cores
def test_a_verdict_is_written_only_if_an_anomaly_comes_or_goes(rig, signed):
    pilot, written = Pilot(rig, signed, "verdict"), []
    while not pilot.ground.hello().has_spare or pilot.period % WINDOW:
        pilot.send()
    for worn in (False, True, True, False, False):
        before = rig.operations
        for _ in range(WINDOW):
            pilot.send(worn=worn)
        written.append(rig.operations > before)
    assert written == [False, True, False, True, False]


@both_cores
@either_bundle
def test_a_command_in_the_first_tick_counts_once(rig, signed, stated):
    pilot = Pilot(rig, signed, "counter", stated)
    for restart in (pilot.power_cycle, pilot.activate):
        pilot.send("stop")
        pilot.send("stop")
        restart()
        pilot.send("go")
        assert pilot.stays_off() and pilot.drives("go")
    for greets in (False, True):
        pilot.send("stop")
        pilot.send("stop")
        pilot.ground.tick(sample := pilot.sample("go"))
        count = pilot.ground.hello().last_sequence
        rig.power_cycle()
        for repeated in (link.Hello(), sample)[not greets :]:
            rig.receive(link.frame(link.Packet(count, repeated)))
        assert pilot.stays_off() and pilot.drives("go")


@every_board
def test_a_first_ticks_command_does_not_wait_for_another_ground_program(rig, signed):
    """It may be a bench's, whose rehearsal the restart ended."""
    pilot = Pilot(rig, signed, "default")
    pilot.send("use_fallback")
    pilot.power_cycle()
    pilot.send("use_network")
    pilot.ground = rig.ground()
    assert pilot.stays_off() and not pilot.ground.hello().restarts and pilot.drives("use_network")


@both_cores
def test_logic_that_starts_barred_does_so_at_every_start(rig, signed):
    pilot = Pilot(rig, signed, "starts barred")
    assert pilot.send("go").driver == Driver.FALLBACK
    pilot.power_cycle()
    assert pilot.stays_off() and pilot.drives("go")


@both_cores
@either_bundle
def test_other_logic_lifts_a_bar_by_the_commands_name(rig, signed, stated):
    pilot = Pilot(rig, signed, "default", stated)
    pilot.send("use_fallback")
    pilot.flash("pointing")
    assert not pilot.drives("clear_wheel") and pilot.drives("use_network")
    pilot.wear_the_wheel()
    pilot.flash("enum")  # which has no `clear_wheel`
    assert pilot.stays_off() and pilot.lifting() == ["go"] and pilot.drives("go")


@both_cores
def test_lift_drops_a_bar_that_no_command_does(rig, signed):
    pilot = Pilot(rig, signed, "for good")
    assert not pilot.drives("stop")
    pilot.power_cycle()
    assert pilot.stays_off() and pilot.ground.inquire().bars and not pilot.lifting()
    pilot.ground.lift()
    pilot.power_cycle()
    assert pilot.drives()


@both_cores
@either_bundle
def test_a_stale_or_repeated_tick_sets_a_bar_and_lifts_none(rig, signed, stated):
    pilot = Pilot(rig, signed, "pointing", stated)
    early = pilot.sample("use_network")
    pilot.ground.tick(early)
    pilot.wear_the_wheel()

    def stale(command):
        sample = pilot.sample(command)
        return replace(sample, taken_us=sample.taken_us - PERIOD_US)

    pilot.ground.tick(stale("use_fallback"))
    for sample in (stale("use_network"), stale("clear_wheel"), early, link.Tick(0, early.command)):
        pilot.ground.tick(sample)
        assert pilot.lifting() == ["use_network", "clear_wheel"]
    assert not pilot.drives("clear_wheel")
    pilot.power_cycle()
    pilot.ground.tick(early)
    assert pilot.stays_off()
    # With dead sensors the ground can still command.
    pilot.ground.tick(link.Tick(pilot.sample().now_us, early.command))
    assert pilot.drives()


@both_cores
def test_a_command_in_the_period_of_an_upset_is_not_lost(rig, signed):
    pilot = Pilot(rig, signed, "default")
    assert pilot.drives()
    pilot.upset()
    assert not pilot.send("use_fallback").armed and pilot.stays_off()


@both_cores
@either_bundle
def test_only_a_change_is_written(rig, signed, stated):
    pilot = Pilot(rig, signed, "pointing", stated)
    assert pilot.drives()
    for command in ("use_network", "use_fallback", "none", "clear_wheel", "use_network"):
        pilot.send(command)
        before = rig.operations
        for _ in range(3 * WINDOW):
            pilot.send(command)
        pilot.lose_a_sample()
        assert rig.operations == before


@both_cores
@pytest.mark.parametrize("power_cut", [True, False])
def test_a_fault_at_any_point_of_the_write_loses_no_bar_that_was_answered(rig, signed, power_cut):
    pilot = Pilot(rig, signed, "pointing")
    pilot.wear_the_wheel()
    before, outcomes = bytes(rig.flash), set()
    for operation in range(5):
        for share in (0, 1, 4, 128, 255, 256):
            rig.flash[:] = before
            pilot.power_cycle()
            rig.fault(rig.operations + operation, share, power_cut)
            answered = False
            with suppress(PowerCut):
                answered = bool(pilot.send("use_fallback"))
            rig.fault(2**32 - 1, 0, True)
            pilot.power_cycle()
            lifting = pilot.lifting()
            assert lifting == ["use_network", "clear_wheel"][not answered and len(lifting) < 2 :]
            assert pilot.ground.hello().restart_cause == Restart.POWER_ON
            outcomes.add((answered, len(lifting)))
    assert len(outcomes) == (3 if power_cut else 1)


@both_cores
def test_a_flash_that_cannot_be_written_leaves_the_network_barred(rig, signed):
    pilot = Pilot(rig, signed, "default")
    assert pilot.drives()
    rig.fault(EVERY, 0, False)
    assert pilot.send("use_fallback").driver == Driver.FALLBACK
    assert not pilot.ground.inquire().stored
    assert pilot.send("use_network").driver == Driver.FALLBACK
    assert refusal_of(pilot.ground.lift) is Refusal.NOT_STORED
    pilot.damage_bundle()
    assert pilot.stays_off()
    rig.fault(2**32 - 1, 0, False)
    for _ in range(RETRY_PERIODS):
        pilot.send()
    assert pilot.ground.inquire().stored
    pilot.power_cycle()
    assert pilot.stays_off() and pilot.drives("use_network")


@every_board
@pytest.mark.parametrize("damage", ["flipped", "erased"])
def test_with_both_records_lost_every_bar_is_taken_to_hold(rig, signed, damage):
    pilot = Pilot(rig, signed, "pointing")
    for copy in (0, SECTOR_BYTES):
        rig.flip_stored(copy + 100, 2)
        if damage == "erased":
            rig.flash[copy : copy + SECTOR_BYTES] = b"\xff" * SECTOR_BYTES
    pilot.power_cycle()
    pilot.flash("pointing")
    assert pilot.stays_off() and pilot.lifting() == ["use_network", "clear_wheel"]
    assert not pilot.drives("use_network") and pilot.drives("clear_wheel")


@both_cores
def test_a_store_of_format_1_is_migrated_whenever_the_power_goes(rig, signed):
    pilot = Pilot(rig, signed, "default", stated=False)
    fields = rig.flash[:4] + (1).to_bytes(4, "little") + rig.flash[8:96]
    old = (fields + hashlib.sha256(fields).digest()).ljust(SECTOR_BYTES, b"\xff")
    for operation in range(4):
        for copies in (old + old, old + old[::-1], old[::-1] + old):
            rig.flash[: 2 * SECTOR_BYTES] = copies
            rig.fault(rig.operations + operation, 3, True)
            with pytest.raises(PowerCut):
                rig.power_cycle()
            pilot.power_cycle()
            assert pilot.ground.hello().minimum_counter == 5 and pilot.drives()
            assert rig.flash[4] == rig.flash[SECTOR_BYTES + 4] == 2


@every_board
def test_a_rehearsal_leaves_the_boards_own_bars_alone(rig, signed):
    pilot = Pilot(rig, signed, "pointing")
    pilot.send("use_fallback")
    before, other = pilot.ground.hello(), signed(replace(pilot.plan, counter=9))
    for end in (pilot.ground.hello, pilot.power_cycle):
        pilot.ground.stage(other)
        pilot.ground.rehearse(hashlib.sha256(other).digest(), discard=True)
        assert pilot.drives()
        pilot.wear_the_wheel()
        pilot.ground.rehearse(hashlib.sha256(other).digest(), carry=True, discard=True)
        assert pilot.lifting() == ["clear_wheel"]
        end()
        after = pilot.ground.hello()
        assert (after.bundle_sha256, after.minimum_counter) == (before.bundle_sha256, 5)
        assert pilot.stays_off() and pilot.lifting() == ["use_network"]


@every_board
def test_a_bundle_on_loan_goes_at_the_next_hello_or_start(rig, signed):
    pilot = Pilot(rig, signed, "default")
    other = signed(replace(pilot.plan, counter=9))
    for end in (pilot.power_cycle, lambda: pilot.ground.hello()):
        for chunks in (0, 1, None):
            pilot.ground.borrow_slot()
            if pilot.ground.stage(other, chunks):
                pilot.ground.rehearse(hashlib.sha256(other).digest(), discard=True)
            end()
            assert not pilot.ground.hello().staged_size
    assert pilot.drives()
    pilot.ground.borrow_slot()
    pilot.ground.stage(other, 1)
    assert pilot.ground.hello().armed and not pilot.ground.hello().restarts
    pilot.ground.stage(other)
    pilot.ground.borrow_slot()
    pilot.power_cycle()
    assert pilot.ground.hello().staged_received == len(other)


@pytest.mark.parametrize("rig", [HOST], indirect=True)
def test_any_story_gets_the_same_replies_and_flash_from_both_cores(rig, signed):
    rng, rigs = random.Random(0), (PythonRig(rig.key), rig)
    pilots = [Pilot(one, signed, "default") for one in rigs]
    for _ in range(1500):
        choice, name, stated = rng.random(), rng.choice(list(FILES)), rng.random() < 0.6
        code = rng.randrange(100) * (rng.random() < 0.3)
        worn, seen = rng.random() < 0.5, []
        for pilot in pilots:
            if choice < 0.03:
                pilot.flash(name, stated)
            elif choice < 0.12:
                (pilot.power_cycle, pilot.upset, pilot.lose_a_sample)[int(choice * 1000) % 3]()
            elif choice < 0.13:
                pilot.ground.lift()
            pilot.period -= choice > 0.95
            names = pilot.plan.modes.command_names
            report = repr(pilot.send(names[code % len(names)], worn))
            seen.append(
                (report, pilot.ground.inquire(), bytes(pilot.rig.flash[: 2 * SECTOR_BYTES]))
            )
        assert seen[0] == seen[1]


def test_an_embedder_carries_the_bars_as_bytes():
    plan, stored = barring_plan("default"), []
    state = flight.start(plan)
    for period, command in enumerate((0, 1, 1, 0)):
        flight.step(state, tick(period, command=command), lambda x: not stored.append(x.encode()))
    (data,) = stored
    assert flight.start(plan, kept=Kept.decode(data)).kept == state.kept and state.kept.bars
    damaged = [data[:n] + bytes([data[n] ^ 1]) + data[n + 1 :] for n in range(KEPT_BYTES)]
    assert {Kept.decode(one) for one in (*damaged, data[1:], b"\xff" * KEPT_BYTES)} == {IN_DOUBT}
