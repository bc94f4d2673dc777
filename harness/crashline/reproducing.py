"""Writes the crash images of a finding."""

import os
from contextlib import ExitStack
from pathlib import Path

from crashline.errors import CrashlineError
from crashline.pools import check_folder, image_names, stand_ins
from crashline.scratch import atomic_output, check_distinct
from crashline.trace import Trace


def _write(trace: Trace, finding_id: str, images: list[Path], label: Path) -> None:
    with ExitStack() as outputs:
        partials = [outputs.enter_context(atomic_output(path, streams=False)) for path in images]
        existing = trace.native.write_images(
            os.fsencode(finding_id), [os.fsencode(path) for path in partials], os.fsencode(label)
        )
    for number, image in enumerate(images):
        if len(images) > 1 and not existing >> number & 1:
            image.unlink()


def reproduce(path: Path, finding_id: str, output: Path) -> list[Path]:
    """Returns what `{pool}`, `{pool2}`... stand for. With several files, `output` is a folder."""
    trace = Trace(path)
    info = trace.info
    if len(info.pools) == 1 and not info.poolsets:
        _write(trace, finding_id, [output], output)
        return [output]

    check_folder(output)
    folder = output.resolve()
    if info.poolsets and any(letter.isspace() or letter == "#" for letter in str(folder)):
        raise CrashlineError(f"a poolset cannot name files in {folder}. Choose a plainer path.")
    is_new = not folder.exists()
    folder.mkdir(exist_ok=True)
    files = [folder / name for name in image_names(info)]
    originals = [Path(pool.path) for pool in info.pools] + [Path(s.path) for s in info.poolsets]
    try:
        for file in files:
            check_distinct(file, path, *originals)
        _write(trace, finding_id, files[: len(info.pools)], output)
    except BaseException:
        if is_new:
            folder.rmdir()
        raise
    return stand_ins(info, files[: len(info.pools)], folder)
