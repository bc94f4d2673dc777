"""Reads a user's module for `crashline conform`, and refuses one that would check too little."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from crashline.tlc.catalogue import Model, check_user_files
from crashline.tlc.config import Config, read_statements, with_constants
from crashline.tlc.output import parse_failure
from crashline.tlc.syntax import STATE, SyntaxTree
from crashline.tlc.validating import EventMapping
from crashline.tlc.verifying import check_config_was_used
from crashline.tlc.workspace import Workspace
from crashline.util.errors import CrashlineError


def _refuse_unchecked(config: Config, path: Path) -> None:
    unused = {
        "PROPERTY": config.properties,
        "POSTCONDITION": config.postconditions,
        "CONSTRAINT": config.all_constraints,
        "VIEW": config.view,
        "SYMMETRY": config.symmetry,
    }
    for keyword in filter(unused.get, unused):
        raise CrashlineError(
            f"{path} has a {keyword}, and a trace is held only to invariants. Give --config a "
            "file with just the constants and those."
        )


def mapping_model(
    module: Path, config_file: Path | None, constants: Sequence[str], libraries: Sequence[Path]
) -> Model:
    """The configuration is optional, and may be the one with which the model is checked."""
    check_user_files(module, libraries)
    if config_file is None and module.with_suffix(".cfg").exists():
        config_file = module.with_suffix(".cfg")
    config = with_constants(read_statements(config_file), constants)
    _refuse_unchecked(config, config_file or module)
    config = replace(
        config, specification=None, init=config.init or "Init", next="Match", alias=None
    )
    return Model(module.stem, module, config, config_file or module, libraries=tuple(libraries))


def _check_definitions(model: Model, syntax: SyntaxTree) -> None:
    defined, config = syntax.definitions(), model.config
    for name, arguments in ((config.init, 0), ("Match", 1), *((it, 0) for it in config.invariants)):
        if defined.get(name or "") != arguments:
            raise CrashlineError(
                f"{model.module} has no {name}{'(e)' * arguments}. Define it, or extend a module "
                "that does."
            )
    if defined.get("Hidden", 0) != 0:
        raise CrashlineError(f"Hidden takes arguments in {model.module}. Define it with none.")
    for name in config.invariants:
        if syntax.level(name) > STATE:
            raise CrashlineError(
                f"{name} is about more than one state, so it is no INVARIANT. Take it out."
            )
    if not syntax.variables():
        raise CrashlineError(f"{model.module} has no variables. Have it extend the specification.")
    check_config_was_used(config, syntax)


def read_mapping(model: Model, workspace: Workspace) -> EventMapping:
    """`workspace` has the model's modules."""
    syntax = workspace.syntax_of(model)
    if syntax is None:
        raise CrashlineError(parse_failure(workspace.java("tla2sany.SANY", model.module.name)[1]))
    _check_definitions(model, syntax)
    variables, has_hidden = syntax.variables(), "Hidden" in syntax.definitions()
    return EventMapping(
        model,
        variables,
        shown=f"[{', '.join(f'{name} |-> {name}' for name in variables)}]",
        has_hidden=has_hidden,
        caches_arguments=syntax.may_cache_arguments(*["Hidden"] * has_hidden),
    )
