// Keeps the contents of the stores that a domain holds pending, and reports each crash point.
#pragma once

#include "domain.hpp"
#include "set_aside.hpp"
#include "timeline.hpp"

namespace crashline
{

struct Rules {
    std::string domain;         // see make_domain
    bool tears_by_line = false; // P3
};

class CrashPoints final : private PendingStores
{
public:
    using Sink = std::function<void(CrashPoint &&)>;
    // Whether the sink will only count this point, which may then come without its image and lines.
    using IsSkipped = std::function<bool(const CrashPoint &)>;

    CrashPoints(const Rules &rules, Memory &memory, Sink sink,
                SetAsideLines::IsUnread is_unread = {}, IsSkipped is_skipped = {});

    // The caller reports the crash point before a resize, and resizes `memory` after it.
    void take(const Event &event);
    // Reports a crash point that the caller knows of: an operation boundary, a resize or the end.
    void crash_before(const Moment &moment);

private:
    struct Pending {
        Line line;
        Marks selected;       // the pieces that are about to become durable; otherwise empty
        bool changed = false; // since the last crash point
    };

    struct Undecided {
        LineRef line;
        uint64_t age = 0; // in crash points
    };

    void add(const Event &store, Awaits awaits) override;
    bool write_back(const Event &flush, const Selection &selection) override;
    void make_durable(const Event &cause, std::span<Selection> selections) override;
    void share(uint32_t thread) override;
    void truncate(const Event &resize) override;

    [[nodiscard]] uint64_t line_start(uint64_t offset) const { return offset & ~(line_bytes_ - 1); }
    [[nodiscard]] Line line_at(uint64_t offset) const;
    void add_pieces(const Event &event, Piece piece, uint64_t offset, Line &line);
    void complete_instruction(uint64_t events);
    template <class Test> void select(Pending &pending, const Test &test);
    void settle_selected(const Moment &before, uint64_t events);
    void note_change(Pending &pending);
    void add_lines(CrashPoint &point);
    void report(const Moment &before, uint64_t events);

    std::unique_ptr<Domain> domain_;
    uint64_t line_bytes_;
    bool tears_by_line_;
    Memory &memory_;
    Sink sink_;
    IsSkipped is_skipped_;
    StoreNumbers numbers_;
    std::map<uint64_t, Pending> pending_;
    std::map<uint64_t, Undecided> undecided_; // as of the last crash point
    SetAsideLines set_aside_;
    std::vector<uint64_t> changed_;
    std::vector<Pending *> selected_;
    uint64_t pieces_ = 0;
    uint64_t stores_ = 0;
    Moment last_durable_;
    // The store that is durable once its instruction completes, and the lines that it touches.
    Moment open_store_;
    std::vector<uint64_t> open_lines_;
};

} // namespace crashline
