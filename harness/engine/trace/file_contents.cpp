#include "file_contents.hpp"

#include <set>

#include "trace.hpp"

namespace crashline
{

FileContents::FileContents(const std::string &scratch_path)
    : pages_(scratch_path, "a scratch copy of the pool")
{
    pages_.resize(POOL_MAX_BYTES);
}

void FileContents::write(uint64_t offset, Bytes bytes)
{
    while (!bytes.empty()) {
        const Bytes part = bytes.first(std::min(bytes.size(), PAGE_BYTES - offset % PAGE_BYTES));
        const uint64_t place =
            places_.try_emplace(offset / PAGE_BYTES, places_.size()).first->second;
        pages_.write(place * PAGE_BYTES + offset % PAGE_BYTES, part);
        offset += part.size();
        bytes = bytes.subspan(part.size());
    }
}

std::vector<Extent> FileContents::data_in(uint64_t start, uint64_t end) const
{
    std::vector<Extent> found;
    for (auto at = places_.lower_bound(start / PAGE_BYTES);
         start < end && at != places_.end() && at->first * PAGE_BYTES < end; ++at) {
        const Extent part{std::max(start, at->first * PAGE_BYTES),
                          std::min(end, (at->first + 1) * PAGE_BYTES)};
        if (!is_zero(pages_.page_bytes(at->second)
                         .subspan(part.start % PAGE_BYTES, part.end - part.start)))
            found.push_back(part);
    }
    return found;
}

std::optional<uint64_t> FileContents::first_difference(uint32_t file, const File &real,
                                                       const Heartbeat &heartbeat) const
{
    const uint64_t start = pool_start(file);
    std::set<uint64_t> pages;
    for (const Extent &part : data_in(start, start + real.size()))
        pages.insert((part.start - start) / PAGE_BYTES);
    each_data_page(real, real.size(), heartbeat,
                   [&](uint64_t offset, Bytes) { pages.insert(offset / PAGE_BYTES); });

    const std::array<uint8_t, PAGE_BYTES> zeros{};
    std::array<uint8_t, PAGE_BYTES> buffer{};
    for (const uint64_t page : pages) {
        heartbeat();
        const Bytes theirs = Bytes(buffer).first(real.read_at(page * PAGE_BYTES, buffer));
        const auto place = places_.find(start / PAGE_BYTES + page);
        const Bytes ours = place == places_.end() ? Bytes(zeros) : pages_.page_bytes(place->second);
        if (const auto at = std::ranges::mismatch(theirs, ours).in1; at != theirs.end())
            return page * PAGE_BYTES + (at - theirs.begin());
    }
    return std::nullopt;
}

} // namespace crashline
