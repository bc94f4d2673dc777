// Errors, descriptors and mappings.
#pragma once

#include <cstdint>
#include <fcntl.h>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <sys/stat.h>
#include <utility>
#include <vector>

namespace crashline
{

using Bytes = std::span<const uint8_t>;

bool is_zero(Bytes bytes);

// Called often during long work. It throws to interrupt that work.
using Heartbeat = std::function<void()>;

// No verdict can be given. The message names the cause and the next step.
struct Error : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// Throws an Error from errno. `action` reads as in "cannot ACTION".
[[noreturn]] void fail_with_errno(const std::string &action);

std::string hex(uint64_t value);

inline Bytes bytes_of(std::string_view text)
{
    return {reinterpret_cast<const uint8_t *>(text.data()), text.size()};
}

inline std::string_view text_of(Bytes bytes)
{
    return {reinterpret_cast<const char *>(bytes.data()), bytes.size()};
}

class Descriptor
{
public:
    Descriptor() = default;
    explicit Descriptor(int fd) : fd_(fd) {}
    Descriptor(Descriptor &&other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    Descriptor &operator=(Descriptor &&other) noexcept
    {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~Descriptor();
    [[nodiscard]] int get() const { return fd_; }

private:
    int fd_ = -1;
};

struct Extent {
    uint64_t start, end;
};

// A file's size, or a DAX device's, which stat does not give.
uint64_t size_of(const struct stat &status);

// A DAX device can only be mapped, so that is how it is read and written here. It keeps its size:
// resizing it leaves zeros past the new end.
class File
{
public:
    // `label` is what error messages call the file.
    File(const std::string &path, int flags, std::string label, int folder_fd = AT_FDCWD);

    [[nodiscard]] int fd() const { return fd_.get(); }
    [[nodiscard]] const std::string &label() const { return label_; }
    [[nodiscard]] bool is_device() const { return !device_.empty(); }
    [[nodiscard]] uint64_t size() const;
    void resize(uint64_t bytes) const;
    void write_at(uint64_t offset, Bytes bytes) const;
    // Fills `out` unless the file ends first, and returns how much it read.
    [[nodiscard]] size_t read_at(uint64_t offset, std::span<uint8_t> out) const;
    // Everything but the holes.
    [[nodiscard]] std::vector<Extent> extents() const;

private:
    void map_if_device(int flags);
    void check_device_holds(uint64_t bytes) const;

    std::string label_;
    Descriptor fd_;
    std::span<uint8_t> device_;
    std::shared_ptr<void> device_mapping_;
};

// A shared writable mapping of a whole file, or zeroed private memory that costs nothing until
// used.
class Mapping
{
public:
    Mapping() = default;
    Mapping(const File *file, uint64_t bytes);
    Mapping(Mapping &&other) noexcept { *this = std::move(other); }
    Mapping &operator=(Mapping &&other) noexcept
    {
        std::swap(data_, other.data_);
        std::swap(bytes_, other.bytes_);
        return *this;
    }
    ~Mapping();
    [[nodiscard]] uint8_t *data() const { return data_; }

private:
    uint8_t *data_ = nullptr;
    uint64_t bytes_ = 0;
};

double seconds_now();

} // namespace crashline
