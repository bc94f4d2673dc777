"""Packs the guest's first file system. qemu/init says what it does with the contents."""

import os
import shlex
import stat
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from crashline.settings import Nvdimm
from crashline.util.paths import bundled
from crashline.vm.kernel import cache_folder
from crashline.vm.modules import CRC_MODULE, NVDIMM_MODULES, modules_to_load
from crashline.vm.nvdimm import Layout

_AGENT = "from crashline.vm.inside import main; main(*sys.argv[1:])"
_AGENTS_IMPORTS = (
    "import crashline.vm.shell, crashline.commands.run, crashline.pmemcheck.lint, "
    "crashline.pipeline.running, crashline.pipeline.killing, crashline.fs.campaign.power, "
    "crashline.fs.process.campaign, crashline.fs.simurgh.plug_guest"
)
_MODULES = ("9pnet_virtio", "9p", "overlay", "dax_pmem", "device_dax", *NVDIMM_MODULES)
_FSDAX_MODULES = (CRC_MODULE, "ext4")
_INHERITED = ("HOME", "LANG", "LD_LIBRARY_PATH", "PATH")


def _entry(number: int, name: str, mode: int, data: bytes, device: tuple[int, int]) -> bytes:
    """One member of a cpio archive in the `newc` format."""
    fields = (number, mode, 0, 0, 1, 0, len(data), 0, 0, *device, len(name) + 1, 0)
    head = ("070701" + "".join(f"{field:08x}" for field in fields) + name + "\0").encode()
    return head + bytes(-len(head) % 4) + data + bytes(-len(data) % 4)


def _python(code: str) -> list[str]:
    """With -c, a file in the working folder could otherwise take a module's place."""
    bytecode = f"pycache_prefix={cache_folder() / 'bytecode'}"
    start = "import sys; sys.path[:] = filter(None, sys.path)"
    return [sys.executable, "-X", bytecode, "-c", f"{start}; {code}"]


def compile_agent() -> "subprocess.Popen[bytes]":
    """Fills the agent's bytecode cache while the kernel boots: compiling is slow when emulated."""
    return subprocess.Popen(
        _python(_AGENTS_IMPORTS),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def _settings(layout: Layout) -> bytes:
    # What Python needs to start. Each job brings the whole environment with it.
    names = [n for n in os.environ if n.startswith(("PYTHON", "LC_")) or n in _INHERITED]
    variables = [f"{name}={os.environ[name]}" for name in names]
    agent = [*_python(_AGENT), layout.mode.label, str(len(layout.rooms)), str(layout.places)]
    devices = sum(namespace.mode is Nvdimm.DEVDAX for namespace in layout.namespaces)
    lines = [
        f"nvdimm={layout.mode.value}",
        f"devices={devices}",
        shlex.join(["set", "--", "/usr/bin/env", "-i", *variables, *agent]),
    ]
    return os.fsencode("\n".join(lines) + "\n")


def pack(files: Mapping[str, bytes]) -> bytes:
    """An initramfs with these files, which may lie in its root, `bin` or `modules`."""
    members = [
        *((name, stat.S_IFDIR | 0o755, b"", (0, 0)) for name in ("bin", "dev", "modules")),
        ("dev/console", stat.S_IFCHR | 0o600, b"", (5, 1)),
        *((name, stat.S_IFREG | 0o755, data, (0, 0)) for name, data in files.items()),
        ("TRAILER!!!", 0, b"", (0, 0)),
    ]
    return b"".join(_entry(number, *member) for number, member in enumerate(members, 1))


def write_initramfs(path: Path, kernel: Path, busybox: Path, layout: Layout) -> None:
    modules = _MODULES + (_FSDAX_MODULES if layout.mode is Nvdimm.FSDAX else ())
    files = {
        "init": bundled("qemu/init").read_bytes(),
        "settings": _settings(layout),
        "bin/busybox": busybox.read_bytes(),
    }
    path.write_bytes(pack(files | modules_to_load(kernel, modules)))
