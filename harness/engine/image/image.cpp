#include "image.hpp"

#include <algorithm>
#include <fcntl.h>

namespace crashline
{

namespace
{

constexpr std::array<uint8_t, PAGE_BYTES> ZERO_PAGE{};
constexpr uint64_t BLOCKS_PER_PAGE = PAGE_BYTES / S_BLKSIZE;

bool same(Bytes left, const uint8_t *right)
{
    return std::memcmp(left.data(), right, left.size()) == 0;
}

} // namespace

PoolImage::PoolImage(const std::string &path, const std::string &label)
    : file_(path, O_RDWR | O_CREAT | O_TRUNC, label)
{
}

void PoolImage::resize(uint64_t bytes)
{
    if (bytes > POOL_MAX_BYTES)
        throw Error("the pool is larger than 1 TiB, which is the limit. Use a smaller one.");
    file_.resize(bytes);
    system_writes_++;
    memory_ = Mapping(&file_, bytes);
    size_ = bytes;
    present_.erase_if([&](uint64_t page) { return page * PAGE_BYTES >= bytes; });
    zeroed_.insert(std::min(bytes, POOL_MAX_BYTES - 1) / PAGE_BYTES);
}

Bytes PoolImage::page_bytes(uint64_t page) const
{
    const uint8_t *start = has_page(page) ? memory_.data() + page * PAGE_BYTES : ZERO_PAGE.data();
    return {start, std::min(PAGE_BYTES, size_ - page * PAGE_BYTES)};
}

void PoolImage::allocate(uint64_t page, Bytes contents)
{
    file_.write_at(page * PAGE_BYTES, contents);
    system_writes_++;
    present_.insert(page);
    changed_.insert(page);
}

void PoolImage::each_data_run(uint64_t start, uint64_t end,
                              const std::function<void(uint64_t, Bytes)> &visit) const
{
    const auto has_data = [&](uint64_t at) {
        return has_page(at / PAGE_BYTES) &&
               !is_zero({memory_.data() + at, std::min(PAGE_BYTES, end - at)});
    };
    for (uint64_t at = start; at < end; at += PAGE_BYTES) {
        const uint64_t first = at;
        while (at < end && has_data(at))
            at += PAGE_BYTES;
        if (at > first)
            visit(first, {memory_.data() + first, std::min(at, end) - first});
    }
}

std::vector<uint64_t> PoolImage::take_changed_pages()
{
    std::vector<uint64_t> pages = changed_.pages();
    changed_.clear();
    return pages;
}

void PoolImage::write(uint64_t offset, Bytes bytes)
{
    if (offset > size_ || bytes.size() > size_ - offset)
        throw std::logic_error("a write past the end of the image");
    while (!bytes.empty()) {
        const uint64_t page = offset / PAGE_BYTES;
        const Bytes part = bytes.first(std::min(bytes.size(), PAGE_BYTES - offset % PAGE_BYTES));
        if (has_page(page)) {
            std::memcpy(memory_.data() + offset, part.data(), part.size());
            changed_.insert(page);
            if (is_zero(part))
                zeroed_.insert(page);
        } else if (part.size() == PAGE_BYTES && !is_zero(part)) {
            allocate(page, part);
        } else if (!is_zero(part)) {
            allocate(page, page_bytes(page));
            continue;
        }
        offset += part.size();
        bytes = bytes.subspan(part.size());
    }
}

Content PoolImage::line(uint64_t offset) const
{
    Content content{};
    if (offset < size_ && has_page(offset / PAGE_BYTES))
        std::memcpy(content.data(), memory_.data() + offset, std::min(LINE_BYTES, size_ - offset));
    return content;
}

// The last sector may have lines past the end.
void PoolImage::put(uint64_t offset, const Content &content)
{
    if (offset < size_)
        write(offset, {reinterpret_cast<const uint8_t *>(content.data()),
                       std::min(LINE_BYTES, size_ - offset)});
}

void PoolImage::copy_page_from(const PoolImage &model, uint64_t page)
{
    if (page * PAGE_BYTES >= size_)
        return;
    const Bytes wanted = model.page_bytes(page);
    if (!same(wanted, memory_.data() + page * PAGE_BYTES)) {
        std::memcpy(memory_.data() + page * PAGE_BYTES, wanted.data(), wanted.size());
        changed_.insert(page);
    }
    present_.insert(page);
    if (is_zero(wanted))
        zeroed_.insert(page);
}

void PoolImage::copy_from(const PoolImage &model)
{
    if (size_ != model.size_ || file_.size() != model.size_)
        resize(model.size_);
    present_.clear();
    for (const Extent &extent : file_.extents())
        for (uint64_t page = extent.start / PAGE_BYTES;
             page * PAGE_BYTES < std::min(extent.end, size_); page++)
            present_.insert(page);

    for (const uint64_t page : present_.pages())
        copy_page_from(model, page);
    for (const uint64_t page : model.present_.pages())
        if (!has_page(page) && !is_zero(model.page_bytes(page)))
            allocate(page, model.page_bytes(page));
}

// On a file system that has no holes, the pages keep their zeros.
void PoolImage::punch(uint64_t first_page, uint64_t end_page)
{
    if (first_page >= end_page)
        return;
    system_writes_++;
    if (fallocate(file_.fd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  static_cast<off_t>(first_page * PAGE_BYTES),
                  static_cast<off_t>((end_page - first_page) * PAGE_BYTES)) != 0 &&
        errno != EOPNOTSUPP)
        fail_with_errno("write " + file_.label());
}

// The pages are in order.
void PoolImage::punch_each(const std::vector<uint64_t> &pages)
{
    uint64_t first = 0;
    uint64_t end = 0;
    for (const uint64_t page : pages) {
        if (page != end)
            punch(std::exchange(first, page), end);
        end = page + 1;
    }
    punch(first, end);
}

void PoolImage::punch_zeroed_pages()
{
    zeroed_.erase_if([&](uint64_t page) { return !has_page(page) || !is_zero(page_bytes(page)); });
    if (zeroed_.pages().empty())
        return;
    present_.erase_if([&](uint64_t page) { return zeroed_.contains(page); });
    zeroed_.sort();
    punch_each(zeroed_.pages());
    zeroed_.clear();
}

int64_t PoolImage::count_other_blocks() const
{
    struct stat status{};
    if (fstat(file_.fd(), &status) != 0)
        fail_with_errno("examine " + file_.label());
    return status.st_blocks - static_cast<int64_t>(present_.pages().size() * BLOCKS_PER_PAGE);
}

void PoolImage::punch_holes()
{
    if (file_.is_device())
        return;
    punch_zeroed_pages();
    // Another process can fill holes without writing: by fallocate, or on tmpfs by a load.
    if (count_other_blocks() == other_blocks_)
        return;
    present_.sort();
    uint64_t first = 0;
    for (const uint64_t page : present_.pages())
        punch(std::exchange(first, page + 1), page);
    punch(first, (size_ + PAGE_BYTES - 1) / PAGE_BYTES);
    other_blocks_ = count_other_blocks();
}

void PoolImage::punch_holes_among(const std::vector<uint64_t> &pages)
{
    zeroed_.erase_if([&](uint64_t page) { return !std::ranges::binary_search(pages, page); });
    punch_zeroed_pages();
    std::vector<uint64_t> absent;
    std::ranges::copy_if(pages, std::back_inserter(absent),
                         [&](uint64_t page) { return !has_page(page); });
    punch_each(absent);
}

uint64_t PoolImage::count_pages_to_punch() const
{
    if (file_.is_device())
        return 0;
    const int64_t filled = std::max<int64_t>(0, count_other_blocks() - other_blocks_);
    return zeroed_.pages().size() + filled / BLOCKS_PER_PAGE;
}

std::optional<uint64_t> PoolImage::first_difference(const File &other,
                                                    const Heartbeat &heartbeat) const
{
    std::vector<uint64_t> pages = present_.pages();
    for (const Extent &extent : other.extents())
        for (uint64_t page = extent.start / PAGE_BYTES; page * PAGE_BYTES < extent.end; page++)
            if (!has_page(page) && page * PAGE_BYTES < size_)
                pages.push_back(page);
    std::ranges::sort(pages);

    std::array<uint8_t, PAGE_BYTES> theirs{};
    for (const uint64_t page : pages) {
        heartbeat();
        const Bytes ours = page_bytes(page);
        const size_t got = other.read_at(page * PAGE_BYTES, theirs);
        if (got < ours.size() || !same(ours, theirs.data())) {
            const auto differing = std::ranges::mismatch(ours, Bytes(theirs).first(got)).in1;
            return page * PAGE_BYTES + (differing - ours.begin());
        }
    }
    return std::nullopt;
}

Image::Image(const std::vector<std::string> &paths, const std::string &label)
{
    for (const std::string &path : paths)
        pools_.emplace_back(path, label);
}

Image::Image(const std::string &path, size_t pools, const std::string &label)
{
    for (size_t pool = 0; pool < pools; pool++)
        pools_.emplace_back(path + "-" + std::to_string(pool + 1), label);
}

uint64_t Image::system_writes() const
{
    uint64_t sum = 0;
    for (const PoolImage &pool : pools_)
        sum += pool.system_writes();
    return sum;
}

void Image::apply(const Event &event)
{
    if (event.kind == CL_STORE) {
        write(event.offset, event.payload);
    } else if (event.kind == CL_RESIZE) {
        pools_[pool_of(event.offset)].resize(within_pool(event.offset));
        existing_ = event.leaves(existing_);
    }
}

void Image::punch_holes()
{
    for (PoolImage &pool : pools_)
        pool.punch_holes();
}

void Image::punch_holes_among(const std::vector<uint64_t> &pages)
{
    std::vector<std::vector<uint64_t>> by_pool(pools_.size());
    for (const uint64_t page : pages)
        by_pool[pool_of(page * PAGE_BYTES)].push_back(within_pool(page * PAGE_BYTES) / PAGE_BYTES);
    for (size_t pool = 0; pool < pools_.size(); pool++)
        pools_[pool].punch_holes_among(by_pool[pool]);
}

void Image::copy_pages_from(const Image &model, const std::vector<uint64_t> &pages)
{
    for (const uint64_t page : pages)
        if (const size_t pool = pool_of(page * PAGE_BYTES); pool < pools_.size())
            pools_[pool].copy_page_from(model.pools_[pool],
                                        within_pool(page * PAGE_BYTES) / PAGE_BYTES);
}

void Image::copy_from(const Image &model)
{
    for (size_t pool = 0; pool < pools_.size(); pool++)
        pools_[pool].copy_from(model.pools_[pool]);
    existing_ = model.existing_;
}

} // namespace crashline
