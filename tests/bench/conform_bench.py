"""Measures `conform` against its targets, on traces of the manual's queue."""

import os
import resource
import subprocess
import tempfile
from pathlib import Path

from harness_bench import CRASHLINE, MIB, missed, run, show

ROOT = Path(__file__).resolve().parents[2]
QUEUE = ROOT / "docs/examples/queue"
EVENTS_PER_ROUND = 34  # of two processes, if the queue is never full


def processor_seconds():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def conform(events, at_most=None):
    """The whole command, with both invariants and the tampered traces."""
    target = ["--pool", "pool", "--setup", "./queue create {pool}", "--layout", "struct queue"]
    workload = ["./queue", "work", "{pool}", 2, events // EVENTS_PER_ROUND]
    run(CRASHLINE, "record", *target, "--schedules", 1, "-o", "trace", "--", *workload)
    recorded = subprocess.check_output([CRASHLINE, "show", "--json", "trace"]).count(b"\n")
    assert recorded >= events, recorded
    options = ["--config", QUEUE / "Queue.cfg", "--constant", f"MaxCalls={events}"]
    before = processor_seconds()
    seconds, peak = run(CRASHLINE, "conform", "trace", QUEUE / "QueueTrace.tla", *options)
    show(f"{recorded:,} events", seconds, "s", at_most=at_most)
    show("  processor time", processor_seconds() - before, "s")
    show("  peak memory", peak / MIB, "MiB")
    return seconds


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        include = f"-I{ROOT}/harness/crashline/include"
        run("cc", "-O1", "-g", "-mclwb", include, QUEUE / "queue.c", "-o", "queue")
        print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}")
        short = conform(10_000, at_most=15)
        show("ten times as many, as a ratio", conform(100_000) / short, at_most=12)
    print(f"{len(missed)} targets missed")


if __name__ == "__main__":
    main()
