from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import safehold_models
from safehold_offline.check.engine.splits import check_split_proof
from safehold_offline.check.network.regions import region_obligation
from safehold_offline.jobs import Deadline
from safehold_offline.jobs.workers import TIMED_OUT
from safehold_offline.model.proof_file import encode_proof
from safehold_offline.model.verdict import Rejected, Unknown
from safehold_offline.networks.marabou import Agrees, Witness, second_opinion
from safehold_offline.read.onnx import read_onnx
from safehold_offline.read.sources import Source
from safehold_offline.read.wheel_model import read_training_histograms, read_wheel_model
from safehold_offline.wheel.batch import estimate
from safehold_offline.wheel.regions import familiar_sides, find_region, polytope
from safehold_offline.wheel.simulate import Fleet, simulate
from safehold_runtime.bundle import load_bundle
from safehold_runtime.graph import evaluate
from safehold_runtime.wheel import decide, in_region
from support.networks import in_memory, needs_marabou, perceptron, random_layers

MODEL = Source.at(Path(safehold_models.__file__).parent / "pointing/wheel/model.toml")


def of_class(stage, winner):
    return read_wheel_model(MODEL).networks[stage], read_training_histograms(MODEL)[stage][winner]


@cache
def from_half(stage, winner):
    network, histograms = of_class(stage, winner)
    return find_region(network, winner, histograms[::2], Deadline()).proof


@pytest.fixture(scope="module", params=[(s, w) for s in range(2) for w in range(4)], ids=str)
def found(request):
    """A region made from half of a class's histograms, and the other half."""
    stage, winner = request.param
    network, histograms = of_class(stage, winner)
    region, proof = from_half(stage, winner)
    unseen = histograms[1::2]
    return network, winner, region, proof, unseen[evaluate(network, unseen).argmax(1) == winner]


def test_a_region_is_proved_and_covers_its_class(found):
    network, winner, region, proof, unseen = found
    check_split_proof(region_obligation("region", network, region, winner), proof)
    assert np.mean([in_region(region, histogram) for histogram in unseen]) >= 0.97
    for strange in (np.eye(20)[-1], np.full(20, 0.05), np.full(20, 0.04)):
        assert not in_region(region, strange.astype(np.float32))
    with pytest.raises(Rejected):
        check_split_proof(region_obligation("region", network, region, (winner + 1) % 4), proof)


@pytest.mark.parametrize("share_of_pulses", [0, 0.5, 1])
@pytest.mark.parametrize("shape", [np.eye(20)[-1], np.full(20, 0.05)], ids=["last bin", "even"])
def test_a_board_leaves_strange_histograms_uncertified(shape, share_of_pulses):
    regions = tuple(tuple(from_half(s, w)[0] for w in range(4)) for s in range(2))
    flown = replace(read_wheel_model(MODEL), regions=regions)
    series = simulate(Fleet(), "N", 0).series
    usual = next(estimate(flown.named, series.speed_rad_s, series.friction_mNm)).features
    assert decide(flown, usual).certified
    pulses, steps = np.float32([share_of_pulses * shape, (1 - share_of_pulses) * shape])
    assert not decide(flown, usual._replace(pulses=pulses, steps=steps)).certified


def test_the_winner_wins_along_the_regions_edge(found):
    network, winner, region, _, unseen = found
    random = np.random.default_rng(0)
    points = unseen[random.integers(len(unseen), size=300)]
    points = points[(evaluate(region, points) <= 0).all(1)]

    def lead(x):
        scores = evaluate(network, x)
        return scores[:, winner] - np.delete(scores, winner, 1).max(1)

    before = lead(points)
    for _ in range(100):
        step = random.normal(0, 0.02, points.shape) * (random.random(points.shape) < 0.2)
        moved = np.clip(points + step, 0, 1).astype(np.float32)
        better = (evaluate(region, moved) <= 0).all(1) & (lead(moved) < lead(points))
        points[better] = moved[better]
    assert 0 < lead(points).min() < before.min()


@needs_marabou
def test_marabou_confirms_each_region(found, workers):
    network, winner, region, proof, _ = found
    obligation = region_obligation("region", network, region, winner)
    assert isinstance(second_opinion(obligation, workers, Deadline.after(120), proof), Agrees)


@needs_marabou
def test_without_its_cuts_a_region_is_false(workers):
    network, histograms = of_class(1, 2)
    _, proof = from_half(1, 2)
    uncut = region_obligation("region", network, polytope(familiar_sides(histograms[::2])), 2)
    with pytest.raises(Rejected):
        check_split_proof(uncut, proof)
    assert isinstance(second_opinion(uncut, workers, Deadline.after(120)), Witness)


def test_the_same_histograms_give_the_same_bytes():
    network, histograms = of_class(0, 1)
    (a, first), (b, second) = (find_region(network, 1, histograms, Deadline()).proof for _ in "ab")
    assert a.nodes[1].data.tobytes() == b.nodes[1].data.tobytes()
    assert encode_proof(first) == encode_proof(second)


def test_says_why_there_is_no_region():
    network, histograms = of_class(0, 1)
    assert find_region(network, 1, histograms, Deadline(0)) == TIMED_OUT
    assert "fewer than two" in find_region(network, 1, histograms[:0], Deadline()).reason
    deep = read_onnx(in_memory(perceptron(*random_layers(0, 20, 4, 4, 4))))
    assert isinstance(find_region(deep, 1, histograms, Deadline()), Unknown)
    with pytest.raises(Rejected, match="does not fit"):
        region_obligation("region", network, polytope(np.ones((1, 5))), 1)


@needs_marabou
def test_certify_flies_all_eight_regions_with_marabous_opinion(pointing_build):
    (wheel,) = load_bundle((pointing_build.out / "bundle.bin").read_bytes(), None).wheels
    assert all(region for row in wheel.model.regions for region in row)
    rows = (pointing_build.out / "report.html").read_text().split("<tr")
    assert sum("region:" in row and "Marabou agrees" in row for row in rows) == 8
