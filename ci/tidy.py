"""Runs clang-tidy on the given files, on all cores."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUILD = Path("build")
# For what CMake does not build file by file: examples, test programs and the engine.
STANDALONE_FLAGS = [
    "-D_GNU_SOURCE",
    "-Iharness/crashline/include",
    *(f"-I{folder}" for folder in Path("harness/engine").iterdir() if folder.is_dir()),
    "-Iharness/runner",
    "-Ifs-under-test/include",
    "-Ifs-under-test/src",
    "-DSIMURGH_STEPS",
]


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
        clean = list(pool.map(lambda name: tidy(Path(name), built), sys.argv[1:]))
    print(f"clang-tidy: {sum(clean)} of {len(clean)} files are clean")
    sys.exit(0 if all(clean) else 1)


if __name__ == "__main__":
    main()
