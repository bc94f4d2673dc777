"""Runs a command for the gate or the API: from its keys, and in a process of its own."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from crashline.commands.command import Command, ReportingCommand
from crashline.settings import Accepted
from crashline.util.options import Option, options_of
from crashline.util.shell import workload_words

if TYPE_CHECKING:
    from crashline.result.decide import Decision


def keys_of(command: type[Command]) -> dict[str, Option]:
    return {name: option for name, option in options_of(command).items() if option.is_key}


def parse_keys(command: type[Command], table: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Checks the types of known keys. `where` goes before a key's name in a message."""
    given = {}
    for name, value in table.items():
        if name == "workload" and isinstance(value, str):
            value = workload_words(value, f"{where}workload")
        if name == "ready" and type(value) is int:
            value = str(value)
        option = keys_of(command)[name]
        if (parsed := option.parse(value, where + name)) != () or option.is_required:
            given[name] = parsed
    return given


def execute(command: type[Command], given: Mapping[str, Any]) -> None:
    command.from_options(given).execute()


def decision_of(
    command: type[ReportingCommand], given: Mapping[str, Any], accepted: tuple[Accepted, ...] = ()
) -> "Decision":
    request = command.from_options(given, accepted=accepted)
    request.protect_inputs()
    return request.decision()
