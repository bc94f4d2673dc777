#include "history.hpp"

namespace crashline
{

namespace
{

constexpr size_t INITIAL_LINES_MAX = 1 << 20;
constexpr uint64_t BITS_PER_EVENT = 256;
constexpr uint64_t BITS_MIN = 1 << 16;
constexpr uint64_t BITS_MAX = 1 << 30;

} // namespace

void InitialLines::add(const Event &event, const Timeline &timeline)
{
    if (event.kind == CL_RESIZE || lines_.size() > INITIAL_LINES_MAX) {
        suffice_ = false;
        lines_ = {};
    }
    if (!suffice_)
        return;
    each_line(event, [&](uint64_t offset) {
        if (const auto [found, is_new] = lines_.try_emplace(offset); is_new)
            found->second = timeline.line(offset);
    });
}

void InitialLines::restore(Timeline &timeline, const std::vector<uint64_t> &pool_bytes,
                           const std::function<void()> &forget) const
{
    forget();
    for (const auto &[offset, content] : lines_) {
        const size_t size = std::min(LINE_BYTES, pool_bytes[pool_of(offset)] - within_pool(offset));
        timeline.store({.kind = CL_STORE,
                        .offset = offset,
                        .payload = {reinterpret_cast<const uint8_t *>(content.data()), size}});
        if (timeline.journal_is_long())
            forget();
    }
    forget();
}

ReturningValues::ReturningValues(uint64_t events)
    : bits_(std::clamp(BITS_PER_EVENT * events, BITS_MIN, BITS_MAX))
{
}

size_t ReturningValues::bit(char kind, uint64_t word, uint64_t value) const
{
    const std::array<uint64_t, 2> key{word, value};
    return XXH3_64bits_withSeed(key.data(), sizeof key, kind) % bits_.size();
}

void ReturningValues::add(const Event &store, const Timeline &timeline)
{
    each_line(store, [&](uint64_t offset) {
        const Content before = timeline.line(offset);
        Content after = before;
        overlay_store(store, offset, after);
        for (size_t i = 0; i < LINE_WORDS; i++) {
            if (before[i] == after[i])
                continue;
            const uint64_t word = offset / WORD_BYTES + i;
            if (bits_[bit('v', word, after[i])])
                bits_[bit('e', word, store.index)] = true;
            bits_[bit('v', word, before[i])] = true;
        }
    });
}

bool ReturningValues::includes(uint64_t event, uint64_t word) const
{
    return bits_[bit('e', word, event)];
}

} // namespace crashline
