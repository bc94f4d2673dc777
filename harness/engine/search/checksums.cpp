#include "checksums.hpp"

#include <bit>
#include <random>

namespace crashline
{

namespace
{

constexpr size_t COVERED_WORDS_MIN = 4;
constexpr double CONTENTS_MIN = 32;
constexpr size_t RANGE_WORDS_MAX = 1024;
constexpr unsigned REJECTIONS_TO_PRESUME = 2;
constexpr size_t FIRST_RANDOM_SAMPLES = 8;
constexpr size_t RETURNING_ALONE_MAX = 4;
// A weak sum is ruled out by so many rejected states that keep it, or by a few that change
// different words. One alone may have changed the checksum's own word.
constexpr unsigned REFUTATIONS_NEEDED = 8;
constexpr size_t DISJOINT_REFUTATIONS_NEEDED = 3;

using State = Range::State;
using Values = Range::Values;

WritingStacks writing_stacks(const Range &range)
{
    WritingStacks stacks;
    for (const Range::Word &word : range.words())
        stacks.insert(range.pieces_of(word).back().stack);
    return stacks;
}

// Names each word by the stack that stored it, and its place among that stack's words.
std::vector<Hash> field_keys(const Range &range)
{
    std::map<uint32_t, std::pair<uint64_t, uint64_t>> spans;
    for (const Range::LineOptions &each : range.lines()) {
        if (each.words.empty())
            continue;
        const Line &line = range.line_of(range.words()[each.words[0]]);
        for (const Piece &piece : line.pieces) {
            const uint64_t word = line.offset / WORD_BYTES + piece.word;
            auto &[first, last] = spans.try_emplace(piece.stack, word, word).first->second;
            first = std::min(first, word);
            last = std::max(last, word);
        }
    }
    std::vector<Hash> keys;
    for (const Range::Word &word : range.words()) {
        const uint32_t stack = range.pieces_of(word).back().stack;
        const auto [first, last] = spans.at(stack);
        keys.push_back(hash_of(stack, {word.read.word - first, last - word.read.word}));
    }
    return keys;
}

WordChange change_of(const Range::Word &word)
{
    WordChange change{.keeps_zero = word.values[0] == 0, .loses_to_zero = word.values[1] == 0};
    for (size_t byte = 0; byte < WORD_BYTES; byte++)
        if ((word.values[0] ^ word.values[1]) >> 8 * byte & 0xff)
            change.bytes |= 1 << byte;
    return change;
}

std::set<size_t> differing(const Values &one, const Values &other)
{
    std::set<size_t> words;
    for (size_t i = 0; i < one.size(); i++)
        if (one[i] != other[i])
            words.insert(i);
    return words;
}

bool has_read(const Response &response, const Range::Word &word)
{
    uint8_t bytes = 0;
    for (const Read read : response.reads)
        if (read.word == word.read.word)
            bytes |= read.bytes;
    return (word.read.bytes & ~bytes) == 0;
}

size_t common_ending(const Response &one, const Response &other)
{
    return std::mismatch(one.reads.rbegin(), one.reads.rend(), other.reads.rbegin(),
                         other.reads.rend())
               .first -
           one.reads.rbegin();
}

bool is_rewritten(const Range &range)
{
    for (const Range::Word &word : range.words()) {
        uint8_t written = 0;
        for (const Piece &piece : range.pieces_of(word))
            if (std::exchange(written, written | piece.bytes) & piece.bytes)
                return true;
    }
    return false;
}

// The contents after each store, in program order.
std::vector<Values> contents_in_order(const Range &range)
{
    std::map<uint64_t, std::vector<std::pair<size_t, Piece>>> by_store;
    for (size_t i = 0; i < range.words().size(); i++)
        for (const Piece &piece : range.pieces_of(range.words()[i]))
            by_store[piece.store].emplace_back(i, piece);
    std::vector<Values> contents;
    Values values = range.durable();
    for (const auto &[store, pieces] : by_store) {
        for (const auto &[i, piece] : pieces)
            values[i] = ((values[i] & ~byte_mask(piece.bytes)) | piece.value) &
                        byte_mask(range.words()[i].read.bytes);
        contents.push_back(values);
    }
    return contents;
}

} // namespace

// One look at one set of states. It starts afresh in each round, and goes as far as the oracle's
// answers allow. Each step returns a result if the examination ends there.
class Checksums::Examination
{
public:
    Examination(Checksums &known, Range read, const Response &member,
                std::optional<Example> &example, const Ask &ask)
        : known_(known), read_(std::move(read)), keys_(field_keys(read_)), member_(member),
          example_(example), ask_(ask)
    {
    }

    Result settle(Classes &classes, const Classes::Set *set);

private:
    using End = std::optional<Result>;
    struct Probe {
        std::optional<Response> response; // nothing if the word's other values fare differently
        bool changed_it_alone = false;
    };

    [[nodiscard]] const Field *field(size_t word) const;
    [[nodiscard]] bool is_presumed_covered(size_t word) const;
    [[nodiscard]] bool may_become_presumed(size_t word) const;
    bool must_wait_for_others();
    bool probe(size_t word);
    bool probe_all();
    End probe_unknown_words();
    End find_rejection();
    End find_contrast();
    void list_whole_versions();
    void list_stale_versions();
    void add_version(const Values &values);
    [[nodiscard]] std::vector<State> samples(bool many) const;
    unsigned add_cancelling(const WeakSum &sum, std::vector<State> &states) const;
    End try_samples();
    void learn();

    Checksums &known_;
    const Range read_; // all words in flight that the member's run read
    const std::vector<Hash> keys_;
    const Response &member_;
    std::optional<Example> &example_;
    const Ask &ask_;

    std::map<size_t, Probe> probes_; // by word of `read_`
    bool has_turn_ = false;
    Response rejection_{};
    std::vector<size_t> covered_words_; // of `read_`
    std::optional<Range> covered_;      // the same, with all else that a rejection reads fixed
    std::vector<Read> other_reads_;
    std::optional<State> accepted_; // a whole version that recovery treats differently
    bool follows_example_ = false;
    std::map<Values, State> versions_; // contents that are searched, and not taken on trust
};

const Checksums::Field *Checksums::Examination::field(size_t word) const
{
    const auto found = known_.fields_.find(keys_[word]);
    return found == known_.fields_.end() ? nullptr : &found->second;
}

// A checksum may cover only some bytes of a word, so the change must include one that it rejected.
bool Checksums::Examination::is_presumed_covered(size_t word) const
{
    const Field *known = field(word);
    if (!known || known->is_doubtful || read_.words()[word].values.size() > 2)
        return false;
    const WordChange change = change_of(read_.words()[word]);
    unsigned rejections = 0;
    for (const auto &[rejected, count] : known->rejected_changes)
        if ((rejected.bytes & ~change.bytes) == 0 && rejected.keeps_zero == change.keeps_zero &&
            rejected.loses_to_zero == change.loses_to_zero)
            rejections += count;
    return rejections >= REJECTIONS_TO_PRESUME;
}

bool Checksums::Examination::may_become_presumed(size_t word) const
{
    const Field *known = field(word);
    return !known || (!known->is_doubtful && !known->rejected_changes.empty() &&
                      read_.words()[word].values.size() == 2 && !is_presumed_covered(word));
}

bool Checksums::Examination::must_wait_for_others()
{
    has_turn_ = has_turn_ || known_.being_probed_.insert(writing_stacks(read_)).second;
    return !has_turn_;
}

// Gives the word each of its other values, and changes as little else as the rules allow. Returns
// whether the answers are there.
bool Checksums::Examination::probe(size_t word)
{
    if (probes_.contains(word))
        return true;
    const Values intact = read_.values(read_.member());
    std::vector<Response> responses;
    Probe result;
    const std::vector<uint64_t> &values = read_.words()[word].values;
    for (const uint64_t value : std::span(values).subspan(1)) {
        Values wanted = intact;
        wanted[word] = value;
        const State state = read_.nearest(wanted, word);
        result.changed_it_alone = values.size() == 2 && read_.values(state) == wanted;
        if (std::optional<Response> response = ask_(read_.crash(state)))
            responses.push_back(std::move(*response));
    }
    if (responses.size() + 1 < values.size())
        return false;
    if (std::ranges::count(responses, responses[0]) == std::ssize(responses))
        result.response = std::move(responses[0]);
    probes_[word] = std::move(result);
    return true;
}

bool Checksums::Examination::probe_all()
{
    bool is_answered = true;
    for (size_t word = 0; word < keys_.size(); word++)
        is_answered &= probe(word);
    return is_answered;
}

// Of the words that were covered in earlier records, the first and the last stand for the others.
Checksums::Examination::End Checksums::Examination::probe_unknown_words()
{
    std::vector<size_t> presumed;
    bool is_answered = true;
    for (size_t word = 0; word < keys_.size(); word++)
        if (may_become_presumed(word) && must_wait_for_others())
            return Result::WAITING;
    for (size_t word = 0; word < keys_.size(); word++) {
        if (is_presumed_covered(word))
            presumed.push_back(word);
        else
            is_answered &= probe(word);
    }
    if (!presumed.empty())
        is_answered &= probe(presumed.front());
    if (!is_answered)
        return Result::WAITING;
    if (presumed.empty())
        return std::nullopt;

    const std::optional<Response> first = probes_[presumed.front()].response;
    std::erase_if(presumed,
                  [&](size_t word) { return !first || !has_read(*first, read_.words()[word]); });
    if (!presumed.empty() && !probe(presumed.back()))
        return Result::WAITING;
    if (presumed.empty() || probes_[presumed.back()].response != first)
        return probe_all() ? End() : Result::WAITING;
    for (const size_t word : presumed)
        probes_.try_emplace(word, Probe{first});
    return std::nullopt;
}

// The first response that enough words share.
Checksums::Examination::End Checksums::Examination::find_rejection()
{
    for (const auto &[first, candidate] : probes_) {
        if (!candidate.response || !candidate.response->passes)
            continue;
        covered_words_.clear();
        for (const auto &[word, other] : probes_)
            if (other.response == candidate.response &&
                has_read(*other.response, read_.words()[word]))
                covered_words_.push_back(word);
        if (covered_words_.size() >= COVERED_WORDS_MIN) {
            rejection_ = *candidate.response;
            break;
        }
    }
    if (!rejection_.passes)
        return Result::NO_CHECKSUM;

    std::vector<Read> words;
    std::unordered_map<uint64_t, uint8_t> covered_bytes;
    for (const size_t word : covered_words_) {
        words.push_back(read_.words()[word].read);
        covered_bytes[words.back().word] = words.back().bytes;
    }
    for (Read read : rejection_.reads) {
        if (const auto found = covered_bytes.find(read.word); found != covered_bytes.end())
            read.bytes &= ~found->second;
        if (read.bytes != 0)
            other_reads_.push_back(read);
    }
    covered_ = read_.part(words, other_reads_);
    return covered_->words().size() < COVERED_WORDS_MIN ? End(Result::NO_CHECKSUM) : std::nullopt;
}

// An oracle that reads words and ignores them also treats all their contents alike. So there must
// be a whole version that it treats otherwise, here or in an earlier record with the same fields.
Checksums::Examination::End Checksums::Examination::find_contrast()
{
    const Range &range = covered_.value();
    if (member_ != rejection_) {
        accepted_ = range.member();
        return std::nullopt;
    }
    const State old = range.nearest(range.durable());
    const std::optional<Response> response = ask_(range.crash(old));
    if (!response)
        return Result::WAITING;
    const auto was_read = [&](const Range::Word &word) { return has_read(*response, word); };
    if (*response != rejection_ && std::ranges::all_of(range.words(), was_read)) {
        accepted_ = old;
        return std::nullopt;
    }
    // With a stale length, say, no content is valid, and each run ends as a rejection does.
    follows_example_ = example_ && example_->rejected.outcome == rejection_.outcome &&
                       common_ending(rejection_, example_->rejected) >
                           common_ending(rejection_, example_->accepted);
    if (follows_example_)
        return std::nullopt;
    const auto was_rejected = [&](size_t word) { return field(word) && field(word)->was_rejected; };
    if (!std::ranges::all_of(covered_words_, was_rejected))
        return Result::NO_CHECKSUM;
    if (!probe_all())
        return Result::WAITING;
    return std::nullopt;
}

void Checksums::Examination::add_version(const Values &values)
{
    const State state = covered_.value().nearest(values);
    versions_.try_emplace(covered_.value().values(state), state);
}

void Checksums::Examination::list_whole_versions()
{
    const Range &range = covered_.value();
    add_version(range.values(range.member()));
    add_version(range.durable());
    const Values zeros(range.words().size());
    if (range.values(range.nearest(zeros)) == zeros)
        add_version(zeros);
    if (is_rewritten(range) || (member_ == rejection_ && !follows_example_))
        for (const Values &values : contents_in_order(range))
            add_version(values);
}

// The old contents, with words that go back to a value that they held before.
void Checksums::Examination::list_stale_versions()
{
    const Range &range = covered_.value();
    std::vector<size_t> returning;
    Values all = range.durable();
    Values where_cleared = all;
    for (size_t i = 0; i < range.words().size(); i++) {
        const Range::Word &word = range.words()[i];
        if (!known_.returning_.includes(range.pieces_of(word).back().event, word.read.word))
            continue;
        returning.push_back(i);
        all[i] = word.values[0];
        if (word.durable == 0)
            where_cleared[i] = word.values[0];
    }
    add_version(all);
    add_version(where_cleared);
    for (size_t i = 0; i < returning.size() && i < RETURNING_ALONE_MAX; i++) {
        Values one = range.durable();
        one[returning[i]] = all[returning[i]];
        add_version(one);
    }
}

// Torn states. With `many`: each word kept alone or lost alone, and each tear at one place.
std::vector<State> Checksums::Examination::samples(bool many) const
{
    const Range &range = covered_.value();
    const Values intact = range.values(range.member());
    const Values old = range.durable();
    std::vector<State> states;
    for (size_t word = 0; many && word < intact.size(); word++) {
        for (const auto &[base, other] : {std::pair(&old, &intact), std::pair(&intact, &old)}) {
            Values values = *base;
            values[word] = (*other)[word];
            states.push_back(range.nearest(values, word));
            std::copy_n(other->begin(), word, values.begin());
            states.push_back(range.nearest(values));
        }
    }
    std::mt19937_64 random(static_cast<uint64_t>(range.crash(range.member()).hash()));
    for (size_t i = 0; i < (many ? FIRST_RANDOM_SAMPLES : 1); i++) {
        State &state = states.emplace_back();
        for (const Range::LineOptions &line : range.lines())
            state.push_back(line.options[random() % line.options.size()]);
    }
    return states;
}

// Adds torn states that this sum would accept. Returns how many refutations their rejection is.
unsigned Checksums::Examination::add_cancelling(const WeakSum &sum,
                                                std::vector<State> &states) const
{
    const Range &range = covered_.value();
    const Values valid = range.values(accepted_.value());
    std::vector<std::pair<std::set<size_t>, State>> found;
    for (State &state : states_with_same_sum(range, accepted_.value(), sum))
        if (const Values values = range.values(state); !versions_.contains(values))
            found.emplace_back(differing(valid, values), std::move(state));
    std::ranges::stable_sort(found, {}, [](const auto &each) { return each.first.size(); });

    std::vector<State> disjoint;
    std::set<size_t> used;
    for (const auto &[words, state] : found) {
        if (std::ranges::any_of(words, [&](size_t word) { return used.contains(word); }))
            continue;
        used.insert(words.begin(), words.end());
        disjoint.push_back(state);
        if (disjoint.size() == DISJOINT_REFUTATIONS_NEEDED) {
            states.insert(states.end(), disjoint.begin(), disjoint.end());
            return REFUTATIONS_NEEDED;
        }
    }
    found.resize(std::min<size_t>(found.size(), REFUTATIONS_NEEDED));
    for (const auto &[words, state] : found)
        states.push_back(state);
    return found.size();
}

Checksums::Examination::End Checksums::Examination::try_samples()
{
    const Range &range = covered_.value();
    Writer &known = known_.writers_[writing_stacks(range)];
    const bool is_used = 2 * std::ranges::count(range.durable(), 0U) < std::ssize(range.words());
    const bool is_first = !known.is_sampled.at(is_used) && !follows_example_;
    if (is_first && must_wait_for_others())
        return Result::WAITING;

    Writer after = known;
    after.is_sampled.at(is_used) |= accepted_.has_value();
    std::vector<State> states = samples(is_first || !(accepted_ || follows_example_));
    for (size_t i = 0; i < WEAK_SUMS.size() && accepted_; i++)
        if (known.refutations.at(i) < REFUTATIONS_NEEDED)
            after.refutations.at(i) += add_cancelling(WEAK_SUMS.at(i), states);
    std::erase_if(states,
                  [&](const State &state) { return versions_.contains(range.values(state)); });

    bool is_answered = true;
    bool are_rejected = true;
    for (const State &state : states) {
        const std::optional<Response> response = ask_(range.crash(state));
        is_answered = is_answered && response;
        are_rejected = are_rejected && (!response || *response == rejection_);
    }
    if (!is_answered)
        return Result::WAITING;
    if (!are_rejected) {
        known = {};
        for (const size_t word : covered_words_)
            known_.fields_[keys_[word]].is_doubtful = true;
        return Result::NO_CHECKSUM;
    }
    known = after;
    return std::nullopt;
}

void Checksums::Examination::learn()
{
    const Range &range = covered_.value();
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
    if (member_ != rejection_ && !example_ && !is_rewritten(range))
        example_ = {member_, rejection_};
    for (const auto &[word, probe] : probes_) {
        Field &known = known_.fields_[keys_[word]];
        if (std::ranges::count(covered_words_, word) > 0) {
            known.was_rejected = true;
            if (probe.changed_it_alone)
                known.rejected_changes[change_of(read_.words()[word])]++;
        } else if (has_read(rejection_, read_.words()[word])) {
            known.is_doubtful = true;
        }
    }
}

Checksums::Result Checksums::Examination::settle(Classes &classes, const Classes::Set *set)
{
    End end = probe_unknown_words();
    if (!end)
        end = find_rejection();
    if (!end)
        end = find_contrast();
    if (!end) {
        list_whole_versions();
        list_stale_versions();
        end = try_samples();
    }
    if (end == Result::WAITING)
        return *end;
    for (const Hash key : keys_)
        known_.fields_.try_emplace(key);
    if (end)
        return *end;

    learn();
    std::vector<Classes::Subset> searched;
    for (const auto &[values, state] : versions_)
        searched.push_back(covered_.value().alike(state));
    classes.trust(set, other_reads_, searched);
    return Result::TRUSTED;
}

Checksums::Result Checksums::examine(Classes &classes, const Classes::Set *set,
                                     const Response &member, std::optional<Example> &example,
                                     const Ask &ask)
{
    Range read(classes, set, member.reads);
    if (read.words().size() < COVERED_WORDS_MIN || read.contents() < CONTENTS_MIN)
        return Result::TOO_SMALL;
    if (read.words().size() > RANGE_WORDS_MAX)
        return Result::NO_CHECKSUM;
    return Examination(*this, std::move(read), member, example, ask).settle(classes, set);
}

} // namespace crashline
