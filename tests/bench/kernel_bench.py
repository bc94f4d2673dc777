"""Measures `fs test --mount`: what recording costs, and how fast ext4's states are checked."""

import json
import os
import tempfile
import time
from pathlib import Path

from harness_bench import CRASHLINE, missed, run, show

from crashline.fs.campaign.driver import encode, seeded
from crashline.fs.kernel.backing import Backing
from crashline.fs.kernel.recording import Recording
from crashline.fs.kernel.settings import MountedFileSystem
from crashline.fs.kernel.volume import formatted_volume
from crashline.fs.posix.workload import parse
from crashline.settings import Search

ROUND = "create a\nappend a 5003\nfsync a\nrename a b\nfsync .\nunlink b\n"
ROUNDS = 200


def seconds_of_rounds(ask, mounting):
    """The first round, in which QEMU translates the kernel, is timed apart."""
    requests = [encode(*pair) for pair in seeded(parse(ROUND, "round").calls)]
    times = [time.monotonic()]
    for batch in ([mounting, *requests], requests * ROUNDS):
        assert all(ask(request).result >= 0 for request in batch)
        times.append(time.monotonic())
    return times[1] - times[0], times[2] - times[1]


def recording():
    """Rounds of six calls on ext4 with DAX. Recording includes stacks, and writing the trace."""
    with formatted_volume(MountedFileSystem("ext4"), Search()) as volume:
        snapshot, folder = volume.snapshot, volume.folder
        with Backing(snapshot.hardware.namespace, folder) as backing:
            backing.load(volume.empty)
            with snapshot.start(backing, folder) as guest:
                plain = seconds_of_rounds(lambda each: guest.ask(each, 60), volume.mounting)
        with Recording(snapshot, volume.empty, folder, 60) as recorder:
            recorder.start()
            recorded = seconds_of_rounds(recorder.ask, volume.mounting)
    names = ("the mount and first round", f"{ROUNDS} more rounds")
    for name, without, with_plugin in zip(names, plain, recorded, strict=True):
        show(f"{name}, plain", without, "s")
        show(f"{name}, recorded", with_plugin / without, "times", at_most=4)


def checking():
    """`fs test --mount ext4 --nvdimm sector --seq 1`, with e2fsck. The rate is of the command."""
    options = ("--mount", "ext4", "--nvdimm", "sector", "--report", "report.json")
    seconds, _ = run(CRASHLINE, "fs", "test", "--seq", 1, *options)
    report = json.loads(Path("report.json").read_text())
    show(f"{report['workloads']} workloads", seconds, "s")
    states = report["states_checked"]
    show(f"{states:,} states", states / seconds, "a second", at_least=50)


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}")
        for part in (recording, checking):
            print(f"{part.__name__}: {part.__doc__}")
            part()
    print(f"{len(missed)} targets missed")


if __name__ == "__main__":
    main()
