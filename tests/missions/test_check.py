"""`check` on real builds, whole and tampered with."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from safehold_offline.certify.pack import bind
from safehold_offline.check.claims import mission_claims
from safehold_offline.check.engine import splits
from safehold_offline.check.folder import check_folder
from safehold_offline.check.stochastic.barrier import certified_bounds
from safehold_offline.check.stochastic.stepwise_rule import check_table
from safehold_offline.jobs.cache import key_of
from safehold_offline.model.builder import Builder
from safehold_offline.read.certificates import decode_certificates
from safehold_offline.read.evidence import read_evidence, subjects
from safehold_offline.read.mission import read_mission
from safehold_offline.signing import read_private_key, sign_payload
from safehold_runtime.bundle import decode_plan, encode_plan
from safehold_runtime.graph import Op
from safehold_runtime.image import read_public_key
from support.command import assert_bad_input, in_process, safehold
from support.files import write_output

pytestmark = pytest.mark.xdist_group("check")  # so that `BOUNDS` is filled once

SEARCH_TOOLS = ("torch", "maraboupy", "onnxruntime", "scipy", "highspy", "matplotlib", "imgtool")


@pytest.fixture
def copy(pendulum_build, tmp_path):
    return shutil.copytree(pendulum_build.out, tmp_path / "build")


def test_check_needs_no_search_tool(pointing_build):
    build = pointing_build
    run = safehold("check", build.out, "--trust", build.public_key, "--json", without=SEARCH_TOOLS)
    assert run.code == 0, run.err
    names = {claim["name"] for claim in run.json["claims"] if claim["verdict"] == "proved"}
    assert {"axis.fallback", "axis.nominal", "motor", "modes", "region:wheel.D3"} <= names


def test_a_changed_or_cut_byte_anywhere_fails(pendulum_build, copy):
    key, rng = read_public_key(pendulum_build.public_key), np.random.default_rng(0)
    assert check_folder(copy, key).passed
    files = [copy / "bundle.bin", copy / "payload.bin", *(copy / "evidence").rglob("*")]
    for path in filter(lambda path: path.is_file(), files):
        whole = path.read_bytes()
        places = {0, len(whole) - 1, *rng.integers(len(whole), size=4)}
        if path.name == "bundle.bin":
            places |= {*range(64), *range(len(whole) - 200, len(whole))}
        changed = [whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1 :] for n in places]
        for damaged in (*changed, whole[:-1], whole[1:], whole + b"\0", b""):
            path.write_bytes(damaged)
            assert not check_folder(copy, key).passed, path
        path.write_bytes(whole)


def test_a_strangers_key_fails(pendulum_build, tmp_path):
    safehold("keygen", tmp_path / "stranger")
    run = safehold("check", pendulum_build.out, "--trust", tmp_path / "stranger.pub.pem", "--json")
    assert (run.code, run.json["verdict"]) == (1, "failed")


def test_signing_apart_gives_the_same_bundle(pendulum_build, copy):
    (copy / "bundle.bin").unlink()
    assert safehold("check", copy, "--trust", pendulum_build.public_key).code == 1
    assert safehold("sign", copy, "--key", pendulum_build.key).code == 0
    assert (copy / "bundle.bin").read_bytes() == (pendulum_build.out / "bundle.bin").read_bytes()


def test_a_damaged_build_is_not_signed(pendulum_build, copy):
    (copy / "bundle.bin").unlink()
    next((copy / "evidence/proofs").glob("*fallback*")).unlink()
    assert safehold("sign", copy, "--key", pendulum_build.key).code == 1
    assert not (copy / "bundle.bin").exists()


def test_the_reference_checker_takes_the_fast_ones_place(pendulum_build, monkeypatch):
    monkeypatch.setattr(splits, "_open_lane", None)
    assert in_process("check", pendulum_build.out, "--reference").code == 0
    assert in_process("check", pendulum_build.out).code == 70


@pytest.mark.parametrize("options", [[], ["--reference"]])
def test_a_rejection_has_a_code(pendulum_build, tmp_path, options):
    forgery = Forgery(pendulum_build, tmp_path)
    forgery.levels(arm=2.0)
    proofs = dict(forgery.evidence.proofs)
    del proofs["00-pendulum.start.proof"]
    forgery.evidence = replace(forgery.evidence, proofs=proofs | {"06-motor.proof": b"?"})
    forgery.failures()
    claims = in_process("check", tmp_path, "--json", *options).json["claims"]
    codes = {one["name"]: one["code"] for one in claims if "code" in one}
    assert codes == {"pendulum.start": "absent", "pendulum.arm": "not-shown", "motor": "damaged"}


def test_a_missing_proof_is_named(copy):
    proof = next((copy / "evidence/proofs").glob("*fallback*"))
    proof.unlink()
    assert f"{proof.name} is missing" in check_folder(copy).claims[0].failure


@pytest.mark.parametrize("name", ["bundle.bin", "evidence/about.json"])
def test_junit_xml_does_not_replace_what_is_checked(copy, name):
    assert_bad_input(safehold("check", copy, "--junit", copy / name), "is an input")
    assert check_folder(copy).passed


def test_a_folder_without_evidence_is_bad_input(tmp_path):
    assert_bad_input(safehold("check", tmp_path), "holds no evidence")


class Forgery:
    """A build that its own key holder changes, binds and signs again."""

    def __init__(self, build, folder):
        self.build, self.folder = build, folder
        self.plan = decode_plan((build.out / "payload.bin").read_bytes())
        self.evidence = read_evidence(build.out / "evidence")

    def failures(self):
        plan, evidence = bind(self.plan, self.evidence)
        bundle = sign_payload(encode_plan(plan), plan.counter, read_private_key(self.build.key))
        write_output(self.folder, evidence, {"bundle.bin": bundle})
        review = check_folder(self.folder, read_public_key(self.build.public_key))
        return {claim.name: claim.failure for claim in review.claims if claim.failure}

    def loop(self, **changes):
        self.plan = replace(self.plan, loops=(replace(self.plan.loops[0], **changes),))

    def guard(self, **changes):
        self.loop(guard=replace(self.plan.loops[0].guard, **changes))

    def levels(self, **changes):
        self.guard(levels=replace(self.plan.loops[0].guard.levels, **changes))

    def edit(self, name, old, new):
        """Change an input file, and the plan with it, as a search that lies would."""
        inputs = dict(self.evidence.inputs)
        assert old.encode() in inputs[name]
        inputs[name] = inputs[name].replace(old.encode(), new.encode())
        self.evidence = replace(self.evidence, inputs=inputs)
        mission = self.mission()
        self.plan = replace(self.plan, modes=mission.modes, actuators=mission.actuators)
        self.loop(fallback=mission.loops[0].fallback)

    def mission(self):
        return read_mission(*subjects(self.evidence, 1))


BOUNDS = {}


def remembered_bounds(system, stored, **options):
    """The real check takes seconds, and most forgeries leave its inputs alone."""
    if (key := key_of(system, stored)) not in BOUNDS:
        BOUNDS[key] = certified_bounds(system, stored, **options)
    return BOUNDS[key]


@pytest.fixture
def forgery(pointing_build, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "safehold_offline.check.claims.probability.certified_bounds", remembered_bounds
    )
    return Forgery(pointing_build, tmp_path)


def then(graph, op, operand):
    builder = Builder(graph.inputs)
    return builder.finish(
        builder.apply(op, builder.embed(graph, builder.input), operand, exact=False)
    )


def widen_region(forgery):
    (wheel,) = forgery.plan.wheels
    first, second = wheel.model.regions
    regions = ((then(first[0], Op.SUB, 10.0), *first[1:]), second)
    wheel = replace(wheel, model=replace(wheel.model, regions=regions))
    forgery.plan = replace(forgery.plan, wheels=(wheel,))


DEGRADED = "probability:axis.degraded_tracker"
FALSE = {
    "axis.start": lambda f: f.levels(arm=0.0),
    "axis.arm": lambda f: f.levels(arm=1.01),
    "axis.domain": lambda f: f.levels(breach=1.0),
    "axis.fallback": lambda f: f.edit("mission.toml", '"-(139.6', '"(139.6'),
    "axis.hand-over": lambda f: f.levels(quiet=1000.0),
    "axis.hard-limits": lambda f: f.edit("mission.toml", "[-0.6, 0.6]", "[-0.3, 0.3]"),
    "axis.engage": lambda f: f.levels(entry=0.0),
    "axis.entry": lambda f: f.levels(entry=1.01),
    "axis.nominal": lambda f: f.edit("axis.toml", "[-12, 12]", "[-31, 31]"),
    "axis.quiet": lambda f: f.levels(quiet=1.0),
    "axis.successor": lambda f: f.guard(
        successor=then(f.plan.loops[0].guard.successor, Op.ADD, 0.01)
    ),
    "axis.fine-limits": lambda f: f.edit("mission.toml", "[-0.1, 0.1]", "[-0.03, 0.03]"),
    "motor": lambda f: f.edit("mission.toml", "[-100, 100]", "[-95, 95]"),
    "tachometer": lambda f: f.edit("mission.toml", "rad_s2 = 40", "rad_s2 = 42"),
    "modes": lambda f: f.edit("modes.toml", "not quiet or network_barred", "network_barred"),
    "property:network_returns": lambda f: f.edit("modes.toml", "hold == 3 and", "hold == 0 and"),
    "region:wheel.no-C": widen_region,
    DEGRADED: lambda f: f.edit("mission.toml", "normal = 0.015", "normal = 0.05"),
}


def test_an_unchanged_forgery_passes_and_every_kind_of_claim_is_forged(forgery):
    assert forgery.failures() == {}
    kinds = {claim.name: (type(claim), claim.part) for claim in mission_claims(forgery.mission())}
    assert {kinds[name] for name in FALSE} == set(kinds.values())


def test_a_table_ends_once_it_has_settled_and_loses_next_to_nothing(forgery):
    mission = forgery.mission()
    (claim,) = (x for x in mission_claims(mission) if x.name == DEGRADED)
    system = claim.system(mission)
    (table,) = decode_certificates(forgery.evidence.proofs[claim.proof_file], 2)
    longer = check_table(system, replace(table, steps=2 * table.steps), 2, with_upper=False)
    short = longer.extended[table.steps - 1]
    assert table.steps < system.horizon / 3 and short >= system.probability
    assert 1 - short < 1.02 * (1 - longer.bounds.lower)


@pytest.mark.parametrize("claim", FALSE)
def test_a_signed_false_certificate_fails(forgery, claim):
    FALSE[claim](forgery)
    assert claim in forgery.failures()


@pytest.mark.parametrize("claim", ["axis.hand-over", "axis.nominal", "modes", "region:wheel.C1"])
def test_a_claim_left_out_of_the_bundle_fails(forgery, claim):
    kept = tuple(name for name in forgery.plan.claims if name != claim)
    forgery.plan = replace(forgery.plan, claims=kept)
    assert list(forgery.failures()) == [claim]


def test_a_proof_left_out_of_the_evidence_fails(forgery):
    proofs = {name: data for name, data in forgery.evidence.proofs.items() if "arm" not in name}
    forgery.evidence = replace(forgery.evidence, proofs=proofs)
    assert list(forgery.failures()) == ["axis.arm"]


def test_a_bundle_with_another_controller_fails(forgery):
    network = forgery.plan.loops[0].network
    forgery.loop(network=replace(network, graph=then(network.graph, Op.MUL, 1.001)))
    assert "in its controllers" in forgery.failures()["evidence"]


def test_proofs_made_for_another_controller_fail(forgery):
    forgery.edit("axis.toml", 'inputs = ["angle", "rate"]', 'inputs = ["-angle", "-rate"]')
    forgery.loop(network=forgery.mission().loops[0].network)
    assert list(forgery.failures()) == ["axis.nominal", DEGRADED]
