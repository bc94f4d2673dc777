// Whether an outcome is acceptable at a crash point. For --observe that takes reference outputs,
// from images in which nothing is lost.
#pragma once

#include <set>

#include "operations.hpp"
#include "oracle.hpp"
#include "trace.hpp"

namespace crashline
{

enum class Verdict : uint8_t {
    PASS,
    UNDECIDED, // the outputs cannot tell
    FAILED,    // the oracle itself said so, died or hung
    WRONG_OUTPUT,
    FLAKY,
};

inline bool is_failure(Verdict verdict)
{
    return verdict != Verdict::PASS && verdict != Verdict::UNDECIDED;
}

// What a crash within one segment may print.
struct Expectation {
    std::set<OutcomeId> allowed;
    bool complete = true;        // whether any other output is known to be wrong
    bool by_prefix = false;      // no operation has begun, so any in-order prefix will do
    bool lacks_prefixes = false; // only some of the prefixes have been run so far
    OutcomeId before = NO_OUTCOME, after = NO_OUTCOME;
    size_t in_flight = 0;
    uint64_t quiet_at = 0; // stores before this event belong to no operation in flight
    std::string operation; // the one in flight, or else the last that returned
};

// An output is that of no prefix that has been run, so the others are needed to judge it.
struct UnlistedOutput : std::exception {};

// Whether a crash in this segment may print the output of this number.
using OutputRule = std::function<bool(size_t segment, uint32_t output)>;

class StateJudge
{
public:
    explicit StateJudge(const Oracle &oracle) : oracle_(oracle) {}

    void expect(std::vector<Expectation> by_segment) { expectations_ = std::move(by_segment); }
    // Judges outputs by this rule, in place of reference images.
    void use_rule(OutputRule rule, const std::vector<Boundary> &boundaries)
    {
        rule_ = std::move(rule);
        expectations_.assign(1, {});
        for (const Boundary &boundary : boundaries) {
            Expectation next = expectations_.back();
            if (next.in_flight == 0)
                next.quiet_at = boundary.event;
            next.in_flight += boundary.begins ? 1 : -1;
            if (next.in_flight == 0)
                next.quiet_at = UINT64_MAX;
            if (boundary.begins)
                next.operation = boundary.name;
            expectations_.push_back(std::move(next));
        }
    }
    [[nodiscard]] bool has_rule() const { return static_cast<bool>(rule_); }
    // Only for an oracle that observes.
    [[nodiscard]] const Expectation &expectation(const CrashPoint &point) const
    {
        return expectations_.at(point.segment);
    }

    [[nodiscard]] Verdict operator()(const CrashPoint &point, OutcomeId id) const
    {
        const int status = oracle_.outcome(id).status;
        if (status != 0)
            return status == TWO_ANSWERS ? Verdict::FLAKY : Verdict::FAILED;
        if (rule_)
            return rule_(point.segment, oracle_.outcome(id).output.number) ? Verdict::PASS
                                                                           : Verdict::WRONG_OUTPUT;
        if (!oracle_.observes() || expectation(point).allowed.contains(id))
            return Verdict::PASS;
        if (expectation(point).complete && expectation(point).lacks_prefixes)
            throw UnlistedOutput();
        return expectation(point).complete ? Verdict::WRONG_OUTPUT : Verdict::UNDECIDED;
    }

private:
    const Oracle &oracle_;
    OutputRule rule_;
    std::vector<Expectation> expectations_;
};

struct WantedReferences {
    std::vector<bool> segments; // the expectations of the others will mean nothing
    // Before the first operation: the prefixes that end before these events, or all.
    std::set<uint64_t> prefixes;
    bool all_prefixes = false;

    bool operator==(const WantedReferences &) const = default;
};

// Runs the oracle on the reference images. The Timeline must hold the initial image, and is left
// with the final one.
std::vector<Expectation> find_expectations(const Trace &trace,
                                           const std::vector<Boundary> &boundaries,
                                           const WantedReferences &wanted, Timeline &timeline,
                                           Oracle &oracle);

} // namespace crashline
