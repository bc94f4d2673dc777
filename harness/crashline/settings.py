"""The groups of options that several commands share, and their checks."""

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from crashline.util.errors import CrashlineError
from crashline.util.options import REQUIRED, Option, from_option, group, option
from crashline.util.shell import PLACEHOLDER, closing_filter

JOBS_MAX = 64
DEPTH_MAX = 4
SCHEDULES_MAX = 100_000
SHARDS_MAX = 10_000
MAX_STATES_MAX = 10**12
PORT_MAX = 65535
SOCKET_PATH_MAX_BYTES = 107
POOL_BYTES_MAX = 8 << 30
"""In a guest."""


class SearchKind(str, Enum):
    LAZY = "lazy"
    EAGER = "eager"


class Level(str, Enum):
    """How far a search went. Each level includes those before it."""

    NONE = "none"
    SITES = "sites"
    POINTS = "points"
    CHECKSUMS = "checksums"
    EXHAUSTIVE = "exhaustive"

    @property
    def rank(self) -> int:
        """Levels compare by this. As strings they would compare by the alphabet."""
        return list(Level).index(self)


class Crash(str, Enum):
    POWER = "power"
    PROCESS = "process"
    BOTH = "both"


class Domain(str, Enum):
    """A domain's DomainName in harness/engine/domain/, and whether it is a disk's."""

    ADR = "adr", False
    EADR = "eadr", False
    DISK = "disk", True

    on_disk: bool
    """Programs see an ordinary file, not persistent memory, and it tears at sectors."""

    def __new__(cls, name: str, on_disk: bool = False) -> "Domain":
        member = str.__new__(cls, name)
        member._value_, member.on_disk = name, on_disk
        return member

    @staticmethod
    def recorded_for(on_disk: bool, for_eadr: bool = False) -> "Domain":
        """The default for a trace or a workload."""
        return Domain.DISK if on_disk else Domain.EADR if for_eadr else Domain.ADR


class FsModel(str, Enum):
    """What a disk's file system promises of names and sizes."""

    POSIX = "posix"
    ORDERED = "ordered"


class Scope(Enum):
    """Which states of a segment's crash points are searched."""

    SKIP = "skip"
    NOTHING_LOST = "nothing-lost"
    ALL = "all"


class Tear(str, Enum):
    WORD = "word"
    LINE = "line"


class On(str, Enum):
    HOST = "host"
    QEMU = "qemu"


class Nvdimm(str, Enum):
    FSDAX = "fsdax"
    DEVDAX = "devdax"
    SECTOR = "sector"

    @property
    def label(self) -> str:
        """What traces and reports call a guest in this mode."""
        return f"qemu {self.value}"


def require(holds: object, message: str) -> None:
    if not holds:
        raise CrashlineError(message)


def _entry(flag: str, given: str) -> str:
    """The absolute path of a folder's entry, which may itself be a link or not be there."""
    path = Path(given)
    require(path.name not in ("", ".."), f"{flag} {given!r} has no last part. Name a file.")
    require(not PLACEHOLDER.search(given), f"{flag} {given} is not filled in. Write the path out.")
    require("*" not in str(path.parent), f"{flag} {given}: keep the * to the last part.")
    return str(Path(os.path.realpath(path.parent), path.name))


def parse_size(text: str) -> int:
    """`64M`, `1GiB` or `65536`, in bytes. Units are powers of 1024."""
    match = re.fullmatch(r"([0-9]{1,20}) ?(?:([KMGT])(?:i?B)?|B)?", text.strip(), re.I | re.A)
    size = int(match[1]) << 10 * " KMGT".index((match[2] or " ").upper()) if match else 0
    if not 0 < size < 1 << 63:
        raise CrashlineError(f"'{text}' is not a size. Give one such as 64M or 2G.")
    return size


def _distinct(values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(values))


def _once(flag: str) -> Callable[[tuple[str, ...]], str | None]:
    """Taking just the last of several oracles would pass on less than was asked for."""

    def only(values: tuple[str, ...]) -> str | None:
        require(
            len(values) < 2, f"{flag} was given {len(values)} times, and takes one. Give just one."
        )
        return values[0] if values else None

    return only


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= SHARDS_MAX:
        raise CrashlineError(
            f"--shard {text} is not I/N with I from 1 to N, and N up to {SHARDS_MAX:,}. "
            "Write it like 2/4."
        )
    return int(match[1]), int(match[2])


Words = tuple[str, ...]

_POOL = Option("The file, folder or poolset that crashes. May repeat.", "PATH", "pool", None, Words)
_SEED = Option("For schedules, and the sample past --max-states.", "N", "seed", default=0)
DOMAIN = Option(
    "With eadr, caches survive a crash; on a disk, only syncs count.  "
    "[default: adr, or the one that a trace was recorded for]",
    name="domain",
    annotation=Domain,
    default=None,
)
LAYOUT = Option(
    "The type that the pool holds, from the program's debug information. One for each pool.",
    "TYPE[@OFFSET]",
    "layout",
    default=(),
)
VOLATILE = Option("A file that a power failure wipes. May repeat.", "PATH", "volatile", default=())


@dataclass(frozen=True)
class Accepted:
    """An entry of the gate's baseline. It excuses one variant of one finding of one check."""

    check: str
    fingerprint: str
    summary: str
    reason: str
    callers: tuple[str, ...] = ()
    """This and the next two are those of the variant's `Culprit`."""
    lines: tuple[int, ...] = ()
    offset: int | None = None


@dataclass(frozen=True)
class Server:
    """A program that has the pool open, and that the workload and the oracle are clients of."""

    command: str = option(
        REQUIRED,
        "Serves {pool}. The workload and the oracle are its clients.",
        "CMD",
        name="server",
    )
    ready: str = option(
        REQUIRED, "The server is ready once this accepts a connection.", "PORT|SOCKET"
    )

    def __post_init__(self) -> None:
        require(self.command.strip(), "--server is empty. Give a command that opens {pool}.")
        if self.socket_path:
            require(
                len(os.fsencode(self.ready)) <= SOCKET_PATH_MAX_BYTES,
                f"--ready {self.ready} is too long for a socket's path. Use a relative one.",
            )
            require(
                not re.fullmatch(r"[^/]*:[0-9]+", self.ready),
                f"--ready {self.ready} names a host. Give just the port; it is tried on loopback.",
            )
        else:
            require(
                len(self.ready) <= len(str(PORT_MAX)) and 1 <= int(self.ready) <= PORT_MAX,
                f"--ready {self.ready} is out of range. Give a port from 1 to {PORT_MAX}.",
            )

    @property
    def socket_path(self) -> str | None:
        return None if re.fullmatch("[0-9]+", self.ready) else _entry("--ready", self.ready)


@dataclass(frozen=True)
class Target:
    """The program to record, and its files."""

    pool: str = from_option(_POOL, REQUIRED, lambda pools: pools[0] if pools else "")
    workload: Words = option(
        (), "The program to record. {pool} is the pool's path.", "-- WORKLOAD...", is_operand=True
    )
    setup: str | None = option(None, "Runs before recording; no crash is placed in it.", "CMD")
    op_functions: Words = option(
        (),
        "Each call of it is an operation. May repeat.",
        "SYMBOL",
        name="op-function",
        convert=_distinct,
    )
    annotations: bool = option(False, "Turn PMDK's Valgrind annotations on, for its markers.")
    more_pools: Words = from_option(_POOL, (), lambda pools: pools[1:])
    aliases: Words = option(
        (), "Where the program has the pool's path hard-coded.", "PATH", name="as"
    )
    """Other paths for the first pools."""
    volatile: Words = from_option(VOLATILE, (), _distinct)
    layouts: Words = from_option(LAYOUT, (), None)
    schedules: int | None = option(None, "Record this many seeded interleavings.", "N")
    seed: int = from_option(_SEED, 0, None)
    """Of the first schedule."""
    on_disk: bool = from_option(DOMAIN, False, lambda domain: bool(domain and domain.on_disk))
    for_eadr: bool = from_option(DOMAIN, False, lambda domain: domain is Domain.EADR)
    server: Server | None = group(when="server", default=None)
    """If there is one, it is recorded and the workload is not."""

    def __post_init__(self) -> None:
        require(all(self.pools), "--pool is empty. Name the file that the workload maps.")
        require(self.workload, "there is no workload. Put its command after `--`.")
        require(all(self.op_functions), "--op-function is empty. Name a function.")
        require(
            self.schedules is None or 1 <= self.schedules <= SCHEDULES_MAX,
            f"--schedules {self.schedules} is out of range. Give from 1 to {SCHEDULES_MAX}.",
        )
        require(0 <= self.seed < 2**64, f"--seed {self.seed} is out of range. Give 0 or more.")
        require(
            len(self.aliases) <= len(self.pools),
            "there are more --as than --pool. Give at most one for each, in the same order.",
        )
        aliases = self.alias_paths
        require(len(set(aliases)) == len(aliases), "two pools have one --as. Give each its own.")
        for alias in aliases:
            require(
                not Path(alias).is_dir() and "*" not in alias,
                f"--as {alias} is a folder or a pattern. Give the path that the program opens.",
            )
            require(
                alias not in map(os.path.realpath, self.pools),
                f"--as {alias} is the path of a pool. Leave it out.",
            )

    @property
    def pools(self) -> tuple[str, ...]:
        return (self.pool, *self.more_pools)

    @property
    def alias_paths(self) -> list[str]:
        return [_entry("--as", path) for path in self.aliases]

    @property
    def volatile_paths(self) -> list[str]:
        return [_entry("--volatile", path) for path in self.volatile]


@dataclass(frozen=True)
class Oracle:
    """The command or function that recovers a crash image."""

    check: str | None = option(
        None,
        "Recovers {pool}; exits 0 if it is consistent.",
        "CMD",
        annotation=Words,
        convert=_once("--check"),
    )
    check_lib: str | None = option(
        None,
        "The same as int FUNCTION(const char *path), which is faster.",
        "LIB.so:FUNCTION",
        annotation=Words,
        convert=_once("--check-lib"),
    )
    observe: str | None = option(
        None,
        "Recovers {pool} and prints its logical contents.",
        "CMD",
        annotation=Words,
        convert=_once("--observe"),
    )
    then: str | None = option(
        None,
        "Goes on to use the recovered {pool}; must exit 0.",
        "CMD",
        annotation=Words,
        convert=_once("--then"),
    )
    server: Server | None = group(when="server", default=None)
    ignore_lines: Words = option((), "Drop matching lines of output. May repeat.", "REGEX")
    unordered: bool = option(False, "Ignore the order of lines of output.")
    stdin: Path | None = option(None, "Standard input for each run.", "FILE", name="oracle-stdin")
    volatile: Words = from_option(VOLATILE, (), _distinct)
    """Beside those that the trace names."""
    takes_one_pool: bool = False
    """The oracle is given only the first pool's path."""
    serves_runs: bool = False
    """The command is started once, and answers as harness/runner/protocol.h says."""

    @property
    def command(self) -> str:
        """Whichever of the three was given."""
        return self.check or self.check_lib or self.observe or ""

    @property
    def all_commands(self) -> str:
        """A line for each command that a run starts."""
        server = self.server.command if self.server else None
        return "\n".join(filter(None, (server, self.command, self.then)))

    @property
    def volatile_paths(self) -> list[str]:
        """A power failure wipes the server's socket too."""
        socket = self.server.socket_path if self.server else None
        return [*(_entry("--volatile", path) for path in self.volatile), *filter(None, [socket])]

    def __post_init__(self) -> None:
        given = [text for text in (self.check, self.check_lib, self.observe) if text is not None]
        require(len(given) == 1, "give exactly one of --check, --check-lib and --observe.")
        require(given[0].strip(), "the checker's command is empty. Give one that opens {pool}.")
        require(
            self.observe or not (self.ignore_lines or self.unordered),
            "--ignore-lines and --unordered apply to output. Use them with --observe.",
        )
        require(self.then is None or self.then.strip(), "--then is empty. Give it a command.")
        require(
            not (self.server and self.check_lib),
            "--check-lib opens the image itself, so it cannot be a client. Use --check.",
        )
        for flag, script in (("--check", self.check), ("--then", self.then)):
            if program := closing_filter(script or ""):
                raise CrashlineError(
                    f"{flag} ends in `| {program}`, whose status hides the checker's. Take that "
                    "out: a finding shows what the checker printed."
                )
        for pattern in self.ignore_lines:
            try:
                re.compile(pattern)
            except (re.error, RecursionError, OverflowError) as error:
                raise CrashlineError(
                    f"--ignore-lines {pattern!r} is not a regular expression: {error}. Correct it."
                ) from None
        if self.check_lib:
            library, _, function = self.check_lib.rpartition(":")
            require(library and function, "--check-lib takes LIB.so:FUNCTION. Give both.")
        require(
            self.stdin is None or (self.stdin.exists() and not self.stdin.is_dir()),
            f"--oracle-stdin: there is no file {self.stdin}. Check the path.",
        )


@dataclass(frozen=True)
class Search:
    """Which crash states are tried, and within what limits."""

    kind: SearchKind = option(
        SearchKind.LAZY,
        "lazy varies only what recovery reads; eager tries every image.",
        name="search",
    )
    jobs: int | None = option(None, "Workers.  [default: one for each core]", "N", short="j")
    timeout: float = option(10.0, "For one checker run.", "SECONDS")
    max_states: int | None = option(
        None, "At one crash point.  [default: 4096 lazy, 1024 eager, 128 in a campaign]", "N"
    )
    level: Level | None = option(
        None, "Stop at this level, and exit with 3 short of it.  [default: go as far as it can]"
    )
    time_limit: float | None = option(None, "For the whole search.", "SECONDS")
    seed: int = from_option(_SEED, 0, None)
    depth: int = option(1, "2 also crashes during recovery.", "N")
    domain: Domain | None = from_option(DOMAIN, None, None)
    tear: Tear = option(Tear.WORD, "The unit in which one store can tear.")
    fs_model: FsModel = option(
        FsModel.POSIX, "On a disk: only what is promised, or a journalling file system."
    )
    is_of_kernel: bool = False
    """The trace holds a kernel's stores."""
    has_whole_sectors: bool = False
    """The trace was recorded on an NVDIMM that writes them (P13)."""
    scopes: tuple[Scope, ...] = ()
    """One for each segment of the trace. Those past the end are searched in full."""
    part: tuple[int, int] | None = None
    """(index, count): search only this shard of the trace. The index starts at 1."""
    accepted: tuple[Accepted, ...] = ()
    """If there are any, no finding ends the search, and every failure is traced to its cause."""

    def __post_init__(self) -> None:
        for flag, count, low, high in (
            ("--jobs", self.jobs, 1, JOBS_MAX),
            ("--max-states", self.max_states, 1, MAX_STATES_MAX),
            ("--seed", self.seed, 0, 2**64 - 1),
            ("--depth", self.depth, 1, DEPTH_MAX),
        ):
            require(
                count is None or low <= count <= high,
                f"{flag} {count} is out of range. Give a number from {low} to {high}.",
            )
        require(
            self.level is not Level.NONE,
            "--level none would check nothing. Give sites, points, checksums or exhaustive.",
        )
        for flag, seconds in (("--timeout", self.timeout), ("--time-limit", self.time_limit)):
            require(
                seconds is None or 0 < seconds < math.inf,
                f"{flag} {seconds} is out of range. Give a number of seconds above 0.",
            )

    @property
    def on_disk(self) -> bool:
        return self.domain is not None and self.domain.on_disk

    @property
    def rules(self) -> str:
        """The domain's name in the engine."""
        domain: str = (self.domain or Domain.ADR).value
        if self.fs_model is FsModel.POSIX:
            return f"{domain} in sectors" if self.has_whole_sectors and not self.on_disk else domain
        require(self.on_disk, f"--fs-model {self.fs_model.value} is for --domain disk. Add that.")
        return f"{self.fs_model.value} {domain}"

    @property
    def workers(self) -> int:
        return self.jobs or min(len(os.sched_getaffinity(0)), JOBS_MAX)

    def states_per_point(self, kind: SearchKind) -> int:
        """The lazy search reaches its bound at few crash points, so it can afford a higher one."""
        return self.max_states or (4096 if kind is SearchKind.LAZY else 1024)


@dataclass(frozen=True)
class Crashes:
    """What fails while the workload runs."""

    kind: Crash = option(
        Crash.POWER,
        "process kills one process while the others go on; both then fails the power too.",
        name="crash",
    )
    death: int | None = option(None, "Try only this death, to see a finding again.", "N")

    def __post_init__(self) -> None:
        if self.death is not None:
            require(self.kind is not Crash.POWER, "--death needs --crash process or both. Add it.")
            require(self.death > 0, f"--death {self.death} is out of range. Give 1 or more.")


@dataclass(frozen=True)
class Guest:
    nvdimm: Nvdimm = option(Nvdimm.FSDAX, "The guest's kind of DAX, or for --mount whole sectors.")
    kernel: Path | None = option(None, "The guest's.  [default: the distribution's]", "FILE")
    nvdimm_bytes: int | None = option(
        None,
        "Room for one pool.  [default: to fit it]",
        "SIZE",
        name="nvdimm-size",
        annotation=str,
        convert=parse_size,
    )

    def __post_init__(self) -> None:
        require(
            self.nvdimm_bytes is None or 0 < self.nvdimm_bytes <= POOL_BYTES_MAX,
            f"--nvdimm-size is out of range. Give up to {POOL_BYTES_MAX >> 30}G.",
        )


@dataclass(frozen=True)
class Placement:
    """Where the work runs, and which share of it this command does."""

    on: On = option(On.HOST, "qemu is a Linux guest with an emulated NVDIMM.")
    guest_settings: Guest = group(default=Guest())
    scheduler: str | None = option(None, "Run on this Dask cluster.", "ADDRESS")
    upload: tuple[Path, ...] = option((), "Send this to the workers. May repeat.", "FILE")
    shard: tuple[int, int] | None = option(
        None,
        "Do only that share, for `crashline merge`.",
        "I/N",
        annotation=str,
        convert=_parse_shard,
        is_key=False,
    )
    """(index, count). The index starts at 1."""
    resume: bool = option(False, "Go on from where this campaign was stopped.", is_key=False)

    def __post_init__(self) -> None:
        require(
            self.guest or self.guest_settings == Guest(),
            "--nvdimm, --nvdimm-size and --kernel apply to a guest. Add --on qemu.",
        )
        require(
            self.scheduler is None or self.scheduler.strip(),
            "--scheduler is empty. Give HOST:PORT.",
        )
        require(
            self.scheduler or not self.upload, "--upload sends files to a cluster. Add --scheduler."
        )

    @property
    def guest(self) -> Guest | None:
        return self.guest_settings if self.on is On.QEMU else None


GUEST_OPTIONS = ("on", "nvdimm", "nvdimm-size", "kernel")
