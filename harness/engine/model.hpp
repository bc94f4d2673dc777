// Follows events by the rules of spec/persistency.md, and reports each crash point.
#pragma once

#include <unordered_map>

#include "timeline.hpp"

namespace crashline
{

struct Rules {
    bool caches_survive = false; // P9
    bool tears_by_line = false;  // P3
    bool on_disk = false;        // P12
};

class Model
{
public:
    using Sink = std::function<void(CrashPoint &&)>;

    Model(Rules rules, Memory &memory, Sink sink);

    // Any event but a change of size.
    void apply(const Event &event);
    // Reports a crash point that the caller knows of: an operation boundary, a resize or the end.
    void crash_before(const Moment &moment);
    // P11: drops the stores past a pool's new end.
    void truncate(uint64_t end);

private:
    struct Pending {
        Line line;
        bool changed = false; // since the last crash point
    };
    // What a thread's next fence completes in one line.
    struct Promise {
        uint64_t offset;
        uint64_t flushed_before; // an event; 0 if there is only a non-temporal store
    };
    using Settling = std::vector<std::pair<Pending *, Marks>>;

    void add_store(const Event &event);
    [[nodiscard]] Line line_at(uint64_t offset) const;
    void add_pieces(const Event &event, uint64_t store, uint64_t offset, Line &line);
    void complete_store(uint64_t events);
    void fence(const Event &event);
    void sync(const Event &event);
    template <class Test> void select(uint64_t offset, const Test &test, Settling &settling);
    void settle(Settling &settling, const Moment &before, uint64_t events);
    void note_change(Pending &pending);
    void report(const Moment &before, uint64_t events);

    Rules rules_;
    uint64_t line_bytes_; // or a sector's
    Memory &memory_;
    Sink sink_;
    StoreNumbers numbers_;
    std::map<uint64_t, Pending> pending_;
    std::map<uint64_t, LineRef> undecided_; // as of the last crash point
    std::vector<uint64_t> changed_;
    std::unordered_map<uint32_t, std::vector<Promise>> promises_; // by thread
    uint64_t pieces_ = 0;
    uint64_t stores_ = 0;
    Moment last_durable_;
    Moment open_store_; // P9: the instruction that may not have completed
    std::vector<uint64_t> open_lines_;
};

} // namespace crashline
