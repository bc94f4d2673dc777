"""Compares the three ways of waiting for a lock, on short and long critical sections.

Each figure is from the round with the median throughput. The policies take turns.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from crashline.fs import library

POLICIES = ("adaptive", "spin", "sleep")
WORK = ("metadata", "write")
NEAR_THE_BEST, OVER_SPINNING = 0.9, 2


def measure(program, pool, policy, *arguments):
    """Operations a second, CPU microseconds for each, and context switches for a thousand."""
    library.mkfs(pool, 8 << 20, overwrite=True)
    command = [str(word) for word in (program, pool, POLICIES.index(policy), *arguments)]
    output = subprocess.check_output(command, text=True).splitlines()
    operations, seconds, cpu_seconds, switches = map(float, output[0].split())
    return (
        operations / seconds,
        cpu_seconds / operations * 1e6,
        switches / operations * 1e3,
        output[1],
    )


def compare(program, pool, work, processes, options):
    """Returns whether `adaptive` meets its targets."""
    rounds = [
        [
            measure(program, pool, policy, work, processes, options.milliseconds)
            for policy in POLICIES
        ]
        for _ in range(options.rounds)
    ]
    rates = {}
    for policy, results in zip(POLICIES, zip(*rounds, strict=True), strict=True):
        rates[policy], cpu, switches, counters = sorted(results)[len(results) // 2]
        figures = f"{rates[policy]:>12,.0f}{cpu:>10.2f}{switches:>12.1f}"
        print(f"{work:<10}{processes:>9}  {policy:<10}{figures}", counters * options.counters)
    of_best = rates["adaptive"] / max(rates["spin"], rates["sleep"])
    of_spin = rates["adaptive"] / rates["spin"]
    met = of_best >= NEAR_THE_BEST and (processes <= os.cpu_count() or of_spin >= OVER_SPINNING)
    verdict = "met" if met else "MISSED"
    print(f"  adaptive: {of_best:.2f} of the better, {of_spin:.2f} of spin: {verdict}")
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--milliseconds", type=int, default=400, help="of one measurement")
    parser.add_argument("--work", nargs="+", choices=WORK, default=WORK)
    parser.add_argument("--counters", action="store_true", help="add struct simurgh_waits")
    options = parser.parse_args()
    lib, cores = library.installed("lib"), os.cpu_count()
    flags = [f"-I{library.installed('include')}", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lsimurghfs"]
    with tempfile.TemporaryDirectory() as build, tempfile.TemporaryDirectory(dir="/dev/shm") as shm:
        program, source = Path(build, "waiting_bench"), Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-O2", "-D_GNU_SOURCE", source, "-o", program, *flags], check=True)
        print("work      processes  policy      operations/s  CPU us/op  switches/1000")
        met = [
            compare(program, Path(shm, "pool"), work, processes, options)
            for work in options.work
            for processes in (max(cores, 2), 4 * cores)
        ]
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
