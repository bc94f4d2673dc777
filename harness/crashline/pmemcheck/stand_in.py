"""Stands in for `valgrind --tool=pmemcheck`, or drives a real one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO

from crashline import _engine
from crashline.pmemcheck.checks import Checks, Fault, Note
from crashline.pmemcheck.flags import Invocation
from crashline.pmemcheck.lint import result_of
from crashline.pmemcheck.text_report import frame_text, parse_report, report_lines
from crashline.recording.recorder import run_recorded, valgrind_log
from crashline.result.report import Frame
from crashline.result.result import Result
from crashline.sandbox.valgrind import SESSION_NAME, find_valgrind
from crashline.trace.symbols import Stack, symbolize
from crashline.util.errors import CrashlineError
from crashline.util.processes import describe_status, run_supervised, users_environment
from crashline.util.scratch import scratch_folder
from crashline.util.terminal import inert, note

_LISTED_MAX = 10_000
_LOG_BYTES_GUESS = 8 << 30
_REAL_LIMITS = (
    "These are pmemcheck's results. It does not say whether it saw any store, and it passes a "
    "missing drain and what system calls write. Without --valgrind those are checked."
)


def valgrind_version() -> str:
    """As `valgrind --version` prints it."""
    return f"valgrind-{_engine.VALGRIND_VERSION}"


def _banner(call: Invocation) -> list[str]:
    """Test scripts match these lines, and take pmemcheck's version from the first."""
    lines = [
        "pmemcheck-1.0, a simple persistent store checker",
        "Copyright (c) 2014-2020, Intel Corporation",
        f"Using Valgrind-{_engine.VALGRIND_VERSION} and crashline, in place of the tool above",
        f"Command: {' '.join(call.program)}",
    ]
    if call.flags.log_file:
        lines.append(f"Parent PID: {os.getppid()}")
    return [*lines, ""]


def _shell_status(status: int) -> int:
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


@contextmanager
def _open_log(call: Invocation) -> Iterator[IO[bytes]]:
    name = call.log_path(os.getpid())
    try:
        log = Path(name).open("wb") if name else os.fdopen(os.dup(call.flags.log_fd), "wb")  # noqa: SIM115
    except OSError as error:
        raise CrashlineError(
            f"cannot write {name or 'to --log-fd'}: {error.strerror}. Choose another --log-file."
        ) from error
    with log:
        yield log


class _Run:
    """Our checks on one program, with everything that pmemcheck would print."""

    def __init__(self, call: Invocation, recording: _engine.Recording, log: IO[bytes]) -> None:
        self._flags = flags = call.flags
        self._recording = recording
        self._log = log
        self._printed: dict[tuple[Frame, ...], list[str]] = {}
        self._wanted = {fault for fault in Fault if not fault.costs_only_time}
        if flags.flush_check:
            self._wanted |= {Fault.REDUNDANT_FLUSH, Fault.NEEDLESS_FLUSH}
        if flags.mult_stores:
            self._wanted.add(Fault.OVERWRITTEN_STORE)
        # With this setting libpmem2 flushes nothing, as on a platform whose caches survive.
        keeps_caches = os.environ.get("PMEM2_FORCE_GRANULARITY", "").upper() == "BYTE"
        self.checks = Checks(
            domain="eadr" if keeps_caches else "adr",
            transactions_only=flags.tx_only,
            as_pmemcheck=True,
            keeps_stores_apart=flags.mult_stores,
            ignores_instructions=not flags.isa_rec,
            clflush_needs_fence=flags.expect_fence_after_clflush,
            aligns_claims=flags.flush_align,
            rewrite_window=flags.indiff,
            listed_max=_LISTED_MAX,
            on_message=lambda text: self.say(text.decode(errors="replace")),
            on_report_request=self._report_now,
        )
        self.checks.listen_to(recording)

    def _report_now(self) -> None:
        self.print_report(*self.notes(self.stacks()))
        self.say("")

    def say(self, *lines: str) -> None:
        self._log.write("".join(f"=={os.getpid()}== {inert(line)}\n" for line in lines).encode())
        self._log.flush()

    def stacks(self, *, everywhere: bool = False) -> list[Stack]:
        """Looking up lines is slow, so by default a stack that no report shows is left empty."""
        if everywhere:
            raw_stacks = self._recording.stacks()
        else:
            needed = self.checks.stacks_at_fault(self._wanted)
            raw_stacks = [
                self._recording.stack(number) if number in needed else []
                for number in range(1, max(needed, default=0) + 1)
            ]
        distinct = list({raw for stack in raw_stacks for raw in stack})
        looked_up = symbolize([[raw] for raw in distinct], with_pmdk=True)
        frames = dict(zip(distinct, looked_up, strict=True))
        texts = {raw: self._texts_at(raw[0], frames[raw]) for raw in distinct}
        stacks = [[frame for raw in stack for frame in frames[raw]] for stack in raw_stacks]
        self._printed = {
            tuple(stack): [text for raw in raw_stack for text in texts[raw]]
            for stack, raw_stack in zip(stacks, raw_stacks, strict=True)
        }
        return stacks

    def _texts_at(self, address: int, frames: Stack) -> list[str]:
        """By default Valgrind names the line of inlined code, and the function that holds it."""
        if not self._flags.read_inline_info:
            frames = [frames[0].model_copy(update={"function": frames[-1].function})]
        return [frame_text(address, frame) for frame in frames]

    def _frames(self, stack: Stack, depth: int) -> list[str]:
        return self._printed.get(tuple(stack), [])[:depth]

    def notes(self, stacks: list[Stack]) -> tuple[list[Note], list[Note]]:
        wanted = self._wanted
        summed, listed = self.checks.notes(stacks)
        return [n for n in summed if n.fault in wanted], [n for n in listed if n.fault in wanted]

    def print_report(self, summed: list[Note], listed: list[Note]) -> None:
        depth = self._flags.num_callers
        self.say(*report_lines(summed, listed, lambda stack: self._frames(stack, depth)))
        if self._flags.error_summary:
            self.say(f"ERROR SUMMARY: {sum(each.times for each in summed)} errors")

    def print_store_log(self, writer: _engine.StoreLogWriter, stacks: list[Stack]) -> None:
        depth = self._flags.log_stores_stacktraces_depth
        # pmreorder splits at these, as in C++'s `operator|`.
        plain = str.maketrans("|;\n", "!, ")
        frames = [
            "".join(f";{text.translate(plain)}" for text in self._frames(stack, depth))
            for stack in stacks
        ]
        self._log.write(f"=={os.getpid()}== START".encode())
        writer.replay([text.encode(errors="replace") for text in frames], self._log.write)
        self._log.write(b"|STOP\n")
        self._log.flush()


def _run_ours(call: Invocation) -> tuple[int, list[Note], int]:
    """Returns the wait status, the notes and how many stores were checked."""
    flags = call.flags
    find_valgrind()
    with (
        _open_log(call) as log,
        scratch_folder(_LOG_BYTES_GUESS if flags.log_stores else 0) as scratch,
        closing(
            _engine.Recording(
                pools=[],
                trace=b"",
                trace_label=b"",
                session=os.fsencode(scratch / SESSION_NAME),
                image=os.fsencode(scratch / "image"),
                op_functions=[],
                annotations=True,
            )
        ) as recording,
    ):
        run = _Run(call, recording, log)
        writer = None
        if flags.log_stores:
            writer = _engine.StoreLogWriter(
                os.fsencode(scratch / "stores"),
                flags.log_stores_stacktraces,
                not flags.isa_rec,
                flags.expect_fence_after_clflush,
                flags.flush_align,
            )
            recording.add_listener(writer)
        if not call.quiet:
            run.say(*_banner(call))
        command = ["--trace-children=no", *call.for_valgrind, "--", *call.program]
        status = run_recorded(command, recording, scratch, users_environment())
        if os.WIFSIGNALED(status):
            note(f"The program {describe_status(status)}.{valgrind_log(scratch)}")
        stacks = run.stacks(everywhere=flags.log_stores and flags.log_stores_stacktraces)
        if writer:
            run.print_store_log(writer, stacks)
        if not call.quiet:
            run.say("")
        summed, listed = run.notes(stacks)
        if flags.print_summary:
            run.print_report(summed, listed)
        return status, summed, run.checks.totals.stores


def _run_real(call: Invocation) -> tuple[int, list[Note]]:
    valgrind = shutil.which(call.flags.valgrind)
    if not valgrind:
        raise CrashlineError(
            f"--valgrind {call.flags.valgrind} is not an executable file. Check its path."
        )
    if call.flags.log_stores and not call.flags.log_file:
        raise CrashlineError("with --valgrind, the store log needs a place. Add --log-file=FILE.")
    with scratch_folder(_LOG_BYTES_GUESS if call.flags.log_stores else 0) as scratch:
        ours = ["--print-summary=yes", "--error-summary=yes", f"--log-file={scratch}/log-%p"]
        command = [valgrind, "--tool=pmemcheck", *call.given, *ours, *call.program]
        status = run_supervised([*users_environment(), *command], options=["wait-all"])
        logs = sorted(scratch.glob("log-*"), key=lambda path: int(path.name[4:]))
        if call.flags.log_file:
            with _open_log(call) as copy:
                for path in logs:
                    with path.open("rb") as log:
                        shutil.copyfileobj(log, copy)
        notes = []
        for path in logs or [Path(os.devnull)]:
            with path.open(errors="replace") as text:
                found = parse_report(iter(lambda: text.readline(1 << 20), ""))
            # A child that goes on to exec leaves no report.
            if found is None and (path in logs[:1] or not logs or status != 0):
                raise CrashlineError(
                    f"{valgrind} {describe_status(status)} with no whole report. Check that it has "
                    f"the pmemcheck tool, or leave out --valgrind.{valgrind_log(scratch)}"
                )
            notes += found or []
    return status, notes


def run_pmemcheck(call: Invocation, *, needs_verdict: bool) -> tuple[Result, int]:
    """Also returns the program's exit status, which is pmemcheck's unless it is told otherwise."""
    flags = call.flags
    if not shutil.which(call.program[0]):
        raise CrashlineError(
            f"the program {call.program[0]} is not an executable file. Check its path and its mode."
        )
    stores = None
    if flags.valgrind:
        status, notes = _run_real(call)
    else:
        status, notes, stores = _run_ours(call)
    result = result_of(notes, strict=True)
    result.counts.stores = stores
    if status != 0 and not notes and (needs_verdict or flags.valgrind):
        raise CrashlineError(
            f"the program {describe_status(status)}, so there is no verdict. "
            "Make it succeed by itself first."
        )
    if stores == 0:
        message = (
            "the program stored to no registered range, so nothing was checked. Map the pool with "
            "PMDK, add --trace-children=yes if a script starts it, or use `crashline lint --pool`."
        )
        if status == 0 and (flags.error_exitcode or needs_verdict):
            raise CrashlineError(message)
        note(f"crashline: warning: {message}", style="yellow")
    if flags.valgrind:
        result.warnings.append(_REAL_LIMITS)
    return result, _shell_status(status)
