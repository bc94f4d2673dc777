"""Gives Typer each command's options."""

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated, Any

import typer

from crashline.commands.command import Command
from crashline.util.options import Option, options_of
from crashline.util.paths import bundled
from crashline.util.terminal import say

_GROUPS = {
    "fs": "Make, check and use volumes of libsimurghfs, the file system under test.",
    "vm": "Use the Linux guest with an emulated NVDIMM that --on qemu boots.",
}
# Valgrind's flags are not Click's kind: they take their values after `=` alone.
_OTHER_FLAGS = {"ignore_unknown_options": True, "allow_interspersed_args": False}


def _print_version(ending: str, wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"crashline {version('crashline')}{ending}")
        raise typer.Exit


def _print_include_dir(wanted: bool) -> None:
    if wanted:
        say(str(bundled("include/crashline.h").parent))
        raise typer.Exit


def _version_flag(ending: str, *flags: str) -> Any:
    def callback(wanted: bool) -> None:
        _print_version(ending, wanted)

    help = "Print the version and exit."
    return Annotated[bool, typer.Option(*flags, callback=callback, is_eager=True, help=help)]


def _program(
    version: _version_flag("", "--version") = False,  # type: ignore[valid-type]
    include_dir: Annotated[
        bool,
        typer.Option(
            "--include-dir", callback=_print_include_dir, help="Print where crashline.h is."
        ),
    ] = False,
) -> None:
    """Find out whether persistent-memory software recovers from every crash.

    Exit status: 0 no finding, 1 findings, 2 bad input or the tool's own failure,
    3 no finding but the search fell short of `sites`, --level or --require-exhaustive.
    """


def _parameter(name: str, annotation: Any, default: object) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default
    )


def _parameter_for(name: str, option: Option) -> inspect.Parameter:
    details = {"metavar": option.metavar, "help": option.help or None, "hidden": option.is_hidden}
    flags = [f"--{option.name}", *([f"-{option.short}"] if option.short else [])]
    declare: Callable[..., Any] = (
        typer.Argument if option.is_operand else partial(typer.Option, *flags)
    )
    kind: Any = list[option.scalar] if option.repeats else option.scalar  # type: ignore[name-defined]
    default = None if option.repeats else option.default
    return _parameter(
        name,
        Annotated[kind, declare(**details)],
        inspect.Parameter.empty if option.is_required else default,
    )


def _function_for(command: type[Command]) -> Callable[..., None]:
    """Typer reads a command's options from the signature of a function."""
    # The options that all commands inherit, such as --report, go last in the help.
    inherited = options_of(command.__mro__[1])
    listed = sorted(options_of(command).values(), key=lambda option: option.name in inherited)
    options = {f"{it.name.replace('-', '_')}_": it for it in listed if it.on_command_line}

    def function(**values: Any) -> None:
        given = {
            option.name: tuple(values[name]) if option.repeats else values[name]
            for name, option in options.items()
            if values[name] not in (None, [], option.default)
        }
        raise typer.Exit(command.from_options(given).execute())

    parameters = [_parameter_for(name, option) for name, option in options.items()]
    if command.stands_in_for:
        flag = _version_flag(f", in place of {command.stands_in_for}", "--version", "-v")
        parameters.append(_parameter("version", flag, False))
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return function


def parser_for(commands: Iterable[type[Command]]) -> typer.Typer:
    program = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    program.callback()(_program)
    groups = {"": program}
    for name, help in _GROUPS.items():
        groups[name] = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help=help)
        program.add_typer(groups[name], name=name)
    for command in commands:
        group, _, name = command.words.rpartition(" ")
        settings = _OTHER_FLAGS if command.takes_other_flags else None
        register = groups[group].command(name, help=command.__doc__, context_settings=settings)
        register(_function_for(command))
    return program
