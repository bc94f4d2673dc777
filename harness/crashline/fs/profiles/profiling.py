"""Profiles a program natively or on a volume, and writes what a campaign can use of it."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from crashline.fs import library
from crashline.fs.profiles.application import follow, is_relevant
from crashline.fs.profiles.application_tree import Tree
from crashline.fs.simurgh import preloading
from crashline.fs.workloads.weights import weights_text
from crashline.profiling.strace_log import Syscall, in_order
from crashline.profiling.tally import profile_of
from crashline.profiling.tracing import check_can_trace, run_setup, trace
from crashline.result.profiles import Profile
from crashline.result.report import Subject
from crashline.result.result import Result
from crashline.util.errors import CrashlineError
from crashline.util.processes import describe_status
from crashline.util.scratch import atomic_output, scratch_folder

_FOLDER = "{dir}"
_PREFIX = "/pmfs"


@dataclass(frozen=True)
class Request:
    command: list[str]
    logs: list[Path]
    beside: list[Path]
    compare: bool
    size: str
    pool: Path | None
    setup: str | None
    sleep_threshold: float
    workload: Path | None
    weights: Path | None
    root: Path | None
    output: Path | None

    @property
    def has_folder(self) -> bool:
        return any(_FOLDER in word for word in self.command)

    @property
    def translates(self) -> bool:
        return bool(self.workload or self.weights)

    def __post_init__(self) -> None:
        objections = (
            (bool(self.command) == bool(self.logs), "give either a program after --, or --from."),
            (self.beside and not self.logs, "--beside needs a log to compare with. Give --from."),
            (
                self.logs and (self.compare or self.pool or self.setup or self.output),
                "--compare, --pool, --setup and -o are for running a program. Leave them out.",
            ),
            (self.compare and self.pool, "--compare makes its own volume. Leave --pool out."),
            (
                self.compare and not self.has_folder,
                "--compare must move the program's files. Write {dir} for their folder.",
            ),
            (
                self.pool and self.translates,
                "strace cannot see operations on a volume. Leave --pool out.",
            ),
            (self.root and not self.translates, "--root is for --workload or --weights. Add one."),
        )
        for applies, message in objections:
            if applies:
                raise CrashlineError(message)


class _Session:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.profiles: list[Profile] = []
        self.warnings: list[str] = []
        self.tree = Tree()
        self.root = request.root or Path.cwd()
        self.calls: list[Syscall] = []

    def _listen(self, call: Syscall) -> None:
        if is_relevant(call):
            self.calls.append(call)

    def read(self, name: str, logs: list[Path]) -> Profile:
        listener: Callable[[Syscall], None] | None = None
        if self.request.translates and not self.profiles:
            listener = self._listen
        threshold = self.request.sleep_threshold
        self.profiles.append(profile_of(name, logs, threshold, self.warnings, listener))
        if listener and len(logs) > 1:
            self.calls = in_order(self.calls)
        return self.profiles[-1]

    def run(self, name: str, folder: str, log: Path, environment: Mapping[str, str]) -> int:
        request, is_first = self.request, not self.profiles
        if request.setup:
            run_setup(request.setup.replace(_FOLDER, folder), environment)
        if request.translates and is_first:
            default = folder if request.has_folder else "."
            self.root = Path(str(request.root or default).replace(_FOLDER, folder))
            self.tree.survey(self.root)
        status = trace(
            [word.replace(_FOLDER, folder) for word in request.command], log, environment
        )
        if status:
            self.warnings.append(f"The program {describe_status(status)} ({name}).")
        if request.output and is_first:
            with (
                atomic_output(request.output) as partial,
                partial.open("wb") as kept,
                log.open("rb") as source,
            ):
                shutil.copyfileobj(source, kept)
        self.read(name, [log]).command = request.command
        return status

    def run_on(self, pool: Path, log: Path) -> int:
        environment = preloading.environment(pool, preloading.checked_prefix(_PREFIX, pool))
        with library.mounted(pool):
            return self.run("libsimurghfs", _PREFIX, log, environment)

    def run_all(self) -> None:
        request = self.request
        check_can_trace(request.command)
        size = library.parse_size(request.size)
        with scratch_folder(2 * size if request.compare else 0, executable=True) as scratch:
            if request.pool:
                self.run_on(request.pool, scratch / "log")
                return
            if request.compare:
                library.mkfs(scratch / "pool", size, overwrite=False)
            (scratch / "dir").mkdir()
            status = self.run("native", str(scratch / "dir"), scratch / "log", {})
            if request.compare:
                other = self.run_on(scratch / "pool", scratch / "second-log")
                if other != status:
                    raise CrashlineError(
                        f"the program {describe_status(status)} natively but "
                        f"{describe_status(other)} on the volume, so the runs cannot be compared. "
                        "If the volume was full, raise --size."
                    )

    def translate(self) -> None:
        names = dict.fromkeys((str(self.root.resolve()), str(self.root.absolute())))
        self.warnings += follow(self.calls, self.tree, list(names))
        workload, weights = self.request.workload, self.request.weights
        texts = {workload: self.tree.workload_text(str(workload))} if workload else {}
        texts |= {weights: weights_text(self.tree.calls)} if weights else {}
        for path, text in texts.items():
            with atomic_output(path) as partial:
                partial.write_text(text, encoding="utf-8")


def run_request(request: Request) -> tuple[Result, int]:
    """Also returns how many operations went into the workload or the weights."""
    session = _Session(request)
    if request.command:
        session.run_all()
    for logs in filter(None, (request.logs, request.beside)):
        session.read(logs[0].name if len(logs) == 1 else logs[0].stem, logs)
    if request.translates:
        session.translate()
    result = Result(Subject.PROFILE, profiles=session.profiles, warnings=session.warnings)
    return result, sum(not call.setup for call in session.tree.calls)
