"""Measures `lint` and `import` against their targets, and beside pmemcheck if given.

`make bench PMEMCHECK=.../bin/valgrind` runs it. Without that path the baseline is the workload
under Valgrind with no tool, and the log to import is written by `crashline pmemcheck`.
"""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

from harness_bench import CRASHLINE, MIB, WORKLOADS, missed, run, show

STORES = 10_000_000


def workload(stores):
    run("./storeloop", "init", "pool", 8 * stores)
    return ["./storeloop", "run", "pool", stores]


def linting(pmemcheck, repeats):
    """storeloop with ten million stores: whole commands in turn, the median of each."""
    baseline = [pmemcheck, "--tool=pmemcheck"] if pmemcheck else ["valgrind", "--tool=none"]
    commands = {
        "crashline lint": [CRASHLINE, "lint", "--pool", "pool", "--"],
        "crashline pmemcheck": [CRASHLINE, "pmemcheck", "--error-exitcode=1"],
        f"baseline: valgrind {baseline[1]}": baseline,
    }
    taken = {name: [] for name in commands}
    for _ in range(repeats):
        for name, command in commands.items():
            taken[name].append(run(*command, *workload(STORES))[0])
    medians = [statistics.median(seconds) for seconds in taken.values()]
    for name, seconds in zip(commands, medians, strict=True):
        show(name, seconds, "s")
    show("  the baseline's time over lint's", medians[2] / medians[0], at_least=pmemcheck and 2)


def importing(pmemcheck, _repeats):
    """Store logs of storeloop, without stacks: the whole command, once."""
    tool = [pmemcheck, "--tool=pmemcheck"] if pmemcheck else [CRASHLINE, "pmemcheck"]
    peaks = []
    for stores in (STORES // 5, STORES):
        run(*tool, "-q", "--log-stores=yes", "--log-file=stores.log", *workload(stores))
        workload(stores)
        megabytes = Path("stores.log").stat().st_size / 1e6
        seconds, peak = run(CRASHLINE, "import", "stores.log", "--pool", "pool", "-o", "trace")
        target = 100 if stores == STORES else None
        show(f"import {megabytes:,.0f} MB", megabytes / seconds, "MB/s", at_least=target)
        show("  peak memory", peak / MIB, "MiB")
        peaks.append(peak)
    show("  ratio of the peaks", peaks[1] / peaks[0], at_most=1.2)


def main():
    parts = {part.__name__: part for part in (linting, importing)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pmemcheck", type=os.path.abspath, help="a valgrind with pmemcheck")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", action="append", choices=parts)
    given = parser.parse_args()

    os.environ["PMEM_IS_PMEM_FORCE"] = "1"
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        run("cc", "-O2", "-g", WORKLOADS / "storeloop.c", "-lpmem", "-o", f"{folder}/storeloop")
        os.chdir(folder)
        print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}")
        for name in given.only or parts:
            print(f"{name}: {parts[name].__doc__}")
            parts[name](given.pmemcheck, given.repeats)
    print(f"{len(missed)} targets missed")


if __name__ == "__main__":
    main()
