"""Measures how soon the search reaches its levels, and beside an older build if given.

`make bench OLD=.../bin/crashline PMDK=.../pmdk` runs all of it. PMDK is a folder of its sources,
for the maps among its examples. The older build replays the same traces, under a time limit.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from harness_bench import CRASHLINE, MIB, WORKLOADS, missed, run, show

LEVELS = ["none", "sites", "points", "checksums", "exhaustive"]
MAPS = {"btree": "tree_map", "rbtree": "tree_map", "skiplist": "list_map"}


def record(program, *arguments, operation=None):
    run(f"./{program}", "init", "pool")
    marks = ["--op-function", operation] if operation else []
    workload = [f"./{program}", arguments[0], "{pool}", *arguments[1:]]
    run(CRASHLINE, "record", "--pool", "pool", *marks, "-o", "trace", "--", *workload)


def replay(build, *options):
    """The report, which is empty if there is no verdict, with what the command took."""
    report = Path("report.json")
    report.unlink(missing_ok=True)
    began = time.perf_counter()
    command = map(str, [build, "replay", "trace", "--report", report, *options])
    process = subprocess.Popen(list(command), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, _, usage = os.wait4(process.pid, 0)
    fields = json.loads(report.read_text()) if report.exists() else {}
    return fields | {
        "wall": time.perf_counter() - began,
        "cpu": usage.ru_utime + usage.ru_stime,
        "peak": usage.ru_maxrss * 1024,
    }


def describe(name, report):
    extent = report.get("level") or ("exhaustive" if report.get("exhaustive") else "bounded")
    outcome = f"{report['verdict']}, {extent}" if "verdict" in report else "no verdict"
    print(
        f"  {name}: {outcome}; {report.get('states_checked', 0):,} runs, {report['wall']:.1f} s, "
        f"{report['cpu']:.1f} s of CPU, {report['peak'] / MIB:.0f} MiB",
        flush=True,
    )


def compare(given, oracle, limit, *options):
    """`limit` is for the older build, which might otherwise take hours."""
    report = replay(CRASHLINE, *oracle, *options)
    describe("this build", report)
    if given.old:
        describe(f"older build, in {limit} s", replay(given.old, *oracle, "--time-limit", limit))
    return report


def show_level(report, level):
    reached = LEVELS.index(report.get("level", "none")) >= LEVELS.index(level)
    show(f"passes at level {level}", reached and report["verdict"] == "pass", at_least=1)


def checksummed(given):
    """txrecord, 100 transactions of 200 bytes."""
    record("txrecord", "good", 100, 200)
    report = compare(given, ["--check", "./txrecord check"], 20)
    show_level(report, "checksums")
    show("runs", report.get("states_checked", 0), at_most=2500)
    show("time", report["wall"], "s", at_most=20)


def late_bug(given):
    """txrecord, 1,000 transactions with a bug in the last tenth, under --time-limit 5."""
    record("txrecord", "noadd", 1000, 256)
    report = compare(given, ["--check", "./txrecord check"], 5, "--time-limit", 5)
    show("findings", len(report.get("findings", [])), at_least=1)


def observed(given):
    """txrecord, 1,000 transactions with --observe, under --time-limit 4."""
    record("txrecord", "good", 1000, 256, operation="update")
    show_level(compare(given, ["--observe", "./txrecord dump"], 4, "--time-limit", 4), "sites")


def maps(given):
    """PMDK's example maps, 100 mixed operations with --observe."""
    if not given.pmdk:
        print("  left out: give --pmdk")
        return
    examples = Path(given.pmdk, "src/examples")
    for name in given.map or MAPS:
        source = examples / "libpmemobj" / MAPS[name] / f"{name}_map.c"
        flags = ["-O2", "-g", f"-DMAP={name}_map", f"-I{examples}"]
        run("cc", *flags, WORKLOADS / "mapops.c", source, "-lpmemobj", "-o", name)
        record(name, "run", 100, operation="toggle")
        print(f" {name}")
        report = compare(given, ["--observe", f"./{name} dump"], 120, "--level", "checksums")
        show_level(report, "checksums")
        show("time", report["wall"], "s", at_most=120)


def class_cost(given):
    """txrecord, one transaction of 64 bytes. Both builds run all its classes, on one worker."""
    record("txrecord", "good", 1, 64)
    options = ["--check", "./txrecord check", "--jobs", 1]
    describe("this build", report := replay(CRASHLINE, *options))
    show_level(report, "exhaustive")
    if given.old:
        describe("older build", old := replay(given.old, *options))
        classes = old["states_checked"] / 2  # it makes a tracked run and a native one for each
        show("a class, older build", 1000 * old["cpu"] / classes, "ms of CPU")
        show("a class", 1000 * report["cpu"] / classes, "ms of CPU")
        show("  its share of the older cost", report["cpu"] / old["cpu"], at_most=0.25)


def unflushed(given):
    """Stores that are never flushed and never read, beside ever more crash points."""
    run("cc", "-O2", "-g", WORKLOADS / "unflushed.c", "-lpmem", "-o", "unflushed")
    for mode in ("plain", "lock", "counter", "lines"):
        reports = []
        for toggles in (1000, 10_000, 100_000):
            print(f" {mode}, {toggles:,}")
            record("unflushed", mode, toggles)
            oracle = ["--check", "./unflushed check"]
            if toggles <= 10_000:
                reports.append(compare(given, oracle, 20))
            else:  # the older build counts every crash point, even past its time limit
                describe("this build", report := replay(CRASHLINE, *oracle))
                reports.append(report)
        show("passes exhaustively", all(each.get("exhaustive") for each in reports), at_least=1)
        for name, figure in (("CPU time", "cpu"), ("memory", "peak")):
            step = max(larger[figure] / smaller[figure] for smaller, larger in pairwise(reports))
            show(f"the largest step in {name}", step, "times", at_most=12)


def main():
    benchmarks = (checksummed, late_bug, observed, maps, class_cost, unflushed)
    parts = {part.__name__: part for part in benchmarks}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--old", type=os.path.abspath, help="an older build's crashline")
    parser.add_argument("--pmdk", type=os.path.abspath, help="the folder of PMDK's sources")
    parser.add_argument("--only", action="append", choices=parts)
    parser.add_argument("--map", action="append", choices=MAPS)
    given = parser.parse_args()

    os.environ["PMEM_IS_PMEM_FORCE"] = "1"
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        os.chdir(folder)
        run("cc", "-O2", "-g", WORKLOADS / "txrecord.c", "-lpmemobj", "-o", "txrecord")
        print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}")
        for name in given.only or parts:
            print(f"{name}: {parts[name].__doc__}")
            parts[name](given)
    print(f"{len(missed)} targets missed")


if __name__ == "__main__":
    main()
