#include "checksums.hpp"

#include <bit>

namespace crashline
{

namespace
{

constexpr double CONTENTS_MIN = 32;
constexpr size_t RANGE_WORDS_MAX = 1024;
// Up to so many words that recovery checks apart are tried in every combination.
constexpr size_t COMBINED_WORDS_MAX = 4;

WritingStacks writing_stacks(const Range &range)
{
    WritingStacks stacks;
    for (const Range::Word &word : range.words())
        stacks.insert(range.pieces_of(word).back().stack);
    return stacks;
}

size_t common_ending(const Response &one, const Response &other)
{
    const auto parting = std::mismatch(one.reads.rbegin(), one.reads.rend(), other.reads.rbegin(),
                                       other.reads.rend());
    return parting.first - one.reads.rbegin();
}

// What is left of `reads` without the bytes of `words`, which has one read for a word.
std::vector<Read> other_than(const std::vector<Read> &words, const std::vector<Read> &reads)
{
    std::unordered_map<uint64_t, uint8_t> bytes;
    for (const Read word : words)
        bytes[word.word] = word.bytes;
    std::vector<Read> others;
    for (Read read : reads) {
        if (const auto found = bytes.find(read.word); found != bytes.end())
            read.bytes &= ~found->second;
        if (read.bytes != 0)
            others.push_back(read);
    }
    return others;
}

// The sets of the words checked apart that are to be lost together, and kept together.
std::vector<std::vector<uint64_t>> combinations(const Rejection &rejection)
{
    std::vector<std::vector<uint64_t>> sets;
    std::vector<uint64_t> all;
    for (const auto &[path, words] : rejection.checked_apart) {
        sets.push_back(words);
        all.insert(all.end(), words.begin(), words.end());
    }
    sets.push_back(all);
    for (size_t chosen = 1; all.size() <= COMBINED_WORDS_MAX && chosen >> all.size() == 0;
         chosen++) {
        std::vector<uint64_t> &set = sets.emplace_back();
        for (size_t i = 0; i < all.size(); i++)
            if (chosen >> i & 1)
                set.push_back(all[i]);
    }
    return sets;
}

} // namespace

// One look at one set of states. It starts afresh in each round, and goes as far as the oracle's
// answers allow. Each step returns a result if the examination ends there.
class Checksums::Examination
{
public:
    Examination(Checksums &known, const Range &read, const Response &member,
                std::optional<Example> &example, const Ask &ask)
        : known_(known), read_(read), member_(member), example_(example), ask_(ask),
          probes_(read, known.fields_, ask)
    {
    }

    Result settle(Classes &classes, const Classes::Set *set);

private:
    using End = std::optional<Result>;

    Result examine(Classes &classes, const Classes::Set *set);
    bool take_turn();
    End find_contrast(const Range &range);
    [[nodiscard]] Versions list_versions(const Range &range) const;
    End try_tears(const Range &range, const Versions &versions);
    void learn(const Range &range);

    Checksums &known_;
    const Range &read_; // all words in flight that the member's run read
    const Response &member_;
    std::optional<Example> &example_;
    const Ask &ask_;

    Probes probes_;
    bool has_turn_ = false;
    Rejection rejection_;
    std::optional<Range::State> accepted_; // a whole version that recovery treats differently
    bool follows_example_ = false;
};

Checksums::Result Checksums::Examination::settle(Classes &classes, const Classes::Set *set)
{
    const Result result = examine(classes, set);
    if (result != Result::WAITING)
        for (Field *field : probes_.fields())
            field->was_seen = true;
    return result;
}

Checksums::Result Checksums::Examination::examine(Classes &classes, const Classes::Set *set)
{
    if (!probes_.probe_unknown([&] { return take_turn(); }))
        return Result::WAITING;
    std::optional<Rejection> rejection = probes_.find_rejection();
    if (!rejection)
        return Result::NO_CHECKSUM;
    rejection_ = std::move(*rejection);

    std::vector<Read> words;
    words.reserve(rejection_.words.size());
    for (const size_t word : rejection_.words)
        words.push_back(read_.words()[word].read);
    const std::vector<Read> other_reads = other_than(words, rejection_.response.reads);
    const Range range = read_.part(words, other_reads);
    if (range.words().size() < CHECKSUMMED_WORDS_MIN)
        return Result::NO_CHECKSUM;
    if (const End end = find_contrast(range))
        return *end;
    const Versions versions = list_versions(range);
    if (const End end = try_tears(range, versions))
        return *end;

    learn(range);
    classes.trust(set, other_reads, versions.subsets());
    return Result::TRUSTED;
}

// In each round, only one range from the same stacks makes the runs that teach something.
bool Checksums::Examination::take_turn()
{
    has_turn_ = has_turn_ || known_.being_probed_.insert(writing_stacks(read_)).second;
    return has_turn_;
}

// An oracle that reads words and ignores them also treats all their contents alike. So there must
// be a whole version that it treats otherwise, here or in an earlier record with the same fields.
Checksums::Examination::End Checksums::Examination::find_contrast(const Range &range)
{
    const Response &rejected = rejection_.response;
    if (member_ != rejected) {
        accepted_ = range.member();
        return std::nullopt;
    }
    const Range::State old = range.nearest(range.durable());
    const std::optional<Response> response = ask_(range.crash(old));
    if (!response)
        return Result::WAITING;
    const auto was_read = [&](const Range::Word &word) { return response->has_read(word); };
    if (*response != rejected && std::ranges::all_of(range.words(), was_read)) {
        accepted_ = old;
        return std::nullopt;
    }
    // With a stale length, say, no content is valid, and each run ends as a rejection does.
    follows_example_ =
        example_ && example_->rejected.outcome == rejected.outcome &&
        common_ending(rejected, example_->rejected) > common_ending(rejected, example_->accepted);
    if (follows_example_)
        return std::nullopt;
    const auto was_rejected = [&](size_t word) { return probes_.fields()[word]->was_rejected; };
    if (!std::ranges::all_of(rejection_.words, was_rejected))
        return Result::NO_CHECKSUM;
    return probes_.probe_all() ? End() : Result::WAITING;
}

Versions Checksums::Examination::list_versions(const Range &range) const
{
    Versions versions(range);
    versions.add_stale(known_.history_);
    if (range.is_rewritten() || (member_ == rejection_.response && !follows_example_))
        versions.add_in_order();
    // Two stale words may agree with each other, as a record's first and last sequence numbers do.
    for (const std::vector<uint64_t> &words : combinations(rejection_)) {
        Range::Values lost = range.intact();
        Range::Values kept = range.durable();
        for (size_t i = 0; i < lost.size(); i++)
            if (std::ranges::count(words, uint64_t{range.words()[i].read.word}) > 0)
                std::swap(lost[i], kept[i]);
        versions.add(lost);
        versions.add(kept);
    }
    return versions;
}

Checksums::Examination::End Checksums::Examination::try_tears(const Range &range,
                                                              const Versions &versions)
{
    Writer &writer = known_.writers_[writing_stacks(range)];
    const bool is_used = 2 * std::ranges::count(range.durable(), 0U) < std::ssize(range.words());
    const bool is_first = !writer.had_many_tears.at(is_used) && !follows_example_;
    if (is_first && !take_turn())
        return Result::WAITING;

    const bool has_contrast = accepted_ || follows_example_;
    std::vector<Range::State> tears =
        is_first || !has_contrast ? many_tears(range) : std::vector(1, random_tear(range));
    std::erase_if(tears, [&](const Range::State &state) { return versions.includes(state); });
    auto trials = writer.trials[rejection_.response.path];
    for (size_t i = 0; i < WEAK_SUMS.size() && accepted_; i++)
        std::ranges::move(trials.at(i).next_tears(WEAK_SUMS.at(i), range, *accepted_, versions),
                          std::back_inserter(tears));

    bool is_answered = true;
    bool are_rejected = true;
    for (const Range::State &state : tears) {
        const std::optional<Response> response = ask_(range.crash(state));
        is_answered = is_answered && response;
        are_rejected = are_rejected && (!response || *response == rejection_.response);
    }
    if (!is_answered)
        return Result::WAITING;
    if (!are_rejected) {
        writer = {};
        for (const size_t word : rejection_.words)
            probes_.fields()[word]->is_doubtful = true;
        return Result::NO_CHECKSUM;
    }
    writer.had_many_tears.at(is_used) |= accepted_.has_value();
    if (rejection_.response.path != UNKNOWN_PATH)
        writer.trials[rejection_.response.path] = std::move(trials);
    return std::nullopt;
}

void Checksums::Examination::learn(const Range &range)
{
    Trusted &trusted = known_.trusted_[writing_stacks(range)];
    if (trusted.ranges++ == 0) {
        trusted.offset = UINT64_MAX;
        for (const Range::Word &word : range.words()) {
            trusted.offset = std::min(trusted.offset, word.read.offset());
            trusted.bytes += std::popcount(static_cast<uint8_t>(word.read.bytes));
        }
    }
    known_.most_torn_contents_ = std::max(known_.most_torn_contents_, range.contents());
    if (!accepted_)
        return;
    if (member_ != rejection_.response && !example_ && !range.is_rewritten())
        example_ = {member_, rejection_.response};
    probes_.teach_fields(rejection_);
}

Checksums::Result Checksums::examine(Classes &classes, const Classes::Set *set,
                                     const Response &member, std::optional<Example> &example,
                                     const Ask &ask)
{
    const Range read(classes, set, member.reads);
    if (read.words().size() < CHECKSUMMED_WORDS_MIN || read.contents() < CONTENTS_MIN)
        return Result::TOO_SMALL;
    if (read.words().size() > RANGE_WORDS_MAX)
        return Result::NO_CHECKSUM;
    return Examination(*this, read, member, example, ask).settle(classes, set);
}

} // namespace crashline
