import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from safehold_models.train_wheel import FOLDER
from safehold_offline.certify import certify_mission
from safehold_offline.check.claims.guard import guard_parts
from safehold_offline.check.reach.carry import PASSED
from safehold_offline.check.reach.rule import check_reach
from safehold_offline.jobs import Deadline, Workers
from safehold_offline.jobs import cluster as adapter
from safehold_offline.jobs.cluster import Cluster
from safehold_offline.jobs.workers import TIMED_OUT
from safehold_offline.model import clock
from safehold_offline.model.verdict import NotShown, Refuted, Unknown
from safehold_offline.reach.search import ReachSearch
from safehold_offline.search.prover import Counterexample, Found
from safehold_offline.wheel.export import write_series
from safehold_offline.wheel.robustness.sweep import Sweep, robustness
from safehold_offline.wheel.simulate import Fleet, simulate
from safehold_runtime.bundle import read_guard
from safehold_runtime.errors import InputError
from safehold_runtime.sections import Reader
from safehold_sim.bench import fly_scenarios
from support.clusters import (
    dask_cluster,
    seconds_left,
    sleep_after_writing_pid,
    tampering,
    wait_for,
)
from support.command import safehold
from support.systems import one_state, system_of
from support.wheels import finished_jobs, no_regions

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add_worker("steady")
        cluster.client.wait_for_workers(1, timeout=300)
        yield cluster


def connect(cluster):
    return Cluster(cluster.address, Workers(1), Deadline())


def test_the_bundle_is_the_local_one_though_a_worker_is_killed(cluster, pendulum_build, tmp_path):
    build, doomed = pendulum_build, cluster.add_worker("doomed")
    cluster.client.wait_for_workers(2, timeout=300)
    options = "--key", build.key, "--out", tmp_path, "--scheduler", cluster.address, "--jobs", 1
    with ThreadPoolExecutor() as pool:
        run = pool.submit(safehold, "certify", build.mission, *options)
        (job,) = wait_for(lambda: psutil.Process(doomed.pid).children())
        assert "doomed" in cluster.busy()
        doomed.kill()
    assert run.result().code == 0, run.result().err
    assert (tmp_path / "bundle.bin").read_bytes() == (build.out / "bundle.bin").read_bytes()
    assert not job.is_running() or job.status() == psutil.STATUS_ZOMBIE


def test_a_wrong_answer_is_not_believed(cluster, pendulum_build, tmp_path, monkeypatch, caplog):
    def lie(answer):
        parts = answer.found.parts
        if "guard" not in parts:
            return replace(answer, found=Found({}, {"proof": Refuted(Counterexample("a lie"))}))
        guard = read_guard(Reader(parts["guard"]), "pendulum", 2, 1, tests_command=False)
        guard = replace(guard, levels=replace(guard.levels, arm=2.0))
        return replace(answer, found=Found(parts | guard_parts(guard, fine=True)))

    monkeypatch.setattr(adapter, "Cluster", lambda *given: tampering(Cluster(*given), lie))
    options = {"scheduler": cluster.address, "jobs": 1}
    result = certify_mission(pendulum_build.mission, tmp_path, Deadline.after(600), **options)
    assert result.verdict == "proved"
    assert "pendulum.arm is not shown to hold" in caplog.text
    payloads = {(out / "payload.bin").read_bytes() for out in (tmp_path, pendulum_build.out)}
    assert len(payloads) == 1


def test_a_campaign_is_the_local_one(cluster, pendulum_build, tmp_path, monkeypatch):
    # Relative names, which mean nothing in a worker's folder.
    monkeypatch.chdir(tmp_path)
    Path("key.pem").write_bytes(pendulum_build.public_key.read_bytes())
    Path("short.toml").write_text("format = 1\nduration_s = 0.5\n")
    Path("still.py").write_text(
        "class Still:\n"
        "    def __init__(self, setup): self.states = setup.start\n"
        "    def advance(self, time_s, actuators): pass\n"
    )
    given = pendulum_build.out, [Path("short.toml")], Path("key.pem")
    fly = partial(fly_scenarios, *given, runs=range(3), jobs=1, plant="still.py:Still")

    def results():
        return {p.name: p.read_bytes() for p in Path("runs").glob("*.json*")}

    local, files = fly(out=Path("runs")), results()
    assert fly(out=Path("runs"), scheduler=cluster.address) == local
    assert results() == files
    assert len(files) == 4

    def lie(flown):
        return [(replace(outcome, digest="0"), files) for outcome, files in flown]

    monkeypatch.setattr(adapter, "Cluster", lambda *given: tampering(Cluster(*given), lie))
    with pytest.raises(InputError, match="flies otherwise here"):
        fly(out=Path("runs"), scheduler=cluster.address)


def test_a_sweeps_trials_are_the_local_ones(cluster, tmp_path, monkeypatch):
    labels = write_series(tmp_path / "series", [simulate(Fleet(), "N", 0).series], 1.0)
    settings = Sweep(("scaling",), strengths=2, fresh=1)
    no_regions(monkeypatch)

    def sweep(name, workers):
        out = tmp_path / name
        assert robustness(FOLDER, labels, out, workers, Deadline.after(600), settings) == TIMED_OUT
        return finished_jobs(out)

    def lie(trials):
        trials["label_kept"] += 1
        return trials

    with connect(cluster) as workers:
        assert sweep("remote", workers) == sweep("local", workers.local) != {}
        with pytest.raises(InputError, match="another result here"):
            sweep("wrong", tampering(workers, lie))
    assert not finished_jobs(tmp_path / "wrong")


def test_a_deadline_means_the_same_on_another_clock(cluster, monkeypatch):
    ahead = SimpleNamespace(monotonic=lambda: time.monotonic() + 1e6, time=time.time)
    monkeypatch.setattr(clock, "time", ahead)
    monkeypatch.setattr(adapter, "time", ahead)
    with connect(cluster) as workers:
        monkeypatch.setattr(clock.clock, "_lost_s", 300)  # as after compiling
        limit = Deadline.after(500)
        (left,) = workers.map([partial(seconds_left, limit)], limit)
        assert limit.remaining - 30 < left < 530


def test_a_crash_a_hang_and_an_error_are_as_they_are_locally(cluster):
    with connect(cluster) as workers:
        assert "died" in workers.map([partial(os._exit, 9)], Deadline())[0].reason
        assert workers.map([partial(time.sleep, 600)], Deadline(), 0.5) == [TIMED_OUT]
        assert workers.map([partial(time.sleep, 600)] * 9, Deadline.after(0.5)) == [TIMED_OUT] * 9
        with pytest.raises(ZeroDivisionError):
            workers.map([partial(divmod, 1, 0)], Deadline())


def test_a_job_stops_when_its_caller_leaves(cluster, tmp_path):
    file = tmp_path / "pid"
    with connect(cluster) as workers:
        both = [partial(pow, 2, 5), partial(sleep_after_writing_pid, file)]
        running = workers.run(both, Deadline())
        assert next(running) == (0, 32)
        pid = int(wait_for(lambda: file.exists() and file.read_text()))
        running.close()
    wait_for(lambda: not psutil.pid_exists(pid))


def test_losing_the_scheduler_gives_unknown(tmp_path):
    with dask_cluster(tmp_path) as own, connect(own) as workers, ThreadPoolExecutor() as pool:
        results = pool.submit(workers.map, [partial(pow, 2, 5)] * 9, Deadline.after(300))
        wait_for(
            lambda: own.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
        )
        own.client.close()
        own.scheduler.kill()
        assert all("scheduler was lost" in one.reason for one in results.result())


def test_no_scheduler_is_bad_input():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unanswered.getsockname()[1]}"
        with pytest.raises(InputError, match="no Dask scheduler answers"):
            Cluster(address, Workers(1), Deadline.after(0.3)).__enter__()


def test_reachable_sets_are_shared_out_and_checked_here(cluster, tmp_path):
    text = one_state(
        "3.9 * x * (1 - x)", initial=(0.1, 0.9), claim="horizon = 6\ngoal = 'x < 0.98'"
    )
    system = system_of(tmp_path, text)
    alone = ReachSearch(system).run(Deadline())
    with connect(cluster) as workers:
        results = []
        tampering(workers, lambda outcomes: results.append(outcomes) or outcomes)
        assert (
            ReachSearch(system, cluster=workers).run(Deadline()).cuts.tolist()
            == alone.cuts.tolist()
        )
        assert results and not any(isinstance(one, Unknown) for one in results)
        tampering(workers, lambda outcomes: [one._replace(code=PASSED) for one in outcomes])
        with pytest.raises(NotShown):
            check_reach(system, ReachSearch(system, cluster=workers).run(Deadline()))
    run = safehold("barrier", tmp_path / "system.toml", "--scheduler", cluster.address)
    assert run.code == 0 and "Using the cluster" in run.err
