"""Adds up logs into a profile."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from crashline.profiling.classes import CLASSES, OS_RELATED, can_sleep, class_of
from crashline.profiling.strace_log import SummaryRow, Syscall, read_log
from crashline.result.profiles import BUCKETS, Profile, Usage
from crashline.util.errors import CrashlineError

_OS = "OS-related"


@dataclass
class _Count:
    calls: int = 0
    errors: int = 0
    unreturned: int = 0
    seconds: float = 0
    awake_seconds: float = 0
    histogram: list[int] = field(default_factory=lambda: [0] * BUCKETS)


class _Tally:
    def __init__(self, sleep_threshold: float) -> None:
        self._threshold = sleep_threshold
        self.counts: dict[str, _Count] = defaultdict(_Count)
        self.untimed = self.summarised = False

    def add(self, call: Syscall) -> None:
        """As for `strace -c`, a call counts when it returns."""
        count = self.counts[call.name]
        if not call.returned:
            count.unreturned += 1
            return
        count.calls += 1
        count.errors += call.failed
        if call.seconds is None:
            self.untimed = True
            return
        slept = call.seconds > self._threshold and can_sleep(call.name, call.arguments)
        count.seconds += call.seconds
        count.awake_seconds += self._threshold if slept else call.seconds
        count.histogram[min((round(call.seconds * 1e9) // 1000).bit_length(), BUCKETS - 1)] += 1

    def add_row(self, row: SummaryRow) -> None:
        count = self.counts[row.name]
        count.calls += row.calls
        count.errors += row.errors
        count.seconds += row.seconds or 0
        self.untimed |= row.seconds is None
        self.summarised = True

    def usage(self, name: str, part_of: str | None, calls: Iterable[str]) -> Usage:
        counts = [self.counts[call] for call in calls]
        usage = Usage(
            name=name,
            part_of=part_of,
            calls=sum(count.calls for count in counts),
            errors=sum(count.errors for count in counts),
            unreturned=sum(count.unreturned for count in counts),
        )
        if not self.untimed:
            usage.seconds = round(sum(count.seconds for count in counts), 9)
        if not (self.untimed or self.summarised):
            usage.awake_seconds = round(sum(count.awake_seconds for count in counts), 9)
            usage.histogram = [sum(count.histogram[n] for count in counts) for n in range(BUCKETS)]
        return usage

    def of_classes(self, name: str, classes: Sequence[str]) -> Usage:
        members = [call for call in self.counts if class_of(call) in classes]
        return self.usage(name, _OS if name in OS_RELATED else None, members)


def profile_of(
    name: str,
    logs: Sequence[Path],
    sleep_threshold: float,
    warnings: list[str],
    listener: Callable[[Syscall], None] | None = None,
) -> Profile:
    tally = _Tally(sleep_threshold)
    for log in logs:
        has_calls = False
        for item in read_log(log, warnings):
            if isinstance(item, Syscall):
                has_calls = True
                tally.add(item)
                if listener:
                    listener(item)
            elif not has_calls:  # -C writes both
                tally.add_row(item)
    total = tally.of_classes("total", CLASSES)
    if not total.calls:
        raise CrashlineError(f"{logs[0]} has no system call in it. Name a log that strace wrote.")
    if tally.summarised:
        warnings.append(
            f"{name} is a summary, so it has no histograms and sleep cannot be told apart. Its "
            "times are CPU time in the kernel, unless strace had -w."
        )
    elif tally.untimed:
        warnings.append(f"{name} lacks the times of calls. Give strace -T to have them.")
    calls = [tally.usage(call, class_of(call), [call]) for call in tally.counts]
    return Profile(
        name=name,
        sleep_threshold=sleep_threshold,
        total=total,
        classes=[tally.of_classes(_OS, OS_RELATED), *(tally.of_classes(c, [c]) for c in CLASSES)],
        calls=sorted(calls, key=lambda usage: (-usage.calls, usage.name)),
    )
