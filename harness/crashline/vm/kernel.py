"""Finds a kernel and a busybox for the guest, and caches the parts that it needs."""

import fcntl
import gzip
import hashlib
import lzma
import os
import re
import shutil
import struct
import subprocess
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path

from crashline.util import paths
from crashline.util.errors import CrashlineError
from crashline.util.programs import is_dynamic
from crashline.vm.packages import Apt, download, unpack

# A module that is not there is taken to be built in; the guest's init says so if it is not.
_MODULES = (
    *("virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay"),
    *("nd_pmem", "dax_pmem", "device_dax", "nfit"),
)
_FSDAX_MODULES = ("crc32c_generic", "ext4")
_METAPACKAGES = ("linux-image-amd64", "linux-image-generic")
_KERNEL_PACKAGE = re.compile(r"linux-(image|modules|binary)(-[a-z]+)*-\d\S*")
_KERNEL_MEMBER = re.compile(
    r".*/vmlinuz[^/]*|.*/kernel/(fs|lib|crypto|net/9p|drivers/(acpi|char|dax|nvdimm|virtio))/.*"
)
_PVH_NOTE = re.compile(rb"\x04\0\0\0[\x04\x08]\0\0\0\x12\0\0\0Xen\0")
_KERNEL_BYTES_MAX = 1 << 30
_CACHE_FORMAT = 1


def cache_folder() -> Path:
    return paths.cache_folder() / f"guest-{_CACHE_FORMAT}"


def _cached(name: str, fill: Callable[[Path, Path], None]) -> Path:
    """`fill` takes the folder to fill and another to work in. A folder appears whole or never."""
    folder = cache_folder() / name
    if folder.exists():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with (folder.parent / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                with tempfile.TemporaryDirectory(dir=folder.parent) as work:
                    partial = Path(work, "partial")
                    partial.mkdir()
                    fill(partial, Path(work))
                    partial.rename(folder)
    except OSError as error:
        raise CrashlineError(
            f"cannot assemble the guest in {folder.parent}: {error}. "
            "Point XDG_CACHE_HOME at a folder with 500 MB free."
        ) from error
    return folder


def _module_files(folder: Path) -> dict[str, Path]:
    return {path.name.partition(".")[0].replace("-", "_"): path for path in folder.rglob("*.ko*")}


def _read_module(path: Path) -> bytes:
    if path.suffix == ".zst":
        return subprocess.run(["zstd", "-dcq", path], stdout=subprocess.PIPE).stdout
    data = path.read_bytes()
    if path.suffix == ".xz":
        return lzma.decompress(data)
    return gzip.decompress(data) if path.suffix == ".gz" else data


def _copy_modules(source: Path, folder: Path) -> None:
    """The modules get names that sort in the order of loading."""
    files = _module_files(source)
    count = 0

    def add(name: str, group: str) -> None:
        nonlocal count
        if path := files.pop(name.replace("-", "_"), None):
            data = _read_module(path)
            needs = re.search(rb"\0depends=([\w,-]*)\0", data)
            for other in needs[1].decode().split(",") if needs else ():
                add(other, group)
            count += 1
            (folder / f"{count:03}-{name}.{group}.ko").write_bytes(data)

    for names, group in ((_MODULES, "all"), (_FSDAX_MODULES, "fsdax")):
        for name in names:
            add(name, group)


def _is_bzimage(image: bytes) -> bool:
    return image[0x202:0x206] == b"HdrS" and len(image) > 0x250


def _release(image: bytes) -> str:
    if _is_bzimage(image):
        start = 0x200 + int.from_bytes(image[0x20E:0x210], "little")
        found = re.match(rb"([\w.+~-]+) ", image[start : start + 256])
    else:
        found = re.search(rb"Linux version (\d[\w.+~-]+) ", image)
    return found[1].decode() if found else "unknown"


def _quick_to_boot(image: bytes) -> bytes:
    """The kernel inside a bzImage, if QEMU can enter it: unpacking it emulated takes seconds."""
    if not _is_bzimage(image):
        return image
    offset, length = struct.unpack_from("<II", image, 0x248)
    payload = image[(image[0x1F1] + 1) * 512 + offset :][:length]
    try:
        if payload.startswith(b"\x1f\x8b"):
            inner = zlib.decompressobj(31).decompress(payload, _KERNEL_BYTES_MAX)
        else:
            inner = lzma.LZMADecompressor().decompress(payload, _KERNEL_BYTES_MAX)
    except (lzma.LZMAError, zlib.error):
        return image
    return inner if _PVH_NOTE.search(inner) else image


def _fill_from_image(path: Path, folder: Path, modules: Path | None = None) -> None:
    image = path.read_bytes()
    if not _is_bzimage(image) and not image.startswith(b"\x7fELF"):
        raise CrashlineError(
            f"{path} is not a Linux kernel. Give --kernel a bzImage, a vmlinux or a kernel's .deb."
        )
    (folder / "kernel").write_bytes(_quick_to_boot(image))
    roots = (path.parent, path.parent.parent, path.parent.parent / "usr", Path("/"))
    places = (root / "lib/modules" / _release(image) for root in roots)
    if modules := modules or next((place for place in places if place.is_dir()), None):
        _copy_modules(modules, folder)


def _fill_from_packages(packages: list[Path], folder: Path, work: Path) -> None:
    unpacked = unpack(packages, _KERNEL_MEMBER, work)
    image = next(unpacked.glob("vmlinuz*"), None)
    if not image:
        raise CrashlineError(f"{packages[0]} holds no kernel. Give --kernel a package that does.")
    _fill_from_image(image, folder, unpacked)


def _kernel_packages(apt: Apt) -> list[str]:
    for metapackage in _METAPACKAGES:
        listed = apt.run("apt-cache", "depends", "--important", "--recurse", metapackage).stdout
        # Alternatives that conflict with the signed kernel are listed too.
        names = [n for n in listed.splitlines() if _KERNEL_PACKAGE.fullmatch(n)]
        if names := [name for name in names if "unsigned" not in name]:
            return names
    return []


def _fill_from_distribution(folder: Path, work: Path) -> None:
    for image in sorted(Path("/boot").glob("vmlinuz-*"), reverse=True):
        modules = Path("/lib/modules", image.name.removeprefix("vmlinuz-"))
        if os.access(image, os.R_OK) and {"9p", "nfit"} <= _module_files(modules).keys():
            _fill_from_image(image, folder, modules)
            return
    packages = download(_kernel_packages, work, "kernel", "Name a kernel with --kernel.")
    _fill_from_packages(packages, folder, work)


def find_kernel(given: Path | None) -> Path:
    """A folder with `kernel` and its modules, each named `*.all.ko` or `*.fsdax.ko`."""
    if given is None:
        return _cached("kernel", _fill_from_distribution)
    path = given.resolve()
    if not path.is_file() or not os.access(path, os.R_OK):
        raise CrashlineError(f"--kernel: there is no readable file {given}. Check the path.")
    status = path.stat()
    if status.st_size > _KERNEL_BYTES_MAX:
        raise CrashlineError(f"--kernel {given} is larger than 1 GiB. Give its bzImage.")

    def fill(folder: Path, work: Path) -> None:
        if path.suffix == ".deb":
            _fill_from_packages([path], folder, work)
        else:
            _fill_from_image(path, folder)

    key = hashlib.sha256(f"{path!r} {status.st_size} {status.st_mtime_ns}".encode()).hexdigest()
    return _cached(f"kernel-{key[:16]}", fill)


def find_busybox() -> Path:
    """Installing busybox-static would rebuild the host's initramfs, so it is only unpacked."""

    def fill(folder: Path, work: Path) -> None:
        installed = shutil.which("busybox")
        if not installed or is_dynamic(installed):
            advice = "Put a statically linked busybox on PATH."
            packages = download(lambda _: ["busybox-static"], work, "busybox", advice)
            installed = str(unpack(packages, re.compile(r".*/bin/busybox"), work) / "busybox")
        shutil.copyfile(installed, folder / "busybox")

    return _cached("busybox", fill) / "busybox"
