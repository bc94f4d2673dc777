"""Runs the workload with one process killed, and then the oracle with the power still on."""

import os
import select
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from heapq import nlargest
from itertools import accumulate, chain
from pathlib import Path
from typing import IO, NamedTuple

from crashline import _engine
from crashline.recording.recorder import (
    ReadyTarget,
    Session,
    environment_for,
    mounts_for,
    placeholder_paths,
    recording_session,
    redirected_output,
)
from crashline.sandbox.access_log import AccessLog, Use
from crashline.sandbox.mounts import lies_in
from crashline.sandbox.oracle_settings import copy_input, preload_setting, redirections, with_pools
from crashline.sandbox.pools import describe_pools
from crashline.settings import Oracle
from crashline.trace.reading import Change, Kind, Trace
from crashline.trace.symbols import Stack
from crashline.util import image_store
from crashline.util.errors import CrashlineError
from crashline.util.processes import env_options, run_supervised, runner
from crashline.util.programs import library_and_function
from crashline.util.shell import fill_arguments, placeholder
from crashline.util.watchdog import HungError, Watchdog

_OUTPUT_BYTES_MAX = 1 << 20
# An oracle is slower under the recorder. One that is known to hang needs only to get there.
_WATCH_SLOWDOWN = 20
_WATCH_HANG_SECONDS = 3.0
_WATCHED_MAX = 256


class PlaceKind(IntEnum):
    """This and the next are in harness/engine/valgrind/session.h too."""

    DEATH_POINT = 0
    WAIT = 1
    SIGNAL = 2
    READ = 3
    WATCHED_READ = 4


class Moment(IntEnum):
    BEFORE_STORE = 0
    BEFORE_FLUSH = 1
    BEFORE_FENCE = 2
    BEFORE_CALL = 3
    AFTER_CALL = 4
    AFTER_STORE = 5


class Place(NamedTuple):
    """Something that the recorder saw a process do."""

    kind: int
    pid: int
    stack: Stack
    events: int
    """How many of the trace's came before it."""
    process: int
    """From 1, in the order in which the processes started."""
    which: int
    """The `Moment` of a death point, or the number of the pool that is read."""
    another_is_waiting: bool


@dataclass(frozen=True)
class WorkloadRun:
    points: list[Place]
    """The death points that it reached. If a process was killed, that was at the last."""
    signalled: list[Place]
    """The processes that died of a signal which none of the others had sent."""
    waiting: list[Place] | None
    """Where it hung, if it did. It then has no trace."""
    stored_pools: int
    seconds: float
    """By a `Watchdog`."""
    output: bytes


@dataclass(frozen=True)
class OracleRun:
    status: int
    output: bytes


def _places(session: Session, stacks: list[Stack]) -> list[Place]:
    return [
        Place(kind, pid, stacks[stack - 1] if stack else [], events, process, which, waits)
        for kind, pid, stack, events, process, which, waits in session.recording.places()
    ]


def _of_kind(places: Iterable[Place], kind: PlaceKind) -> list[Place]:
    return [place for place in places if place.kind == kind]


def _waiting(places: Iterable[Place], hang: HungError) -> list[Place]:
    return [it for it in _of_kind(places, PlaceKind.WAIT) if it.stack and it.pid in hang.pids]


def _printed(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read(_OUTPUT_BYTES_MAX)


def _refuse_lasting_changes(session: Session, changes: Mapping[Path, Change]) -> None:
    """Only the pools and the volatile files are put back, and each run must start alike."""
    kept = [*session.info.volatile, *(it.path for it in session.info.pools), *redirected_output()]
    for path in changes:
        is_file = path.is_symlink() or path.is_file() or path.is_dir()
        is_ours = lies_in(path, Path("/proc")) or lies_in(path, session.scratch)
        if is_file and not is_ours and not any(lies_in(path, Path(it)) for it in kept):
            raise CrashlineError(
                f"the workload changes {path}, so each death would start from what the last one "
                "left there. Name it with --volatile or --pool, to have it put back."
            )


def run_workload(
    target: ReadyTarget, trace: Path, fatal_point: int = 0, limit_seconds: float = float("inf")
) -> WorkloadRun:
    """Without `fatal_point` nothing is killed, and the workload must succeed."""
    watchdog, hang = Watchdog(limit_seconds), None
    with (
        tempfile.TemporaryFile() as output,
        suppress(HungError),  # it passes through the session, so that no trace is left
        recording_session(target, trace, fatal_point=fatal_point) as session,
    ):
        try:
            status = session.run(output.fileno() if fatal_point else None, watchdog.look)
        except HungError as error:
            hang = error
        if not fatal_point:
            session.require_success(status)
        changes = session.note_side_files()
        _refuse_lasting_changes(session, changes)
        if hang:
            stacks = session.stacks()
        else:
            session.recording.verify()
            stacks = session.stacks() if fatal_point else session.checked_stacks()
            session.finish(stacks, changes)
        places = _places(session, stacks)
        run = WorkloadRun(
            points=_of_kind(places, PlaceKind.DEATH_POINT),
            signalled=_of_kind(places, PlaceKind.SIGNAL),
            waiting=_waiting(places, hang) if hang else None,
            stored_pools=session.recording.tally().stored_pools,
            seconds=watchdog.seconds,
            output=_printed(output),
        )
        if hang:
            raise hang
    return run


def _stored_ranges(trace: Path) -> list[tuple[int, int]]:
    """Starts and ends. If there are too many for the recorder, the nearest are joined."""
    stores = sorted(
        {
            (offset, offset + len(payload))
            for _, kind, *_, offset, payload in _engine.EventReader(Trace(trace).native)
            if kind == Kind.STORE
        }
    )
    if not stores:
        return []
    reached = list(accumulate((end for _, end in stores), max))
    gaps = [
        (end, start) for end, (start, _) in zip(reached, stores[1:], strict=False) if end < start
    ]
    widest = sorted(nlargest(_WATCHED_MAX - 1, gaps, key=lambda gap: gap[1] - gap[0]))
    edges = [stores[0][0], *chain.from_iterable(widest), reached[-1]]
    return list(zip(edges[::2], edges[1::2], strict=True))


class LiveOracle:
    """Runs the oracle on the pools and side files themselves, as the workload left them."""

    def __init__(self, target: ReadyTarget, oracle: Oracle, timeout: float, scratch: Path) -> None:
        self._target = target
        self._timeout = timeout
        self._words = self._command(oracle, len(target.pools))
        if oracle.then:
            then = with_pools(oracle.then, len(target.pools))
            self._words = ["/bin/sh", "-c", f'"$@" || exit\n{then}', "sh", *self._words]
        self._output = scratch / "workload-output"
        self._accesses = AccessLog(scratch / "accesses", [], scratch)
        self.has_opened_output = False
        """Whether any run has used CRASHLINE_OUTPUT."""
        self._stdin = copy_input(oracle.stdin, scratch / "stdin")
        # The preloaded library grants MAP_SYNC on each file that it takes for an image.
        files = [(pool.path, pool.path, pool.path) for pool in describe_pools(target).pools]
        self._settings = [
            preload_setting(["libcrashline-preload.so"], scratch),
            *map("=".join, redirections(files, target.on_disk).items()),
        ]

    @staticmethod
    def _command(oracle: Oracle, pools: int) -> list[str]:
        if oracle.check_lib:
            return [runner(), "call", *library_and_function(oracle.check_lib), placeholder(0)]
        return ["/bin/sh", "-c", with_pools(oracle.command, pools)]

    def _progress_settings(self, path: Path) -> list[str]:
        trace = Trace(path)
        done = sum(not begins for _, begins in trace.native.boundaries())
        self._output.write_bytes(trace.info.printed.bytes if trace.info.printed else b"")
        return [f"CRASHLINE_OPS_DONE={done}", f"CRASHLINE_OUTPUT={self._output}"]

    def run(self, trace: Path) -> OracleRun:
        """`trace` is that of the workload's run."""
        watchdog = Watchdog(self._timeout)

        def wait(fd: int, _ended: bool) -> None:
            if not select.select([fd], [], [], 0.1)[0]:
                watchdog.look()

        settings = [*self._settings, *self._progress_settings(trace)]
        logging = ["log-accesses", str(self._accesses.path)]
        self._accesses.path.write_bytes(b"")
        with (
            tempfile.TemporaryFile() as output,
            self._stdin.open("rb") as stdin,
            mounts_for(self._target) as (mounts, _),
        ):
            try:
                status = run_supervised(
                    fill_arguments(self._words, *placeholder_paths(self._target)),
                    options=["end-all", *mounts.options(), *logging, *env_options(settings)],
                    stdin=stdin.fileno(),
                    stdout=output.fileno(),
                    stderr=output.fileno(),
                    environment=environment_for(self._target),
                    wait=wait,
                )
            except HungError:
                status = _engine.HUNG
            self._note_accesses()
            return OracleRun(status, _printed(output))

    def _note_accesses(self) -> None:
        """What the oracle changes in a volatile file must be put back for the next run too."""
        changes = {}
        for uses, text in self._accesses.entries():
            path = Path(text)
            self.has_opened_output |= path == self._output
            if uses & (Use.WRITTEN | Use.REPLACED | Use.REMOVED) and path.is_absolute():
                changes[path.parent.resolve() / path.name] = Change.NAME
        if self._target.on_changes:
            self._target.on_changes(changes)

    def _watch(self, trace: Path, limit_seconds: float) -> tuple[list[Place], list[Place]]:
        """Runs it under the recorder. Returns all places, and those at which it hung."""
        options = ["end-all", *env_options(self._progress_settings(trace))]
        oracle = replace(self._target, workload=tuple(self._words), op_functions=(), schedules=1)
        hang = HungError(set())
        with (
            Path(os.devnull).open("wb") as output,
            self._stdin.open("rb") as stdin,
            recording_session(oracle, None, watched=_stored_ranges(trace)) as session,
        ):
            try:
                session.run(output.fileno(), Watchdog(limit_seconds).look, stdin.fileno(), options)
            except HungError as error:
                hang = error
            except CrashlineError:
                pass  # what it did before the recorder gave up still counts
            session.note_side_files()
            places = _places(session, session.stacks())
        return places, _waiting(places, hang)

    def reads(self, trace: Path) -> tuple[set[int], bool]:
        """The pools that it reads, and whether it reads anything that the workload stored."""
        places, _ = self._watch(trace, self._timeout * _WATCH_SLOWDOWN)
        pools = {place.which for place in _of_kind(places, PlaceKind.READ)}
        return pools, bool(_of_kind(places, PlaceKind.WATCHED_READ))

    def where_it_hangs(self, trace: Path) -> list[Place]:
        return self._watch(trace, _WATCH_HANG_SECONDS * image_store.current.slowdown)[1]
