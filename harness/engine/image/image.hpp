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

// Page numbers of one pool. Each operation's cost is constant, or in proportion to the members.
class PageSet
{
public:
    [[nodiscard]] bool contains(uint64_t page) const
    {
        return bits_.data()[page / 8] >> page % 8 & 1;
    }
    [[nodiscard]] const std::vector<uint64_t> &pages() const { return pages_; }

    void insert(uint64_t page)
    {
        if (!contains(page)) {
            bits_.data()[page / 8] |= 1U << page % 8;
            pages_.push_back(page);
        }
    }
    template <class Test> void erase_if(const Test &test)
    {
        std::erase_if(pages_, [&](uint64_t page) {
            if (!test(page))
                return false;
            bits_.data()[page / 8] &= ~(1U << page % 8);
            return true;
        });
    }
    void clear()
    {
        erase_if([](uint64_t) { return true; });
    }
    void sort() { std::ranges::sort(pages_); }

private:
    Mapping bits_{nullptr, POOL_MAX_BYTES / PAGE_BYTES / 8};
    std::vector<uint64_t> pages_;
};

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
    // What the file holds of that page, or as many zeros.
    [[nodiscard]] Bytes page_bytes(uint64_t page) const;
    // Visits the runs of pages in [start, end) that are not all zeros. `start` is that of a page.
    void each_data_run(uint64_t start, uint64_t end,
                       const std::function<void(uint64_t offset, Bytes run)> &visit) const;
    // Those that may have changed since the last call.
    std::vector<uint64_t> take_changed_pages();

    // Makes this image equal to `model`, whatever another process has done to the file.
    void copy_from(const PoolImage &model);
    // The same for one page, which that process has stored to. The sizes must be equal.
    void copy_page_from(const PoolImage &model, uint64_t page);
    // Makes each page that holds only zeros a hole, so that the file's holes and block count
    // follow from its contents and not from what it held earlier.
    void punch_holes();
    // The same for only these pages, which are in order.
    void punch_holes_among(const std::vector<uint64_t> &pages);
    // About how many `punch_holes` would punch.
    [[nodiscard]] uint64_t count_pages_to_punch() const;
    // The first offset at which `other`, a file of the same size, differs.
    [[nodiscard]] std::optional<uint64_t> first_difference(const File &other,
                                                           const Heartbeat &heartbeat) const;

private:
    [[nodiscard]] bool has_page(uint64_t page) const
    {
        return page * PAGE_BYTES < size_ && present_.contains(page);
    }
    void allocate(uint64_t page, Bytes contents);
    void punch(uint64_t first_page, uint64_t end_page);
    void punch_each(const std::vector<uint64_t> &pages);
    void punch_zeroed_pages();
    [[nodiscard]] int64_t count_other_blocks() const;

    File file_;
    uint64_t size_ = 0;
    uint64_t system_writes_ = 0;
    Mapping memory_;
    PageSet present_; // the file's other pages hold zeros, and are not touched
    PageSet zeroed_;  // zeros were written here, so these pages may hold nothing else
    PageSet changed_;
    int64_t other_blocks_ = 0; // that the file system needs beside those of `present_`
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
    void copy_pages_from(const Image &model, const std::vector<uint64_t> &pages);
    void punch_holes();
    void punch_holes_among(const std::vector<uint64_t> &pages);

private:
    std::vector<PoolImage> pools_;
    PoolSet existing_ = 0;
};

} // namespace crashline
