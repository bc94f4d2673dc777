"""Compares what TLC found with what was expected, and makes the findings."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from crashline.result.report import Behaviour, Finding, Frame, ModelResult, Step
from crashline.tlc.catalogue import Model
from crashline.tlc.counterexample import behaviour, render
from crashline.tlc.coverage import declared_actions, modules_of
from crashline.tlc.source import read_source
from crashline.tlc.workspace import Run
from crashline.util.terminal import counted


@dataclass(frozen=True)
class Coverage:
    module: Path
    declared: frozenset[str]
    unfired: frozenset[str]


def _fingerprint(kind: str, text: str) -> str:
    """Baselines store it, so the text that goes in must not change."""
    return hashlib.sha256(f"{kind}\0{text}".encode(errors="replace")).hexdigest()[:16]


def as_expected(run: Run) -> bool:
    taken = (step.action.partition("(")[0] for step in run.verdict.counterexample.steps)
    return run.violated == run.model.violates and all(a in taken for a in run.model.via)


def describe(run: Run) -> str:
    """`holds`, or what is violated; and what was expected, unless that is plain."""
    found = f"violated: {run.violated}" if run.violated else "holds"
    if run.model.violates is None:
        return found
    if as_expected(run):
        return f"{found}, as expected"
    if run.violated == run.model.violates:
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


def _sources(run: Run) -> list[str]:
    """What a gate's known-bad case may name the finding by."""
    if run.verdict.kind == "deadlock":
        # No module defines it, so a case that names the module is not caught by a mere deadlock.
        return ["Deadlock"]
    names = (run.model.module.name, run.violated or run.model.violates, run.failed_property)
    return list(dict.fromkeys(filter(None, names)))


def run_finding(run: Run) -> Finding | None:
    if as_expected(run):
        return None
    kind = "model-violated" if run.violated else "model-not-violated"
    steps = "\n".join(render(run.verdict.counterexample, run.model.display))
    return Finding(
        id=run.model.name,
        fingerprint=_fingerprint(kind, f"{run.model.name} {describe(run)}"),
        kind=kind,
        summary=f"{run.model.name} {describe(run)}",
        sources=_sources(run),
        output=steps if run.violated else None,
        steps=[_definition(run.model.module, run.violated or run.model.violates or "")],
        counterexample=_counterexample(run),
    )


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
    assigned = {each.name: each.text for each in config.constants}
    names = [assigned.get(name, name) for name in config.invariants + config.properties]
    if config.deadlock:
        names.append("no deadlock")
    scope = counted(run.verdict.distinct_states, "state")
    if config.all_constraints:
        scope += f" within {', '.join(config.all_constraints)}"
    if config.reductions:
        scope += f" under {' and '.join(config.reductions)}"
    if run.random_operators:
        scope += f", a sample drawn by {' and '.join(run.random_operators)}"
    return f"Checked in {scope}: {', '.join(names + list(config.postconditions)) or 'no property'}."


def coverage(catalogue: list[Model], runs: list[Run]) -> list[Coverage]:
    """For each module all of whose coverage models are among `runs`."""
    fired = {run.model.name: run.fired for run in runs if run.model.coverage}
    results = []
    for module in dict.fromkeys(model.module for model in catalogue if model.coverage):
        needed = [model for model in catalogue if model.coverage and model.module == module]
        if all(model.name in fired for model in needed):
            declared = declared_actions(module)
            unfired = declared.difference(*(fired[model.name] for model in needed))
            results.append(Coverage(module, declared, unfired))
    return results


def coverage_finding(result: Coverage) -> Finding | None:
    if not result.unfired:
        return None
    summary = f"{result.module.stem}: no model takes {', '.join(sorted(result.unfired))}"
    kind = "action-never-fires"
    return Finding(
        id=result.module.stem,
        fingerprint=_fingerprint(kind, summary),
        kind=kind,
        summary=summary,
        sources=[result.module.name],
    )
