#include "reads.hpp"

#include <bit>

namespace crashline
{

namespace
{

// A page is a hole if it holds only zeros. One byte that is not zero proves that it is data, and
// such a byte that no store changes makes it data in every crash state.
void add_reads_of_hole(const Image &image, uint64_t start, std::span<const uint64_t> watched,
                       HoleReads &holes)
{
    std::vector<Read> words;
    std::optional<Read> data;
    for (size_t line = 0; line < watched.size(); line++) {
        const Content content = image.line(start + line * LINE_BYTES);
        for (size_t word = 0; word < LINE_WORDS; word++) {
            const Read read{start / WORD_BYTES + line * LINE_WORDS + word,
                            static_cast<uint8_t>(watched[line] >> word * WORD_BYTES)};
            if (content[word] & ~byte_mask(read.bytes))
                return;
            if (content[word] != 0 && !data)
                data = read;
            if (read.bytes != 0)
                words.push_back(read);
        }
    }
    holes.deciding_words += words.size();
    if (data)
        holes.reads.push_back(*data);
    else
        holes.reads.insert(holes.reads.end(), words.begin(), words.end());
}

} // namespace

void WatchedBytes::add_entry(Entry entry)
{
    if (entry.bytes == 0)
        return;
    const auto [page, is_new] = pages_.try_emplace(entry.line / PAGE_BYTES);
    if (is_new)
        page_order_.push_back(page->first);
    uint64_t &known = page->second[entry.line % PAGE_BYTES / LINE_BYTES];
    const uint64_t fresh = entry.bytes & ~known;
    if (fresh == 0)
        return;
    known |= fresh;
    count_ += std::popcount(fresh);
    if (entries_.size() == sealed_ || entries_.back().line != entry.line)
        entries_.push_back({entry.line, 0});
    entries_.back().bytes |= fresh;
}

void WatchedBytes::add_changes(const Event &store, const Memory &memory)
{
    each_line(store, [&](uint64_t line) {
        const Content before = memory.line(line);
        Content after = before;
        overlay_store(store, line, after);
        uint64_t changed = 0;
        for (size_t word = 0; word < LINE_WORDS; word++) {
            size_t byte = word * WORD_BYTES;
            for (uint64_t rest = before[word] ^ after[word]; rest != 0; rest >>= 8, byte++)
                if (rest & 0xff)
                    changed |= 1ULL << byte;
        }
        add_entry({line, changed});
    });
}

bool WatchedBytes::add(const Event &store)
{
    const uint64_t before = count_;
    each_line(store, [&](uint64_t line) { add_entry({line, bytes_in_line(store, line)}); });
    return count_ > before;
}

uint64_t WatchedBytes::in_line(uint64_t line) const
{
    const auto page = pages_.find(line / PAGE_BYTES);
    return page == pages_.end() ? 0 : page->second[line % PAGE_BYTES / LINE_BYTES];
}

bool WatchedBytes::includes_any(Read read) const
{
    const uint64_t within_line = read.offset() % LINE_BYTES;
    return (in_line(read.offset() - within_line) >> within_line & read.bytes) != 0;
}

std::vector<uint64_t> WatchedBytes::pages() const
{
    std::vector<uint64_t> pages = page_order_;
    std::ranges::sort(pages);
    return pages;
}

HoleReads WatchedBytes::reads_of_holes(const Image &image, PoolSet pools) const
{
    HoleReads holes;
    for (const uint64_t page : page_order_)
        if (pools & pool_bit(pool_of(page * PAGE_BYTES)))
            add_reads_of_hole(image, page * PAGE_BYTES, pages_.at(page), holes);
    return holes;
}

} // namespace crashline
