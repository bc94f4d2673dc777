"""The programs named `valgrind` and `pmreorder` that start our stand-ins."""

import os
import shlex
import sys
from pathlib import Path

from crashline.sandbox.valgrind import STAND_IN_MARK, find_valgrind, is_stand_in
from crashline.util.errors import CrashlineError
from crashline.util.scratch import atomic_output

# The working folder is taken off Python's path, since a project may have any modules there.
_START = "import sys; sys.path[:] = filter(None, sys.path); from crashline.cli import main; main()"


def _command(name: str) -> list[str]:
    return [sys.executable, "-c", _START, name]


def _valgrind() -> str:
    """Like Valgrind's own launcher, it looks for the tool among the flags before the program."""
    return f"""#!/bin/sh
{STAND_IN_MARK}
tool=memcheck
for word; do
    case $word in
    --tool=*) tool=${{word#*=}} ;;
    --) break ;;
    -*) ;;
    *) break ;;
    esac
done
[ "$tool" = pmemcheck ] || exec {shlex.quote(str(find_valgrind().command))} "$@"
exec {shlex.join(_command("pmemcheck"))} "$@"
"""


def _pmreorder() -> str:
    """It is in Python because PMDK's scripts run `python3 $PMREORDER`."""
    return f"""#!/usr/bin/env python3
{STAND_IN_MARK}
import os, sys
command = {_command("pmreorder")!a}
os.execv(command[0], command + sys.argv[1:])
"""


def install_launchers(folder: Path) -> list[Path]:
    """Replaces only what an earlier call wrote, and otherwise writes nothing."""
    scripts = {folder / "valgrind": _valgrind(), folder / "pmreorder": _pmreorder()}
    for path in scripts:
        if path.is_symlink() or (os.path.lexists(path) and not is_stand_in(path)):
            raise CrashlineError(
                f"{path} exists, and crashline did not write it. Choose another folder."
            )
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CrashlineError(
            f"cannot make the folder {folder}: {error.strerror}. Choose another."
        ) from error
    for path, script in scripts.items():
        with atomic_output(path, streams=False) as partial:
            partial.write_bytes(os.fsencode(script))
            partial.chmod(0o755)
    return list(scripts)
