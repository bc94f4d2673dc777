// Tests the claim of a tracked run: that the oracle's answer depends only on the bytes that it
// read.
//
// The claim is false if the oracle picks at random what to read, or reads more natively than it
// does when tracked. So the oracle is run natively on copies of the image in which the other
// watched bytes are altered. Those copies are no crash states, and a failure on one is no finding.
#pragma once

#include <unordered_set>

#include "reads.hpp"

namespace crashline
{

// Which altered copies to try.
struct AuditPlan {
    uint64_t first_pattern = 0;
    uint64_t patterns = 0;
    size_t lines_max = 0; // of the lines that are durable at the crash point, alter only so many
    bool fresh = false;   // start the oracle anew for each run, in case start-up seeds it

    // For `thorough`, see OracleSettings::audits_thoroughly.
    static AuditPlan for_probe(bool thorough);
    // `number` counts the search's tracked runs from 0. Early ones are audited most.
    static AuditPlan for_search(bool thorough, uint64_t number);
};

enum class AuditResult : uint8_t {
    AGREES,
    MISSED_READS, // the answer depends on bytes that the tracked run did not read
    RANDOM,       // the oracle gave two answers for one altered copy
};

// Compared with the tracked run's answer. NONE is a hang.
enum class AlteredAnswer : uint8_t { SAME, OTHER, NONE };

// Runs the oracle natively on the image, with the lines that `alter` gives written over it.
using RunAltered = std::function<AlteredAnswer(
    const std::function<std::vector<Patch>(const Image &)> &alter, bool fresh)>;

// `set_aside` has the offsets of the undecided lines that `point` may leave out.
AuditResult audit_reads(const WatchedBytes &watched, const CrashPoint &point,
                        const std::unordered_set<uint64_t> &set_aside,
                        const std::vector<Read> &reads, AuditPlan plan, const RunAltered &run);

// Finds a checker that reads all of an image, or is not tracked, and judges a random part. On a
// copy in which some watched words are zeroed, it passes one time and fails another.
bool judges_damage_at_random(const WatchedBytes &watched, const RunAltered &run);

} // namespace crashline
