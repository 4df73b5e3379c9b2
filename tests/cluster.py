"""A real Dask scheduler and two workers on 127.0.0.1, started as a user starts them.

Tests take the `cluster` fixture and pass `cluster.address` as the scheduler. Workers have their own working
folder and do not see what a test sets in `os.environ`.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import perfcast

# Without a dashboard Dask still serves HTTP, by default on every interface.
_LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
_START_S = 90


class Cluster:
    def __init__(self, folder):
        self.folder, self.scheduler, self.workers, self.address = folder, None, [], None

    def _start(self, *words):
        paths = (Path(perfcast.__file__).parents[1], Path(__file__).parent)
        settings = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "OMP_NUM_THREADS": "1"}
        settings |= {"PERFCAST_HOME": str(self.folder / "home"), "OPENBLAS_NUM_THREADS": "1"}
        with (self.folder / "log.txt").open("ab") as log:
            command = [sys.executable, "-m", "dask", *map(str, words), *_LOOPBACK]
            return subprocess.Popen(
                command, cwd=self.folder, env=os.environ | settings, stdout=log, stderr=log
            )

    def start_scheduler(self):
        file = self.folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", 0, "--scheduler-file", file)
        deadline = time.monotonic() + _START_S
        while not (file.exists() and file.read_text().endswith("}")):
            assert self.scheduler.poll() is None, (self.folder / "log.txt").read_text()
            assert time.monotonic() < deadline, "the scheduler did not start"
            time.sleep(0.05)
        self.address = json.loads(file.read_text())["address"]

    def scale_up(self, count):
        """Start workers until there are `count`, and wait for them."""
        from distributed import Client

        self.workers = [worker for worker in self.workers if worker.poll() is None]
        if len(self.workers) >= count:
            return
        while len(self.workers) < count:
            options = "--no-nanny", "--nthreads", 1, "--local-directory", self.folder, "--death-timeout", 60
            self.workers.append(self._start("worker", self.address, *options))
        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(count, timeout=_START_S)

    def kill_worker(self):
        """Kill a worker without warning, as a batch system does."""
        worker = self.workers.pop()
        worker.kill()
        worker.wait()

    def stop(self):
        for process in filter(None, (*self.workers, self.scheduler)):
            process.kill()
            process.wait()


@contextmanager
def running_cluster(folder, workers):
    started = Cluster(Path(folder))
    try:
        started.start_scheduler()
        started.scale_up(workers)
        yield started
    finally:
        started.stop()


@pytest.fixture(scope="session")
def session_cluster(tmp_path_factory):
    pytest.importorskip("distributed")
    with running_cluster(tmp_path_factory.mktemp("cluster"), 2) as started:
        yield started


@pytest.fixture
def cluster(session_cluster):
    """The session's cluster, with two workers again if an earlier test killed one."""
    session_cluster.scale_up(2)
    return session_cluster
