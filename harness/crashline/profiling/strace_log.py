"""Reads what strace writes: a call a line in its usual forms, or the summary of `-c`."""

import codecs
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from crashline.util.errors import CrashlineError

_LINE_MAX_CHARACTERS = 4 << 20
_DAY_SECONDS = 24 * 3600
_PREFIX = re.compile(
    r"(?:\[pid +(\d{1,9})(?:<[^>]*>)?\] |(\d{1,9})(?:<[^>]*>)? )? *"
    r"(?:((?:\d\d:\d\d:\d\d|\d{1,12})(?:\.\d{1,9})?) )?(?:\(\+ *[\d.]+\) )?(?:\[[ \da-f?]+\] ){0,2}"
)
_RESULT = re.compile(r"\) += ")
_VALUE = re.compile(r"\) += (-?\d{1,20}|0x[\da-f]{1,16}|\?)(<.*| [(E<].*)?")
_DURATION = re.compile(r" <(\d{1,9}(?:\.\d{1,9})?)>")
_PRECISE_CLOCK = re.compile(r"(?:\d\d:\d\d:\d\d|\d{9,})\.\d{6,}")
_START = re.compile(r"(\w+|\?\?\?)\(")
_BROKEN_OFF = re.compile(r" ?<(?:unfinished|detached|pid changed to \d+) \.\.\.>")
_RESUMED = re.compile(r"<\.\.\. (\w+|\?\?\?) resumed> ?")
_ATTACHED = re.compile(r"(?:(?:/usr)?/bin/)?strace: Process \d+ (?:at|de)tached[ \w]{0,30}$")
_NO_CALL = re.compile(
    r"--- .* ---$|\+\+\+ .* \+\+\+$|[>|*] |\[ Process PID=|(\S*/)?strace: |Process \d+ |$"
    r"|System call usage summary"
)
_COLUMNS = {"%time", "seconds", "usecs/call", "calls", "errors", "syscall", "shortest", "longest"}
_SYNTAX = re.compile(r'"(?:[^"\\]|\\.)*"?|(?<=[\dD])<(?:->|<[^<>]*>|[^<>])*>|[][(){},]')
_ESCAPE = re.compile(rb"\\([0-3]?[0-7]{1,2}|x[\da-f]{2}|.)")
_LETTERS = {b"n": b"\n", b"t": b"\t", b"r": b"\r", b"v": b"\v", b"f": b"\f"}


class Syscall(NamedTuple):
    pid: int
    name: str
    arguments: str
    value: str
    """`?` if there is none."""
    remark: str
    """What follows the value: the path of a descriptor, or an error."""
    seconds: float | None
    time: float | None
    """The clock's, in seconds, if the log has it precisely enough to put calls in order."""

    @property
    def failed(self) -> bool:
        return self.remark.startswith((" E", " (errno"))

    @property
    def returned(self) -> bool:
        return self.value != "?" or self.failed


class SummaryRow(NamedTuple):
    name: str
    calls: int
    errors: int
    seconds: float | None


def split_arguments(text: str) -> list[str]:
    arguments, start, depth = [], 0, 0
    for token in _SYNTAX.finditer(text):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == "," and depth == 0:
            arguments.append(text[start : token.start()].strip())
            start = token.end()
    return [*arguments, text[start:].strip()]


def unescape(text: str) -> str:
    def byte(match: re.Match[bytes]) -> bytes:
        code = match[1]
        if len(code) == 3 and code.startswith(b"x"):
            return bytes([int(code[1:], 16)])
        return bytes([int(code, 8)]) if code[0] in b"01234567" else _LETTERS.get(code, code)

    return _ESCAPE.sub(byte, text.encode(errors="replace")).decode(errors="surrogateescape")


def _clock_time(stamp: str) -> float | None:
    """None for the whole seconds of -t, and for the time since the line before of -r."""
    if not _PRECISE_CLOCK.fullmatch(stamp):
        return None
    return sum(float(part) * 60.0**n for n, part in enumerate(reversed(stamp.split(":"))))


def _end_of_arguments(body: str) -> int:
    """A string or a path, in an argument or after the result, may itself look like a result."""
    ends = [match.start() for match in _RESULT.finditer(body)]
    if len(ends) > 1:
        for token in _SYNTAX.finditer(body):
            if _RESULT.match(body, token.start()):
                return token.start()
    return ends[-1] if ends else len(body)


class _Reader:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._unfinished: dict[int, tuple[str, str]] = {}
        self._interrupted = ""
        self._columns: list[str] = []

    def take(self, line: str) -> Syscall | SummaryRow | None:
        line, self._interrupted = self._interrupted + line, ""
        # On standard error, strace's own remarks land in the middle of a call.
        if "tached" in line[-40:] and (remark := _ATTACHED.search(line, max(0, len(line) - 90))):
            self._interrupted = line[: remark.start()]
            return None
        if self._columns:
            return self._summary_row(line)
        prefix = _PREFIX.match(line)
        assert prefix
        pid, stamp, body = int(prefix[1] or prefix[2] or self._pid), prefix[3], line[prefix.end() :]
        if resumed := _RESUMED.match(body):
            body = self._start_of(pid, resumed[1]) + body[resumed.end() :]
        elif not _START.match(body):
            self._other(line, body)
            return None

        seconds, last = None, body.rfind(" <")
        if last >= 0 and (timed := _DURATION.fullmatch(body, last)):
            seconds, body = float(timed[1]), body[:last]
        elif last >= 0 and _BROKEN_OFF.fullmatch(body, last):
            self._unfinished[pid] = (body.partition("(")[0], body[:last])
            return None
        end = _end_of_arguments(body)
        if not (result := _VALUE.fullmatch(body, end)):
            raise ValueError("the call has no result, so the line is cut off or mixed with output")
        name, _, arguments = body[:end].partition("(")
        time = _clock_time(stamp or "")
        return Syscall(pid, name, arguments, result[1], result[2] or "", seconds, time)

    def _start_of(self, pid: int, name: str) -> str:
        """A thread that execs takes its leader's id, and a lone process is given none."""
        owners = (pid, self._pid, *self._unfinished) if pid not in self._unfinished else (pid,)
        for owner in (*owners, *(self._unfinished if name == "execve" else ())):
            if self._unfinished.get(owner, ("", ""))[0] == name:
                return self._unfinished.pop(owner)[1]
        return f"{name}("

    def _other(self, line: str, body: str) -> None:
        words = line.replace("% time", "%time").split()
        if "syscall" in words and set(words) <= _COLUMNS:
            if "calls" not in words:
                raise ValueError("the summary has no column of calls")
            self._columns = words
        elif not _NO_CALL.match(body):
            raise ValueError("it is not a call, a signal or a summary of strace's")

    def _summary_row(self, line: str) -> SummaryRow | None:
        words = line.replace(",", ".").split()
        if not line.strip("- "):
            return None
        if "total" in words:
            self._columns = []
            return None
        short = len(words) < len(self._columns)
        columns = [name for name in self._columns if not (short and name == "errors")]
        row = dict(zip(columns, words, strict=False))
        numbers = (row.get("calls", ""), row.get("errors", "0"), row.get("seconds", "0"))
        if len(words) != len(columns) or not re.fullmatch(
            r"\d{1,18} \d{1,18} \d{1,12}(\.\d+)?", " ".join(numbers)
        ):
            raise ValueError("it does not fit the columns of the summary")
        seconds = float(row["seconds"]) if "seconds" in row else None
        return SummaryRow(row["syscall"], int(numbers[0]), int(numbers[1]), seconds)

    def never_resumed(self) -> Iterator[Syscall]:
        for pid, (name, text) in self._unfinished.items():
            yield Syscall(pid, name, text.partition("(")[2], "?", "", None, None)


def _lines(path: Path) -> Iterator[str]:
    try:
        with path.open("rb") as file:
            wide = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            text = io.TextIOWrapper(file, "utf-16" if wide else "utf-8-sig", errors="replace")
            yield from iter(lambda: text.readline(_LINE_MAX_CHARACTERS), "")
    except OSError as error:
        raise CrashlineError(f"cannot read {path}: {error.strerror}. Check the path.") from error


def read_log(path: Path, warnings: list[str]) -> Iterator[Syscall | SummaryRow]:
    """Calls come in the order in which they ended."""
    reader = _Reader(int(path.suffix[1:]) if re.fullmatch(r"\.[0-9]{1,9}", path.suffix) else 0)
    found = False
    for number, line in enumerate(_lines(path), 1):
        try:
            if len(line) == _LINE_MAX_CHARACTERS:
                raise CrashlineError(
                    f"{path}, line {number}: it is longer than 4 MiB. Give strace a smaller -s."
                )
            if item := reader.take(line.rstrip("\n") if "tached" in line else line.rstrip()):
                found = True
                yield item
        except ValueError as error:
            if found and not line.endswith("\n"):
                warnings.append(f"The last line of {path} is cut off, and was left out.")
                continue
            raise CrashlineError(
                f"{path}, line {number}: {error}: {line.strip()[:60]!r}. "
                "Save the log with `strace -f -T -y -o FILE`, apart from the program's output."
            ) from None
    yield from reader.never_resumed()


def in_order(calls: Sequence[Syscall]) -> list[Syscall]:
    """Merges the calls of several logs by their times."""
    times = [call.time for call in calls if call.time is not None]
    # The time of day that -tt prints starts again at midnight.
    may_wrap = times and max(times) - min(times) > _DAY_SECONDS / 2 and min(times) < _DAY_SECONDS
    if may_wrap or len(times) < len(calls):
        raise CrashlineError("the logs' calls cannot be put in order. Give strace -ttt.")
    return sorted(calls, key=lambda call: call.time or 0)


def log_files(names: Sequence[Path]) -> list[Path]:
    """A name that is no file stands for the NAME.PID that `strace -ff -o NAME` wrote."""
    files: list[Path] = []
    for name in names:
        beside = [] if name.exists() or not name.parent.is_dir() else sorted(name.parent.iterdir())
        parts = [path for path in beside if path.stem == name.name and path.suffix[1:].isdigit()]
        files += parts or [name]
    return list(dict.fromkeys(files))
