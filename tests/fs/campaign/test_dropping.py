"""Each flush and each fence of the library's source is dropped in turn.

Each has a witness that fails without it and passes with it, or an instruction that subsumes it.
"""

import re
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from crashline.fs import faults
from crashline.fs.campaign.batch import check
from crashline.fs.campaign.driver import Driver
from crashline.fs.campaign.loop import replay_under
from crashline.fs.library import installed
from crashline.fs.posix.workload import parse
from crashline.fs.process import power
from crashline.fs.process.exploring import run_config
from crashline.fs.process.histories import HistoryChecker
from crashline.fs.process.process_plan import ProcessPlan
from crashline.fs.process.schedules import Disturbance, Schedule, actions_of, helper_schedules
from crashline.fs.process.step_scheduler import running_scheduler
from crashline.recording.recorder import record
from crashline.replaying.output_rule import OutputRule
from crashline.settings import Oracle, Scope, Search, Target
from crashline.trace.reading import Trace
from crashline.trace.symbols import place
from crashline.util.terminal import unwatched
from support import tracefile
from support.harness import ROOT, compile_program, events_of

SEARCH = Search(jobs=1, max_states=128)
LONG = "x" * 50


def workload(script):
    return parse(script.replace(";", "\n"), "witness")


@dataclass(frozen=True)
class Alone:
    """One process, and a power failure. Without set-up, the script names a generated workload."""

    script: str

    def fails(self, fault, folder):
        if self.script.startswith("setup"):
            chosen = [workload(self.script)]
        else:
            chosen = faults.Fault("", "", self.script).workloads()[:1]
        checked = check(chosen, Driver(fault), SEARCH, explains=True)
        (folder / "trace").write_bytes(checked.trace)
        return bool(checked.failing)


@dataclass(frozen=True)
class Disturbed:
    """Process 1 dies or stops before each of these actions, and the power fails later."""

    script: str
    actions: str
    kind: Disturbance = Disturbance.DEATH
    granularity: str = "CACHE_LINE"

    def schedules(self, plan, driver):
        with running_scheduler(run_config(plan, driver, SEARCH)) as scheduler:
            actions = actions_of(
                scheduler.execute(Schedule(Disturbance.UNDISTURBED, 1).commands(plan)), 1
            )
            for steps in (n for n, action in enumerate(actions) if action in self.actions.split()):
                if self.kind is not Disturbance.HELPER_DEATH:
                    yield Schedule(self.kind, 1, steps)
                    continue
                base = Schedule(Disturbance.DEATH_AWAITED, 1, steps)
                yield from helper_schedules(plan, base, scheduler.execute(base.commands(plan)))

    def fails(self, fault, folder):
        plan, driver = ProcessPlan(workload(self.script)), Driver(fault)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PMEM2_FORCE_GRANULARITY", self.granularity)
            trials = [(plan, schedule) for schedule in self.schedules(plan, driver)]
            checkers = {plan: HistoryChecker(plan, power_fails=True)}
            return bool(power.check(trials, checkers, driver, SEARCH, folder).failing)


class Matching(OutputRule):
    scopes = (Scope.SKIP, Scope.ALL, Scope.ALL)

    def __init__(self, promise):
        super().__init__(blames=False)
        self.promise = promise

    def objection(self, segment, output):
        pattern = self.promise.during if segment == 1 else self.promise.after
        return None if re.fullmatch(pattern, output.decode().strip()) else "It does not match."


@dataclass(frozen=True)
class Promise:
    """An action of promises.c, and patterns of what a crash may leave."""

    action: str
    during: str
    after: str

    def fails(self, fault, folder):
        lib = installed("lib")
        flags = [f"-I{ROOT}/fs-under-test/include", f"-Wl,-rpath,{lib}"]
        source, program = Path(__file__).with_name("promises.c"), folder / "promises"
        compile_program(source, program, *flags, f"-L{lib}", "-lsimurghfs-steps")
        command = (str(program), self.action, "{pool}")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SIMURGH_FAULT", fault)
            setup = f"SIMURGH_FAULT= {program} prepare {{pool}}"
            record(Target(str(folder / "pool"), command, setup), folder / "trace")
        rule, oracle = Matching(self), Oracle(observe=f"{program} observe")
        replayed = replay_under(rule, folder / "trace", oracle, Search(jobs=1), unwatched)
        return bool(replayed.failing_segments)


NEW = "volume 32 file 0 time new bytes 00"
MKFS = Promise("remake", f"volume 16 file 2 time old bytes 0x|foreign|{NEW}", NEW)
ANY = "volume 16 file [23] time (old|new) bytes [0y][xy]"
RESERVE = Promise("reserve", ANY, "volume 16 file 3 time new bytes 0x")
SYNC = Promise("sync", ANY, "volume 16 file 3 time new bytes yy")
MAP_TO_READ = Promise("map-to-read", ANY, "volume 16 file 3 time old bytes 0x")
MAP_TO_WRITE = Promise("map-to-write", ANY, "volume 16 file 3 time new bytes 0x")
APPEND = "setup create a; 1: append a 9; 2: read a"
HOLE = "setup create a; setup write a 60000 1; 1: write a 4096 8; 2: write a 4104 8"
RENAME = "setup create a; 1: rename a b; 2: unlink b"
GROWTH = f"setup create a; 1: link a {LONG}; 2: link a y{LONG}"
LAST_SLAB = f"volume 64K; setup create a; setup append a 36K; 1: create {LONG}; 2: create y{LONG}"

CAUGHT = {
    "inode-stamp-flush-1": Alone("attributes: create A/bar"),
    "edit-flush-1": Alone("basic: chmod foo"),
    "edit-fence-1": Disturbed("setup create a; 1: chmod a 600", "Inode_Done"),
    "blocks-repair-flush-1": Disturbed(HOLE, "Fence"),
    "begin-change-flush-1": Alone("another user: write"),
    "begin-change-fence-1": Alone("another user: write"),
    "end-change-fence-1": Alone("basic: append foo 1024"),
    "end-change-fence-2": Disturbed(
        "setup create a; setup append a 9; 1: write a 0 8; 2: read a",
        "Inode_Done",
        Disturbance.STOP,
    ),
    "end-change-flush-1": Alone("basic: append foo 1024"),
    "end-change-fence-3": Disturbed(APPEND, "Inode_Done"),
    "map-run-flush-1": Alone("basic: append A/foo 4096"),
    "write-fresh-fence-1": Alone("holes: write foo 4100"),
    "write-fresh-fence-2": Disturbed(HOLE, "Fence"),
    "data-allocate-fence-1": RESERVE,
    "data-repair-flush-1": Disturbed(APPEND, "Fence"),
    "data-repair-fence-1": Disturbed(APPEND, "Fence", Disturbance.HELPER_DEATH),
    "add-node-fence-1": Alone("sparse"),
    "add-node-flush-1": Alone("holes: write foo 3M"),
    "add-node-fence-2": Disturbed(
        "setup create a; setup write a 2M 1; 1: write a 0 8; 2: write a 8 8", "Blocks_Lock"
    ),
    "free-words-flush-1": Alone("basic: punch A/foo"),
    "flush-blocks-flush-1": SYNC,
    "flush-blocks-flush-2": SYNC,
    "flush-blocks-fence-1": SYNC,
    "fill-holes-flush-1": MAP_TO_READ,
    "format-flush-1": MKFS,
    "format-fence-1": MKFS,
    "format-fence-3": MKFS,
    "format-flush-2": MKFS,
    "prepare-flush-1": Alone("full row: create"),
    "prepare-flush-2": Alone("basic: rename foo A/bar"),
    "prepare-flush-3": Alone("basic: create foo"),
    "prepare-flush-4": Alone("basic: create foo"),
    "prepare-fence-1": Alone("basic: rename foo A/bar"),
    "finish-rename-flush-1": Alone("basic: rename foo bar | file"),
    "finish-rename-fence-1": Alone("basic: rename foo bar | file"),
    "finish-rename-flush-2": Alone("basic: rename foo bar; unlink bar"),
    "finish-rename-fence-2": Disturbed(RENAME, "Free_Zero"),
    "commit-removal-flush-1": Alone("basic: unlink foo"),
    "commit-removal-fence-1": Alone("basic: unlink foo"),
    "commit-rename-fence-1": Alone("full row: rename foo"),
    "commit-rename-flush-1": Alone("basic: rename bar foo"),
    "commit-rename-fence-2": Alone("basic: rename bar foo"),
    "commit-flush-1": Alone("full row: create"),
    "commit-flush-2": Alone("basic: create foo"),
    "commit-fence-1": Disturbed("1: create a; 2: stat a", "Return"),
    "mark-map-flush-1": Disturbed(HOLE, "Fence", Disturbance.LAST_DEATH),
    "persist-slabs-flush-1": Disturbed(RENAME, "Flush", Disturbance.LAST_DEATH, "PAGE"),
    "persist-slabs-flush-2": Alone(
        f"setup create a; setup link a {LONG}; setup unlink {LONG}; setup remount; append a 9"
    ),
    "persist-slabs-flush-3": Disturbed(RENAME, "Fence", Disturbance.LAST_DEATH),
    "persist-slabs-fence-2": Disturbed(RENAME, "Fence", Disturbance.LAST_DEATH),
    "grow-flush-1": Alone("basic: create foo"),
    "take-anywhere-flush-1": Disturbed(LAST_SLAB, "Flush", Disturbance.STOP),
}

# A witness that reaches it, the instruction that does its work, and the function that has that.
SUBSUMED = {
    "blocks-repair-fence-1": (Disturbed(HOLE, "Fence"), "lock cmpxchg", "lock_try"),
    "blocks-repair-flush-2": (Disturbed(LAST_SLAB, "Flush"), "clwb", "take_anywhere"),
    "blocks-repair-fence-2": (Disturbed(LAST_SLAB, "Flush"), "lock cmpxchg", "lock_try"),
    "free-words-fence-1": (Alone("basic: punch A/foo"), "lock cmpxchg", "lock_try"),
    "fill-holes-fence-1": (MAP_TO_READ, "xchg", "__pthread_mutex_unlock_full"),
    "map-locked-fence-1": (MAP_TO_WRITE, "xchg", "__pthread_mutex_unlock_full"),
    "format-fence-2": (MKFS, "sfence", "format"),
    "format-fence-4": (MKFS, "lock cmpxchg", "pthread_rwlock_wrlock"),
    "persist-slabs-fence-1": (
        Disturbed(RENAME, "Flush", Disturbance.LAST_DEATH, "PAGE"),
        "syscall",
        "msync",
    ),
    "grow-fence-1": (Alone("basic: create foo"), "lock cmpxchg", "take_next"),
    "take-anywhere-fence-1": (Disturbed(LAST_SLAB, "Flush", Disturbance.STOP), "sfence", "prepare"),
}

INSTRUCTIONS = {
    "lock cmpxchg": (tracefile.FENCE, tracefile.LOCKED),
    "xchg": (tracefile.FENCE, tracefile.LOCKED),
    "sfence": (tracefile.FENCE, tracefile.SFENCE),
    "syscall": (tracefile.SYNC, tracefile.MSYNC),
}

SAMPLE = ("commit-fence-1", "prepare-flush-2", "format-fence-3", "grow-fence-1")


def cases(table):
    return [pytest.param(site, marks=[pytest.mark.soak] * (site not in SAMPLE)) for site in table]


def test_every_flush_and_fence_of_the_source_is_listed():
    dropped = sorted(fault.name.removeprefix("drop-") for fault in faults.drops())
    assert dropped == sorted([*CAUGHT, *SUBSUMED])
    sources = (ROOT / "fs-under-test" / "src").glob("*.c")
    verbs = [verb for path in sources for verb in re.findall(r"\bpm_(\w+)\(", path.read_text())]
    weights = {"flush": 1, "fence": 1, "set_word": 1, "persist": 2, "copy": 0, "zero": 0}
    assert sum(weights[verb] for verb in verbs) == len(dropped)


def test_the_page_lists_what_is_subsumed():
    page = (ROOT / "docs" / "faults.md").read_text()
    rows = re.findall(r"^\| `drop-([\w-]+)` \| `([\w ]+)` in `(\w+)`", page, re.MULTILINE)
    assert rows == [(site, *instruction) for site, (_, *instruction) in SUBSUMED.items()]
    assert f"{len(CAUGHT)} of the {len(CAUGHT) + len(SUBSUMED)}" in page


@pytest.fixture(scope="module")
def fails_as_it_is(tmp_path_factory):
    return cache(lambda witness: witness.fails("", tmp_path_factory.mktemp("twin")))


@pytest.mark.parametrize("site", cases(CAUGHT))
def test_it_is_caught(site, here, fails_as_it_is):
    assert CAUGHT[site].fails(f"drop-{site}", here)
    assert not fails_as_it_is(CAUGHT[site])


def successors(trace, site):
    """What makes durable the flushes and stores on the site's line, or on the one above."""
    file, line = faults.seedable()[f"drop-{site}"].split(":")
    stacks, waiting = Trace(trace), set()
    for event in tracefile.read_events(trace):
        stack = stacks.stack(event.stack)
        is_here = any(
            place(frame) in (f"{file}:{line}", f"{file}:{int(line) - 1}") for frame in stack
        )
        if is_here and event.kind in (tracefile.FLUSH, tracefile.STORE):
            waiting.add(event.thread)
        elif (is_here and event.kind == tracefile.SYNC) or (
            not is_here and event.kind == tracefile.FENCE and event.thread in waiting
        ):
            waiting.discard(event.thread)
            yield event, stack


@cache
def locked_lines():
    """Those that have a locked instruction in the release build."""
    command = ["objdump", "--disassemble", "--line-numbers", installed("lib/libsimurghfs.so")]
    pieces = re.split(r"(?m)^/.*/(\w+\.[ch]:\d+).*$", subprocess.check_output(command, text=True))
    pairs = zip(pieces[1::2], pieces[2::2], strict=True)
    return {line for line, code in pairs if "lock cmpxchg" in code}


@pytest.mark.parametrize("site", cases(SUBSUMED))
def test_it_is_subsumed(site, here):
    witness, instruction, function = SUBSUMED[site]
    assert not witness.fails(f"drop-{site}", here)
    if instruction == "clwb":
        stacks, flushes = Trace(here / "trace"), events_of(here / "trace", tracefile.FLUSH)
        assert function in {frame.function for it in flushes for frame in stacks.stack(it.stack)}
        return
    found = list(successors(here / "trace", site))
    assert any(
        (event.kind, event.flags) == INSTRUCTIONS[instruction]
        and function in [frame.function.partition("@")[0] for frame in stack[:3]]
        for event, stack in found
    )
    locked = [stack[0] for event, stack in found if event.flags == tracefile.LOCKED]
    assert {place(frame) for frame in locked if frame.file} <= locked_lines()
