"""What the user asked for: the groups of options, checked."""

import math
import os
import re
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from crashline.errors import CrashlineError
from crashline.shell import PLACEHOLDER

JOBS_MAX = 64
DEPTH_MAX = 4
SCHEDULES_MAX = 100_000
MAX_STATES_MAX = 10**12
POOL_BYTES_MAX = 8 << 30
"""In a guest."""


class SearchKind(str, Enum):
    LAZY = "lazy"
    EAGER = "eager"


class Domain(str, Enum):
    ADR = "adr"
    EADR = "eadr"
    DISK = "disk"


class Tear(str, Enum):
    WORD = "word"
    LINE = "line"


class On(str, Enum):
    HOST = "host"
    QEMU = "qemu"


class Nvdimm(str, Enum):
    FSDAX = "fsdax"
    DEVDAX = "devdax"

    @property
    def label(self) -> str:
        """What traces and reports call a guest in this mode."""
        return f"qemu {self.value}"


def _require(holds: object, message: str) -> None:
    if not holds:
        raise CrashlineError(message)


def _entry(flag: str, given: str) -> str:
    """The absolute path of a folder's entry, which may itself be a link or not be there."""
    path = Path(given)
    _require(path.name not in ("", ".."), f"{flag} {given!r} has no last part. Name a file.")
    _require(not PLACEHOLDER.search(given), f"{flag} {given} is not filled in. Write the path out.")
    _require("*" not in str(path.parent), f"{flag} {given}: keep the * to the last part.")
    return str(Path(os.path.realpath(path.parent), path.name))


def parse_size(text: str) -> int:
    """`64M`, `1GiB` or `65536`, in bytes. Units are powers of 1024."""
    match = re.fullmatch(r"([0-9]{1,20}) ?(?:([KMGT])(?:i?B)?|B)?", text.strip(), re.I | re.A)
    size = int(match[1]) << 10 * " KMGT".index((match[2] or " ").upper()) if match else 0
    if not 0 < size < 1 << 63:
        raise CrashlineError(f"'{text}' is not a size. Give one such as 64M or 2G.")
    return size


@dataclass(frozen=True)
class Target:
    pool: str
    workload: tuple[str, ...]
    setup: str | None = None
    op_functions: tuple[str, ...] = ()
    annotations: bool = False
    on_host: tuple[str, str] | None = None
    """In a guest, `pool` is on the NVDIMM. These are its real path on the host, and as given."""
    more_pools: tuple[str, ...] = field(default=(), metadata={"option": "a second --pool"})
    aliases: tuple[str, ...] = field(default=(), metadata={"option": "--as"})
    """Other paths for the first pools."""
    volatile: tuple[str, ...] = ()
    schedules: int | None = None
    seed: int = 0
    """Of the first schedule."""
    on_disk: bool = field(default=False, metadata={"option": "--domain disk"})

    def __post_init__(self) -> None:
        _require(all(self.pools), "--pool is empty. Name the file that the workload maps.")
        _require(self.workload, "there is no workload. Put its command after `--`.")
        _require(all(self.op_functions), "--op-function is empty. Name a function.")
        _require(
            self.schedules is None or 1 <= self.schedules <= SCHEDULES_MAX,
            f"--schedules {self.schedules} is out of range. Give from 1 to {SCHEDULES_MAX}.",
        )
        _require(0 <= self.seed < 2**64, f"--seed {self.seed} is out of range. Give 0 or more.")
        _require(
            len(self.aliases) <= len(self.pools),
            "there are more --as than --pool. Give at most one for each, in the same order.",
        )
        aliases = self.alias_paths
        _require(len(set(aliases)) == len(aliases), "two pools have one --as. Give each its own.")
        for alias in aliases:
            _require(
                not Path(alias).is_dir() and "*" not in alias,
                f"--as {alias} is a folder or a pattern. Give the path that the program opens.",
            )
            _require(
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
    check: str | None = None
    check_lib: str | None = None
    observe: str | None = None
    ignore_lines: tuple[str, ...] = ()
    unordered: bool = False
    stdin: Path | None = None
    volatile: tuple[str, ...] = ()
    """Beside those that the trace names."""
    takes_one_pool: bool = False
    """It is given only the first, and need not open the others."""

    @property
    def volatile_paths(self) -> list[str]:
        return [_entry("--volatile", path) for path in self.volatile]

    def __post_init__(self) -> None:
        given = [text for text in (self.check, self.check_lib, self.observe) if text is not None]
        _require(len(given) == 1, "give exactly one of --check, --check-lib and --observe.")
        _require(given[0].strip(), "the checker's command is empty. Give one that opens {pool}.")
        _require(
            self.observe or not (self.ignore_lines or self.unordered),
            "--ignore-lines and --unordered apply to output. Use them with --observe.",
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
            _require(library and function, "--check-lib takes LIB.so:FUNCTION. Give both.")
        _require(
            self.stdin is None or (self.stdin.exists() and not self.stdin.is_dir()),
            f"--oracle-stdin: there is no file {self.stdin}. Check the path.",
        )


@dataclass(frozen=True)
class Search:
    kind: SearchKind = SearchKind.LAZY
    jobs: int | None = None
    timeout: float = 10.0
    max_states: int | None = None
    time_limit: float | None = None
    seed: int = 0
    depth: int = 1
    domain: Domain = Domain.ADR
    tear: Tear = Tear.WORD
    scopes: str = ""
    """See SearchSettings in harness/engine/search.hpp."""
    part: tuple[int, int] | None = None
    """Only that stretch of the trace, counting from 1, of so many."""

    def __post_init__(self) -> None:
        for flag, count, low, high in (
            ("--jobs", self.jobs, 1, JOBS_MAX),
            ("--max-states", self.max_states, 1, MAX_STATES_MAX),
            ("--seed", self.seed, 0, 2**64 - 1),
            ("--depth", self.depth, 1, DEPTH_MAX),
        ):
            _require(
                count is None or low <= count <= high,
                f"{flag} {count} is out of range. Give a number from {low} to {high}.",
            )
        for flag, seconds in (("--timeout", self.timeout), ("--time-limit", self.time_limit)):
            _require(
                seconds is None or 0 < seconds < math.inf,
                f"{flag} {seconds} is out of range. Give a number of seconds above 0.",
            )

    @property
    def workers(self) -> int:
        return self.jobs or min(len(os.sched_getaffinity(0)), JOBS_MAX)

    def states_per_point(self, kind: SearchKind) -> int:
        """The lazy search reaches its bound at few crash points, so it can afford a higher one."""
        return self.max_states or (4096 if kind is SearchKind.LAZY else 1024)


@dataclass(frozen=True)
class Guest:
    nvdimm: Nvdimm = Nvdimm.FSDAX
    kernel: Path | None = None
    nvdimm_bytes: int | None = None
    """The room for one pool. By default it follows from the pool's size."""

    def __post_init__(self) -> None:
        _require(
            self.nvdimm_bytes is None or 0 < self.nvdimm_bytes <= POOL_BYTES_MAX,
            f"--nvdimm-size is out of range. Give up to {POOL_BYTES_MAX >> 30}G.",
        )
