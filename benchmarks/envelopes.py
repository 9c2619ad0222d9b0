"""Decides 5,000 envelopes of simulated wheels, with safehold and with three Marabou calls each.

Both get the same question: every bin within its range, the total within its range, and a rival
class at least level with the true one. Times are CPU seconds in this process, on one core, after
one warm-up each. Ours include checking every proof and replaying every counterexample.
"""

import argparse
import os
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

import safehold_models
from safehold_offline.jobs import Deadline
from safehold_offline.read.sources import Source
from safehold_offline.read.wheel_model import read_wheel_model
from safehold_offline.wheel.envelopes import PROVED, REFUTED, Envelopes, decide_envelopes
from safehold_offline.wheel.robustness.perturbations import PERTURBATIONS, crest, strengths
from safehold_offline.wheel.robustness.trials import Draws, find_subjects, sample_trials
from safehold_offline.wheel.simulate import Fleet, simulate_all

MODEL = Path(safehold_models.__file__).parent / "pointing/wheel"
WORDS = {PROVED: "holds", REFUTED: "fails"}


def make_envelopes(model, count, seed):
    """By network and class. They are drawn evenly from all that a default sweep would ask."""
    series = [one.series for one in simulate_all(Fleet(), count // 380 + 1, seed)]
    subjects, _ = find_subjects(model, series)
    typical_crest = np.median([crest(subject.samples) for subject in subjects])
    asked = []
    for perturbation in PERTURBATIONS.values():
        sizes = strengths(perturbation, typical_crest, 5)
        trials, histograms = sample_trials(model, subjects, Draws(perturbation, sizes, 0, seed))
        for number, both in zip(trials["window"], histograms, strict=True):
            classes = enumerate(subjects[number].classes)
            asked += [((stage, winner), both[stage]) for stage, winner in classes if winner >= 0]
    groups = {}
    for index in np.random.default_rng(seed).choice(len(asked), count, replace=False):
        groups.setdefault(asked[index][0], []).append(asked[index][1])
    return {key: Envelopes.around(np.array(group)) for key, group in sorted(groups.items())}


def ours(model, groups):
    return [
        WORDS.get(verdict, "unknown")
        for (stage, winner), envelopes in groups.items()
        for verdict in decide_envelopes(
            model.networks[stage], winner, envelopes, Deadline()
        ).verdicts
    ]


def marabou(networks, groups):
    """The network is read, and its query built, once for each rival: only bounds change."""
    from maraboupy import Marabou, MarabouCore

    options, words = Marabou.createOptions(verbosity=0, timeoutInSeconds=5), []
    for (stage, winner), envelopes in groups.items():
        network = networks[stage]
        inputs, scores = network.inputVars[0].ravel().tolist(), network.outputVars[0].ravel()
        total = network.numVars - 1
        queries = []
        for rival in np.delete(scores, winner):
            lead = MarabouCore.Equation(MarabouCore.Equation.GE)
            lead.addAddend(1.0, int(rival))
            lead.addAddend(-1.0, int(scores[winner]))
            lead.setScalar(0.0)
            queries.append(network.getInputQuery())
            queries[-1].addEquation(lead)
        for lower, upper, totals in zip(
            envelopes.lower, envelopes.upper, envelopes.totals, strict=True
        ):
            answers = set()
            for query in queries:
                ranges = zip(
                    [*inputs, total], [*lower, totals[0]], [*upper, totals[1]], strict=True
                )
                for variable, low, high in ranges:
                    query.setLowerBound(variable, low)
                    query.setUpperBound(variable, high)
                answers.add(MarabouCore.solve(query, options, "")[0])
            words.append(
                "fails" if "sat" in answers else "holds" if answers == {"unsat"} else "unknown"
            )
    return words


def with_total(path):
    from maraboupy import Marabou

    network = Marabou.read_onnx(str(path))
    inputs = network.inputVars[0].ravel().tolist()
    network.addEquality([*inputs, network.getNewVariable()], [1.0] * len(inputs) + [-1.0], 0.0)
    return network


def timed(decide, subject, groups):
    decide(subject, {key: group.take(slice(2)) for key, group in groups.items()})
    start = time.process_time()
    return decide(subject, groups), time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=11)
    given = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    model = read_wheel_model(Source.at(MODEL))
    groups = make_envelopes(model, given.count, given.seed)
    our_words, our_seconds = timed(ours, model, groups)
    networks = [with_total(MODEL / name) for name in ("pulses.onnx", "steps.onnx")]
    their_words, their_seconds = timed(marabou, networks, groups)
    for (one, other), count in sorted(Counter(zip(our_words, their_words, strict=True)).items()):
        print(f"safehold: {one:8} Marabou: {other:8} {count:6}")
    ratio = their_seconds / our_seconds
    print(f"safehold {our_seconds:.3f} s, Marabou {their_seconds:.1f} s: {ratio:.0f} times faster")
    return ratio < 20


if __name__ == "__main__":
    sys.exit(main())
