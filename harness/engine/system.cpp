#include "system.hpp"

#include <cerrno>
#include <chrono>
#include <fcntl.h>
#include <sstream>
#include <sys/mman.h>
#include <sys/stat.h>
#include <system_error>
#include <unistd.h>

namespace crashline
{

void fail_with_errno(const std::string &action)
{
    const int number = errno;
    std::string step = "Put that right and try again.";
    if (number == ENOSPC || number == EDQUOT || number == EFBIG)
        step = "Free some space, or choose another place (TMPDIR does so for scratch files).";
    else if (number == EMFILE || number == ENOMEM || number == EAGAIN)
        step = "Use fewer --jobs.";
    else if (number == ENOENT || number == EISDIR)
        step = "Check the path.";
    throw Error("cannot " + action + ": " + std::generic_category().message(number) + ". " + step);
}

std::string hex(uint64_t value)
{
    std::ostringstream text;
    text << "0x" << std::hex << value;
    return text.str();
}

Descriptor::~Descriptor()
{
    if (fd_ >= 0)
        close(fd_);
}

File::File(const std::string &path, int flags, std::string label)
    : label_(std::move(label)), fd_(open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666))
{
    if (fd() < 0)
        fail_with_errno("open " + label_);
}

uint64_t File::size() const
{
    struct stat status{};
    if (fstat(fd(), &status) != 0)
        fail_with_errno("examine " + label_);
    return status.st_size;
}

void File::resize(uint64_t bytes) const
{
    if (ftruncate(fd(), static_cast<off_t>(bytes)) != 0)
        fail_with_errno("resize " + label_);
}

void File::write_at(uint64_t offset, Bytes bytes) const
{
    while (!bytes.empty()) {
        const ssize_t done = pwrite(fd(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
        if (done < 0 && errno == EINTR)
            continue;
        if (done < 0)
            fail_with_errno("write " + label_);
        bytes = bytes.subspan(done);
        offset += done;
    }
}

size_t File::read_at(uint64_t offset, std::span<uint8_t> out) const
{
    size_t filled = 0;
    while (filled < out.size()) {
        const ssize_t done =
            pread(fd(), &out[filled], out.size() - filled, static_cast<off_t>(offset + filled));
        if (done < 0 && errno == EINTR)
            continue;
        if (done < 0)
            fail_with_errno("read " + label_);
        if (done == 0)
            break;
        filled += done;
    }
    return filled;
}

std::vector<Extent> File::extents() const
{
    std::vector<Extent> found;
    for (off_t end = 0;;) {
        const off_t start = lseek(fd(), end, SEEK_DATA);
        if (start < 0 && errno == ENXIO)
            return found;
        end = start < 0 ? -1 : lseek(fd(), start, SEEK_HOLE);
        if (end < 0)
            return {{0, size()}};
        found.push_back({static_cast<uint64_t>(start), static_cast<uint64_t>(end)});
    }
}

Mapping::Mapping(const File *file, uint64_t bytes)
{
    if (bytes == 0)
        return;
    const int kind = file ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
    void *address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, kind | MAP_NORESERVE,
                         file ? file->fd() : -1, 0);
    if (address == MAP_FAILED)
        fail_with_errno(file ? "map " + file->label() : "reserve memory");
    data_ = static_cast<uint8_t *>(address);
    bytes_ = bytes;
}

Mapping::~Mapping()
{
    if (data_)
        munmap(data_, bytes_);
}

double seconds_now()
{
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch())
        .count();
}

} // namespace crashline
