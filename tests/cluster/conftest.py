import json
import subprocess
import sys
import time
from contextlib import suppress

import pytest
from distributed import Client


class Cluster:
    """A real scheduler and two worker processes, on loopback only."""

    def __init__(self, folder):
        self.processes = []
        self._folder = folder
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        self._start("scheduler", *loopback, "--port", "0", "--scheduler-file", "scheduler.json")
        deadline = time.monotonic() + 120
        self.address = None
        while not self.address and time.monotonic() < deadline:
            time.sleep(0.1)
            with suppress(OSError, ValueError):
                self.address = json.loads((folder / "scheduler.json").read_text())["address"]
        self.workers = [
            self._start(
                "worker", self.address, *loopback, "--nthreads=1", "--no-nanny", f"--name={n}"
            )
            for n in ("first", "second")
        ]
        self.client = Client(self.address, timeout=120, set_as_default=False)
        self.client.wait_for_workers(2, timeout=120)

    def _start(self, *arguments):
        command = [sys.executable, "-m", "dask", *arguments]
        with (self._folder / "log").open("ab") as log:
            self.processes.append(
                subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
            )
        return self.processes[-1]

    def is_busy(self, name):
        workers = self.client.scheduler_info()["workers"]
        address = next(address for address, about in workers.items() if about["name"] == name)
        return bool(self.client.processing()[address])


@pytest.fixture
def cluster(tmp_path_factory):
    started = Cluster.__new__(Cluster)
    try:
        started.__init__(tmp_path_factory.mktemp("cluster"))
        yield started
        started.client.close()
    finally:
        for process in started.processes:
            process.kill()
            process.wait()
