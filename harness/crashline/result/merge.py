"""Adds up the results of parts: shards, batches, schedules or a store log's files."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import fields
from typing import TypeVar

from crashline.result.report import Checksum, Evidence, Failure, Finding, Subject
from crashline.result.result import Conditions, Counts, Result, lowest
from crashline.result.variants import identity, joined, variants_of
from crashline.settings import Level
from crashline.util.grouping import group_by_keys

EXPLAINED_MAX = 3
"""A campaign shrinks and reports this many of its failing workloads."""

_Item = TypeVar("_Item")
_LAST_RANK = [9, 9]


def _joined(lists: Iterable[list[_Item] | None]) -> list[_Item] | None:
    present = [items for items in lists if items is not None]
    return [item for items in present for item in items] if present else None


def _union(lists: Iterable[list[str]]) -> list[str]:
    return list(dict.fromkeys(item for items in lists for item in items))


def _distinct(findings: Iterable[Finding]) -> list[Finding]:
    return list({(finding.id, finding.reason): finding for finding in findings}.values())


def _counts(parts: Sequence[Counts]) -> Counts:
    total = Counts()
    for name in (each.name for each in fields(Counts)):
        values = [value for part in parts if (value := getattr(part, name)) is not None]
        setattr(total, name, sum(values) if values else None)
    if any(part.crash_points and part.states_total is None for part in parts):
        total.states_total = None
    return total


def _conditions(parts: Sequence[Conditions]) -> Conditions:
    """Those of the last part that states each. If any part's search was eager, the whole is."""
    whole = Conditions(**{k: v for part in parts for k, v in vars(part).items() if v is not None})
    whole.threads = max((part.threads for part in parts if part.threads), default=None)
    if any(part.search == "eager" for part in parts):
        whole.search = "eager"
    return whole


def _evidence(parts: Sequence[Evidence]) -> Evidence:
    outputs = [part.distinct_outputs for part in parts if part.distinct_outputs is not None]
    deaths = [part.deaths for part in parts if part.deaths is not None]
    return Evidence(
        deaths=sum(deaths) if deaths else None,
        changed_pools=_union(part.changed_pools for part in parts),
        read_pools=_union(part.read_pools for part in parts),
        saw_change=any(part.saw_change for part in parts),
        unended_operations=_union(part.unended_operations for part in parts),
        distinct_outputs=max(outputs, default=None),
        formatted=all(part.formatted for part in parts),
        formatting_may_include_use=any(part.formatting_may_include_use for part in parts),
        undecided_states=sum(part.undecided_states for part in parts),
    )


def _level(parts: Sequence[Result]) -> Level | None:
    level = lowest(part.level for part in parts)
    # A part that has no level of its own, such as a sample of schedules, may still be bounded.
    if level and any(
        part.exhaustive is False and part.level in (None, Level.EXHAUSTIVE) for part in parts
    ):
        return lowest([level, Level.POINTS])
    return level


def merged_checksums(checksums: Iterable[Checksum]) -> list[Checksum]:
    """One for each set of source lines."""
    by_sources: dict[tuple[str, ...], Checksum] = {}
    for each in checksums:
        first = by_sources.setdefault(tuple(each.sources), each.model_copy(update={"ranges": 0}))
        first.ranges += each.ranges
    return list(by_sources.values())


def _one_bug(group: Sequence[Failure]) -> Failure:
    clearest = min(group, key=lambda failure: failure.rank)
    named = [
        finding for each in (clearest, *group) if not each.continues for finding in each.findings
    ]
    states = sum(finding.failing_states or 0 for each in group for finding in each.findings)
    update = {
        "sources": _union(finding.sources for finding in named),
        "failing_states": states or None,
    }
    # An aftermath's last durable store says only where its shard began.
    variants = [
        variant
        for each in (clearest, *group)
        for variant in variants_of(each.findings)
        if variant.needs_no_crash
        or not (each.continues and variant.culprit and variant.culprit.role == "durable")
    ]
    return Failure(
        keys=_union(each.keys for each in group),
        rank=clearest.rank,
        findings=[joined(variants).model_copy(update=update)],
    )


def _is_aftermath(failure: Failure, earlier: Failure) -> bool:
    """A lost operation and any other kind of failure are never one bug."""
    kinds = {finding.kind == "not-durable" for finding in (*failure.findings, *earlier.findings)}
    return failure.continues and len(kinds) == 1


def _bugs(parts: Sequence[Result]) -> list[Failure]:
    """One failure for each bug, as a search in one piece would report."""
    failures: list[Failure] = []
    for part in parts:
        earlier = failures[-1] if failures else None
        for failure in part.failures:
            if earlier and _is_aftermath(failure, earlier):
                failure = failure.model_copy(update={"keys": earlier.keys, "rank": _LAST_RANK})
            else:
                failure = failure.model_copy(update={"continues": False})
            failures.append(failure)
    return [_one_bug(group) for group in group_by_keys(failures, lambda failure: failure.keys)]


def worth_explaining(failures: Sequence[Failure]) -> list[int]:
    """The indexes of the few failures of a campaign that it reports: the lowest ranks, one a key.

    A failure that is among those of a whole campaign is also among those of its shard.
    """
    by_key: dict[tuple[str, ...], int] = {}
    for index in sorted(range(len(failures)), key=lambda index: failures[index].rank):
        by_key.setdefault(tuple(failures[index].keys), index)
    return list(by_key.values())[:EXPLAINED_MAX]


def merge(parts: Sequence[Result]) -> Result:
    """The parts are in the order of their work. `seconds` is that of the longest."""
    subject = parts[0].subject
    if subject in (Subject.CAMPAIGN, Subject.PROCESS_CAMPAIGN):
        found = [failure for part in parts for failure in part.failures]
        shrunk = [failure for failure in found if failure.keys]
        failures = [shrunk[index] for index in worth_explaining(shrunk)]
        failures += [failure for failure in found if not failure.keys]
    else:
        failures = _bugs(parts)
    searched = [part.exhaustive for part in parts if part.exhaustive is not None]
    evidence = [part.evidence for part in parts if part.evidence]
    # The trace and the seed that are reported must be those of a failure.
    failing_last = sorted(parts, key=lambda part: bool(part.failures))
    coverage: Counter[str] = Counter()
    for part in parts:
        coverage.update(part.coverage)
    return Result(
        subject,
        failures=failures,
        exhaustive=all(searched) if searched else None,
        level=_level(parts),
        checksums=merged_checksums(each for part in parts for each in part.checksums),
        evidence=_evidence(evidence) if evidence else None,
        counts=_counts([part.counts for part in parts]),
        conditions=_conditions([part.conditions for part in failing_last]),
        coverage=dict(coverage),
        seconds=max(part.seconds for part in parts),
        warnings=_union(part.warnings for part in parts),
        advice=_distinct(finding for part in parts for finding in part.advice),
        suppressed=_distinct(finding for part in parts for finding in part.suppressed),
        bounded_workloads=_joined(part.bounded_workloads for part in parts),
        left_out_workloads=_joined(part.left_out_workloads for part in parts),
        models=_joined(part.models for part in parts),
        checks=_joined(part.checks for part in parts),
        profiles=_joined(part.profiles for part in parts),
    )


def merge_schedules(parts: Sequence[Result]) -> Result:
    """The seed and trace of the whole are those of the last schedule that showed a new fault."""
    if len(parts) == 1:
        return parts[0]
    seen: set[Hashable] = set()
    telling = None
    for part in parts:
        if faults := set(map(identity, variants_of(part.findings))) - seen:
            seen, telling = seen | faults, part.conditions
        # Each schedule has a trace of its own, so no failure carries over from the one before.
        for failure in part.failures:
            failure.continues = False
    whole = merge(parts)
    if telling:
        whole.conditions.schedule_seed = telling.schedule_seed
        whole.conditions.trace = telling.trace
    return whole
