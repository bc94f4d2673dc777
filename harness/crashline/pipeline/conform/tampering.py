"""Changes single events of a run, to show that the mapping can reject a trace."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from crashline.pipeline.conform.rejections import event_place
from crashline.pipeline.conform.runs import RecordedRun
from crashline.tlc.validating import EventTrace
from crashline.trace.events import Event

_SITES_MAX = 64
_FOLLOWING_EVENTS = 100


@dataclass(frozen=True)
class Tampering:
    site: str
    """The kind and the source line of the event."""
    trace: EventTrace
    is_followed: bool
    """Whether its thread has a further event. If not, dropping it may only end the run sooner."""


def _altered(event: Event) -> Iterator[Event]:
    if event.kind == "store":
        yield replace(event, data=bytes([event.data[0] ^ 1, *event.data[1:]]))
    elif event.kind == "change" or (event.kind == "sync" and event.name != "msync"):
        yield replace(event, file=f"{event.file}~")
    elif event.kind in ("flush", "sync"):
        yield replace(event, offset=event.offset + event.size)
    elif event.args:
        yield replace(event, args=(event.args[0] ^ 1, *event.args[1:]))


def _sites(runs: Sequence[RecordedRun]) -> list[tuple[int, int]]:
    """The run and the position of the first event of each kind at each call stack."""
    first: dict[object, tuple[int, int]] = {}
    for number, run in enumerate(runs):
        in_run = {(it.kind, it.stack): at for at, it in reversed(list(enumerate(run.events)))}
        for (kind, stack), at in sorted(in_run.items(), key=lambda each: each[1]):
            first.setdefault((kind, *run.trace.stack(stack)), (number, at))
    sites = list(first.values())
    return sites[:: -(-len(sites) // _SITES_MAX)]


def tamperings(runs: Sequence[RecordedRun]) -> Iterator[Tampering]:
    """Each branches off from its run, with an event dropped, swapped with the next or altered."""
    for number, at in _sites(runs):
        run = runs[number]
        event, *following = window = run.events[at : at + 1 + _FOLLOWING_EVENTS]
        own, *rest = run.in_tla(window)
        endings = [[altered, *rest] for altered in run.in_tla(list(_altered(event)))]
        if following:
            endings += [rest, [rest[0], own, *rest[1:]]]
        is_followed = any(each.thread == event.thread for each in following)
        site = f"the {event.kind} at {event_place(run, event)}"
        for ending in endings:
            yield Tampering(site, EventTrace(ending, parent=number, after=at), is_followed)
