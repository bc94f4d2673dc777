"""Profiles on the terminal."""

import math
from collections.abc import Sequence

from crashline.profiling.classes import UNCLASSIFIED
from crashline.result.profiles import (
    Profile,
    Usage,
    bucket_label,
    bucket_span,
    changes,
    duration,
    share,
)
from crashline.util.terminal import counted, say

_SHADES = " .:-=+*#"


def _histogram(usage: Usage, span: range) -> str:
    counts = (usage.histogram or [])[span.start : span.stop]
    if not any(counts):
        return ""
    marks = (_SHADES[math.ceil(count / max(counts) * (len(_SHADES) - 1))] for count in counts)
    return f"  |{''.join(marks)}|"


def _row(label: str, usage: Usage, profile: Profile) -> str:
    total = profile.total
    text = f"{label:<34}{usage.calls:>10,}{share(usage.calls, total.calls):>7.1%}"
    for part, whole in ((usage.seconds, total.seconds), (usage.awake_seconds, total.awake_seconds)):
        text += "" if part is None else f"{duration(part):>10}{share(part, whole):>7.1%}"
    return text + _histogram(usage, bucket_span(profile))


def _heading(label: str, total: Usage) -> None:
    columns = {"calls": total.calls, "time": total.seconds, "without sleep": total.awake_seconds}
    names = "".join(f"{name:>17}" for name, value in columns.items() if value is not None)
    latency = "  latency" if total.histogram else ""
    say(f"{label:<34}{names}{latency}", style="bold")


def print_profile(profile: Profile, top: int) -> None:
    say(f"{profile.name}: {counted(profile.total.calls, 'system call')}", style="bold")
    _heading("Class", profile.total)
    for usage in profile.classes:
        say(_row(f"  {usage.name}" if usage.part_of else usage.name, usage, profile))
    say()
    _heading("Call", profile.total)
    frequent = [usage for usage in profile.calls if usage.calls]
    slowest = sorted(frequent, key=lambda usage: -(usage.seconds or 0))[: top // 3]
    shown = [u for n, u in enumerate(frequent) if n < top or (u.seconds and u in slowest)]
    for usage in shown:
        say(_row(f"{usage.name:<17} {usage.part_of}", usage, profile))
    if len(shown) < len(frequent):
        say(f"and {len(frequent) - len(shown)} more, which --top shows", style="dim")
    if span := bucket_span(profile):
        ends = f"{bucket_label(span[0])} to {bucket_label(span[-1])}"
        say(f"Latency doubles with each column, from {ends}.", style="dim")
    if others := [usage.name for usage in profile.calls if usage.part_of == UNCLASSIFIED]:
        say(f"Unclassified: {', '.join(others)}", style="yellow")
    say()


def _print_comparison(first: Profile, second: Profile) -> None:
    width = max(10, len(first.name), len(second.name)) + 2
    say(f"{'Call':<34}{first.name:>{width}}{second.name:>{width}}", style="bold")
    rows = changes(first, second)
    for row in rows:
        if row.before != row.after:
            label = f"{row.name:<17} {row.part_of}"
            say(f"{label:<34}{row.before:>{width},}{row.after:>{width},}  {row.fate}")
    say(f"{'total':<34}{first.total.calls:>{width},}{second.total.calls:>{width},}", style="bold")
    if same := [f"{row.name} ({row.after:,})" for row in rows if row.before == row.after]:
        say(f"Unchanged: {', '.join(same)}")


def print_profiles(profiles: Sequence[Profile], top: int) -> None:
    for profile in profiles:
        print_profile(profile, top)
    if len(profiles) == 2:
        _print_comparison(*profiles)
