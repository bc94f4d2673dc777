"""The files that a recording or a replay uses, which no output may replace."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from crashline.settings import Target
from crashline.util.errors import CrashlineError
from crashline.util.programs import files_used


def of_target(target: Target) -> Iterator[Path]:
    from crashline.sandbox.pools import describe_pools

    yield from map(Path, (*target.pools, *target.aliases))
    yield from files_used(
        target.setup, target.server.command if target.server else None, *target.workload
    )
    # The set-up may yet replace a poolset that cannot be read now.
    with suppress(CrashlineError):
        yield from (Path(pool.path) for pool in describe_pools(target).pools)


def of_trace(trace: Path) -> Iterator[Path]:
    """The trace itself, and the pools and programs that it was recorded from."""
    from crashline.trace.reading import Trace

    info = Trace(trace).info
    yield trace
    yield from (Path(pool.path) for pool in info.pools)
    yield from (Path(poolset.path) for poolset in info.poolsets)
    yield from files_used(*info.commands, *{frame.object for frame in info.frames})
