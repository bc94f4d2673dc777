"""What one piece of work found and covered. `merge` adds results up, and `decide` judges one."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from crashline.result.profiles import Profile
from crashline.result.report import (
    Check,
    Checksum,
    Evidence,
    Failure,
    Finding,
    ModelResult,
    Stop,
    Subject,
)
from crashline.settings import Level


@dataclass
class Counts:
    """The fields of a report that add up over parts. None means that one does not apply."""

    crash_points: int | None = None
    bounded_crash_points: int | None = None
    recovery_crash_points: int | None = None
    states_checked: int | None = None
    states_covered: int | None = None
    states_total: int | None = None
    """None if some crash point has more states than could be counted."""
    unexplained_states: int | None = None
    formatting_states: int | None = None
    schedules: int | None = None
    deaths: int | None = None
    death_points: int | None = None
    switches: int | None = None
    workloads: int | None = None
    failing_workloads: int | None = None
    stores: int | None = None
    excused_bytes: int | None = None
    rejected_tamperings: int | None = None
    search_seconds: float | None = None
    oracle_seconds: float | None = None


@dataclass
class Conditions:
    """The fields of a report that say how the work was done."""

    search: str | None = None
    domain: str | None = None
    tear: str | None = None
    fs_model: str | None = None
    depth: int | None = None
    seed: int | None = None
    schedule_seed: int | None = None
    threads: int | None = None
    processes: int | None = None
    operations: int | None = None
    runner: str | None = None
    recorded_on: str | None = None
    checked_on: str | None = None
    trace: str | None = None
    stopped_by: Stop | None = None
    level_wanted: Level | None = None
    avx512_objects: list[str] | None = None


@dataclass(frozen=True)
class Share:
    """Which shard of a run a result is. `work` is a digest of the whole run."""

    number: int
    count: int
    work: str


@dataclass
class Result:
    subject: Subject
    failures: list[Failure] = field(default_factory=list)
    exhaustive: bool | None = None
    level: Level | None = None
    """The last that the search finished."""
    checksums: list[Checksum] = field(default_factory=list)
    evidence: Evidence | None = None
    """Only work that searches crash states has any."""
    counts: Counts = field(default_factory=Counts)
    conditions: Conditions = field(default_factory=Conditions)
    coverage: dict[str, int] = field(default_factory=dict)
    """Further counts, by their labels."""
    seconds: float = 0
    share: Share | None = None

    warnings: list[str] = field(default_factory=list)
    advice: list[Finding] = field(default_factory=list)
    suppressed: list[Finding] = field(default_factory=list)
    bounded_workloads: list[str] | None = None
    left_out_workloads: list[str] | None = None
    models: list[ModelResult] | None = None
    checks: list[Check] | None = None
    profiles: list[Profile] | None = None

    def leave_out_states(self, at_most: Level) -> None:
        """For work that the search was never given."""
        self.exhaustive = False
        self.level = lowest([self.level, at_most]) if self.level else None

    @property
    def findings(self) -> list[Finding]:
        return [finding for failure in self.failures for finding in failure.findings]


def lowest(levels: Iterable[Level | None]) -> Level | None:
    return min(filter(None, levels), key=lambda level: level.rank, default=None)


def failures_of(findings: Iterable[Finding]) -> list[Failure]:
    """For findings that are the same bug only if their ids are equal."""
    return [Failure(keys=[finding.id], findings=[finding]) for finding in findings]
