"""Turns the saved reports of one run's shards back into results."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from decimal import Decimal
from pathlib import Path

from crashline.result.loading import read_report
from crashline.result.report import Evidence, Report, Shard, Subject
from crashline.result.result import Conditions, Counts, Result
from crashline.settings import Level
from crashline.util.errors import CrashlineError

_NUMBERS_SHOWN_MAX = 20

# Release 0.1.0 wrote no evidence, but warned of each piece that a shard lacked.
_UNREAD_WARNING = re.compile(r"The checker never read (a byte that the workload stored\..*|(.*)\.)")
_SAME_OUTPUT_WARNING = "The --observe command printed the same"
_ANY_POOL = "the pool"


def _read_shard(path: Path) -> tuple[Report, Shard]:
    report = read_report(path)
    shard = report.shard
    if not shard or not 1 <= shard.number <= shard.count:
        raise CrashlineError(f"{path} is not the report of a shard. Write it with --shard I/N.")
    is_no_pass = any(each.findings for each in shard.explained) or report.level is Level.NONE
    if is_no_pass != (report.verdict == "fail"):
        raise CrashlineError(f"{path} contradicts itself. Run that shard again.")
    return report, shard


def discard_shard(path: Path) -> None:
    """Removes the file if it is a shard's report, so that `merge` cannot take it for a new one."""
    with suppress(CrashlineError):
        if path.is_file() and read_report(path).shard:
            path.resolve().unlink()


def _unread_pools(report: Report) -> set[str]:
    found = filter(None, map(_UNREAD_WARNING.fullmatch, report.warnings or []))
    return {pool for match in found for pool in (match[2] or _ANY_POOL).split(", ")}


def _migrate(report: Report, shard: Shard, pools: set[str]) -> None:
    """Adds to a report of release 0.1.0 what later ones have."""
    warnings = report.warnings or []
    same_output = [text for text in warnings if text.startswith(_SAME_OUTPUT_WARNING)]
    shard.evidence = Evidence(
        changed_pools=sorted(pools),
        read_pools=sorted(pools - _unread_pools(report)),
        saw_change=_ANY_POOL not in _unread_pools(report),
        distinct_outputs=1 if same_output else 2,
    )
    report.subject = Subject.TRACE if report.workloads is None else Subject.CAMPAIGN
    report.warnings = [w for w in warnings if not (_UNREAD_WARNING.match(w) or w in same_output)]
    if shard.number > 1:
        report.schedules = report.switches = None


def _result_of(report: Report, shard: Shard) -> Result:
    counts = {each.name: getattr(report, each.name) for each in fields(Counts)}
    for name in ("states_covered", "states_total"):
        # `int` refuses to read more than 4,300 digits.
        counts[name] = counts[name] and int(Decimal(counts[name]))
    assert report.subject
    return Result(
        report.subject,
        failures=shard.explained,
        exhaustive=shard.exhaustive,
        level=report.level,
        checksums=report.checksums or [],
        evidence=shard.evidence,
        counts=Counts(**counts),
        conditions=Conditions(**{it.name: getattr(report, it.name) for it in fields(Conditions)}),
        coverage=report.coverage or {},
        seconds=report.seconds,
        warnings=report.warnings or [],
        bounded_workloads=report.bounded_workloads,
        left_out_workloads=report.left_out_workloads,
    )


def load_shards(paths: Sequence[Path]) -> list[Result]:
    """In order. Refuses all but exactly the shards of one run."""
    loaded = [_read_shard(path) for path in paths]
    first = loaded[0][1]
    path_of: dict[int, Path] = {}
    for path, (_, shard) in zip(paths, loaded, strict=True):
        if (shard.count, shard.work) != (first.count, first.work):
            raise CrashlineError(
                f"{path} and {paths[0]} are shards of different runs. Give each the same "
                "build, oracle, options and input, but for the I of --shard I/N."
            )
        if shard.number in path_of:
            raise CrashlineError(
                f"{path_of[shard.number]} and {path} are both shard {shard.number}. Give one."
            )
        path_of[shard.number] = path
    if len(path_of) < first.count:
        candidates = range(1, min(first.count, len(path_of) + _NUMBERS_SHOWN_MAX) + 1)
        missing = ", ".join(f"{n}/{first.count}" for n in candidates if n not in path_of)
        more = " and so on" if first.count > len(candidates) else ""
        raise CrashlineError(
            f"only {len(path_of):,} of {first.count:,} shards were given, so there is no verdict. "
            f"Add the report of {missing}{more}."
        )
    pools = {_ANY_POOL}.union(*(_unread_pools(report) for report, _ in loaded))
    for report, shard in loaded:
        if not (report.subject and shard.evidence):
            _migrate(report, shard, pools)
    return [_result_of(*pair) for pair in sorted(loaded, key=lambda pair: pair[1].number)]
