"""Compares what TLC found with what was expected, and words the result."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from crashline.report import Behaviour, Finding, Frame, ModelResult, Step
from crashline.terminal import counted
from crashline.tlc.catalogue import Model
from crashline.tlc.config import read_source
from crashline.tlc.counterexample import behaviour, render
from crashline.tlc.coverage import declared_actions, modules_of
from crashline.tlc.running import Run


@dataclass(frozen=True)
class Coverage:
    module: Path
    declared: frozenset[str]
    unfired: frozenset[str]


def _finding(kind: str, subject: str, summary: str, module: Path, output: str | None) -> Finding:
    fingerprint = hashlib.sha256(f"{kind}\0{summary}".encode(errors="replace")).hexdigest()[:16]
    return Finding(
        id=subject,
        fingerprint=fingerprint,
        kind=kind,
        summary=summary,
        sources=[module.name],
        output=output,
    )


def as_expected(run: Run) -> bool:
    taken = (step.action.partition("(")[0] for step in run.verdict.counterexample.steps)
    return run.verdict.violated == run.model.violates and all(a in taken for a in run.model.via)


def describe(run: Run) -> str:
    """`holds`, or what is violated; and what was expected, unless that is plain."""
    found = f"violated: {run.verdict.violated}" if run.verdict.violated else "holds"
    if run.model.violates is None:
        return found
    if as_expected(run):
        return f"{found}, as expected"
    if run.verdict.violated == run.model.violates:
        return f"{found}, but not by way of {', '.join(run.model.via)}"
    return f"{found}, but {run.model.violates} should be violated"


def _counterexample(run: Run) -> Behaviour | None:
    violated = run.verdict.violated
    return behaviour(run.verdict.counterexample, run.model.display) if violated else None


def _definition(module: Path, name: str) -> Step:
    """Where the module or one that it extends defines a property; or else the module's top."""
    for path in modules_of(module):
        text = read_source(path)
        if match := re.search(rf"^{re.escape(name)} *==", text, re.MULTILINE):
            line = text.count("\n", 0, match.start()) + 1
            frame = Frame(function=name, object="", file=str(path.absolute()), line=line)
            return Step(role="here", text="the property", stack=[frame])
    frame = Frame(function=module.stem, object="", file=str(module.absolute()), line=1)
    return Step(role="here", text="the module", stack=[frame])


def run_finding(run: Run) -> Finding | None:
    if as_expected(run):
        return None
    steps = "\n".join(render(run.verdict.counterexample, run.model.display))
    finding = _finding(
        "model-violated" if run.verdict.violated else "model-not-violated",
        run.model.name,
        f"{run.model.name} {describe(run)}",
        run.model.module,
        steps if run.verdict.violated else None,
    )
    name = run.verdict.violated or run.model.violates or ""
    finding.steps = [_definition(run.model.module, name)]
    finding.counterexample = _counterexample(run)
    return finding


def model_result(run: Run) -> ModelResult:
    return ModelResult(
        name=run.model.name,
        expected=run.model.expected,
        outcome=run.verdict.outcome,
        distinct_states=run.verdict.distinct_states,
        counterexample=_counterexample(run) if as_expected(run) else None,
    )


def what_held(run: Run) -> str:
    config = run.model.config
    names = ["no deadlock" if name == "Deadlock" else name for name in config.checked]
    within = f" within {', '.join(config.constraints)}" if config.constraints else ""
    if config.reductions:
        within += f" under {' and '.join(config.reductions)}"
    return (
        f"Checked in {counted(run.verdict.distinct_states, 'state')}{within}: {', '.join(names)}."
    )


def coverage(catalogue: list[Model], runs: list[Run]) -> list[Coverage]:
    """For each module all of whose coverage models are among `runs`."""
    fired = {run.model: run.fired for run in runs}
    results = []
    for module in dict.fromkeys(model.module for model in catalogue if model.coverage):
        needed = [model for model in catalogue if model.coverage and model.module == module]
        if all(model in fired for model in needed):
            declared = declared_actions(module)
            unfired = declared.difference(*(fired[model] for model in needed))
            results.append(Coverage(module, declared, unfired))
    return results


def coverage_finding(result: Coverage) -> Finding | None:
    if not result.unfired:
        return None
    summary = f"{result.module.stem}: no model takes {', '.join(sorted(result.unfired))}"
    return _finding("action-never-fires", result.module.stem, summary, result.module, None)
