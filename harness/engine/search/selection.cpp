#include "selection.hpp"

#include <algorithm>
#include <random>
#include <ranges>
#include <set>
#include <unordered_set>

namespace crashline
{

namespace
{

// A sample varies at most this many lines at once, so that its size does not grow with the pool's.
constexpr size_t VARIED_LINES_MAX = 512;
constexpr uint64_t DRAWS_PER_STATE = 16;

using Visit = std::function<bool(Crash &&)>;

void visit_all(const CrashPoint &point, const Visit &visit)
{
    std::vector<uint32_t> digits(point.lines.size());
    for (size_t carry = 0; carry <= digits.size(); carry += carry == digits.size()) {
        Crash crash{.point = &point};
        for (size_t i = 0; i < digits.size(); i++)
            if (digits[i] != 0)
                crash.choices.push_back({i, point.lines[i]->options()[digits[i]]});
        if (!visit(std::move(crash)))
            return;
        for (carry = 0; carry < digits.size() && ++digits[carry] == point.lines[carry]->count();)
            digits[carry++] = 0;
    }
}

Crash around_store(const CrashPoint &point, uint64_t store, const std::vector<size_t> &lines,
                   bool alone)
{
    Crash crash{.point = &point, .loses_the_rest = alone};
    for (const size_t number : lines) {
        const Line &line = point.lines[number]->line();
        Marks marks(line.pieces.size());
        for (size_t i = 0; i < marks.size(); i++)
            marks[i] = line.pieces[i].store == store;
        if (alone) {
            line.mark_earlier(marks);
        } else {
            line.mark_later(marks);
            for (uint8_t &mark : marks)
                mark = !mark;
        }
        crash.choices.push_back({number, line.keeping(marks)});
    }
    return crash;
}

Crash draw(const CrashPoint &point, std::mt19937_64 &random)
{
    Crash crash{.point = &point};
    const size_t count = point.lines.size();
    if (count <= VARIED_LINES_MAX) {
        for (size_t i = 0; i < count; i++)
            crash.choices.push_back(
                {i, point.lines[i]->options()[random() % point.lines[i]->count()]});
        return crash;
    }
    crash.loses_the_rest = random() % 2 == 0;
    const size_t mean_gap = 2 * count / VARIED_LINES_MAX;
    for (size_t i = random() % mean_gap; i < count; i += 1 + random() % (2 * mean_gap)) {
        const Line &line = point.lines[i]->line();
        Marks marks(line.pieces.size());
        if (line.is_sector())
            std::fill_n(marks.begin(), random() % 2 * (1 + random() % marks.size()), 1);
        else
            for (uint8_t &mark : marks)
                mark = random() % 2;
        line.mark_earlier(marks);
        crash.choices.push_back({i, line.keeping(marks)});
    }
    return crash;
}

} // namespace

std::map<uint64_t, std::vector<size_t>> lines_by_store(const CrashPoint &point)
{
    std::map<uint64_t, std::vector<size_t>> found;
    for (size_t i = 0; i < point.lines.size(); i++) {
        for (const Piece &piece : point.lines[i]->line().pieces) {
            std::vector<size_t> &lines = found[piece.store];
            if (lines.empty() || lines.back() != i)
                lines.push_back(i);
        }
    }
    return found;
}

std::map<uint32_t, uint64_t> newest_store_by_stack(const CrashPoint &point)
{
    std::map<uint32_t, uint64_t> newest;
    for (const LineRef &line : point.lines) {
        for (const Piece &piece : line->line().pieces) {
            uint64_t &store = newest[piece.stack];
            store = std::max(store, piece.store);
        }
    }
    return newest;
}

void select_states(const CrashPoint &point, uint64_t limit, uint64_t seed, const Visit &visit)
{
    if (point.complete() && point.state_count() <= limit) {
        visit_all(point, visit);
        return;
    }
    std::unordered_set<Hash, HashHasher> seen;
    const auto offer = [&](Crash &&crash) {
        return (!seen.insert(crash.hash()).second || visit(std::move(crash))) &&
               seen.size() < limit;
    };
    if (!offer({.point = &point, .loses_the_rest = true}) || !offer({.point = &point}))
        return;
    // The newest stores first: older ones had their turn at earlier crash points.
    const auto stores = lines_by_store(point);
    const auto offer_around = [&](uint64_t store) {
        return offer(around_store(point, store, stores.at(store), true)) &&
               offer(around_store(point, store, stores.at(store), false));
    };
    std::set<uint64_t, std::greater<>> newest;
    for (const auto &[stack, store] : newest_store_by_stack(point))
        newest.insert(store);
    if (!std::ranges::all_of(newest, offer_around))
        return;
    for (const auto &[store, lines] : stores | std::views::reverse)
        if (!newest.contains(store) && !offer_around(store))
            return;
    std::mt19937_64 random(static_cast<uint64_t>(salt('s', seed) + salt('p', point.events)));
    for (uint64_t draws = 0; draws / DRAWS_PER_STATE < limit; draws++)
        if (!offer(draw(point, random)))
            return;
}

} // namespace crashline
