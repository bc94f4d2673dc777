"""A preloaded file system's volume, and the commands that use it."""

import errno
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from crashline.fs.campaign.driver import RESET, encode, seeded
from crashline.fs.posix.trees import Tree, parse_output
from crashline.fs.posix.workload import Call, parse_call
from crashline.fs.preloaded.settings import PreloadedFileSystem
from crashline.fs.simurgh.preloading import checked_prefix
from crashline.recording.recorder import ReadyTarget, data_bytes
from crashline.sandbox.locking import locked
from crashline.settings import Oracle, Target
from crashline.util.errors import CrashlineError
from crashline.util.paths import bundled
from crashline.util.processes import program_environment, run_captured
from crashline.util.scratch import scratch_folder
from crashline.util.shell import fill_script
from crashline.util.terminal import tail

_PLACEHOLDER = re.compile(b"crashline-placeholder=+")
_COMMAND_SECONDS_MAX = 600


def _copy(source: Path, target: Path) -> None:
    """In place, and with its holes."""
    status, printed = run_captured(
        ["cp", "--sparse=always", "--", str(source), str(target)], os.environ
    )
    if status != 0:
        raise CrashlineError(f"cannot copy {source} to {target}. Free some space.{tail(printed)}")


def _bound_to(library: Path) -> bytes:
    """See harness/driver/posix/CMakeLists.txt."""
    program = bundled("libexec/crashline-posix").read_bytes()
    room = _PLACEHOLDER.search(program)
    assert room
    path = os.fsencode(library.absolute())
    if not library.is_file() or len(path) > len(room[0]) or b"$" in path:
        raise CrashlineError(
            f"--preload {library} is not a file with a path of up to 1,000 bytes and without `$`. "
            "Name the library that you would put in LD_PRELOAD."
        )
    return program.replace(room[0], path.ljust(len(room[0]), b"\0"))


class Volume:
    """There is one pool, at the path that the library knows, so one workload runs at a time."""

    can_remount = False
    # What the kernel says of a path or a descriptor that only the library knows.
    errors_of_bypass: tuple[int, ...] = (errno.ENOENT, errno.EBADF)

    def __init__(self, file_system: PreloadedFileSystem, prefix: str, folder: Path) -> None:
        self._file_system, self._prefix, self._folder = file_system, prefix, folder
        self._pool = file_system.pool.absolute()
        self._program = folder / "posix"
        self._program.write_bytes(_bound_to(file_system.library))
        self._program.chmod(0o700)

    def _run(self, script: str) -> tuple[int, str]:
        command = ["/bin/sh", "-c", fill_script(script, str(self._pool))]
        try:
            return run_captured(command, program_environment(), _COMMAND_SECONDS_MAX)
        except TimeoutError:
            raise CrashlineError(f"`{script}` hangs. Make it end by itself first.") from None

    def wipe_volatile(self) -> None:
        """Removes the --volatile files, which describe the volume as the last workload left it."""
        for path in self._file_system.volatile:
            Path(path).unlink(missing_ok=True)

    def make_empty(self) -> None:
        if self._file_system.mkfs:
            status, printed = self._run(self._file_system.mkfs)
            if status != 0:
                raise CrashlineError(f"--mkfs failed. Make it succeed first.{tail(printed)}")
        if not self._pool.is_file():
            raise CrashlineError(f"there is no pool {self._pool}. Make one, or give --mkfs.")
        _copy(self._pool, self._folder / "empty")
        if len(self._list_without_crash()) > 1:
            raise CrashlineError(f"{self._prefix} is not empty. Give an empty volume, or --mkfs.")
        # A call that the listing needs and the library lacks must not pass for a lost file.
        self.run_unrecorded([parse_call("create f"), parse_call("append f 1")])
        self._list_without_crash()

    def _list_without_crash(self) -> Tree:
        self.wipe_volatile()
        listing = self._folder / "tree"
        status, printed = self._run(f"{{ {self.oracle().observe}\n}} >{shlex.quote(str(listing))}")
        if status != 0:
            raise CrashlineError(
                f"with no crash, the volume cannot be recovered, listed at {self._prefix} and "
                "given a file. Check --preload, --at, the library's own settings and the "
                f"commands.{tail(printed)}"
            )
        return parse_output(listing.read_bytes()).tree

    def _start(self) -> None:
        """With its volatile files gone, the library may need --recover to make them."""
        if self._file_system.volatile and self._file_system.recover:
            status, printed = self._run(self._file_system.recover)
            if status != 0:
                raise CrashlineError(
                    f"--recover failed on the empty volume. Make it succeed first.{tail(printed)}"
                )

    def target(self, calls: Sequence[Call]) -> Target:
        """Empties the volume for these calls."""
        self.wipe_volatile()
        _copy(self._folder / "empty", self._pool)
        self._start()
        plan, results = self._folder / "plan", self._folder / "results"
        plan.write_bytes(b"".join(encode(*pair) for pair in seeded([RESET, *calls])))
        results.write_bytes(b"")
        command = (str(self._program), "run", self._prefix, str(plan), str(results))
        return ReadyTarget(
            pool=str(self._pool), workload=command, volatile=self._file_system.volatile
        )

    def results(self) -> list[int]:
        """The result of each call that the last target has made. The first is a RESET's."""
        return [int(word) for word in (self._folder / "results").read_text().split()]

    def run_unrecorded(self, calls: Sequence[Call]) -> list[int]:
        self._run(shlex.join(self.target(calls).workload))
        return self.results()[1:]

    def oracle(self) -> Oracle:
        inspect = shlex.join([str(self._program), "inspect", self._prefix]) + " {pool}"
        recover, fsck = (
            script and f"(\n{script}\n) >&2"
            for script in (self._file_system.recover, self._file_system.fsck)
        )
        return Oracle(
            observe=" && ".join(filter(None, (recover, inspect, fsck))),
            volatile=self._file_system.volatile,
        )


@contextmanager
def empty_volume(file_system: PreloadedFileSystem) -> Iterator[Volume]:
    """Moves the user's pool aside for an empty one, and puts it back afterwards."""
    pool = file_system.pool.resolve()
    with locked([pool]), _empty_volume(file_system, pool) as volume:
        yield volume


@contextmanager
def _empty_volume(file_system: PreloadedFileSystem, pool: Path) -> Iterator[Volume]:
    prefix = checked_prefix(file_system.at, pool)
    if os.path.lexists(prefix):
        raise CrashlineError(
            f"--at {prefix} exists on the host, so a call that the library passes on would reach "
            "it. Choose a prefix that does not."
        )
    if pool.exists() and not pool.is_file():
        raise CrashlineError(f"the pool {pool} is not a regular file. Name the file to be mapped.")
    aside = pool.with_name(f"{pool.name}.before-crashline")
    if os.path.lexists(aside):
        raise CrashlineError(
            f"{aside} is the pool as it was before a campaign that was killed. "
            f"Rename it to {pool.name}."
        )
    for path in filter(os.path.lexists, file_system.volatile):
        raise CrashlineError(f"--volatile {path} exists, and may be in use. Remove it first.")
    existed = pool.exists()
    with scratch_folder(data_bytes(pool), executable=True) as folder:
        volume = Volume(file_system, prefix, folder)
        try:
            if existed:
                pool.rename(aside)
                _copy(aside, pool)
            volume.make_empty()
            yield volume
        finally:
            if aside.exists():
                aside.replace(pool)
            elif not existed:
                pool.unlink(missing_ok=True)
            volume.wipe_volatile()
