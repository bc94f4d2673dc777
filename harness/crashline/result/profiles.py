"""A profile as it stands in the JSON report, and what the terminal and the page derive from it."""

from typing import NamedTuple

from pydantic import BaseModel, NonNegativeInt

BUCKETS = 25
"""A histogram's bucket N counts the calls under 2^N microseconds that no earlier bucket has."""


class Usage(BaseModel):
    """The counts and times of one system call or one class. A time that the log lacks is None."""

    name: str
    part_of: str | None = None
    calls: NonNegativeInt = 0
    errors: NonNegativeInt = 0
    unreturned: NonNegativeInt = 0
    seconds: float | None = None
    awake_seconds: float | None = None
    histogram: list[NonNegativeInt] | None = None


class Profile(BaseModel):
    name: str
    command: list[str] | None = None
    sleep_threshold: float
    total: Usage
    classes: list[Usage]
    calls: list[Usage]


class Change(NamedTuple):
    name: str
    part_of: str | None
    before: int
    after: int

    @property
    def fate(self) -> str:
        if not self.before or not self.after:
            return "vanished" if self.before else "new"
        return "fewer" if self.after * 2 <= self.before else "remains"


def changes(first: Profile, second: Profile) -> list[Change]:
    """One row for each call, starting with the one whose count fell most."""
    before, after = ({use.name: use.calls for use in each.calls} for each in (first, second))
    classes = {use.name: use.part_of for use in (*first.calls, *second.calls) if use.calls}
    rows = [Change(n, part, before.get(n, 0), after.get(n, 0)) for n, part in classes.items()]
    return sorted(rows, key=lambda row: (row.after - row.before, -row.before, row.name))


def share(part: float | None, whole: float | None) -> float:
    return part / whole if part and whole else 0


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} us"
    return f"{seconds * 1e3:.1f} ms" if seconds < 1 else f"{seconds:,.2f} s"


def bucket_label(number: int) -> str:
    if number >= BUCKETS - 1:
        return f"{duration(2 ** (BUCKETS - 2) / 1e6)} or more"
    return f"under {duration(2**number / 1e6)}"


def bucket_span(profile: Profile) -> range:
    """From the first bucket that holds a call to the last."""
    used = [n for n, count in enumerate((profile.total.histogram or [])[:BUCKETS]) if count]
    return range(used[0], used[-1] + 1) if used else range(0)
