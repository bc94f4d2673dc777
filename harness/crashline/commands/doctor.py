"""`crashline doctor`."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass

from crashline.commands.command import Command
from crashline.settings import Oracle, Search, Target
from crashline.util.errors import CrashlineError
from crashline.util.scratch import scratch_folder
from crashline.util.terminal import counted, say


def _valgrind() -> str:
    from crashline.sandbox.valgrind import find_valgrind

    found = find_valgrind()
    return f"{found.version} at {found.launcher}"


def _symbols() -> str:
    found = shutil.which("addr2line")
    if not found:
        raise CrashlineError("addr2line is not on PATH. Run `sudo apt-get install binutils`.")
    return found


def _scratch() -> str:
    with scratch_folder() as folder:
        return f"{folder.parent}, {shutil.disk_usage(folder).free >> 20:,} MiB free"


def _round_trip() -> str:
    """Two writes with no sync between them: one checker must mind, and another must not."""
    from crashline.recording.recorder import record
    from crashline.replaying.searching import replay
    from crashline.result.decide import decide

    with scratch_folder() as scratch:
        pool, trace = scratch / "pool", scratch / "trace"
        pool.write_bytes(b"-\n".ljust(64, b"-") + b"\n-\n")
        writes = "printf x 1<>{pool}; printf y >>{pool}"
        record(Target(str(pool), ("/bin/sh", "-c", writes)), trace)
        read = "{ read a; read b; read c; read d; } <{pool}; "
        reports = [
            decide(replay(trace, Oracle(check=read + test), Search(jobs=1), quiet=True)).report
            for test in ('[ "$a" = x ] || [ "$d" != y ]', '[ "$c" = - ]')
        ]
    if [report.verdict for report in reports] != ["fail", "pass"] or reports[1].search != "lazy":
        raise CrashlineError("a known case got the wrong verdict. Install crashline again.")
    return "recorded a program, caught a lost write and passed its twin"


def _demo() -> str:
    from crashline.util.examples import build_example

    with scratch_folder() as scratch:
        build_example("bank", scratch, "-lpmemobj")
    return "a C compiler and libpmemobj are there"


def _mounts() -> str:
    from crashline.util.processes import run_supervised

    with scratch_folder() as scratch:
        shown, hidden = scratch / "shown", scratch / "hidden"
        shown.write_text("shown")
        hidden.write_text("")
        status = run_supervised(
            ["test", "-s", str(hidden)], options=["bind", str(shown), str(hidden)]
        )
    if status != 0:
        raise CrashlineError("not allowed here, so a static checker must take its path as {pool}.")
    return "allowed, so even a static checker may open the pool's own path"


def _model_checker() -> str:
    found = shutil.which("java")
    if not found:
        raise CrashlineError("not on PATH. Run `sudo apt-get install default-jre-headless`.")
    return found


def _guest() -> str:
    from crashline.vm.kernel import cache_folder
    from crashline.vm.nvdimm import find_mke2fs
    from crashline.vm.qemu import accelerators, find_qemu

    found = find_qemu()
    find_mke2fs()
    speed = "with KVM" if accelerators()[0] == "kvm" else "without KVM, and so slow"
    is_ready = (cache_folder() / "kernel").exists()
    guest = f"the guest is in {cache_folder()}" if is_ready else "first use assembles the guest"
    return f"{found}, {speed}; {guest}"


_NEEDED: dict[str, Callable[[], str]] = {
    "Valgrind": _valgrind,
    "binutils": _symbols,
    "scratch space": _scratch,
    "self-test": _round_trip,
}
_OPTIONAL: dict[str, Callable[[], str]] = {
    "private mounts": _mounts,
    "for `demo`": _demo,
    "Java, for `model`": _model_checker,
    "QEMU, for `--on qemu`": _guest,
}


@dataclass(frozen=True, kw_only=True)
class Doctor(Command):
    """Check that this machine can record and replay, and say what to install if not."""

    words = "doctor"

    def run(self) -> None:
        problems = []
        for name, check in (_NEEDED | _OPTIONAL).items():
            try:
                say(f"ok       {name}: {check()}")
            except CrashlineError as error:
                needed = name in _NEEDED
                say(f"{'FAILED' if needed else 'optional':<9}{name}: {error}", style="yellow")
                if needed:
                    problems.append(str(error))
        if problems:
            raise CrashlineError(f"{counted(len(problems), 'check')} failed. First: {problems[0]}")
