"""Who makes which call of a workload."""

from dataclasses import dataclass, replace
from functools import cached_property

from crashline.fs.campaign.driver import encode, seeded
from crashline.fs.posix.workload import Call, Workload
from crashline.util.errors import CrashlineError

OBSERVER = 0
"""Makes the set-up calls, stays mounted, and inspects the volume when the others have ended."""

CALLS_MAX = 12
_PRIVATE_VERBS = ("open", "su")


def with_processes(workload: Workload) -> Workload:
    """If it names no process, two of them race to make the same calls."""
    calls = workload.calls
    first = next((n for n, call in enumerate(calls) if not call.setup), len(calls))
    if any(call.setup for call in calls[first:]):
        raise CrashlineError(
            f"{workload.name} has a `setup` call after another call, but processes start only when "
            "the set-up is done. Move it up."
        )
    if not any(call.process for call in calls):
        # What a process opens, and who it is, is its own.
        first = next((n for n, c in enumerate(calls[:first]) if c.verb in _PRIVATE_VERBS), first)
        raced = [replace(c, setup=False, process=p) for p in (1, 2) for c in calls[first:]]
        workload = replace(workload, calls=(*calls[:first], *raced))
    made = [call.process for call in workload.calls[first:]]
    if not all(made):
        raise CrashlineError(
            f"{workload.name} names no process for `{calls[first + made.index(0)]}`. "
            "Put `1:`, `2:`, `3:` or `setup` before it."
        )
    if max(map(made.count, made)) > CALLS_MAX:
        raise CrashlineError(
            f"{workload.name} gives a process more than {CALLS_MAX} calls, which is the limit for "
            "--crash process. Make the early ones `setup` calls."
        )
    return workload


@dataclass(frozen=True)
class Cast:
    workload: Workload

    @cached_property
    def parts(self) -> dict[int, list[tuple[Call, int]]]:
        """Each process's calls, with the seeds of what they write."""
        numbers = sorted({OBSERVER, *(call.process for call in self.workload.calls)})
        pairs = list(seeded(self.workload.calls))
        return {p: [pair for pair in pairs if pair[0].process == p] for p in numbers}

    @property
    def processes(self) -> list[int]:
        return list(self.parts)[1:]

    @property
    def victims(self) -> list[int]:
        """One of each set of processes that make the same calls."""
        by_calls = {
            tuple(replace(call, process=0) for call, _ in self.parts[p]): p
            for p in reversed(self.processes)
        }
        return sorted(by_calls.values())

    @property
    def plan(self) -> bytes:
        return b"".join(encode(*pair) for part in self.parts.values() for pair in part)

    def start(self, process: int, first_of_plan: int = 0) -> list[str]:
        """Leaves it before its first call; the observer, after its last."""
        first = first_of_plan + sum(len(part) for p, part in self.parts.items() if p < process)
        count, acts = len(self.parts[process]), process != OBSERVER
        return [f"start {process} {first} {count} {acts:d}", f"run {process} {0 if acts else -1}"]
