"""Which process makes which call of a workload."""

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
    """Checks a workload for `--crash process`. If it names no process, processes 1 and 2 race to
    make the same calls."""
    calls = workload.calls
    first = next((n for n, call in enumerate(calls) if not call.setup), len(calls))
    if any(call.setup for call in calls[first:]):
        raise CrashlineError(
            f"{workload.name} has a `setup` call after another call, but processes start only when "
            "the set-up is done. Move it up."
        )
    if not any(call.process for call in calls):
        # Descriptors and the user id are private to a process, so these calls cannot be set-up.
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
class ProcessPlan:
    workload: Workload

    @cached_property
    def calls_of(self) -> dict[int, list[tuple[Call, int]]]:
        """Each process's calls, with the seeds of what they write."""
        numbers = sorted({OBSERVER, *(call.process for call in self.workload.calls)})
        pairs = list(seeded(self.workload.calls))
        return {p: [pair for pair in pairs if pair[0].process == p] for p in numbers}

    @property
    def processes(self) -> list[int]:
        return list(self.calls_of)[1:]

    @property
    def victims(self) -> list[int]:
        """The processes to stop or kill. Of those that make the same calls, one is enough."""
        by_calls = {
            tuple(replace(call, process=0) for call, _ in self.calls_of[p]): p
            for p in reversed(self.processes)
        }
        return sorted(by_calls.values())

    @property
    def encoded(self) -> bytes:
        return b"".join(encode(*pair) for part in self.calls_of.values() for pair in part)

    def start(self, process: int, first_call: int = 0) -> list[str]:
        """Commands that start the process and pause it before its first call, for a schedule to
        move it. The observer runs to the end of its calls, which are the set-up."""
        first = first_call + sum(len(part) for p, part in self.calls_of.items() if p < process)
        start = f"start {process} {first} {len(self.calls_of[process])}"
        if process == OBSERVER:
            return [f"{start} 0", f"run {process} -1"]
        return [f"{start} 1", f"run {process} 0"]
