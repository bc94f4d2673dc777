"""Writes the crash images of a finding."""

import os
from contextlib import ExitStack
from pathlib import Path

from crashline.sandbox.pools import check_folder, image_names, stand_ins
from crashline.trace.reading import Trace, TraceInfo
from crashline.util.errors import CrashlineError
from crashline.util.scratch import atomic_output


def _write(trace: Trace, finding_id: str, images: list[Path], label: Path) -> None:
    with ExitStack() as outputs:
        partials = [outputs.enter_context(atomic_output(path, streams=False)) for path in images]
        existing = trace.native.write_images(
            os.fsencode(finding_id), [os.fsencode(path) for path in partials], os.fsencode(label)
        )
    for number, image in enumerate(images):
        if len(images) > 1 and not existing >> number & 1:
            image.unlink()


def _is_one_file(info: TraceInfo) -> bool:
    return len(info.pools) == 1 and not info.poolsets


def image_paths(path: Path, output: Path) -> list[Path]:
    """The files that `reproduce` writes, but for those in a folder that it has yet to make."""
    info = Trace(path).info
    if _is_one_file(info):
        return [output]
    return [output / name for name in image_names(info)] if output.is_dir() else []


def reproduce(path: Path, finding_id: str, output: Path) -> list[Path]:
    """Returns what `{pool}`, `{pool2}`... stand for. With several files, `output` is a folder."""
    trace = Trace(path)
    info = trace.info
    if _is_one_file(info):
        _write(trace, finding_id, [output], output)
        return [output]

    check_folder(output)
    folder = output.resolve()
    if info.poolsets and any(letter.isspace() or letter == "#" for letter in str(folder)):
        raise CrashlineError(f"a poolset cannot name files in {folder}. Choose a plainer path.")
    is_new = not folder.exists()
    folder.mkdir(exist_ok=True)
    files = [folder / name for name in image_names(info)]
    try:
        _write(trace, finding_id, files[: len(info.pools)], output)
    except BaseException:
        if is_new:
            folder.rmdir()
        raise
    return stand_ins(info, files[: len(info.pools)], folder)
