"""What is wrong with one run of a schedule, if anything."""

from collections.abc import Sequence
from dataclasses import dataclass

from crashline.fs.posix.reference import describe_result
from crashline.fs.posix.trees import Tree, difference, parse_output, space_objection
from crashline.fs.process.histories import Event, HistoryChecker, Possibilities
from crashline.fs.process.process_plan import OBSERVER, ProcessPlan
from crashline.fs.process.step_scheduler import LogEntry
from crashline.util.processes import describe_status

_TREES_SHOWN_MAX = 3


@dataclass(frozen=True)
class Violation:
    kind: str
    summary: str
    diff: str | None = None
    process: int | None = None
    """The process whose last step the finding shows."""


def name_of(process: int) -> str:
    return "the observer" if process == OBSERVER else f"process {process}"


def history_of(log: Sequence[LogEntry]) -> list[Event]:
    results = {entry.numbers[:2]: entry.numbers[2] for entry in log if entry.kind == "return"}
    return [
        Event(
            entry.numbers[0],
            entry.numbers[1],
            entry.kind == "return",
            results.get(entry.numbers[:2]),
        )
        for entry in log
        if entry.kind in ("call", "return")
    ]


def most_in_root(plan: ProcessPlan) -> int:
    """A bound on the names in the root directory: each call adds at most one."""
    return sum(call.verb not in ("stat", "read", "append") for call in plan.workload.calls)


def differences(tree: Tree, now: Possibilities) -> str:
    texts = {
        difference(tree, candidate.state, "one that is allowed") for candidate in now.candidates
    }
    return "\n".join(sorted(texts, key=lambda text: (len(text), text))[:_TREES_SHOWN_MAX])


def rival_helpers(log: Sequence[LogEntry]) -> Violation | None:
    """Two living processes that work on one call at once, which MutualExclusion forbids."""
    helping: dict[int, int] = {}
    all_alive = True
    for entry in log:
        all_alive &= entry.kind not in ("killed", "died", "hung")
        if entry.action.endswith("_Claim"):
            process, record = entry.numbers[:2]
            if all_alive:
                summary = f"Process {process} takes over the call of one that is alive."
                return Violation("lock-stolen", summary, process=process)
            if rivals := [other for other in helping if helping[other] == record]:
                summary = f"Processes {rivals[0]} and {process} both take over one call."
                return Violation("lock-stolen", summary, process=process)
            helping[process] = record
        elif entry.action == "Help_Done" or entry.kind == "killed":
            helping.pop(entry.numbers[0], None)
    return None


def process_failure(log: Sequence[LogEntry]) -> Violation | None:
    """A process that died, hung, complained or misused a lock, whatever its calls were."""
    for entry in log:
        if entry.kind == "complaint":
            return Violation("check-failed", entry.text.decode(errors="backslashreplace"))
        if entry.kind not in ("lock-lost", "not-woken", "woke-too-few", "stuck", "hung", "died"):
            continue
        kind, text = {
            "lock-lost": ("lock-stolen", "is alive, but another process has taken a lock from it"),
            "not-woken": ("lost-wake-up", "sleeps, though the call that it waits for has ended"),
            "woke-too-few": ("lost-wake-up", "wakes only some of those who sleep on its call"),
            "stuck": ("deadlock", "waits for a lock that nobody will release"),
            "hung": ("call-hung", "does not reach its next step within --timeout"),
            "died": ("call-died", describe_status(entry.numbers[-1])),
        }[entry.kind]
        process = entry.numbers[0]
        return Violation(kind, f"{name_of(process).capitalize()} {text}.", process=process)
    return None


def violation(
    log: Sequence[LogEntry], plan: ProcessPlan, checker: HistoryChecker
) -> Violation | None:
    if found := rival_helpers(log) or process_failure(log):
        return found
    history = history_of(log)
    stages = checker.follow(history)
    if not stages[-1].candidates:
        event = history[len(stages) - 2]
        allowed = " or ".join(
            map(describe_result, checker.results_allowed(stages[-2], event.process))
        )
        return Violation(
            "wrong-result",
            f"`{checker.call_of(event)}` returns {describe_result(event.result or 0)}, which no "
            f"order of the calls explains. It could return {allowed}.",
        )
    (output,) = (entry.text for entry in log if entry.kind == "tree")
    seen = parse_output(output)
    if not checker.consistent_with(stages[-1], seen.tree).candidates:
        summary = "No order of the calls explains the tree that is left."
        return Violation("wrong-tree", summary, differences(seen.tree, stages[-1]))
    leak = space_objection(seen, plan.workload.volume_bytes, most_in_root(plan))
    return Violation("check-failed", leak) if leak else None
