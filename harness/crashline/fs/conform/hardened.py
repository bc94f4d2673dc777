"""The hardened model as both directions of `fs conform` configure it."""

from collections.abc import Mapping

from crashline.tlc.catalogue import Model, find_module, tla_folder
from crashline.tlc.config import parse_statements

_CONSTANTS = """
    Nil = Nil  Omit = {}  SplitRows = TRUE  Crashes = {}
    LoseCache <- MayLeaveImage  EntryOrders <- EitherOrder
"""


def hardened_model(name: str, statements: str, overrides: Mapping[str, str]) -> Model:
    """A module of tla/conformance/. `overrides` replaces definitions by others."""
    replaced = "".join(f"{old} <- {new}\n" for old, new in overrides.items())
    config = parse_statements(
        f"{statements}\nCHECK_DEADLOCK FALSE\nCONSTANTS {_CONSTANTS}{replaced}"
    )
    module = find_module(tla_folder(), name)
    return Model(name, module, config, module, brief=True)
