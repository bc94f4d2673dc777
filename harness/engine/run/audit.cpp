#include "audit.hpp"

namespace crashline
{

namespace
{

// Pattern N alters one in so many of the unread words. Altering only some matters where one word
// decides whether another is checked.
constexpr std::array<uint64_t, 8> ONE_WORD_IN = {1, 1, 2, 1, 1, 2, 2, 8};

// An oracle that checks one of four words at random passes the probe's patterns about once in
// 100,000 tries, and gives the same answer in all repeats more seldom still.
constexpr uint64_t PROBE_PATTERNS = 12;
constexpr uint64_t REPEATED_PATTERNS = 2 * ONE_WORD_IN.size();
constexpr unsigned REPEATS = 4;

constexpr uint64_t EARLY_RUNS = 8;
constexpr uint64_t EARLY_PATTERNS_MAX = 3;
constexpr uint64_t LATER_RUNS_PER_AUDIT = 8;
constexpr size_t PROBE_LINES_MAX = 1 << 14;
constexpr size_t SEARCH_LINES_MAX = 1 << 8;

constexpr uint64_t DAMAGED_COPIES = 12;
constexpr unsigned RUNS_PER_DAMAGED_COPY = 3;

class Audit
{
public:
    Audit(const WatchedBytes &watched, const CrashPoint &point,
          const std::unordered_set<uint64_t> &set_aside, const std::vector<Read> &reads,
          AuditPlan plan, const RunAltered &run)
        : watched_(watched), point_(point), set_aside_(set_aside), plan_(plan), run_(run)
    {
        for (const Read read : reads) {
            const uint64_t within_line = read.offset() % LINE_BYTES;
            read_[read.offset() - within_line] |= uint64_t{read.bytes} << within_line;
        }
    }

    [[nodiscard]] AuditResult result() const;

private:
    using Lines = std::map<uint64_t, uint64_t>; // by offset, a bit for each byte

    [[nodiscard]] Lines unread_lines(uint64_t pattern) const;
    [[nodiscard]] AlteredAnswer answer(uint64_t pattern, bool fresh) const;
    [[nodiscard]] AuditResult explain(uint64_t differing_pattern) const;

    const WatchedBytes &watched_;
    const CrashPoint &point_;
    const std::unordered_set<uint64_t> &set_aside_;
    AuditPlan plan_;
    const RunAltered &run_;
    std::unordered_map<uint64_t, uint64_t> read_; // like Lines
};

// The lines that the crash leaves undecided, and an even sample of the others.
Audit::Lines Audit::unread_lines(uint64_t pattern) const
{
    Lines lines;
    const auto add = [&](uint64_t line) {
        const auto read = read_.find(line);
        const uint64_t unread = watched_.in_line(line) & ~(read == read_.end() ? 0 : read->second);
        if (unread != 0)
            lines[line] = unread;
    };
    for (const LineRef &line : point_.lines)
        for (size_t i = 0; i < line->line().durable.lines(); i++)
            add(line->offset() + i * LINE_BYTES);
    std::ranges::for_each(set_aside_, add);
    const std::vector<WatchedBytes::Entry> &entries = watched_.entries();
    const size_t step = entries.size() / plan_.lines_max + 1;
    for (size_t i = pattern % step; i < entries.size(); i += step)
        add(entries[i].line);
    return lines;
}

// The bytes of a word are inverted, or else zeroed as a lost store would often leave them.
uint64_t altered(uint64_t value, uint64_t mask, uint64_t offset, uint64_t pattern)
{
    const uint64_t one_in = ONE_WORD_IN.at(pattern % ONE_WORD_IN.size());
    const Hash choice = hash_of(offset, {pattern});
    if (static_cast<uint64_t>(choice) % one_in != 0)
        return value;
    const bool inverts = one_in == 1 ? pattern % 2 == 0 : (choice >> 64) % 2 == 0;
    return inverts ? value ^ mask : value & ~mask;
}

AlteredAnswer Audit::answer(uint64_t pattern, bool fresh) const
{
    const Lines lines = unread_lines(pattern);
    if (lines.empty())
        return AlteredAnswer::SAME;
    const auto alter = [&](const Image &image) {
        std::vector<Patch> patches;
        for (const auto &[line, bytes] : lines) {
            Content &content = patches.emplace_back(line, image.line(line)).content;
            for (size_t word = 0; word < LINE_WORDS; word++)
                if (const auto bits = static_cast<uint8_t>(bytes >> word * WORD_BYTES))
                    content[word] =
                        altered(content[word], byte_mask(bits), line + word * WORD_BYTES, pattern);
        }
        return patches;
    };
    return run_(alter, fresh);
}

// An oracle that is not random gives the same answer each time for one altered copy.
AuditResult Audit::explain(uint64_t differing_pattern) const
{
    for (uint64_t i = 0; i < REPEATED_PATTERNS; i++) {
        const uint64_t pattern = differing_pattern + i;
        const AlteredAnswer first = i == 0 ? AlteredAnswer::OTHER : answer(pattern, true);
        for (unsigned repeat = 1; repeat < REPEATS; repeat++) {
            const AlteredAnswer again = answer(pattern, true);
            if (first == AlteredAnswer::NONE || again == AlteredAnswer::NONE)
                return AuditResult::MISSED_READS;
            if (again != first)
                return AuditResult::RANDOM;
        }
    }
    return AuditResult::MISSED_READS;
}

AuditResult Audit::result() const
{
    for (uint64_t i = 0; i < plan_.patterns; i++) {
        const AlteredAnswer given = answer(plan_.first_pattern + i, plan_.fresh);
        if (given == AlteredAnswer::NONE)
            return AuditResult::MISSED_READS;
        if (given == AlteredAnswer::OTHER)
            return explain(plan_.first_pattern + i);
    }
    return AuditResult::AGREES;
}

// Zeroes one in so many of the watched words, as lost stores would often leave them.
std::vector<Patch> damage(const Image &image, const WatchedBytes &watched, uint64_t copy,
                          uint64_t one_in)
{
    std::map<uint64_t, Content> lines;
    const std::vector<WatchedBytes::Entry> &entries = watched.entries();
    const size_t step = entries.size() / PROBE_LINES_MAX + 1;
    for (size_t i = copy % step; i < entries.size(); i += step) {
        const uint64_t line = entries[i].line;
        for (size_t word = 0; word < LINE_WORDS; word++) {
            const auto bits = static_cast<uint8_t>(entries[i].bytes >> word * WORD_BYTES);
            const uint64_t offset = line + word * WORD_BYTES;
            if (bits != 0 && static_cast<uint64_t>(hash_of(offset, {copy})) % one_in == 0)
                lines.try_emplace(line, image.line(line)).first->second[word] &= ~byte_mask(bits);
        }
    }
    std::vector<Patch> patches;
    patches.reserve(lines.size());
    for (const auto &[line, content] : lines)
        patches.emplace_back(line, content);
    return patches;
}

} // namespace

// The damage shrinks after a copy that fails and grows after one that passes, since a sample is
// likeliest to give both answers in between.
bool judges_damage_at_random(const WatchedBytes &watched, const RunAltered &run)
{
    uint64_t one_in = 2;
    for (uint64_t copy = 0; copy < std::min(DAMAGED_COPIES, 2 * watched.count()); copy++) {
        std::optional<std::vector<Patch>> patches;
        const auto alter = [&](const Image &image) {
            return patches ? *patches : patches.emplace(damage(image, watched, copy, one_in));
        };
        const AlteredAnswer first = run(alter, true);
        if (first == AlteredAnswer::NONE)
            return false;
        for (unsigned repeat = 1; repeat < RUNS_PER_DAMAGED_COPY; repeat++)
            if (const AlteredAnswer again = run(alter, false); again != first)
                return again != AlteredAnswer::NONE;
        one_in = first == AlteredAnswer::OTHER ? one_in * 4 : std::max<uint64_t>(2, one_in / 2);
    }
    return false;
}

AuditPlan AuditPlan::for_probe(bool thorough)
{
    return {0, thorough ? PROBE_PATTERNS : 0, PROBE_LINES_MAX, true};
}

AuditPlan AuditPlan::for_search(bool thorough, uint64_t number)
{
    if (thorough && number < EARLY_RUNS) {
        const uint64_t patterns = std::min(EARLY_PATTERNS_MAX, EARLY_RUNS / (number + 1));
        return {number * EARLY_PATTERNS_MAX, patterns, SEARCH_LINES_MAX};
    }
    if ((number + 1) % LATER_RUNS_PER_AUDIT == 0)
        return {number / LATER_RUNS_PER_AUDIT, 1, SEARCH_LINES_MAX};
    return {};
}

AuditResult audit_reads(const WatchedBytes &watched, const CrashPoint &point,
                        const std::unordered_set<uint64_t> &set_aside,
                        const std::vector<Read> &reads, AuditPlan plan, const RunAltered &run)
{
    if (plan.patterns == 0)
        return AuditResult::AGREES;
    return Audit(watched, point, set_aside, reads, plan, run).result();
}

} // namespace crashline
