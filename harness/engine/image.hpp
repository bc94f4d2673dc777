// The pools' contents, each in a sparse scratch file or on a DAX device.
#pragma once

#include <array>
#include <optional>

#include "event.hpp"

namespace crashline
{

using Content = std::array<uint64_t, LINE_BYTES / WORD_BYTES>;

// One line's contents.
struct Patch {
    uint64_t offset;
    Content content;
};

bool is_zero(Bytes bytes);

// Every cost is in proportion to the data and not to the size. A page is allocated by a system call
// before it is first stored to, so that a full disk is an Error and not a SIGBUS.
class PoolImage
{
public:
    PoolImage(const std::string &path, const std::string &label);

    [[nodiscard]] const File &file() const { return file_; }
    [[nodiscard]] uint64_t size() const { return size_; }
    // Counts the system calls that changed the file, which a watcher of it will have seen.
    [[nodiscard]] uint64_t system_writes() const { return system_writes_; }

    void resize(uint64_t bytes);
    void write(uint64_t offset, Bytes bytes);
    [[nodiscard]] Content line(uint64_t offset) const;
    [[nodiscard]] uint64_t word(uint64_t offset) const
    {
        uint64_t value = 0;
        if (has_page(offset / PAGE_BYTES))
            std::memcpy(&value, memory_.data() + offset, sizeof value);
        return value;
    }
    void put(uint64_t offset, const Content &content);

    // Makes this image equal to `model`, whatever another process has done to the file.
    void copy_from(const PoolImage &model);
    // The first offset at which `other`, a file of the same size, differs.
    [[nodiscard]] std::optional<uint64_t> first_difference(const File &other,
                                                           const Heartbeat &heartbeat) const;

private:
    [[nodiscard]] bool has_page(uint64_t page) const
    {
        return page * PAGE_BYTES < size_ && (present_.data()[page / 8] >> page % 8 & 1);
    }
    // What the file holds of that page, or as many zeros.
    [[nodiscard]] Bytes page_bytes(uint64_t page) const;
    void mark_present(uint64_t page);
    void allocate(uint64_t page, Bytes contents);

    File file_;
    uint64_t size_ = 0;
    uint64_t system_writes_ = 0;
    Mapping memory_;
    Mapping present_; // a bit for each of `pages_`
    std::vector<uint64_t> pages_;
};

// All pools, by offsets that include their pool's start.
class Image
{
public:
    Image(const std::vector<std::string> &paths, const std::string &label);
    // In scratch files whose names begin with `path`.
    Image(const std::string &path, size_t pools, const std::string &label);

    [[nodiscard]] std::span<PoolImage> pools() { return pools_; }
    [[nodiscard]] std::span<const PoolImage> pools() const { return pools_; }
    [[nodiscard]] uint64_t system_writes() const;
    // The files of the others are there all the same, and empty.
    [[nodiscard]] PoolSet existing() const { return existing_; }
    void set_existing(PoolSet pools) { existing_ = pools; }

    // Applies a store or a change of size, as if nothing were ever lost.
    void apply(const Event &event);
    void write(uint64_t offset, Bytes bytes)
    {
        pools_[pool_of(offset)].write(within_pool(offset), bytes);
    }
    [[nodiscard]] Content line(uint64_t offset) const
    {
        return pools_[pool_of(offset)].line(within_pool(offset));
    }
    [[nodiscard]] uint64_t word(uint64_t offset) const
    {
        return pools_[pool_of(offset)].word(within_pool(offset));
    }
    void put(const Patch &patch)
    {
        pools_[pool_of(patch.offset)].put(within_pool(patch.offset), patch.content);
    }
    void copy_from(const Image &model);

private:
    std::vector<PoolImage> pools_;
    PoolSet existing_ = 0;
};

} // namespace crashline
