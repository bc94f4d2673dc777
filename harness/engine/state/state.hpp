// Crash points, and the states that a crash at one may leave.
#pragma once

#include <gmpxx.h>
#include <map>

#include "line.hpp"

namespace crashline
{

// Enough of an event to tell a user about it.
struct Moment {
    uint64_t index = 0;
    uint8_t kind = 0; // 0 is the end of the trace
    uint8_t flags = 0;
    uint32_t stack = 0;
    uint64_t offset = 0;

    static Moment of(const Event &event)
    {
        return {event.index, event.kind, event.flags, event.stack, event.offset};
    }
};

struct Crash;

struct CrashPoint {
    uint64_t events = 0; // that have happened
    Moment before;       // the event that the crash cuts short
    Moment last_durable; // the latest store that is durable; kind 0 if there is none
    uint64_t stores = 0; // made so far
    uint64_t operations_done = 0;
    size_t segment = 0; // see Operations

    // The image with every store so far: a position of the Timeline, then these lines.
    size_t position = 0;
    std::vector<Patch> overlay;
    Hash hash = 0;

    std::vector<LineRef> lines;     // those with a choice, by offset
    mpz_class set_aside_states = 1; // of the lines that are left out; see SetAsideLines
    size_t set_aside_stacks = 0;    // how many have stored to such lines so far
    const Crash *outer = nullptr;   // for a point within recovery, the crash being recovered from

    // Whether the workload, or the recovery, has run to its end.
    [[nodiscard]] bool is_at_end() const { return before.kind == 0; }
    [[nodiscard]] mpz_class state_count() const;
    // Whether `state_count` and the lines' options leave nothing out.
    [[nodiscard]] bool complete() const;
    // The position in `lines` of the line that holds this offset, or lines.size().
    [[nodiscard]] size_t find_line(uint64_t offset) const;
};

struct Choice {
    size_t line;
    Option option;
};

// One image at a crash point: the chosen contents, and in all other lines everything or nothing.
struct Crash {
    const CrashPoint *point = nullptr;
    bool loses_the_rest = false;
    std::vector<Choice> choices; // at most one for a line

    [[nodiscard]] Hash hash() const;
    // For each of the point's lines, which pieces have persisted.
    [[nodiscard]] std::vector<Marks> kept() const;
    static Crash keeping(const CrashPoint &point, const std::vector<Marks> &kept);

    // Calls `put` with the lines to write, in order, over the Timeline's image.
    template <class Put> void each_patch(const Put &put) const
    {
        for (const Patch &patch : point->overlay)
            put(patch);
        if (loses_the_rest)
            for (const LineRef &line : point->lines)
                line->line().durable.each_patch(line->offset(), put);
        for (const Choice &choice : choices)
            choice.option.content.each_patch(point->lines[choice.line]->offset(), put);
    }
};

// Multiplies many small numbers quickly.
class Product
{
public:
    void times(uint32_t factor) { exponents_[factor]++; }
    [[nodiscard]] mpz_class value() const;

private:
    std::map<uint32_t, unsigned long> exponents_;
};

} // namespace crashline
