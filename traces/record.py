"""Records those traces of the corpus that are missing: `.venv/bin/python traces/record.py`."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import crashline
from crashline.fs.campaign.driver import RESET, Driver
from crashline.fs.posix.workload import parse
from crashline.recording.recorder import record

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support import tracefile  # noqa: E402

RENAMES = "create a\nmkdir d\nrename a b\nrename b d/c\nlink d/c e\nunlink d/c\n"


def example(name, variant, **options):
    def make(trace):
        source = ROOT / f"docs/examples/{name}.c"
        subprocess.run(["cc", "-O1", "-g", source, "-o", name, "-lpmemobj"], check=True)
        workload, setup = f"./{name} {variant} {{pool}}", f"./{name} create {{pool}}"
        crashline.record(workload, pool=f"{name}.pool", output=trace, setup=setup, **options)

    return make


def file_system(text, fault=None):
    def make(trace):
        workload = parse(text, "corpus")
        calls = [RESET, *workload.calls]
        record(Driver(fault).target(calls, workload.volume_bytes, Path.cwd()), trace)

    return make


def rename_without_sync(trace):
    source = ROOT / "tests/programs/file_calls.c"
    include = f"-I{ROOT}/harness/crashline/include"
    subprocess.run(["cc", "-O1", "-g", "-D_GNU_SOURCE", include, source, "-o", "calls"], check=True)
    workload = ["./calls", "data", "do", "write tmp new", "rename tmp toc", "fsync ."]
    setup = "mkdir data; printf old >data/toc"
    crashline.record(workload, pool="data", output=trace, setup=setup, domain="disk")


def imported(trace):
    log, pool = (
        ROOT / f"tests/pmemcheck/logs/record-noflush.{end}" for end in ("stacks.log", "pool.gz")
    )
    command = [sys.executable, "-m", "crashline", "import", log, "--pool", pool, "-o", trace]
    subprocess.run(command, check=True)


CORPUS = {
    "bank-buggy": example("bank", "buggy"),
    "bank-fixed": example("bank", "fixed"),
    "bank-annotated": example("bank", "fixed", annotations=True),
    "bank-guest": example("bank", "buggy", on="qemu", nvdimm="devdax"),
    "map-buggy": example("map", "buggy", op_function="map_put"),
    "map-fixed": example("map", "fixed", op_function="map_put"),
    "fs-names": file_system(RENAMES),
    "fs-append": file_system("create a\nappend a 1021\ntruncate a 100\n"),
    "fs-rename-clears-first": file_system("create a\nrename a b\n", "rename-clears-first"),
    "fs-size-before-data": file_system("create a\nappend a 13\n", "size-before-data"),
    "imported": imported,
    "rename-v2": rename_without_sync,
}


def without_local_paths(trace, folder):
    chunks = tracefile.unpack(trace.read_bytes())
    for place, (tag, data) in enumerate(chunks):
        if tag == b"INFO":
            data = data.replace(f"{ROOT}/".encode(), b"").replace(folder.encode(), b"/corpus")
            chunks[place] = tag, data
    return tracefile.pack(chunks, version=trace.read_bytes()[8])


def main():
    for name, make in CORPUS.items():
        kept = ROOT / f"traces/{name}.trace"
        if not kept.exists():
            folder = tempfile.mkdtemp()
            os.chdir(folder)
            make(Path("trace"))
            kept.write_bytes(without_local_paths(Path("trace"), folder))
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
