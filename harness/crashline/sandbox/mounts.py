"""Shows programs a file system in which some paths lead elsewhere, for --as and --volatile.

The folder that holds such a path is covered, in a private mount namespace, by a stand-in on which
each of its other entries is mounted. So raw system calls and static programs see the same.
"""

import os
import secrets
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from crashline.util.errors import CrashlineError
from crashline.util.processes import run_supervised

_ENTRIES_MAX = 4096


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) if "*" in pattern else name == pattern


def lies_in(path: Path, pattern: Path) -> bool:
    """Whether `path` is, or is beneath, one that `pattern` names. Its last part may have `*`."""
    return any(
        each.parent == pattern.parent and _matches(each.name, pattern.name)
        for each in (path, *path.parents)
    )


def matching(pattern: Path) -> list[Path]:
    entries = pattern.parent.iterdir() if pattern.parent.is_dir() else ()
    return sorted(entry for entry in entries if _matches(entry.name, pattern.name))


def can_mount(folder: Path) -> bool:
    """Whether this machine allows private mounts. It tries one of `folder` on itself."""
    options = ["mount", str(folder), str(folder)]
    quiet = subprocess.DEVNULL
    return run_supervised(["/bin/sh", "-c", ":"], options=options, stdin=quiet, stderr=quiet) == 0


@dataclass
class _Cover:
    """A real folder, and the stand-in folder that is mounted over it."""

    real: Path
    stand_in: Path
    diverted: list[Path] = field(default_factory=list)
    """The entries that hide the real ones, relative to either folder."""
    carried: dict[str, Path | None] = field(default_factory=dict)
    """The real entries that show through, by name. A symbolic link is copied, and has its target
    here; any other entry is mounted, and has None."""

    def made(self, folder: Path = Path()) -> Iterator[Path]:
        """What programs left in the stand-in, but for the diverted paths and their folders."""
        for entry in sorted((self.stand_in / folder).iterdir()):
            rest = folder / entry.name
            target = entry.readlink() if entry.is_symlink() else None
            if any(lies_in(rest, path) for path in self.diverted):
                continue
            if not target and entry.is_dir() and any(rest in p.parents for p in self.diverted):
                yield from self.made(rest)
            elif (str(rest), target) not in self.carried.items():
                yield rest

    def options(self) -> Iterator[str]:
        entries = [
            entry
            for entry in sorted(self.real.iterdir())
            if not any(_matches(entry.name, path.parts[0]) for path in self.diverted)
        ]
        if len(entries) > _ENTRIES_MAX:
            raise CrashlineError(
                f"{self.real} has more than {_ENTRIES_MAX:,} entries, which is the limit for a "
                "folder with a path of --as or --volatile. Clear it out, or use another."
            )
        for entry in entries:
            place = self.stand_in / entry.name
            is_link = os.path.islink(entry)  # noqa: PTH114 (Path's may raise)
            if not os.path.lexists(place):
                self.carried[entry.name] = None
                if is_link:
                    with suppress(FileNotFoundError):
                        place.symlink_to(entry.readlink())
                        self.carried[entry.name] = place.readlink()
                elif os.path.isdir(entry):  # noqa: PTH112
                    place.mkdir()
                else:
                    place.touch()
            if entry.name in self.carried and not is_link:
                yield from ("carry", str(entry), str(place))
        yield from ("mount", str(self.stand_in), str(self.real))


class Mounts:
    """The private mounts of one program, with their stand-in folders in `home`."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._covers: dict[Path, _Cover] = {}

    def divert(self, path: Path) -> Path:
        """Hides what is at `path`. Returns the scratch path of what programs will find there."""
        real = next(folder for folder in path.parents if folder.is_dir())
        if real not in self._covers:
            self._covers[real] = _Cover(real, self._home / f"cover-{len(self._covers)}")
            self._covers[real].stand_in.mkdir()
        cover, rest = self._covers[real], path.relative_to(real)
        cover.diverted.append(rest)
        (cover.stand_in / rest).parent.mkdir(parents=True, exist_ok=True)
        return cover.stand_in / rest

    def options(self) -> list[str]:
        """For the supervisor. Inner folders come first, since an outer mount copies theirs."""
        covers = sorted(self._covers.values(), key=lambda cover: -len(cover.real.parts))
        try:
            return [word for cover in covers for word in cover.options()]
        except OSError as error:
            raise CrashlineError(
                f"cannot stand in for {error.filename}: {error.strerror}. --as and --volatile need "
                "paths in folders that you can list."
            ) from error

    def check(self) -> None:
        """Refuses a machine on which the mounts cannot be made."""
        said = self._home / "mount-errors"
        with said.open("wb") as errors:
            status = run_supervised(
                ["/bin/sh", "-c", ":"],
                options=self.options(),
                stdin=subprocess.DEVNULL,
                stderr=errors.fileno(),
            )
        if status != 0:
            raise CrashlineError(
                f"--as and --volatile need mounts of their own, but "
                f"{said.read_text(errors='replace').strip()}. Allow user namespaces: on Ubuntu "
                "with `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`, and in Docker "
                "with --cap-add SYS_ADMIN --security-opt apparmor=unconfined."
            )

    def move_out_new_files(self) -> list[tuple[Path, Path]]:
        """Moves what programs made beside a diverted path to the real folder.

        Returns each file that could not be moved, with the real path that it was meant for.
        """
        stuck = []
        for cover in self._covers.values():
            for rest in cover.made():
                made, meant = cover.stand_in / rest, cover.real / rest
                with suppress(OSError):
                    link_target = cover.carried.get(str(rest))
                    if link_target and meant.is_symlink() and meant.readlink() == link_target:
                        meant.unlink()  # the program replaced its copy of this link
                    if not os.path.lexists(meant):
                        meant.parent.mkdir(parents=True, exist_ok=True)
                        shutil.move(made, meant)
                if os.path.lexists(made):
                    stuck.append((made, meant))
        return stuck


def _inode(path: Path) -> int | None:
    return path.stat().st_ino if path.exists() else None


@contextmanager
def pools_at_aliases(
    pools: Sequence[Path], aliases: Sequence[str]
) -> Iterator[tuple[Mounts, list[Path]]]:
    """Mounts that show each pool at its alias too, and the scratch path behind each alias.

    That path is a hard link to the pool, so programs can also create, remove and replace it.
    """
    home = pools[0].parent / f".crashline-{secrets.token_hex(6)}"
    mounts = Mounts(home)
    if not aliases:
        yield mounts, []
        return
    links: list[tuple[Path, Path, int | None]] = []
    try:
        try:
            home.mkdir(mode=0o700)
            for pool, alias in zip(pools, aliases, strict=False):
                place = mounts.divert(Path(alias))
                if pool.exists():
                    os.link(pool, place)
                links.append((pool, place, _inode(place)))
        except OSError as error:
            raise CrashlineError(
                f"--as cannot link the pool in {home.parent}: {error.strerror}. Keep the pools in "
                "one folder that you can write to."
            ) from error
        mounts.check()
        yield mounts, [place for _, place, _ in links]
    finally:
        for pool, place, before in links:
            if _inode(place) is None and before is not None:
                pool.unlink(missing_ok=True)
            elif _inode(place) != before:
                shutil.move(place, pool)
        if stuck := mounts.move_out_new_files():
            made, meant = stuck[0]
            raise CrashlineError(
                f"{meant} was made beside an --as path, and cannot be moved to the real folder. It "
                f"is kept as {made}. Have it made in a folder that you can write to, and remove "
                f"{home}."
            )
        shutil.rmtree(home, ignore_errors=True)
