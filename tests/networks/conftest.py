import pytest

from safehold_offline.check.network.verify import check_verify
from safehold_offline.jobs import Deadline, Workers
from safehold_offline.jobs.workers import TIMED_OUT
from safehold_offline.networks.verify import verify


@pytest.fixture(scope="package")
def workers():
    with Workers(1) as pool:
        yield pool


@pytest.fixture
def decide(workers):
    """Shares one worker between tests, since starting it takes longer than most proofs."""

    def run(network, claim, arithmetic):
        done = verify(network, claim, workers, Deadline.after(120), arithmetic)
        assert done.verdict != TIMED_OUT
        if done.verdict.word != "unknown":
            (checked,) = check_verify(done.evidence)
            assert (checked.failure is None) == (done.verdict.word == "proved")
        return done

    return run
