"""How each worker starts the user's oracle, natively and under read tracking."""

import os
import re
import shutil
import struct
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from crashline.replaying.workload_output import problem_with_output
from crashline.sandbox.access_log import AccessLog, Use
from crashline.sandbox.mounts import Mounts, can_mount
from crashline.sandbox.pools import check_volatile, image_names, refuse_within_pools, stand_ins
from crashline.sandbox.side_files import SideFileCheck
from crashline.sandbox.stages import OWN_NETWORK, check_own_network
from crashline.sandbox.valgrind import SESSION_NAME, tool_command, tool_setting
from crashline.settings import Domain, Oracle
from crashline.trace.reading import TraceInfo
from crashline.util import image_store
from crashline.util.errors import CrashlineError
from crashline.util.paths import bundled
from crashline.util.processes import program_environment, runner
from crashline.util.shell import PLACEHOLDER, fill_script, placeholder, script_words

_PRELOAD = "libcrashline-preload.so"
# The libraries that each kind of runner preloads. See harness/runner/exact.c.
_PRELOADS = {"native": [_PRELOAD], "valgrind": [_PRELOAD, "libcrashline-exact.so"]}
_LIFELINE_FD = 4
_OUTPUT_NAME = "workload-output"
_PT_INTERP = 3


@dataclass(frozen=True)
class RunnerConfig:
    """See harness/engine/run/runner.hpp."""

    kind: str
    commands: list[list[bytes]]
    environment: list[bytes]
    scratch_path: bytes


@dataclass(frozen=True)
class WorkerConfig:
    """See harness/engine/run/worker.hpp."""

    folder: bytes
    images: list[bytes]
    pools: list[bytes]
    volatile: list[bytes]
    workload_output_path: bytes
    shown_paths: list[tuple[bytes, bytes]]
    runners: list[RunnerConfig]


@dataclass(frozen=True)
class EngineSettings:
    """See harness/engine/run/oracle.hpp."""

    workers: list[WorkerConfig]
    workload_output: bytes
    workload_output_marks: list[tuple[int, int]]
    stdin: bytes
    timeout: float
    time_limit: float
    records_recovery: bool
    on_disk: bool
    audits_thoroughly: bool
    number_output: Callable[[bytes], tuple[int, int]] | None


@dataclass(frozen=True)
class _Launch:
    name: str
    command: list[str]
    settings: tuple[str, ...] = ()


def is_dynamic(program: str) -> bool:
    """Whether it is an x86-64 ELF program that will load a preloaded library."""
    try:
        with Path(program).open("rb") as file:
            head = file.read(4096)
        table, entry_bytes, entries = struct.unpack_from("<Q14xHH", head, 32)
        return head.startswith(b"\x7fELF\x02") and any(
            struct.unpack_from("<I", head, table + i * entry_bytes) == (_PT_INTERP,)
            for i in range(entries)
        )
    except (OSError, struct.error, OverflowError):
        return False


def _first_line(program: str) -> bytes:
    try:
        with Path(program).open("rb") as file:
            return file.readline(256)
    except OSError:
        return b""


def _command_launches(script: str, tool: list[str] | None) -> tuple[list[_Launch], list[_Launch]]:
    words = script_words(script)
    program = None if words == ["/bin/sh", "-c", script] else shutil.which(words[0])
    spawn = _Launch("spawn", [runner(), "spawn", *words])
    bind_now = "LD_BIND_NOW=1"
    native = [spawn]
    if program and is_dynamic(program):
        native.insert(0, _Launch("fork server", words, ("CRASHLINE_SERVE=natively", bind_now)))
    if tool is None:
        return native, []

    # Valgrind is slow to start, so there even a shell or an interpreter is worth forking.
    first_line = _first_line(program) if program else b"#!"
    through_env = re.fullmatch(rb"#! ?/usr/bin/env +([\w.+-]+)\s*", first_line)
    if program and through_env:
        words = [os.fsdecode(through_env[1]), program, *words[1:]]
    tracked = [_Launch("spawn", [runner(), "spawn", *tool, *words])]
    if first_line.startswith(b"#!") or len(native) > 1:
        settings = ("CRASHLINE_SERVE=in-valgrind", bind_now)
        tracked.insert(0, _Launch("fork server", [*tool, *words], settings))
    return native, tracked


def _library_launches(
    check_lib: str, image: Path, tool: list[str] | None
) -> tuple[list[_Launch], list[_Launch]]:
    library, _, function = check_lib.rpartition(":")
    if Path(library).exists():
        library = str(Path(library).absolute())
    call = [library, function, str(image)]
    native = [
        _Launch("fork server", [runner(), "loop", *call]),
        _Launch("spawn", [runner(), "spawn", runner(), "call", *call]),
    ]
    if tool is None:
        return native, []
    return native, [
        _Launch("fork server", [*tool, runner(), "fork", *call]),
        _Launch("spawn", [runner(), "spawn", *tool, runner(), "call", *call]),
    ]


def _in_stages(stages: list[tuple[list[str], list[_Launch]]]) -> list[_Launch]:
    """Each stage has its heading for harness/runner/stages.c, and its own ways to be started."""
    if len(stages) == 1 or not all(launches for _, launches in stages):
        return min((launches for _, launches in stages), key=len)

    def combined(name: str, choice: int) -> _Launch:
        command = [runner(), "stages"]
        for heading, launches in stages:
            words = [*launches[choice].settings, "--", *launches[choice].command]
            command += [*heading, str(len(words)), *words]
        return _Launch(name, command)

    spawn = combined("spawn", -1)
    can_fork = any(len(launches) > 1 for _, launches in stages)
    return [combined("fork server", 0), spawn] if can_fork else [spawn]


class OracleLauncher:
    """The scratch files and command lines of all workers."""

    def __init__(
        self,
        oracle: Oracle,
        info: TraceInfo,
        scratch: Path,
        *,
        tracks: bool,
        domain: Domain,
        shows_output: bool,
        names_crash: bool = False,
    ) -> None:
        self._oracle = oracle
        self._shows_output = shows_output
        self.has_server = oracle.server is not None
        if self.has_server:
            check_own_network()
        check_volatile(info, scratch)
        refuse_within_pools(info, scratch, "the scratch folder", "Point TMPDIR elsewhere.")
        refuse_within_pools(info, Path.cwd().parent, "the current folder", "Run from outside it.")
        self._info = info
        self._on_disk, self._for_eadr = domain.on_disk, domain is Domain.EADR
        self._scratch = scratch
        self._tracks = tracks
        for library in _PRELOADS["valgrind"]:
            (scratch / library).symlink_to(bundled(f"libexec/{library}"))
        self.native_names: list[str] = []
        self.side_files = SideFileCheck(info, scratch, oracle.stdin, names_crash=names_crash)
        self.stdin = Path(os.devnull)
        if oracle.stdin:
            self.stdin = scratch / "stdin"
            try:
                with oracle.stdin.open("rb") as source, self.stdin.open("wb") as copy:
                    shutil.copyfileobj(source, copy)
            except OSError as error:
                raise CrashlineError(
                    f"cannot copy --oracle-stdin {oracle.stdin}: {error.strerror}. "
                    "Check the file, and the free space in TMPDIR."
                ) from error

    def worker_config(self, number: int, lifetime: ExitStack) -> WorkerConfig:
        home = self._scratch / f"worker-{number:02}"
        home.mkdir()
        first, *others = image_names(self._info)[: len(self._info.pools)]
        place = lifetime.enter_context(image_store.current.place(home, first))
        images = [place.path, *(place.folder / name for name in others)]
        (home / "sets").mkdir()
        handed = stand_ins(self._info, images, home / "sets")
        session = home / SESSION_NAME
        tool = tool_command(session) if self._tracks else None

        native, tracked = self._launches(handed, tool)
        self.native_names = [launch.name for launch in native]

        private = Mounts(home)
        mounts, volatile = self._mounts(private, images, checks=number == 0)
        lifetime.callback(private.move_out_new_files)
        self.side_files.logs.append(log := AccessLog(home / "accesses", images, place.folder))
        mounts += [OWN_NETWORK] if self.has_server else []
        mounts += ["log-accesses", str(log.path)]
        shown = {path: f"{{pool}}/{path.name}" for path in images}
        shown |= {path: placeholder(n) for n, path in enumerate(handed)}
        environment = self._environment(images, [path for path in handed if path not in images])
        (output := home / _OUTPUT_NAME).touch()
        if not self._oracle.observe:
            environment["CRASHLINE_OUTPUT"] = str(output)
        return WorkerConfig(
            folder=os.fsencode(place.folder),
            images=[os.fsencode(image) for image in images],
            pools=[os.fsencode(pool.path) for pool in self._info.pools],
            volatile=[os.fsencode(path) for path in volatile],
            workload_output_path=os.fsencode(output),
            shown_paths=[
                (os.fsencode(path), os.fsencode(shown[path]))
                for path in sorted(shown, key=lambda path: -len(str(path)))
            ],
            runners=[
                RunnerConfig(
                    kind,
                    [self._supervised(kind, launch, mounts) for launch in launches],
                    [os.fsencode(f"{name}={value}") for name, value in environment.items()],
                    os.fsencode(session),
                )
                for kind, launches in {"native": native, "valgrind": tracked}.items()
                if launches
            ],
        )

    def has_withheld_output(self) -> bool:
        """Whether a run so far has found CRASHLINE_OUTPUT empty only because none had read it."""
        if self._shows_output or self._oracle.observe:
            return False
        return any(
            Path(path).name == _OUTPUT_NAME
            or (uses & Use.UNWATCHED and not problem_with_output(self._info))
            for log in self.side_files.logs
            for uses, path in log.entries()
        )

    def _script(self, given: str, handed: list[Path]) -> str:
        script = given.strip()
        if not self.has_server and not PLACEHOLDER.search(script):
            count = 1 if self._oracle.takes_one_pool else len(handed)
            script = " ".join([script, *map(placeholder, range(count))])
        return fill_script(script, *map(str, handed))

    def _launches(
        self, handed: list[Path], tool: list[str] | None
    ) -> tuple[list[_Launch], list[_Launch]]:
        """The ways to make a native run, fastest first, and those to make a tracked one."""
        oracle = self._oracle

        def of_user(script: str) -> tuple[list[_Launch], list[_Launch]]:
            """A client does not open the image, so it runs natively even in a tracked run."""
            native, tracked = _command_launches(self._script(script, handed), tool)
            return native, native if self.has_server else tracked

        stages = []
        if oracle.server:
            launches = _command_launches(self._script(oracle.server.command, handed), tool)
            stages.append((["server", oracle.server.ready], launches))
        if oracle.check_lib:
            stages.append((["oracle"], _library_launches(oracle.check_lib, handed[0], tool)))
        else:
            stages.append((["oracle"], of_user(oracle.command)))
        if oracle.then:
            stages.append((["then"], of_user(oracle.then)))
        return (
            _in_stages([(heading, native) for heading, (native, _) in stages]),
            _in_stages([(heading, tracked) for heading, (_, tracked) in stages]),
        )

    def _mounts(
        self, private: Mounts, images: list[Path], *, checks: bool
    ) -> tuple[list[str], list[Path]]:
        """The supervisor's options, and where we find the oracle's volatile files."""
        binds, aliases = [], []
        for pool, image in zip(self._info.pools, images, strict=True):
            # The preloaded library redirects the pool's path; this does so for static programs too.
            if os.path.isfile(pool.path) or image_store.is_dax_device(Path(pool.path)):  # noqa: PTH113
                binds += ["bind", str(image), pool.path]
            if pool.is_folder and can_mount(self._scratch):
                place = Path(pool.path)
                if not place.is_dir():
                    (place := private.divert(place)).mkdir()
                binds += ["mount", str(image), str(place)]
            if pool.alias:
                (place := private.divert(Path(pool.alias))).touch()
                aliases += ["mount", str(image), str(place)]
        volatile = [private.divert(Path(pattern)) for pattern in self._info.volatile]
        if checks and (aliases or volatile):
            private.check()
        return [*binds, *aliases, *private.options()], volatile

    def _supervised(self, kind: str, launch: _Launch, mounts: list[str]) -> list[bytes]:
        ours = [str(self._scratch / library) for library in _PRELOADS[kind]]
        preloads = " ".join([os.environ.get("LD_PRELOAD", ""), *ours]).strip()
        command = [runner(), "supervise", str(_LIFELINE_FD), "oracle", *mounts]
        for setting in (f"LD_PRELOAD={preloads}", *launch.settings):
            command += ["env", setting]
        if self._tracks:
            command += ["env", tool_setting(self._scratch)]
        return [os.fsencode(word) for word in (*command, "--", *launch.command)]

    def _redirections(self, images: list[Path], poolsets: list[Path]) -> dict[str, str]:
        """See harness/runner/redirect.c."""
        pools = list(zip(images, self._info.pools, strict=True))
        files = [(image, pool.path, pool.given) for image, pool in pools]
        files += [(image, pool.alias, pool.alias) for image, pool in pools if pool.alias]
        files += [
            (ours, s.path, s.given) for ours, s in zip(poolsets, self._info.poolsets, strict=True)
        ]
        settings = {"CRASHLINE_ON_DISK": "1"} if self._on_disk else {}
        for number, values in enumerate(files, 1):
            suffix = f"_{number}" if number > 1 else ""
            for name, value in zip(("IMAGE", "POOL", "POOL_AS_GIVEN"), values, strict=True):
                settings[f"CRASHLINE_{name}{suffix}"] = str(value)
        return settings

    def _environment(self, images: list[Path], poolsets: list[Path]) -> dict[str, str]:
        environment = program_environment(self._on_disk, self._for_eadr)
        environment |= self._redirections(images, poolsets)
        environment |= {
            "CRASHLINE_OPS_DONE": "0",
            "CRASHLINE_CLOCK_SHIFT": "0",
            # AddressSanitizer refuses to start beside a preloaded library.
            "ASAN_OPTIONS": f"verify_asan_link_order=0:{os.environ.get('ASAN_OPTIONS', '')}",
        }
        if self._oracle.observe:
            del environment["CRASHLINE_OPS_DONE"]
        return environment
