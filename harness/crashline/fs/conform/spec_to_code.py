"""Has TLC make behaviours, and the library follow them with the same state after every step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from crashline.fs.conform.abstraction import (
    HEAD,
    LINE_BYTES,
    LOG,
    AbstractVolume,
    Lines,
    cache_line_of,
    line_of,
    model_names,
    parts_of,
)
from crashline.fs.conform.findings import PartResult, finding
from crashline.fs.conform.hardened import hardened_model
from crashline.fs.conform.scenarios import (
    PROCESSES,
    SCENARIOS,
    Scenario,
    ScenarioRun,
    scenario_runs,
    setup_constant,
)
from crashline.fs.conform.stepping import DivergedError, Move, Stepper, scheduler_config
from crashline.fs.process.step_scheduler import StepScheduler, running_scheduler
from crashline.result.report import Finding
from crashline.tlc.catalogue import tla_folder
from crashline.tlc.coverage import declared_actions
from crashline.tlc.notation import (
    NIL,
    definition,
    fields_of,
    function,
    items_of,
    pairs_of,
    plain,
    printed_values,
    record,
    renamed,
    sequence,
    text,
)
from crashline.tlc.values import Value, show
from crashline.tlc.workspace import Limits, workspace_for
from crashline.util.errors import CrashlineError
from crashline.util.terminal import Progress

_ROUNDS_MAX = 4


@dataclass(frozen=True)
class BehaviourStep:
    action: str
    by: str | None
    result: Value
    stores: Lines
    locks: Value
    broken: tuple[str, ...]


def _start(scheduler: StepScheduler, scenario: Scenario) -> Value:
    volume = Stepper(scheduler, scenario).volume()
    return volume.start(scenario, model_names(volume.objects.items()))


def _printed_steps(constants: Mapping[str, Value], heartbeat: Progress) -> list[tuple[Value, ...]]:
    overrides = {name: f"Given{name}" for name in constants}
    overrides |= {"Choices": "ScriptedChoice", "Candidates": "NeverUsed"}
    statements = "INIT WalkInit NEXT WalkNext VIEW WalkView INVARIANTS WalkTypeOK Printed"
    model = hardened_model("WalkHardened", statements, overrides)
    data = "".join(definition(*each) for each in constants.items())
    with workspace_for(model, Limits(), lambda: heartbeat("making behaviours", None)) as workspace:
        workspace.write("Given.tla", f"---- MODULE Given ----\nEXTENDS WalkHardened\n{data}====\n")
        run = workspace.search(replace(model, module=workspace.folder / "Given.tla"))
    steps = list(map(items_of, printed_values(run.printed, "step")))
    if run.violated or len(steps) != run.verdict.distinct_states:
        raise CrashlineError(
            f"TLC printed {len(steps):,} of the {run.verdict.distinct_states:,} states of "
            f"{model.name}, so there is no verdict. Check TLA2TOOLS, or unset it."
        )
    return steps


def behaviours(
    scheduler: StepScheduler, wanted: Sequence[ScenarioRun], heartbeat: Progress
) -> list[list[BehaviourStep]]:
    """Has TLC make a behaviour for each run. Each begins with `Init`."""
    scenarios = list(dict.fromkeys(scenario_run.scenario for scenario_run in wanted))

    def walk(scenario_run: ScenarioRun) -> Value:
        scripts = dict(zip(PROCESSES, (*scenario_run.scenario.scripts, (), ()), strict=False))
        crashes = (
            record(kind=text(kind), after=str(after)) for kind, after in scenario_run.crashes
        )
        return record(
            start=str(scenarios.index(scenario_run.scenario) + 1),
            script=function(
                {text(p): sequence(op.value for op in it) for p, it in scripts.items()}
            ),
            seed=str(scenario_run.seed),
            crashes=sequence(crashes),
        )

    constants = {
        "Setup": setup_constant(),
        "Starts": sequence(_start(scheduler, scenario) for scenario in scenarios),
        "Walks": sequence(map(walk, wanted)),
    }
    found: list[list[BehaviourStep]] = [[] for _ in wanted]
    for _, number, taken, last, locks, broken in _printed_steps(constants, heartbeat):
        steps, fields = found[int(plain(number)) - 1], fields_of(last)
        assert int(plain(taken)) == len(steps), "a walk has one way to go"
        by = None if fields["by"] == NIL else plain(fields["by"])
        stores, names = pairs_of(fields["stores"]), tuple(map(plain, items_of(broken)))
        steps.append(
            BehaviourStep(plain(fields["action"]), by, fields["result"], stores, locks, names)
        )
    return found


def _is_blank(content: Value) -> bool:
    """Whether a row or a log holds nothing."""
    fields = fields_of(content)
    words = (*items_of(fields.get("slots", sequence([]))), fields.get("next"), fields.get("toDir"))
    return all(word in (NIL, None) for word in words)


def _without_dead_logs(lines: Lines) -> Lines:
    """The library zeroes the log of a directory that it frees, and the model does not."""

    def counts(owner: Value, part: Value) -> bool:
        return part != LOG or fields_of(lines[line_of(owner, HEAD)])["valid"] == "TRUE"

    return {line: content for line, content in lines.items() if counts(*items_of(line))}


class _Follower:
    """Makes the library take a behaviour's steps, and compares the states after each. An object
    of the spec gets its offset when the library allocates it."""

    def __init__(self, scheduler: StepScheduler, scenario: Scenario) -> None:
        self._stepper = Stepper(scheduler, scenario)
        self._scripts = dict(zip(scenario.processes, map(iter, scenario.scripts), strict=True))
        volume = self._stepper.volume()
        self._kinds = volume.objects
        names = model_names(self._kinds.items())
        self._offsets: dict[Value, Value] = {name: offset for offset, name in names.items()}
        self._memory = pairs_of(renamed(function(volume.lines), names))
        self._expected = volume.lines
        self._seen: dict[tuple[Value, Value], bytes] = {}
        """The bytes that a line had when it had some content."""
        self._remember(volume)
        self.address = 0

    def _remember(self, volume: AbstractVolume) -> None:
        for line, content in volume.lines.items():
            at = cache_line_of(line, self._kinds[items_of(line)[0]])
            self._seen[line, content] = volume.image[at : at + LINE_BYTES]

    def _translate(self) -> None:
        def counts(owner: Value, part: Value, content: Value) -> bool:
            head = fields_of(self._memory.get(line_of(owner, HEAD), NIL))
            in_use = "TRUE" in (head.get("valid"), head.get("dirty"))
            return in_use and (part == HEAD or not _is_blank(content))

        self._expected = {
            renamed(line, self._offsets): renamed(content, self._offsets)
            for line, content in self._memory.items()
            for owner, part in [items_of(line)]
            if counts(owner, part, content)
        }

    def _image(self) -> Iterator[tuple[int, bytes]]:
        """The cache lines that differ in the image that TLC chose."""
        volume = self._stepper.volume()
        for owner, kind in volume.objects.items():
            for line in parts_of(owner, kind):
                if (content := self._expected.get(line)) != volume.lines.get(line):
                    data = bytes(LINE_BYTES) if content is None else self._seen[line, content]
                    yield cache_line_of(line, kind), data

    def _perform(self, step: BehaviourStep) -> Move | None:
        stepper = self._stepper
        if step.by is None:
            if step.action != "PowerOn":
                return stepper.lose_dram(step.action)
            self._translate()
            return stepper.power_on(dict(self._image()))
        if step.action == "Call":
            return stepper.call(step.by, next(self._scripts[step.by]))
        if step.action == "Die":
            return stepper.die(step.by)
        return stepper.reap(step.by) if step.action == "Reap_Claim" else stepper.advance(step.by)

    def _name_new_object(self, step: BehaviourStep, volume: AbstractVolume) -> None:
        known = {items_of(line)[0] for line in self._expected}
        new = [pair for pair in volume.objects.items() if pair[0] not in known]
        for line, (offset, kind) in zip(step.stores, new, strict=False):
            self._offsets[items_of(line)[0]] = offset
            self._kinds[offset] = kind

    def follow(self, step: BehaviourStep) -> None:
        self._memory |= step.stores
        move = self._perform(step)
        if move is None:
            raise DivergedError(f"{step.by} waits, or has nobody to help.")
        self.address = move.address
        if move.action != step.action:
            raise DivergedError(f"{step.by} takes {move.action} instead.")
        if step.action == "Return" and move.operand != step.result:
            raise DivergedError(f"It returns {show(move.operand)} and not {show(step.result)}.")
        volume = self._stepper.volume()
        if "_Alloc" in step.action:
            self._name_new_object(step, volume)
        if step.stores:
            self._translate()
        if move.locks != (locks := renamed(step.locks, self._offsets)):
            raise DivergedError(f"The locks are then {show(move.locks)} and not {show(locks)}.")
        if volume.lines != self._expected:
            real, expected = map(_without_dead_logs, (volume.lines, self._expected))
            for line in sorted(real.keys() | expected.keys(), key=show):
                if real.get(line) != expected.get(line):
                    has, wants = (show(lines.get(line, "nothing")) for lines in (real, expected))
                    raise DivergedError(f"The line {show(line)} then holds {has} and not {wants}.")
        self._remember(volume)


def _first_divergence(
    scheduler: StepScheduler, scenario_run: ScenarioRun, steps: Sequence[BehaviourStep]
) -> Finding | None:
    follower = _Follower(scheduler, scenario_run.scenario)
    for number, step in enumerate(steps):
        actions = [(earlier.by, earlier.action) for earlier in steps[1 : number + 1]]
        if step.broken:
            summary = (
                f"The model breaks {', '.join(step.broken)} in {scenario_run}, at step {number}."
            )
            return finding("invariant-broken", summary, actions)
        try:
            if number:
                follower.follow(step)
        except DivergedError as error:
            summary = (
                f"The library does not follow the behaviour {scenario_run} at step {number}, "
                f"{step.action}. {error}"
            )
            return finding("not-followed", summary, actions, follower.address)
    return None


def check(
    seed: int, fault: str | None, heartbeat: Progress, scenarios: list[Scenario] = SCENARIOS
) -> PartResult:
    """Goes on with further seeds until every action has been followed."""
    actions = declared_actions(tla_folder() / "protocols/MCHardened.tla") - {"Finished"}
    scenarios = [scenario for scenario in scenarios if scenario.allocation_independent]
    part, followed = PartResult(), list[Sequence[BehaviourStep]]()
    missing, made = set(actions), 0
    with running_scheduler(scheduler_config(fault)) as scheduler:
        for further in range(_ROUNDS_MAX):
            wanted = scenario_runs(scenarios, seed + (further + 1 << 64))
            made += len(wanted)
            for scenario_run, steps in zip(
                wanted, behaviours(scheduler, wanted, heartbeat), strict=True
            ):
                heartbeat("", None)
                if found := _first_divergence(scheduler, scenario_run, steps):
                    part.findings.append(found)
                else:
                    followed.append(steps[1:])
                    missing -= {step.action for step in steps}
            if part.findings or not missing:
                break
    if missing and not part.findings:
        summary = f"No behaviour took {', '.join(sorted(missing))}, so that part is unchecked."
        part.findings.append(finding("action-not-covered", summary))
    part.coverage = {
        "behaviours from TLC": made,
        "behaviours that the library followed": len(followed),
        "steps after which the states were equal": sum(map(len, followed)),
        "actions followed": len(actions - missing),
        "actions of the model": len(actions),
    }
    return part
