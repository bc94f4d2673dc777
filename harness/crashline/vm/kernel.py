"""Finds a kernel and a busybox for the guest, and caches the parts that it needs."""

import fcntl
import hashlib
import lzma
import os
import re
import shutil
import struct
import tempfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

from crashline.util import paths
from crashline.util.errors import CrashlineError
from crashline.util.programs import is_dynamic
from crashline.vm.modules import module_files
from crashline.vm.packages import Apt, download, unpack

_METAPACKAGES = ("linux-image-amd64", "linux-image-generic")
_KERNEL_PACKAGE = re.compile(r"linux-(image|modules|binary)(-[a-z]+)*-\d\S*")
_USEFUL_MODULES = r"(fs|lib|crypto|net/9p|drivers/(acpi|char|dax|nvdimm|virtio))/"
_KERNEL_MEMBER = re.compile(rf".*/vmlinuz[^/]*|.*/kernel/{_USEFUL_MODULES}.*")
_OTHER_DRIVER = re.compile(rf"/lib/modules/[^/]+/kernel/(?!{_USEFUL_MODULES})")
_PVH_NOTE = re.compile(rb"\x04\0\0\0[\x04\x08]\0\0\0\x12\0\0\0Xen\0")
_KERNEL_BYTES_MAX = 1 << 30
_CACHE_FORMAT = 2


def cache_folder() -> Path:
    return paths.cache_folder() / f"guest-{_CACHE_FORMAT}"


def cached(name: str, fill: Callable[[Path, Path], None]) -> Path:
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


def _is_bzimage(image: bytes) -> bool:
    return image[0x202:0x206] == b"HdrS" and len(image) > 0x250


def release_of(image: bytes) -> str:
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


def _installed_modules(release: str, beside: Path) -> list[Path]:
    roots = (beside, beside.parent, beside.parent / "usr", Path("/"))
    places = (root / "lib/modules" / release for root in roots)
    place = next((place for place in places if place.is_dir()), None)
    found = module_files(place).values() if place else ()
    return [path for path in found if not _OTHER_DRIVER.search(str(path))]


def _fill_from_image(path: Path, folder: Path, modules: Iterable[Path] | None = None) -> None:
    image = path.read_bytes()
    if not _is_bzimage(image) and not image.startswith(b"\x7fELF"):
        raise CrashlineError(
            f"{path} is not a Linux kernel. Give --kernel a bzImage, a vmlinux or a kernel's .deb."
        )
    (folder / "kernel").write_bytes(_quick_to_boot(image))
    (folder / "release").write_text(release := release_of(image))
    for module in modules or _installed_modules(release, path.parent):
        shutil.copyfile(module, folder / module.name)


def _fill_from_packages(packages: list[Path], folder: Path, work: Path) -> None:
    unpacked = unpack(packages, _KERNEL_MEMBER, work)
    image = next(unpacked.glob("vmlinuz*"), None)
    if not image:
        raise CrashlineError(f"{packages[0]} holds no kernel. Give --kernel a package that does.")
    _fill_from_image(image, folder, module_files(unpacked).values())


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
        if os.access(image, os.R_OK) and {"9p", "nfit"} <= module_files(modules).keys():
            _fill_from_image(image, folder)
            return
    packages = download(_kernel_packages, work, "kernel", "Name a kernel with --kernel.")
    _fill_from_packages(packages, folder, work)


def find_kernel(given: Path | None) -> Path:
    """A folder with `kernel`, its `release`, and its modules for file systems and the NVDIMM."""
    if given is None:
        return cached("kernel", _fill_from_distribution)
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
    return cached(f"kernel-{key[:16]}", fill)


def find_busybox() -> Path:
    """Installing busybox-static would rebuild the host's initramfs, so it is only unpacked."""

    def fill(folder: Path, work: Path) -> None:
        installed = shutil.which("busybox")
        if not installed or is_dynamic(installed):
            advice = "Put a statically linked busybox on PATH."
            packages = download(lambda _: ["busybox-static"], work, "busybox", advice)
            installed = str(unpack(packages, re.compile(r".*/bin/busybox"), work) / "busybox")
        shutil.copyfile(installed, folder / "busybox")

    return cached("busybox", fill) / "busybox"
