"""A replay cut into stretches of its trace: one shard of it, or all on a cluster."""

import os
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from crashline.cluster.merging import merge_replays, shard_of
from crashline.cluster.spread import Spread, code_of, digest
from crashline.errors import CrashlineError
from crashline.replaying import replay
from crashline.report import Report
from crashline.settings import Oracle, Search
from crashline.terminal import progress
from crashline.trace import Trace

_SENT_BYTES_MAX = 1 << 30
_PARTS_PER_THREAD = 3


def _part(oracle: Oracle, search: Search, scratch: Path) -> Report:
    stdin = scratch / "stdin"
    oracle = replace(oracle, stdin=stdin if stdin.exists() else None)
    return replay(scratch / "trace", oracle, search, quiet=True)


def _files(trace: Path, oracle: Oracle, uploads: Sequence[Path]) -> dict[str, bytes]:
    paths = {"trace": trace} | ({"stdin": oracle.stdin} if oracle.stdin else {})
    for path in uploads:
        if path.is_absolute() or ".." in path.parts or not path.is_file():
            raise CrashlineError(f"--upload {path}: give a file's path from this folder downwards.")
        paths[f"work/{path}"] = path
    if sum(path.stat().st_size for path in paths.values()) > _SENT_BYTES_MAX:
        raise CrashlineError("the files to send exceed 1 GiB, which is the limit. Use --shard.")
    return {name: path.read_bytes() for name, path in paths.items()}


def _on_cluster(
    trace: Path, oracle: Oracle, search: Search, address: str, uploads: Sequence[Path]
) -> Report:
    from crashline.cluster.dask import connected

    began = time.monotonic()
    Trace(trace)
    files = _files(trace, oracle, uploads)
    with connected(address) as cluster, progress("Checking crash states") as show:
        count = cluster.threads * _PARTS_PER_THREAD
        each = replace(search, jobs=search.jobs or 1)
        jobs = [
            partial(_part, oracle, replace(each, part=(number, count)))
            for number in range(1, count + 1)
        ]
        parts = {}
        for place, part in cluster.run(jobs, files, None if uploads else Path.cwd()):
            parts[place] = part
            show(f"{len(parts)} of {count} parts", len(parts) / count)
    report = merge_replays([parts[place] for place in range(count)])
    report.seconds = round(time.monotonic() - began, 3)
    return report


def _programs(oracle: Oracle) -> list[Path]:
    """Those that the oracle names by their paths."""
    words = re.split(
        r"""[\s'"|&;()<>:]+""", oracle.check or oracle.observe or oracle.check_lib or ""
    )
    runs = (
        word
        for word in words
        if os.access(word, os.R_OK | os.X_OK) or word.endswith((".so", ".py", ".sh"))
    )
    return [Path(word) for word in runs if os.path.isfile(word)]  # noqa: PTH113 (Path.is_file may raise)


def replay_spread(
    trace: Path, oracle: Oracle, search: Search, spread: Spread, uploads: Sequence[Path]
) -> Report:
    if spread.scheduler:
        return _on_cluster(trace, oracle, search, spread.scheduler, uploads)
    report = replay(trace, oracle, replace(search, part=spread.shard))
    stdin = oracle.stdin if oracle.stdin and oracle.stdin.is_file() else None
    alike = (replace(oracle, stdin=None), replace(search, jobs=None))
    shard_of(report).work = digest(trace, stdin, *alike, *map(code_of, _programs(oracle)))
    return report
