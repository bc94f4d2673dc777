"""Runs clang-tidy on the given files, on all cores."""

import json
import os
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nanobind

BUILD = Path("build")
ENGINE = Path("harness/engine")
# For what CMake does not build file by file: examples, test programs and the engine.
STANDALONE_FLAGS = [
    "-D_GNU_SOURCE",
    "-Iharness/crashline/include",
    *(f"-I{folder}" for folder in ENGINE.iterdir() if folder.is_dir()),
    "-Iharness/runner",
    "-Ifs-under-test/include",
    "-Ifs-under-test/src",
    "-DSIMURGH_STEPS",
    '-DBUILT_FOR_VALGRIND=""',
    *("-isystem", nanobind.include_dir()),
    *("-isystem", sysconfig.get_path("include")),
]


def units(paths: list[Path]) -> list[Path]:
    """Joins the files of each folder of the engine, so that the C++ library is read once for all.

    The analyzer looks into included files only if the unit's name has "UnifiedSource" in it.
    """
    in_engine = [path for path in paths if path.is_relative_to(ENGINE)]
    joined = {path.parent: BUILD / f"UnifiedSource-{path.parent.name}.cpp" for path in in_engine}
    for folder, unit in joined.items():
        members = (path.resolve() for path in in_engine if path.parent == folder)
        unit.write_text("".join(f'#include "{path}" // NOLINT\n' for path in members))
    return [*joined.values(), *(path for path in paths if path not in in_engine)]


def tidy(path: Path, built: set[Path]) -> bool:
    command = [str(Path(sys.executable).with_name("clang-tidy")), "--quiet", str(path)]
    if path.resolve() in built:
        command += ["-p", str(BUILD)]
    else:
        command += ["--", *STANDALONE_FLAGS, *(["-std=c++20"] if path.suffix == ".cpp" else [])]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def main() -> None:
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    built = {Path(entry["file"]).resolve() for entry in commands}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        clean = list(pool.map(lambda path: tidy(path, built), units([*map(Path, sys.argv[1:])])))
    print(f"clang-tidy: {sum(clean)} of {len(clean)} units are clean")
    sys.exit(0 if all(clean) else 1)


if __name__ == "__main__":
    main()
