"""Gets a verdict on one model that can be trusted, with as many runs of TLC as that takes."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from crashline.tlc import judge
from crashline.tlc.catalogue import Model
from crashline.tlc.config import Config
from crashline.tlc.pluscal import translate_again
from crashline.tlc.syntax import TEMPORAL, SyntaxTree
from crashline.tlc.workspace import Run, TimedOutError, Workspace
from crashline.util.errors import CrashlineError
from crashline.util.terminal import note

# Every behaviour violates the property. TLC would simplify a plain FALSE away.
_PROBE = """---- MODULE CrashlineProbe ----
EXTENDS {}
CrashlineNoBehaviour == []<>(ENABLED FALSE)
====
"""


def _only(model: Model, name: str) -> Model:
    """The model with that PROPERTY and no other check."""
    config = replace(
        model.config, invariants=(), properties=(name,), postconditions=(), deadlock=False
    )
    return replace(model, config=config, coverage=False)


def _without(model: Model, name: str) -> Model:
    config = replace(
        model.config,
        invariants=tuple(each for each in model.config.invariants if each != name),
        properties=tuple(each for each in model.config.properties if each != name),
        postconditions=tuple(each for each in model.config.postconditions if each != name),
        deadlock=model.config.deadlock and name != "Deadlock",
    )
    if name == model.violates:
        return replace(model, config=config, violates=None, via=())
    return replace(model, config=config)


def check_config_was_used(config: Config, syntax: SyntaxTree) -> None:
    for each in config.constants:
        if each.value != each.name and not syntax.knows(each.name):
            raise CrashlineError(
                f"TLC ignores {each.text} in the .cfg, because no module has {each.name}. "
                "Correct the name, or take the assignment out."
            )
    replaced = {each.name: each.value for each in config.constants if each.is_replacement}
    for name in config.properties:
        if syntax.level(replaced.get(name, name)) < TEMPORAL:
            raise CrashlineError(
                f"{name} is not a temporal formula, so as a PROPERTY it is checked only in the "
                "initial states. List it under INVARIANT."
            )


class _Verifier:
    def __init__(self, model: Model, workspace: Workspace) -> None:
        self._workspace = workspace
        self._syntax: SyntaxTree | None = None
        self._cache_arguments = True
        if model.from_user:
            self._syntax = workspace.syntax_of(model)
            self._cache_arguments = bool(self._syntax and self._syntax.may_cache_arguments())

    def search(self, model: Model) -> Run:
        return self._workspace.search(model, self._cache_arguments)

    def _with_failed_property(self, run: Run) -> Run:
        """Where TLC does not say which PROPERTY failed, each is checked by itself."""
        config, said = run.model.config, run.verdict.violated
        if said in config.checked:
            return replace(run, failed_property=said)
        if len(config.properties) == 1:
            return replace(run, failed_property=config.properties[0])
        for name in config.properties:
            alone = self.search(_only(run.model, name)).verdict
            if alone.violated and (run.verdict.kind == "temporal" or alone.violated == said):
                verdict = replace(run.verdict, counterexample=alone.counterexample)
                return replace(run, verdict=verdict, failed_property=name)
        raise CrashlineError(
            f"TLC says that {said} is violated, but finds no violation of any one PROPERTY by "
            "itself. Set TLA2TOOLS to a newer tla2tools.jar."
        )

    def _check_a_behaviour_is_fair(self, model: Model) -> None:
        """A liveness property holds for no reason if no behaviour satisfies the fairness."""
        module = self._workspace.folder / "CrashlineProbe.tla"
        self._workspace.write(module.name, _PROBE.format(model.module.stem))
        if self.search(replace(_only(model, "CrashlineNoBehaviour"), module=module)).violated:
            return
        if constraints := ", ".join(model.config.all_constraints):
            raise CrashlineError(
                f"no fair behaviour stays within {constraints}, so TLC had none to check "
                "liveness on, and finding no violation is no verdict. Bound the specification's "
                "actions instead of using a CONSTRAINT, or take the PROPERTY out of the .cfg."
            )
        raise CrashlineError(
            "no behaviour satisfies the specification's fairness, so any liveness property would "
            "hold. Correct the fairness conditions."
        )

    def _check_pass(self, run: Run) -> Run:
        if self._syntax is None:
            raise CrashlineError(
                "SANY could not export the specification's syntax tree, which is needed to tell "
                "what TLC checked. Raise --memory, or set TLA2TOOLS to a newer tla2tools.jar."
            )
        check_config_was_used(run.model.config, self._syntax)
        if run.verdict.checked_liveness and run.model.config.specification:
            self._check_a_behaviour_is_fair(run.model)
        return replace(run, random_operators=self._syntax.random_operators())

    def verify(self, model: Model) -> Run:
        run = self.search(model)
        if run.verdict.kind in ("safety", "temporal"):
            return self._with_failed_property(run)
        return self._check_pass(run) if model.from_user and not run.violated else run


def _outcome(run: Run) -> str:
    """For a violation, the number of states found so far depends on the order of the search."""
    if run.violated:
        name = run.failed_property or run.violated
        return f"violates {'an Assert' if run.verdict.kind == 'assertion' else name}"
    return f"holds in {run.verdict.distinct_states:,} states"


def _check_translations(run: Run, workspace: Workspace) -> None:
    """Translators of different versions word the same algorithm differently, so a translation is
    out of date only if a fresh one also gives another outcome."""
    changed = translate_again(workspace, run)
    if not changed:
        return
    try:
        fresh = _outcome(_Verifier(run.model, workspace).verify(run.model))
    except TimedOutError:
        raise
    except CrashlineError as error:
        fresh = f"has no verdict ({error})"
    if fresh != _outcome(run):
        raise CrashlineError(
            f"the PlusCal translation in {', '.join(changed)} is out of date. Translate the "
            "algorithm again, and put any option such as -wf in a `PlusCal options (-wf)` comment."
            f"\n  As it is, the model {_outcome(run)}. With a fresh translation it {fresh}."
        )


def _for_this_tlc(model: Model, workspace: Workspace) -> Model:
    config, tools = model.config, workspace.tools
    if config.postconditions and not tools.knows("POSTCONDITION"):
        raise CrashlineError(
            "this TLC is too old for POSTCONDITION. Set TLA2TOOLS to a newer tla2tools.jar."
        )
    if config.alias and not tools.knows("ALIAS"):
        note(
            f"{model.name}: this TLC is too old for ALIAS, so a counterexample shows the "
            "variables. Set TLA2TOOLS to a newer tla2tools.jar to see the alias."
        )
        return replace(model, config=replace(config, alias=None))
    return model


def _runs(model: Model, workspace: Workspace, accepted: Collection[str]) -> Iterator[Run]:
    """TLC stops at the first violation. An accepted one must not hide those of other properties."""
    verifier = _Verifier(model, workspace)
    left_out: tuple[str, ...] = ()
    while True:
        run = replace(verifier.verify(model), left_out=left_out)
        yield run
        finding = judge.run_finding(run)
        if not (run.violated and finding and finding.fingerprint in accepted):
            return
        if run.verdict.kind == "assertion":
            raise CrashlineError(
                f"the baseline accepts {run.violated}, but TLC cannot go on past a failed Assert, "
                "so the other properties are unchecked. Make the assertion an INVARIANT."
            )
        left_out += (run.failed_property or "Deadlock",)
        model = _without(model, left_out[-1])


def verify(model: Model, workspace: Workspace, accepted: Collection[str]) -> list[Run]:
    """One run; and after each whose finding has a fingerprint in `accepted`, one more."""
    runs = list(_runs(_for_this_tlc(model, workspace), workspace, accepted))
    if model.from_user:
        _check_translations(runs[-1], workspace)
    return runs
