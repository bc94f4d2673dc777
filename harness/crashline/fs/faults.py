"""The faults that the library's test build can seed, and a campaign that reaches each.

Only the choice of workloads depends on the fault. No oracle is told of it.
"""

import ctypes
import difflib
from dataclasses import dataclass
from itertools import count

from crashline.fs.library import installed
from crashline.fs.posix.workload import Workload
from crashline.fs.process.scenarios import scenarios
from crashline.fs.workloads.sequences import sequences
from crashline.util.errors import CrashlineError
from crashline.util.toml_file import read_toml


@dataclass(frozen=True)
class Fault:
    name: str
    about: str
    generated: str = ""
    """How the names of its workloads start, among those of `--seq`. A `;` parts operations."""
    depth: int = 1
    script: str = ""
    """Or the name of its workload among those of `--crash process`."""

    @property
    def seq(self) -> int:
        return self.generated.count(";") + 1

    def workloads(self) -> list[Workload]:
        if self.script:
            return [each for each in scenarios() if each.name == self.script]
        return [each for each in sequences(self.seq) if each.name.startswith(self.generated)]


FAULTS = {
    name: Fault(name, **{key: value for key, value in table.items() if key != "patch"})
    for name, table in read_toml(installed("share/faults.toml")).items()
}


def seedable() -> dict[str, str]:
    """Every name that the test build knows, with the source line if it drops a flush or fence."""
    library = ctypes.CDLL(str(installed("lib/libsimurghfs-steps.so")))
    library.simurgh_fault_name.restype = library.simurgh_fault_place.restype = ctypes.c_char_p
    places: dict[str, str] = {}
    for index in count():
        if not (name := library.simurgh_fault_name(index)):
            break
        places[name.decode()] = library.simurgh_fault_place(index).decode()
    return places


def drops() -> list[Fault]:
    """One for each flush and fence, in the order of the source."""
    return [
        Fault(name, f"The {name.split('-')[-2]} at {place} is left out")
        for name, place in seedable().items()
        if place
    ]


def find(name: str) -> Fault:
    known = FAULTS if name in FAULTS else FAULTS | {fault.name: fault for fault in drops()}
    if name in known:
        return known[name]
    near = difflib.get_close_matches(name[:80], known, 1)
    advice = f"Did you mean {near[0]}?" if near else "`crashline fs faults` lists them."
    raise CrashlineError(f"there is no fault {name[:80]!r}. {advice}")
