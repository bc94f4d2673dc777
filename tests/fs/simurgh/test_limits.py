"""A full volume, the stated limits, and what the kernel's file system cannot vouch for."""

import pytest

from fs.simurgh.volumes import python, recovered

FAILS = """
    def fails(code, call, *arguments):
        try:
            call(*arguments)
        except OSError as error:
            assert errno.errorcode[error.errno] == code, error
        else:
            raise AssertionError(f"{call} did not give {code}")
"""


@pytest.fixture(params=["release", "sanitized"])
def check(request, new_volume):
    def checked(script, size="4M"):
        pool = new_volume(size)
        env = request.getfixturevalue("sanitized_layer") if request.param == "sanitized" else None
        python(pool, FAILS + script, env=env)
        return recovered(pool)

    return checked


def test_a_full_volume_gives_enospc_and_loses_nothing(check, new_volume):
    empty = recovered(new_volume("256K"))
    script = """
    os.mkdir("d"); os.chdir("d")
    open("kept", "w").write("precious"); open("hollow", "w").truncate(8192)
    fd = os.open("big", os.O_CREAT | os.O_RDWR)
    text = bytes(range(251)) * 2000
    written = os.write(fd, text)
    assert 200000 < written < len(text) and os.statvfs(".").f_bfree == 0
    made = 0
    try:
        while True: os.close(os.open(f"f{made}", os.O_CREAT)); made += 1
    except OSError as error:
        assert error.errno == errno.ENOSPC and made > 0
    names = sorted(os.listdir())
    fails("ENOSPC", os.write, fd, b"x")
    fails("ENOSPC", os.posix_fallocate, fd, written, 1)
    fails("ENOSPC", os.pwrite, hollow := os.open("hollow", os.O_RDWR), b"x", 0)
    fails("ENOSPC", os.mkdir, "new")
    fails("ENOSPC", os.symlink, "kept", "new")
    fails("ENOSPC", os.link, "kept", "n" * 100)
    fails("ENOSPC", os.rename, "kept", "n" * 100)
    fails("EEXIST", os.mkdir, "kept")
    assert sorted(os.listdir()) == names and len(names) == made + 3
    assert open("kept").read() == "precious" and os.pread(fd, 1 << 20, 0) == text[:written]
    assert os.read(hollow, 9000) == bytes(8192)
    os.pwrite(fd, b"overwriting needs no room", 0)
    os.ftruncate(fd, 0); os.mkdir("new"); os.rmdir("new")
    for name in names: os.unlink(name)
    os.rmdir("../d")
    """
    assert check(script, "256K") == empty


def test_the_smallest_volume_works(check):
    script = """
    os.mkdir("d"); open("d/f", "w").write("x" * 5000); os.rename("d/f", "n" * 255)
    assert open("n" * 255).read() == "x" * 5000
    """
    assert check(script, "64K").files == 1


def test_no_file_shows_bytes_that_it_never_held(check):
    script = """
    fd = os.open("secret", os.O_CREAT | os.O_RDWR); os.write(fd, b"s" * 300000)
    os.ftruncate(fd, 10); os.ftruncate(fd, 5000); os.posix_fallocate(fd, 0, 40000)
    for at in (20000, 50000, 45000): os.pwrite(fd, b"x", at)
    assert os.pread(fd, 60000, 0).replace(bytes(1), b"") == b"s" * 10 + b"xxx"
    """
    check(script, "256K")


def test_holes_take_no_room_and_can_be_found(check):
    script = """
    fd = os.open("f", os.O_CREAT | os.O_RDWR); largest = 1 << 48
    assert os.pwrite(fd, b"end", largest - 2) == 2 and os.fstat(fd).st_blocks == 5 * 8
    fails("EFBIG", os.pwrite, fd, b"x", largest); fails("EFBIG", os.ftruncate, fd, largest + 1)
    os.pwrite(fd, b"x", 5000)
    assert os.lseek(fd, 0, os.SEEK_DATA) == 4096 and os.lseek(fd, 4096, os.SEEK_HOLE) == 8192
    assert os.lseek(fd, 8192, os.SEEK_DATA) == largest - 4096
    fails("ENXIO", os.lseek, fd, largest, os.SEEK_DATA)
    assert os.pread(fd, 9, largest - 3) == b"\\0en"
    """
    check(script)


def test_limits_of_links_paths_and_descriptors(check):
    script = """
    open("0", "w").close()
    for i in range(1, 65000): os.link("0", str(i))
    fails("EMLINK", os.link, "0", "more")
    assert sorted(map(int, os.listdir())) == list(range(65000))
    for i in range(41): os.symlink(f"s{i - 1}" if i else "0", f"s{i}")
    os.stat("s39"); fails("ELOOP", os.stat, "s40")
    os.symlink("t" * 4095, "long"); fails("ENAMETOOLONG", os.symlink, "t" * 4096, "longer")
    os.symlink("loop/" + "t" * 4000, "loop"); fails("ELOOP", os.stat, "loop")
    for i in range(3): os.symlink(f"p{i + 1}" + "/." * 2000, f"p{i}")
    os.mkdir("p3"); os.stat("p1"); fails("ENAMETOOLONG", os.stat, "p0")
    fails("ENAMETOOLONG", os.stat, "./" * 2048)
    os.symlink("/elsewhere", "out"); fails("ENOENT", os.stat, "out")
    import resource
    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, allowed))
    # The working directory takes one of ours, and the standard streams three of the kernel's.
    held = [os.open("0", os.O_RDONLY) for _ in range(min(16383, allowed - 3))]
    fails("EMFILE", os.open, "0", os.O_RDONLY)
    os.close(held[77]); assert os.open("0", os.O_RDONLY) == held[77]
    """
    assert check(script, "32M").files == 1


def test_a_tree_may_be_deeper_than_a_path_is_long(check):
    script = """
    fd = os.open(".", os.O_RDONLY)
    for _ in range(5000): os.mkdir("d", dir_fd=fd); fd = os.open("d", os.O_RDONLY, dir_fd=fd)
    fails("EINVAL", lambda: os.rename("d", "loop", dst_dir_fd=fd))
    """
    assert check(script, "32M").directories == 5001


def test_changes_move_the_times(check):
    script = """
    def moves(path, call, *arguments):
        os.utime(path, (1, 1)); call(*arguments); status = os.stat(path)
        assert status.st_atime == 1 and status.st_ctime > 1e9
        return status.st_mtime > 1e9
    os.mkdir("d"); os.mkdir("e"); fd = os.open("f", os.O_CREAT | os.O_RDWR)
    assert moves("f", os.write, fd, b"xy") and moves("f", os.pwrite, fd, b"x", 0)
    assert moves("f", os.ftruncate, fd, 1) and not moves("f", os.pread, fd, 1, 0)
    assert moves("d", os.link, "f", "d/a") and moves("e", os.rename, "d/a", "e/a")
    assert moves("e", os.unlink, "e/a") and not moves("f", os.chmod, "f", 0o600)
    """
    check(script)


def test_permissions_are_checked_during_lookup(check):
    script = """
    os.umask(0); os.makedirs("open/shut"); open("open/shut/f", "w").close()
    os.chmod("open/shut", 0o666)
    os.mkdir("sticky", 0o1777); open("sticky/f", "w").close()
    if os.geteuid() == 0:
        os.seteuid(1001)
        fails("EPERM", os.unlink, "sticky/f"); fails("EPERM", os.rename, "sticky/f", "sticky/g")
        open("sticky/own", "w").close(); os.unlink("sticky/own")
    fails("EACCES", os.stat, "open/shut/f"); fails("EACCES", os.chdir, "open/shut")
    assert os.listdir("open/shut") == ["f"]
    """
    check(script)
