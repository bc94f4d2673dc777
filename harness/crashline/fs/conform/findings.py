"""The findings and counts of one part of `fs conform`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from crashline.fs.library import installed
from crashline.result.fingerprints import fingerprint
from crashline.result.report import Behaviour, Finding, Frame, ModelStep, Step
from crashline.trace.symbols import place, symbolize

_STEPS_SHOWN_MAX = 8


@dataclass
class PartResult:
    findings: list[Finding] = field(default_factory=list)
    coverage: dict[str, int] = field(default_factory=dict)


def finding(
    kind: str, summary: str, actions: Sequence[tuple[str | None, str]] = (), address: int = 0
) -> Finding:
    """`actions` has who took which action. The last one is at `address` in the library."""
    library = os.fsencode(installed("lib/libsimurghfs-steps.so"))
    stack = [f for f in symbolize([[(address, library, b"")]])[0] if f.file] if address else []
    mark = fingerprint(kind, stack or [Frame(function=a, object="") for _, a in actions[-1:]])
    lines = [
        f"{n:4}. {by}: {action}" if by else f"{n:4}. {action}"
        for n, (by, action) in enumerate(actions, 1)
    ]
    steps = [ModelStep(action=action, actor=by, changes=[]) for by, action in actions]
    return Finding(
        id=mark,
        fingerprint=mark,
        kind=kind,
        summary=summary,
        sources=[place(frame) for frame in stack],
        steps=[Step(role="here", text=actions[-1][1], stack=stack)] if stack else None,
        output="\n".join(lines[-_STEPS_SHOWN_MAX:]) or None,
        counterexample=Behaviour(steps=steps) if steps else None,
    )
