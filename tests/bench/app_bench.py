"""Measures tar, git and a mail server's mix on libsimurghfs, beside tmpfs.

After section 5 of the Simurgh paper, with a made-up source tree in place of Linux's. Both file
systems live in /dev/shm, and the archive lies in the one under test. Each figure is the best of
several rounds, in which the two take turns, and includes starting the program.
"""

import argparse
import io
import os
import random
import resource
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from crashline.fs import library
from crashline.fs.simurgh import preloading

AT = "/pmfs"
FILES_IN_A_FOLDER = 8  # as in the paper's tree
MAIL_ROUNDS = 20_000
GIT = ["git", "-c", "gc.auto=0", "-c", "user.name=A", "-c", "user.email=a@example.org"]
# Times tmpfs. All others are to be no slower.
TARGETS = {"tar unpack": 2, "varmail, 1 thread": 2, "varmail, 16 threads": 2}


def write_archive(path, files):
    """Sizes are log-normal, with a median of 4 KiB and a mean of 13."""
    chance = random.Random(1)
    words = ["".join(chance.choices("etaoinshrdlu_", k=chance.randint(2, 9))) for _ in range(3000)]
    text = " ".join(chance.choices(words, k=400_000)).encode()
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as archive:
        folders = []
        for number in range(files):
            if number % FILES_IN_A_FOLDER == 0:
                above = chance.choice([f for f in folders[-200:] if f.count("/") < 5] or ["tree"])
                folders.append(f"{above}/d{number}" if folders else "tree")
                member = tarfile.TarInfo(folders[-1])
                member.type, member.mode = tarfile.DIRTYPE, 0o755
                archive.addfile(member)
            member = tarfile.TarInfo(f"{folders[-1]}/source{number}.c")
            member.size = min(int(chance.lognormvariate(8.3, 1.55)), len(text) // 2)
            start = chance.randrange(len(text) // 2)
            archive.addfile(member, io.BytesIO(text[start : start + member.size]))


def phases(root, build):
    """Each command, with its name if it is timed."""
    git = [*GIT, "-C", f"{root}/tree"]
    yield None, ["cp", build / "tree.tar", root]
    yield "tar unpack", ["tar", "-C", root, "-xf", f"{root}/tree.tar"]
    yield "tar pack", ["tar", "-C", root, "-cf", f"{root}/packed.tar", "tree"]
    yield None, ["rm", f"{root}/tree.tar", f"{root}/packed.tar"]
    yield None, [*git, "init", "-q", "-b", "main"]
    yield "git add", [*git, "add", "."]
    yield "git commit", [*git, "commit", "-q", "-m", "all"]
    yield None, [*git, "rm", "-rq", "."]
    yield "git reset", [*git, "reset", "-q", "--hard"]
    for name, threads in (("1 thread", 1), ("16 threads", 16)):
        mail = f"{root}/mail{threads}"
        yield None, ["mkdir", mail]
        yield f"varmail, {name}", [build / "varmail", mail, str(threads), str(MAIL_ROUNDS)]


def children_cpu():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(root, env, options):
    clock = children_cpu if options.cpu_time else time.perf_counter
    seconds = {}
    for name, command in phases(root, options.build):
        began = clock()
        subprocess.run(command, env=os.environ | env, check=True)
        if name:
            seconds[name] = clock() - began
    return seconds


def on_volume(memory, options):
    pool = memory / "pool"
    library.mkfs(pool, (128 + options.files // 20) << 20, overwrite=True)
    with library.mounted(pool):
        seconds = measure(AT, preloading.environment(pool, AT), options)
    assert library.fsck(pool).clean
    return seconds


def on_tmpfs(memory, options):
    with tempfile.TemporaryDirectory(dir=memory) as root:
        return measure(root, {}, options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=8000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="time by CPU, on a busy machine")
    options = parser.parse_args()
    os.environ |= {"GIT_CONFIG_GLOBAL": os.devnull}
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as memory,
        tempfile.TemporaryDirectory() as build,
    ):
        options.build = Path(build)
        source = Path(__file__).with_name("varmail.c")
        subprocess.run(["cc", "-O2", "-pthread", source, "-o", f"{build}/varmail"], check=True)
        write_archive(archive := options.build / "tree.tar", options.files)
        size, load = archive.stat().st_size >> 20, os.getloadavg()[0]
        print(f"Applications on {options.files:,} files of {size} MiB, at a load of {load:.1f}")
        rounds = [
            [side(Path(memory), options) for side in (on_volume, on_tmpfs)]
            for _ in range(options.rounds)
        ]
    print(f"  {'':<20}{'ours, ms':>10}{'tmpfs, ms':>11}{'times':>8}")
    missed = []
    for name in rounds[0][0]:
        ours, tmpfs = (min(turn[side][name] for turn in rounds) for side in (0, 1))
        target = TARGETS.get(name, 1)
        met = tmpfs / ours >= target
        missed += [name] * (not met)
        figures = f"{ours * 1e3:>10,.0f}{tmpfs * 1e3:>11,.0f}{tmpfs / ours:>8.2f}"
        print(f"  {name:<20}{figures}  target >= {target}: {'met' if met else 'MISSED'}")
    sys.exit(f"Missed: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
