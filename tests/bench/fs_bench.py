"""Measures libsimurghfs, through its preload layer, beside tmpfs and against its targets.

Both live in /dev/shm. The library issues real cache-line flushes and fences, as on persistent
memory. Each figure is the best of several rounds, in which the two take turns.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from crashline.fs import library
from crashline.fs.simurgh import preloading

AT = "/pmfs"
MIB = 1 << 20
FILES = 100_000
# Times tmpfs: the floor, and what the Simurgh authors' binary reaches.
TARGETS = {"create": (3, 4.7), "open": (3, 4.2), "rename": (2, 2.6), "unlink": (3, 6.9)}
# Operations, and MiB of volume.
TESTS = {
    "names": (FILES, 128),
    "lookup": (FILES, 128),
    "append": (50_000, 256),
    "fallocate": (100, 512),
    "data": (FILES, 640),
}
missed = []


def verdict(name, met, target):
    missed.extend([name] * (not met))
    return f"target {target}: {'met' if met else 'MISSED'}"


class Bench:
    def __init__(self, folder, options):
        self.folder, self.options = folder, options
        self.pool = folder / "pool"
        self.program = options.build / "fs_bench"
        source = Path(__file__).with_suffix(".c")
        flags = ["-O2", "-pthread", "-D_GNU_SOURCE"]
        subprocess.run(["cc", *flags, source, "-o", self.program], check=True)

    def run(self, root, env, test, processes, count, mode):
        """Nanoseconds for an operation of each phase."""
        command = [str(word) for word in (self.program, test, root, processes, count, mode)]
        lines = subprocess.check_output(command, env=os.environ | env, text=True).splitlines()
        column = 2 if self.options.cpu_time and processes == 1 else 1
        return {line.split()[0]: float(line.split()[column]) for line in lines}

    def ours(self, mib, *arguments, relaxed=False):
        self.pool.unlink(missing_ok=True)
        library.mkfs(self.pool, mib * MIB)
        return self.run(
            AT, preloading.environment(self.pool, AT, relaxed_writes=relaxed), *arguments
        )

    def tmpfs(self, *arguments):
        with tempfile.TemporaryDirectory(dir=self.folder) as root:
            return self.run(root, {}, *arguments)

    def best(self, *measures):
        rounds = [[measure() for measure in measures] for _ in range(self.options.rounds)]
        return [
            {phase: min(result[phase] for result in results) for phase in results[0]}
            for results in zip(*rounds, strict=True)
        ]

    def compare(self, test, processes, mode, relaxed=False):
        count, mib = TESTS[test]
        arguments = test, processes, count, mode
        ours, tmpfs = self.best(
            lambda: self.ours(mib, *arguments, relaxed=relaxed), lambda: self.tmpfs(*arguments)
        )
        for phase in ["overwrite"] if relaxed else ours:
            ratio, note = tmpfs[phase] / ours[phase], "relaxed writes" * relaxed
            if processes == 1 and phase in TARGETS:
                floor, aim = TARGETS[phase]
                note = verdict(phase, ratio >= floor, f">= {floor}, aim {aim}")
            where = f"{processes} {mode}" if processes > 1 else "1"
            figures = f"{ours[phase]:>10,.0f}{tmpfs[phase]:>11,.0f}{ratio:>8.1f}"
            print(f"  {phase:<13}{where:<11}{figures}  {note}".rstrip(), flush=True)

    def beside_tmpfs(self, test):
        print(f"  {test:-<13}{'processes':<11}{'ours, ns':>10}{'tmpfs, ns':>11}{'times':>8}")
        self.compare(test, 1, "private")
        self.compare(test, 2, "private")
        if test in ("names", "lookup", "data"):
            self.compare(test, 2, "shared")
        if test == "data":
            self.compare(test, 2, "shared", relaxed=True)

    def scale(self):
        small, large = self.best(
            lambda: self.ours(64, "scale", 1, 10_000, "private"),
            lambda: self.ours(512, "scale", 1, 1_000_000, "private"),
        )
        print(f"  {'scale':-<13}{'10,000, ns':>15}{'1,000,000, ns':>17}{'times':>8}")
        for phase in small:
            ratio = large[phase] / small[phase]
            note = verdict(f"{phase} in a million", ratio <= 3, "<= 3")
            print(f"  {phase:<13}{small[phase]:>15,.0f}{large[phase]:>17,.0f}{ratio:>8.1f}  {note}")

    def recovery(self):
        """Every first mount recovers in full, so the same volume serves for each round."""
        self.ours(4608, "tree", 1, 672_940, "private")
        clock = time.process_time if self.options.cpu_time else time.perf_counter

        def once():
            began = clock()
            with library.mounted(self.pool):
                return {"seconds": clock() - began}

        seconds = self.best(once)[0]["seconds"]
        census = library.fsck(self.pool)
        assert census.clean
        what = f"{census.files:,} files in {census.directories:,} directories"
        print(f"  recovering {what}: {seconds:.2f} s  {verdict('recovery', seconds < 2, '< 2')}")


def main():
    parts = [*TESTS, "scale", "recovery"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--cpu-time", action="store_true", help="time single processes by CPU, on a busy machine"
    )
    options = parser.parse_args()
    print(f"libsimurghfs, at a load of {os.getloadavg()[0]:.1f}")
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as memory,
        tempfile.TemporaryDirectory() as build,
    ):
        options.build = Path(build)
        bench = Bench(Path(memory), options)
        for part in options.only:
            bench.beside_tmpfs(part) if part in TESTS else getattr(bench, part)()
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
