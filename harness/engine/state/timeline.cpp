#include "timeline.hpp"

#include <algorithm>

namespace crashline
{

void overlay_store(const Event &store, uint64_t offset, Content &content)
{
    const uint64_t start = std::max(offset, store.offset);
    const uint64_t end = std::min(offset + LINE_BYTES, store.offset + store.payload.size());
    std::memcpy(reinterpret_cast<uint8_t *>(content.data()) + (start - offset),
                &store.payload[start - store.offset], end - start);
}

void Timeline::store(const Event &event)
{
    each_line(event, [&](uint64_t offset) {
        if (journal_.size() == hashed_ || journal_.back().offset != offset) {
            const Content before = line(offset);
            journal_.push_back({offset, before, before});
        }
        overlay_store(event, offset, journal_.back().after);
    });
    own_.image.write(event.offset, event.payload);
    own_.position = journal_.size();
}

void Timeline::locate(CrashPoint &point)
{
    for (; hashed_ < journal_.size(); hashed_++) {
        const Change &change = journal_[hashed_];
        hash_ += hash_of(change.offset, change.after) - hash_of(change.offset, change.before);
    }
    point.position = journal_.size();
    point.hash = hash_ + salt('e', size_epoch_);
}

void Timeline::seek(Cursor &cursor, size_t position) const
{
    for (; cursor.position < position; cursor.position++)
        cursor.image.put({journal_[cursor.position].offset, journal_[cursor.position].after});
    while (cursor.position > position) {
        const Change &change = journal_[--cursor.position];
        cursor.image.put({change.offset, change.before});
    }
}

std::vector<Patch> Timeline::build(Cursor &cursor, const Crash &crash) const
{
    seek(cursor, crash.point->position);
    std::vector<Patch> undo;
    crash.each_patch([&](const Patch &patch) {
        undo.push_back({patch.offset, cursor.image.line(patch.offset)});
        cursor.image.put(patch);
    });
    return undo;
}

void Timeline::revert(Cursor &cursor, const std::vector<Patch> &undo)
{
    std::for_each(undo.rbegin(), undo.rend(), [&](const Patch &patch) { cursor.image.put(patch); });
}

void Timeline::forget(const std::vector<Cursor *> &others)
{
    CrashPoint present;
    locate(present);
    for (Cursor *cursor : others) {
        seek(*cursor, present.position);
        cursor->position = 0;
    }
    seek(own_, present.position);
    own_.position = hashed_ = 0;
    journal_.clear();
}

void Timeline::resize(const Event &event)
{
    own_.image.apply(event);
    size_epoch_++;
}

void Timeline::restart()
{
    hash_ = 0;
    size_epoch_ = 0;
}

Branch::Branch(const Crash &crash, std::function<Content(uint64_t)> read)
    : read_(std::move(read)), position_(crash.point->position), hash_(crash.hash())
{
    crash.each_patch([&](const Patch &patch) { lines_[patch.offset] = patch.content; });
}

Content Branch::line(uint64_t offset) const
{
    const auto found = lines_.find(offset);
    return found != lines_.end() ? found->second : read_(offset);
}

void Branch::store(const Event &event)
{
    each_line(event, [&](uint64_t offset) {
        Content content = line(offset);
        hash_ -= hash_of(offset, content);
        overlay_store(event, offset, content);
        hash_ += hash_of(offset, content);
        lines_[offset] = content;
    });
}

void Branch::locate(CrashPoint &point)
{
    point.position = position_;
    point.hash = hash_;
    for (const auto &[offset, content] : lines_)
        point.overlay.push_back({offset, content});
}

} // namespace crashline
