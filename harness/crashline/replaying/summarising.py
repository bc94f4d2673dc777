"""Turns the engine's summary of a search into a result."""

from decimal import Decimal

from crashline import _engine
from crashline.replaying.outputs import Outputs
from crashline.result.merge import merged_checksums
from crashline.result.report import Checksum, Evidence, Failure, Stop, Subject
from crashline.result.result import Conditions, Counts, Result
from crashline.settings import Domain, Level, Search, SearchKind
from crashline.trace.reading import RemarkKind, Trace, TraceInfo
from crashline.trace.symbols import past_flush_helpers, place, users_part
from crashline.util import image_store
from crashline.util.terminal import counted

STORE_LOG_LIMITS = (
    "A store log does not show threads, non-temporal stores, which records were one wide store, "
    "or what system calls wrote, and it hides a missing drain unless it was made with "
    "--expect-fence-after-clflush=yes. Some crash states are missing for that; "
    "`crashline record` sees them all."
)


def _pool_names(info: TraceInfo, bits: int) -> list[str]:
    return [pool.given for number, pool in enumerate(info.pools) if bits >> number & 1]


def _evidence(
    summary: "_engine.Summary",
    info: TraceInfo,
    outputs: Outputs | None,
    tested_pools: int,
    *,
    tracks_reads: bool,
) -> Evidence:
    looked_for = summary["transient_pools"] & (summary["opened_pools"] | tested_pools)
    folders = sum(1 << number for number, pool in enumerate(info.pools) if pool.is_folder)
    searched = folders & tested_pools
    distinct_outputs = None
    if outputs is not None:
        distinct_outputs = 0 if len(outputs) == 1 and not outputs.lines(0) else len(outputs)
    return Evidence(
        changed_pools=_pool_names(info, summary["changed_pools"]),
        read_pools=_pool_names(info, summary["opened_pools"] | looked_for | searched),
        saw_change=bool(summary["read_pools"] or looked_for or (searched and not tracks_reads)),
        distinct_outputs=distinct_outputs,
        formatted=not summary["stopped_while_formatting"],
        formatting_may_include_use=summary["formatting_may_include_use"],
        unended_operations=[
            f"{name.decode(errors='replace')}, begun at event {event}"
            for name, event in summary["unended_operations"]
        ],
        undecided_states=summary["undecided"],
    )


def _warnings(summary: "_engine.Summary", trace: Trace, search: Search, failed: bool) -> list[str]:
    info = trace.info
    candidates = (
        (info.imported_from, STORE_LOG_LIMITS),
        (summary["out_of_time"], "--time-limit ran out, so the search stopped early."),
        (
            summary["too_many_hangs"],
            "The search stopped after several hangs that it could not avoid.",
        ),
        (
            summary["undecided"],
            f"The output of {counted(summary['undecided'], 'crash state')} could not be judged.",
        ),
        (
            summary["unanalysed"],
            f"{counted(summary['unanalysed'], 'failing state')} were not traced to a cause. "
            "Fix the findings and run again.",
        ),
        (
            summary["unfollowed_runs"] and summary["bounded_points"],
            "Some runs read the whole image, or read it in a way that cannot be followed, so each "
            "covered only its own state. A checker that maps the image covers more.",
        ),
        (
            info.on_disk and not search.on_disk,
            "The trace was recorded for a disk, and --domain names another.",
        ),
        (
            failed and info.for_eadr and search.domain is not Domain.EADR,
            "The trace was recorded with --domain eadr, so libpmem2 left out its flushes.",
        ),
        (
            search.on_disk and not trace.native.follows_files,
            "The trace holds no syncs of folders, so names and sizes were taken to be durable at "
            "once. To crash them too, record a power failure anew with --domain disk.",
        ),
        (
            failed and not info.on_disk and search.on_disk,
            "The trace was recorded without --domain disk, so PMDK and MAP_SYNC took the pool for "
            "persistent memory, and the workload may have left out its syncs.",
        ),
    )
    return [text for applies, text in candidates if applies]


def _stray_flushes(trace: Trace) -> list[str]:
    """A store that is lost was often meant to be flushed by one of these."""
    stacks = (trace.users_stack(remark.stack) for remark in trace.remarks(RemarkKind.STRAY_FLUSH))
    places = sorted({place(past_flush_helpers(stack)[0]) for stack in stacks if stack})
    return [f"Memory outside every pool is flushed at {', '.join(places)}."] if places else []


def _integer(digits: str) -> int:
    """`int` refuses to read more than 4,300 digits."""
    return int(Decimal(digits))


def _counts(summary: "_engine.Summary", info: TraceInfo, search: Search) -> Counts:
    counts = Counts(
        crash_points=summary["crash_points"],
        bounded_crash_points=summary["bounded_points"],
        recovery_crash_points=summary["recovery_points"] if search.depth > 1 else None,
        states_checked=summary["runs"],
        states_covered=_integer(summary["covered"]),
        states_total=_integer(summary["total"]) if summary["total_is_exact"] else None,
        unexplained_states=summary["unanalysed"] or None,
        formatting_states=summary["formatting_failures"] or None,
        oracle_seconds=summary["oracle_seconds"],
    )
    # These are of the whole trace, so only its first shard counts them.
    if search.part is None or search.part[0] == 1:
        counts.switches = summary["switches"]
        counts.schedules = None if info.schedule_seed is None else 1
    return counts


def _checksums(summary: "_engine.Summary", trace: Trace) -> list[Checksum]:
    def sources(stacks: set[int]) -> list[str]:
        frames = (frame for stack in stacks for frame in users_part(trace.stack(stack))[:1])
        return sorted({place(frame) for frame in frames})

    return merged_checksums(
        Checksum(sources=sources(stacks), ranges=ranges, offset=offset, bytes=size)
        for stacks, offset, size, ranges in summary["checksums"]
    )


def _stopped_by(summary: "_engine.Summary") -> Stop | None:
    if summary["too_many_hangs"]:
        return "hangs"
    return "time-limit" if summary["out_of_time"] else None


def result_of(
    summary: "_engine.Summary",
    failures: list[Failure],
    trace: Trace,
    search: Search,
    outputs: Outputs | None,
    tested_pools: int,
) -> Result:
    """`outputs` is given if reference images judged them. `tested_pools` has a bit for each pool
    whose existence some run tested."""
    assert search.domain
    info, level = trace.info, Level[summary["level"].name]
    was_searched = summary["crash_points"] > 0 or not failures
    return Result(
        Subject.TRACE,
        failures=failures,
        exhaustive=was_searched and summary["bounded_points"] == summary["undecided"] == 0,
        evidence=_evidence(
            summary, info, outputs, tested_pools, tracks_reads=search.kind is SearchKind.LAZY
        ),
        level=level,
        checksums=[] if level is Level.EXHAUSTIVE else _checksums(summary, trace),
        counts=_counts(summary, info, search),
        conditions=Conditions(
            search=search.kind.value,
            domain=search.domain.value,
            tear="sector" if search.on_disk or search.has_whole_sectors else search.tear.value,
            fs_model=search.fs_model.value
            if search.on_disk and trace.native.follows_files
            else None,
            depth=search.depth,
            seed=search.seed,
            schedule_seed=info.schedule_seed,
            threads=summary["threads"],
            operations=summary["operations"] or None,
            recorded_on=info.recorded_on or "host",
            checked_on=image_store.current.name or "host",
            stopped_by=_stopped_by(summary),
            level_wanted=search.level,
            avx512_objects=info.avx512_objects or None,
        ),
        warnings=[
            *_warnings(summary, trace, search, bool(failures)),
            *(_stray_flushes(trace) if failures else []),
        ],
    )
