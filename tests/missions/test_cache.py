import base64
import json
import shutil
from dataclasses import replace
from functools import partial
from xml.etree import ElementTree

import numpy as np
import pytest

from safehold_models.examples import copy_example
from safehold_offline.barrier.allowances import with_allowances
from safehold_offline.barrier.guard import prover
from safehold_offline.certify import certify_mission
from safehold_offline.certify.schedule import Schedule, provers_of
from safehold_offline.check.claims import mission_claims
from safehold_offline.check.claims.claim import check_claim
from safehold_offline.check.folder import check_folder
from safehold_offline.dar.modes import ModesProver
from safehold_offline.dar.properties import PropertyProver
from safehold_offline.jobs import Deadline, Workers
from safehold_offline.jobs.cache import Cache
from safehold_offline.model.verdict import Unknown
from safehold_offline.read.mission import read_mission_files
from safehold_offline.read.sources import Source
from safehold_offline.search.prover import Found
from safehold_runtime.circuit import TRUE, Circuit
from safehold_runtime.packed import write_circuit
from safehold_runtime.sections import Writer, written
from support.command import safehold
from support.files import edit

UNPROVABLE = [-0.2, 0.2]


class InThisProcess(Workers):
    def run(self, jobs, *_):
        return ((position, job()) for position, job in enumerate(jobs))


@pytest.fixture
def mission(tmp_path):
    return copy_example("pendulum", tmp_path / "mission")


@pytest.fixture
def cache(pendulum_build, tmp_path):
    return shutil.copytree(pendulum_build.out / "cache", tmp_path / "cache")


@pytest.fixture
def searches(monkeypatch):
    """The loops that a guard was searched for. None is found."""
    asked = []

    def search(self, *_):
        asked.append(self.loop.name)
        return Unknown("not now")

    monkeypatch.setattr(prover.GuardProver, "search", search)
    return asked


def searched(mission, cache, seconds=600):
    """For each claim: its failure's word, or "found"; and whether that came from the cache."""
    files, workers, deadline = (
        read_mission_files(Source.at(mission)),
        InThisProcess(),
        Deadline.after(seconds),
    )
    files = replace(files, mission=with_allowances(files.mission, workers, deadline, 0))
    claims, schedule = mission_claims(files.mission), Schedule(workers, Cache(cache), deadline, 0)
    schedule.run(list(provers_of(claims, files)))
    schedule.sift(list(filter(schedule.is_unsifted, claims)))  # as if the last check had failed
    return {x: (getattr(schedule.failure(x), "word", "found"), schedule.cached(x)) for x in claims}


def search(mission, cache):
    done = searched(mission, cache).items()
    return {claim.name: "cached" if cached else word for claim, (word, cached) in done}


def certified_here(mission, cache, monkeypatch):
    monkeypatch.setattr("safehold_offline.certify.mission.workers_for", lambda *_: InThisProcess())
    monkeypatch.setattr("safehold_offline.certify.mission.search_advice", lambda *_: [])
    return certify_mission(mission, mission.parent / "out", Deadline.after(600), cache=cache)


def entry_with(part, cache):
    (path,) = (path for path in cache.iterdir() if f'"{part}"' in path.read_text())
    return path, Cache(cache).load(path.stem)


def test_an_unchanged_mission_reuses_every_proof(mission, cache, pendulum_build, tmp_path):
    options = "--key", pendulum_build.key, "--cache", cache, "--jobs", 1, "--json"
    run = safehold("certify", mission, "--out", tmp_path, *options)
    assert {(one["verdict"], one["cached"]) for one in run.json["claims"]} == {("proved", True)}
    assert "searching" not in run.err
    assert len({(out / "bundle.bin").read_bytes() for out in (tmp_path, pendulum_build.out)}) == 1
    cases = ElementTree.parse(tmp_path / "junit.xml").findall("testsuite/testcase")
    assert {case.get("name") for case in cases} == {one["name"] for one in run.json["claims"]}


@pytest.mark.usefixtures("no_plots")
def test_a_cached_proof_is_checked_once_unless_a_search_builds_on_it(mission, cache, monkeypatch):
    checked = []

    def counted(claim, *rest):
        checked.append(claim)
        return check_claim(claim, *rest)

    for module in ("check.mission", "certify.mission", "certify.schedule"):
        monkeypatch.setattr(f"safehold_offline.{module}.check_claim", counted)
    outcomes = certified_here(mission, cache, monkeypatch).outcomes
    assert [checked.count(x.claim) for x in outcomes] == [
        1 + (x.claim.family == "guard") for x in outcomes
    ]


@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize("fails", [False, True])
def test_what_the_last_check_rejects_is_searched_for_again(mission, cache, monkeypatch, fails):
    """Whether it cannot be packed or only proves nothing, and whether or not there is a bundle."""
    for path in cache.iterdir():
        if '"guard"' not in path.read_text():
            path.write_text(_spoil_parts(lambda data: data[: len(data) // 2], path.read_text()))
    if fails:
        edit(mission.parent / "modes.toml", '"not usable or breach"', '"not usable"')
    result = certified_here(mission, cache, monkeypatch)
    assert [x.claim.name for x in result.outcomes if x.verdict != "proved"] == ["modes"] * fails
    assert {x.claim.family for x in result.outcomes if x.cached} == {"guard"}
    assert fails or check_folder(result.folder).passed


def test_every_kind_of_claim_is_reused(pointing_build, tmp_path):
    cache = shutil.copytree(pointing_build.out / "cache", tmp_path / "cache")
    assert set(search(pointing_build.mission, cache).values()) == {"cached"}


def test_new_mode_logic_needs_no_barrier_search(mission, cache, searches):
    edit(
        mission.parent / "modes.toml",
        "may_drive and entry_test",
        "entry_test and may_drive and arm_test",
    )
    edit(mission, "version = 1", "version = 2  # and a comment")
    found = search(mission, cache)
    assert {name for name, word in found.items() if word != "cached"} == {
        "modes",
        "property:ground_can_stop_network",
    }
    assert not searches


def test_a_proof_of_another_mission_is_rejected(mission, cache, searches, monkeypatch, caplog):
    _, planted = entry_with("guard", cache)
    edit(mission, "push = [-1.0, 1.0]", "push = [-5.0, 5.0]")
    monkeypatch.setattr(Cache, "load", lambda *_: planted)
    assert search(mission, cache)["pendulum.fallback"] == "unknown"
    assert "pendulum.fallback is not shown to hold" in caplog.text


def _spoil_parts(spoil, text):
    entry = json.loads(text)
    for name, part in entry["parts"].items():
        entry["parts"][name] = base64.urlsafe_b64encode(
            spoil(base64.urlsafe_b64decode(part))
        ).decode()
    return json.dumps(entry)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:-9],
        lambda text: text.replace('"format":1', '"format":2'),
        lambda _: '{"format": 1, "parts": {"other": ""}}',
        partial(_spoil_parts, lambda data: data[: len(data) // 2]),
        partial(_spoil_parts, lambda data: data[:-8] + b"\xff" * 8),
    ],
)
def test_a_damaged_entry_costs_a_search(mission, cache, searches, damage):
    for path in cache.iterdir():
        path.write_text(damage(path.read_text()))
    found = search(mission, cache)
    assert (found["motor"], found["modes"], searches) == ("found", "found", ["pendulum"])
    assert search(mission, cache)["motor"] == "cached"


def without_fine(mission, limits):
    """Fine is optional, and has these limits on the rate."""
    edit(mission, "format = 1", 'format = 1\nrequire = ["properties"]')
    edit(mission, "rate = [-0.5, 0.5] }", f'rate = {limits} }}\nbarrier = "quadratic"')


def loop_verdicts(mission, cache, seconds=600):
    done = searched(mission, cache, seconds).items()
    return {claim.part: found for claim, found in done if claim.family == "guard"}


@pytest.mark.parametrize(("limits", "word"), [([-0.01, 0.01], "refuted"), (UNPROVABLE, "unknown")])
def test_a_loop_whose_optional_fine_fails_is_reused(mission, cache, limits, word, request):
    without_fine(mission, limits)
    first = loop_verdicts(mission, cache)
    assert (first["nominal"], first["fallback"]) == ((word, False), ("found", False))
    searches = request.getfixturevalue("searches")
    assert loop_verdicts(mission, cache) == {kind: (one[0], True) for kind, one in first.items()}
    loop_verdicts(mission, cache, seconds=6000)
    assert len(searches) == (word == "unknown"), "more time helps only what was undecided"
    edit(mission, '["properties"]', '["fine"]')
    assert loop_verdicts(mission, cache)["fallback"] == ("unknown", False)


def test_a_forged_refutation_is_rejected(mission, cache, caplog, request):
    without_fine(mission, [-0.01, 0.01])
    loop_verdicts(mission, cache)
    request.getfixturevalue("searches")
    path, entry = entry_with("nominal refuted", cache)
    run = np.frombuffer(entry.parts["nominal refuted"])
    for factor, why in ((0, "does not fail"), (100, "is outside the mission's ranges")):
        entry.parts["nominal refuted"] = (run * factor).tobytes()
        Cache(cache).save(path.stem, entry)
        assert loop_verdicts(mission, cache)["nominal"] == ("unknown", False)
        assert f"a failing run {why}" in caplog.text


@pytest.mark.usefixtures("no_plots")
def test_fine_is_not_accepted_in_part(mission, cache, tmp_path):
    edit(mission, "format = 1", 'format = 1\nrequire = ["properties"]')
    path, entry = entry_with("guard", cache)
    entry.parts["engage unknown"], entry.seconds = entry.parts.pop("engage"), 1e6
    Cache(cache).save(path.stem, entry)
    result = certify_mission(mission, tmp_path / "out", Deadline.after(600), cache=cache, jobs=1)
    assert {one.verdict for one in result.outcomes if one.claim.group == "fine"} == {"unknown"}
    assert result.verdict == "proved" and check_folder(tmp_path / "out").passed


@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize(("required", "verdict"), [("[]", "proved"), ('["properties"]', "unknown")])
def test_a_search_that_is_wrong_proves_nothing(mission, cache, monkeypatch, required, verdict):
    edit(mission, "format = 1", f"format = 1\nrequire = {required}")
    monkeypatch.setattr(PropertyProver, "content", lambda _: "not in the cache")

    def anything_goes(self, *_):
        invariant = Circuit(len(self.design.circuit.latches), outputs=(TRUE,))
        return Found({"proof": written(write_circuit, invariant)})

    monkeypatch.setattr(PropertyProver, "search", anything_goes)
    result = certified_here(mission, cache, monkeypatch)
    (wrong,) = (one for one in result.outcomes if one.verdict != "proved")
    assert wrong.claim.group == "properties" and "does not rule out" in wrong.detail
    review = check_folder(result.folder)
    assert result.verdict == verdict and review.passed == (verdict == "proved")
    assert review.unclaimed == [wrong.claim.name] if review.passed else not review.payload


@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize(
    ("kind", "part", "spoil", "why"),
    [
        (prover.GuardProver, "guard", lambda data: data[:-4], "cut short"),
        (prover.GuardProver, "outer", lambda data: data[:-4], "a frame is damaged"),
        (prover.GuardProver, "arm", None, "its evidence has no arm"),
        (ModesProver, "bars", None, "its evidence has no bars"),
    ],
)
def test_a_candidate_that_cannot_be_packed_is_unknown(
    mission, cache, monkeypatch, kind, part, spoil, why
):
    path, entry = entry_with(part, cache)
    path.unlink()
    whole = entry.parts.pop(part)
    found = Found(entry.parts | ({part: spoil(whole)} if spoil else {}))
    monkeypatch.setattr(kind, "search", lambda *_: found)
    result = certified_here(mission, cache, monkeypatch)
    details = {one.claim.name: one.detail for one in result.outcomes}
    assert result.verdict == "unknown" and not (result.folder / "payload.bin").exists()
    assert why in details["modes" if kind is ModesProver else "pendulum.arm"]
    assert details["motor"] == ""


@pytest.mark.usefixtures("no_plots")
def test_a_plan_that_no_payload_can_hold_is_unknown(mission, cache, monkeypatch):
    monkeypatch.setattr(
        "safehold_offline.model.flight_plan.encode_plan", lambda _: Writer().texts("\0")
    )
    result = certified_here(mission, cache, monkeypatch)
    assert result.verdict == "unknown" and not (result.folder / "payload.bin").exists()
    assert all("a zero byte in a name" in one.detail for one in result.outcomes)


def test_a_guard_for_fine_is_no_use_to_a_mission_without(mission, cache, searches, monkeypatch):
    _, planted = entry_with("guard", cache)
    mission.write_text(mission.read_text().partition("[loop.pendulum.fine]")[0])
    monkeypatch.setattr(Cache, "load", lambda *_: planted)
    assert search(mission, cache)["pendulum.hand-over"] == "unknown" and searches == ["pendulum"]


@pytest.mark.usefixtures("no_plots")
def test_a_guard_for_fine_is_no_use_once_fine_is_given_up(mission, cache, monkeypatch):
    edit(mission, "format = 1", "format = 1\nrequire = []")
    _, planted = entry_with("guard", cache)
    planted.parts["engage unknown"], planted.seconds = planted.parts.pop("engage"), 1e6
    monkeypatch.setattr(Cache, "load", lambda *_: planted)
    result = certified_here(mission, cache, monkeypatch)
    assert result.verdict == "proved" and result.lacks_fine and check_folder(result.folder).passed


def test_a_refutation_from_a_cluster_is_found_again_in_silence(mission, cache, monkeypatch, caplog):
    edit(mission.parent / "modes.toml", '"not usable or breach"', '"not usable"')
    monkeypatch.setattr(InThisProcess, "local", InThisProcess())
    assert search(mission, cache)["modes"] == "refuted"
    assert "rejected" not in caplog.text


def test_identical_loops_share_one_search(mission, tmp_path, monkeypatch):
    text = mission.read_text()
    mission.write_text(text + text[text.index("[loop.") :].replace("loop.pendulum", "loop.twin"))
    asked, find = [], prover.find_guard
    monkeypatch.setattr(
        prover, "find_guard", lambda loop, *rest: asked.append(loop.name) or find(loop, *rest)
    )
    found = search(mission, tmp_path / "cache")
    assert asked == ["pendulum"]
    assert "twin.fallback" in found and set(found.values()) == {"found"}


def test_a_cache_that_cannot_be_written_stops_nothing(mission, searches, caplog):
    assert search(mission, mission / "cache")["modes"] == "found"
    assert caplog.text.count("without caching") == 1
