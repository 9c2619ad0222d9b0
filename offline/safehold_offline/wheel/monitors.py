"""Finds a polytope around a class's examples in which a user's classifier provably gives it.

Bounds around the examples say "this looks familiar". Wherever a rival class wins inside them, a
cut then parts that place from the examples, with as much room on either side as it can.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.random import Generator

from safehold_offline.check.claims.monitors import (
    OwnRegion,
    own_region_obligation,
    own_region_parts,
)
from safehold_offline.jobs import Deadline
from safehold_offline.jobs.workers import TIMED_OUT
from safehold_offline.model.ideal import evaluate_ideal, node_values
from safehold_offline.model.obligation import Reals, SplitProof
from safehold_offline.model.proof_file import encode_proof
from safehold_offline.model.verdict import Candidate, Refuted, Unknown
from safehold_offline.networks.marabou_query import count_relus
from safehold_offline.read.mission_head import MissionFiles
from safehold_offline.search.attack import input_gradient
from safehold_offline.search.branch import prove_by_branching
from safehold_offline.search.prover import Found, Prover
from safehold_offline.search.relaxation import quiet_highs
from safehold_offline.search.split import prove
from safehold_offline.wheel.examples import examples_by_class, require_order
from safehold_offline.wheel.regions import polytope
from safehold_runtime.classifier import Region
from safehold_runtime.functions import Floats
from safehold_runtime.graph import Graph, evaluate
from safehold_runtime.signals import Ranges

_log = logging.getLogger("safehold")
_Result = Candidate[tuple[Region, SplitProof]] | Unknown

# The share of the examples to hold, and the room around them as a share of their spread.
_ATTEMPTS = (
    *((1.0, 0.2), (0.97, 0.1), (0.92, 0.05), (0.8, 0.03)),
    *((0.6, 0.02), (0.3, 0.01), (0.1, 0.003), (0.0, 0.003)),
)
_SECONDS_AN_ATTEMPT = 20.0
_MOST_BOXES = 40_000
# With few inputs and many ReLUs, halving the box beats a linear program for each subdomain.
_FEW_INPUTS, _FEW_RELUS = 12, 40
_MOST_CUTS, _MOST_AXES, _MOST_CORNERS = 128, 64, 2000
_STARTS, _STEPS, _CLEAN_ATTACKS = 64, 4, 4
_LEVEL = 0.7  # of the examples' least lead, is kept in hand as slack for the proof
_CUT_AT = 0.5  # of the way from the examples to where the lead falls to that
_TANGENT_GAP = 0.3  # deviations of the examples, across the cut
_ON_A_SIDE = 1e-3  # deviations
_LEAST_GAP = 0.02  # deviations; a rival nearer than this costs examples


def provers(claims: Sequence[OwnRegion], files: MissionFiles) -> Iterator["OwnRegionProver"]:
    pairs = zip(files.mission.classifiers, files.monitors, strict=True)
    examples = [examples_by_class(*pair) for pair in pairs]
    for triple in zip(files.mission.classifiers, files.monitors, examples, strict=True):
        require_order(*triple)
    for claim in claims:
        yield OwnRegionProver([claim], files.mission, examples[claim.classifier][claim.winner])


@dataclass(frozen=True, eq=False)
class OwnRegionProver(Prover[OwnRegion]):
    examples: Floats

    def content(self) -> tuple[Graph, int, Floats]:
        (claim,) = self.claims
        return self.mission.classifiers[claim.classifier].network, claim.winner, self.examples

    def search(self, deadline: Deadline, seed: int) -> Found | Unknown:
        if isinstance(found := find_own_region(*self.content(), deadline, seed), Unknown):
            return found
        region, proof = found.proof
        held = sum(map(region.holds, self.examples))
        note = f"It holds {held:,} of the {len(self.examples):,} examples."
        _log.info("%s: %s", self.claims[0].name, note)
        return Found(
            own_region_parts(region) | {"proof": encode_proof(proof), "note": note.encode()}
        )


def find_own_region(
    network: Graph, winner: int, examples: Floats, deadline: Deadline, seed: int = 0
) -> _Result:
    """The largest that is proved, of those that hold the examples from the most typical on."""
    leads = _leads(evaluate(network, examples).astype(float), winner)
    if (agreed := int((leads > 0).sum())) < 2:
        given = f"{agreed} of its {len(examples)} examples"
        return Unknown(f"the network gives this class to {given}, and a region needs two")
    ranked = _typical_first(examples[leads > 0].astype(float), leads[leads > 0])
    unit = _deviations(ranked)
    best: Candidate[tuple[Region, SplitProof]] | None = None
    failure, (largest, proved) = TIMED_OUT, (0, len(_ATTEMPTS))
    while largest < proved:  # by bisection
        share, room = _ATTEMPTS[middle := (largest + proved) // 2]
        carving = _Carving(network, winner, ranked[: max(1, round(share * agreed))], unit, room)
        patience = deadline.share(0.5).within(_SECONDS_AN_ATTEMPT)
        if isinstance(found := carving.prove(patience, np.random.default_rng(seed)), Unknown):
            failure, largest = found, middle + 1
        else:
            best, proved = found, middle
    return best or Unknown(f"no region was proved, even around one example: {failure.reason}")


def _deviations(examples: Reals) -> Reals:
    """An input that never varies is held to about that value."""
    least = 1e-3 * np.abs(examples.mean(axis=0)) + 1e-9
    return np.asarray(np.maximum(examples.std(axis=0), least))


def _typical_first(examples: Reals, leads: Reals) -> Reals:
    """Those far from the rest come last, and those with the least lead: both cost the proof."""
    distances = np.abs((examples - np.median(examples, axis=0)) / _deviations(examples)).max(axis=1)
    ranks = scipy.stats.rankdata([distances, -leads], axis=1)
    return np.asarray(examples[np.argsort(ranks.max(axis=0), kind="stable")])


def _leads(scores: Reals, winner: int) -> Reals:
    leads = scores[..., winner] - np.delete(scores, winner, axis=-1).max(axis=-1)
    return np.asarray(np.nan_to_num(leads, nan=-np.inf))


def _direction(vector: Reals) -> Reals:
    return np.asarray(vector / (np.linalg.norm(vector) + 1e-300))


class _Carving:
    """Points are in deviations from the examples' mean. A side r has `r @ (point, 1) <= 0`."""

    def __init__(
        self, network: Graph, winner: int, examples: Reals, unit: Reals, room: float
    ) -> None:
        self.network, self.winner = network, winner
        self.mean, self.unit = examples.mean(axis=0), unit
        self.points = points = (examples - self.mean) / self.unit
        self.given, self.cuts = len(points), 0
        self.level = _LEVEL * self._lead(points).min()
        spread = np.maximum(np.ptp(points, axis=0), 1)
        self.box = points.min(axis=0) - room * spread, points.max(axis=0) + room * spread
        # Along the principal axes too, since inputs that go together are familiar only together.
        axes = np.linalg.svd(points, full_matrices=False)[2][-_MOST_AXES:]
        axes = np.vstack((axes, -axes))[: 2 * len(axes) * (len(points) > 4 * len(self.mean))]
        along = points @ axes.T
        ends = along.max(axis=0) + room * np.maximum(np.ptp(along, axis=0), 0.2)
        # A region needs one side, and this one cuts nothing off.
        spare = np.append(np.eye(1, len(self.mean)), -self.box[1][0] - 1)
        self.sides = np.vstack((spare, np.column_stack((axes, -ends))))

    def prove(self, deadline: Deadline, rng: Generator) -> _Result:
        while not deadline.passed:
            attacks = (self._attack(rng) for _ in range(_CLEAN_ATTACKS))
            if (rivals := next(filter(len, attacks), None)) is None:
                if not isinstance(result := self._search(deadline), Refuted):
                    return result
                rivals = result.counterexample
            for number, edge in enumerate(self._edges(rivals)):
                if number == 0 or (self.sides @ np.append(edge, 1) <= 0).all():
                    self._cut(edge)
                if self.cuts > _MOST_CUTS or len(self.points) < 0.8 * self.given:
                    return Unknown("other classes lie among the examples")
        return TIMED_OUT

    def _search(self, deadline: Deadline) -> _Result | Refuted[Reals]:
        region = self._region()
        obligation = own_region_obligation("the region", self.network, region, self.winner)
        result: Candidate[SplitProof] | Refuted[Reals] | Unknown
        if len(self.mean) <= _FEW_INPUTS and count_relus(self.network) > _FEW_RELUS:
            result = prove(obligation, deadline, refine=True, max_leaves=_MOST_BOXES)
        else:
            result = prove_by_branching(obligation, deadline, self._if_lost)
        if isinstance(result, Refuted):
            return Refuted((np.atleast_2d(result.counterexample) - self.mean) / self.unit)
        return Candidate((region, result.proof)) if isinstance(result, Candidate) else result

    def _lead(self, points: Reals) -> Reals:
        return _leads(evaluate_ideal(self.network, self.mean + self.unit * points), self.winner)

    def _if_lost(self, inputs: Reals) -> Reals | None:
        point = (inputs - self.mean) / self.unit
        inside = (self.sides @ np.append(point, 1) <= _ON_A_SIDE).all()
        return inputs if inside and self._lead(point) <= self.level else None

    def _attack(self, rng: Generator) -> Reals:
        """Places in the region where the lead is too small, by Frank-Wolfe steps."""
        highs, inputs = quiet_highs(), len(self.mean)
        columns = np.arange(inputs, dtype=np.int32)
        highs.addVars(inputs, *self.box)
        for side in self.sides:
            highs.addRow(-np.inf, -side[-1], inputs, columns, side[:-1])

        def corner(costs: Reals) -> Reals:
            highs.changeColsCost(inputs, columns, costs / (np.abs(costs).max() + 1e-300))
            highs.run()
            return np.array(highs.getSolution().col_value)

        points = self.points[rng.integers(len(self.points), size=_STARTS)]
        shares = np.linspace(0, 1, 6)[:, None, None]
        for step in range(_STEPS):
            costs = self._slope(points)
            if step == 0:
                costs[::2] = rng.normal(size=costs[::2].shape)
            line = points + shares * (np.array([corner(one) for one in costs]) - points)
            leads = self._lead(line.reshape(-1, inputs)).reshape(line.shape[:2])
            points = line[np.where(step, leads.argmin(axis=0), -1), np.arange(_STARTS)]
            if (lost := self._lead(points) <= self.level).sum() > _STARTS // 4:
                break
        return np.asarray(points[lost])

    def _slope(self, points: Reals) -> Reals:
        """Of the lead over the nearest rival."""
        values = node_values(self.network, self.mean + self.unit * points, rounded=False)
        classes = np.eye(self.network.outputs)
        rivals = np.where(classes[self.winner], -np.inf, values[-1]).argmax(axis=1)
        slope = input_gradient(self.network, values, classes[self.winner] - classes[rivals])
        return np.asarray(np.nan_to_num(slope) * self.unit)

    def _edges(self, rivals: Reals) -> Reals:
        """Where the lead is enough, on the way from each to its nearest example. Nearest first."""
        nearest = scipy.spatial.distance.cdist(rivals, self.points).argmin(axis=1)
        starts = inside = self.points[nearest]
        for _ in range(20):
            middle = (inside + rivals) / 2
            wins = (self._lead(middle) > self.level)[:, None]
            inside, rivals = np.where(wins, middle, inside), np.where(wins, rivals, middle)
        return np.asarray(
            rivals[np.argsort(np.linalg.norm(rivals - starts, axis=1), kind="stable")]
        )

    def _cut(self, edge: Reals) -> None:
        """Along the network's own boundary if the examples allow, as that takes most away."""
        normal = _direction(-self._slope(edge[None])[0])
        if self._gap(edge, normal) < _TANGENT_GAP * (self.points @ normal).std():
            normal = max(normal, self._from_hull(edge), key=lambda one: self._gap(edge, one))
        gap = self._gap(edge, normal)
        limit = edge @ normal - max((1 - _CUT_AT) * gap, _LEAST_GAP)
        self.points = self.points[self.points @ normal < limit]
        self.sides, self.cuts = np.vstack((self.sides, np.append(normal, -limit))), self.cuts + 1

    def _gap(self, edge: Reals, normal: Reals) -> float:
        return float(edge @ normal - (self.points @ normal).max())

    def _from_hull(self, edge: Reals) -> Reals:
        """The shortest way there from the examples' hull, which least squares finds."""
        offsets = self.points - edge
        offsets = offsets[np.argsort(np.linalg.norm(offsets, axis=1))[:_MOST_CORNERS]]
        weight = 100 * (1 + np.abs(offsets).max())  # of the shares' adding up to 1
        system = np.vstack((offsets.T, np.full(len(offsets), weight)))
        shares, _ = scipy.optimize.nnls(
            system, np.append(0 * edge, weight), maxiter=50 * len(offsets)
        )
        return _direction(-shares @ offsets)

    def _region(self) -> Region:
        slopes = self.sides[:, :-1] / self.unit
        sides = np.column_stack((slopes, self.sides[:, -1] - slopes @ self.mean))
        lower, upper = ((self.mean + self.unit * end).astype(np.float32) for end in self.box)
        return Region(Ranges(lower, upper), polytope(sides))
