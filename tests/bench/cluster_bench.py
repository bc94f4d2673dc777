"""Measures a campaign's throughput on a Dask cluster with one worker and with two, on loopback."""

import argparse
import json
import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from distributed import LocalCluster

CRASHLINE = str(Path(sys.executable).with_name("crashline"))
TARGET = 1.7


def throughput(workers, campaign):
    """Workloads a second, by the whole command's time."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, **options) as cluster,
        tempfile.NamedTemporaryFile() as report,
    ):
        command = [CRASHLINE, "fs", "test", *campaign, "--scheduler", cluster.scheduler_address]
        began = time.perf_counter()
        subprocess.run([*command, "--report", report.name], check=True, capture_output=True)
        seconds = time.perf_counter() - began
        workloads = json.loads(Path(report.name).read_text())["workloads"]
    print(f"{workers} of 2 workers: {workloads:,} workloads in {seconds:.1f} s", flush=True)
    return workloads / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seq", default="2", help="operations in a workload")
    campaign = ["--seq", parser.parse_args().seq]
    one, two = (throughput(workers, campaign) for workers in (1, 2))
    print(
        f"ratio {two / one:.2f}; target >= {TARGET}: {'met' if two / one >= TARGET else 'MISSED'}"
    )


if __name__ == "__main__":
    main()
