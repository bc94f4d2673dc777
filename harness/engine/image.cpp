#include "image.hpp"

#include <algorithm>
#include <fcntl.h>

namespace crashline
{

namespace
{

constexpr std::array<uint8_t, PAGE_BYTES> ZERO_PAGE{};

bool same(Bytes left, const uint8_t *right)
{
    return std::memcmp(left.data(), right, left.size()) == 0;
}

} // namespace

bool is_zero(Bytes bytes)
{
    return bytes.empty() || (bytes[0] == 0 && same(bytes.subspan(1), bytes.data()));
}

PoolImage::PoolImage(const std::string &path, const std::string &label)
    : file_(path, O_RDWR | O_CREAT | O_TRUNC, label),
      present_(nullptr, POOL_MAX_BYTES / PAGE_BYTES / 8)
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
    std::erase_if(pages_, [&](uint64_t page) {
        const bool gone = page * PAGE_BYTES >= bytes;
        if (gone)
            present_.data()[page / 8] &= ~(1U << page % 8);
        return gone;
    });
}

Bytes PoolImage::page_bytes(uint64_t page) const
{
    const uint8_t *start = has_page(page) ? memory_.data() + page * PAGE_BYTES : ZERO_PAGE.data();
    return {start, std::min(PAGE_BYTES, size_ - page * PAGE_BYTES)};
}

void PoolImage::mark_present(uint64_t page)
{
    if (!has_page(page)) {
        present_.data()[page / 8] |= 1U << page % 8;
        pages_.push_back(page);
    }
}

void PoolImage::allocate(uint64_t page, Bytes contents)
{
    file_.write_at(page * PAGE_BYTES, contents);
    system_writes_++;
    mark_present(page);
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

void PoolImage::copy_from(const PoolImage &model)
{
    if (size_ != model.size_ || file_.size() != model.size_)
        resize(model.size_);
    for (const uint64_t page : pages_)
        present_.data()[page / 8] = 0;
    pages_.clear();
    for (const Extent &extent : file_.extents())
        for (uint64_t page = extent.start / PAGE_BYTES;
             page * PAGE_BYTES < std::min(extent.end, size_); page++)
            mark_present(page);

    for (const uint64_t page : pages_) {
        const Bytes wanted = model.page_bytes(page);
        if (!same(wanted, memory_.data() + page * PAGE_BYTES))
            std::memcpy(memory_.data() + page * PAGE_BYTES, wanted.data(), wanted.size());
    }
    for (const uint64_t page : model.pages_)
        if (!has_page(page))
            allocate(page, model.page_bytes(page));
}

std::optional<uint64_t> PoolImage::first_difference(const File &other,
                                                    const Heartbeat &heartbeat) const
{
    std::vector<uint64_t> pages = pages_;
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

void Image::copy_from(const Image &model)
{
    for (size_t pool = 0; pool < pools_.size(); pool++)
        pools_[pool].copy_from(model.pools_[pool]);
    existing_ = model.existing_;
}

} // namespace crashline
