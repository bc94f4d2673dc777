"""`fs test --mount` on the distribution's file systems."""

import subprocess
from functools import partial
from pathlib import Path
from random import Random

import pytest

from crashline.execute.executor import Threads, run_all
from crashline.fs.kernel.campaign import KernelCampaign
from crashline.fs.kernel.settings import MountedFileSystem
from crashline.fs.workloads.sequences import CLONES, FAMILIES, sequences
from crashline.render.text import finding_text
from crashline.result.variants import variants_of
from crashline.settings import Search, SearchKind
from support.harness import CRASHLINE, crashline

REPLACE = "create a\nappend a 5003\nfsync a\nrename a b\nfsync .\n"
SHARED = "setup create x\nsetup append x 8K\nsetup fsync x\nsetup clone x y\nsetup fsync .\n"
OVERWRITE = "write y 1000 100\nsetup fsync y\nread y\n"
NO_JOURNAL = ("--mkfs", "mkfs.ext4 -qF -b 4096 -O ^has_journal")


def campaign(file_system, *options, workload=None):
    if workload:
        Path("workload").write_text(workload)
    files = ["workload"] if workload else []
    return crashline(
        "fs", "test", *files, "--mount", file_system, *options, "--report", "report.json"
    )


def is_explained(finding):
    function = finding.sources[0].split()[0]
    if finding.kind == "torn-sector":
        writers = ("jbd2_write_superblock", "journal_submit_commit_record")
        return function in writers or "CRC mismatch: found 0x0," in finding.output
    copies_around = function in ("dax_iomap_cow_copy", "dax_iomap_copy_around")
    is_unpunched = "punch bar 61 9" in finding.workload and "Byte 61 of ./bar" in finding.diff
    return (copies_around and finding.culprit.role in ("lost", "pending")) or is_unpunched


def test_ext4_on_whole_sectors_needs_its_journal(here):
    options = ("--nvdimm", "sector", "--level", "points")
    result = campaign("ext4", *options, workload=REPLACE)
    assert (result.status, result.report["tear"]) == (0, "sector"), result
    assert "Level points" in result.out and result.report["crash_points"] > 20
    result = campaign("ext4", *options, *NO_JOURNAL, workload="mkdir d\nfsync .\n")
    assert result.status == 1 and result.findings[0]["kind"] != "torn-sector", result


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("--mount btrfs", "Give --mkfs or --format-options"),
        ("--mount ../ext4", "not a type of file system"),
        ("--mount ext4 --nvdimm devdax", "holds no file system"),
        ("--mount ext4 --nvdimm-size 2M", "gets no journal"),
        ("--mount ext4 --depth 2", "do not work with --mount"),
        ("--mount ext4 --crash process", "--mount names another file system"),
        ("--mount ext4 --module missing.ko", "there is no file missing.ko"),
        ("--mount ext4 --module clones", "is not a kernel module"),
        ("--mount-options dax", "--mount-options needs --mount"),
        ("--mkfs true", "--mkfs needs --preload or --mount"),
        ("--level sites", "--level needs --mount"),
        ("--on qemu --nvdimm sector", "is for `fs test --mount`"),
        ("clones", "has a clone, which libsimurghfs lacks"),
    ],
)
def test_refusals(here, arguments, phrase):
    Path("clones").write_text(SHARED + OVERWRITE)
    crashline("fs", "test", *arguments.split()).refused(phrase)


@pytest.mark.soak
def test_ext4_with_dax_fails_only_with_a_torn_sector(here):
    result = campaign("ext4", workload=REPLACE)
    assert result.status == 1 and {each["kind"] for each in result.findings} == {"torn-sector"}
    finding = next(each for each in result.findings if "jbd2_write_superblock" in each["summary"])
    subprocess.run([CRASHLINE, *finding["repro"].split()[1:]], check=True)
    checked = subprocess.run(["/usr/sbin/e2fsck", "-fn", "crash.img"], capture_output=True)
    assert b"Journal superblock is corrupt" in checked.stdout


@pytest.mark.soak
def test_the_superblock_of_ext4_has_two_sectors(here):
    result = campaign("ext4", "--nvdimm", "sector", workload="create a\nfsync .\nremount\n")
    assert result.status == 1
    assert "only 512-byte sectors are atomic" in result.findings[0]["summary"]


@pytest.mark.soak
def test_xfs_with_dax_loses_data_around_a_write_to_a_clone(here):
    """As on docs/bugs.md. A kernel that has the fix makes this test fail."""
    result = campaign("xfs", workload=SHARED + OVERWRITE)
    assert result.status == 1, result
    (finding,) = result.findings
    assert finding["kind"] == "not-durable"
    assert finding["sources"][0].startswith(("dax_iomap_cow_copy", "dax_iomap_copy_around"))
    unshared = SHARED.replace("clone x y", "create y\nsetup append y 8K\nsetup fsync y")
    assert campaign("xfs", workload=unshared + OVERWRITE).status == 0


@pytest.mark.soak
@pytest.mark.parametrize(("options", "status"), [((), 0), (NO_JOURNAL, 1)])
def test_every_operation_of_ext4_on_whole_sectors(here, options, status):
    result = campaign("ext4", "--seq", 1, "--nvdimm", "sector", "--contract", "fsync", *options)
    assert result.status == status and result.report["workloads"] > 90, result


@pytest.mark.soak
@pytest.mark.parametrize(
    ("name", "length", "sample"),
    [("ext4", 1, None), ("ext4", 2, 32), ("xfs", 1, None), ("xfs", 2, 96)],
)
def test_with_dax_every_failure_is_one_that_the_manual_explains(here, name, length, sample):
    workloads = list(sequences(length, [*FAMILIES, CLONES]))
    if sample:
        clones = [each for each in workloads if each.name.startswith("clones") and name == "xfs"]
        workloads = Random(0).sample(workloads, sample) + clones
    kernel = KernelCampaign(Search(SearchKind.EAGER), MountedFileSystem(name), adds_syncs=True)
    jobs = [partial(kernel.check, batch, explains=True) for batch in kernel.plan(workloads)[0]]
    results = [done.result for done in run_all(Threads(kernel.search.workers), jobs, "Crashing")]
    findings = [each for result in results for each in variants_of(result.findings)]
    assert findings and [finding_text(each) for each in findings if not is_explained(each)] == []
