#include "state.hpp"

#include <algorithm>

namespace crashline
{

mpz_class Product::value() const
{
    mpz_class product = 1;
    mpz_class power;
    for (const auto &[factor, exponent] : exponents_) {
        mpz_ui_pow_ui(power.get_mpz_t(), factor, exponent);
        product *= power;
    }
    return product;
}

mpz_class CrashPoint::state_count() const
{
    Product product;
    for (const LineRef &line : lines)
        product.times(line->count());
    return product.value() * set_aside_states;
}

bool CrashPoint::complete() const
{
    return std::ranges::all_of(lines, &UndecidedLine::complete);
}

size_t CrashPoint::find_line(uint64_t offset) const
{
    offset &= ~((!lines.empty() && lines[0]->line().is_sector() ? SECTOR_BYTES : LINE_BYTES) - 1);
    const auto found = std::ranges::lower_bound(lines, offset, {}, &UndecidedLine::offset);
    return found != lines.end() && (*found)->offset() == offset ? found - lines.begin()
                                                                : lines.size();
}

Hash Crash::hash() const
{
    Hash sum = point->hash;
    if (loses_the_rest)
        for (const LineRef &line : point->lines)
            sum += line->hash_of_nothing() - line->hash_of_everything();
    for (const Choice &choice : choices) {
        const UndecidedLine &line = *point->lines[choice.line];
        sum += choice.option.content.hash_at(line.offset()) -
               (loses_the_rest ? line.hash_of_nothing() : line.hash_of_everything());
    }
    return sum;
}

std::vector<Marks> Crash::kept() const
{
    std::vector<Marks> kept;
    kept.reserve(point->lines.size());
    for (const LineRef &line : point->lines)
        kept.emplace_back(line->line().pieces.size(), !loses_the_rest);
    for (const Choice &choice : choices)
        kept[choice.line] = point->lines[choice.line]->line().kept_by(choice.option.cut);
    return kept;
}

Crash Crash::keeping(const CrashPoint &point, const std::vector<Marks> &kept)
{
    Crash crash{.point = &point};
    for (size_t i = 0; i < kept.size(); i++)
        if (std::ranges::count(kept[i], 0) > 0)
            crash.choices.push_back({i, point.lines[i]->line().keeping(kept[i])});
    return crash;
}

} // namespace crashline
