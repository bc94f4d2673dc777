"""Replays a trace, or a folder of schedules, where the user asked: whole or as a shard, on this
machine or on a cluster, and on the host or in a guest."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from crashline.execute.executor import Context, run_all
from crashline.pipeline.schedules import check_each, traces_in
from crashline.replaying.keeping import attach_trace
from crashline.replaying.searching import replay
from crashline.result.merge import merge
from crashline.result.result import Result, Share
from crashline.sandbox.side_files import refuse_workloads_file_as_input
from crashline.settings import Guest, Oracle, Placement, Search
from crashline.trace.reading import Trace
from crashline.util.digests import digest, programs_digest
from crashline.util.errors import CrashlineError

if TYPE_CHECKING:
    from crashline.vm.api import Where

_SENT_BYTES_MAX = 1 << 30
_PARTS_PER_THREAD = 3


def _replay_on(guest: "Where | None", trace: Path, oracle: Oracle, search: Search) -> Result:
    if guest is None:
        return replay(trace, oracle, search)
    from crashline.vm import api

    return api.replay(trace, oracle, search, guest)


def _replay_sent(
    guest: Guest | None, oracle: Oracle, programs: str | None, search: Search, context: Context
) -> Result:
    """The job of a cluster's worker. `programs` is the oracle's digest, unless it was sent."""
    if programs and programs_digest(oracle.all_commands) != programs:
        raise CrashlineError(
            "the oracle's programs are missing, or are other builds than the caller's. Send them "
            "with --upload, or install the same on every machine."
        )
    oracle = replace(oracle, stdin=oracle.stdin and context.sent / "stdin")
    return _replay_on(guest, context.sent / "trace", oracle, context.fit(search))


def _files_to_send(trace: Path, oracle: Oracle, uploads: Sequence[Path]) -> dict[str, bytes]:
    paths = {"trace": trace} | ({"stdin": oracle.stdin} if oracle.stdin else {})
    for path in uploads:
        if path.is_absolute() or ".." in path.parts or not path.is_file():
            raise CrashlineError(f"--upload {path}: give a file's path from this folder downwards.")
        paths[f"work/{path}"] = path
    if sum(path.stat().st_size for path in paths.values()) > _SENT_BYTES_MAX:
        raise CrashlineError("the files to send exceed 1 GiB, which is the limit. Use --shard.")
    return {name: path.read_bytes() for name, path in paths.items()}


def _on_cluster(trace: Path, oracle: Oracle, search: Search, placement: Placement) -> Result:
    from crashline.execute.dask import Caller, connected

    assert placement.scheduler
    refuse_workloads_file_as_input(Trace(trace).info, oracle.stdin)
    files = _files_to_send(trace, oracle, placement.upload)
    caller = Caller(search.jobs or 1, files, None if placement.upload else Path.cwd())
    programs = None if placement.upload else programs_digest(oracle.all_commands)
    job = partial(_replay_sent, placement.guest, oracle, programs)
    index, count = search.part or (1, 1)
    with connected(placement.scheduler, caller) as cluster:
        pieces = cluster.threads * _PARTS_PER_THREAD
        numbers = range((index - 1) * pieces + 1, index * pieces + 1)
        jobs = [partial(job, replace(search, part=(number, count * pieces))) for number in numbers]
        return merge(run_all(cluster, jobs, "Checking crash states"))


def _one_guest_for(
    traces: list[Path], search: Search, placement: Placement
) -> AbstractContextManager["Where | None"]:
    if placement.scheduler or not placement.guest or len(traces) == 1:
        return nullcontext(placement.guest)
    from crashline.vm import api

    return api.machine_for_traces(traces, search, placement.guest)


def _replay_one(
    trace: Path, oracle: Oracle, placement: Placement, guest: "Where | None", search: Search
) -> Result:
    if placement.scheduler:
        return attach_trace(_on_cluster(trace, oracle, search, placement), trace)
    return attach_trace(_replay_on(guest, trace, oracle, search), trace)


def _work_digest(traces: list[Path], oracle: Oracle, search: Search, guest: Guest | None) -> str:
    for trace in traces:
        Trace(trace)
    stdin = oracle.stdin if oracle.stdin and oracle.stdin.is_file() else None
    settings = (replace(oracle, stdin=None), replace(search, jobs=None), guest and guest.nvdimm)
    return digest(*traces, stdin, *settings, programs_digest(oracle.all_commands))


def replay_placed(path: Path, oracle: Oracle, search: Search, placement: Placement) -> Result:
    traces, share = traces_in(path), None
    if placement.shard:
        share = Share(*placement.shard, _work_digest(traces, oracle, search, placement.guest))
    with _one_guest_for(traces, search, placement) as guest:
        checks = (partial(_replay_one, trace, oracle, placement, guest) for trace in traces)
        result = check_each(checks, replace(search, part=placement.shard))
    result.share = share
    return result
