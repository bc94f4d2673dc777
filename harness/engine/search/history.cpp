#include "history.hpp"

namespace crashline
{

namespace
{

constexpr size_t INITIAL_LINES_MAX = 1 << 20;

} // namespace

void InitialLines::add(const Event &event, const Timeline &timeline)
{
    suffice_ = suffice_ && event.kind != CL_RESIZE && lines_.size() <= INITIAL_LINES_MAX;
    if (event.kind == CL_RESIZE || lines_.size() > INITIAL_LINES_MAX)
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

Content InitialLines::line(uint64_t offset) const
{
    const auto found = lines_.find(offset);
    return found == lines_.end() ? Content{} : found->second;
}

void WordHistory::read_trace()
{
    std::unordered_map<uint64_t, Content> lines;
    uint64_t epoch = 0;
    EventReader reader(trace_);
    while (const Event *event = reader.next()) {
        if (event->index % 4096 == 0)
            heartbeat_();
        epoch += event->kind == CL_FLUSH || event->kind == CL_RANGE_FLUSH ||
                 event->kind == CL_FENCE || event->kind == CL_SYNC;
        if (event->kind != CL_STORE)
            continue;
        each_line(*event, [&](uint64_t offset) {
            Content &content = lines.try_emplace(offset, initial_.line(offset)).first->second;
            const Content before = content;
            overlay_store(*event, offset, content);
            for (size_t i = 0; i < LINE_WORDS; i++)
                if (before[i] != content[i])
                    by_word_[offset / WORD_BYTES + i].push_back({event->index, epoch, before[i]});
        });
    }
}

std::span<const WordHistory::Change> WordHistory::changes(uint64_t word, uint64_t event)
{
    if (by_word_.empty())
        read_trace();
    const std::vector<Change> &all = by_word_[word];
    return {all.begin(), std::ranges::lower_bound(all, event, {}, &Change::event)};
}

} // namespace crashline
