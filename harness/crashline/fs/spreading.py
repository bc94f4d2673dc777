"""A campaign that can be resumed, and run as a shard or on a cluster."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from crashline import _engine
from crashline.cluster.merging import add_up, shard_of
from crashline.cluster.spread import Spread, code_of, digest
from crashline.errors import CrashlineError
from crashline.fs.batch import Outcome, check
from crashline.fs.campaign import (
    Batch,
    Campaign,
    batches_of,
    check_all,
    explanations,
    failures,
    findings_of,
    on_all_cores,
    summarise,
)
from crashline.fs.choice import Choice, shrunk_failures
from crashline.fs.driver import Driver
from crashline.fs.journal import Journal
from crashline.report import Report, Shard
from crashline.settings import Search


def _build(driver: Driver) -> str:
    return digest(*map(code_of, driver.files()))


def _job(batch: Batch, driver: Driver, search: Search, build: str, _scratch: Path) -> Outcome:
    if _build(driver) != build:
        raise CrashlineError(
            "the file system is another build than the one to be tested. "
            "Install the same on every machine."
        )
    return check(batch, driver, search)


def _on_cluster(
    address: str, batches: Sequence[Batch], campaign: Campaign
) -> Iterator[tuple[int, Outcome]]:
    from crashline.cluster.dask import connected

    search = replace(campaign.batch_search, jobs=campaign.search.jobs or 1)
    driver, build = campaign.driver, _build(campaign.driver)
    with connected(address) as cluster:
        yield from cluster.run(
            [partial(_job, batch, driver, search, build) for batch in batches], {}
        )


def _share(batches: list[Batch], number: int, count: int) -> list[Batch]:
    if count > len(batches):
        raise CrashlineError(
            f"this campaign divides into at most {len(batches):,}. Use no more shards than that."
        )
    return batches[(number - 1) * len(batches) // count : number * len(batches) // count]


def run_spread(choice: Choice, campaign: Campaign, spread: Spread, *, resume: bool) -> Report:
    began = time.monotonic()
    batches = batches_of(choice.workloads(campaign.search.seed))
    texts = ([(workload.name, str(workload)) for workload in batch] for batch in batches)
    work = digest(
        *texts, campaign.driver, _build(campaign.driver), replace(campaign.search, jobs=None)
    )
    if spread.shard:
        batches = _share(batches, *spread.shard)
    journal = Journal(digest(work, spread.shard, Path(_engine.__file__)))
    executor = partial(_on_cluster, spread.scheduler) if spread.scheduler else on_all_cores
    outcomes = check_all(batches, campaign, journal.around(executor, resume=resume))
    # Hypothesis shrinks by going through all examples again, and a shard knows only its own.
    failing = (
        failures(batches, outcomes)
        if spread.shard
        else shrunk_failures(choice, batches, outcomes, campaign)
    )
    explained = explanations(failing, campaign)
    report = summarise(batches, outcomes, findings_of(explained), campaign, began)
    if spread.shard:
        number, count = spread.shard
        report.shard = Shard(
            number=number,
            count=count,
            work=work,
            exhaustive=bool(report.exhaustive),
            explained=explained,
        )
        report.exhaustive = False
    journal.discard()
    return report


def merge_campaigns(parts: Sequence[Report]) -> Report:
    return add_up(parts, findings_of([each for part in parts for each in shard_of(part).explained]))
