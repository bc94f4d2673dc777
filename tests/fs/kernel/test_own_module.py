"""`fs test --mount` on tests/programs/notefs.c, a module of our own with seeded faults."""

import subprocess
from pathlib import Path

import pytest

from crashline.fs.campaign.driver import encode
from crashline.fs.kernel.recording import Recording
from crashline.fs.kernel.settings import MountedFileSystem
from crashline.fs.kernel.volume import formatted_volume
from crashline.fs.posix.workload import parse_call
from crashline.settings import Guest, Search
from crashline.trace.reading import Kind, Trace
from crashline.util.errors import CrashlineError
from crashline.vm.kernel import find_kernel
from crashline.vm.modules import module_files, modules_to_load
from support.harness import CRASHLINE, crashline, events_of, line_of, processes_mentioning

APPEND = "setup create a\nsetup fsync .\nappend a 200\nfsync a\n"
OVERWRITE = "setup create a\nsetup append a 200\nsetup fsync a\nwrite a 8 8\nfsync a\n"
CREATE = "create a\nfsync .\n"


def campaign(notefs, fault, *workloads, options=()):
    files = [Path(f"{number}.txt") for number in range(len(workloads))]
    for path, text in zip(files, workloads, strict=True):
        path.write_text(text)
    module = ["--mount", "notefs", "--module", notefs, "--nvdimm-size", "16M"]
    mounting = ["--format-options", "init", "--mount-options", f"noatime,fault={fault}"]
    return crashline("fs", "test", *files, *module, *mounting, *options, "--report", "report.json")


def test_the_module_without_a_fault_passes(here, notefs):
    result = campaign(notefs, "none", APPEND, OVERWRITE, CREATE, "mkdir d\nfsync .\n")
    assert result.status == 0, result
    report = result.report
    assert (report["workloads"], report["left_out_workloads"]) == (3, ["3.txt"])
    assert (report["bounded_workloads"], report["level"]) == (["0.txt"], "points")
    assert report["recorded_on"] == report["checked_on"] == "qemu fsdax"
    assert not processes_mentioning(str(here))


def test_a_missing_flush_is_blamed_on_the_function_that_stores(here, notefs):
    result = campaign(notefs, "no-flush", "setup create b\n" + APPEND, CREATE)
    assert (result.status, result.report["failing_workloads"]) == (1, 1), result
    (finding,) = result.findings
    assert (finding["kind"], finding["sources"][0]) == (
        "not-durable",
        line_of("notefs", "/* the data */"),
    )
    assert finding["culprit"]["callers"][:2] == ["notefs_write@notefs.c", "vfs_write@vmlinux"]
    assert finding["workload"] == "setup create a\nsetup append a 200\nfsync a\n"
    subprocess.run([CRASHLINE, *finding["repro"].split()[1:]], check=True)
    image = Path("crash.img").read_bytes()
    assert len(image) == 16 << 20 and image.startswith(b"ETON") and 0 in image[4096:4296]


def test_no_interrupt_or_close_stands_in_for_a_missing_fence(here, notefs):
    result = campaign(notefs, "no-fence", OVERWRITE, options=("--level", "sites"))
    assert result.status == 1, result
    assert [finding["kind"] for finding in result.findings] == ["not-durable"]


def test_an_unmount_must_make_everything_durable(here, notefs):
    unsynced = "setup create a\nsetup append a 200\nremount\n"
    assert campaign(notefs, "none", unsynced).findings[0]["kind"] == "not-durable"
    assert campaign(notefs, "none", "setup create a\nremount\n").status == 0


def test_a_module_takes_the_place_of_the_kernels_whatever_its_file_is_called(here, notefs):
    kernel = find_kernel(None)
    theirs = module_files(kernel)["jbd2"]
    (ours := Path(f"patched{''.join(theirs.suffixes)}")).write_bytes(theirs.read_bytes())
    loaded = [path.partition("-")[2] for path in modules_to_load(kernel, ["ext4"], [ours, notefs])]
    assert loaded.count("jbd2.ko") == 1 and loaded[-2:] == ["ext4.ko", "notefs.ko"]
    with pytest.raises(CrashlineError, match="builds of one module"):
        modules_to_load(kernel, [], [ours, theirs])
    Path("bad.ko.xz").write_text("not packed")
    with pytest.raises(CrashlineError, match="cannot read the module"):
        modules_to_load(kernel, [], [Path("bad.ko.xz")])


@pytest.mark.soak
def test_shards_merge_to_the_whole(here, notefs):
    workloads = [CREATE] * 16 + [APPEND]
    whole = campaign(notefs, "no-flush", *workloads)
    for shard in (1, 2):
        part = campaign(notefs, "no-flush", *workloads, options=("--shard", f"{shard}/2"))
        assert part.status == shard - 1, part
        Path("report.json").rename(f"{shard}.json")
    merged = crashline("merge", "1.json", "2.json", "--report", "report.json")
    assert (merged.status, merged.report["workloads"]) == (1, 17), merged
    assert merged.findings[0]["fingerprint"] == whole.findings[0]["fingerprint"]


@pytest.mark.soak
def test_with_eadr_the_flush_is_not_needed(here, notefs):
    result = campaign(notefs, "no-flush", OVERWRITE, options=("--domain", "eadr"))
    assert (result.status, result.report["domain"]) == (0, "eadr"), result


@pytest.mark.parametrize(
    ("fault", "kind", "outcome", "logged"),
    [
        ("refuse", "check-failed", "mount failed", "notefs: an fsync was cut short"),
        ("oops", "check-failed", "kernel oopsed", "RIP: 0010:notefs_recover"),
        ("sleep", "check-hung", "recovery hung for more than 0.5 s", "notefs_recover"),
        pytest.param(
            *("panic", "check-failed", "kernel panicked", "notefs: seeded in recovery"),
            marks=pytest.mark.soak,
        ),
        pytest.param(
            *("spin", "check-hung", "recovery hung for more than 0.5 s", "notefs_recover"),
            marks=pytest.mark.soak,
        ),
    ],
)
def test_a_recovery_that_goes_wrong_has_the_kernels_log(here, notefs, fault, kind, outcome, logged):
    shortest = "setup create a\nsetup append a 1\nfsync a\n"
    result = campaign(notefs, fault, shortest, CREATE, options=("--timeout", 0.5))
    assert (result.status, result.report["failing_workloads"]) == (1, 1), result
    (finding,) = result.findings
    assert (finding["kind"], f"{finding['program']} {finding['outcome']}") == (kind, outcome)
    assert logged in finding["output"]
    assert "1.txt" not in result.report["bounded_workloads"]


def test_the_campaign_goes_on_after_a_panic_with_no_crash(here, notefs):
    result = campaign(notefs, "panic-in-fsync", "create a\nappend a 1\nfsync a\n", CREATE)
    assert (result.status, result.report["bounded_workloads"]) == (1, ["0.txt"]), result
    assert result.report["states_checked"] > 0
    (finding,) = result.findings
    assert finding["kind"] == "call-died" and "seeded in fsync" in finding["output"]


def test_fsck_judges_the_recovered_volume(here, notefs):
    is_not_syncing = "cmp -n 8 -i 8:0 {pool} /dev/zero"
    assert campaign(notefs, "none", APPEND, options=("--fsck", is_not_syncing)).status == 0
    has_no_name_a = "! head -c 65 {pool} | tail -c 1 | grep -q a"
    result = campaign(notefs, "none", CREATE, options=("--fsck", has_no_name_a))
    assert (result.status, result.findings[0]["program"]) == (1, "fsck"), result


def test_a_mistake_in_the_options_is_no_finding(here, notefs):
    campaign(notefs, "unheard-of", CREATE).refused("with no crash", "Invalid argument")
    campaign(notefs, "none", CREATE, options=("--fsck", "false")).refused("--fsck fails")
    campaign(notefs, "none", CREATE, options=("--mkfs", "rm")).refused("must keep the size")


@pytest.fixture
def recording(tmp_path, notefs):
    guest = Guest(nvdimm_bytes=16 << 20)
    file_system = MountedFileSystem("notefs", format_options="init", modules=(notefs,), guest=guest)
    with (
        formatted_volume(file_system, Search()) as volume,
        Recording(volume.snapshot, volume.empty, tmp_path, volume.timeout) as recording,
    ):
        recording.start()
        recording.ask(volume.mounting)
        for text in ("create a", "append a 200"):
            recording.ask(encode(parse_call(text), 0))
        yield recording


def test_the_trace_has_each_store_flush_and_fence(recording, notefs):
    recording.ask(encode(parse_call("fsync a"), 0), "fsync")
    recording.finish([notefs])
    trace, events = Trace(recording.trace), events_of(recording.trace, *Kind)
    begin = next(n for n, event in enumerate(events) if event.kind == Kind.MARKER)
    data = [e for e in events[:begin] if e.kind == Kind.STORE and 4096 <= e.offset < 8192]
    assert b"".join(event.payload for event in data) == bytes(range(1, 201))
    clflushopt, clwb, sfence = (Kind.FLUSH, 1), (Kind.FLUSH, 2), (Kind.FENCE, 0)

    def persisted(offset):
        return [(Kind.STORE, 0, offset), (*clflushopt, offset & ~63), (*sfence, 0)]

    assert [
        (e.kind, e.flags, e.offset * (e.kind != Kind.FENCE)) for e in events[begin + 1 : -1]
    ] == [
        *persisted(8),
        *((*clwb, line) for line in range(4096, 4296, 64)),
        (*sfence, 0),
        *persisted(120),
        *persisted(8),
    ]
    callers = [frame.function for frame in trace.stack(events[-2].stack)]
    assert callers[:2] == ["persist", "notefs_fsync"] and "do_syscall_64" in callers


def test_a_store_that_was_not_recorded_is_noticed(recording):
    recording._backing.volume[70000] = 1
    with pytest.raises(CrashlineError, match=r"do not add up .* offset 70000"):
        recording.restore()
