// What earlier oracle runs say about an image: by its hash, or by the bytes that they read.
#pragma once

#include <memory>

#include "hash.hpp"
#include "reads.hpp"

namespace crashline
{

// Numbers a distinct pair of status and output. See Oracle.
using OutcomeId = uint32_t;
constexpr OutcomeId NO_OUTCOME = UINT32_MAX;

// Sixteen bytes an image, in many small tables so that growing never doubles the memory in use.
class ImageAnswers
{
public:
    [[nodiscard]] OutcomeId find(Hash image) const;
    void add(Hash image, OutcomeId outcome);

private:
    struct Entry {
        uint64_t low = 0;
        uint32_t high = 0;
        OutcomeId outcome = NO_OUTCOME;
    };
    struct Table {
        std::vector<Entry> entries = std::vector<Entry>(8);
        size_t used = 0;
        [[nodiscard]] size_t place(uint64_t low, uint32_t high) const;
    };
    std::array<Table, 256> tables_;
};

// A decision tree over reads. An oracle does the same on every image that agrees with one it has
// seen in all the bytes that it read there. Each run stores only the path from where it left the
// others; threads may read in another order each time, and then a path holds extra reads.
class ReadTree
{
public:
    struct Leaf {
        OutcomeId outcome = NO_OUTCOME; // none if the run was not followed
        std::shared_ptr<const EventList> recovery;
        CodePath path = UNKNOWN_PATH;
    };
    struct Walk {
        std::optional<Leaf> leaf;
        Hash edge = 0; // without a leaf, where the walk left the tree; each edge needs its own run
    };

    // `root` covers all else that the oracle can know. `reads` receives the reads on the way.
    [[nodiscard]] Walk walk(Hash root, const Image &image,
                            std::vector<Read> *reads = nullptr) const;
    void add(Hash root, const Image &image, const std::vector<Read> &reads, Leaf leaf);
    [[nodiscard]] size_t steps() const { return steps_; }

private:
    struct Step {
        Read read;
        uint64_t value;
    };
    struct Path {
        std::vector<Step> steps;
        Leaf leaf;
    };
    std::unordered_map<Hash, Path, HashHasher> paths_; // by the edge that leads to them
    size_t steps_ = 0;
};

} // namespace crashline
