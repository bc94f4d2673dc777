"""Runs the TLA+ tools on a copy of a model's files, so that nothing is written beside them."""

import os
import random
import select
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from crashline.tlc.catalogue import Model, subject_folders, tla_folder
from crashline.tlc.coverage import fired_actions
from crashline.tlc.output import (
    Verdict,
    before_first_error,
    read_verdict,
    split_messages,
    states_so_far,
)
from crashline.tlc.source import read_source
from crashline.tlc.syntax import SyntaxTree, read_syntax
from crashline.tlc.tools import Tools, find_tools
from crashline.util.errors import CrashlineError
from crashline.util.processes import run_supervised
from crashline.util.scratch import scratch_folder

_POLL_SECONDS = 0.05
_SCRATCH_BYTES = 2 << 30
_STATUS_TAIL_BYTES = 8192
_QUICK_START = ("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")


@dataclass(frozen=True)
class Limits:
    jobs: int = 1
    workers: int = 1
    timeout_seconds: float = 600.0
    memory_megabytes: int = 2048

    def workers_for(self, model: Model) -> int:
        # With several, TLC 2.15 can miss the violation of a temporal property:
        # https://github.com/tlaplus/tlaplus/issues/971
        # They may also find another counterexample than the one that `via` describes.
        return 1 if model.config.properties or model.via else self.workers


@dataclass(frozen=True)
class Run:
    """One search by TLC."""

    model: Model
    verdict: Verdict
    seconds: float
    fired: frozenset[str]
    """The actions that TLC took, if the model counts towards coverage."""
    printed: str
    """The text outside TLC's messages, which holds what the specification printed."""
    failed_property: str | None = None
    """The violated INVARIANT or PROPERTY. TLC may name a part of it, or all temporal ones."""
    left_out: tuple[str, ...] = ()
    """What was not checked, because an earlier run found an accepted violation of it."""
    random_operators: tuple[str, ...] = ()

    @property
    def violated(self) -> str | None:
        """The name to show. TLC's is the more exact one, except for a temporal property."""
        if self.verdict.kind == "temporal" and self.failed_property:
            return self.failed_property
        return self.verdict.violated


class TimedOutError(CrashlineError):
    """The model has used up its time."""


class Workspace:
    """A scratch folder for one model. `Limits.timeout_seconds` is for all that runs in it."""

    def __init__(
        self, folder: Path, tools: Tools, limits: Limits, on_tick: Callable[[], None]
    ) -> None:
        """`on_tick` is called often while Java runs, and may raise to end it."""
        self.folder = folder
        self.tools = tools
        self._limits = limits
        self._on_tick = on_tick
        self._jars: list[Path] = []
        # RandomElement must choose alike in all the searches of one model.
        self._seed = random.getrandbits(31)
        self._log = folder / "tlc.log"
        self._started = time.monotonic()

    def copy_modules(self, model: Model) -> None:
        """The first file of each name is used."""
        if model.module.name.startswith("-"):
            raise CrashlineError(f"name the file {model.module} after the module in it.")
        self.write(model.module.name, read_source(model.module))
        bundled = (
            each for folder in subject_folders(tla_folder()) for each in folder.glob("*.tla")
        )
        for source in (*model.nearby_files, *bundled):
            if not (self.folder / source.name).exists():
                self._copy(source)
        self._jars = model.jars

    def _copy(self, source: Path) -> None:
        if source.suffix == ".tla":
            # A neighbour that cannot be read is an error only if TLC needs it.
            with suppress(CrashlineError):
                self.write(source.name, read_source(source))
                return
        (self.folder / source.name).symlink_to(source.absolute())

    def write(self, name: str, text: str) -> None:
        (self.folder / name).write_text(text, encoding="utf-8")

    def _wait(self, lifeline: int, _ended: bool) -> None:
        select.select([lifeline], [], [], _POLL_SECONDS)
        self._on_tick()
        if time.monotonic() - self._started > self._limits.timeout_seconds:
            raise TimedOutError(
                f"TLC timed out after {self._limits.timeout_seconds:g} s, with no verdict. "
                "Raise --timeout or make the model smaller."
            )

    def java(self, *arguments: str, options: Sequence[str] = _QUICK_START) -> tuple[int, bytes]:
        """Runs a class of the jar. Returns its exit status, or minus its signal, and its output."""
        command = [
            self.tools.java,
            f"-Xmx{self._limits.memory_megabytes}m",
            "-Xss16m",
            "-XX:+ExitOnOutOfMemoryError",
            "-XX:-UsePerfData",
            # TLC unpacks the standard modules there, under names that two runs would share.
            f"-Djava.io.tmpdir={self.folder}",
            "-Dfile.encoding=UTF-8",
            "-Duser.language=en",
            "-Duser.country=US",
            *options,
            *("-cp", os.pathsep.join(map(str, [self.tools.jar, *self._jars]))),
            *arguments,
        ]
        with self._log.open("wb") as log:
            status = run_supervised(
                command,
                options=["scratch", str(self.folder)],
                stdin=subprocess.DEVNULL,
                stdout=log.fileno(),
                stderr=log.fileno(),
                wait=self._wait,
            )
        return os.waitstatus_to_exitcode(status), self._log.read_bytes()

    def syntax_of(self, model: Model) -> SyntaxTree | None:
        """None if SANY cannot read or export it."""
        _, output = self.java("tla2sany.xml.XMLExporter", "-o", model.module.name)
        return read_syntax(output, model.config)

    def search(self, model: Model, cache_arguments: bool = True) -> Run:
        """For `cache_arguments` see SyntaxTree.may_cache_arguments."""
        self.write("model.cfg", model.config.text)
        workers = self._limits.workers_for(model)
        options = ["-XX:+UseSerialGC" if workers == 1 else "-XX:+UseParallelGC"]
        options.append("-Dtlc2.TLC.progressInterval=5")
        if model.brief:
            options.append("-XX:TieredStopAtLevel=1")
        if not cache_arguments:
            options.append("-Dtlc2.value.impl.LazyValue.off=true")
        states, graph = self.folder / "states", self.folder / "graph.dot"
        tlc = ["-tool", "-config", "model.cfg", "-workers", str(workers), "-metadir", states.name]
        tlc += ["-fp", "0", "-checkpoint", "0", "-seed", str(self._seed)]
        if not model.config.deadlock:
            tlc.append("-deadlock")
        if model.coverage:
            tlc += ["-dump", "dot,actionlabels", graph.name]

        started = time.monotonic()
        status, log = self.java("tlc2.TLC", *tlc, model.module.name, options=options)
        shutil.rmtree(states, ignore_errors=True)
        output = log.decode(errors="replace").replace(f"{self.folder}/", "").replace("\r\n", "\n")
        verdict = read_verdict(output, status, model.config.properties)
        fired = fired_actions(graph) if model.coverage else frozenset()
        return Run(model, verdict, time.monotonic() - started, fired, split_messages(output)[1])

    def output_before_error(self) -> str:
        """Of the last search. After an error TLC takes the steps that led to it once more."""
        return before_first_error(self._log.read_bytes().decode(errors="replace"))

    def states(self) -> int:
        """How many the search that is running has found."""
        with suppress(FileNotFoundError), self._log.open("rb") as log:
            log.seek(max(0, self._log.stat().st_size - _STATUS_TAIL_BYTES))
            return states_so_far(log.read().decode(errors="replace"))
        return 0


@contextmanager
def workspace_for(
    model: Model,
    limits: Limits,
    on_tick: Callable[[], None] = lambda: None,
    tools: Tools | None = None,
) -> Iterator[Workspace]:
    """One that has the model's modules."""
    with scratch_folder(_SCRATCH_BYTES) as folder:
        workspace = Workspace(folder, tools or find_tools(), limits, on_tick)
        workspace.copy_modules(model)
        yield workspace
