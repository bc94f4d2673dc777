"""The native engine. Paths, and text from programs, are bytes."""

import enum
from collections.abc import Callable
from typing import Any, TypedDict

from crashline.replaying.oracle import EngineSettings

VALGRIND_VERSION: str
HUNG: int
ENDED_TOO_SOON: int
TWO_ANSWERS: int
POOLS_MAX: int
POOL_SPAN_BYTES: int
"""Every offset that the engine gives includes its pool's number times this."""

# address, object, function
RawStack = list[tuple[int, bytes, bytes]]
# index, kind, flags, pool, thread, pid, stack, offset, payload
RawEvent = tuple[int, int, int, int, int, int, int, int, bytes]

class Trace:
    def __init__(self, path: bytes, /) -> None: ...
    info: bytes
    signature: bytes
    content_bytes: int
    pool_bytes: list[int | None]
    def boundaries(self) -> list[tuple[int, bool]]:
        """The event of each boundary of an operation, and whether the operation begins there."""
    follows_files: bool
    tree: FileTree | None
    def change_events(self) -> list[int]:
        """The first event of each change to a name, a size or a mode."""
    def write_folder(
        self, finding_id: bytes, folder: bytes, names: list[bytes], scratch: bytes, /
    ) -> None:
        """For a trace with a tree. `scratch` is an empty folder on the same file system."""
    def write_image(self, finding_id: bytes, path: bytes, label: bytes, /) -> None: ...
    def write_images(self, finding_id: bytes, paths: list[bytes], label: bytes, /) -> int:
        """Returns a bit for each pool that exists in that state."""

class FileTree:
    """See harness/engine/trace/file_table.hpp."""

    def names(self) -> list[tuple[int | None, bytes, int | None]]:
        """The folder, the text and the first file of each."""
    def changes(self) -> list[tuple[int, list[tuple[int, int | None]], int, int]]:
        """The call, each name with its new file, and for any other change its file and value."""
    def link_targets(self) -> list[bytes]: ...
    def is_folder(self, file: int, /) -> bool: ...
    def locate(self, offset: int, /) -> tuple[int, int] | None:
        """The file that has this offset of the image, and the offset within it."""

class EventReader:
    def __init__(self, trace: Trace, /) -> None: ...
    def __iter__(self) -> EventReader: ...
    def __next__(self) -> RawEvent: ...

class TraceBuilder:
    """See harness/engine/trace/trace_builder.hpp."""

    def __init__(self, pool: bytes, pool_bytes: int, trace: bytes, image: bytes, /) -> None: ...
    def add(self, kind: int, flags: int, stack: int, offset: int, payload: bytes, /) -> None: ...
    def verify(self) -> None: ...
    def finish(self, info: bytes, /) -> None: ...
    def close(self) -> None: ...

class Tally:
    stores: int
    flushes: int
    fences: int
    stored_pools: int
    stacks_outside_operations: set[int]
    stacks_beginning_operations: set[int]

class Recording:
    def __init__(
        self,
        pools: list[bytes],
        trace: bytes,
        trace_label: bytes,
        session: bytes,
        image: bytes,
        op_functions: list[bytes],
        annotations: bool,
        on_disk: bool = False,
        schedule_seed: int | None = None,
        fatal_point: int | None = None,
        watched: list[tuple[int, int]] | None = None,
    ) -> None: ...
    def collect(self, fd: int, seconds: float, /) -> None: ...
    def add_listener(self, listener: Listener, /) -> None: ...
    def stack(self, number: int, /) -> RawStack: ...
    def follow_output(self, fd: int, /) -> None: ...
    def follow_client_output(self, path: bytes, /) -> None: ...
    def remarks(self) -> list[tuple[int, int, int, int]]:
        """The fields of crashline.trace.reading.Remark."""
    def printing(self) -> tuple[bytes, list[tuple[int, int]], bool]:
        """The fields of Printing in harness/engine/valgrind/collector.hpp."""
    def stop(self) -> bytes: ...
    def verify(self) -> None: ...
    def finish(self, info: bytes, /) -> None: ...
    def stacks(self) -> list[RawStack]: ...
    def op_functions_entered(self) -> list[bool]: ...
    def side_files(self) -> dict[bytes, int]: ...
    def places(self) -> list[tuple[int, int, int, int, int, int, bool]]:
        """The fields of crashline.recording.deaths.Place."""
    def tally(self) -> Tally: ...
    def close(self) -> None: ...

class Verdict(enum.Enum):
    FAILED = ...
    WRONG_OUTPUT = ...
    FLAKY = ...

class Shape(enum.Enum):
    REORDERED = ...
    OUTLIVED = ...
    IN_ORDER = ...
    ALREADY_BAD = ...

class Moment:
    index: int
    kind: int
    flags: int
    stack: int
    offset: int

class StoreNote:
    store: int
    stack: int
    offset: int
    size: int
    partly: bool
    tears_sector: bool

class CrashLevel:
    before: Moment
    lost: list[StoreNote]

class Cause:
    id: str
    verdict: Verdict
    shape: Shape
    levels: list[CrashLevel]
    survivor: StoreNote | None
    last_durable: Moment
    status: int
    stage: int
    stdout: bytes
    stderr: bytes
    segment: int
    printed: int | None
    expected_before: int | None
    expected_after: int | None
    operation: bytes
    marked: bool
    after_return: bool
    continues: int | None
    """An earlier cause, by its position, since which the durable stores alone have failed."""
    fails_without_crash: bool
    failing_states: int

class MissedReadsError(Exception): ...
class SlowRunError(Exception): ...

class Level(enum.Enum):
    NONE = ...
    SITES = ...
    POINTS = ...
    CHECKSUMS = ...
    EXHAUSTIVE = ...

class Scope(enum.Enum):
    SKIP = ...
    NOTHING_LOST = ...
    ALL = ...

class Run:
    status: int
    stage: int
    stdout: bytes
    stderr: bytes
    refusal: bytes
    opened_image: bool
    seconds: float

class Summary(TypedDict):
    crash_points: int
    bounded_points: int
    recovery_points: int
    total: str
    total_is_exact: bool
    covered: str
    undecided: int
    formatting_failures: int
    unanalysed: int
    runs: int
    runs_without_fork: int
    unfollowed_runs: int
    oracle_seconds: float
    tracks_reads: bool
    native_choice: int
    out_of_time: bool
    too_many_hangs: bool
    threads: int
    switches: int
    operations: int
    changed_pools: int
    """A bit for each pool in which some store changed a byte."""
    unended_operations: list[tuple[bytes, int]]
    """The name and first event of each that its program went on without. Refuse a pass."""
    stopped_while_formatting: bool
    formatting_may_include_use: bool
    """The workload may have used the new pool before that first recovered. Refuse a pass."""
    transient_pools: int
    """Those that were created or removed after the first store."""
    opened_pools: int
    level: Level
    checksums: list[tuple[set[int], int, int, int]]
    """For each that was trusted: its stores' stacks, an offset, bytes, and how many ranges."""
    read_pools: int
    """Those of which some run read a changed byte, or may have."""
    bounded_segments: set[int]
    failing_segments: set[int]
    tearing_segments: set[int]
    """Those of them in which only states with a torn sector fail."""

class Replay:
    def __init__(
        self,
        trace: Trace,
        image: bytes,
        settings: EngineSettings,
        progress: Callable[[int, Level, int, int, int], None],
        /,
    ) -> None: ...
    def probe(self, tracked: bool) -> Run: ...
    def samples_at_random(self, seconds: float, /) -> bool: ...
    def track_reads(self, seconds: float, /) -> None: ...
    def search(
        self,
        domain: str,
        tears_by_line: bool,
        max_states: int,
        seed: int,
        depth: int,
        scopes: list[Scope],
        accepts: Callable[[int, int], bool] | None,
        blames: bool,
        part: int,
        parts: int,
        past_findings: bool,
        level: Level,
        presumes_hangs: bool,
        is_of_kernel: bool,
    ) -> None: ...
    def final_id(self) -> str: ...
    def summary(self) -> Summary: ...
    def causes(self) -> list[Cause]: ...
    def recovery_stacks(self) -> list[RawStack]: ...
    def close(self) -> None: ...

class Listener: ...

class Linter(Listener):
    """The tuples and the owner are those of crashline.pmemcheck.checks."""

    def __init__(self, owner: object, /) -> None: ...
    def read(self, trace: Trace, /) -> None: ...
    def totals(self) -> tuple[Any, ...]: ...
    def notes(
        self, places: list[int], /
    ) -> tuple[list[tuple[Any, ...]], list[tuple[Any, ...]]]: ...

class LogImporter:
    def __init__(
        self,
        log_label: bytes,
        images: list[bytes],
        trace: bytes,
        trace_label: bytes,
        files: list[bytes],
        markers_are_operations: bool,
        /,
    ) -> None: ...
    def feed(self, records: bytes, position: int, /) -> None: ...
    def check_whole(self) -> None: ...
    def finish(self, info: bytes, /) -> None: ...
    def found(self) -> tuple[Any, ...]: ...

class StoreLogWriter(Listener):
    def __init__(
        self,
        scratch: bytes,
        with_stacks: bool,
        ignores_instructions: bool,
        clflush_needs_fence: bool,
        aligns_claims: bool,
        /,
    ) -> None: ...
    def replay(self, frames: list[bytes], write: Callable[[bytes], object], /) -> None: ...

class Unzstd:
    def step(self, data: bytes, start: int, output_max: int, /) -> tuple[bytes, int, bool]:
        """The output, how far `data` has been read, and whether a frame ends there."""
