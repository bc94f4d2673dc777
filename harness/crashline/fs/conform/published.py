"""The counterexamples of the published protocol, cut down to who takes which action.

TLC needs over a minute of processor time to find them, so they are kept in
tla/conformance/counterexamples.json.
"""

import json
from contextlib import closing
from itertools import groupby, pairwise

from pydantic import BaseModel, TypeAdapter

from crashline.fs.conform.scenarios import Operation
from crashline.tlc.catalogue import Model, load_catalogue, tla_folder
from crashline.tlc.notation import NIL, fields_of, items_of, plain
from crashline.tlc.output import Counterexample
from crashline.tlc.running import run_models
from crashline.tlc.tools import find_tools
from crashline.tlc.values import Value
from crashline.tlc.workspace import Limits
from crashline.util.terminal import Progress

NOBODY = "-"


class Outline(BaseModel):
    tree: list[tuple[str, str, str]]
    """Each name at the start: its directory's id, the name and its own id."""
    turns: list[tuple[str, list[str]]]
    """A process and its actions until another moves. `Call` is followed by the operation."""


_Outlines = TypeAdapter(dict[str, Outline])


def violated_models() -> list[Model]:
    models = load_catalogue(tla_folder())
    return [model for model in models if model.module.stem == "MCPublished" and model.violates]


def _operation(value: Value) -> Operation:
    def place(it: Value) -> tuple[str, str] | None:
        return None if it == NIL else (plain(items_of(it)[0]), plain(items_of(it)[1]))

    fields = fields_of(value)
    identity = None if fields["id"] == NIL else plain(fields["id"])
    return Operation(plain(fields["kind"]), place(fields["from"]), place(fields["to"]), identity)


def _outline(counterexample: Counterexample) -> Outline:
    steps = []
    for before, after in pairwise(counterexample.steps):
        old, new = (fields_of(step.state["todo"]) for step in (before, after))
        # Later versions of TLC put the action's arguments after its name.
        action = after.action.partition("(")[0]
        actor = NOBODY if "Power" in action else next(p for p in new if old[p] != new[p])
        if action == "Call":
            action += f" {_operation(fields_of(after.state['call'])[actor])}"
        steps.append((actor, action))
    (candidate,) = items_of(counterexample.steps[0].state["worlds"])
    names = (map(plain, items_of(name)) for name in items_of(fields_of(candidate)["tree"]))
    return Outline(
        tree=sorted((where, name, identity) for where, name, identity in names),
        turns=[(p, [action for _, action in turn]) for p, turn in groupby(steps, lambda s: s[0])],
    )


def fresh(models: list[Model], jobs: int, heartbeat: Progress) -> dict[str, Outline]:
    """Has TLC find the counterexamples. A model that holds is left out."""
    with closing(run_models(models, find_tools(), Limits(jobs), heartbeat)) as runs:
        found = ((run.model.name, run.verdict.counterexample) for run in runs)
        return {name: _outline(it) for name, it in found if it.steps}


def stored() -> dict[str, Outline]:
    return _Outlines.validate_json((tla_folder() / "conformance/counterexamples.json").read_bytes())


def store(outlines: dict[str, Outline]) -> None:
    """Writes the outlines with one turn on each line, so that a change gives a small diff."""
    entries = (
        f'  "{name}": {{\n    "tree": {json.dumps(outline.tree)},\n    "turns": [\n'
        + ",\n".join(f"      {json.dumps(turn)}" for turn in outline.turns)
        + "\n    ]\n  }"
        for name, outline in outlines.items()
    )
    (tla_folder() / "conformance/counterexamples.json").write_text(
        "{\n" + ",\n".join(entries) + "\n}\n"
    )


if __name__ == "__main__":
    store(fresh(violated_models(), 1, lambda *_: None))
