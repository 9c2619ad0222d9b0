"""A mission's claims as questions: each is one search, and one entry of the cache."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from safehold_offline.barrier.guard.allowances import can_be_sent, is_among, range_of, seen_pending
from safehold_offline.barrier.guard.parts import accept_guard, checked, encode_guard
from safehold_offline.barrier.guard.search import LoopResult, find_guard
from safehold_offline.barrier.misfits import needed_changes
from safehold_offline.barrier.stochastic.cascade import Findings, run_cascade
from safehold_offline.barrier.stochastic.request import Request
from safehold_offline.barrier.stochastic.wording import explain
from safehold_offline.barrier.synthesis import accepted
from safehold_offline.certify.pack import Found
from safehold_offline.check.circuit.modes import check_mode_property, check_modes
from safehold_offline.check.mission.allowances import pending_claim, tachometer_claim
from safehold_offline.check.mission.chance import check_chance, flown_system
from safehold_offline.check.mission.claims import Claim
from safehold_offline.check.mission.continuous import continuous_claim, is_continuous
from safehold_offline.check.mission.delay import remembering
from safehold_offline.check.mission.regions import region_obligation
from safehold_offline.check.mission.safety_case import GUARD_CLAIMS, HARD_CLAIMS, motor_claim
from safehold_offline.dar.mission import prove_mode_property, prove_modes
from safehold_offline.jobs import Deadline
from safehold_offline.jobs.cache import Parts
from safehold_offline.model.box import Box
from safehold_offline.model.ideal import evaluate_as_flown
from safehold_offline.model.mission import Mission, MissionLoop
from safehold_offline.model.modes import FlightModes
from safehold_offline.model.obligation import Obligation, Reals
from safehold_offline.model.proof_file import encode_proof
from safehold_offline.model.system import System, point_in_words
from safehold_offline.model.verdict import Proved, Refuted, Unknown
from safehold_offline.read.certificates import encode_certificates
from safehold_offline.read.mission import MissionFiles
from safehold_offline.read.wheel_model import read_training_histograms
from safehold_offline.search.margins import tightest
from safehold_offline.search.split import Stuck, prove, violations
from safehold_offline.wheel.regions import find_region
from safehold_runtime.functions import Floats
from safehold_runtime.graph import Graph
from safehold_runtime.packed import read_circuit, read_graph, write_circuit, write_graph
from safehold_runtime.sections import Reader, Writer

# A counterexample is a failing run of a loop, or else text.
Verdict = Proved[Any] | Refuted[Any] | Unknown
Answer = LoopResult | Verdict

_MOST_LEAVES = 200_000
_CHANCE_SECONDS = 600.0
_NOT_SENT = "The limits allow that command, but no controller was seen to send it: narrow them."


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
    def parts(self, answer: Answer) -> Parts | None:
        """None if `answer` could not check it."""

    @abstractmethod
    def answer(self, parts: Parts) -> Answer:
        """Decode and check. Raises Rejected, BundleRefused or KeyError."""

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
        return claim.where if claim.kind in GUARD_CLAIMS else claim

    def question(group: list[Claim]) -> Question:
        kind, where = group[0].kind, group[0].where
        if kind in GUARD_CLAIMS:
            return _Guard(group, loops[where[0]])
        if kind == "motor":
            return _Motor(group, motor_claim(mission, mission.actuators, mission.wheels), mission)
        if kind == "tachometer":
            return _Allowance(group, tachometer_claim(mission))
        if kind == "pending":
            return _Allowance(group, pending_claim(mission.loops[where[0]]))
        if is_continuous(kind):
            return continuous_question(group[0], mission)
        if kind == "modes":
            return _Modes(group, files.modes)
        if kind == "property":
            return _Property(group, files.modes, where[0])
        if kind == "probability":
            loop = loops[where[0]]
            return _Chance(
                group, flown_system(loop, loop.chances[where[1]]), mission.loops[where[0]]
            )
        wheel, network, winner = where
        graph = mission.wheels[wheel].model.networks[network]
        return _Region(group, graph, winner, histograms[wheel][network][winner])

    groups: dict[object, list[Claim]] = {}
    for claim in claims:
        groups.setdefault(subject(claim), []).append(claim)
    return list(map(question, groups.values()))


def guards_for_hard_alone(found: Found, claims: list[Claim]) -> list[Question]:
    """Fine flies in every loop or in none, so one that fails takes the others' guards with it."""
    if all(claim in found.proofs for claim in claims if claim.group == "fine"):
        return []
    return [
        _Guard(
            [one for one in claims if one.kind in HARD_CLAIMS and one.where == (index,)],
            replace(result.case.loop, fine=None),
        )
        for index, result in found.loops.items()
        if result.proves_all and result.case
    ]


def continuous_question(claim: Claim, mission: Mission) -> Question:
    posed = continuous_claim(claim.kind, claim.where[0], mission, mission.actuators, mission.wheels)
    return _Continuous([claim], posed.obligation, posed.variables, mission)


@dataclass(frozen=True, eq=False)
class _Guard(Question):
    loop: MissionLoop

    def content(self) -> object:
        loop = self.loop
        # Hard holds whatever the network, so retraining a policy needs no new search.
        network = loop.network if loop.fine else loop.network.limits
        system = replace(loop.system, controller=None)
        limits, errors = (loop.fault, loop.hard, loop.fine), (loop.rounding, loop.allowances)
        return system, loop.sensor_range, network, loop.fallback, limits, errors

    def search(self, deadline: Deadline, seed: int) -> Answer:
        return find_guard(self.loop, deadline, seed)

    def parts(self, answer: Answer) -> Parts | None:
        return encode_guard(answer) if isinstance(answer, LoopResult) else None

    def answer(self, parts: Parts) -> Answer:
        return accept_guard(self.loop, parts)

    def keep(self, answer: Any, found: Found) -> None:
        found.loops[self.claims[0].where[0]] = answer
        for claim, verdict in self.verdicts(answer).items():
            if isinstance(verdict, Proved):
                found.proofs[claim] = encode_proof(verdict.proof)


@dataclass(frozen=True, eq=False)
class _Single(Question):
    """All its claims have one verdict."""

    @abstractmethod
    def _encode(self, proof: Any) -> Parts: ...

    @abstractmethod
    def _accept(self, parts: Parts) -> Answer: ...

    def parts(self, answer: Answer) -> Parts | None:
        if isinstance(answer, Unknown):
            return {"unknown": answer.reason.encode()}
        return self._encode(answer.proof) if isinstance(answer, Proved) else None

    def answer(self, parts: Parts) -> Answer:
        if "unknown" in parts:
            return Unknown(parts["unknown"].decode(errors="backslashreplace"))
        return self._accept(parts)


@dataclass(frozen=True, eq=False)
class _Stated(_Single):
    """The mission states the whole obligation, and only its proof has to be found."""

    obligation: Obligation

    @abstractmethod
    def _explain(self, failure: Refuted[Reals] | Stuck) -> Verdict: ...

    def content(self) -> object:
        return replace(self.obligation, name="")

    def search(self, deadline: Deadline, seed: int) -> Answer:
        verdict = prove(self.obligation, deadline, max_leaves=_MOST_LEAVES)
        if isinstance(verdict, Proved):
            return accepted(self.obligation, verdict.proof)
        return self._explain(verdict)

    def _encode(self, proof: Any) -> Parts:
        return {"proof": encode_proof(proof)}

    def _accept(self, parts: Parts) -> Answer:
        return checked(self.obligation, parts["proof"])

    def keep(self, answer: Any, found: Found) -> None:
        found.proofs[self.claims[0]] = encode_proof(answer.proof)


@dataclass(frozen=True, eq=False)
class _Allowance(_Stated):
    def _explain(self, failure: Refuted[Reals] | Stuck) -> Verdict:
        """The bound is ours, so its failure refutes nothing that the mission says."""
        return Unknown(failure.reason if isinstance(failure, Stuck) else "no bound was found")


@dataclass(frozen=True, eq=False)
class _Continuous(_Stated):
    variables: tuple[str, ...]
    mission: Mission

    def _explain(self, failure: Refuted[Reals] | Stuck) -> Verdict:
        known = failure.points if isinstance(failure, Stuck) else failure.counterexample
        worst, plant, advice = tightest(self.obligation, known), self.mission.continuous, ""
        if worst and plant:
            advice = needed_changes(self.claims[0], self.mission, plant, -worst.least_room)
            known = np.concatenate((worst.points, known))
        if len(bad := violations(self.obligation, known)):
            text = f"It fails at {_listed(self.variables, bad[0])}. {advice}".strip()
            return _if_sent(text, *self._commands_at(bad[0]))
        reason = failure.reason if isinstance(failure, Stuck) else "it is too close to call"
        return Unknown(f"{reason}. {advice}".strip())

    def _commands_at(self, point: Reals) -> tuple[Sequence[MissionLoop], Reals]:
        claim, loops = self.claims[0], self.mission.loops
        if claim.kind.endswith("gap"):  # it is about one loop alone
            loop = loops[claim.where[0]]
            return [loop], point[len(loop.states) :]
        return loops, point[self.variables.index(f"{loops[0].name}.{loops[0].commands[0].name}") :]


@dataclass(frozen=True, eq=False)
class _Motor(_Stated):
    mission: Mission

    def _explain(self, failure: Refuted[Reals] | Stuck) -> Verdict:
        if isinstance(failure, Stuck):
            return failure
        mission, actuators, violation = (
            self.mission,
            self.mission.actuators,
            failure.counterexample[0],
        )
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
        text = (
            f"For {_listed(commands + speeds, violation)}, the "
            f"board sends {_listed([one.name for one in actuators.signals], signals)}. {outcome}"
        )
        return _if_sent(text, mission.loops, violation)


@dataclass(frozen=True, eq=False)
class _Modes(_Single):
    modes: FlightModes

    def content(self) -> object:
        return self.modes.logic

    def search(self, deadline: Deadline, seed: int) -> Answer:
        return prove_modes(self.modes, deadline, seed)

    def _encode(self, proof: Any) -> Parts:
        out = Writer()
        write_circuit(out, proof)
        return {"invariant": out.finish()}

    def _accept(self, parts: Parts) -> Answer:
        logic = self.modes.logic
        source = Reader(parts["invariant"])
        invariant = read_circuit(source, "invariant", len(logic.circuit.latches))
        check_modes(logic, invariant)
        return Proved(invariant)

    def keep(self, answer: Any, found: Found) -> None:
        found.invariants.append(answer.proof)
        found.proofs[self.claims[0]] = b""


@dataclass(frozen=True, eq=False)
class _Property(_Single):
    modes: FlightModes
    index: int

    def content(self) -> object:
        return self.modes.logic.circuit, self.index

    def search(self, deadline: Deadline, seed: int) -> Answer:
        return prove_mode_property(self.modes, self.index, deadline, seed)

    def _encode(self, proof: Any) -> Parts:
        return {"invariant": proof}

    def _accept(self, parts: Parts) -> Answer:
        check_mode_property(self.modes.logic, self.index, parts["invariant"])
        return Proved(parts["invariant"])

    def keep(self, answer: Any, found: Found) -> None:
        found.proofs[self.claims[0]] = answer.proof


@dataclass(frozen=True, eq=False)
class _Chance(_Single):
    """A proof is the encoded certificates, and the probability that they show."""

    system: System
    loop: MissionLoop  # as the mission states it

    def content(self) -> object:
        return self.system

    def search(self, deadline: Deadline, seed: int) -> Answer:
        system, patience = self.system, deadline.within(_CHANCE_SECONDS)
        findings = _cascade(system, patience, seed)
        match findings.verdict(system):
            case "proved":
                best = findings.best[0]
                return Proved((encode_certificates([best.certificate]), best.bounds.lower))
            case "refuted" if self.loop.delayed_plant:
                return self._with_a_real_command(findings, patience, seed)
            case "refuted":
                return Refuted(explain(system, findings))
            case _:
                return Unknown(explain(system, findings))

    def _with_a_real_command(self, found: Findings, deadline: Deadline, seed: int) -> Answer:
        """The claim allows for any pending command within the limits, and not all are ever sent."""
        own, sent = len(self.loop.states), seen_pending(self.loop)

        def is_real(system: System, findings: Findings) -> bool:
            run = findings.run if findings.refuted_by_run(system) else None
            start = run.rows[0] if run else findings.bounds.worst_start or ()
            refuted = findings.verdict(system) == Refuted.word
            return refuted and is_among(sent, np.array(start[own : len(system.states)], float))

        if is_real(self.system, found):
            return Refuted(explain(self.system, found))
        if len(sent):
            initial = Box.of(self.system.initial.ranges[:own]) * range_of(sent)
            narrower = replace(self.system, initial=initial)
            if is_real(narrower, again := _cascade(narrower, deadline, seed)):
                return Refuted(explain(narrower, again))
        return Unknown(f"{explain(self.system, found)} {_NOT_SENT}")

    def _encode(self, proof: Any) -> Parts:
        return {"certificates": proof[0]}

    def _accept(self, parts: Parts) -> Answer:
        return Proved((parts["certificates"], check_chance(self.system, parts["certificates"])))

    def keep(self, answer: Any, found: Found) -> None:
        found.proofs[self.claims[0]], found.probabilities[self.claims[0]] = answer.proof


@dataclass(frozen=True, eq=False)
class _Region(_Single):
    """A proof is the region, and its split proof."""

    network: Graph
    winner: int
    histograms: Floats

    def content(self) -> object:
        return self.network, self.winner, self.histograms

    def search(self, deadline: Deadline, seed: int) -> Answer:
        return find_region(self.network, self.winner, self.histograms, deadline)

    def _encode(self, proof: Any) -> Parts:
        (region, splits), out = proof, Writer()
        write_graph(out, region)
        return {"region": out.finish(), "proof": encode_proof(splits)}

    def _accept(self, parts: Parts) -> Answer:
        region = read_graph(Reader(parts["region"]), "region", self.network.inputs, None)
        return Proved((region, checked(self._obligation(region), parts["proof"]).proof))

    def keep(self, answer: Any, found: Found) -> None:
        region, proof = answer.proof
        for claim in self.claims:
            found.regions[claim.where], found.proofs[claim] = region, encode_proof(proof)

    def _obligation(self, region: Graph) -> Obligation:
        return region_obligation(self.claims[0].name, self.network, region, self.winner)


def _cascade(system: System, deadline: Deadline, seed: int) -> Findings:
    return run_cascade(system, Request(), deadline, seed, report=lambda _: None)


def _if_sent(failure: str, loops: Sequence[MissionLoop], commands: Reals) -> Verdict:
    """Refuted, if these loops can give the commands, which are laid end to end."""
    parts = np.split(commands, np.cumsum([len(loop.commands) for loop in loops]))
    if all(map(can_be_sent, loops, parts)):
        return Refuted(failure)
    return Unknown(f"{failure} {_NOT_SENT}")


def _listed(names: Sequence[str], values: Any) -> str:
    return point_in_words(names, values, digits=7)
