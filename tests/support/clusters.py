"""A real Dask scheduler and its workers, as processes on loopback, each in a folder of its own."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from distributed import Client

_LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def wait_for(condition, seconds=300):
    until = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < until
        time.sleep(0.05)
    return found


@dataclass
class DaskCluster:
    folder: Path
    stack: ExitStack
    address: str = ""
    client: Client = None
    scheduler: subprocess.Popen = None

    def start(self, name, *arguments):
        home = self.folder / name
        home.mkdir()
        command = [sys.executable, "-m", "dask", *arguments, *_LOOPBACK]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(home)}
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(command, cwd=home, env=environment, stderr=log)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        return process

    def add_worker(self, name):
        options = "--name", name, "--nthreads", "1", "--no-nanny"
        return self.start(name, "worker", self.address, *options)

    def busy(self):
        """The names of the workers that have a job."""
        workers = self.client.scheduler_info()["workers"]
        return {workers[at]["name"] for at, tasks in self.client.processing().items() if tasks}


@contextmanager
def dask_cluster(folder):
    with ExitStack() as stack:
        cluster, file = DaskCluster(folder, stack), folder / "scheduler.json"
        cluster.scheduler = cluster.start(
            "scheduler", "scheduler", "--port", "0", "--scheduler-file", str(file)
        )
        wait_for(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        cluster.address = json.loads(file.read_text())["address"]
        cluster.client = stack.enter_context(
            Client(cluster.address, timeout=120, set_as_default=False)
        )
        yield cluster


def seconds_left(deadline):
    return deadline.remaining


def sleep_after_writing_pid(path):
    Path(path).write_text(f"{os.getpid()}\n")
    time.sleep(600)


def tampering(workers, tamper):
    """Make this cluster return `tamper(result)`."""

    def run(honest, *arguments):
        return ((position, tamper(result)) for position, result in honest(*arguments))

    workers.run = partial(run, workers.run)
    return workers
