"""Runs the set-up and the workload, and writes the trace."""

import errno
import os
import re
import select
import shutil
import subprocess
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from crashline import _engine
from crashline.recording.avx512 import host_has_avx512, objects_with_avx512_stores
from crashline.recording.printing import printed_by_client, printed_by_workload
from crashline.recording.serving import Client
from crashline.result.report import Frame
from crashline.sandbox import copying
from crashline.sandbox.locking import locked
from crashline.sandbox.loop_devices import refuse_loop_devices
from crashline.sandbox.mounts import Mounts, pools_at_aliases
from crashline.sandbox.pools import (
    check_pool,
    check_volatile,
    describe_pools,
    real_paths,
    refuse_within_pools,
)
from crashline.sandbox.relocation import Relocation, relocated
from crashline.sandbox.stages import OWN_NETWORK
from crashline.sandbox.valgrind import SESSION_NAME, find_valgrind, tool_command, tool_setting
from crashline.settings import Target
from crashline.trace.layout import Layout
from crashline.trace.reading import Change, Remark, RemarkKind, SideFiles, TraceInfo
from crashline.trace.symbols import Stack, place, plain_name, symbolize
from crashline.util import image_store
from crashline.util.errors import CrashlineError
from crashline.util.processes import describe_status, program_environment, run_supervised
from crashline.util.scratch import atomic_output, check_outputs, scratch_folder
from crashline.util.shell import files_named, fill_arguments, fill_script, script_words
from crashline.util.terminal import counted, note

_LOG_MAX_CHARACTERS = 2000
_CLOCK_REALTIME_COARSE = 5
_PATIENCE_SECONDS = 3.0
_FULL_DISK_BYTES = 64 << 10
_STANDARD_OUTPUT = 1


def data_bytes(pool: Path) -> int:
    """How much of a possibly sparse file is data, or of all the files in a folder."""
    if pool.is_dir():
        paths = (Path(folder, name) for folder, _, names in os.walk(pool) for name in names)
        return sum(data_bytes(path) for path in paths if not path.is_symlink())
    return pool.stat().st_blocks * 512 if pool.is_file() else 0


@dataclass(frozen=True)
class ReadyTarget(Target):
    """A target whose set-up has run, and whose pools the caller has locked."""

    on_changes: Callable[[Mapping[Path, Change]], None] | None = None
    """Is told which side files the workload changed."""
    host_output: tuple[str, ...] = ()
    """In a guest: the host's files that the workload's output goes to."""
    relocation: Relocation | None = None
    """In a guest: the paths of the pools are on the NVDIMM, and this has their own."""

    def on_nvdimm(self, relocation: Relocation) -> "ReadyTarget":
        pool, *more = map(str, relocation.given)
        beside = (str(relocation.placed_path(Path(path))) for path in self.volatile_paths)
        volatile = tuple(dict.fromkeys([*self.volatile_paths, *beside]))
        return replace(
            self, pool=pool, more_pools=tuple(more), volatile=volatile, relocation=relocation
        )


def _end_of_period() -> int:
    """File times come from a clock that lags, so wait until a later change shows as later."""
    ended = time.time_ns()
    while time.clock_gettime_ns(_CLOCK_REALTIME_COARSE) <= ended:
        time.sleep(0.001)
    return ended


def redirected_output() -> list[str]:
    """The files that this process's standard output and error go to."""
    links = [Path(f"/proc/self/fd/{fd}") for fd in (1, 2)]
    return [str(link.resolve()) for link in links if link.is_file()]


def placeholder_paths(target: Target) -> list[str]:
    """What `{pool}`, `{pool2}`... stand for in the set-up and the workload."""
    paths = [str(Path(pool).absolute()) for pool in target.pools]
    return [*target.alias_paths, *paths[len(target.aliases) :]]


def environment_for(target: Target) -> dict[str, str]:
    return program_environment(target.on_disk, target.for_eadr)


@contextmanager
def mounts_for(target: ReadyTarget) -> Iterator[tuple[Mounts, list[Path]]]:
    pools = [Path(pool).resolve() for pool in target.pools]
    with (
        target.relocation.linked() if target.relocation else nullcontext(),
        pools_at_aliases(pools, target.alias_paths) as mounts,
    ):
        yield mounts


def _refuse_full_disk(target: Target) -> None:
    """Call it when a program has failed. A store to a mapping on a full disk raises SIGBUS."""
    for folder in (Path(pool).resolve().parent for pool in target.pools):
        with suppress(OSError):
            usage = shutil.disk_usage(folder)
            if usage.total and usage.free < _FULL_DISK_BYTES:
                raise CrashlineError(
                    f"cannot write the pool in {folder}: {os.strerror(errno.ENOSPC)}. Free some "
                    "space there; a scratch folder goes where TMPDIR says."
                )


def _run_setup(target: ReadyTarget, script: str) -> None:
    with mounts_for(target) as (mounts, _):
        status = run_supervised(
            ["/bin/sh", "-c", fill_script(script, *placeholder_paths(target))],
            options=mounts.options(),
            stdin=subprocess.DEVNULL,
            environment=environment_for(target),
        )
    if status != 0:
        _refuse_full_disk(target)
        raise CrashlineError(f"--setup {describe_status(status)}. Make it succeed by itself first.")


@contextmanager
def in_place(target: ReadyTarget) -> Iterator[ReadyTarget]:
    """In a guest, copies the pools to the NVDIMM for as long as the block lasts."""
    if not image_store.current.is_persistent_memory:
        yield target
        return
    with relocated(describe_pools(target), copying.copy) as relocation:
        yield target.on_nvdimm(relocation)


@contextmanager
def set_up(target: Target) -> Iterator[ReadyTarget]:
    """Locks the pools until the block ends, and runs the set-up if there is one."""
    if isinstance(target, ReadyTarget):
        yield target
        return
    find_valgrind()
    fill_arguments(target.workload, *placeholder_paths(target))
    for pool in target.pools:
        check_pool(Path(pool).absolute())
    ready, before = ReadyTarget(**vars(target)), real_paths(target)
    with locked(before):
        if target.setup is not None:
            _run_setup(ready, target.setup)
        # The set-up may have written a poolset, or made a pool's path a symbolic link.
        with locked(real_paths(target) - before), in_place(ready) as placed:
            yield placed


def _collecting(
    recording: _engine.Recording, look: Callable[[], None]
) -> Callable[[int, bool], None]:
    """A `wait` for run_supervised. It says so if only the workload's children keep us waiting."""
    explain_at = time.monotonic()

    def wait(fd: int, ended: bool) -> None:
        nonlocal explain_at
        recording.collect(fd, 0.1)
        look()
        if not ended:
            explain_at = time.monotonic() + _PATIENCE_SECONDS
        elif time.monotonic() > explain_at and not select.select([fd], [], [], 0)[0]:
            explain_at = float("inf")
            note("The workload has ended; waiting for the processes that it left running...")

    return wait


def valgrind_log(scratch: Path) -> str:
    text = "".join(log.read_text(errors="replace") for log in sorted(scratch.glob("log-*")))
    lines = [line for line in re.sub(r"(?m)^(==|--)\d+\1 ?", "", text).splitlines() if line.strip()]
    said = "".join(f"\n  {line}" for line in lines)[:_LOG_MAX_CHARACTERS]
    return f" Valgrind said:{said}" if said else ""


def _check_operations(target: Target, recording: _engine.Recording, stacks: list[Stack]) -> None:
    advice = "Declare it __attribute__((noinline)), or mark operations with crashline.h."
    for name, entered in zip(target.op_functions, recording.op_functions_entered(), strict=True):
        if not entered:
            raise CrashlineError(
                f"--op-function {name} was never entered. Check the spelling, and that the program "
                f"is not stripped. It may have been inlined: {advice}"
            )
    tally = recording.tally()
    outside = [stacks[n - 1] for n in sorted(tally.stacks_outside_operations - {0})]
    names = {plain_name(name): name for name in target.op_functions} if outside else {}
    for frame in {frame: None for stack in outside for frame in stack}:
        if name := names.get(plain_name(frame.function), ""):
            raise CrashlineError(
                f"--op-function {name} was inlined into some of its callers, so its store at "
                f"{place(frame)} is in no operation. {advice}"
            )
    # A call from another program or library cannot have been inlined.
    entries = [stacks[n - 1] for n in tally.stacks_beginning_operations - {0}]
    may_inline = {s[0].object for s in entries if len(s) > 1 and s[0].object == s[1].object}
    for stack in outside:
        frames = [frame for frame in stack if frame.object in may_inline]
        if frames and not any(frame.file for frame in frames):
            raise CrashlineError(
                f"a store in {place(frames[0])} is in no operation, and without line information "
                "it cannot be told from an inlined --op-function. Compile with -g, make that store "
                "in --setup, or name its function with a further --op-function."
            )


def run_recorded(
    command: Sequence[str],
    recording: _engine.Recording,
    scratch: Path,
    prefix: Sequence[str] = (),
    *,
    options: Sequence[str] = (),
    environment: Mapping[str, str] | None = None,
    stdin: int | None = None,
    output: int | None = None,
    look: Callable[[], None] = lambda: None,
    client: Client | None = None,
) -> int:
    """Returns the wait status. `command` may begin with more options for Valgrind.

    `look` is called often, and may raise to end the command. With a `client`, the command is its
    server, and the status is the client's.
    """
    recorded = [*prefix, *tool_command(scratch / SESSION_NAME, scratch / "log-%p"), *command]
    status = run_supervised(
        client.command(recorded) if client else recorded,
        options=["wait-all", "env", tool_setting(scratch), *options],
        environment=environment,
        stdin=stdin,
        stdout=output,
        stderr=output,
        wait=_collecting(recording, look),
    )
    if refusal := recording.stop():
        raise CrashlineError(refusal.decode(errors="replace"))
    return client.status(valgrind_log(scratch)) if client and status == 0 else status


def _side_files_among(changes: Mapping[Path, Change], info: TraceInfo) -> dict[Path, Change]:
    """A pool is listed only for its name and extended attributes."""
    pools = {Path(name): Path(p.path) for p in info.pools for name in (p.path, p.alias) if name}
    side_files = {path: change for path, change in changes.items() if path not in pools}
    for name, pool in pools.items():
        if change := changes.get(name, Change(0)) & (Change.NAME | Change.XATTRS):
            side_files[pool] = side_files.get(pool, change) | change
    return side_files


def describe(target: ReadyTarget) -> TraceInfo:
    """All that is known of the trace before the workload runs."""
    info = describe_pools(target)
    check_volatile(info)
    refuse_loop_devices(Path(pool.path) for pool in info.pools)
    info.workload = fill_arguments(target.workload, *placeholder_paths(target))
    if not shutil.which(info.workload[0]):
        raise CrashlineError(
            f"the workload {info.workload[0]} is not an executable file. "
            "Check its path and its mode."
        )
    if target.server:
        info.server = script_words(fill_script(target.server.command, *placeholder_paths(target)))
    info.recorded_on = image_store.current.name
    info.annotations, info.on_disk = target.annotations, target.on_disk
    info.for_eadr = target.for_eadr
    info.schedule_seed = target.seed if target.schedules else None
    return info


def layouts_of(target: Target, frames: Collection[Frame]) -> list[Layout]:
    if not target.layouts:
        return []
    from crashline.trace.dwarf import read_layouts  # its library takes long to import

    return read_layouts(target.layouts, frames, len(describe_pools(target).pools))


def _followed_paths(target: Target, info: TraceInfo, alias_links: Sequence[Path]) -> list[Path]:
    """Where the recorder looks for each pool. Not resolved: the workload may replace a link."""
    places = dict(zip(target.alias_paths, alias_links, strict=True))
    return [places.get(pool.alias or "", Path(pool.given).absolute()) for pool in info.pools]


@dataclass(frozen=True)
class Session:
    """The steps of recording one run of a workload."""

    target: ReadyTarget
    info: TraceInfo
    recording: _engine.Recording
    scratch: Path
    mounts: Mounts
    followed_paths: list[Path]
    began_ns: int = field(default_factory=time.time_ns)

    @property
    def _client(self) -> Client | None:
        server = self.target.server
        return Client(server, self.info.workload, self.scratch) if server else None

    def run(
        self,
        output: int | None = None,
        look: Callable[[], None] = lambda: None,
        stdin: int | None = None,
        options: Sequence[str] = (),
    ) -> int:
        """The arguments and the result are those of `run_recorded`."""
        if client := self._client:
            self.recording.follow_client_output(os.fsencode(client.output))
            options = [*options, OWN_NETWORK]
        else:
            self.recording.follow_output(_STANDARD_OUTPUT if output is None else output)
        with client.running() if client else nullcontext():
            status = run_recorded(
                self.info.server or self.info.workload,
                self.recording,
                self.scratch,
                options=[*self.mounts.options(), *options],
                environment=environment_for(self.target),
                stdin=stdin,
                output=output,
                look=look,
                client=client,
            )
        self.mounts.move_out_new_files()
        return status

    def require_success(self, status: int) -> None:
        if status == 0:
            return
        _refuse_full_disk(self.target)
        when = f" under --schedules 1 --seed {self.target.seed}" if self.target.schedules else ""
        raise CrashlineError(
            f"the workload {describe_status(status)}{when}, so there is no verdict. "
            f"Make it succeed by itself first.{valgrind_log(self.scratch)}"
        )

    def note_side_files(self) -> dict[Path, Change]:
        noted = self.recording.side_files().items()
        changes = _side_files_among({Path(os.fsdecode(p)): Change(f) for p, f in noted}, self.info)
        if self.target.on_changes:
            self.target.on_changes(changes)
        return changes

    def stacks(self) -> list[Stack]:
        return symbolize(self.recording.stacks())

    def remarks(self) -> list[Remark]:
        """On a disk a flush does nothing, wherever it is aimed."""
        remarks = map(Remark._make, self.recording.remarks())
        ignored = RemarkKind.STRAY_FLUSH if self.target.on_disk else None
        return [remark for remark in remarks if remark.kind != ignored]

    def checked_stacks(self) -> list[Stack]:
        """Refuses a run that stored nothing, or whose --op-function was missed."""
        if self.recording.tally().stores == 0:
            program = "server" if self.target.server else "workload"
            raise CrashlineError(
                f"the {program} stored nothing to {' or '.join(self.target.pools)}, so there is "
                "nothing to check. Give --pool the file that it maps with MAP_SHARED, and pass "
                "that to it as {pool}."
            )
        stacks = self.stacks()
        _check_operations(self.target, self.recording, stacks)
        return stacks

    def _use_own_paths(
        self, relocation: Relocation, changes: Mapping[Path, Change]
    ) -> dict[Path, Change]:
        """A trace from a guest names the host's files."""
        own = relocation.own
        self.info.pools, self.info.poolsets = own.pools, own.poolsets
        self.info.volatile = own.volatile
        renamed = dict.fromkeys(map(Path, self.target.host_output), Change.CONTENTS)
        if self._client:  # it is not recorded
            written = image_store.current.files_changed_since(self.began_ns)
            renamed |= dict.fromkeys(written, Change.CONTENTS)
        for path, change in changes.items():
            own_path = relocation.own_path(path)
            renamed[own_path] = renamed.get(own_path, change) | change
        return _side_files_among(renamed, own)

    def finish(self, stacks: list[Stack], changes: Mapping[Path, Change]) -> None:
        """Completes the trace."""
        if relocation := self.target.relocation:
            changes = self._use_own_paths(relocation, changes)
        self.info.set_stacks(stacks)
        self.info.remarks = self.remarks()
        if host_has_avx512() and not self.target.on_disk:
            self.info.avx512_objects = objects_with_avx512_stores(stacks)
        if self._client:
            self.info.printed = printed_by_client(self.recording, self._client.output)
        else:
            self.info.printed = printed_by_workload(self.recording)
        self.info.layouts = layouts_of(self.target, self.info.frames) or None
        self.info.side_files = SideFiles(
            changed=[
                (str(path), int(change))
                for path, change in sorted(changes.items())
                if change != Change.CONSUMED
                and (change & Change.XATTRS or not any(map(path.is_relative_to, self.info.folders)))
            ],
            folder=str(Path.cwd()),
            # A guest's clock is not the one that the host's files go by.
            period_ns=None if relocation else (self.began_ns, _end_of_period()),
        )
        self.recording.finish(self.info.encode())


def check_trace_path(info: TraceInfo, output: Path) -> None:
    """Call it after the set-up, which may have made a poolset, or the program."""
    refuse_within_pools(info, output, f"the trace {output}", "Write it elsewhere.")
    check_outputs([output], [*(Path(it.path) for it in info.pools), *files_named(*info.commands)])


@contextmanager
def recording_session(
    target: ReadyTarget,
    output: Path | None,
    *,
    fatal_point: int | None = None,
    watched: list[tuple[int, int]] | None = None,
) -> Iterator[Session]:
    """The trace reaches `output` when the block ends, unless that is by an exception."""
    info = describe(target)
    if info.folders and (fatal_point is not None or watched is not None):
        raise CrashlineError(
            f"--crash process and both cannot follow the folder {info.folders[0]}. Give --pool "
            "each of its files."
        )
    if output:
        check_trace_path(info, output)
    with (
        atomic_output(output, streams=False) if output else nullcontext("") as partial,
        mounts_for(target) as (mounts, alias_links),
        scratch_folder(sum(data_bytes(Path(pool.path)) for pool in info.pools)) as scratch,
    ):
        refuse_within_pools(info, scratch, "the scratch folder", "Point TMPDIR elsewhere.")
        followed_paths = _followed_paths(target, info, alias_links)
        recording = _engine.Recording(
            pools=[os.fsencode(pool) for pool in followed_paths],
            trace=os.fsencode(partial),
            trace_label=os.fsencode(output or ""),
            session=os.fsencode(scratch / SESSION_NAME),
            image=os.fsencode(scratch / "image"),
            op_functions=[os.fsencode(name) for name in target.op_functions],
            annotations=target.annotations,
            on_disk=target.on_disk,
            schedule_seed=info.schedule_seed,
            fatal_point=fatal_point,
            watched=watched,
        )
        with closing(recording):
            yield Session(target, info, recording, scratch, mounts, followed_paths)


class Captured(NamedTuple):
    stacks: list[Stack]
    tally: _engine.Tally
    remarks: list[Remark]


def capture(
    target: Target,
    output: Path | None,
    on_start: Callable[[_engine.Recording], None] = lambda _: None,
) -> Captured:
    """Without `output` there is no trace, and the events go only to `on_start`'s listeners."""
    with set_up(target) as ready, recording_session(ready, output) as session:
        on_start(session.recording)
        session.require_success(session.run())
        changes = session.note_side_files()
        tally = session.recording.tally()
        # Only a replay needs the pool to be there at the end.
        if output or tally.stores == 0 or any(map(Path.exists, session.followed_paths)):
            session.recording.verify()
        stacks = session.checked_stacks()
        if output:
            session.finish(stacks, changes)
        return Captured(stacks, tally, session.remarks())


def describe_tally(stores: int, flushes: int, fences: int) -> str:
    return f"{counted(stores, 'store')}, {counted(flushes, 'flush')} and {counted(fences, 'fence')}"


def record(target: Target, output: Path) -> str:
    """Returns what was recorded, in words."""
    tally = capture(target, output).tally
    return describe_tally(tally.stores, tally.flushes, tally.fences)
