#include "system.hpp"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <fcntl.h>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <system_error>
#include <unistd.h>

#include "event.hpp"

namespace crashline
{

bool is_zero(Bytes bytes)
{
    return bytes.empty() ||
           (bytes[0] == 0 && std::memcmp(bytes.data() + 1, bytes.data(), bytes.size() - 1) == 0);
}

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

uint64_t size_of(const struct stat &status)
{
    if (!S_ISCHR(status.st_mode))
        return status.st_size;
    const std::filesystem::path folder = "/sys/dev/char/" + std::to_string(major(status.st_rdev)) +
                                         ":" + std::to_string(minor(status.st_rdev));
    std::error_code ignored;
    uint64_t bytes = 0;
    if (std::filesystem::read_symlink(folder / "subsystem", ignored).filename() == "dax")
        std::ifstream(folder / "size") >> bytes;
    return bytes;
}

File::File(const std::string &path, int flags, std::string label, int folder_fd)
    : label_(std::move(label)),
      fd_(openat(folder_fd, path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666))
{
    if (fd() < 0)
        fail_with_errno("open " + label_);
    map_if_device(flags);
}

void File::map_if_device(int flags)
{
    struct stat status{};
    const bool is_special = fstat(fd(), &status) == 0 && S_ISCHR(status.st_mode);
    const uint64_t bytes = is_special ? size_of(status) : 0;
    if (bytes == 0)
        return;
    const int protection = PROT_READ | ((flags & O_ACCMODE) == O_RDONLY ? 0 : PROT_WRITE);
    void *address = mmap(nullptr, bytes, protection, MAP_SHARED, fd(), 0);
    if (address == MAP_FAILED)
        fail_with_errno("map " + label_);
    device_mapping_.reset(address, [bytes](void *start) { munmap(start, bytes); });
    device_ = {static_cast<uint8_t *>(address), bytes};
}

void File::check_device_holds(uint64_t bytes) const
{
    if (bytes > device_.size())
        throw Error(label_ + " (" + std::to_string(bytes) + " bytes) is too large for the DAX " +
                    "device (" + std::to_string(device_.size()) + "). Raise --nvdimm-size.");
}

uint64_t File::size() const
{
    if (is_device())
        return device_.size();
    struct stat status{};
    if (fstat(fd(), &status) != 0)
        fail_with_errno("examine " + label_);
    return status.st_size;
}

void File::resize(uint64_t bytes) const
{
    if (is_device()) {
        check_device_holds(bytes);
        for (uint64_t at = bytes; at < device_.size(); at += PAGE_BYTES) {
            const auto part = device_.subspan(at, std::min(PAGE_BYTES, device_.size() - at));
            if (!is_zero(part))
                std::ranges::fill(part, 0);
        }
    } else if (ftruncate(fd(), static_cast<off_t>(bytes)) != 0) {
        fail_with_errno("resize " + label_);
    }
}

void File::write_at(uint64_t offset, Bytes bytes) const
{
    if (is_device()) {
        check_device_holds(offset + bytes.size());
        std::ranges::copy(bytes, device_.subspan(offset).begin());
        return;
    }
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
    if (is_device()) {
        const Bytes rest = device_.subspan(std::min(offset, device_.size()));
        const size_t count = std::min(rest.size(), out.size());
        std::ranges::copy(rest.first(count), out.begin());
        return count;
    }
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
    if (is_device())
        return {{0, device_.size()}};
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
