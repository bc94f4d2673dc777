"""The files and folders that crash together: those of --pool, or a PMDK poolset's parts."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby, zip_longest
from pathlib import Path

from crashline import _engine
from crashline.sandbox.mounts import can_mount, lies_in
from crashline.settings import Target
from crashline.trace.reading import PoolNames, PoolSet, Trace, TraceInfo
from crashline.util import image_store
from crashline.util.errors import CrashlineError
from crashline.util.scratch import check_writable

_SIGNATURE = b"PMEMPOOLSET"
_POOLSET_MAX_BYTES = 1 << 20
_PART = re.compile(r"(\s*(?:\d+[A-Za-z]*|AUTO)\s+)(/[^\s#]*)(\s*(?:#.*)?)")
_OTHER_LINE = re.compile(r"(PMEMPOOLSET|REPLICA|OPTION(\s+\w+)+)?")


def check_pool(pool: Path) -> None:
    if pool.exists() and not (pool.is_file() or pool.is_dir() or image_store.is_dax_device(pool)):
        raise CrashlineError(
            f"the pool {pool} is not a regular file or a folder. Name the program's own."
        )


def refuse_links_to_real_files(trace: Trace, scratch: Path) -> None:
    """Only a mount makes an absolute link into a pool lead to the crash image."""
    tree = trace.native.tree
    targets = [Path(os.fsdecode(text)) for text in (tree.link_targets() if tree else [])]
    real = [Path(os.path.realpath(target)) for target in targets if target.is_absolute()]
    inward = [path for path in real if any(map(path.is_relative_to, trace.info.folders))]
    if inward and not can_mount(scratch):
        raise CrashlineError(
            f"the pool has a symbolic link to {inward[0]}, which cannot lead to the crash image "
            "without user namespaces. Allow them, or make the link relative."
        )


def refuse_within_pools(info: TraceInfo, path: Path, what: str, step: str) -> None:
    for folder in info.folders:
        if Path(os.path.realpath(path)).is_relative_to(folder):
            raise CrashlineError(
                f"{what} is in the pool {folder}, where everything crashes. {step}"
            )


def check_folder(folder: Path) -> None:
    """Refuses a folder for output before the work starts."""
    if folder.exists() and not folder.is_dir():
        raise CrashlineError(
            f"there are several files to write, and {folder} is a file. Name a folder."
        )
    check_writable(folder / "file" if folder.exists() else folder)


def read_poolset(path: Path) -> str | None:
    """Its text, if the file is one."""
    if not path.is_file():
        return None
    try:
        with path.open("rb") as file:
            if file.read(len(_SIGNATURE)) != _SIGNATURE:
                return None
            rest = file.read(_POOLSET_MAX_BYTES)
    except OSError as error:
        raise CrashlineError(f"cannot read {path}: {error.strerror}. Check its mode.") from error
    if len(rest) == _POOLSET_MAX_BYTES or b"\0" in rest:
        raise CrashlineError(f"the poolset {path} is not a text of under 1 MiB. Correct it.")
    return os.fsdecode(_SIGNATURE + rest)


def _parts(poolset: PoolSet) -> Iterator[str]:
    for number, line in enumerate(poolset.text.split("\n"), 1):
        part = _PART.fullmatch(line)
        if not part and not _OTHER_LINE.fullmatch(line.partition("#")[0].strip()):
            raise CrashlineError(
                f"line {number} of the poolset {poolset.given} is not a size and an absolute path, "
                "REPLICA or OPTION. Correct it; remote replicas cannot be checked."
            )
        if part:
            yield part[2]


def _refuse_repeats(pools: Sequence[PoolNames]) -> None:
    seen: dict[object, str] = {}
    for pool in pools:
        path = Path(pool.path)
        key = (path.stat().st_dev, path.stat().st_ino) if path.exists() else path
        if key in seen:
            raise CrashlineError(f"{seen[key]} and {pool.given} are one file. Give --pool it once.")
        seen[key] = pool.given


def real_paths(target: Target) -> set[Path]:
    """Of each pool, and of each part that a poolset now lists. An invalid poolset is no error."""
    paths = {Path(os.path.realpath(pool)) for pool in target.pools}
    with suppress(CrashlineError):
        paths |= {Path(pool.path) for pool in describe_pools(target).pools}
    return paths


def describe_pools(target: Target) -> TraceInfo:
    """Call it after the set-up, which may write a poolset."""
    info = TraceInfo(pools=[], volatile=target.volatile_paths)
    for given, alias in zip_longest(target.pools, target.alias_paths):
        path = Path(given).resolve()
        text = read_poolset(path)
        if text is None:
            info.pools.append(PoolNames(path=str(path), given=given, alias=alias))
            continue
        if alias:
            raise CrashlineError(f"--as cannot stand for the poolset {given}. Leave it out.")
        poolset = PoolSet(path=str(path), given=given, text=text)
        if not (parts := list(_parts(poolset))):
            raise CrashlineError(f"the poolset {given} has no part. List its files in it.")
        number = len(info.poolsets)
        info.pools += [PoolNames(path=os.path.realpath(p), given=p, poolset=number) for p in parts]
        info.poolsets.append(poolset)
    if len(info.pools) > _engine.POOLS_MAX:
        raise CrashlineError(
            f"there are {len(info.pools)} pools, and the limit is {_engine.POOLS_MAX}. Use fewer."
        )
    for pool in info.pools:
        check_pool(Path(pool.path))
        pool.is_folder = os.path.isdir(pool.path) or None  # noqa: PTH112 (Path.is_dir may raise)
        if pool.is_folder and pool.alias:
            raise CrashlineError(f"--as cannot stand for the folder {pool.given}. Leave it out.")
    _refuse_repeats(info.pools)
    for pool in info.pools:
        refuse_within_pools(
            info, Path(pool.path).parent, pool.given, "Give --pool only the folder."
        )
    return info


def check_volatile(info: TraceInfo, scratch: Path | None = None) -> None:
    for pattern in info.volatile:
        if scratch and lies_in(scratch, Path(pattern)):
            raise CrashlineError(
                f"--volatile {pattern} takes in crashline's own files. Name just the program's."
            )
        refuse_within_pools(
            info,
            Path(pattern).parent,
            f"the volatile {pattern}",
            "Leave out --volatile, and keep the socket of --ready elsewhere.",
        )
        for pool in info.pools:
            if any(lies_in(Path(path), Path(pattern)) for path in (pool.path, pool.alias) if path):
                raise CrashlineError(
                    f"--volatile {pattern} takes in the pool {pool.given}. Name just the files "
                    "that a power failure wipes."
                )


def image_names(info: TraceInfo) -> list[str]:
    """A file name for the image of each pool, and then for each poolset.

    It is the file's own name, unless that needs quoting or is taken. So a checker that finds one
    file by the name of another finds the right image.
    """
    names: list[str] = []
    for path in [pool.path for pool in info.pools] + [each.path for each in info.poolsets]:
        name = re.sub(r"[^\w.-]", "_", Path(path).name, flags=re.ASCII)[-100:].strip(".") or "pool"
        while name in names:
            name = f"{len(names) + 1}-{name}"
        names.append(name)
    return names


def stand_ins(info: TraceInfo, images: Sequence[Path], folder: Path) -> list[Path]:
    """What `{pool}`, `{pool2}`... are for these images. A poolset is written anew in `folder`."""
    paths: list[Path] = []
    set_names = image_names(info)[len(info.pools) :]
    pairs = zip(info.pools, images, strict=True)
    for number, group in groupby(pairs, lambda pair: pair[0].poolset):
        members = (image for _, image in group)
        if number is None:
            paths += members
            continue
        lines = [
            f"{part[1]}{next(members, '')}{part[3]}" if (part := _PART.fullmatch(line)) else line
            for line in info.poolsets[number].text.split("\n")
        ]
        paths.append(folder / set_names[number])
        paths[-1].write_bytes(os.fsencode("\n".join(lines)))
    return paths
