"""The stored format: what version 1 means, and what is refused."""

import gzip
import os
import stat

import pytest

from crashline.fs import library
from crashline.util.errors import CrashlineError
from fs.simurgh.layout import Image
from fs.simurgh.volumes import HERE, clean, output, python, recovered, run

# What version-1.pool.gz holds.
CONTENTS = """
    os.umask(0o022)
    os.makedirs("d/e"); os.mkdir("wide")
    open("small", "w").write("hello")
    open("d/" + "n" * 255, "w").write("x" * 4096 + "y")
    os.link("small", "d/e/twin"); os.symlink("d/e/twin", "link")
    fd = os.open("sparse", os.O_CREAT | os.O_RDWR, 0o640)
    os.pwrite(fd, b"far", 3 << 20); os.posix_fallocate(fd, 0, 4096)
    os.utime("sparse", ns=(-1, 2))
    open("empty", "w").close()
    for i in range(150): os.link("empty", f"wide/{i}")
"""


def stored():
    return gzip.decompress((HERE / "version-1.pool.gz").read_bytes())


@pytest.fixture
def old(pool):
    pool.write_bytes(stored())
    return pool


def check_contents(image):
    wide = {f"/wide/{i}" for i in range(150)}
    long = "/d/" + "n" * 255
    others = {"/d", "/d/e", "/wide", "/small", long, "/d/e/twin", "/link", "/sparse", "/empty"}
    assert set(image.names) == wide | others
    assert {image.names[name].level for name in wide} == {1, 2}
    assert image.names["/small"].inode == image.names["/d/e/twin"].inode
    assert image.block("/small", 0) == b"hello" and image.block("/link", 0) == b"d/e/twin"
    assert image.block(long, 0) + image.block(long, 1) == b"x" * 4096 + b"y"
    assert image.block("/sparse", 0) == bytes(4096) and image.block("/sparse", 768) == b"far"
    mode, links, _, _, size, modified, _, accessed = image.status("/sparse")
    assert (mode, links, size, modified, accessed) == (stat.S_IFREG | 0o640, 1, 3145731, 2, -1)
    assert image.status("/empty")[1] == 151


def test_a_new_volume_is_as_the_specification_says(pool):
    python(pool, CONTENTS)
    check_contents(Image(pool.read_bytes()))


def test_a_stored_volume_of_version_1_can_be_read(old):
    check_contents(Image(stored()))
    census = clean(old)
    assert (census.directories, census.files, census.symlinks) == (4, 4, 1)
    script = "print(open('link').read(), all(os.path.exists(f'wide/{i}') for i in range(150)))"
    assert python(old, "    " + script) == "hello True\n"
    assert old.read_bytes() == stored()


def inode(path, field=0):
    return lambda image: image.names[path].inode + field


def word_of(path, field):
    return lambda image: image.word(image.names[path].inode + field)


def altered(pool, place, value, size=8):
    image = Image(stored())
    image.put(*(x(image) if callable(x) else x for x in (place, value)), size)
    pool.write_bytes(image.data)
    return bytes(image.data)


def small(part, field=0):
    return lambda image: getattr(image.names["/small"], part) + field


DAMAGE = {
    "which is no entry": (small("slot"), 1 << 40),
    "no lookup would find": (small("entry", 18), ord("S"), 1),
    "no proper name": (small("entry", 19), ord("/"), 1),
    "lists 'small' twice": (small("slot", 8), lambda image: image.word(small("slot")(image))),
    "which is no inode": (small("entry", 8), 4096),
    "in use but not valid": (inode("/small"), 0, 1),
    "has mode": (inode("/small", 8), stat.S_IFIFO, 4),
    "impossible size": (inode("/small", 24), 1 << 49),
    "which is no data block": (inode("/small", 32), lambda image: image.root),
    "mapped already": (inode("/small", 32), word_of("/link", 32)),
    "no proper target": (inode("/link", 24), 4096),
    "more than one name": (lambda image: image.names["/d/e"].entry + 8, inode("/d")),
    "where no hash block can be": (inode("/d", 192 + 56), inode("/d")),
    "has a size or a map": (inode("/d", 24), 1),
    "the slab table gives": (4096 + 31, 6, 1),
}
LEFTOVERS = {
    "still dirty": (inode("/small", 1), 1, 1),
    "counts 7 links": (inode("/small", 12), 7, 4),
    "counts 9 blocks": (inode("/small", 72), 9),
    "wrong parent": (inode("/d/e", 40), 0),
    "beyond its size": (inode("/small", 24), 0),
    "has a block beyond": (inode("/sparse", 24), 5000),
    "unreachable but not free": (lambda image: image.names["/d"].slot, 0),
    "unfinished rename": (small("slot"), lambda image: image.word(small("slot")(image)) | 1),
}


@pytest.mark.parametrize("phrase", DAMAGE)
def test_damage_is_named_and_the_volume_refused_as_it_is(pool, phrase):
    before = altered(pool, *DAMAGE[phrase])
    assert any(phrase in p.text and p.is_damage for p in library.fsck(pool).problems)
    with pytest.raises(CrashlineError, match=r"it is corrupt: .*, at offset 0x"):
        recovered(pool)
    assert pool.read_bytes() == before


@pytest.mark.parametrize("phrase", LEFTOVERS)
@pytest.mark.parametrize("granularity", ["CACHE_LINE", "PAGE"])
def test_a_leftover_is_named_and_recovery_removes_it(pool, monkeypatch, granularity, phrase):
    monkeypatch.setenv("PMEM2_FORCE_GRANULARITY", granularity)
    before = altered(pool, *LEFTOVERS[phrase])
    census = library.fsck(pool)
    assert census.damage == 0 and any(phrase in p.text for p in census.problems)
    assert pool.read_bytes() == before
    recovered(pool)
    once = pool.read_bytes()
    recovered(pool)
    assert pool.read_bytes() == once


def with_superblock(offset, value, size):
    image = Image(stored())
    image.put(offset, value, size)
    image.seal()
    return image.data


REFUSED = {
    "only 0 bytes": lambda: b"",
    "not a libsimurghfs volume": lambda: b"text\n" * 20000,
    "it is truncated": lambda: stored()[:-4096],
    "version 2, is newer": lambda: with_superblock(8, 2, 4),
    "checksum is wrong": lambda: stored()[:33] + b"\1" + stored()[34:],
    "geometry is impossible": lambda: with_superblock(24, 4096, 8),
}


@pytest.mark.parametrize("cause", REFUSED)
@pytest.mark.parametrize("use", [library.fsck, recovered])
def test_a_pool_that_is_not_a_whole_volume_is_refused(pool, use, cause):
    pool.write_bytes(REFUSED[cause]())
    with pytest.raises(CrashlineError, match=cause):
        use(pool)
    assert pool.read_bytes() == REFUSED[cause]()


@pytest.mark.parametrize("use", [library.fsck, recovered, library.mkfs])
def test_a_named_pipe_is_refused_at_once(memory, use):
    os.mkfifo(memory / "pipe")
    with pytest.raises(CrashlineError, match="neither a regular file nor a DAX device"):
        use(memory / "pipe")


def test_free_objects_may_hold_anything(pool):
    image = Image(stored())
    for first, size in ((image.names["/small"].inode, 128), (image.names["/wide/0"].entry, 64)):
        for start in range(first & ~4095, (first | 4095) + 1, size):
            if not image.data[start]:
                image.data[start + 4 : start + size] = b"\xa5" * (size - 4)
    assert image.data != stored()
    image.put(image.root + 8, stat.S_IFDIR | 0o777, 4)
    pool.write_bytes(image.data)
    clean(pool)
    script = "for i in range(25): open(f'f{i}', 'w').close(); assert not os.stat(f'f{i}').st_blocks"
    python(pool, "    " + script)
    assert clean(pool).files == 29


@pytest.mark.parametrize("rounds", [4000, pytest.param(200000, marks=pytest.mark.soak)])
def test_fuzzed_volumes_are_refused_or_work(program, memory, new_volume, rounds):
    done = run(new_volume(), program("fuzz", "sanitized"), memory / "fuzzed", rounds, layer=False)
    mounted, refused = map(int, output(done).split())
    assert mounted > rounds / 10 and refused > rounds / 10
