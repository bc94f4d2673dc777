"""Tells what went wrong after a process's death, in the user's source lines."""

import os
from dataclasses import dataclass, field

from crashline import _engine
from crashline.recording.deaths import Moment, OracleRun, Place, WorkloadRun
from crashline.replaying.findings import quoted_output
from crashline.result.fingerprints import fingerprint
from crashline.result.report import Failure, Finding, Step
from crashline.sandbox.stages import describe_outcome
from crashline.trace.symbols import culprit_at, place, users_part

_WAITS_MAX = 4
_MOMENTS = {
    Moment.BEFORE_STORE: "before this store",
    Moment.BEFORE_FLUSH: "before this flush",
    Moment.BEFORE_FENCE: "before this fence",
    Moment.BEFORE_CALL: "before this system call",
    Moment.AFTER_CALL: "after this system call",
    Moment.AFTER_STORE: "after this store",
}


def _at(where: Place) -> str:
    return place(users_part(where.stack)[0]) if where.stack else "an unknown place"


def _wait_steps(waiting: list[Place], who: str | None = None) -> list[Step]:
    """Processes that wait at one line are shown once."""
    by_line = {tuple(users_part(each.stack)): each for each in reversed(waiting)}
    return [
        Step(role="waits", text=f"{who or f'process {each.process}'} waits here", stack=list(stack))
        for stack, each in reversed(by_line.items())
    ][:_WAITS_MAX]


@dataclass(frozen=True)
class Death:
    """The kill of one run."""

    seed: int
    number: int
    point: Place

    @property
    def step(self) -> Step:
        text = (
            f"process {self.point.process} is killed {_MOMENTS[Moment(self.point.which)]} "
            f"(--seed {self.seed} --death {self.number})"
        )
        return Step(role="death", text=text, stack=users_part(self.point.stack))

    def after(self, consequence: str) -> str:
        return f"After a process dies at {_at(self.point)}, {consequence}"


@dataclass(frozen=True)
class Symptom:
    kind: str
    consequence: str
    output: bytes
    steps: list[Step] = field(default_factory=list)
    outcome: str | None = None
    exit_status: int | None = None


def survivors_symptom(run: WorkloadRun, undisturbed: WorkloadRun) -> Symptom | None:
    expected = {each.process for each in undisturbed.signalled}
    if signalled := [each for each in run.signalled if each.process not in expected]:
        first = signalled[0]
        text = f"process {first.process} gets a fatal signal"
        step = Step(role="here", text=text, stack=users_part(first.stack))
        consequence = f"another dies of a signal at {_at(first)}."
        return Symptom("survivor-crashed", consequence, run.output, [step])
    if run.waiting is None:
        return None
    where = f" at {_at(run.waiting[0])}" if run.waiting else ""
    return Symptom("survivor-hung", f"another hangs{where}.", run.output, _wait_steps(run.waiting))


def oracles_symptom(run: OracleRun, waiting: list[Place], timeout: float) -> Symptom:
    outcome = describe_outcome(run.status, timeout)
    if run.status == _engine.HUNG:
        where = f" at {_at(waiting[0])}" if waiting else ""
        steps = _wait_steps(waiting, "the checker")
        return Symptom("check-hung", f"the checker hangs{where}.", run.output, steps, outcome)
    exit_status = os.WEXITSTATUS(run.status) if os.WIFEXITED(run.status) else None
    return Symptom("check-failed", "the checker fails.", run.output, [], outcome, exit_status)


def failure_of(symptom: Symptom, death: Death | None, command: str) -> Failure:
    """Without `death`, the symptom showed when nothing was killed."""
    steps = [death.step, *symptom.steps] if death else symptom.steps
    frames = [step.stack[0] for step in steps if step.stack]
    finding = Finding(
        id=f"death-{death.seed}-{death.number}" if death else "no-death",
        fingerprint=fingerprint(f"{symptom.kind} after a death", frames[:1]),
        kind=symptom.kind,
        summary=death.after(symptom.consequence)
        if death
        else f"Even when no process is killed, {symptom.consequence}",
        sources=list(dict.fromkeys(map(place, frames))),
        steps=steps,
        outcome=symptom.outcome,
        output=quoted_output(symptom.output, b"") or None,
        repro=command,
        exit_status=symptom.exit_status,
        needs_no_crash=death is None or None,
        culprit=culprit_at("here", death.point.stack, None) if death else None,
    )
    return Failure(keys=[finding.fingerprint], findings=[finding])


def add_death(finding: Finding, death: Death) -> None:
    """Turns the finding of a power failure into that of a death and then a power failure."""
    finding.summary = death.after(finding.summary[0].lower() + finding.summary[1:])
    finding.steps = [death.step, *(finding.steps or [])]
    sources = [*finding.sources, *map(place, death.step.stack[:1])]
    finding.sources = list(dict.fromkeys(sources))
