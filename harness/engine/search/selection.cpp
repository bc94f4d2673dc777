#include "selection.hpp"

#include <algorithm>
#include <numeric>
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
constexpr size_t PAIRED_STORES_MAX = 6;
constexpr uint64_t STATES_PER_KERNEL_DRAW = 32;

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

// Positions in a crash point's lines.
using Lines = std::vector<size_t>;
// Whether to take the piece at that position of a line.
using Chooser = std::function<bool(const Line &, size_t)>;

// The chosen pieces of these lines with only what must precede them, or all that can do without.
Crash around(const CrashPoint &point, const Lines &lines, const Chooser &is_chosen, bool alone)
{
    Crash crash{.point = &point, .loses_the_rest = alone};
    for (const size_t number : lines) {
        const Line &line = point.lines[number]->line();
        Marks marks(line.pieces.size());
        for (size_t i = 0; i < marks.size(); i++)
            marks[i] = is_chosen(line, i);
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

Chooser pieces_of(uint64_t store)
{
    return [=](const Line &line, size_t piece) { return line.pieces[piece].store == store; };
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

// The steps that the selections are made of. Each returns false once no more states are wanted.
class Selector
{
public:
    Selector(const CrashPoint &point, uint64_t limit, uint64_t seed, const Visit &visit)
        : point_(point), limit_(limit), visit_(visit),
          random_(static_cast<uint64_t>(salt('s', seed) + salt('p', point.events)))
    {
    }

    bool extremes()
    {
        return offer({.point = &point_, .loses_the_rest = true}) && offer({&point_});
    }

    // Older stores had their turn at earlier crash points.
    bool newest_stores()
    {
        stores_ = lines_by_store(point_);
        for (const auto &[stack, store] : newest_store_by_stack(point_))
            newest_.insert(store);
        return std::ranges::all_of(newest_, [&](uint64_t store) { return offer_store(store); });
    }

    bool other_stores()
    {
        return std::ranges::all_of(stores_ | std::views::reverse, [&](const auto &each) {
            return newest_.contains(each.first) || offer_store(each.first);
        });
    }

    bool pairs()
    {
        std::vector<uint64_t> stores(newest_.begin(), newest_.end());
        stores.resize(std::min(stores.size(), PAIRED_STORES_MAX));
        for (size_t second = 1; second < stores.size(); second++)
            for (size_t first = 0; first < second; first++)
                if (!offer_pair(stores[first], stores[second]))
                    return false;
        return true;
    }

    bool whole_sectors()
    {
        return each_sector([&](uint64_t store, const Lines &lines) {
            return offer_around(lines, pieces_of(store));
        });
    }

    // Loses the later half of the words that change, and then a random set of them.
    bool torn_sectors()
    {
        return each_sector([&](uint64_t store, const Lines &lines) {
            std::vector<const Piece *> changing;
            for (const size_t number : lines) {
                const Line &line = point_.lines[number]->line();
                for (size_t i = 0; i < line.pieces.size(); i++)
                    if (line.pieces[i].store == store && line.is_changed_by(i))
                        changing.push_back(&line.pieces[i]);
            }
            const auto is_lost = [&](const Line &line, size_t i) {
                const auto later = std::span(changing).subspan(changing.size() / 2);
                return std::ranges::count(later, &line.pieces[i]) > 0;
            };
            if (!offer(around(point_, lines, is_lost, false)))
                return false;
            std::ranges::shuffle(changing, random_);
            return offer(around(point_, lines, is_lost, false));
        });
    }

    bool sample()
    {
        for (uint64_t draws = 0; draws / DRAWS_PER_STATE < limit_; draws++)
            if (!offer(draw(point_, random_)))
                return false;
        return true;
    }

    bool sample_of_whole_sectors()
    {
        Lines all(point_.lines.size());
        std::iota(all.begin(), all.end(), 0);
        for (uint64_t draws = 0; draws < limit_ / STATES_PER_KERNEL_DRAW; draws++) {
            const Hash choice = salt('c', random_());
            const auto is_kept = [&](const Line &line, size_t i) {
                const Piece &piece = line.pieces[i];
                const uint64_t unit =
                    line.offset / (piece.fills_sector ? SECTOR_BYTES : LINE_BYTES);
                return salt('u', static_cast<uint64_t>(choice + salt('o', unit))) % 2 == 0;
            };
            if (!offer(around(point_, all, is_kept, true)))
                return false;
        }
        return true;
    }

private:
    bool offer(Crash &&crash)
    {
        return (!seen_.insert(crash.hash()).second || visit_(std::move(crash))) &&
               seen_.size() < limit_;
    }

    bool offer_around(const Lines &lines, const Chooser &is_chosen)
    {
        return offer(around(point_, lines, is_chosen, true)) &&
               offer(around(point_, lines, is_chosen, false));
    }

    bool offer_store(uint64_t store) { return offer_around(stores_.at(store), pieces_of(store)); }

    bool offer_pair(uint64_t one, uint64_t other)
    {
        Lines lines;
        std::ranges::set_union(stores_.at(one), stores_.at(other), std::back_inserter(lines));
        return offer_around(lines, [&](const Line &line, size_t i) {
            return line.pieces[i].store == one || line.pieces[i].store == other;
        });
    }

    // Calls `step` with each store, newest first, and its lines within each sector in turn.
    template <class Step> bool each_sector(const Step &step)
    {
        for (const auto &[store, lines] : stores_ | std::views::reverse) {
            std::map<uint64_t, Lines> sectors;
            for (const size_t number : lines)
                sectors[point_.lines[number]->offset() / SECTOR_BYTES].push_back(number);
            const auto &pieces = point_.lines[lines[0]]->line().pieces;
            const bool is_short =
                lines.size() == 1 && !std::ranges::find(pieces, store, &Piece::store)->fills_sector;
            for (const auto &[sector, within] : sectors)
                if (!is_short && !step(store, within))
                    return false;
        }
        return true;
    }

    const CrashPoint &point_;
    uint64_t limit_;
    const Visit &visit_;
    std::mt19937_64 random_;
    std::unordered_set<Hash, HashHasher> seen_;
    std::map<uint64_t, Lines> stores_;
    std::set<uint64_t, std::greater<>> newest_;
};

void select_in_steps(std::initializer_list<bool (Selector::*)()> steps, const CrashPoint &point,
                     uint64_t limit, uint64_t seed, const Visit &visit)
{
    if (point.complete() && point.state_count() <= limit) {
        visit_all(point, visit);
        return;
    }
    Selector selector(point, limit, seed, visit);
    for (const auto step : steps)
        if (!(selector.*step)())
            return;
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
    select_in_steps(
        {&Selector::extremes, &Selector::newest_stores, &Selector::other_stores, &Selector::sample},
        point, limit, seed, visit);
}

void select_kernel_states(const CrashPoint &point, uint64_t limit, uint64_t seed,
                          const Visit &visit)
{
    select_in_steps({&Selector::extremes, &Selector::newest_stores, &Selector::pairs,
                     &Selector::whole_sectors, &Selector::torn_sectors, &Selector::other_stores,
                     &Selector::sample_of_whole_sectors},
                    point, limit, seed, visit);
}

} // namespace crashline
