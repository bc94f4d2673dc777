import json
import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest
from distributed import Client

from support.harness import wait_until

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    """A real scheduler and two worker processes, on loopback only."""

    def __init__(self, folder, stack):
        self._folder, self._stack = folder, stack
        self._start("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        self.address = wait_until(self._announced)
        self.workers = {
            name: self._start("worker", self.address, "--nthreads=1", "--no-nanny", "--name", name)
            for name in ("first", "second")
        }
        self._client = stack.enter_context(Client(self.address, timeout=120, set_as_default=False))
        self._client.wait_for_workers(2, timeout=120)

    def _announced(self):
        with suppress(OSError, ValueError):
            return json.loads((self._folder / "scheduler.json").read_text())["address"]

    def _start(self, *arguments):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
        with (self._folder / "log").open("ab") as log:
            process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process


@pytest.fixture
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("cluster"), stack)
