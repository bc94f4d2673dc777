"""The policies for waiting, and the counters of what the library decided."""

import ctypes
from enum import Enum


class Policy(str, Enum):
    ADAPTIVE = "adaptive"
    SPIN = "spin"
    SLEEP = "sleep"


_DECISIONS = (
    "spun, by policy",
    "slept, by policy",
    "spun, as the medium is very fast",
    "slept, as the medium is mainstream",
    "slept, as much work was ahead",
    "slept, as no core was spare",
    "spun, as a core was spare",
)
_DEVICES = ("very fast", "fast", "mainstream")


class Waits(ctypes.Structure):
    """`struct simurgh_waits`."""

    _fields_ = (
        ("decisions", ctypes.c_uint64 * len(_DECISIONS)),
        *((name, ctypes.c_uint64) for name in ("spun_out", "sleeps", "timeouts", "device")),
        *((name, ctypes.c_uint64) for name in ("threshold_bytes", "block_ns", "switch_ns")),
        ("cpu_percent", ctypes.c_uint64),
    )

    def lines(self) -> list[str]:
        counts = [
            (sum(self.decisions), "waits for a lock"),
            *((n, f"  {text}") for n, text in zip(self.decisions, _DECISIONS, strict=True) if n),
            (self.spun_out, "spins reached their bound"),
            (self.sleeps, "sleeps"),
            (self.timeouts, "sleeps timed out"),
        ]
        basis = (
            f"4 KiB take {self.block_ns:,} ns to write"
            if self.block_ns
            else "no write has been timed"
        )
        waking = f", and waking takes {self.switch_ns:,} ns" if self.switch_ns else ""
        return [
            *(f"{count:>11,}  {text}" for count, text in counts),
            f"The medium is {_DEVICES[self.device]}, with a threshold of "
            f"{self.threshold_bytes:,} bytes: {basis}{waking}.",
            f"CPU utilisation in the last window: {self.cpu_percent}%.",
        ]
