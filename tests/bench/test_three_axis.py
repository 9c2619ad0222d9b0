"""The three-axis example, on each plant and each board."""

import pytest

from safehold_runtime.events import DISARMING, Finding
from safehold_sim.boards.registry import BOARDS
from safehold_sim.build import read_build
from safehold_sim.replay import replay_log
from safehold_sim.scenario.read import read_trials
from support.flights import PLANTS, fly, rows_of, shipped

# benchmarks/three_axis.py flies the long one too, on every plant and board.
SHORT = [path for path in shipped("three-axis") if path.stem != "degrading_wheel"]


@pytest.mark.parametrize("plant", PLANTS)
def test_the_scenarios_pass_alike_on_every_board(three_axis_build, tmp_path, no_plots, plant):
    build, digests = three_axis_build, set()
    for board in BOARDS:
        outcomes = fly(build, tmp_path, *SHORT, plant=plant, board=board)
        assert {one.name: one.failures for one in outcomes if one.failures} == {}
        digests.add(tuple(one.digest for one in outcomes))
    assert len(digests) == 1
    for one in outcomes:
        replay = replay_log(build.out, one.log, build.public_key)
        assert (replay.difference, replay.digest) == (None, one.digest)
        if one.disarms:
            events = [event for row in rows_of(one.log)[1:-1] for event in row.get("events", ())]
            told = [x for x in events if x.startswith("disarmed") and "no guarantee holds" in x]
            assert len(told) == one.disarms


def test_each_way_to_lose_the_guarantee_has_a_scenario(three_axis_build):
    build = read_build(three_axis_build.out, three_axis_build.public_key)
    expected = [e for path in SHORT for e in read_trials(path, build)[0].scenario.expect.events]
    causes = {Finding[one.cause.upper()] for one in expected if one.event == "disarmed"}
    # Its commands are proved finite, any rate is in range, and it has no cone. Its torques can err
    # by so much that a drift that it can see at all is a jump.
    impossible = (
        "command_not_finite sample_out_of_range direction_lost cone_closing attitude_drifted"
    )
    assert set(DISARMING) - causes == {Finding[name.upper()] for name in impossible.split()}
    assert {"not_a_successor", "bundle_damaged", "power_on"} <= {one.cause for one in expected}


@pytest.mark.parametrize("plant", PLANTS)
def test_the_fault_campaigns_stay_within_the_proof_and_its_limits(
    three_axis_build, tmp_path, plant
):
    paths = [path for path in shipped("three-axis", "campaigns") if path.stem != "anomalies"]
    outcomes = fly(three_axis_build, tmp_path, *paths, plant=plant, runs=range(2))
    assert [one.failures for one in outcomes] == [()] * 10
    assert all(one.trips for one in outcomes if one.scenario == "extremes")
