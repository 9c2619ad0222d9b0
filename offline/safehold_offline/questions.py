"""A mission's claims as questions: each is one search, and one entry of the cache."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from fractions import Fraction
from typing import Any

from safehold_offline.barrier.cascade import run_cascade
from safehold_offline.barrier.guard import LoopResult, find_guard
from safehold_offline.barrier.request import Request
from safehold_offline.barrier.split import prove
from safehold_offline.barrier.synthesis import accepted
from safehold_offline.cache import Parts
from safehold_offline.check.barrier import certified_bounds
from safehold_offline.check.chance import flown_system
from safehold_offline.check.claims import Claim
from safehold_offline.check.continuous import Posed, continuous_claim, is_continuous
from safehold_offline.check.delay import remembering
from safehold_offline.check.modes import check_mode_property, check_modes
from safehold_offline.check.regions import region_obligation
from safehold_offline.check.safety_case import FINE_CLAIMS, HARD_CLAIMS, LoopCase, motor_claim
from safehold_offline.check.splits import check_split_proof
from safehold_offline.dar.mission import prove_mode_property, prove_modes
from safehold_offline.jobs import Deadline
from safehold_offline.model.barrier import Frame
from safehold_offline.model.ideal import evaluate_as_flown
from safehold_offline.model.mission import Mission, MissionLoop
from safehold_offline.model.modes import FlightModes
from safehold_offline.model.obligation import Obligation, Reals, SplitProof
from safehold_offline.model.proof_file import decode_proof, encode_proof
from safehold_offline.model.system import System
from safehold_offline.model.verdict import Proved, Refuted, Rejected, Unknown
from safehold_offline.networks.regions import find_region
from safehold_offline.pack import Found
from safehold_offline.read.certificates import encode_certificates
from safehold_offline.read.mission import MissionFiles
from safehold_offline.read.wheel_model import read_training_histograms
from safehold_offline.report.system_words import explain
from safehold_runtime.functions import Floats
from safehold_runtime.graph import Graph
from safehold_runtime.packed import read_circuit, read_graph, write_circuit, write_graph
from safehold_runtime.plan import Guard, Levels, Ranges
from safehold_runtime.sections import Reader, Writer

# A counterexample is a failing run of a loop, or else text.
Verdict = Proved[Any] | Refuted[Any] | Unknown
Answer = LoopResult | Verdict

_GUARD_CLAIMS = HARD_CLAIMS | FINE_CLAIMS
_MOST_LEAVES = 200_000
_CHANCE_SECONDS = 600.0
_MISFITS = {
    "coupling": "The loop's disturbance range, or its slip, is too small for the whole plant.",
    "gap": "The range that absorbs the position's error, or between_samples, is too small.",
    "acceleration": "The wheel can accelerate faster than its bound.",
}


@dataclass(frozen=True, eq=False)
class Question(ABC):
    claims: list[Claim]

    @abstractmethod
    def content(self) -> object:
        """What the search depends on. A mistake here costs time, and never soundness."""

    @abstractmethod
    def search(self, deadline: Deadline, seed: int) -> Answer:
        """What it calls proved has met the checker, on the machine where it runs."""

    @abstractmethod
    def encode(self, answer: Any) -> Parts:
        """For an answer that proves every claim."""

    @abstractmethod
    def accept(self, parts: Parts) -> Answer:
        """Decode and check. Raises Rejected, BundleRefused or KeyError unless all is proved."""

    @abstractmethod
    def keep(self, answer: Any, found: Found) -> None:
        """For an answer that proves some claim."""

    def verdicts(self, answer: Answer) -> dict[Claim, Verdict]:
        if isinstance(answer, LoopResult):
            return {claim: answer.verdicts[claim.kind] for claim in self.claims}
        return dict.fromkeys(self.claims, answer)


def mission_questions(files: MissionFiles, claims: list[Claim]) -> list[Question]:
    """The loops' come first, as they take longest."""
    mission, loops = files.mission, list(map(remembering, files.mission.loops))
    histograms = [read_training_histograms(model) for model in files.wheel_models]

    def subject(claim: Claim) -> object:
        if claim.kind == "region":  # wheels that share a model file share its regions
            return files.wheel_models[claim.where[0]].name, claim.where[1:]
        return claim.where if claim.kind in _GUARD_CLAIMS else claim

    def question(group: list[Claim]) -> Question:
        kind, where = group[0].kind, group[0].where
        if kind in _GUARD_CLAIMS:
            return _Guard(group, loops[where[0]])
        if kind == "motor":
            return _Motor(group, motor_claim(mission, mission.actuators, mission.wheels), mission)
        if is_continuous(kind):
            return continuous_question(group[0], mission)
        if kind == "modes":
            return _Modes(group, files.modes)
        if kind == "property":
            return _Property(group, files.modes, where[0])
        if kind == "probability":
            return _Chance(group, flown_system(loops[where[0]], loops[where[0]].chances[where[1]]))
        wheel, network, winner = where
        rows, classes = histograms[wheel][network]
        graph = mission.wheels[wheel].model.networks[network]
        return _Region(group, graph, winner, rows[classes == winner])

    groups: dict[object, list[Claim]] = {}
    for claim in claims:
        groups.setdefault(subject(claim), []).append(claim)
    return list(map(question, groups.values()))


def continuous_question(claim: Claim, mission: Mission) -> Question:
    posed = continuous_claim(claim.kind, claim.where[0], mission, mission.actuators, mission.wheels)
    return _Continuous([claim], posed.obligation, posed)


@dataclass(frozen=True, eq=False)
class _Guard(Question):
    loop: MissionLoop

    def content(self) -> object:
        loop = self.loop
        # Hard holds whatever the network, so retraining a policy needs no new search.
        network = loop.network if loop.fine else loop.network.limits
        system = replace(loop.system, controller=None)
        return system, loop.sensor_range, network, loop.fallback, loop.fault, loop.hard, loop.fine

    def search(self, deadline: Deadline, seed: int) -> Answer:
        return find_guard(self.loop, deadline, seed)

    def encode(self, answer: Any) -> Parts:
        case, out = answer.case, Writer()
        for numbers in (case.guard.box.lower, case.guard.box.upper, astuple(case.guard.levels)):
            out.floats(numbers)
        for graph in (case.guard.outer, case.guard.inner, case.guard.successor):
            write_graph(out, graph)
        out.texts((answer.shapes["outer"], answer.shapes["inner"]))
        frames = {"outer": case.outer_frame.encode(), "inner": case.inner_frame.encode()}
        proofs = {kind: encode_proof(one.proof) for kind, one in answer.verdicts.items()}
        return {"guard": out.finish()} | frames | proofs

    def accept(self, parts: Parts) -> Answer:
        loop, source = self.loop, Reader(parts["guard"])
        y, u = len(loop.states), len(loop.commands)
        box, levels = Ranges(source.floats(y), source.floats(y)), source.floats(4).tolist()
        outer = read_graph(source, "outer", y, 1)
        inner = read_graph(source, "inner", y if loop.fine else y + u, 1)
        successor = read_graph(source, "successor", 2 * y + u, None)
        shapes = dict(zip(("outer", "inner"), source.texts(2), strict=True))
        frames = (Frame.decode(parts[which], y) for which in ("outer", "inner"))
        case = LoopCase(loop, Guard(box, outer, inner, Levels(*levels), successor), *frames)
        kinds = [claim.kind for claim in self.claims]
        return LoopResult(
            {kind: Proved(_checked(_GUARD_CLAIMS[kind](case), parts[kind])) for kind in kinds},
            case,
            shapes,
        )

    def keep(self, answer: Any, found: Found) -> None:
        found.loops[self.claims[0].where[0]] = answer
        for claim, verdict in self.verdicts(answer).items():
            if isinstance(verdict, Proved):
                found.proofs[claim] = encode_proof(verdict.proof)


@dataclass(frozen=True, eq=False)
class _Stated(Question):
    """The mission states the whole obligation, and only its proof has to be found."""

    obligation: Obligation

    @abstractmethod
    def _explain(self, violation: Reals) -> str: ...

    def content(self) -> object:
        return replace(self.obligation, name="")

    def search(self, deadline: Deadline, seed: int) -> Answer:
        verdict = prove(self.obligation, deadline, max_leaves=_MOST_LEAVES)
        if isinstance(verdict, Proved):
            return accepted(self.obligation, verdict.proof)
        if isinstance(verdict, Unknown):
            return verdict
        return Refuted(self._explain(verdict.counterexample[0]))

    def encode(self, answer: Any) -> Parts:
        return {"proof": encode_proof(answer.proof)}

    def accept(self, parts: Parts) -> Answer:
        return Proved(_checked(self.obligation, parts["proof"]))

    def keep(self, answer: Any, found: Found) -> None:
        found.proofs[self.claims[0]] = encode_proof(answer.proof)


@dataclass(frozen=True, eq=False)
class _Continuous(_Stated):
    posed: Posed

    def _explain(self, violation: Reals) -> str:
        misfit = _MISFITS[self.claims[0].kind.removeprefix("fine-")]
        return f"{misfit} It fails at {_listed(self.posed.variables, violation)}."


@dataclass(frozen=True, eq=False)
class _Motor(_Stated):
    mission: Mission

    def _explain(self, violation: Reals) -> str:
        mission, actuators = self.mission, self.mission.actuators
        commands = [command.name for loop in mission.loops for command in loop.commands]
        signals = evaluate_as_flown(actuators.graph, violation)
        applied = evaluate_as_flown(mission.applied, [*signals, *violation[len(commands) :]])
        lower, upper = mission.actuator_limits.inner()
        outcome = (
            f"The plant then gets {_listed(commands, applied)}, by the mission's `applied`."
            if ((lower <= signals) & (signals <= upper)).all()
            else "That is outside the actuator's limits."
        )
        speeds = [f"{wheel.name}.speed" for wheel in mission.wheels]
        return (
            f"For {_listed(commands + speeds, violation)}, the "
            f"board sends {_listed([one.name for one in actuators.signals], signals)}. {outcome}"
        )


@dataclass(frozen=True, eq=False)
class _Modes(Question):
    modes: FlightModes

    def content(self) -> object:
        return self.modes.logic

    def search(self, deadline: Deadline, seed: int) -> Answer:
        return prove_modes(self.modes, deadline, seed)

    def encode(self, answer: Any) -> Parts:
        out = Writer()
        write_circuit(out, answer.proof)
        return {"invariant": out.finish()}

    def accept(self, parts: Parts) -> Answer:
        logic = self.modes.logic
        source = Reader(parts["invariant"])
        invariant = read_circuit(source, "invariant", len(logic.circuit.latches))
        check_modes(logic, invariant)
        return Proved(invariant)

    def keep(self, answer: Any, found: Found) -> None:
        found.invariants.append(answer.proof)
        found.proofs[self.claims[0]] = b""


@dataclass(frozen=True, eq=False)
class _Property(Question):
    modes: FlightModes
    index: int

    def content(self) -> object:
        return self.modes.logic.circuit, self.index

    def search(self, deadline: Deadline, seed: int) -> Answer:
        return prove_mode_property(self.modes, self.index, deadline, seed)

    def encode(self, answer: Any) -> Parts:
        return {"invariant": answer.proof}

    def accept(self, parts: Parts) -> Answer:
        check_mode_property(self.modes.logic, self.index, parts["invariant"])
        return Proved(parts["invariant"])

    def keep(self, answer: Any, found: Found) -> None:
        found.proofs[self.claims[0]] = answer.proof


@dataclass(frozen=True, eq=False)
class _Chance(Question):
    """A proof is the encoded certificates, and the probability that they show."""

    system: System

    def content(self) -> object:
        return self.system

    def search(self, deadline: Deadline, seed: int) -> Answer:
        system, patience = self.system, deadline.within(_CHANCE_SECONDS)
        findings = run_cascade(system, Request(), patience, seed, report=lambda _: None)
        match findings.verdict(system):
            case "proved":
                best = findings.best[0]
                return Proved((encode_certificates([best.certificate]), best.bounds.lower))
            case "refuted":
                return Refuted(explain(system, findings))
            case _:
                return Unknown(explain(system, findings))

    def encode(self, answer: Any) -> Parts:
        return {"certificates": answer.proof[0]}

    def accept(self, parts: Parts) -> Answer:
        lower: Fraction = certified_bounds(self.system, parts["certificates"]).lower
        if lower < self.system.probability:
            raise Rejected("the certificates show too low a probability")
        return Proved((parts["certificates"], lower))

    def keep(self, answer: Any, found: Found) -> None:
        found.proofs[self.claims[0]], found.probabilities[self.claims[0]] = answer.proof


@dataclass(frozen=True, eq=False)
class _Region(Question):
    """A proof is the region, and its split proof."""

    network: Graph
    winner: int
    histograms: Floats

    def content(self) -> object:
        return self.network, self.winner, self.histograms

    def search(self, deadline: Deadline, seed: int) -> Answer:
        answer = find_region(self.network, self.winner, self.histograms, deadline, seed)
        if not isinstance(answer, Proved):
            return answer
        region, proof = answer.proof
        verdict = accepted(self._obligation(region), proof)
        return answer if isinstance(verdict, Proved) else verdict

    def encode(self, answer: Any) -> Parts:
        (region, proof), out = answer.proof, Writer()
        write_graph(out, region)
        return {"region": out.finish(), "proof": encode_proof(proof)}

    def accept(self, parts: Parts) -> Answer:
        region = read_graph(Reader(parts["region"]), "region", self.network.inputs, None)
        return Proved((region, _checked(self._obligation(region), parts["proof"])))

    def keep(self, answer: Any, found: Found) -> None:
        region, proof = answer.proof
        for claim in self.claims:
            found.regions[claim.where], found.proofs[claim] = region, encode_proof(proof)

    def _obligation(self, region: Graph) -> Obligation:
        return region_obligation(self.claims[0].name, self.network, region, self.winner)


def _checked(obligation: Obligation, stored: bytes) -> SplitProof:
    proof = decode_proof(stored)
    check_split_proof(obligation, proof)
    return proof


def _listed(names: Sequence[str], values: Any) -> str:
    return ", ".join(f"{name} = {x:.7g}" for name, x in zip(names, values, strict=True))
