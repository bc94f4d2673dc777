"""What is wrong with one run of a schedule, if anything."""

from collections.abc import Sequence
from dataclasses import dataclass

from crashline.fs.posix.reference import describe_result
from crashline.fs.posix.trees import Tree, difference, parse_output, space_objection
from crashline.fs.process.cast import OBSERVER, Cast
from crashline.fs.process.conductor import Line
from crashline.fs.process.histories import Event, Judge, Possibilities
from crashline.util.processes import describe_status

_TREES_SHOWN_MAX = 3


@dataclass(frozen=True)
class Objection:
    kind: str
    summary: str
    diff: str | None = None
    process: int | None = None
    """One whose last step is part of the story."""


def name_of(process: int) -> str:
    return "the observer" if process == OBSERVER else f"process {process}"


def history_of(log: Sequence[Line]) -> list[Event]:
    results = {line.numbers[:2]: line.numbers[2] for line in log if line.kind == "return"}
    return [
        Event(
            line.numbers[0], line.numbers[1], line.kind == "return", results.get(line.numbers[:2])
        )
        for line in log
        if line.kind in ("call", "return")
    ]


def most_in_root(cast: Cast) -> int:
    """Each call adds at most one name."""
    return sum(call.verb not in ("stat", "read", "append") for call in cast.workload.calls)


def differences(tree: Tree, now: Possibilities) -> str:
    texts = {difference(tree, world.state, "one that is allowed") for world in now.worlds}
    return "\n".join(sorted(texts, key=lambda text: (len(text), text))[:_TREES_SHOWN_MAX])


def rival_helpers(log: Sequence[Line]) -> Objection | None:
    """Two living processes that work on one call at once, which MutualExclusion forbids."""
    helping: dict[int, int] = {}
    all_alive = True
    for line in log:
        all_alive &= line.kind not in ("killed", "died", "hung")
        if line.action.endswith("_Claim"):
            process, record = line.numbers[:2]
            if all_alive:
                summary = f"Process {process} takes over the call of one that is alive."
                return Objection("lock-stolen", summary, process=process)
            if rivals := [other for other in helping if helping[other] == record]:
                summary = f"Processes {rivals[0]} and {process} both take over one call."
                return Objection("lock-stolen", summary, process=process)
            helping[process] = record
        elif line.action == "Help_Done" or line.kind == "killed":
            helping.pop(line.numbers[0], None)
    return None


def mishap(log: Sequence[Line]) -> Objection | None:
    """What is wrong whatever the calls were."""
    for line in log:
        if line.kind == "complaint":
            return Objection("check-failed", line.text.decode(errors="backslashreplace"))
        if line.kind not in ("robbed", "forsaken", "silent", "stuck", "hung", "died"):
            continue
        kind, text = {
            "robbed": ("lock-stolen", "is alive, but another process has taken a lock from it"),
            "forsaken": ("lost-wake-up", "sleeps, though the call that it waits for has ended"),
            "silent": ("lost-wake-up", "wakes only some of those who sleep on its call"),
            "stuck": ("deadlock", "waits for a lock that nobody will release"),
            "hung": ("call-hung", "does not reach its next step within --timeout"),
            "died": ("call-died", describe_status(line.numbers[-1])),
        }[line.kind]
        process = line.numbers[0]
        return Objection(kind, f"{name_of(process).capitalize()} {text}.", process=process)
    return None


def objection(log: Sequence[Line], cast: Cast, judge: Judge) -> Objection | None:
    if found := rival_helpers(log) or mishap(log):
        return found
    history = history_of(log)
    stages = judge.follow(history)
    if not stages[-1].worlds:
        event = history[len(stages) - 2]
        allowed = " or ".join(
            map(describe_result, judge.results_allowed(stages[-2], event.process))
        )
        return Objection(
            "wrong-result",
            f"`{judge.call_of(event)}` returns {describe_result(event.result or 0)}, which no "
            f"order of the calls explains. It could return {allowed}.",
        )
    (output,) = (line.text for line in log if line.kind == "tree")
    seen = parse_output(output)
    if not judge.showing(stages[-1], seen.tree).worlds:
        summary = "No order of the calls explains the tree that is left."
        return Objection("wrong-tree", summary, differences(seen.tree, stages[-1]))
    leak = space_objection(seen, cast.workload.volume_bytes, most_in_root(cast))
    return Objection("check-failed", leak) if leak else None
