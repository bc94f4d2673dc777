"""Record, replay and run in a guest.

`where` is a Guest to boot for the call, or a Machine that is running.
"""

import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from crashline import _engine
from crashline.recording import recorder
from crashline.replaying import searching
from crashline.replaying.keeping import keep, set_repro
from crashline.result.result import Result
from crashline.result.variants import variants_of
from crashline.sandbox import copying
from crashline.sandbox.oracle_settings import copy_input
from crashline.sandbox.side_files import refuse_workloads_file_as_input
from crashline.settings import Domain, Guest, Nvdimm, Oracle, Search, Target, require
from crashline.trace.reading import Kind, Trace, TraceInfo, event_name
from crashline.util.errors import CrashlineError
from crashline.util.scratch import atomic_output, check_writable, uninterrupted
from crashline.vm import inside
from crashline.vm.machine import Machine, booted, check_installed
from crashline.vm.nvdimm import plan_layout

_T = TypeVar("_T")
Where = Guest | Machine
_DEFAULT_WORKERS_MAX = 8


def _has_devices(where: Where) -> bool:
    return (where.nvdimm if isinstance(where, Guest) else where.layout.mode) is Nvdimm.DEVDAX


def _refuse_on_devices(where: Where, applies: object, what: str) -> None:
    require(
        not (applies and _has_devices(where)),
        f"{what} needs a file system, and a DAX device has none. Use --nvdimm fsdax.",
    )


def _refuse_host_devices(pools: Iterable[str]) -> None:
    require(
        not any(Path(pool).is_char_device() for pool in pools),
        "a device of the host as --pool does not work in a guest. Leave out --on qemu.",
    )


def _check_pools(info: TraceInfo, where: Where) -> None:
    _refuse_host_devices(pool.path for pool in info.pools)  # a poolset's parts too
    _refuse_on_devices(where, info.folders, "a folder as a pool")
    _refuse_on_devices(where, any(pool.alias for pool in info.pools), "--as")


def check_domain(domain: Domain | None) -> None:
    if domain and domain.on_disk:
        raise CrashlineError(
            f"--domain {domain.value} does not work on an NVDIMM. Leave out --on qemu."
        )


@contextmanager
def machine_for(
    where: Where, pool_sizes: Sequence[int], places: int, data_bytes: int = 0
) -> Iterator[Machine]:
    """A machine with that many places for pools of those sizes, of which so much is data."""
    if isinstance(where, Guest):
        with booted(where, plan_layout(where, pool_sizes, places), data_bytes) as machine:
            yield machine
    else:
        where.layout.check_fits(pool_sizes)
        where.adopt_environment()
        yield where


def workers_of(search: Search) -> int:
    """Each has room of its own on the NVDIMM and in memory, so the default is lower here."""
    return search.jobs or min(search.workers, _DEFAULT_WORKERS_MAX)


def _room_for(pool: Path) -> int:
    """The engine keeps a folder's image beside the files that it makes from it."""
    if pool.is_dir():
        return 2 * recorder.data_bytes(pool)
    return pool.stat().st_size if pool.exists() else 0


def _input_file() -> tuple[Path, int] | None:
    """The path and position of standard input, if it is a file that the guest can open too."""
    path = Path("/proc/self/fd/0").resolve()
    is_readable = os.access(path, os.R_OK) and path.is_file()
    return (path, os.lseek(0, 0, os.SEEK_CUR)) if is_readable else None


@dataclass(frozen=True)
class _Prepared:
    """A running guest, and a target whose set-up has run."""

    machine: Machine
    target: recorder.ReadyTarget
    info: TraceInfo

    def work(self, job: Callable[[Target], _T]) -> _T:
        """Does the job with the pools on the NVDIMM, and brings them back even if it fails."""

        def bring_back() -> None:
            """All or none, since pools belong together."""
            if all(archive.exists() for archive in returning.values()):
                with uninterrupted():
                    for pool, archive in returning.items():
                        copying.unpack(archive, pool)

        machine, archives, returning = self.machine, {}, dict[Path, Path]()
        with ExitStack() as held:
            for pool in (Path(each.path) for each in self.info.pools):
                before, after = (held.enter_context(machine.shared_file()) for _ in range(2))
                copying.pack(pool, before.on_host)
                archives[pool] = inside.Archives(before.in_guest, after.in_guest, _room_for(pool))
                returning[pool] = after.on_host
            held.callback(bring_back)
            target = replace(self.target, host_output=tuple(recorder.redirected_output()))
            arguments = (job, target, self.info, archives, _input_file())
            value: _T = machine.call(inside.work_on_pools, *arguments)
        return value

    def judge(self, job: Callable[..., Result], output: Path | None) -> Result:
        """The job takes `output` by that name. The traces that it keeps come to the host."""
        with self.machine.shared_file() as trace:
            try:
                result = self.work(partial(job, output=trace.in_guest) if output else job)
            finally:
                if output and trace.on_host.exists():
                    _write_trace(trace.on_host, output)
        kept = {str(trace.in_guest): output} if output else {}
        for finding in variants_of(result.findings):
            if theirs := finding.trace:
                if theirs not in kept:
                    with self.machine.shared_file() as copy:
                        self.machine.call(inside.send_file, Path(theirs), copy.in_guest)
                        kept[theirs] = keep(copy.on_host, finding)
                set_repro([finding], kept[theirs])
        ours = kept.get(result.conditions.trace or "")
        result.conditions.trace = str(ours.absolute()) if ours else None
        return result


def _write_trace(source: Path, output: Path) -> None:
    with atomic_output(output, streams=False) as unfinished:
        shutil.copyfile(source, unfinished)


@contextmanager
def _prepared(
    target: Target, where: Where, places: int, output: Path | None
) -> Iterator[_Prepared]:
    """The set-up runs on the host: it decides the pools' sizes, and so the NVDIMM's."""
    check_domain(Domain.recorded_for(target.on_disk))
    _refuse_host_devices(target.pools)
    if output:
        check_writable(output)
    if isinstance(where, Guest):
        check_installed(where)
    with recorder.set_up(target) as ready:
        info = recorder.describe(ready)
        _check_pools(info, where)
        if output:
            recorder.check_trace_path(info, output)
        pools = [Path(pool.path) for pool in info.pools]
        sizes, data_bytes = list(map(_room_for, pools)), sum(map(recorder.data_bytes, pools))
        with machine_for(where, sizes, places, data_bytes) as machine:
            yield _Prepared(machine, ready, info)


@contextmanager
def _suited(
    machine: Machine, oracle: Oracle, search: Search, places: int
) -> Iterator[tuple[Oracle, Search]]:
    """The oracle and the search for a job in the guest, whose workers have that many places."""
    with machine.shared_file() as stdin:
        copy_input(oracle.stdin, stdin.on_host)
        jobs, timeout = min(search.workers, places), search.timeout * machine.slowdown
        machine.call(inside.start_processors, jobs)
        oracle = replace(oracle, stdin=oracle.stdin and stdin.in_guest)
        yield oracle, replace(search, jobs=jobs, timeout=timeout)


def record(target: Target, output: Path, where: Where) -> str:
    """Returns what was recorded, in words."""
    with _prepared(target, where, 1, output) as guest, guest.machine.shared_file() as trace:
        description = guest.work(partial(recorder.record, output=trace.in_guest))
        _write_trace(trace.on_host, output)
    return description


def fill_folder(job: Callable[..., None], target: Target, folder: Path, where: Where) -> None:
    """The job takes the target and an empty `folder`, in which it writes its traces."""
    with _prepared(target, where, 1, None) as guest, guest.machine.shared_file() as shared:
        shared.on_host.mkdir()
        guest.work(partial(job, folder=shared.in_guest))
        copying.unpack(shared.on_host, folder)


def lint(job: Callable[..., Result], target: Target, where: Where, output: Path | None) -> Result:
    """The job takes the target, and `output` if there is one."""
    with _prepared(target, where, 1, output) as guest:
        return guest.judge(job, output)


def run(
    job: Callable[..., Result],
    target: Target,
    oracle: Oracle,
    search: Search,
    where: Where,
    output: Path | None = None,
) -> Result:
    """The job takes the target, `oracle`, `search`, and `output` if there is one."""
    check_domain(search.domain)
    with (
        # The workload's pools stay in one of the places.
        _prepared(target, where, workers_of(search) + 1, output) as guest,
        _suited(guest.machine, oracle, search, guest.machine.layout.places - 1) as (oracle, search),
    ):
        return guest.judge(partial(job, oracle=oracle, search=search), output)


def _sizes_over_time(trace: Trace) -> list[set[int | None]]:
    """For each pool, every size that it has, with None for a time at which it does not exist."""
    sizes = [{size} for size in trace.native.pool_bytes]
    for _, kind, flags, *_, offset, _ in _engine.EventReader(trace.native):
        if kind == Kind.RESIZE:
            pool, size = divmod(offset, _engine.POOL_SPAN_BYTES)
            sizes[pool].add(None if event_name(kind, flags) == "remove" else size)
    return sizes


def _checked_sizes(trace: Trace, search: Search, where: Where) -> list[set[int | None]]:
    check_domain(search.domain or Domain.recorded_for(trace.info.on_disk))
    _check_pools(trace.info, where)
    _refuse_on_devices(where, trace.native.tree, "a trace of files on a disk")
    if trace.native.tree:
        return [{2 * trace.native.content_bytes}]
    sizes = _sizes_over_time(trace)
    is_absent = len(sizes) > 1 and any(None in each for each in sizes)
    _refuse_on_devices(where, is_absent, "a trace that creates or removes one of several pools")
    return sizes


@contextmanager
def machine_for_traces(paths: Sequence[Path], search: Search, where: Where) -> Iterator[Machine]:
    """A machine that can replay each of them."""
    sizes: dict[int, set[int | None]] = defaultdict(set)
    data_bytes = 0
    for trace in map(Trace, paths):
        data_bytes = max(data_bytes, trace.native.content_bytes)
        for pool, each in enumerate(_checked_sizes(trace, search, where)):
            sizes[pool] |= each
    largest = [max(size or 0 for size in each) for each in sizes.values()]
    with machine_for(where, largest, workers_of(search), data_bytes) as machine:
        require(
            search.depth == 1
            or not _has_devices(where)
            or all(each == {machine.layout.rooms[pool]} for pool, each in sizes.items()),
            "--depth needs a pool that has the DAX device's size throughout. "
            "Record with --nvdimm devdax, or use --nvdimm fsdax.",
        )
        yield machine


def replay(path: Path, oracle: Oracle, search: Search, where: Where) -> Result:
    refuse_workloads_file_as_input(Trace(path).info, oracle.stdin)
    with (
        machine_for_traces([path], search, where) as machine,
        machine.shared_file() as shared,
        _suited(machine, oracle, search, machine.layout.places) as settings,
    ):
        shutil.copyfile(path, shared.on_host)
        return machine.call(searching.replay, shared.in_guest, *settings)
