"""Measures SQLite's transactions in a folder, and what files that nothing touches cost."""

import os
import tempfile
from pathlib import Path

from harness_bench import CRASHLINE, missed, run, show
from search_bench import LEVELS, describe, replay

TRANSACTIONS = 100
RECORD = [CRASHLINE, "record", "--domain", "disk", "--pool", "data", "-o", "trace"]
OPERATIONS = [f"--op-function=sqlite3_{name}" for name in ("prepare_v2", "step", "close")]
QUERY = ["--observe", "sqlite3 {pool}/db 'pragma integrity_check' 'select n from t'"]


def sqlite(mode, synchronous):
    print(f"{TRANSACTIONS} SQLite transactions, {mode} mode, synchronous={synchronous}")
    setup = f"rm -rf data; mkdir data; sqlite3 data/db 'pragma journal_mode={mode}' "
    setup += "'create table t(n, text)'"
    inserts = [f"insert into t values({n}, hex(zeroblob(100)))" for n in range(TRANSACTIONS)]
    workload = ["sqlite3", "data/db", f"pragma synchronous={synchronous}", *inserts]
    seconds, _ = run(*RECORD, "--setup", setup, *OPERATIONS, "--", *workload)
    report = replay(CRASHLINE, *QUERY, "--level", "points")
    describe("replay", report)
    assert report["verdict"] == "pass" and report["level"] in LEVELS[2:]
    show("from recording to level points", seconds + report["wall"], "s", at_most=60)


def seconds_per_state(untouched):
    run("rm", "-rf", "data")
    for number in range(untouched):
        Path(f"data/{number % 100}").mkdir(parents=True, exist_ok=True)
        Path(f"data/{number % 100}/{number}").write_text(f"{number}\n")
    run(*RECORD, "--", "sh", "-c", "for n in 1 2 3 4 5 6; do echo $n >data/new-$n; done")
    options = ["--check", "ls {pool}/0", "--search", "eager", "--max-states", 4096, "-j", 1]
    report = replay(CRASHLINE, *options)
    describe(f"{untouched:,} untouched files", report)
    return report["cpu"] / report["states_checked"]


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        sqlite("delete", "extra")
        sqlite("wal", "full")
        print("A state among files that nothing touches, with start-up")
        few, many = seconds_per_state(10), seconds_per_state(10_000)
        show("CPU time with 10,000, against 10", many / few, "times", at_most=2)
    return bool(missed)


if __name__ == "__main__":
    raise SystemExit(main())
