"""Pulls a guest's plug in the middle of a workload, and checks the volume after a new boot."""

import hashlib
import os
import random
import struct
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

from crashline.fs.campaign.driver import Driver, encode, seeded
from crashline.fs.posix.reference import State, describe_result, step
from crashline.fs.posix.trees import difference, is_allowed, parse_output, space_objection
from crashline.fs.posix.workload import Call
from crashline.fs.simurgh import plug_guest
from crashline.fs.simurgh.plug_guest import Recovery
from crashline.result.report import Finding, Subject
from crashline.result.result import Conditions, Counts, Result, failures_of
from crashline.sandbox import copying
from crashline.settings import Guest
from crashline.util.errors import CrashlineError
from crashline.util.scratch import atomic_output
from crashline.util.terminal import counted, note
from crashline.vm.machine import Machine, booted
from crashline.vm.nvdimm import plan_layout

PULLS_MAX = 1000
VOLUME_BYTES = 4 << 20
_PLAN_CALLS = 2000
_PATIENCE_SECONDS = 60
_FOLDERS = ("", "A/", "B/", "A/C/")
_NAMES = [f"{folder}f{number}" for folder in _FOLDERS for number in range(6)]
_DIRECTORIES = ["A", "B", "A/C", "A/D", "B/D"]


def _any_call(chance: random.Random) -> Call:
    files, folders = tuple(chance.sample(_NAMES, 2)), tuple(chance.sample(_DIRECTORIES, 2))
    offset, length = chance.randrange(9000), chance.randrange(1, 6000)
    calls = {
        Call("create", files[:1]): 6,
        Call("unlink", files[:1]): 3,
        Call("rename", files): 4,
        Call("link", files): 2,
        Call("mkdir", folders[:1]): 2,
        Call("rmdir", folders[:1]): 1,
        Call("rename", folders): 1,
        Call("append", files[:1], (length,)): 2,
        Call("write", files[:1], (offset, length)): 2,
        Call("truncate", files[:1], (offset,)): 2,
    }
    return chance.choices(list(calls), list(calls.values()))[0]


def make_plan(chance: random.Random) -> list[tuple[Call, int]]:
    """Calls that all succeed the first time round, each with the seed of what it writes."""
    calls: list[Call] = []
    state = State()
    while len(calls) < _PLAN_CALLS:
        call = _any_call(chance)
        result, after = step(state, call)
        # A tree that sank into a name that no call has would only grow.
        if result >= 0 and all(path.count("/") <= 3 for path, _ in after.walk()):
            calls.append(call)
            state = after
    return list(seeded(calls))


@dataclass(frozen=True)
class Cut:
    plan: Sequence[tuple[Call, int]]
    results: Sequence[int]
    """Of the calls that had returned."""

    @property
    def in_flight(self) -> tuple[Call, int]:
        return self.plan[len(self.results) % len(self.plan)]


class _TimeToPullError(Exception):
    pass


def work_and_pull(machine: Machine, chance: random.Random) -> Cut:
    plan = make_plan(chance)
    wanted = chance.randrange(_PLAN_CALLS // 10, _PLAN_CALLS // 2)
    call_log, start = machine.hardware.backing[-1], machine.layout.namespaces[-1].data_offset
    os.pwrite(call_log, bytes(4), start)
    deadline = time.monotonic() + _PATIENCE_SECONDS * machine.slowdown

    def acknowledged() -> int:
        return int.from_bytes(os.pread(call_log, 4, start), "little")

    def watch() -> None:
        if acknowledged() >= wanted:
            raise _TimeToPullError
        if time.monotonic() > deadline:
            raise gave_up("hangs")

    def gave_up(how: str) -> CrashlineError:
        return CrashlineError(
            f"before the plug was pulled, and after {counted(acknowledged(), 'call')}, the "
            f"workload {how.rstrip('.')}. Run `crashline fs test`, which tests without a guest."
        )

    with machine.shared_file() as shared, suppress(_TimeToPullError):
        shared.on_host.write_bytes(b"".join(encode(*pair) for pair in plan))
        commands = [Driver().command(action, VOLUME_BYTES) for action in ("prepare", "plug")]
        raise gave_up(
            machine.call(plug_guest.work, shared.in_guest, VOLUME_BYTES, *commands, on_tick=watch)
        )
    machine.pull_plug()
    count = acknowledged()
    return Cut(plan, struct.unpack(f"<{count}i", os.pread(call_log, 4 * count, start + 4)))


def recover(machine: Machine, copy: Path) -> Recovery:
    inspect = Driver().command("inspect", VOLUME_BYTES)
    return machine.call(plug_guest.recover, inspect, copy, _PATIENCE_SECONDS * machine.slowdown)


def _finding(kind: str, summary: str, **details: str) -> Finding:
    mark = hashlib.sha256(f"pull-plug {kind}".encode()).hexdigest()[:16]
    fields = {"id": mark, "fingerprint": mark, "kind": kind, "summary": summary, "sources": []}
    return Finding.model_validate(fields | details)


def judge(cut: Cut, recovery: Recovery) -> Finding | None:
    """Every call that had returned must be there, and the next one whole or not at all."""
    before, most_in_root = State(), 0
    for (call, seed), returned in zip(cycle(cut.plan), cut.results, strict=False):
        expected, before = step(before, call, seed, returned)
        most_in_root = max(most_in_root, len(before.nodes[0].children))
        if expected != returned:
            return _finding(
                "wrong-result",
                f"With no crash, `{call}` returns {describe_result(returned)} "
                f"where it should return {describe_result(expected)}.",
            )
    call, seed = cut.in_flight
    when = f"With the plug pulled after {counted(len(cut.results), 'call')}, in `{call}`"
    if recovery.failure:
        said = recovery.output.decode(errors="replace").strip()
        summary = f"{when}, the volume does not recover."
        return _finding("check-failed", summary, outcome=recovery.failure, output=said)
    after, recovered = step(before, call, seed)[1], parse_output(recovery.output)
    if not is_allowed(recovered.tree, before, after, call.verb):
        states = {f"before `{call}`": before, f"after `{call}`": after}
        diff = "\n".join(difference(recovered.tree, s, label) for label, s in states.items())
        summary = f"{when}, the tree is neither that before the call nor that after it."
        return _finding("not-durable", summary, diff=diff)
    if leak := space_objection(recovered, VOLUME_BYTES, most_in_root + 1):
        return _finding("check-failed", f"{when}, recovery leaks space.", output=leak)
    return None


def _keep(archive: Path) -> Path:
    kept = Path(f"crashline-{hashlib.sha256(archive.read_bytes()).hexdigest()[:8]}.pool")
    with atomic_output(kept) as partial:
        copying.unpack(archive, partial)
    return kept


def pull_plugs(guest: Guest, pulls: int, seed: int) -> Result:
    """Each pull has a new volume. The first finding ends the run."""
    if not 1 <= pulls <= PULLS_MAX:
        raise CrashlineError(f"--pulls {pulls} is out of range. Give 1 to {PULLS_MAX}.")
    chance = random.Random(seed)
    cuts: list[int] = []
    finding = None
    with booted(guest, plan_layout(guest, [VOLUME_BYTES], 1, has_call_log=True)) as machine:
        while len(cuts) < pulls and not finding:
            cut = work_and_pull(machine, chance)
            cuts.append(len(cut.results))
            note(
                f"Pulled the plug after {counted(cuts[-1], 'call')}, in `{cut.in_flight[0]}`; "
                "booting again..."
            )
            machine.power_on()
            with machine.shared_file() as copy:
                finding = judge(cut, recover(machine, copy.in_guest))
                if finding and copy.on_host.exists():
                    finding.repro = f"crashline fs fsck {_keep(copy.on_host)}"
    return Result(
        Subject.PULLED_PLUG,
        failures=failures_of([finding] if finding else []),
        exhaustive=False,
        counts=Counts(crash_points=len(cuts), states_checked=len(cuts)),
        conditions=Conditions(operations=sum(cuts), seed=seed, checked_on=guest.nvdimm.label),
    )
