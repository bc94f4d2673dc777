// Loses each word of a range alone, to find the words whose loss recovery rejects alike.
#pragma once

#include "fields.hpp"

namespace crashline
{

// What the oracle did with one state.
struct Response {
    OutcomeId outcome = NO_OUTCOME;
    bool passes = false; // and the reads are complete
    std::vector<Read> reads;
    CodePath path = UNKNOWN_PATH;

    // The code path is left out, since threads or a random seed may change it from run to run.
    bool operator==(const Response &other) const
    {
        return outcome == other.outcome && passes == other.passes && reads == other.reads;
    }
    [[nodiscard]] bool has_read(const Range::Word &word) const;
};

// Gives nothing if the oracle has not yet run on that state. It then runs before the next round.
using Ask = std::function<std::optional<Response>(const Crash &)>;

// A passing response that the loss of any one of several words gives.
struct Rejection {
    Response response;         // with the code path that most of them give
    std::vector<size_t> words; // positions in the range
    // The numbers of those of the words that give another path, by that path. Recovery may check
    // them in some other way than by the checksum.
    std::map<CodePath, std::vector<uint64_t>> checked_apart;
};

constexpr size_t CHECKSUMMED_WORDS_MIN = 4;

class Probes
{
public:
    Probes(const Range &range, Fields &fields, const Ask &ask)
        : range_(range), fields_(fields.of(range)), ask_(ask)
    {
    }

    // These two return whether the answers are there.
    bool probe_all();
    // Leaves out most of the words that earlier records have shown to be covered. `may_learn` says
    // whether it is this range's turn for the probes that will spare later ranges theirs.
    bool probe_unknown(const std::function<bool()> &may_learn);

    // The first that enough words share.
    [[nodiscard]] std::optional<Rejection> find_rejection() const;
    [[nodiscard]] const std::vector<Field *> &fields() const { return fields_; }
    // For a rejection that has proved to be a checksum's.
    void teach_fields(const Rejection &rejection) const;

private:
    struct Probe {
        std::optional<Response> response; // nothing if the word's other values fare differently
        bool changed_it_alone = false;
    };

    bool probe(size_t word);
    [[nodiscard]] Rejection rejection_by(const Response &response) const;

    const Range &range_;
    std::vector<Field *> fields_; // by word, like the next
    std::map<size_t, Probe> probes_;
    const Ask &ask_;
};

} // namespace crashline
