#include "probes.hpp"

namespace crashline
{

bool Response::has_read(const Range::Word &word) const
{
    uint8_t bytes = 0;
    for (const Read read : reads)
        if (read.word == word.read.word)
            bytes |= read.bytes;
    return (word.read.bytes & ~bytes) == 0;
}

// Gives the word each of its other values, and changes as little else as the rules allow.
bool Probes::probe(size_t word)
{
    if (probes_.contains(word))
        return true;
    std::vector<Response> responses;
    Probe result;
    const std::vector<uint64_t> &values = range_.words()[word].values;
    for (const uint64_t value : std::span(values).subspan(1)) {
        Range::Values wanted = range_.intact();
        wanted[word] = value;
        const Range::State state = range_.nearest(wanted, word);
        result.changed_it_alone = values.size() == 2 && range_.values(state) == wanted;
        if (std::optional<Response> response = ask_(range_.crash(state)))
            responses.push_back(std::move(*response));
    }
    if (responses.size() + 1 < values.size())
        return false;
    if (std::ranges::count(responses, responses[0]) == std::ssize(responses))
        result.response = std::move(responses[0]);
    probes_[word] = std::move(result);
    return true;
}

bool Probes::probe_all()
{
    bool is_answered = true;
    for (size_t word = 0; word < fields_.size(); word++)
        is_answered &= probe(word);
    return is_answered;
}

// Of the words that were covered in earlier records, the first and the last stand for the others.
// Another kind of record may have other words covered, but then recovery runs other code.
bool Probes::probe_unknown(const std::function<bool()> &may_learn)
{
    const std::vector<Range::Word> &words = range_.words();
    if (!std::ranges::all_of(fields_, &Field::was_seen) && !may_learn())
        return false;
    std::vector<size_t> known;
    bool is_answered = true;
    for (size_t word = 0; word < words.size(); word++) {
        if (fields_[word]->may_be_presumed(words[word]))
            known.push_back(word);
        else
            is_answered &= probe(word);
    }
    if (known.empty())
        return is_answered;
    if (!probe(known.front()))
        return false;
    const std::optional<Response> first = probes_[known.front()].response;
    if (!first)
        return probe_all();

    std::erase_if(known, [&](size_t word) { return !first->has_read(words[word]); });
    std::vector<size_t> presumed;
    for (const size_t word : known) {
        if (fields_[word]->is_presumed(words[word], first->path))
            presumed.push_back(word);
        else
            is_answered &= (probes_.contains(word) || may_learn()) && probe(word);
    }
    if (!(presumed.empty() || probe(presumed.back())) || !is_answered)
        return false;
    if (presumed.empty() || probes_[presumed.back()].response != first)
        return probe_all();
    for (const size_t word : presumed)
        probes_.try_emplace(word, Probe{first});
    return true;
}

Rejection Probes::rejection_by(const Response &response) const
{
    Rejection rejection{response};
    auto &by_path = rejection.checked_apart;
    for (const auto &[word, probe] : probes_) {
        if (probe.response == response && response.has_read(range_.words()[word])) {
            rejection.words.push_back(word);
            by_path[probe.response->path].push_back(range_.words()[word].read.word);
        }
    }
    const auto commonest =
        std::ranges::max_element(by_path, {}, [](const auto &each) { return each.second.size(); });
    if (commonest != by_path.end())
        rejection.response.path = by_path.extract(commonest).key();
    return rejection;
}

std::optional<Rejection> Probes::find_rejection() const
{
    for (const auto &[word, probe] : probes_) {
        if (!probe.response || !probe.response->passes)
            continue;
        Rejection rejection = rejection_by(*probe.response);
        if (rejection.words.size() >= CHECKSUMMED_WORDS_MIN)
            return rejection;
    }
    return std::nullopt;
}

void Probes::teach_fields(const Rejection &rejection) const
{
    const CodePath path = rejection.response.path;
    for (const auto &[word, probe] : probes_) {
        Field &field = *fields_[word];
        if (std::ranges::count(rejection.words, word) == 0) {
            field.is_doubtful |= rejection.response.has_read(range_.words()[word]);
            continue;
        }
        field.was_rejected = true;
        if (probe.changed_it_alone && path != UNKNOWN_PATH && probe.response &&
            probe.response->path == path)
            field.rejections[path][WordChange::of(range_.words()[word])]++;
    }
}

} // namespace crashline
