"""What the syntax tree of a specification says that TLC does not. SANY exports it as XML.

An expression's level is the most that it depends on: constants, one state, a step or a behaviour.
"""

import re
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element, ParseError, fromstring

from crashline.tlc.config import Config

CONSTANT, STATE, ACTION, TEMPORAL = range(4)

# TLC computes the operators of these in Java, from arguments that it has already evaluated.
_STANDARD_MODULES = {
    *("Naturals", "Integers", "Reals", "Sequences", "FiniteSets", "Bags", "TLC", "Randomization"),
}
_RANDOM_OPERATORS = {"RandomElement", "RandomSubset", "RandomSetOfSubsets", "RandomSubsetSet"}
_ALWAYS_OR_FAIR = {"[]", "<>", "~>", "$WF", "$SF"}
_NOT_IN_XML = re.compile(rb"&#(?:[0-8]|1[124-9]|2\d|3[01]);|[\x00-\x08\x0b\x0c\x0e-\x1f]")


def _level(node: Element) -> int:
    return int(node.findtext("level", "0"))


def _name(symbol: Element) -> str:
    return symbol.findtext("uniquename", "")


def _is_standard(symbol: Element) -> bool:
    return symbol.tag == "BuiltInKind" or symbol.findtext("location/filename") in _STANDARD_MODULES


class SyntaxTree:
    def __init__(self, root: Element, config: Config) -> None:
        self._config = config
        self._symbols = {entry.findtext("UID"): entry[1] for entry in root.iterfind("context/*")}
        self._named: dict[str, list[Element]] = {}
        for symbol in self._symbols.values():
            if symbol.tag in ("UserDefinedOpKind", "OpDeclNode"):
                self._named.setdefault(_name(symbol), []).append(symbol)
        modules = (it for it in (*self._symbols.values(), *root) if it.tag == "ModuleNode")
        self._root_module = next(
            (it for it in modules if _name(it) == root.findtext("RootModule")), root
        )
        self._replacements = [(a.name, a.value) for a in config.constants if a.is_replacement]

    def _in_root(self, tag: str) -> Iterator[Element]:
        """What the root module declares or defines, or has from those that it extends."""
        return (self._symbols[it.findtext("UID")] for it in self._root_module.iterfind(tag))

    def variables(self) -> tuple[str, ...]:
        return tuple(_name(it) for it in self._in_root("OpDeclNodeRef") if _level(it) == STATE)

    def definitions(self) -> dict[str, int]:
        """The number of arguments of each."""
        return {
            _name(it): int(it.findtext("arity", "0"))
            for it in self._in_root("UserDefinedOpKindRef")
        }

    def knows(self, name: str) -> bool:
        """Whether any module declares or defines it."""
        return name in self._named

    def level(self, name: str) -> int:
        """The highest among the symbols of that name, as the modules have them."""
        return max(map(_level, self._named.get(name, [])), default=CONSTANT)

    def _symbols_named(self, names: Iterable[str | None]) -> list[Element]:
        return [symbol for name in names if name for symbol in self._named.get(name, [])]

    def _used_by(self, node: Element) -> list[Element]:
        used = [self._symbols[uid.text] for uid in node.iter("UID") if uid.text in self._symbols]
        replaced = self._symbols_named(new for old, new in self._replacements if old == _name(node))
        return [symbol for symbol in used if symbol.tag != "ModuleNode"] + replaced

    def _reached_from(self, nodes: Iterable[Element]) -> set[Element]:
        """The nodes, and every symbol that evaluating them may use."""
        reached, waiting = set(), list(nodes)
        while waiting:
            if (node := waiting.pop()) not in reached:
                reached.add(node)
                waiting += self._used_by(node)
        return reached

    def _behaviour(self) -> set[Element]:
        config = self._config
        names = (config.specification, config.init, config.next)
        return self._reached_from(self._symbols_named(names))

    def random_operators(self) -> tuple[str, ...]:
        """Those by which TLC explores only a sample of the states."""
        used = {_name(symbol) for symbol in self._behaviour() if _is_standard(symbol)}
        return tuple(sorted(used & _RANDOM_OPERATORS))

    def _operator(self, call: Element) -> Element:
        return self._symbols.get(call.findtext("operator/*/UID"), call)

    def _initial_predicates(self) -> Iterator[Element]:
        """INIT; or else, to be safe, each state-level part of the SPECIFICATION that can be one."""
        yield from self._symbols_named([self._config.init])
        for symbol in self._reached_from(self._symbols_named([self._config.specification])):
            for node in symbol.iter("OpApplNode"):
                if _level(node) == TEMPORAL and _name(self._operator(node)) not in _ALWAYS_OR_FAIR:
                    yield from (
                        part for part in node.iterfind("operands/*") if _level(part) <= STATE
                    )

    def _arguments(self, nodes: Iterable[Element]) -> Iterator[tuple[int, int]]:
        """For each argument that TLC evaluates lazily: its level, and that of the whole call."""
        for node in nodes:
            for call in node.iter("OpApplNode"):
                if not _is_standard(self._operator(call)):
                    yield from (
                        (_level(each), _level(call)) for each in call.iterfind("operands/*")
                    )

    def _raises_a_level(self, nodes: Iterable[Element]) -> bool:
        """Whether an INSTANCE or the configuration gives a symbol a value of a higher level."""
        for node in nodes:
            for old, new in node.iter("Subst"):
                symbol = self._symbols.get(old.findtext("UID"))
                if symbol is None or _level(new) > _level(symbol):
                    return True
        return any(self.level(new) > self.level(old) for old, new in self._replacements)

    def may_cache_arguments(self, *more_actions: str) -> bool:
        """Whether TLC finds every state if it evaluates an operator's argument only once.

        TLC 2.15 caches an argument if its level says that the value cannot change. But a
        parameter counts as a constant, whatever it stands for. So an argument that is passed on
        keeps its first value while TLC tries other values of the variables, and states are
        skipped: https://github.com/tlaplus/tlaplus/issues/798. That takes a first call whose
        argument does change. Without the cache, recursion can take exponential time, so it is
        switched off only for a specification that has such a call.
        """
        config = self._config
        checked = self._reached_from(self._symbols_named(config.invariants + config.properties))
        used = self._behaviour() | checked | self._reached_from(self._symbols_named(more_actions))
        initial = self._reached_from(self._initial_predicates())
        return not (
            self._raises_a_level(used)
            or any(argument >= STATE for argument, _ in self._arguments(initial))
            or any(
                argument >= (STATE if call == TEMPORAL else ACTION)
                for argument, call in self._arguments(used)
            )
        )


def read_syntax(output: bytes, config: Config) -> SyntaxTree | None:
    """From what tla2sany.xml.XMLExporter printed. None if it has no tree."""
    document = output[output.find(b"<?xml") : output.rfind(b"</modules>")] + b"</modules>"
    try:
        return SyntaxTree(fromstring(_NOT_IN_XML.sub(b"", document)), config)
    except ParseError:
        return None
