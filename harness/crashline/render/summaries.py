"""The last lines that a command prints: the verdict, and what it covers."""

from collections.abc import Callable, Iterator
from decimal import MAX_EMAX, Context, Decimal, localcontext
from typing import NamedTuple

from crashline.render.levels import avx512_text, checksum_text, level_text
from crashline.result.report import Report, Subject
from crashline.settings import Level
from crashline.util.terminal import counted

_NAMES_MAX = 10
_CHECKSUMS_MAX = 5
_BOUNDED_PASS = "every crash state that was checked recovers."


class Line(NamedTuple):
    text: str
    style: str | None = None


def approximate(digits: str) -> str:
    """`4,096`, or for a number too long to read `3.1e40`. It never rounds up."""
    return f"{int(digits):,}" if len(digits) <= 12 else f"{digits[0]}.{digits[1]}e{len(digits) - 1}"


def _verdict(report: Report, passed: str, failed: str = "", *, bounded: bool = False) -> Line:
    if report.level is Level.NONE and not report.findings:
        return Line("NO VERDICT: too little was searched.", "bold yellow")
    if report.verdict == "fail":
        return Line(f"FAIL: {failed or counted(len(report.findings), 'finding') + '.'}", "bold red")
    if bounded:
        return Line(f"PASS, bounded: {passed}", "bold yellow")
    return Line(f"PASS: {passed}", "bold green")


def _scope(report: Report, text: str) -> Line:
    return Line(f"({text}; {report.seconds:.1f} s)", "dim")


def _places(report: Report) -> Iterator[Line]:
    places = [report.recorded_on or "host", report.checked_on or "host"]
    if places != ["host", "host"]:
        recorded, checked = (
            "on the host" if place == "host" else f"in a guest ({place})" for place in places
        )
        yield Line(f"Recorded {recorded}; checked {checked}.")


def _states_left(report: Report) -> str:
    """`int` refuses to read more than 4,300 digits."""
    total, covered = report.states_total or "0", report.states_covered or "0"
    with localcontext(Context(prec=len(total), Emax=MAX_EMAX)):
        return f"{Decimal(total) - Decimal(covered):f}"


def _runs_cover(report: Report) -> str:
    runs = report.states_checked or 0
    return f"{counted(runs, 'run')} {'covers' if runs == 1 else 'cover'}"


def _trace_coverage(report: Report) -> str:
    covered = approximate(report.states_covered or "0")
    points = counted(report.crash_points or 0, "crash point")
    if report.recovery_crash_points is not None:
        points += f" ({report.recovery_crash_points:,} during recovery)"
    if not report.crash_points:
        return "The crash states were not searched."
    if report.exhaustive:
        allow = "allows" if report.crash_points == 1 else "allow"
        return f"Exhaustive: {_runs_cover(report)} {covered} states, all that {points} {allow}."
    if report.bounded_crash_points == 0 and not report.stopped_by:
        return f"Bounded: {_runs_cover(report)} {covered} states, at only {points}."
    total = approximate(report.states_total) if report.states_total else "more"
    if covered == total and "e" in total:
        covered = f"all but {approximate(_states_left(report))}"
    return (
        f"Bounded: {_runs_cover(report)} {covered} of {total} states; "
        f"{report.bounded_crash_points:,} of {points} were not fully searched."
    )


def _level(report: Report) -> Iterator[Line]:
    if not report.exhaustive and (text := level_text(report)):
        yield Line(text)
    checksums = report.checksums or []
    for checksum in checksums[:_CHECKSUMS_MAX]:
        yield Line(f"  on trust: {checksum_text(checksum)}")
    if len(checksums) > _CHECKSUMS_MAX:
        yield Line(f"  and {len(checksums) - _CHECKSUMS_MAX:,} more, which --report lists")


def _schedules(report: Report) -> Iterator[Line]:
    yield Line(
        f"{counted(report.schedules or 0, 'schedule')} of {counted(report.threads or 0, 'thread')} "
        f"that store, with {counted(report.switches or 0, 'switch')} in all. Exhaustive means "
        "within each schedule; other interleavings were not tried."
    )
    if report.findings:
        yield Line(
            f"--schedules 1 --seed {report.schedule_seed} records the failing schedule again."
        )
    elif not report.switches:
        yield Line("No second thread used the pool, so the schedules made no difference.", "yellow")


def _trace(report: Report) -> Iterator[Line]:
    yield from _places(report)
    if report.exhaustive:
        pool = " of the formatted pool" if report.formatting_states else ""
        yield _verdict(report, f"every crash state{pool} recovers.")
    else:
        yield _verdict(report, _BOUNDED_PASS, bounded=True)
    yield Line(_trace_coverage(report))
    yield from _level(report)
    if text := avx512_text(report):
        yield Line(text)
    scope = f"{report.search} search, domain {report.domain}, tearing by {report.tear}, "
    if report.fs_model:
        scope += f"file system model {report.fs_model}, "
    scope += (
        counted(report.operations, "operation") if report.operations else "no operations marked"
    )
    if report.schedules:
        yield from _schedules(report)
    elif (report.threads or 0) > 1:
        scope += f", the one recorded interleaving of {report.threads} threads"
        scope += f" with {counted(report.switches or 0, 'switch')}; --schedules tries others"
    yield _scope(report, f"{scope}; runner: {report.runner}")
    is_far_enough = report.level in (Level.CHECKSUMS, report.level_wanted or Level.EXHAUSTIVE)
    if report.bounded_crash_points and not (is_far_enough or report.findings or report.stopped_by):
        step = "--search lazy or a higher" if report.search == "eager" else "A higher"
        yield Line(f"{step} --max-states covers more.", "dim")


def _deaths(report: Report) -> Iterator[Line]:
    deaths, points = report.deaths or 0, report.death_points or 0
    passed = "after every death that was tried, the other processes end and the checker passes."
    yield _verdict(report, passed, bounded=True)
    yield Line(
        f"Killed at {deaths:,} of {counted(points, 'death point')}, in "
        f"{counted(report.schedules or 0, 'schedule')} of "
        f"{counted(report.processes or 0, 'process')} on the pool."
    )
    if report.level and not report.findings:
        yield Line(f"The search reached level {report.level.value}.")
    scope = "one death in each run; --schedules tries other interleavings"
    if report.search:
        runs = counted((report.states_checked or 0) - deaths, "run")
        crash_points = counted((report.crash_points or 0) - points, "crash point")
        yield Line(f"Power failures: {runs} of the checker at {crash_points}.")
        scope += f"; {report.search} search, {_power_failures(report)}"
    yield _scope(report, scope)


def _failed_workloads(report: Report) -> str:
    failing = f"{report.failing_workloads or 0:,} of {counted(report.workloads or 0, 'workload')}"
    return f"{counted(len(report.findings), 'finding')}; {failing} failed."


def _states_at_points(report: Report) -> str:
    return (
        f"{_runs_cover(report)} {approximate(report.states_covered or '0')} states at "
        f"{counted(report.crash_points or 0, 'crash point')}"
    )


def _bounded_workloads(report: Report) -> Iterator[Line]:
    bounded = report.bounded_workloads or []
    yield from (Line(f"  bounded: {name}") for name in bounded[:_NAMES_MAX])
    if len(bounded) > _NAMES_MAX:
        yield Line(f"  and {len(bounded) - _NAMES_MAX:,} more, which --report lists")


def _power_failures(report: Report) -> str:
    return f"depth {report.depth}, domain {report.domain}, tearing by {report.tear}"


def _campaign(report: Report) -> Iterator[Line]:
    yield from _places(report)
    total, bounded = report.workloads or 0, len(report.bounded_workloads or [])
    passed = _BOUNDED_PASS if bounded else "every crash state recovers."
    yield _verdict(report, passed, _failed_workloads(report), bounded=bounded > 0)
    yield from _labelled_counts(report.coverage or {})
    yield Line(
        f"Exhaustive for {total - bounded:,} of {counted(total, 'workload')}: "
        f"{_states_at_points(report)}."
    )
    yield from _bounded_workloads(report)
    yield from _level(report)
    yield _scope(report, f"{report.search} search, {_power_failures(report)}")


def _labelled_counts(counts: dict[str, int]) -> Iterator[Line]:
    return (Line(f"  {count:>7,}  {label}") for label, count in counts.items())


def _process_campaign(report: Report) -> Iterator[Line]:
    passed = (
        "in every schedule that was run, the surviving processes finish and some order of the "
        "calls explains the results."
    )
    yield _verdict(report, passed, _failed_workloads(report), bounded=True)
    counts = dict(report.coverage or {})
    schedules = counted(counts.pop("schedules", 0), "schedule")
    yield Line(f"{schedules} of {counted(report.workloads or 0, 'workload')}. Of these:")
    yield from _labelled_counts(counts)
    if report.crash_points:
        ending = "." if report.bounded_workloads else ", all that they allow."
        yield Line(f"Power failures: {_states_at_points(report)}{ending}")
    yield from _bounded_workloads(report)
    scope = "one process is disturbed at a time, not all interleavings"
    yield _scope(report, f"{scope}; {_power_failures(report)}")


def _conformance(report: Report) -> Iterator[Line]:
    yield _verdict(report, "in every run, the library and the hardened model agree.")
    yield from _labelled_counts(report.coverage or {})
    yield _scope(report, f"a sample by seed {report.seed}; names only, no file data")


def _trace_conformance(report: Report) -> Iterator[Line]:
    yield _verdict(report, "every recorded run is a behaviour of the specification.")
    yield from _labelled_counts(report.coverage or {})
    yield _scope(report, "only the recorded runs; `crashline model` checks the specification")


def _lint(report: Report) -> Iterator[Line]:
    counts = [counted(len(report.findings), "finding") if report.findings else "no finding"]
    if report.advice:
        counts.append(counted(len(report.advice), "warning"))
    if report.suppressed:
        counts.append(f"{len(report.suppressed):,} suppressed")
    scope = "" if report.stores is None else f" in {counted(report.stores, 'store')}"
    if report.schedule_seed is not None:
        scope += f" of {counted(report.schedules or 1, 'schedule')}"
        scope += f" (the last with --seed {report.schedule_seed})"
    if report.excused_bytes:
        excused = counted(report.excused_bytes, "stored byte")
        yield Line(f"Not checked: {excused} that the program declared volatile or clean.")
    if report.findings:
        yield Line(f"FAIL{scope}: {', '.join(counts)}.", "bold red")
        return
    yield Line(f"PASS{scope}: {', '.join(counts)}.", "bold green")
    yield Line(
        "This says that stores become durable, not that they do so in a safe order; "
        "`crashline run` checks that.",
        "dim",
    )


def _models(report: Report) -> Iterator[Line]:
    models = report.models or []
    held = sum(each.outcome == "holds" for each in models)
    yield _verdict(
        report,
        f"{counted(len(models), 'model')} in {report.seconds:.0f} s; {held} held within the "
        f"configured bounds, {len(models) - held} violated as expected.",
        f"{counted(len(report.findings), 'finding')} in {counted(len(models), 'model')}.",
    )


def _gate(report: Report) -> Iterator[Line]:
    checks = counted(len(report.checks or []), "check")
    failed = [check.name for check in report.checks or [] if not check.passed]
    yield _verdict(
        report,
        f"{checks} as expected, in {report.seconds:.0f} s.",
        f"{len(failed):,} of {checks}: {', '.join(failed)}.",
    )
    if report.findings:
        yield Line("Fix the new findings, or accept them with --update-baseline --reason TEXT.")


def _volume(report: Report) -> Iterator[Line]:
    if any(finding.kind == "fsck-damage" for finding in report.findings):
        failed = "the volume is corrupt. Restore it from a copy."
    else:
        failed = "the volume needs recovery: `crashline fs exec POOL -- true`."
    yield _verdict(report, "the volume is clean.", failed)


def _pulled_plug(report: Report) -> Iterator[Line]:
    yield _verdict(report, "every acknowledged call is there after a new boot.")
    yield Line(
        f"{counted(report.crash_points or 0, 'pull')} of the plug, after "
        f"{counted(report.operations or 0, 'call')} in all. QEMU loses no cache lines, so this "
        "does not test flushes and fences; `crashline fs test` does."
    )
    yield _scope(report, report.checked_on or "")


_SUMMARIES: dict[Subject | None, Callable[[Report], Iterator[Line]]] = {
    Subject.TRACE: _trace,
    Subject.DEATHS: _deaths,
    Subject.CAMPAIGN: _campaign,
    Subject.PROCESS_CAMPAIGN: _process_campaign,
    Subject.CONFORMANCE: _conformance,
    Subject.TRACE_CONFORMANCE: _trace_conformance,
    Subject.LINT: _lint,
    Subject.MODELS: _models,
    Subject.GATE: _gate,
    Subject.VOLUME: _volume,
    Subject.PULLED_PLUG: _pulled_plug,
}


def summary_lines(report: Report) -> Iterator[Line]:
    """A profile judges nothing, and has none."""
    shard = report.shard
    if summary := _SUMMARIES.get(report.subject):
        own = report.model_copy(update={"exhaustive": shard.exhaustive}) if shard else report
        yield from summary(own)
    if shard:
        yield Line(
            f"That is of shard {shard.number}/{shard.count} alone. "
            "`crashline merge` gives the verdict on all.",
            "bold yellow",
        )
