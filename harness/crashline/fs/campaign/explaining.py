"""From a workload that fails to the smallest one that does, and its findings."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from crashline.execute.executor import Executor, run_one
from crashline.fs.campaign.loop import Checked
from crashline.fs.posix.workload import Call, Workload
from crashline.replaying.keeping import keep, set_repro
from crashline.result.report import Finding
from crashline.result.variants import variants_of
from crashline.util.scratch import scratch_folder

_ROUNDS_MAX = 40
_WIDEST_CUTS = 4


def ending_at(workload: Workload, number: int) -> Workload:
    """Up to that call, which is the only one to be crashed."""
    calls = workload.calls[: number + 1]
    return replace(workload, calls=tuple(replace(c, setup=n < number) for n, c in enumerate(calls)))


def _cuts(calls: tuple[Call, ...], width: int) -> list[tuple[Call, ...]]:
    """The calls without one stretch of that width. The last always stays."""
    *before, last = calls
    return [(*before[:at], *before[at + width :], last) for at in range(0, len(before), width)]


def minimise(workload: Workload, failing: Callable[[Sequence[Workload]], list[int]]) -> Workload:
    """Leaves calls out until each is needed. `failing` gives the indexes of failing candidates."""
    width = len(workload.calls)
    for _ in range(_ROUNDS_MAX):
        *before, last = workload.calls
        # Wide cuts first: a round costs the length of the workload for each cut that it tries.
        width = max(1, min(width, len(before) // _WIDEST_CUTS))
        candidates = [replace(workload, calls=calls) for calls in _cuts(workload.calls, width)]
        places = failing(candidates) if candidates else []
        if not places and width == 1:
            break
        if not places:
            width //= 2
            continue
        # Cuts that work one by one mostly work together.
        together = [
            replace(
                workload, calls=(*(c for n, c in enumerate(before) if n // width not in cut), last)
            )
            for cut in (places[: len(places) >> n] for n in range(len(places).bit_length() - 1))
        ]
        works = failing(together) if together else []
        workload = together[works[0]] if works else candidates[places[0]]
    return workload


def keep_trace(trace: bytes, findings: Sequence[Finding]) -> None:
    with scratch_folder(len(trace)) as folder:
        (folder / "trace").write_bytes(trace)
        set_repro(findings, keep(folder / "trace", findings[0]))


def explain(
    workload: Workload,
    number: int,
    check: Callable[..., Checked],
    executor: Executor,
    *,
    tearing_counts: bool = False,
) -> list[Finding]:
    """`number` is the call that fails.

    Unless `tearing_counts`, a smaller workload that fails only with a torn sector does not.
    """

    def failing(batch: Sequence[Workload]) -> list[int]:
        checked = run_one(executor, partial(check, batch))
        return sorted(checked.failing.keys() - (() if tearing_counts else checked.tearing))

    workload = minimise(ending_at(workload, number), failing)
    return findings_of(run_one(executor, partial(check, [workload], explains=True)), workload)


def findings_of(checked: Checked, workload: Workload) -> list[Finding]:
    """Of one workload that was checked to be explained. Its trace is kept in the current folder."""
    findings = checked.result.findings
    if crashes := [finding for finding in findings if finding.steps]:
        keep_trace(checked.trace, crashes)
    for finding in variants_of(findings):
        finding.workload = str(workload)
    return findings
