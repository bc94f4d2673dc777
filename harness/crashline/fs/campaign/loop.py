"""The loop of every campaign: cut the workloads into batches, check each, merge, and explain.

A kind of campaign says only how it does each step. So any of them can be sharded, resumed or sent
to a cluster.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from crashline import _engine
from crashline.execute.executor import Context, Executor, Job, Threads, Value, run_all, share_of
from crashline.execute.resuming import Resumable
from crashline.fs.posix.workload import Workload
from crashline.replaying.output_rule import OutputRule
from crashline.replaying.searching import Replayed, replay_segments
from crashline.result.fingerprints import TORN_SECTOR
from crashline.result.merge import merge, worth_explaining
from crashline.result.report import Evidence, Failure, Finding, Subject
from crashline.result.result import Conditions, Counts, Result, Share
from crashline.result.variants import variants_of
from crashline.settings import Domain, Guest, Oracle, Placement, Search
from crashline.util.digests import code_of, digest
from crashline.util.errors import CrashlineError
from crashline.util.terminal import Progress, counted, progress

if TYPE_CHECKING:
    from crashline.vm.api import Where

DEFAULT_MAX_STATES = 128
"""Lower than a replay's: only a large overwrite reaches it, and no bound would be enough there."""

_VOLUME = "the volume"
_LAST_RANK = 1 << 30

Batch = list[Workload]


@dataclass
class Checked:
    """What became of one batch. Its workloads are named by their index in it."""

    result: Result
    failing: dict[int, int] = field(default_factory=dict)
    """For each workload that fails, the number of the call in which it first does."""
    tearing: set[int] = field(default_factory=set)
    """Those of them that fail only with a torn sector."""
    bounded: list[int] = field(default_factory=list)
    is_unfinished: bool = False
    """A workload that fails has kept the others from being checked."""
    trace: bytes = b""
    """The recording, if the batch was checked in order to explain it."""


def with_the_rest(
    unfinished: Checked, workloads: Batch, check: Callable[[Batch], Checked]
) -> Checked:
    """Checks the workloads of a batch anew without those that fail, and adds the two results."""
    settled = unfinished.failing.keys() - unfinished.tearing or unfinished.tearing
    rest = [index for index in range(len(workloads)) if index not in settled]
    if not rest:
        return unfinished
    again = check([workloads[index] for index in rest])
    again.result.failures += unfinished.result.failures
    bounded = [index for index in unfinished.bounded if index in settled]
    return Checked(
        again.result,
        failing={index: unfinished.failing[index] for index in settled}
        | {rest[index]: call for index, call in again.failing.items()},
        tearing=unfinished.tearing & settled | {rest[index] for index in again.tearing},
        bounded=sorted([*bounded, *(rest[index] for index in again.bounded)]),
    )


def replay_under(
    contract: OutputRule, trace: Path, oracle: Oracle, search: Search, heartbeat: Progress
) -> Replayed:
    """Replays a recording of several workloads, whose outputs the contract judges."""
    search = replace(search, scopes=contract.scopes)
    replayed = replay_segments(trace, oracle, search, contract, heartbeat)
    if replayed.result.failures and not replayed.failing_segments:
        raise CrashlineError("the oracle is unsteady on an empty volume. Run `crashline doctor`.")
    return replayed


def unshrunk(findings: Iterable[Finding]) -> list[Failure]:
    """Failures as a batch shows them. They have no keys, so `merge` keeps them all."""
    return [Failure(findings=[finding]) for finding in findings]


def name_workloads(replayed: Replayed, workload_at: Callable[[int], Workload]) -> None:
    """`workload_at` gives the workload that a segment of the trace belongs to."""
    for variant in variants_of(replayed.result.findings):
        if (segment := replayed.segment_of.get(variant.id)) is not None:
            variant.workload = str(workload_at(segment))


def batch_result(subject: Subject, replayed: Result | None, *, changed: bool) -> Result:
    """`changed` says whether any call that is to be crashed changed the volume."""
    result = Result(subject, evidence=Evidence(changed_pools=[_VOLUME] if changed else []))
    if replayed and (seen := replayed.evidence):
        assert result.evidence
        if set(seen.changed_pools) <= set(seen.read_pools):
            result.evidence.read_pools = [_VOLUME]
        result.evidence.saw_change = seen.saw_change
        result.evidence.unended_operations = seen.unended_operations
        counts, conditions = replayed.counts, replayed.conditions
        result.failures, result.warnings = unshrunk(replayed.findings), replayed.warnings
        result.level = replayed.level
        result.counts = Counts(
            crash_points=counts.crash_points,
            states_checked=counts.states_checked,
            states_covered=counts.states_covered,
            unexplained_states=counts.unexplained_states,
        )
        result.conditions = Conditions(search=conditions.search, stopped_by=conditions.stopped_by)
    return result


@dataclass(frozen=True)
class Campaign(ABC):
    search: Search
    subject: ClassVar[Subject] = Subject.CAMPAIGN
    batches_at_once: ClassVar[int | None] = None
    """On one machine. By default, one for each core."""

    @abstractmethod
    def tested_files(self) -> list[Path]:
        """The build under test, which must be the same in every shard and on every worker."""

    @abstractmethod
    def plan(self, workloads: Sequence[Workload]) -> tuple[list[Batch], Result]:
        """The batches, which depend only on the workloads, and what there is to say of the rest."""

    @abstractmethod
    def check(self, workloads: Batch, context: Context) -> Checked:
        """This is the job that executors run."""

    @abstractmethod
    def explain(self, workload: Workload, call: int, executor: Executor) -> list[Finding]:
        """Shrinks a workload that fails in that call, and gives its findings."""

    def rank(self, workload: Workload, call: int) -> Failure:
        """Of each kind of call, the workload that fails soonest is explained."""
        return Failure(keys=[workload.calls[call].verb], rank=[call], findings=[])

    @property
    def batch_search(self) -> Search:
        return replace(self.search, max_states=self.search.max_states or DEFAULT_MAX_STATES)

    @property
    def conditions(self) -> Conditions:
        search = self.search
        return Conditions(
            search=search.kind.value,
            domain=(search.domain or Domain.ADR).value,
            tear=search.tear.value,
            depth=search.depth,
            seed=search.seed,
            level_wanted=search.level,
        )

    @property
    def build(self) -> str:
        return digest(*map(code_of, self.tested_files()))


def _on_worker(campaign: Campaign, build: str, job: Job[Value], context: Context) -> Value:
    if campaign.build != build:
        raise CrashlineError(
            "the file system is another build than the one to be tested. "
            "Install the same on every machine."
        )
    return job(context)


@dataclass(frozen=True)
class _OnCluster:
    campaign: Campaign
    placement: Placement
    volume_bytes: int

    def run(self, jobs: Sequence[Job[Value]]) -> Iterator[tuple[int, Value]]:
        from crashline.execute.dask import Caller, connected

        assert self.placement.scheduler
        if guest := self.placement.guest:
            from crashline.vm.executor import in_own_guest

            jobs = [partial(in_own_guest, guest, self.volume_bytes, job) for job in jobs]
        checked = partial(_on_worker, self.campaign, self.campaign.build)
        caller = Caller(self.campaign.search.jobs or 1, folder=Path.cwd())
        with connected(self.placement.scheduler, caller) as cluster:
            yield from cluster.run([partial(checked, job) for job in jobs])


def _on_this_machine(
    campaign: Campaign, guest: "Where | None", volume_bytes: int
) -> AbstractContextManager[Executor]:
    if guest is None:
        return nullcontext(Threads(campaign.search.workers, campaign.batches_at_once))
    from crashline.vm.api import check_domain, workers_of
    from crashline.vm.executor import InGuest

    check_domain(campaign.search.domain)
    return InGuest(guest, volume_bytes, workers_of(campaign.search))


def _work_digest(campaign: Campaign, batches: Sequence[Batch], placement: Placement) -> str:
    texts = ([(workload.name, str(workload)) for workload in batch] for batch in batches)
    settings = replace(campaign, search=replace(campaign.search, jobs=None))
    return digest(*texts, settings, campaign.build, placement.guest and placement.guest.nvdimm)


@contextmanager
def _saving_progress(executor: Executor, work: str, placement: Placement) -> Iterator[Executor]:
    ours = digest(work, placement.shard, Path(_engine.__file__))
    resumable = Resumable(executor, ours, resume=placement.resume)
    yield resumable
    resumable.discard()


def _explained(
    campaign: Campaign, batches: Sequence[Batch], checked: Sequence[Checked], executor: Executor
) -> list[Failure]:
    failing, ranked = [], []
    for batch, done in zip(batches, checked, strict=True):
        for index, call in sorted(done.failing.items()):
            failing.append((batch[index], call))
            # Most workloads show the same torn sector, and that must hide no other failure.
            torn = Failure(keys=[TORN_SECTOR], rank=[_LAST_RANK, call], findings=[])
            ranked.append(torn if index in done.tearing else campaign.rank(batch[index], call))
    with progress("Shrinking the workloads that fail"):
        for index in worth_explaining(ranked):
            ranked[index].findings = campaign.explain(*failing[index], executor)
    if not (explained := [failure for failure in ranked if failure.findings]):
        raise CrashlineError(
            f"the workload '{failing[0][0].name}' failed in its batch but not by itself, so the "
            "file system's behaviour varies. Run it again with a longer --timeout."
        )
    return explained


def _merged(
    campaign: Campaign, batches: Sequence[Batch], checked: Sequence[Checked], guest: Guest | None
) -> Result:
    conditions = campaign.conditions
    if guest:
        conditions.recorded_on = conditions.checked_on = guest.nvdimm.label
    bounded = [
        batch[n].name for batch, done in zip(batches, checked, strict=True) for n in done.bounded
    ]
    tearing = sum(len(done.tearing) for done in checked)
    own = Result(
        campaign.subject,
        exhaustive=not bounded,
        evidence=Evidence(),
        counts=Counts(
            workloads=sum(map(len, batches)),
            failing_workloads=sum(len(done.failing) for done in checked),
            crash_points=0,
            states_checked=0,
            states_covered=0,
        ),
        conditions=conditions,
        coverage={"workloads that fail only with a torn sector": tearing} if tearing else {},
        bounded_workloads=bounded,
    )
    whole = merge([own, *(replace(done.result, failures=[]) for done in checked)])
    whole.counts.states_total = None
    return whole


def run_campaign(
    campaign: Campaign,
    workloads: Sequence[Workload],
    placement: Placement,
    guest: "Where | None" = None,
) -> Result:
    """`guest` is a running guest, to be used in place of booting one."""
    all_batches, planned = campaign.plan(workloads)
    work = _work_digest(campaign, all_batches, placement)
    batches = share_of(all_batches, placement.shard)
    volume_bytes = max(workload.volume_bytes for batch in all_batches for workload in batch)
    with _on_this_machine(campaign, guest or placement.guest, volume_bytes) as here:
        spread = _OnCluster(campaign, placement, volume_bytes) if placement.scheduler else here
        with _saving_progress(spread, work, placement) as executor:
            title = f"Crashing {counted(sum(map(len, batches)), 'workload')}"
            checked = run_all(executor, [partial(campaign.check, b) for b in batches], title)
            result = _merged(campaign, batches, checked, placement.guest)
            if any(done.failing for done in checked):
                result.failures = _explained(campaign, batches, checked, here)
            if campaign.search.accepted:
                result.failures += [each for done in checked for each in done.result.failures]
    if not placement.shard or placement.shard[0] == 1:
        result = merge([result, planned])
    result.share = placement.shard and Share(*placement.shard, work)
    return result
