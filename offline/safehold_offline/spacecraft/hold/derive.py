"""Gives a hold's mission its loops, and tries other figures in its file."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from safehold_offline.barrier.allowances import find_allowances
from safehold_offline.barrier.guard.search import find_guard
from safehold_offline.check.delay import augmented_with_delay
from safehold_offline.jobs import Deadline
from safehold_offline.model.builder import graph_of
from safehold_offline.model.mission import MissionLoop
from safehold_offline.model.spacecraft import Spacecraft
from safehold_offline.model.verdict import Unknown
from safehold_offline.read.allowances import with_stored_allowances
from safehold_offline.read.hold_design import decode_design, design_name
from safehold_offline.read.hold_loops import hold_loops
from safehold_offline.read.hold_policy import HoldPolicy, hold_policy
from safehold_offline.read.mission_head import MissionFiles
from safehold_offline.read.sources import Source
from safehold_offline.read.spacecraft_file import SpacecraftPolicy
from safehold_offline.read.spacecraft_mission import read_spacecraft_mission
from safehold_offline.spacecraft.advice import Content
from safehold_offline.spacecraft.hold.search import FineChoice, Held, find_hold

# Lower rates leave a network less room, and couple the axes less.
_FINE_RATE_SHARES = (1.0, 0.75, 0.55)


def derived(source: Source, content: Content, deadline: Deadline) -> MissionFiles | Unknown:
    """It puts the design among the source's files, where the evidence will keep it."""
    choices = _choices(source, content)
    if len(choices) > 1:
        patience = deadline.share(1 / 4)
        choices[0] = next((x for x in choices if _proves(source, content, x, patience)), choices[0])
    return _derived(source, content, choices[0], deadline)


def hold_proves(source: Source, content: Content, deadline: Deadline, *, fine: bool) -> bool:
    choices = _choices(source, content)
    return any(
        _proves(source, content, x, deadline, fine=fine) for x in choices[: None if fine else 1]
    )


def _choices(source: Source, content: Content) -> list[FineChoice | None]:
    files = read_spacecraft_mission(_apart(source), content)
    craft, policy = files.mission.spacecraft, files.policy
    if not (craft and craft.fine and policy and isinstance(policy.table, SpacecraftPolicy)):
        return [None]
    networks = hold_policy(policy, craft, policy.table.torque_mNm, each_axis=True).wanted
    return [FineChoice(networks, share) for share in _FINE_RATE_SHARES]


def _apart(source: Source) -> Source:
    """A copy with no design."""
    return replace(source, kept={k: v for k, v in source.kept.items() if k != design_name(source)})


def _derived(
    source: Source, content: Content, choice: FineChoice | None, deadline: Deadline
) -> MissionFiles | Unknown:
    if (craft := read_spacecraft_mission(_apart(source), content).mission.spacecraft) is None:
        raise ValueError(f"{source.name} describes no spacecraft")
    if isinstance(held := find_hold(craft, deadline, choice), Unknown):
        return held
    source.kept[design_name(source)] = held.design
    files = read_spacecraft_mission(source, content)
    return replace(
        files, mission=replace(files.mission, loops=_suggested(files.mission.loops, held))
    )


def _proves(
    source: Source,
    content: Content,
    choice: FineChoice | None,
    deadline: Deadline,
    *,
    fine: bool = True,
) -> bool:
    if isinstance(files := _derived(_apart(source), content, choice, deadline), Unknown):
        return False
    mission = with_stored_allowances(files.mission, find_allowances(files.mission, deadline, 0))
    return _all_guarded((x if fine else replace(x, fine=None) for x in mission.loops), deadline)


def has_guards(craft: Spacecraft, held: Held, deadline: Deadline) -> bool:
    """For Hard, which is the same for any policy."""
    any_policy = HoldPolicy(False, None, (graph_of(lambda action: action, 3),))
    loops = hold_loops(craft, decode_design(held.design, craft), any_policy)
    return _all_guarded(_suggested(loops, held), deadline)


def _suggested(loops: Sequence[MissionLoop], held: Held) -> tuple[MissionLoop, ...]:
    pairs = zip(loops, held.ellipsoids, strict=True)
    return tuple(replace(x, hard=replace(x.hard, suggested=frame)) for x, frame in pairs)


def _all_guarded(loops: Iterable[MissionLoop], deadline: Deadline) -> bool:
    found = (find_guard(augmented_with_delay(x), deadline, 0, maximise=False) for x in loops)
    return all(one.proves_all for one in found)
