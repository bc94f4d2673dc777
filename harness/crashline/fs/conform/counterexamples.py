"""Runs each counterexample of the published protocol on the library, with and without its flaw.

The two protocols do not have the same steps. So in each turn a process runs up to the last action
of that turn that both have, or until it must wait. The run is checked as `--crash process` does.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from crashline.fs.campaign.driver import Driver
from crashline.fs.campaign.loop import DEFAULT_MAX_STATES
from crashline.fs.conform.findings import PartResult, finding
from crashline.fs.conform.published import NOBODY, Outline, violated_models
from crashline.fs.conform.scenarios import DIRECTORY_IDS, FILLERS, ROOT, parse_operation, spellings
from crashline.fs.posix.workload import DEFAULT_VOLUME_BYTES, parse
from crashline.fs.process import power
from crashline.fs.process.exploring import run_config
from crashline.fs.process.histories import HistoryChecker
from crashline.fs.process.process_plan import ProcessPlan
from crashline.fs.process.schedules import Disturbance, Schedule, actions_of
from crashline.fs.process.step_scheduler import LogEntry, StepScheduler, running_scheduler
from crashline.fs.process.violations import violation
from crashline.settings import Search
from crashline.util.errors import CrashlineError
from crashline.util.scratch import scratch_folder
from crashline.util.terminal import Progress

_SAME_IN_BOTH = (
    *("Call", "Search", "Return", "Create2_InitEntry", "Create4_InitBlock", "Create5_SetSlot"),
    *("Delete3_DropLink", "Delete5_ClearSlot", "Cross1_WriteLog", "Cross4_SetParent"),
    *("Rename5_RedirectSlot", "Rename7_SetSlot", "Rename8_ClearSlot"),
)
_COMMON_ACTIONS = {
    **{action: action for action in _SAME_IN_BOTH},
    "Lock_SetFlag": "Lock",
    "Timeout_TakeOver": "Timeout_Claim",
    # The first store that hides the name.
    "Delete2_InvalidateEntry": "Delete5_ClearSlot",
}
_STEPS_MAX = 500
_SEARCH = Search(timeout=30.0, max_states=DEFAULT_MAX_STATES)


@dataclass(frozen=True)
class SeededFlaw:
    fault: str
    setup: tuple[str, ...] = ()
    """More calls, since a row has one slot in the model and seven in the library."""
    calls: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """What a process calls instead, where the flaw needs a step that the library does not have."""


def _filling(name: str, row: int) -> tuple[str, ...]:
    return tuple(f"link {name} {filler}" for filler in FILLERS[row])


SEEDED_FLAWS = {
    "published-lock-timeout-stamp": SeededFlaw("stale-lock-stamp"),
    "published-lock-timeout-slow": SeededFlaw("without-death-test"),
    "published-lock-timeout-waiters": SeededFlaw("without-claim"),
    "published-lock-timeout-unflushed": SeededFlaw("without-redo"),
    "published-delete": SeededFlaw("without-slot-first"),
    # The library allocates only under the row's lock, so the create must have another row.
    "published-delete-twice": SeededFlaw(
        "without-slot-first", calls={("p2", "create c X"): "create b X"}
    ),
    "published-delete-link-count": SeededFlaw("link-dropped-twice"),
    # Rows share no block, so the empty one that p2 picks must be its own row's.
    "published-delete-block": SeededFlaw(
        "empty-block-freed", (*_filling("b", 1), "link b d", "rename d f1")
    ),
    "published-rename": SeededFlaw("without-validate"),
    "published-rename-one-row": SeededFlaw("without-slot-mark"),
    "published-rename-new-row": SeededFlaw("without-target-lock"),
    "published-cross-rename-deadlock": SeededFlaw("without-lock-order"),
    "published-cross-rename-cycle": SeededFlaw("without-tree-lock,without-log-lock"),
    "published-cross-rename-log": SeededFlaw("without-log-lock"),
    "published-create": SeededFlaw("without-row-links", (*_filling("a", 0), *_filling("b", 1))),
    "published-create-lookup": SeededFlaw("without-validate"),
    # The library's unlink does not look the name up before it locks.
    "published-mixed": SeededFlaw("without-validate", calls={("p2", "unlink a"): "lookup a"}),
}


def _setup(outline: Outline, paths: dict[str, str]) -> Iterator[str]:
    """The calls that build the outline's tree. Adds the path of each id to `paths`."""
    pending = list(outline.tree)
    while pending:
        where, name, identity = next(it for it in pending if it[0] in paths)
        pending.remove((where, name, identity))
        path = f"{paths[where]}/{spellings()[name]}"
        made = "mkdir" if identity in DIRECTORY_IDS else "create"
        yield f"link {paths[identity]} {path}" if identity in paths else f"{made} {path}"
        paths.setdefault(identity, path)


def plan_of(name: str, outline: Outline) -> ProcessPlan:
    flaw, paths = SEEDED_FLAWS[name], {ROOT: "."}

    def spelled(words: str) -> str:
        operation = parse_operation(words)
        verb = (
            "mkdir" if operation.id in DIRECTORY_IDS else operation.kind.replace("lookup", "stat")
        )
        places = (f"{paths[where]}/{spellings()[it]}" for where, it in operation.places)
        return " ".join([verb, *places])

    lines = [f"setup {call}" for call in (*_setup(outline, paths), *map(spelled, flaw.setup))]
    for process, actions in outline.turns:
        for words in (it.removeprefix("Call ") for it in actions if it.startswith("Call ")):
            lines.append(f"{process[1:]}: {spelled(flaw.calls.get((process, words), words))}")
    return ProcessPlan(parse("\n".join(lines), name))


@dataclass(frozen=True)
class _Scripted(Schedule):
    turns: tuple[str, ...] = ()

    def opening(self, plan: ProcessPlan, first_call: int = 0) -> list[str]:
        return [*super().opening(plan, first_call), *self.turns]


class _TurnTranslator:
    """Finds out how many of the library's steps each turn is."""

    def __init__(self, scheduler: StepScheduler, plan: ProcessPlan) -> None:
        self._scheduler = scheduler
        self._plan = plan
        self._log: list[LogEntry] = scheduler.execute(
            Schedule(Disturbance.UNDISTURBED, 1, 0).opening(plan)
        )
        self._counts = Counter[tuple[int, str]]()
        self.turns: list[str] = []

    def _execute(self, command: str) -> list[LogEntry]:
        self.turns.append(command)
        self._log += (lines := self._scheduler.execute([command]))
        return lines

    def _has_reached(self, process: int, action: str) -> bool:
        *taken, pending = actions_of(self._log, process)
        count = self._counts[process, action]
        if action == "Return":
            return (
                sum(it.kind == "return" and it.numbers[0] == process for it in self._log) >= count
            )
        if action == "Call":
            # A change has resolved its paths by then. A lookup has nothing to do first.
            call, _ = self._plan.calls_of[process][count - 1]
            return call.verb == "stat" or [*taken, pending].count("Call") >= count
        return taken.count(action) >= (count if action == "Lock" else 1)

    def take_turn(self, process: int, actions: list[str]) -> None:
        removes = self._plan.calls_of[process][0][0].verb == "unlink"
        known = _COMMON_ACTIONS | ({"Free_Release": "Free_Release"} if removes else {})
        common = [known[word] for it in actions if (word := it.split()[0]) in known]
        self._counts.update((process, action) for action in common)
        for _ in range(_STEPS_MAX):
            if not common or self._has_reached(process, common[-1]):
                break
            moved = self._execute(f"run {process} 1")
            recent = actions_of(self._log, process)[-2:]
            if not moved or recent[-1] == "Idle" or recent == ["Lock_Timeout", "Lock_Wait"]:
                break
        if "Die" in actions:
            self._execute(f"kill {process}")


def _run(plan: ProcessPlan, outline: Outline, driver: Driver) -> tuple[Schedule, str | None]:
    """The schedule up to the power failure, if there is one, and what is wrong without it."""
    with running_scheduler(run_config(plan, driver, _SEARCH)) as scheduler:
        translator = _TurnTranslator(scheduler, plan)
        for process, actions in outline.turns:
            if process == NOBODY:
                break
            translator.take_turn(int(process[1:]), actions)
        schedule = _Scripted(Disturbance.UNDISTURBED, 1, 0, turns=tuple(translator.turns))
        wrong = violation(scheduler.execute(schedule.commands(plan)), plan, HistoryChecker(plan))
    if wrong and wrong.kind == "call-hung":
        # No flaw shows like that, and a busy machine must not be mistaken for one.
        raise CrashlineError(f"a process stalled in {plan.workload.name}. Run it again.")
    return schedule, wrong.summary if wrong else None


def _failures(
    outlines: Mapping[str, Outline], fault: str | None, heartbeat: Progress
) -> dict[str, str]:
    driver = Driver(fault)
    failures, trials = {}, []
    for name, outline in outlines.items():
        heartbeat("", None)
        plan = plan_of(name, outline)
        schedule, wrong = _run(plan, outline, driver)
        if wrong:
            failures[name] = wrong
        elif any(process == NOBODY for process, _ in outline.turns):
            trials.append((plan, schedule))
    if trials:
        checkers = {plan: HistoryChecker(plan, power_fails=True) for plan, _ in trials}
        with scratch_folder(DEFAULT_VOLUME_BYTES) as folder:
            for place in power.check(trials, checkers, driver, _SEARCH, folder, heartbeat).failing:
                failures[trials[place][0].workload.name] = "A power failure leaves a wrong volume."
    return failures


def check(outlines: Mapping[str, Outline], heartbeat: Progress) -> PartResult:
    part = PartResult()
    names = [model.name for model in violated_models()]
    usable = {name: outlines[name] for name in names if name in outlines and name in SEEDED_FLAWS}
    by_fault: dict[str, dict[str, Outline]] = defaultdict(dict)
    for name, outline in usable.items():
        by_fault[SEEDED_FLAWS[name].fault][name] = outline
    broken = {name for f, group in by_fault.items() for name in _failures(group, f, heartbeat)}
    real = _failures(usable, None, heartbeat)
    for name in names:
        if name not in usable:
            kind, summary = "flaw-not-reproduced", f"{name} has no counterexample, or no fault."
        elif name in real:
            kind = "counterexample-breaks-library"
            summary = f"The counterexample of {name} breaks the real library. {real[name]}"
        elif name not in broken:
            kind = "flaw-not-reproduced"
            summary = f"The counterexample of {name} does not break {SEEDED_FLAWS[name].fault}."
        else:
            continue
        part.findings.append(finding(kind, summary, [(None, name)]))
    part.coverage = {
        "counterexamples of the published protocol": len(names),
        "counterexamples that break their faulty build": len(broken),
        "counterexamples that leave the real one intact": len(usable) - len(real),
    }
    return part
