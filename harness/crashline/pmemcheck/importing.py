"""Turns a pmemcheck store log into a trace."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from crashline import _engine
from crashline.pmemcheck.log_stream import LogScanner, open_unpacked, read_block
from crashline.result.report import Frame
from crashline.trace.reading import PoolNames, TraceInfo
from crashline.util.errors import CrashlineError
from crashline.util.scratch import atomic_output, scratch_folder
from crashline.util.terminal import counted

# Inlined frames are run together with no separator.
_FRAME_START = re.compile(r"(?:^|;|(?<=\)))(?=0x[0-9A-F]+: )")
_COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")


class Imported(NamedTuple):
    """See LogImporter::Findings in harness/engine/pmemcheck/log_importer.hpp."""

    stores: int
    flushes: int
    fences: int
    stray_stores: int
    ambiguous_flushes: int
    may_lack_offset: bool
    files: list[bytes]
    mappings: list[tuple[int, int]]
    stacks: list[bytes]
    markers: list[tuple[bytes, bool]]
    processes: int

    @property
    def warnings(self) -> list[str]:
        candidates = (
            (
                self.stray_stores,
                f"Left out: {counted(self.stray_stores, 'store')} to memory of no registered file.",
            ),
            (
                self.ambiguous_flushes,
                f"The log has {counted(self.ambiguous_flushes, 'record')} of a flush of 64 "
                "unaligned bytes, taken for an instruction, which covers one line. If that is a "
                "VALGRIND_PMC_DO_FLUSH of two lines, log again with `crashline pmemcheck`.",
            ),
            (
                self.may_lack_offset,
                "Only a part of the file was mapped, and is taken to start at offset 0 as the log "
                "says. libpmem2 says so wherever it maps; if it mapped elsewhere, the images are "
                "wrong.",
            ),
            (
                self.processes > 1,
                f"The log is of {counted(self.processes, 'process')}. Their records are taken in "
                "the order in which they were written, which is right only if they took turns.",
            ),
        )
        return [text for applies, text in candidates if applies]


def parse_frame(text: str) -> Frame:
    """Valgrind's `0x4005D6: main (record.c:26)`, or `0x4005D6: ??? (in libpmem.so.1)`."""
    address, _, rest = text.partition(": ")
    where = ""
    if rest.endswith(")") and " (" in rest:
        rest, _, where = rest[:-1].rpartition(" (in " if " (in " in rest else " (")
    function = address.lower() if rest in ("???", "") else rest
    file, _, line = where.rpartition(":")
    if file and re.fullmatch(r"[0-9]{1,9}", line):
        return Frame(function=function, object="", file=file, line=int(line))
    return Frame(function=function, object=where)


def frame_texts(stack: bytes) -> list[str]:
    return [part for part in _FRAME_START.split(stack.decode(errors="replace")) if part]


@contextmanager
def _plain_image(image: Path) -> Iterator[Path]:
    """By its name, since a pool may begin with any bytes."""
    if not image.is_file():
        raise CrashlineError(f"there is no file {image}. Give the pool as it was before the run.")
    if image.suffix not in _COMPRESSED_SUFFIXES:
        yield image
        return
    with scratch_folder(1 << 30) as scratch, open_unpacked(image) as packed:
        with (scratch / "image").open("wb") as plain:
            while block := read_block(packed.read, image, plain.tell()):
                if block.count(0) == len(block):
                    plain.seek(len(block), os.SEEK_CUR)
                else:
                    plain.write(block)
            plain.truncate()
        yield scratch / "image"


def _read(log: Path, importer: _engine.LogImporter) -> Imported:
    scanner = LogScanner(log, importer.feed)
    scanner.scan()
    importer.check_whole()
    found = Imported._make((*importer.found(), scanner.processes))
    if not found.files:
        raise CrashlineError(
            f"{log} has no store to a registered file, so there is nothing to check. "
            "Log a program that maps its pool with PMDK, or that registers the file itself."
        )
    return found


def survey_log(log: Path) -> Imported:
    """Reads a log for its files and markers alone."""
    return _read(log, _engine.LogImporter(os.fsencode(log), [], b"", b"", [], True))


def import_log(
    log: Path,
    image: Path,
    output: Path,
    *,
    file: str | None = None,
    others: Sequence[tuple[Path, str]] = (),
    markers_are_operations: bool = False,
) -> Imported:
    """`file` is the pool's path in the log, which is needed if it has stores to several.

    `others` are the images and paths of further pools.
    """
    files = [file, *(path for _, path in others)] if file else []
    with ExitStack() as stack:
        images = [
            stack.enter_context(_plain_image(each))
            for each in (image, *(pair[0] for pair in others))
        ]
        partial = stack.enter_context(atomic_output(output, streams=False))
        importer = _engine.LogImporter(
            os.fsencode(log),
            [os.fsencode(each) for each in images],
            os.fsencode(partial),
            os.fsencode(output),
            [os.fsencode(each) for each in files],
            markers_are_operations,
        )
        found = _read(log, importer)
        stored = [os.fsdecode(path) for path in found.files]
        for path in files:
            if path not in stored:
                names = ", ".join(stored[:8])
                raise CrashlineError(f"{log} has no store to {path}. Give --file one of: {names}.")
        pools = [PoolNames(path=path, given=path) for path in files or stored]
        info = TraceInfo(pools=pools, imported_from="pmemcheck")
        info.set_stacks([list(map(parse_frame, frame_texts(stack))) for stack in found.stacks])
        importer.finish(info.encode())
    return found
