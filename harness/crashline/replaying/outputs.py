"""The outputs of --observe: normalised, numbered, and compared for a reader."""

import difflib
import hashlib
import re
import zlib

from crashline.settings import Oracle

_DIFF_MAX_LINES = 60


class Outputs:
    def __init__(self, oracle: Oracle) -> None:
        self._ignored = [re.compile(pattern) for pattern in oracle.ignore_lines]
        self._unordered = oracle.unordered
        self._numbers: dict[bytes, int] = {}
        self._texts: list[bytes] = []

    def __len__(self) -> int:
        return len(self._texts)

    def number(self, output: bytes) -> int:
        """The same number for outputs that are equal once normalised."""
        lines = output.split(b"\n")
        if self._ignored or self._unordered:
            lines = [
                line for line in lines[: -1 if lines[-1] == b"" else None] if self._keeps(line)
            ]
        text = b"\n".join(sorted(lines) if self._unordered else lines)
        number = self._numbers.setdefault(hashlib.sha256(text).digest(), len(self._texts))
        if number == len(self._texts):
            self._texts.append(zlib.compress(text, 1))
        return number

    def number_and_sum(self, output: bytes) -> tuple[int, int]:
        """See Printed in harness/engine/run/oracle.hpp."""
        number = self.number(output)
        return number, sum(map(hash, filter(None, self.text(number).split(b"\n")))) % 2**64

    def text(self, number: int) -> bytes:
        return zlib.decompress(self._texts[number])

    def _keeps(self, line: bytes) -> bool:
        text = line.decode(errors="replace")
        return not any(pattern.search(text) for pattern in self._ignored)

    def lines(self, number: int) -> list[str]:
        text = self.text(number).decode(errors="backslashreplace")
        return text.removesuffix("\n").split("\n") if text else []

    def diff(self, expected: int, name: str, printed: int) -> str:
        lines = list(
            difflib.unified_diff(
                self.lines(expected), self.lines(printed), name, "after the crash", n=2, lineterm=""
            )
        )
        if len(lines) > _DIFF_MAX_LINES:
            lines[_DIFF_MAX_LINES:] = [f"... and {len(lines) - _DIFF_MAX_LINES} more lines"]
        return "\n".join(lines) or f"differs from the output {name} only in its last newline"
