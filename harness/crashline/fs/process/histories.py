"""Whether some sequential order explains what concurrent calls returned (C10, C13).

A call is a series of atomic parts: a lookup for each component of its paths, and then the call
proper, which the reference model makes. The checker keeps every candidate state that the calls and
returns so far allow, as tla/abstract/Refinement.tla does.
"""

import errno
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from crashline.fs.posix.reference import STAMP_SECONDS, State, step
from crashline.fs.posix.trees import Tree, is_allowed, tree_of
from crashline.fs.posix.workload import DESCRIPTORS_MAX, Call
from crashline.fs.process.process_plan import OBSERVER, ProcessPlan
from crashline.util.errors import CrashlineError

CANDIDATES_MAX = 5000

_ROOT, _MISSING = 0, -1
_BLOCK_BYTES = 4096
_LINKS_FOLLOWED_MAX = 40
_SPARE_DESCRIPTOR = DESCRIPTORS_MAX + 1
_ON_NAMES = ("create", "mkdir", "unlink", "rmdir", "rename", "link", "symlink")
_TEARING = ("write", "punch")


class Event(NamedTuple):
    """A call or its return. The call carries the result too, unless it never returns."""

    process: int
    number: int
    returns: bool
    result: int | None


@dataclass(frozen=True)
class _Done:
    result: int | None


_Progress = tuple[int, ...] | _Done
"""The answers to a call's lookups so far, or its result."""


class _NeedsLookupError(Exception):
    def __init__(self, answer: int) -> None:
        self.answer = answer


def _path_of(state: State, directory: int) -> str:
    for path, number in state.walk():
        if number == directory:
            return path
    raise OSError(errno.ENOENT, "")


class _Walker:
    """Resolves paths by the answers so far, and asks for the next one where they end."""

    def __init__(self, state: State, answers: tuple[int, ...]) -> None:
        self._state = state
        self._answers = iter(answers)

    def _look(self, directory: int, name: str) -> int:
        if (answer := next(self._answers, None)) is not None:
            return answer
        nodes = self._state.nodes
        if name != "..":
            raise _NeedsLookupError(nodes[directory].children.get(name, _MISSING))
        above = (n for n, node in nodes.items() if directory in node.children.values())
        raise _NeedsLookupError(next(above, _ROOT if directory == _ROOT else _MISSING))

    def resolve(self, names: list[str], *, follow: bool = True, start: int = _ROOT) -> int:
        here, pending, followed = start, names[::-1], 0
        while pending:
            name = pending.pop()
            if not self._state.nodes[here].is_dir:
                raise OSError(errno.ENOTDIR, "")
            found = here if name == "." else self._look(here, name)
            if found == _MISSING:
                raise OSError(errno.ENOENT, "")
            node = self._state.nodes[found]
            if not (stat.S_ISLNK(node.mode) and (pending or follow)):
                here = found
            elif (followed := followed + 1) > _LINKS_FOLLOWED_MAX:
                raise OSError(errno.ELOOP, "")
            else:
                pending += os.fsdecode(node.data).split("/")[::-1]
        return here


def _resolved(state: State, call: Call, answers: tuple[int, ...]) -> tuple[State, Call]:
    """The call proper: on a descriptor, or on the paths that its directories have by now."""
    walker = _Walker(state, answers)
    if call.verb in _ON_NAMES:
        # A symlink's target is only text, and is not resolved.
        kept = call.paths[:1] if call.verb == "symlink" else ()
        places: list[tuple[int, str]] = []
        for path in call.paths[len(kept) :]:
            *above, name = path.split("/")
            places.append((walker.resolve([*above, "."]), name))
            if call.verb == "link" and len(places) == 1:
                walker.resolve([name], follow=False, start=places[0][0])
        paths = [f"{_path_of(state, directory)}/{name}" for directory, name in places]
        return state, replace(call, paths=(*kept, *paths))
    if not call.paths:
        return state, call
    node = walker.resolve(call.paths[0].split("/"), follow=call.verb != "stat")
    number = call.descriptor or _SPARE_DESCRIPTOR
    opened = replace(state, descriptors={**state.descriptors, (call.process, number): node})
    return opened, replace(call, paths=(), descriptor=number)


def _cut_short(before: State, after: State, verb: str) -> Iterator[State]:
    """C3, C5 and C7. Between two steps the library changes at least a block's share of a call:
    the first blocks in order, and perhaps the last before them."""
    for number, old in before.nodes.items():
        new = after.nodes[number]
        if old == new or verb in (*_ON_NAMES, "chmod", "utimens"):
            continue
        size = len(old.data)
        versions = {old.data}
        if verb in _TEARING:
            blocks = [
                slice(at, min(at + _BLOCK_BYTES, size)) for at in range(0, size, _BLOCK_BYTES)
            ]
            changed = [block for block in blocks if old.data[block] != new.data[block]]
            for end in (0, *(block.stop for block in changed)):
                data = bytearray(new.data[:end] + old.data[end:])
                versions.add(bytes(data))
                for block in changed[-1:]:
                    data[block] = new.data[block]
                versions.add(bytes(data))
        for version in sorted(versions):
            node = replace(old, mode=new.mode, data=version)
            yield replace(before, nodes={**before.nodes, number: node})


def _is_mixture(tree: Tree, states: Sequence[State], torn: Sequence[range]) -> bool:
    """C3 for several overwrites of one place. Outside `torn` the tree is that of one state.
    Inside, each byte is that of some state whose file is as long."""
    trees = [tree_of(state) for state in states]

    def repaired(path: str, wanted: bytes) -> bytes:
        seen = tree[path].data
        others = {t[path].data for t in trees if path in t and len(t[path].data) == len(seen)}
        data = bytearray(seen)
        for span in torn if len(wanted) == len(seen) else ():
            for at in range(span.start, min(span.stop, len(seen))):
                if any(other[at] == seen[at] for other in others):
                    data[at] = wanted[at]
        return bytes(data)

    return any(
        is_allowed({p: replace(tree[p], data=repaired(p, one[p].data)) for p in tree}, state, state)
        for state, one in zip(states, trees, strict=True)
        if one.keys() == tree.keys()
    )


@dataclass(frozen=True, eq=False)
class Candidate:
    state: State
    progress: Mapping[int, _Progress] = field(default_factory=dict)
    """How far each process has got that is in a call, or died in one."""

    @cached_property
    def key(self) -> object:
        state = self.state
        nodes = tuple(
            (n.mode, n.user, n.group, n.mtime, n.data, frozenset(n.children.items()))
            for n in state.nodes.values()
        )
        return nodes, *(
            frozenset(m.items()) for m in (state.descriptors, state.users, self.progress)
        )

    def has_done(self, process: int) -> bool:
        return isinstance(self.progress[process], _Done)


@dataclass(frozen=True)
class Possibilities:
    """Every state that the volume may be in after some history."""

    candidates: Sequence[Candidate]
    calls: Mapping[int, Event]
    """The calls that have not returned, by process."""


class HistoryChecker:
    def __init__(self, plan: ProcessPlan, *, power_fails: bool = False) -> None:
        self._plan = plan
        self._power_fails = power_fails
        self._known: dict[tuple[Event, ...], Possibilities] = {}
        self.short_writes: dict[tuple[int, int], set[int]] = {}
        """Counts that a write returned on a full volume. One that dies may have done as much."""

    def call_of(self, event: Event) -> Call:
        return self._plan.calls_of[event.process][event.number][0]

    def _successors(
        self, state: State, event: Event, answers: tuple[int, ...]
    ) -> Iterator[tuple[State, _Progress]]:
        call, seed = self._plan.calls_of[event.process][event.number]
        if event.result in (-errno.EACCES, -errno.EPERM) and state.users.get(call.process):
            yield state, _Done(event.result)
        try:
            opened, proper = _resolved(state, call, answers)
        except _NeedsLookupError as need:
            yield state, (*answers, need.answer)
            return
        except OSError as error:
            yield state, _Done(-(error.errno or 0))
            return
        short = self.short_writes.get(event[:2], set()) if event.result is None else set()
        for returned in (event.result, *sorted(short)):
            result, after = step(opened, proper, seed, returned)
            held = {key: n for key, n in after.descriptors.items() if key[1] != _SPARE_DESCRIPTOR}
            after = state if result < 0 else replace(after, descriptors=held)
            yield after, _Done(result)
            if event.result is None or self._power_fails:
                yield from ((part, _Done(None)) for part in _cut_short(state, after, call.verb))

    def _closure(
        self, candidates: Sequence[Candidate], calls: Mapping[int, Event]
    ) -> list[Candidate]:
        found = {candidate.key: candidate for candidate in candidates}
        pending = list(found.values())
        while pending:
            candidate = pending.pop()
            for process, answers in candidate.progress.items():
                if isinstance(answers, _Done):
                    continue
                for state, progress in self._successors(candidate.state, calls[process], answers):
                    following = Candidate(state, {**candidate.progress, process: progress})
                    if found.setdefault(following.key, following) is following:
                        pending.append(following)
            if len(found) > CANDIDATES_MAX:
                raise CrashlineError(
                    f"the calls of {self._plan.workload.name} can take effect in more than "
                    f"{CANDIDATES_MAX:,} ways, which is the limit. Use fewer or smaller calls."
                )
        return list(found.values())

    def may_lose_bytes(self, now: Possibilities) -> bool:
        """C11: what a dead process was overwriting can be read, and still be lost."""
        dying = (event for event in now.calls.values() if event.result is None)
        return self._power_fails and any(self.call_of(event).verb in _TEARING for event in dying)

    def _following(self, now: Possibilities, event: Event) -> Possibilities:
        process, call = event.process, self.call_of(event)
        if not event.returns:
            calls = {**now.calls, process: event}
            begun = [Candidate(w.state, {**w.progress, process: ()}) for w in now.candidates]
            return Possibilities(self._closure(begun, calls), calls)
        if call.verb in ("write", "append") and 0 < (event.result or 0) < call.numbers[-1]:
            self.short_writes.setdefault(event[:2], set()).add(event.result or 0)
        any_result = call.verb == "read" and self.may_lose_bytes(now)
        fitting = [
            Candidate(
                candidate.state, {p: it for p, it in candidate.progress.items() if p != process}
            )
            for candidate in now.candidates
            if candidate.progress[process] == _Done(event.result)
            or (any_result and candidate.has_done(process))
        ]
        calls = {p: other for p, other in now.calls.items() if p != process}
        return Possibilities(
            list({candidate.key: candidate for candidate in fitting}.values()), calls
        )

    def follow(self, history: Sequence[Event]) -> list[Possibilities]:
        """The possibilities at the start and after each event. The list ends early if no candidate
        is left."""
        stages = [Possibilities([Candidate(State())], {})]
        # The set-up is the same in every history, and may be long.
        prefix: tuple[Event, ...] = ()
        for event in history:
            prefix = (event,) if event.process == OBSERVER else (*prefix, event)
            if prefix not in self._known:
                self._known[prefix] = self._following(stages[-1], event)
            stages.append(self._known[prefix])
            if not stages[-1].candidates:
                break
        return stages

    def results_allowed(self, now: Possibilities, process: int) -> list[int]:
        done = (candidate.progress[process] for candidate in now.candidates)
        return sorted({it.result for it in done if isinstance(it, _Done) and it.result is not None})

    def consistent_with(self, now: Possibilities, tree: Tree) -> Possibilities:
        """Only the candidates that have this tree."""
        return replace(
            now, candidates=[w for w in now.candidates if is_allowed(tree, w.state, w.state)]
        )

    def _restamped(self, tree: Tree, state: State) -> Tree:
        """The tree with old times replaced by the stamp. A call that finds the stamp in place
        leaves its flush to the call under way that stored it (C8)."""
        earlier = {c.numbers[0] for c in self._plan.workload.calls if c.verb == "utimens"}
        stamped = {path for path, n in state.walk() if state.nodes[n].mtime == STAMP_SECONDS}
        return {
            path: replace(entry, mtime=STAMP_SECONDS)
            if path in stamped and entry.mtime in earlier
            else entry
            for path, entry in tree.items()
        }

    def may_recover(self, now: Possibilities, tree: Tree) -> bool:
        """Whether a power failure may leave this tree. It may tear the calls under way."""
        if self.consistent_with(now, tree).candidates or any(
            is_allowed(tree, before.state, after.state, self.call_of(event).verb)
            for process, event in now.calls.items()
            for before in now.candidates
            if not before.has_done(process)
            for after in now.candidates
            if after.has_done(process)
        ):
            return True
        calls = list(map(self.call_of, now.calls.values()))
        if any(call.verb in _ON_NAMES for call in calls) and any(
            is_allowed(self._restamped(tree, w.state), w.state, w.state) for w in now.candidates
        ):
            return True
        torn = [range(c.numbers[0], sum(c.numbers)) for c in calls if c.verb in _TEARING]
        return len(torn) > 1 and _is_mixture(
            tree, [candidate.state for candidate in now.candidates], torn
        )
