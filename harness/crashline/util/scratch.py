"""Temporary folders that never outlive a command, and output that appears whole or not at all."""

import errno
import os
import re
import secrets
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from crashline.util import image_store
from crashline.util.errors import CrashlineError

_MEMORY = Path("/dev/shm")
_HEADROOM_BYTES = 256 << 20
# Scratch paths go into LD_PRELOAD and Valgrind options, which have no way to quote.
_PLAIN_PATH = re.compile(r"[\w./+@=,-]+", re.ASCII)
_STANDARD_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds back Ctrl-C until the block, such as the clean-up after an earlier one, is done."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _base(needed_bytes: int, executable: bool) -> Path:
    """`TMPDIR` if set; otherwise memory when there is room, since recovery code calls fsync."""
    if (
        not os.environ.get("TMPDIR")
        and os.access(_MEMORY, os.W_OK)
        and not (executable and os.statvfs(_MEMORY).f_flag & os.ST_NOEXEC)
        and shutil.disk_usage(_MEMORY).free > 2 * needed_bytes + _HEADROOM_BYTES
    ):
        return _MEMORY
    base = Path(tempfile.gettempdir()).resolve()
    return base if _PLAIN_PATH.fullmatch(str(base)) else Path("/tmp")


@contextmanager
def scratch_folder(needed_bytes: int = 0, *, executable: bool = False) -> Iterator[Path]:
    """A private folder, removed on the way out."""
    base = image_store.current.scratch or _base(needed_bytes, executable)
    folder = base / f"crashline-{secrets.token_hex(6)}"
    try:
        try:
            folder.mkdir(mode=0o700)
        except OSError as error:
            raise CrashlineError(
                f"cannot make a scratch folder in {base}: {error.strerror}. "
                "Point TMPDIR at a folder with free space."
            ) from error
        yield folder
    finally:
        with uninterrupted():
            shutil.rmtree(folder, ignore_errors=True)


def check_writable(path: Path) -> None:
    """Refuses an output path before the work starts, rather than after it."""
    if path.is_dir():
        raise CrashlineError(f"cannot write {path}: it is a folder. Name a file.")
    if _is_special(path):
        return
    folder = path.resolve().parent
    if not folder.is_dir():
        raise CrashlineError(f"cannot write {path}: there is no folder {folder}. Create it first.")
    if not os.access(folder, os.W_OK):
        raise CrashlineError(f"cannot write {path}: {folder} is not writable. Choose another path.")


def _identity(path: Path) -> object:
    """Equal for all the names and links of one file, whether or not it exists yet."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuses an output that would replace one of the inputs, or another of the outputs."""
    if not (outputs := list(outputs)):
        return
    taken = {_identity(path): path for path in reversed(list(inputs))}
    for output in outputs:
        if other := taken.get(identity := _identity(output)):
            raise CrashlineError(f"writing {output} would replace {other}. Choose another path.")
        taken[identity] = output


def _descriptor(path: Path) -> int | None:
    """The open descriptor that a path such as /dev/stdout stands for."""
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]{1,9})", str(path))
    return int(numbered[1]) if numbered else _STANDARD_STREAMS.get(str(path))


def _is_special(path: Path) -> bool:
    return path.exists() and (not path.is_file() or _descriptor(path) is not None)


@contextmanager
def _sent_to(descriptor: int) -> Iterator[Path]:
    """Opening the descriptor's path anew would erase a file that output is redirected to."""
    with scratch_folder() as scratch:
        yield scratch / "output"
        sys.stdout.flush()
        with (scratch / "output").open("rb") as text, open(descriptor, "wb", closefd=False) as out:
            shutil.copyfileobj(text, out)


@contextmanager
def atomic_output(path: Path, *, streams: bool = True) -> Iterator[Path]:
    """Yields a path to write, which replaces `path` if the block ends without an exception.

    A device or a pipe, such as /dev/stdout, cannot be replaced: it is written in place, or
    refused if the writer needs a real file and so has no use for `streams`.
    """
    check_writable(path)
    try:
        if _is_special(path):
            if not streams:
                raise CrashlineError(f"cannot write {path}: it is not a regular file. Name one.")
            descriptor = _descriptor(path)
            with nullcontext(path) if descriptor is None else _sent_to(descriptor) as stream:
                yield stream
            return
        target = path.resolve()
        partial = target.with_name(f".crashline-{secrets.token_hex(6)}.partial")
        try:
            yield partial
            with partial.open("rb") as written:
                os.fsync(written.fileno())
            partial.replace(target)
        finally:
            with uninterrupted():
                partial.unlink(missing_ok=True)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        step = "Free some space or choose another path." if full else "Choose another path."
        raise CrashlineError(f"cannot write {path}: {error.strerror}. {step}") from error
