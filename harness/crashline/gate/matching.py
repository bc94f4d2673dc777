"""Which entry of the baseline accepts which variant of a check's findings."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from crashline.result.report import Finding
from crashline.result.variants import identity, variants_of
from crashline.settings import Accepted

_SOURCE_LINE = re.compile(r"(\S+):(\d+)\b")


@dataclass
class Match:
    """One variant, the finding that it belongs to, and the entry that accepts it, if any does."""

    finding: Finding
    variant: Finding
    entry: Accepted | None = None


def entry_for(check: str, variant: Finding, reason: str) -> Accepted:
    culprit = variant.culprit
    place = (culprit.callers, culprit.lines, culprit.offset) if culprit else ()
    return Accepted(check, variant.fingerprint, variant.summary, reason, *place)


def _is_subsequence(shorter: Sequence[str], longer: Sequence[str]) -> bool:
    rest = iter(longer)
    return all(name in rest for name in shorter)


def _has_same_lines(entry: Accepted, variant: Finding) -> bool:
    """It holds until an edit moves the lines."""
    culprit = variant.culprit
    if not (culprit and entry.lines):
        return False
    return (entry.callers, entry.lines) == (culprit.callers, culprit.lines)


def _has_same_offset(entry: Accepted, variant: Finding) -> bool:
    """It holds until the workload stores elsewhere. An optimiser may remove a tail call's frame."""
    culprit = variant.culprit
    if not (culprit and entry.callers) or entry.offset != culprit.offset:
        return False
    return _is_subsequence(*sorted((entry.callers, culprit.callers), key=len))


def _has_same_place(entry: Accepted, variant: Finding) -> bool:
    return _has_same_lines(entry, variant) and _has_same_offset(entry, variant)


def _names_no_place(entry: Accepted, variant: Finding) -> bool:
    """Without source lines a fingerprint alone could stand for any bug of a large function."""
    has_source = any(frame.file for step in variant.steps or [] for frame in step.stack)
    is_store = variant.culprit is not None and variant.culprit.offset is not None
    return not entry.callers and (has_source or not is_store)


def _has_same_summary(entry: Accepted, variant: Finding) -> bool:
    return _names_no_place(entry, variant) and entry.summary == variant.summary


def _layout(summary: str) -> list[tuple[str, int]]:
    """Each line that a summary names, counted from the first that it names in the same file."""
    first: dict[str, int] = {}
    places = [(file, int(line)) for file, line in _SOURCE_LINE.findall(summary)]
    return [(file, line - first.setdefault(file, line)) for file, line in places]


def _has_moved_whole(entry: Accepted, variant: Finding) -> bool:
    """Only its summary says which store an entry of release 0.1.0 means. If those lines have
    moved apart or together, this may be another store of the same function."""
    named = _layout(entry.summary)
    return _names_no_place(entry, variant) and named in ([], _layout(variant.summary))


_TESTS: tuple[Callable[[Accepted, Finding], bool], ...] = (
    _has_same_place,
    _has_same_offset,
    _has_same_lines,
    _has_same_summary,
    _has_moved_whole,
)
"""An entry goes to the variant that passes the earliest of these."""


def _is_covered(other: Match, named: Match, *, any_caller: bool) -> bool:
    """What an entry without callers covers, beside the store that it names."""
    ours, theirs = named.variant.culprit, other.variant.culprit
    if not (ours and theirs):
        return False
    if any_caller and other.variant.fingerprint == named.variant.fingerprint:
        return ours.lines[:1] == theirs.lines[:1]
    ends_its_stretch = ours.role in ("survived", "durable") and theirs.role == "pending"
    return other.finding is named.finding and ends_its_stretch


def match(
    findings: Sequence[Finding], entries: Sequence[Accepted], *, any_caller: bool
) -> list[Match]:
    """With `any_caller`, an entry that names no callers covers its store through any."""
    matches = [Match(finding, each) for finding in findings for each in variants_of([finding])]
    waiting: dict[str, list[Match]] = {}
    for each in matches:
        waiting.setdefault(each.variant.fingerprint, []).append(each)
    unused = dict(enumerate(entries))
    for test in _TESTS:
        for number, entry in list(unused.items()):
            free = (each for each in waiting.get(entry.fingerprint, []) if not each.entry)
            if named := next((each for each in free if test(entry, each.variant)), None):
                named.entry = unused.pop(number)

    for named in [each for each in matches if each.entry and each.variant.culprit]:
        assert named.entry
        for other in matches:
            is_same = identity(other.variant) == identity(named.variant)
            is_vague = not named.entry.callers
            if is_same or (is_vague and _is_covered(other, named, any_caller=any_caller)):
                other.entry = other.entry or named.entry
    return matches
