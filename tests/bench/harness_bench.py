"""Measures the recorder and the search against their targets, and beside pmreorder if given.

`make bench PMREORDER=.../pmreorder.py PMEMCHECK=.../bin/valgrind` runs all of it. pmreorder needs
a store log, and PMEMCHECK is a Valgrind with that tool. Without the two, the baseline is one
fresh process of the checker for each state, through the shell, which is how pmreorder runs it.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

CRASHLINE = str(Path(sys.executable).with_name("crashline"))
WORKLOADS = Path(__file__).parent / "workloads"
MIB = 1 << 20
PEER_SECONDS_MAX = {"applog": 120, "txlist": 20}
missed = []


def run(*command):
    """Returns the seconds taken and the peak resident bytes of the largest process."""
    began = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen([str(word) for word in command], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode()}")
    return time.perf_counter() - began, usage.ru_maxrss * 1024


def show(name, value, unit="", *, at_most=None, at_least=None):
    verdict = ""
    if at_most is not None or at_least is not None:
        met = value <= at_most if at_least is None else value >= at_least
        bound = f"<= {at_most}" if at_least is None else f">= {at_least}"
        verdict = f"target {bound}: {'met' if met else 'MISSED'}"
        missed.extend([name] * (not met))
    print(f"  {name:<58}{value:>12,.3f} {unit:<9}{verdict}".rstrip(), flush=True)


def record(name, *arguments, size=()):
    trace = f"{name}-{'-'.join(map(str, [*arguments, *size]))}.trace"
    run(f"./{name}", "init", "pool", *size)
    workload = [f"./{name}", "run", "{pool}", *arguments]
    seconds, _ = run(CRASHLINE, "record", "--pool", "pool", "-o", trace, "--", *workload)
    return trace, seconds


def replay(trace, *options):
    seconds, peak = run(CRASHLINE, "replay", trace, "--report", "report.json", *options)
    report = json.loads(Path("report.json").read_text())
    return report | {"wall": seconds, "peak": peak, "rate": report["states_checked"] / seconds}


def oracles(name):
    return {
        "--check": ("--check", f"./{name} check"),
        "--check-lib": ("--check-lib", f"./{name}.so:check_pool"),
    }


@cache
def pmreorder(script, pmemcheck, name):
    """Returns its states, its seconds and whether it ended, with the engine that tries prefixes."""
    run(f"./{name}", "init", "pool")
    shutil.copy("pool", "initial")
    logging = ["-q", "--tool=pmemcheck", "--log-stores=yes", "--print-summary=no"]
    run(pmemcheck, *logging, "--log-file=stores.log", f"./{name}", "run", "pool")
    shutil.copy("initial", "pool")
    Path("calls").write_text("")
    options = ["-l", "stores.log", "-r", "ReorderAccumulative", "-o", "peer.log"]
    command = [sys.executable, script, *options, "-p", f"./{name} check"]
    began = time.perf_counter()
    try:
        environment = os.environ | {"COUNT_CALLS_IN": "calls"}
        ended = subprocess.run(command, env=environment, timeout=PEER_SECONDS_MAX[name], check=True)
    except subprocess.TimeoutExpired:
        ended = None
    seconds = time.perf_counter() - began
    # It runs the checker once for each time that the pool was registered.
    registered = Path("stores.log").read_text().count("REGISTER_FILE")
    return len(Path("calls").read_text()) / registered, seconds, bool(ended)


def spawn_rate(name, runs=500):
    began = time.perf_counter()
    for _ in range(runs):
        subprocess.run(f"./{name} check pool", shell=True, check=True)
    return runs / (time.perf_counter() - began)


def recording(_peers):
    """Whole commands, the median of five. The cost of a store is the difference over 10M."""
    seconds = {}
    for stores in (8, 1_000_000, 10_000_000):
        runs = [record("storeloop", stores, size=[max(8 * MIB, 8 * stores)]) for _ in range(5)]
        seconds[stores] = statistics.median(taken for _, taken in runs)
        show(f"record storeloop, {stores:,} stores", seconds[stores], "s")
        if stores > 8:
            cost = (seconds[stores] - seconds[8]) / stores * 1e6
            show("  a store, with its stack, past start-up", cost, "us", at_most=0.25)
        if stores == 1_000_000:
            show("  the trace", Path(runs[0][0]).stat().st_size / 1e6, "MB", at_most=6)


def eager(peers):
    """applog with 200 appends, all cores, whole commands."""
    trace, _ = record("applog", 200)
    baseline = "pmreorder" if peers.pmreorder else "a shell and a process a state"
    if peers.pmreorder:
        states, seconds, _ = pmreorder(peers.pmreorder, peers.pmemcheck, "applog")
    base = states / seconds if peers.pmreorder else spawn_rate("applog")
    show(f"baseline: {baseline}", base, "states/s")
    for (flag, oracle), target, bound in zip(
        oracles("applog").items(), (20, 100), (256, 1024), strict=True
    ):
        report = replay(trace, *oracle, "--search", "eager", "--max-states", bound)
        show(f"{flag}, {report['states_checked']:,} states", report["rate"], "states/s")
        at_least = target if peers.pmreorder else None
        show("  times the baseline", report["rate"] / base, at_least=at_least)


def sparse(_peers):
    """applog with 50 appends, eager. The second checker opens the image for writing."""
    writer = ("--check", "exec 9<>{pool}; exec ./applog check {pool}")
    for name, oracle in {"--check": oracles("applog")["--check"], "writing": writer}.items():
        cost = []
        for size in (8 * MIB, 64 << 30):
            trace, _ = record("applog", 50, size=[size])
            report = replay(trace, *oracle, "--search", "eager", "--max-states", 128)
            cost.append(1e6 / report["rate"])
            show(f"{name}: a state, pool of {size // MIB:,} MiB", cost[-1], "us")
        show("  ratio", cost[1] / cost[0], at_most=2)


def scaling(_peers):
    """storeloop with a constant-time --check-lib, whole commands."""
    for search in ("lazy", "eager"):
        reports = []
        for stores in (1_000_000, 10_000_000):
            trace, _ = record("storeloop", stores, size=[8 * stores])
            reports.append(replay(trace, *oracles("storeloop")["--check-lib"], "--search", search))
            assert reports[-1]["exhaustive"]
            show(f"{search}: replay {stores:,} stores", reports[-1]["wall"], "s")
        show("  ratio", reports[1]["wall"] / reports[0]["wall"], at_most=12)
        show("  peak memory at 10M", reports[1]["peak"] / MIB, "MiB", at_most=1024)


def lazy(peers):
    """An exhaustive pass with --check, from recording to verdict."""
    for name, size, target in (("applog", 200, 5), ("txlist", 5, 20)):
        trace, recorded = record(name, size)
        report = replay(trace, *oracles(name)["--check"], "--require-exhaustive")
        covered = f"{report['states_checked']} runs cover {float(report['states_covered']):.1e}"
        show(f"{name} {size}: {covered} states", recorded + report["wall"], "s", at_most=target)
        alone = replay(trace, *oracles(name)["--check"], "--jobs", 1)
        share = 1 - alone["oracle_seconds"] / alone["search_seconds"]
        show("  the harness's share of the search, with one worker", 100 * share, "%")
        if peers.pmreorder:
            states, seconds, ended = pmreorder(peers.pmreorder, peers.pmemcheck, name)
            how = "ended, not exhaustive" if ended else "stopped"
            show(f"  pmreorder, {states:,.0f} states; {how}", seconds, "s")
            if ended:
                show("  times sooner, from the trace", seconds / report["wall"], at_least=25)


def main():
    parts = {part.__name__: part for part in (recording, eager, sparse, lazy, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pmreorder", type=os.path.abspath, help="path of pmreorder.py")
    parser.add_argument("--pmemcheck", type=os.path.abspath, help="a valgrind with pmemcheck")
    parser.add_argument("--only", action="append", choices=parts)
    peers = parser.parse_args()
    if bool(peers.pmreorder) != bool(peers.pmemcheck):
        parser.error("pmreorder reads pmemcheck's log, so give both paths or neither")

    os.environ["PMEM_IS_PMEM_FORCE"] = "1"
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        for name in ("applog", "storeloop", "txlist"):
            flags = ["-O2", "-g", WORKLOADS / f"{name}.c", "-lpmem"]
            flags += ["-lpmemobj"] * (name == "txlist")
            run("cc", *flags, "-o", f"{folder}/{name}")
            run("cc", "-shared", "-fPIC", *flags, "-o", f"{folder}/{name}.so")
        os.chdir(folder)
        print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}")
        for name in peers.only or parts:
            print(f"{name}: {parts[name].__doc__}")
            parts[name](peers)
    print(f"{len(missed)} targets missed")


if __name__ == "__main__":
    main()
