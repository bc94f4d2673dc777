"""Measures the guest without KVM: its boot, a small program, the demo and a campaign."""

import argparse
import json
import os
import tempfile
from pathlib import Path

from harness_bench import CRASHLINE, missed, run, show

from crashline.settings import Guest, Nvdimm
from crashline.vm.api import machine_for

ROOT = Path(__file__).parents[2]


def in_guest(mode, command, *arguments):
    """The whole command's seconds, and its report."""
    options = ("--on", "qemu", "--nvdimm", mode, "--report", "report.json")
    seconds, _ = run(CRASHLINE, *command.split(), *options, *arguments)
    return seconds, json.loads(Path("report.json").read_text())


def boot(mode):
    """From starting QEMU until the guest takes a call."""
    with machine_for(Guest(Nvdimm(mode)), [8 << 20], len(os.sched_getaffinity(0))) as machine:
        show(f"boot, {mode}", machine.boot_seconds, "s")


def small(mode):
    """`run` on tests/programs/note.c."""
    Path("pool").write_bytes(bytes(4096))
    check = ("--check", "./note check_on_dax")
    seconds, _ = in_guest(mode, "run", "--pool", "pool", *check, "--", "./note", "fixed", "{pool}")
    show(f"run, {mode}", seconds, "s", at_most=30)


def demo(mode):
    """`run` on the corrected docs/examples/bank.c. The rate is of the search alone."""
    seconds, report = in_guest(
        *(mode, "run", "--pool", "bank.pool", "--setup", "./bank create {pool}"),
        *("--check", "./bank check", "--", "./bank", "fixed", "{pool}"),
    )
    show(f"run, {mode}", seconds, "s")
    rate = report["states_checked"] / report["search_seconds"]
    show(f"  {report['states_checked']} states", rate, "a second")


def campaign(mode):
    """`fs test --seq 1`. The rate is of the whole command."""
    seconds, report = in_guest(mode, "fs test", "--seq", 1)
    show(f"{report['workloads']} workloads, {mode}", seconds, "s", at_most=120)
    show(f"  {report['states_checked']} states", report["states_checked"] / seconds, "a second")


def main():
    parts = {part.__name__: part for part in (boot, small, demo, campaign)}
    modes = [mode.value for mode in Nvdimm]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=parts)
    parser.add_argument("--nvdimm", action="append", choices=modes)
    given = parser.parse_args()

    os.environ.setdefault("CRASHLINE_QEMU_ACCEL", "tcg")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        flags = ("-O1", "-g", "-D_GNU_SOURCE")
        run("cc", *flags, ROOT / "tests/programs/note.c", "-o", "note")
        run("cc", *flags, ROOT / "docs/examples/bank.c", "-o", "bank", "-lpmemobj")
        print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}")
        for name in given.only or parts:
            print(f"{name}: {parts[name].__doc__}")
            for mode in given.nvdimm or modes:
                parts[name](mode)
    print(f"{len(missed)} targets missed")


if __name__ == "__main__":
    main()
