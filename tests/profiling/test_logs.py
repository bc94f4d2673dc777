"""Reading strace's logs, in all the forms that the real one writes."""

import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crashline.fs.profiles.application import follow, is_relevant
from crashline.fs.profiles.application_tree import Tree
from crashline.profiling.strace_log import in_order, log_files, read_log, split_arguments
from crashline.profiling.tally import profile_of
from crashline.util.errors import CrashlineError
from support.strategies import seeded

SCRIPT = "echo ') = 5 <0.1>' >'a) = 1 <b'; cat a* | cat >b; sleep 9 & kill $!; wait; rm b a*"
LOG = r"""7 10:00:00.000001 openat(AT_FDCWD</w>, "f", O_RDWR|O_CREAT, 0600) = 3</w/f> <0.000010>
7 10:00:00.000020 futex(0x1, FUTEX_WAIT, 0, NULL <unfinished ...>
8 10:00:00.000030 read(4<pipe:[9]>, "x", 1) = 1 <0.500000>
8 10:00:00.600000 read(3</w/f>, "x", 1) = 1 <0.001000>
8 10:00:00.700000 execve("/bin/x", ["x"], 0x0 /* 0 vars */ <pid changed to 7 ...>
7 10:00:00.700001 <... futex resumed>) = ?
7 10:00:00.700002 +++ superseded by execve in pid 8 +++
7 10:00:00.700003 <... execve resumed>) = 0 <0.000200>
7 10:00:00.800000 pause() = ? ERESTARTNOHAND (To be restarted if no handler) <0.000040>
7 10:00:00.800100 --- SIGALRM {si_signo=SIGALRM, si_code=SI_KERNEL} ---
7 10:00:00.900000 syscall_0x3e7(0, 0, 0, 0, 0, 0) = -1 ENOSYS (Function not implemented) <0.000003>
7 10:00:00.900100 pwrite64(3</w/f>, "xy", 2, 7) = 2 <0.000000>
7 10:00:00.900200 rename("f", "g") = 0 <0.000000>
7 10:00:01.000000 wait4(-1,  <detached ...>
"""


def profile(*names, warnings=None):
    logs = log_files([Path(name) for name in names])
    return profile_of("log", logs, 60e-6, [] if warnings is None else warnings)


def counts(*names):
    return {use.name: (use.calls, use.errors) for use in profile(*names).calls if use.calls}


@pytest.mark.parametrize(
    "flags",
    ["-o log", "-f -o log", "-f -tt -T -y -o log", "-fttt -yy -xx -v -s99 -o log", "-f", "-frinYT"],
)
def test_counts_equal_straces_own(here, flags):
    with Path("errors" if "-o" in flags else "log").open("w") as errors:
        command = ["strace", "-C", *flags.split(), "sh", "-c", f"exec 2>/dev/null; {SCRIPT}"]
        subprocess.run(command, stderr=errors, check=True)
    calls, heading, rows = Path("log").read_text().partition("% time")
    Path("calls").write_text(calls)
    Path("summary").write_text(heading + rows)
    table = [line.split() for line in rows.splitlines()[2:-2]]
    expected = {row[-1]: (int(row[3]), int(row[4]) if len(row) == 6 else 0) for row in table}
    assert len(expected) > 20
    assert counts("calls") == counts("summary") == counts("log") == expected


def test_a_file_for_each_process_and_a_summary_with_other_columns(here):
    script = ["sh", "-c", "mkdir a; rmdir a; mkdir a; rmdir a"]
    subprocess.run(["strace", "-ff", "-o", "log", *script], check=True)
    subprocess.run(["strace", "-fcw", "-U", "name,errors,calls", "-o", "sum", *script], check=True)
    assert len(log_files([Path("log")])) >= 4
    for name in ("mkdir", "rmdir", "execve", "mmap"):
        assert counts("log")[name] == counts("sum")[name]


@pytest.mark.parametrize(
    ("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_classes_sleep_and_latency(here, encoding, end):
    Path("log").write_text(LOG, encoding=encoding, newline=end)
    result = profile("log")
    assert {use.name: use.calls for use in result.classes if use.calls} == {
        "OS-related": 2,
        "process": 1,
        "signal": 1,
        "metadata": 2,
        "user data": 3,
        "unclassified": 1,
    }
    calls = {use.name: use for use in result.calls}
    assert (calls["read"].seconds, calls["read"].awake_seconds) == (0.501, 0.00106)
    assert [number for number, count in enumerate(calls["read"].histogram) if count] == [10, 19]
    assert (calls["pause"].errors, calls["pause"].awake_seconds) == (1, 0.00004)
    assert [use.name for use in result.calls if use.unreturned] == ["futex", "wait4"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no system call"),
        ("close(3) = 0\nhello\n", "line 2: it is not a call.*'hello'"),
        ('write(1, "hi", 2hi\n) = 2\n', "line 1: the call has no result"),
        ("calls syscall\n----- -------\nmany read\n", "line 3: it does not fit the columns"),
        ("\x7fELF\x02\x01\0\0", "line 1"),
        ("a(" + ") = 1 (" * 700_000, "line 1: it is longer than 4 MiB"),
    ],
    ids=range(6),
)
def test_other_input_gets_its_line_and_cause(here, text, cause):
    Path("log").write_text(text)
    with pytest.raises(CrashlineError, match=cause):
        profile("log")


def test_what_a_log_lacks_is_said(here):
    Path("log").write_text("close(3) = 0\nclo")
    warnings = []
    assert profile("log", warnings=warnings).total.seconds is None
    assert "cut off" in warnings[0] and "-T" in warnings[1]


@pytest.mark.parametrize(
    ("earlier", "later", "is_clear"),
    [
        ("1700000000.900000", "1700000001.100000", True),
        ("10:00:00.900000", "10:00:01.100000", True),
        ("23:59:59.900000", "00:00:00.100000", False),
        ("10:00:00", "10:00:00", False),
        ("1700000000.001", "1700000000.001", False),
        ("     0.000900", "     0.000100", False),
    ],
)
def test_logs_are_merged_only_by_a_precise_clock(here, earlier, later, is_clear):
    Path("log.1").write_text(f'{later} rmdir("a") = 0\n')
    Path("log.2").write_text(f'{earlier} mkdir("a", 0777) = 0\n')
    calls = [call for path in log_files([Path("log")]) for call in read_log(path, [])]
    if is_clear:
        assert [call.name for call in in_order(calls)] == ["mkdir", "rmdir"]
    else:
        with pytest.raises(CrashlineError, match="Give strace -ttt"):
            in_order(calls)


@pytest.mark.parametrize("name", ["g(y) = 1 ENOENT", "h) = 7 (8", 'i") = 3<j>'])
def test_a_file_name_that_looks_like_a_result(here, name):
    subprocess.run(["strace", "-y", "-o", "log", "sh", "-c", ': >"$0"', name], check=True)
    tree = Tree()
    follow([call for call in read_log(Path("log"), []) if is_relevant(call)], tree, [str(here)])
    assert [call.verb for call in tree.calls] == ["create"]


def test_commas_that_separate_no_arguments():
    arguments = [r"3</a,\76(>", r'"x\", y"...', "[{a=1, b=2}]", "4<TCP:[a->b,c]>", "1<<3"]
    assert split_arguments(", ".join(arguments)) == arguments


@seeded(300)
@given(st.integers(0, len(LOG)), st.integers(0, 12), st.text('019 ,()<>"\\/.=?-x\n²', max_size=5))
def test_a_damaged_log_is_read_or_refused(here, at, cut, text):
    Path("log").write_text(LOG[:at] + text + LOG[at + cut :])
    try:
        assert profile("log").total.calls >= 5
        follow([call for call in read_log(Path("log"), []) if is_relevant(call)], Tree(), ["/w"])
    except CrashlineError as error:
        assert ", line " in str(error) or "strace -f -y" in str(error)
