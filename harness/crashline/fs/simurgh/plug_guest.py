"""The guest's half of plug.py. It stands apart because imports are slow there."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from crashline.sandbox import copying
from crashline.util.processes import describe_status
from crashline.vm import inside


def work(plan: Path, volume_bytes: int, prepare: list[str], run: list[str]) -> str:
    """Returns only if the library fails."""
    volume, call_log = inside.lasting_pool(), inside.devices()[-1]
    copying.blank(volume, volume_bytes)
    for command in ([*prepare, str(volume)], [*run, *map(str, (volume, plan, call_log))]):
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode != 0:
            break
    return f"{_ending(done.returncode)}. {done.stderr.strip()}".strip()


def _ending(code: int) -> str:
    return describe_status(-code if code < 0 else code << 8)


@dataclass(frozen=True)
class Recovery:
    failure: str | None
    output: bytes


def recover(inspect: list[str], copy: Path, seconds: float) -> Recovery:
    """`copy` gets the volume as the new boot found it."""
    volume = inside.lasting_pool()
    if not volume.exists():
        return Recovery("found no volume", b"")
    copying.pack(volume, copy)
    try:
        done = subprocess.run([*inspect, volume], capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        return Recovery("hung", b"")
    if done.returncode != 0:
        return Recovery(_ending(done.returncode), done.stderr)
    return Recovery(None, done.stdout)
