"""Adds the reports of parts up to the report of the whole."""

from collections.abc import Sequence
from decimal import MAX_EMAX, Context, Decimal, localcontext
from pathlib import Path

from pydantic import ValidationError

from crashline.errors import CrashlineError
from crashline.grouping import group_by_keys
from crashline.report import Explained, Finding, Report, Shard

_REPORT_MAX_BYTES = 256 << 20
_NUMBERS_SHOWN_MAX = 20
_SUMMED = (
    *("crash_points", "bounded_crash_points", "recovery_crash_points", "states_checked"),
    *("workloads", "failing_workloads", "unexplained_states", "search_seconds", "oracle_seconds"),
)
# Of a part, these say nothing unless they hold for every other part too.
_NEVER = ("The checker never read", "The --observe command printed the same")


def shard_of(report: Report) -> Shard:
    assert report.shard
    return report.shard


def _load(path: Path) -> Report:
    try:
        with path.open("rb") as file:
            report = Report.model_validate_json(file.read(_REPORT_MAX_BYTES).decode("utf-8-sig"))
    except OSError as error:
        raise CrashlineError(f"cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValidationError, UnicodeDecodeError):
        raise CrashlineError(
            f"{path} is not a whole report of up to 256 MiB. Give what a shard's --report wrote."
        ) from None
    counts = filter(None, (report.states_covered, report.states_total))
    if report.schema_version != 1 or not all(text.isascii() and text.isdigit() for text in counts):
        raise CrashlineError(f"{path} is damaged, or of a later release. Run that shard again.")
    if not report.shard or not 1 <= report.shard.number <= report.shard.count:
        raise CrashlineError(f"{path} is not the report of a shard. Write it with --shard I/N.")
    if bool(report.shard.explained) != (report.verdict == "fail"):
        raise CrashlineError(f"{path} contradicts itself. Run that shard again.")
    return report


def load_shards(paths: Sequence[Path]) -> list[Report]:
    """In order. Refuses all but exactly the shards of one run."""
    found: dict[int, tuple[Path, Report]] = {}
    reports = [_load(path) for path in paths]
    first = shard_of(reports[0])
    for path, report in zip(paths, reports, strict=True):
        shard = shard_of(report)
        if (shard.count, shard.work) != (first.count, first.work):
            raise CrashlineError(
                f"{path} and {paths[0]} are shards of different runs. Give each the same "
                "build, options and input, but for the I of --shard I/N."
            )
        if shard.number in found:
            raise CrashlineError(
                f"{found[shard.number][0]} and {path} are both shard {shard.number}. Give one."
            )
        found[shard.number] = path, report
    if len(found) < first.count:
        candidates = range(1, min(first.count, len(found) + _NUMBERS_SHOWN_MAX) + 1)
        missing = ", ".join(f"{n}/{first.count}" for n in candidates if n not in found)
        raise CrashlineError(
            f"only {len(found):,} of {first.count:,} shards were given, so there is no verdict. "
            f"Add the report of {missing}{' and so on' * (first.count > len(candidates))}."
        )
    return [found[number][1] for number in sorted(found)]


def _total(counts: Sequence[str | None]) -> str | None:
    """`int` refuses to read more than 4,300 digits."""
    texts = [text for text in counts if text is not None]
    with localcontext(Context(prec=max(map(len, texts), default=0) + 10, Emax=MAX_EMAX)):
        return f"{sum(map(Decimal, texts)):f}" if len(texts) == len(counts) else None


def add_up(parts: Sequence[Report], findings: list[Finding]) -> Report:
    """`seconds` is the longest part's."""
    whole = parts[0].model_copy(update={"shard": None, "findings": findings})
    for name in _SUMMED:
        values = [value for part in parts if (value := getattr(part, name)) is not None]
        setattr(whole, name, round(sum(values), 3) if values else None)
    whole.verdict = "fail" if findings else "pass"
    whole.exhaustive = all(shard_of(part).exhaustive for part in parts)
    whole.seconds = max(part.seconds for part in parts)
    whole.states_covered = _total([part.states_covered for part in parts])
    whole.states_total = _total([part.states_total for part in parts])
    if whole.bounded_workloads is not None:
        whole.bounded_workloads = [name for part in parts for name in part.bounded_workloads or []]
    if any(part.search == "eager" for part in parts):
        whole.search = "eager"
    whole.warnings = [
        text
        for text in dict.fromkeys(text for part in parts for text in part.warnings or [])
        if not text.startswith(_NEVER) or all(text in (part.warnings or []) for part in parts)
    ] or None
    if not findings and whole.states_covered in (None, "0"):
        raise CrashlineError("no crash state was judged in any part. Raise --time-limit.")
    return whole


def _joined(group: Sequence[Explained]) -> Finding:
    (clearest,) = min(group, key=lambda each: each.rank).findings
    own = [each.findings[0] for each in group if not each.continues]
    return clearest.model_copy(
        update={
            "sources": list(dict.fromkeys(s for f in (clearest, *own) for s in f.sources)),
            "failing_states": sum(each.findings[0].failing_states or 0 for each in group) or None,
        }
    )


def merge_replays(parts: Sequence[Report]) -> Report:
    """One bug is one finding, as in a single search."""
    causes: list[Explained] = []
    for part in parts:
        earlier = causes[-1] if causes else None
        for cause in shard_of(part).explained:
            if len(cause.findings) != 1:
                raise CrashlineError("a shard's report is damaged. Run the shards again.")
            kinds = {each.findings[0].kind == "not-durable" for each in (cause, earlier or cause)}
            if earlier and cause.continues and len(kinds) == 1:
                causes.append(cause.model_copy(update={"keys": earlier.keys, "rank": [9, 9]}))
            else:
                causes.append(cause.model_copy(update={"continues": False}))
    groups = group_by_keys(causes, lambda cause: cause.keys)
    return add_up(parts, [_joined(group) for group in groups])
