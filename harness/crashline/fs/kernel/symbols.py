"""From addresses in the guest's kernel to functions, and in a user's module to source lines."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from crashline.result.report import KERNEL_OBJECT, Frame
from crashline.trace.symbols import Stack, lines_in
from crashline.vm.modules import module_name

_CODE = re.compile(r"^([0-9a-f]{16}) [tTwW] (\S+)(?:\t\[(\S+)\])?$", re.MULTILINE)
_GIVING_WAY = (
    *("syscall_exit_to_user_mode", "exit_to_user_mode_loop", "exit_to_usermode_loop"),
    *("__cond_resched", "_cond_resched"),
)
_USER_SPACE = Frame(function="user space", object="")


class KernelSymbols:
    def __init__(self, kallsyms: str) -> None:
        self._symbols = sorted(
            (int(at, 16), name, module) for at, name, module in _CODE.findall(kallsyms)
        )
        self._starts = [start for start, _, _ in self._symbols]
        self._by_name = {name: start for start, name, _ in self._symbols}

    def code_by_chance(self) -> list[tuple[int, int]]:
        """Where interrupts enter, and the functions that give way to a task that one has woken."""
        starts = [self._by_name[name] for name in _GIVING_WAY if name in self._by_name]
        ranges = [(start, self._starts[bisect_right(self._starts, start)]) for start in starts]
        start, end = (self._by_name.get(f"__irqentry_text_{name}", 0) for name in ("start", "end"))
        return [(start, end), *ranges]

    def _find(self, address: int) -> tuple[int, str, str] | None:
        position = bisect_right(self._starts, address)
        return self._symbols[position - 1] if position else None

    def _frame(self, address: int) -> Frame:
        if not (found := self._find(address)):
            return _USER_SPACE
        _, name, module = found
        # The compiler adds such as `.isra.0` and `.cold`, which change from build to build.
        function = name.partition(".")[0]
        return Frame(function=function, object=f"{module}.ko" if module else KERNEL_OBJECT)

    def _lines(self, addresses: Iterable[int], module: Path) -> dict[int, Stack]:
        starts, name = _text_symbols(module), module_name(module)
        in_text = defaultdict(list)
        for address in addresses:
            start, function, owner = self._find(address) or (0, "", "")
            if owner == name and function in starts:
                in_text[starts[function] + address - start].append(address)
        lines = lines_in(str(module), in_text) if in_text else {}
        return {address: stack for at, stack in lines.items() for address in in_text[at]}

    def stacks(self, raw: Sequence[Sequence[int]], own: Iterable[Path]) -> list[Stack]:
        addresses = {address for stack in raw for address in stack}
        frames = {address: [self._frame(address)] for address in addresses}
        for module in own:
            frames |= self._lines(addresses, module)
        return [[frame for address in stack for frame in frames[address]] for stack in raw]


def _text_symbols(module: Path) -> dict[str, int]:
    """The offsets of the functions in `.text`, which is where addr2line looks first."""
    if module.suffix != ".ko":
        return {}
    with module.open("rb") as file:
        elf = ELFFile(file)
        table, text = elf.get_section_by_name(".symtab"), elf.get_section_index(".text")
        symbols = table.iter_symbols() if isinstance(table, SymbolTableSection) else ()
        return {each.name: each["st_value"] for each in symbols if each["st_shndx"] == text}


@lru_cache(1)
def read_symbols(kallsyms: Path) -> KernelSymbols:
    return KernelSymbols(kallsyms.read_text(errors="replace"))
