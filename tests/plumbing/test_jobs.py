import os
import time
from functools import partial

import pytest

from safehold_offline.jobs import Deadline, Workers
from safehold_offline.jobs.workers import TIMED_OUT


def test_a_crash_or_a_hang_costs_one_job():
    jobs = [partial(os._exit, 9), partial(time.sleep, 600), partial(pow, 2, 5)]
    with Workers(2) as workers:
        crashed, hung, fine = workers.map(jobs, Deadline(), seconds_each=8)
    assert "died" in crashed.reason
    assert (hung, fine) == (TIMED_OUT, 32)


def test_an_error_in_a_job_is_raised_in_the_caller():
    with Workers(1) as workers, pytest.raises(ZeroDivisionError):
        workers.map([partial(divmod, 1, 0)], Deadline())
