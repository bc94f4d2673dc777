"""The words that the formats share: a finding's story, and what a result covers."""

from crashline.render.levels import avx512_text, checksum_text, level_text
from crashline.render.summaries import approximate
from crashline.render.terminal import as_text, finding_lines
from crashline.result.report import Finding, Report, Subject
from crashline.util.terminal import counted


def finding_text(finding: Finding) -> str:
    """As the terminal shows it, but for the heading."""
    lines = as_text(finding_lines(finding)).split("\n")
    return "\n".join(line.removeprefix("  ") for line in lines)


def covered(report: Report) -> list[str]:
    facts = []
    if report.crash_points:
        states = approximate(report.states_covered or "0")
        if report.states_total and not report.exhaustive:
            total = approximate(report.states_total)
            states = f"{'not quite all' if states == total else states} of {total}"
        facts.append(
            f"{'Exhaustive' if report.exhaustive else 'Bounded'}: "
            f"{states} crash states at "
            f"{counted(report.crash_points, 'crash point')}, in "
            f"{counted(report.states_checked or 0, 'oracle run')}."
        )
    if report.deaths is not None:
        points = counted(report.death_points or 0, "death point")
        facts.append(f"A process was killed at {report.deaths:,} of {points}.")
    if level := level_text(report):
        facts.append(level)
    if report.recovery_crash_points:
        facts.append(f"{counted(report.recovery_crash_points, 'crash point')} within recovery.")
    if report.workloads is not None:
        facts.append(f"{counted(report.workloads, 'workload')}.")
    if report.coverage:
        counts = "; ".join(f"{label}: {count:,}" for label, count in report.coverage.items())
        facts.append(f"{counts[0].upper()}{counts[1:]}.")
    if report.schedules:
        facts.append(
            f"{counted(report.schedules, 'schedule')} of the threads, each searched apart."
        )
    if report.operations:
        facts.append(f"{counted(report.operations, 'marked operation')}.")
    if report.stores is not None:
        facts.append(f"Whether each of {counted(report.stores, 'store')} becomes durable.")
    if report.models:
        states = counted(sum(model.distinct_states for model in report.models), "distinct state")
        facts.append(f"{counted(len(report.models), 'model')}, with {states}.")
    if report.checks is not None:
        facts.append(f"{counted(len(report.checks), 'check')}, each with its own coverage.")
    return facts


def not_covered(report: Report) -> list[str]:
    bounded, searched = report.bounded_workloads or [], bool(report.crash_points)
    candidates = (
        (
            report.bounded_crash_points,
            f"Some states at {counted(report.bounded_crash_points or 0, 'crash point')}, where "
            "the search reached its bound.",
        ),
        *((True, f"Taken on trust: {checksum_text(each)}.") for each in report.checksums or []),
        (bounded, f"Some states of {counted(len(bounded), 'workload')}, for want of budget."),
        (
            "schedules" in (report.coverage or {}),
            "Interleavings of the processes beyond those schedules.",
        ),
        (
            report.left_out_workloads,
            f"{counted(len(report.left_out_workloads or []), 'workload')} that were left out.",
        ),
        (report.deaths, "Several deaths in one run, and other interleavings of the processes."),
        (report.deaths and not report.search, "Power failures; --crash both covers them."),
        (report.avx512_objects, avx512_text(report) or ""),
        (report.shard, "The work of the other shards; crashline merge adds them up."),
        (report.crash_points == 0 and not report.coverage, "The crash states were not searched."),
        (searched and report.depth == 1, "Crashes during recovery; --depth 2 covers them."),
        (searched and report.tear == "line", "Stores that tear within a cache line."),
        (report.fs_model == "ordered", "File systems that reorder changes to names and sizes."),
        (report.domain == "eadr", "Platforms that lose their caches in a power failure."),
        (
            (report.threads or 0) > 1,
            f"Interleavings of the {report.threads} threads that were not recorded.",
        ),
        (searched, "Whatever the recorded workloads did not do."),
        (
            report.stores is not None and not searched,
            "The order in which stores become durable; crashline run checks that.",
        ),
        (
            report.excused_bytes,
            f"{counted(report.excused_bytes or 0, 'stored byte')} that the program declared "
            "volatile or clean.",
        ),
        (
            report.subject is Subject.TRACE_CONFORMANCE,
            "Runs that were not recorded, and whatever the specification leaves out.",
        ),
        (report.models, "Behaviours beyond the bounds in each model's configuration."),
    )
    return [text for applies, text in candidates if applies]


def coverage_text(report: Report) -> str:
    return "\n".join(
        [
            *(f"covered: {fact}" for fact in covered(report)),
            *(f"not covered: {fact}" for fact in not_covered(report)),
            *(f"warning: {warning}" for warning in report.warnings or []),
        ]
    )
