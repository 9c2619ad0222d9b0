import gc
import logging
import os
import signal
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest

from safehold_offline.jobs import Deadline, Workers
from safehold_offline.jobs.workers import TIMED_OUT

HAND_IN = "from safehold_offline.jobs.workers import hand_in; hand_in('so far'); "
# A user's script, with no guard around its work.
SCRIPT = """
import os, time
from functools import partial
from safehold_offline.jobs import Deadline, Workers

try:
    with Workers(1) as workers:
        print(*workers.map([os.getpid], Deadline()), flush=True)
        workers.map([partial(time.sleep, 600)], Deadline())
except KeyboardInterrupt:
    print("stopped")
"""


@pytest.fixture(scope="module")
def workers():
    with Workers(2) as pool:
        yield pool


def test_a_crash_or_a_hang_costs_one_job(workers):
    jobs = [partial(time.sleep, 600), partial(os._exit, 9), partial(pow, 2, 5)]
    running = workers.run(jobs, Deadline())
    (_, crashed), (_, fine) = next(running), next(running)
    running.close()
    assert "died" in crashed.reason and fine == 32
    assert workers.map(jobs[:1], Deadline(), seconds_each=0.2) == [TIMED_OUT]
    assert workers.map(jobs[2:], Deadline()) == [32]


def test_an_interim_result_stands_in_only_for_its_own_job(workers):
    crash = "import os; os._exit(9)"
    assert workers.map([partial(exec, HAND_IN + crash)], Deadline()) == ["so far"]
    assert workers.map([partial(exec, HAND_IN)], Deadline()) == [None]
    assert "died" in workers.map([partial(exec, crash)], Deadline())[0].reason


def test_no_time_limit_counts_compiling(workers):
    workers.map([os.getpid] * 2, Deadline())
    begin = "import time; from safehold_offline.model.clock import clock\nwith clock.stopped(): "
    deadline = Deadline.after(2)
    # The second job may be in another worker, and has to be told that the clock stood still.
    assert workers.map([partial(exec, begin + "time.sleep(2.1)")], deadline, 1) == [None]
    assert workers.map([partial(getattr, deadline, "passed")] * 2, deadline) == [False] * 2
    assert "died" in workers.map([partial(exec, begin + "exit()")], deadline)[0].reason
    assert workers.map([partial(time.sleep, 600)], deadline.within(0.1)) == [TIMED_OUT]


def test_an_error_and_a_log_reach_the_caller(workers, caplog):
    with pytest.raises(ZeroDivisionError):
        workers.map([partial(divmod, 1, 0)], Deadline())
    workers.map([partial(logging.getLogger("safehold").warning, "%d left", 3)], Deadline())
    assert "3 left" in caplog.text


def test_a_worker_has_one_thread_and_collects_its_garbage(workers):
    jobs = [partial(os.getenv, "NUMBA_NUM_THREADS"), gc.isenabled]
    assert workers.map(jobs, Deadline()) == ["1", True]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a worker of its caller's end")
@pytest.mark.parametrize(("stop", "said"), [(signal.SIGINT, "stopped\n"), (signal.SIGKILL, "")])
def test_a_scripts_workers_end_with_it_in_silence(tmp_path, stop, said):
    (tmp_path / "script.py").write_text(SCRIPT)
    with subprocess.Popen(
        [sys.executable, tmp_path / "script.py"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A test runner in the background may have been told to ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as script:
        assert psutil.Process(int(script.stdout.readline())).ppid() == script.pid
        os.killpg(script.pid, stop)  # as a terminal does
        # The worker shares standard error, so this returns only once it has ended too.
        assert script.communicate(timeout=120) == (said, "")
