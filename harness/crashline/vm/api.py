"""Record, replay and run in a guest.

`where` is a Guest to boot for the call, or a Machine that is running.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from crashline import _engine
from crashline.recording import recorder
from crashline.replaying.keeping import attach_trace
from crashline.result.result import Result
from crashline.sandbox.side_files import refuse_workloads_file_as_input
from crashline.settings import Domain, Guest, Nvdimm, Oracle, Search, Target
from crashline.trace.reading import Kind, Trace, TraceInfo
from crashline.util.errors import CrashlineError
from crashline.util.scratch import atomic_output, check_writable, scratch_folder, uninterrupted
from crashline.util.terminal import note, progress
from crashline.vm import inside, pools
from crashline.vm.machine import Machine, booted, check_installed
from crashline.vm.nvdimm import check_fits, plan_layout

Where = Guest | Machine
_DEFAULT_WORKERS_MAX = 8


def _refusal(what: str) -> CrashlineError:
    return CrashlineError(f"{what} does not work in a guest. Leave out --on qemu.")


def _check_pools(info: TraceInfo) -> None:
    for applies, what in (
        (info.poolsets, "a poolset"),
        (len(info.pools) > 1, "a trace of several pools"),
        (info.pools[0].alias, "a trace that was recorded with --as"),
    ):
        if applies:
            raise _refusal(what)


def check_domain(domain: Domain | None) -> None:
    if domain and domain.on_disk:
        raise CrashlineError(
            f"--domain {domain.value} does not work on an NVDIMM. Leave out --on qemu."
        )


def _check_target(target: Target) -> None:
    """A guest records one pool, once."""
    check_domain(Domain.recorded_for(target.on_disk))
    for given, what in (
        (target.more_pools, "a second --pool"),
        (Path(target.pool).is_dir(), "a folder as --pool"),
        (target.aliases, "--as"),
        (target.schedules, "--schedules"),
        (target.server, "--server"),
    ):
        if given:
            raise _refusal(what)


@contextmanager
def machine_for(
    where: Where, pool_bytes: int, workers: int, data_bytes: int = 0
) -> Iterator[Machine]:
    """A machine with room for that many pools of that size, of which so much is data."""
    if isinstance(where, Guest):
        with booted(where, plan_layout(where, pool_bytes, workers), data_bytes) as machine:
            yield machine
    else:
        check_fits(pool_bytes, where.layout.room_bytes)
        where.adopt_environment()
        yield where


def workers_of(search: Search) -> int:
    """Each has room of its own on the NVDIMM and in memory, so the default is lower here."""
    return search.jobs or min(search.workers, _DEFAULT_WORKERS_MAX)


def suited(search: Search, machine: Machine) -> Search:
    jobs = min(search.workers, machine.layout.pools)
    return replace(search, jobs=jobs, timeout=search.timeout * machine.slowdown)


@contextmanager
def _after_setup(target: Target, where: Where, workers: int) -> Iterator[Machine]:
    """The set-up runs on the host: it decides the pool's size, and so the NVDIMM's."""
    _check_target(target)
    if Path(target.pool).is_char_device():
        raise _refusal("a device of the host as --pool")
    if isinstance(where, Guest):
        check_installed(where)
    with recorder.set_up(target) as ready:
        _check_pools(recorder.describe(ready))
        pool = Path(target.pool).absolute()
        size = pool.stat().st_size if pool.exists() else 0
        with machine_for(where, size, workers, recorder.data_bytes(pool)) as machine:
            yield machine


def _record_in(machine: Machine, target: Target, output: Path) -> str:
    pool = Path(target.pool).resolve()
    with (
        machine.shared_file() as before,
        machine.shared_file() as after,
        machine.shared_file() as trace,
    ):
        if existed := pool.exists():
            pools.pack(pool, before.on_host)
        contents = before.in_guest if existed else None
        try:
            files = (contents, after.in_guest, trace.in_guest)
            description = machine.call(
                inside.record, target, pool, *files, recorder.redirected_output()
            )
        finally:
            if after.on_host.exists():
                with uninterrupted():
                    pools.unpack(after.on_host, pool)
        with atomic_output(output, streams=False) as partial_output:
            shutil.copyfile(trace.on_host, partial_output)
    return description


def _replay_in(machine: Machine, path: Path, oracle: Oracle, search: Search) -> Result:
    with machine.shared_file() as trace, machine.shared_file() as stdin:
        shutil.copyfile(path, trace.on_host)
        if oracle.stdin:
            with oracle.stdin.open("rb") as source, stdin.on_host.open("wb") as copy:
                shutil.copyfileobj(source, copy)
        job = partial(inside.replay, trace.in_guest, replace(oracle, stdin=None))
        with progress("Checking crash states") as show:
            settings = suited(search, machine)
            return machine.call(job, oracle.stdin and stdin.in_guest, settings, on_progress=show)


def _pool_sizes(trace: Trace) -> set[int]:
    events = _engine.EventReader(trace.native)
    sizes = [offset for _, kind, *_, offset, _ in events if kind == Kind.RESIZE]
    return {trace.native.pool_bytes[0] or 0, *sizes}


def record(target: Target, output: Path, where: Where) -> str:
    """Returns what was recorded, in words."""
    check_writable(output)
    with _after_setup(target, where, 1) as machine:
        return _record_in(machine, target, output)


def replay(path: Path, oracle: Oracle, search: Search, where: Where) -> Result:
    trace = Trace(path)
    check_domain(search.domain or Domain.recorded_for(trace.info.on_disk))
    _check_pools(trace.info)
    if oracle.server:
        raise _refusal("--server")
    refuse_workloads_file_as_input(trace.info, oracle.stdin)
    sizes = _pool_sizes(trace)
    with machine_for(where, max(sizes), workers_of(search), trace.native.content_bytes) as machine:
        is_device = machine.layout.mode is Nvdimm.DEVDAX
        if search.depth > 1 and is_device and sizes != {machine.layout.room_bytes}:
            raise CrashlineError(
                "--depth needs a pool that has the DAX device's size throughout. "
                "Record with --nvdimm devdax, or use --nvdimm fsdax."
            )
        return _replay_in(machine, path, oracle, search)


def run(
    target: Target, oracle: Oracle, search: Search, where: Where, output: Path | None = None
) -> Result:
    """Without `output`, the trace is kept only if there are findings."""
    check_domain(search.domain)
    with (
        _after_setup(target, where, workers_of(search)) as machine,
        scratch_folder(recorder.data_bytes(Path(target.pool))) as scratch,
    ):
        trace = output or scratch / "trace"
        note("Recording the workload...")
        note(f"Recorded {_record_in(machine, target, trace)}.")
        result = _replay_in(machine, trace, oracle, search)
        return attach_trace(result, trace, is_scratch=not output)
