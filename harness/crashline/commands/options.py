"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from crashline.errors import CrashlineError
from crashline.settings import (
    Domain,
    Guest,
    Nvdimm,
    On,
    Oracle,
    SearchKind,
    Target,
    Tear,
    parse_size,
)

Workload = Annotated[
    list[str] | None,
    Argument(metavar="-- WORKLOAD...", help="The program to record. {pool} is the pool's path."),
]
TracePath = Annotated[Path, Argument(metavar="TRACE", help="A trace from `record` or `run`.")]

Pool = Annotated[
    list[str],
    Option("--pool", metavar="FILE", help="The file that is mapped, or a poolset. May repeat."),
]
As = Annotated[
    list[str] | None,
    Option("--as", metavar="PATH", help="Where the program has the pool's path hard-coded."),
]
Volatile = Annotated[
    list[str] | None,
    Option("--volatile", metavar="PATH", help="A file that a power failure wipes. May repeat."),
]
Schedules = Annotated[
    int | None,
    Option("--schedules", metavar="N", help="Record this many seeded interleavings of threads."),
]
Setup = Annotated[
    str | None,
    Option("--setup", metavar="CMD", help="Runs before recording; no crash is placed in it."),
]
OpFunction = Annotated[
    list[str] | None,
    Option("--op-function", metavar="SYMBOL", help="Each call of it is an operation. May repeat."),
]
Annotations = Annotated[
    bool, Option("--annotations", help="Turn PMDK's Valgrind annotations on, for its markers.")
]

Check = Annotated[
    list[str] | None,
    Option("--check", metavar="CMD", help="Recovers {pool}; exits 0 if it is consistent."),
]
CheckLib = Annotated[
    list[str] | None,
    Option(
        "--check-lib",
        metavar="LIB.so:FUNCTION",
        help="The same as int FUNCTION(const char *path), which is faster.",
    ),
]
Observe = Annotated[
    list[str] | None,
    Option("--observe", metavar="CMD", help="Recovers {pool} and prints its logical contents."),
]
IgnoreLines = Annotated[
    list[str] | None,
    Option("--ignore-lines", metavar="REGEX", help="Drop matching lines of output. May repeat."),
]
Unordered = Annotated[bool, Option("--unordered", help="Ignore the order of lines of output.")]
OracleStdin = Annotated[
    Path | None, Option("--oracle-stdin", metavar="FILE", help="Standard input for each run.")
]

Kind = Annotated[
    SearchKind,
    Option("--search", help="lazy varies only what recovery reads; eager tries every image."),
]
Jobs = Annotated[
    int | None, Option("--jobs", "-j", metavar="N", help="Workers.  [default: one for each core]")
]
Timeout = Annotated[float, Option("--timeout", metavar="SECONDS", help="For one checker run.")]
MaxStates = Annotated[
    int | None,
    Option(
        "--max-states", metavar="N", help="At one crash point.  [default: 4096 lazy, 1024 eager]"
    ),
]
TimeLimit = Annotated[
    float | None, Option("--time-limit", metavar="SECONDS", help="For the whole search.")
]
Seed = Annotated[
    int, Option("--seed", metavar="N", help="For schedules, and the sample past --max-states.")
]
Depth = Annotated[int, Option("--depth", metavar="N", help="2 also crashes during recovery.")]
DomainOption = Annotated[
    Domain,
    Option("--domain", help="With eadr, caches survive a crash; on a disk, only syncs count."),
]
TearOption = Annotated[Tear, Option("--tear", help="The unit in which one store can tear.")]
RequireExhaustive = Annotated[
    bool, Option("--require-exhaustive", help="Exit with 3 if a pass is only bounded.")
]
ReportPath = Annotated[
    Path | None, Option("--report", metavar="FILE", help="Write the result as JSON.")
]
Scheduler = Annotated[
    str | None, Option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
]
ShardOption = Annotated[
    str | None, Option("--shard", metavar="I/N", help="Do only that share, for `crashline merge`.")
]

OnOption = Annotated[On, Option("--on", help="qemu is a Linux guest with an emulated NVDIMM.")]
NvdimmOption = Annotated[
    Nvdimm | None, Option("--nvdimm", help="The guest's kind of DAX.  [default: fsdax]")
]
NvdimmSize = Annotated[
    str | None,
    Option("--nvdimm-size", metavar="SIZE", help="Room for one pool.  [default: to fit it]"),
]
Kernel = Annotated[
    Path | None,
    Option("--kernel", metavar="FILE", help="The guest's.  [default: the distribution's]"),
]


def guest(on: On, nvdimm: Nvdimm | None, size: str | None, kernel: Path | None) -> Guest | None:
    if on is On.QEMU:
        return Guest(nvdimm or Nvdimm.FSDAX, kernel, None if size is None else parse_size(size))
    for flag, value in (("--nvdimm", nvdimm), ("--nvdimm-size", size), ("--kernel", kernel)):
        if value is not None:
            raise CrashlineError(f"{flag} applies to a guest. Add --on qemu.")
    return None


def once(flag: str, values: list[str] | None) -> str | None:
    """Taking just the last of several would pass on less than was asked for."""
    if values and len(values) > 1:
        raise CrashlineError(f"{flag} was given {len(values)} times, and takes one. Give just one.")
    return values[0] if values else None


def target(
    pool: list[str],
    workload: list[str] | None,
    setup: str | None,
    op_function: list[str] | None,
    annotations: bool,
    aliases: list[str] | None = None,
    volatile: list[str] | None = None,
    schedules: int | None = None,
    seed: int = 0,
    domain: Domain = Domain.ADR,
) -> Target:
    return Target(
        pool=pool[0],
        more_pools=tuple(pool[1:]),
        aliases=tuple(aliases or ()),
        volatile=tuple(dict.fromkeys(volatile or ())),
        schedules=schedules,
        seed=0 if schedules is None else seed,
        on_disk=domain is Domain.DISK,
        workload=tuple(workload or ()),
        setup=setup,
        op_functions=tuple(dict.fromkeys(op_function or ())),
        annotations=annotations,
    )


def oracle(
    check: list[str] | None,
    check_lib: list[str] | None,
    observe: list[str] | None,
    ignore_lines: list[str] | None,
    unordered: bool,
    stdin: Path | None,
    volatile: list[str] | None = None,
) -> Oracle:
    return Oracle(
        check=once("--check", check),
        check_lib=once("--check-lib", check_lib),
        observe=once("--observe", observe),
        ignore_lines=tuple(ignore_lines or ()),
        unordered=unordered,
        stdin=stdin,
        volatile=tuple(volatile or ()),
    )
