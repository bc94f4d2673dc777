"""Writes the crash images of a finding."""

import os
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from crashline.sandbox.pools import check_folder, image_names, refuse_within_pools, stand_ins
from crashline.trace.reading import Trace, TraceInfo
from crashline.util.errors import CrashlineError
from crashline.util.scratch import atomic_output, check_writable


def _write(trace: Trace, finding_id: str, images: list[Path], label: Path) -> None:
    if trace.native.tree:
        _write_files(trace, finding_id, images)
        return
    with ExitStack() as outputs:
        partials = [outputs.enter_context(atomic_output(path, streams=False)) for path in images]
        existing = trace.native.write_images(
            os.fsencode(finding_id), [os.fsencode(path) for path in partials], os.fsencode(label)
        )
    for number, image in enumerate(images):
        if len(images) > 1 and not existing >> number & 1:
            image.unlink()


def _keep_links_within(made: Path, pool: Path, image: Path) -> None:
    """An absolute link into the pool would lead to the real files, and not to the image's."""
    for folder, folders, files in os.walk(made):
        for link in filter(Path.is_symlink, (Path(folder, name) for name in folders + files)):
            if (target := link.readlink()).is_relative_to(pool):
                link.unlink()
                link.symlink_to(image / target.relative_to(pool))


def _write_files(trace: Trace, finding_id: str, images: list[Path]) -> None:
    """For a trace with a tree of files. A folder replaces only an empty one."""
    for image, pool in zip(images, trace.info.pools, strict=True):
        if not pool.is_folder:
            check_writable(image)
        elif image.exists() and (not image.is_dir() or any(image.iterdir())):
            raise CrashlineError(f"cannot write the folder {image}: it exists. Name a new one.")
    images = [image.resolve() for image in images]
    names = [f"{number}" for number in range(len(images))]
    try:
        with TemporaryDirectory(".partial", ".crashline-", images[0].parent) as partial:
            (made := Path(partial, "made")).mkdir()
            (scratch := Path(partial, "scratch")).mkdir()
            trace.native.write_folder(
                os.fsencode(finding_id), bytes(made), [*map(os.fsencode, names)], bytes(scratch)
            )
            for name, image, pool in zip(names, images, trace.info.pools, strict=True):
                _keep_links_within(made / name, Path(pool.path), image)
                if image.exists() and not image.is_file() and not image.is_dir():
                    raise CrashlineError(
                        f"cannot write {image}: it is not a regular file. Name one."
                    )
                if (made / name).exists():
                    (made / name).replace(image)
                else:
                    image.unlink(missing_ok=True)
    except OSError as error:
        raise CrashlineError(
            f"cannot write {images[0]}: {error.strerror}. Choose another path."
        ) from error


def _is_one_file(info: TraceInfo) -> bool:
    """Or one folder."""
    return len(info.pools) == 1 and not info.poolsets


def image_paths(path: Path, output: Path) -> list[Path]:
    """The files that `reproduce` writes, but for those in a folder that it has yet to make."""
    info = Trace(path).info
    if _is_one_file(info):
        return [] if info.folders else [output]
    paths = [output / name for name in image_names(info)] if output.is_dir() else []
    return [path for path in paths if not path.is_dir()]


def reproduce(path: Path, finding_id: str, output: Path) -> list[Path]:
    """Returns what `{pool}`, `{pool2}`... stand for. With several files, `output` is a folder."""
    trace = Trace(path)
    info = trace.info
    refuse_within_pools(info, output, str(output), "Write it elsewhere.")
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
