"""How each worker starts the user's oracle, natively and under read tracking."""

import os
import re
import shutil
import struct
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from crashline import medium
from crashline.errors import CrashlineError
from crashline.paths import bundled
from crashline.processes import program_environment, runner
from crashline.settings import Oracle
from crashline.shell import PLACEHOLDER, fill_script, plain_words
from crashline.trace import PoolNames
from crashline.valgrind import SESSION_NAME, tool_command, tool_setting

_PRELOAD = "libcrashline-preload.so"
_LIFELINE_FD = 4
_PT_INTERP = 3


@dataclass(frozen=True)
class Seat:
    """See harness/engine/worker.hpp."""

    folder: bytes
    image: bytes
    session: bytes
    native: list[list[bytes]]
    tracked: list[list[bytes]]
    environment: list[bytes]


@dataclass(frozen=True)
class EngineSettings:
    """See harness/engine/oracle.hpp."""

    seats: list[Seat]
    stdin: bytes
    timeout: float
    time_limit: float
    records_recovery: bool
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
    words = plain_words(script)
    program = shutil.which(words[0]) if words else None
    if not words or not program:
        words, program = ["/bin/sh", "-c", script], None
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


class Workplace:
    """The scratch files and command lines of all workers."""

    def __init__(self, oracle: Oracle, pool: PoolNames, scratch: Path, *, tracks: bool) -> None:
        self._oracle = oracle
        self._pool = pool
        self._scratch = scratch
        self._tracks = tracks
        self._preload = scratch / _PRELOAD
        self._preload.symlink_to(bundled(f"libexec/{_PRELOAD}"))
        self.native_names: list[str] = []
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

    def seat(self, number: int, lifetime: ExitStack) -> Seat:
        home = self._scratch / f"worker-{number:02}"
        home.mkdir()
        name = re.sub(r"[^\w.-]", "_", Path(self._pool.path).name, flags=re.ASCII)[-100:]
        place = lifetime.enter_context(medium.current.place(home, name.strip(".") or "pool"))
        image = place.path
        session = home / SESSION_NAME
        tool = tool_command(session) if self._tracks else None

        if self._oracle.check_lib:
            native, tracked = _library_launches(self._oracle.check_lib, image, tool)
        else:
            script = (self._oracle.check or self._oracle.observe or "").strip()
            script = script if PLACEHOLDER in script else f"{script} {PLACEHOLDER}"
            native, tracked = _command_launches(fill_script(script, str(image)), tool)
        self.native_names = [launch.name for launch in native]
        return Seat(
            folder=os.fsencode(place.folder),
            image=os.fsencode(image),
            session=os.fsencode(session),
            native=[self._supervised(launch, image) for launch in native],
            tracked=[self._supervised(launch, image) for launch in tracked],
            environment=[os.fsencode(f"{k}={v}") for k, v in self._environment(image).items()],
        )

    def _supervised(self, launch: _Launch, image: Path) -> list[bytes]:
        preloads = f"{os.environ.get('LD_PRELOAD', '')} {self._preload}".strip()
        command = [runner(), "supervise", str(_LIFELINE_FD), "oracle"]
        # The preloaded library redirects the pool's path; this does so for static programs too.
        pool = Path(self._pool.path)
        if os.path.isfile(pool) or medium.is_dax_device(pool):  # noqa: PTH113 (is_file may raise)
            command += ["bind", str(image), self._pool.path]
        for setting in (f"LD_PRELOAD={preloads}", *launch.settings):
            command += ["env", setting]
        if self._tracks:
            command += ["env", tool_setting(self._scratch)]
        return [os.fsencode(word) for word in (*command, "--", *launch.command)]

    def _environment(self, image: Path) -> dict[str, str]:
        environment = program_environment() | {
            "CRASHLINE_IMAGE": str(image),
            "CRASHLINE_POOL": self._pool.path,
            "CRASHLINE_POOL_AS_GIVEN": self._pool.given,
            "CRASHLINE_OPS_DONE": "0",
            # AddressSanitizer refuses to start beside a preloaded library.
            "ASAN_OPTIONS": f"verify_asan_link_order=0:{os.environ.get('ASAN_OPTIONS', '')}",
        }
        if self._oracle.observe:
            del environment["CRASHLINE_OPS_DONE"]
        return environment
