#include "classes.hpp"

#include <numeric>

namespace crashline
{

Classes::Classes(const CrashPoint &point, uint64_t limit)
    : point_(point), limit_(limit), total_(point.state_count())
{
}

Classes::Narrowed Classes::narrowed(const Set *set)
{
    Narrowed lines;
    for (; set; set = set->parent)
        lines.try_emplace(set->line, set);
    return lines;
}

Crash Classes::member(const Set *set) const
{
    Crash crash{.point = &point_};
    for (const auto &[line, narrowest] : narrowed(set))
        if (narrowest->options[0] != 0)
            crash.choices.push_back({line, point_.lines[line]->options()[narrowest->options[0]]});
    return crash;
}

std::vector<uint32_t> Classes::options_of(const Set *set, size_t line) const
{
    for (; set; set = set->parent)
        if (set->line == line)
            return set->options;
    std::vector<uint32_t> all(point_.lines[line]->count());
    std::iota(all.begin(), all.end(), 0);
    return all;
}

// Opens a set for each other value of those bytes, and returns the set that keeps the member.
const Classes::Set *Classes::split(const Set *set, size_t line, Read read, Narrowed &lines)
{
    const auto found = lines.find(line);
    if (found != lines.end() && (!found->second || found->second->options.size() == 1))
        return set;
    if (opened_ >= limit_) {
        lines[line] = nullptr; // only the member's own option counts as covered
        dropped_ = true;
        return set;
    }

    const std::vector<Option> &options = point_.lines[line]->options();
    const size_t word = read.word & (options[0].content.words() - 1);
    std::vector<uint32_t> all(found == lines.end() ? options.size() : 0);
    std::iota(all.begin(), all.end(), 0);
    std::vector<std::vector<uint32_t>> parts;
    std::unordered_map<uint64_t, size_t> part_of_value;
    for (const uint32_t option : found == lines.end() ? all : found->second->options) {
        const uint64_t value = options[option].content[word] & byte_mask(read.bytes);
        const auto [part, is_new] = part_of_value.try_emplace(value, parts.size());
        if (is_new)
            parts.emplace_back();
        parts[part->second].push_back(option);
    }
    if (parts.size() == 1)
        return set;
    for (size_t i = 1; i < parts.size(); i++, opened_++)
        open.push_back(&sets_.emplace_back(set, line, std::move(parts[i])));
    return lines[line] = &sets_.emplace_back(set, line, std::move(parts[0]));
}

const Classes::Set *Classes::split(const Set *set, const std::vector<Read> &reads, Narrowed &lines)
{
    for (const Read read : reads)
        if (const size_t line = point_.find_line(read.offset()); line < point_.lines.size())
            set = split(set, line, read, lines);
    return set;
}

void Classes::settle(const Set *set, const std::vector<Read> *reads)
{
    Narrowed lines = narrowed(set);
    if (reads) {
        split(set, *reads, lines);
    } else {
        for (size_t line = 0; line < point_.lines.size(); line++)
            for (uint64_t word = 0; word < point_.lines[line]->line().durable.words(); word++)
                set = split(set, line, {word, 0xff}, lines);
    }
    covered_ += states_in(lines);
}

void Classes::trust(const Set *set, const std::vector<Read> &reads,
                    const std::vector<Subset> &subsets)
{
    Narrowed lines = narrowed(set);
    set = split(set, reads, lines);
    if (dropped_)
        return;
    trusted_ += states_in(lines);
    for (const Subset &subset : subsets) {
        const Set *narrowest = set;
        for (const auto &[line, options] : subset)
            narrowest = &sets_.emplace_back(narrowest, line, options);
        trusted_ -= states_in(narrowed(narrowest));
        open.push_back(narrowest);
        opened_++;
    }
}

mpz_class Classes::states_in(const Narrowed &lines) const
{
    Product all;
    Product ours;
    for (const auto &[line, narrowest] : lines) {
        all.times(point_.lines[line]->count());
        ours.times(narrowest ? narrowest->options.size() : 1);
    }
    return total_ / all.value() * ours.value();
}

bool Classes::finish() const
{
    const bool settled = open.empty() && !dropped_;
    if (settled ? covered_ + trusted_ != total_ : covered_ + trusted_ > total_)
        throw std::logic_error("the classes of a crash point do not add up to its states");
    return covered_ + trusted_ == total_ && point_.complete();
}

} // namespace crashline
