"""Which workloads a campaign runs: files, all sequences of some length, or random ones."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from crashline.errors import CrashlineError
from crashline.fs.batch import Outcome, check
from crashline.fs.campaign import (
    Batch,
    Campaign,
    Executor,
    batches_of,
    check_all,
    explanations,
    failures,
    findings_of,
    on_all_cores,
    summarise,
)
from crashline.fs.sequences import SEQ_MAX, sequences
from crashline.fs.workload import Workload, load
from crashline.report import Report

RANDOM_MAX = 100_000


@dataclass(frozen=True)
class Choice:
    """At most one is given. With none, sequences of one operation."""

    files: tuple[Path, ...] = ()
    seq: int | None = None
    random: int | None = None
    picked: tuple[Workload, ...] = ()
    """Those that reach a seeded fault."""

    def __post_init__(self) -> None:
        if sum(map(bool, (self.files, self.seq is not None, self.random is not None))) > 1:
            raise CrashlineError("give just one of workload files, --seq and --random.")
        for flag, count, most in (
            ("--seq", self.seq, SEQ_MAX),
            ("--random", self.random, RANDOM_MAX),
        ):
            if count is not None and not 1 <= count <= most:
                raise CrashlineError(f"{flag} {count} is out of range. Give 1 to {most}.")

    def workloads(self, seed: int) -> list[Workload]:
        if self.picked:
            return list(self.picked)
        if self.random:
            from crashline.fs import strategies

            return strategies.examples(strategies.workloads(), self.random, seed)
        if not self.files:
            return list(sequences(self.seq or 1))
        loaded = [load(path) for path in self.files]
        for workload in loaded:
            if any(call.process for call in workload.calls):
                raise CrashlineError(f"{workload.name} has processes. Use --crash process.")
        return loaded


def shrunk_failures(
    choice: Choice, batches: Sequence[Batch], outcomes: Sequence[Outcome], campaign: Campaign
) -> list[tuple[Workload, int]]:
    """The failures, and for random workloads smaller ones that fail too."""
    failing = failures(batches, outcomes)
    if not (failing and choice.random):
        return failing
    from crashline.fs import strategies

    def failing_call(workload: Workload) -> int | None:
        return check([workload], campaign.driver, campaign.batch_search).failing.get(0)

    known: dict[Workload, int | None] = {workload: None for batch in batches for workload in batch}
    known.update(failing)
    return strategies.shrink(
        strategies.workloads(), choice.random, campaign.search.seed, known, failing_call
    )


def run_choice(choice: Choice, campaign: Campaign, executor: Executor = on_all_cores) -> Report:
    began = time.monotonic()
    batches = batches_of(choice.workloads(campaign.search.seed))
    outcomes = check_all(batches, campaign, executor)
    explained = explanations(shrunk_failures(choice, batches, outcomes, campaign), campaign)
    return summarise(batches, outcomes, findings_of(explained), campaign, began)
