#include "line.hpp"

#include <algorithm>
#include <numeric>

namespace crashline
{

namespace
{

void overlay(const Piece &piece, uint64_t &word)
{
    word = piece.bytes == 0xff ? piece.value : (word & ~byte_mask(piece.bytes)) | piece.value;
}

// Spreads marks along the order of P2 and P7, in the direction in which the iterators run. The
// pieces of one store are next to each other, and unordered among themselves (P3).
template <class PieceAt, class MarkAt>
void spread(PieceAt piece, const PieceAt &end, MarkAt mark, bool tears_by_line)
{
    uint64_t words = 0;
    bool ordinary = false;
    while (piece != end) {
        const auto size =
            std::find_if(piece, end, [&](const Piece &p) { return p.store != piece->store; }) -
            piece;
        const bool is_ordinary = !piece->non_temporal;
        bool any = false;
        for (auto i = 0; i < size; i++) {
            mark[i] = mark[i] || (is_ordinary && ordinary) || (words >> piece[i].word & 1);
            any = any || mark[i];
        }
        for (auto i = 0; i < size; i++) {
            mark[i] = mark[i] || (any && is_ordinary && tears_by_line);
            words |= static_cast<uint64_t>(mark[i]) << piece[i].word;
        }
        ordinary = ordinary || (any && is_ordinary);
        piece += size;
        mark += size;
    }
}

// Collects distinct contents. Two cuts with one content have a union with that content too.
class OptionSet
{
public:
    explicit OptionSet(std::vector<Option> &options) : options_(options), slots_(64) {}

    void add(const Option &option)
    {
        uint32_t &slot = find(option.content);
        if (slot != 0) {
            Cut &cut = options_[slot - 1].cut;
            for (size_t word = 0; word < LINE_WORDS; word++)
                cut[word] = std::max(cut[word], option.cut[word]);
            return;
        }
        options_.push_back(option);
        slot = options_.size();
        if (2 * options_.size() > slots_.size()) {
            slots_.assign(4 * slots_.size(), 0);
            for (size_t i = 0; i < options_.size(); i++)
                find(options_[i].content) = i + 1;
        }
    }

private:
    uint32_t &find(const Block &content)
    {
        size_t at = XXH3_64bits(&content.first, LINE_BYTES);
        if (!content.rest.empty())
            at ^= XXH3_64bits(content.rest.data(), content.rest.size() * LINE_BYTES);
        for (;; at++) {
            uint32_t &slot = slots_[at & (slots_.size() - 1)];
            if (slot == 0 || options_[slot - 1].content == content)
                return slot;
        }
    }

    std::vector<Option> &options_;
    std::vector<uint32_t> slots_;
};

// Lists a line's contents as a union of boxes. Fix the ordinary store that is part-way to the
// media: earlier ordinary stores have arrived, later ones have not, and each word is then free to
// stand anywhere between those two bounds.
class Boxes
{
public:
    Boxes(const Line &line, std::vector<Option> &options) : options_(options), set_(options)
    {
        for (size_t word = 0; word < LINE_WORDS; word++)
            steps_[word].assign(1, {line.durable[word], 0});
        const Piece *previous = nullptr;
        for (const Piece &piece : line.pieces) {
            if (!piece.non_temporal && (!previous || previous->store != piece.store))
                stores_++;
            Step step{steps_[piece.word].back().value, piece.non_temporal ? 0 : stores_};
            overlay(piece, step.value);
            steps_[piece.word].push_back(step);
            previous = &piece;
        }
        partial_ = line.tears_by_line ? 0 : 1;
    }

    // Returns false if it stopped at the limit.
    bool list(const Option &everything)
    {
        set_.add(everything);
        Cut low{};
        Cut high{};
        for (uint32_t whole = 0; whole == 0 || whole + partial_ <= stores_; whole++) {
            for (size_t word = 0; word < LINE_WORDS; word++) {
                const std::vector<Step> &steps = steps_[word];
                for (uint32_t at = low[word] + 1; at < steps.size() && steps[at].store <= whole;
                     at++)
                    if (steps[at].store != 0)
                        low[word] = at;
                while (high[word] + 1 < steps.size() &&
                       steps[high[word] + 1].store <= whole + partial_)
                    high[word]++;
                choose_cuts(word, low[word], high[word]);
            }
            if (Option option{}; !list_box(0, option))
                return false;
        }
        return true;
    }

private:
    struct Step {
        uint64_t value;
        uint32_t store; // counts ordinary stores from 1; 0 for a non-temporal one
    };

    using Steps = std::array<std::vector<Step>, LINE_WORDS>; // each word's after 0, 1, ... pieces
    using Cuts = std::array<std::vector<uint32_t>, LINE_WORDS>;

    // Allocating these anew for each line would take most of a walk over the trace.
    template <class Vectors> static Vectors &reused()
    {
        static thread_local Vectors vectors;
        return vectors;
    }

    // The last cut for each distinct value of the word.
    void choose_cuts(size_t word, uint32_t low, uint32_t high)
    {
        std::vector<uint32_t> &cuts = cuts_[word];
        cuts.clear();
        for (uint32_t cut = high + 1; cut-- > low;)
            cuts.push_back(cut);
        const auto value = [&](uint32_t cut) { return steps_[word][cut].value; };
        if (cuts.size() > 2)
            std::ranges::stable_sort(cuts, {}, value);
        cuts.erase(std::ranges::unique(cuts, {}, value).begin(), cuts.end());
    }

    bool list_box(size_t word, Option &option)
    {
        if (word == LINE_WORDS) {
            set_.add(option);
            return options_.size() < LINE_OPTIONS_MAX;
        }
        return std::ranges::all_of(cuts_[word], [&](uint32_t cut) {
            option.cut[word] = cut;
            option.content.first[word] = steps_[word][cut].value;
            return list_box(word + 1, option);
        });
    }

    std::vector<Option> &options_;
    OptionSet set_;
    Steps &steps_ = reused<Steps>();
    Cuts &cuts_ = reused<Cuts>();
    uint32_t stores_ = 0;
    uint32_t partial_ = 0;
};

// A sector does (P12), and so does a line whose stores are all ordinary and cannot tear (P2).
bool holds_a_prefix(const Line &line)
{
    return line.is_sector() ||
           (std::ranges::none_of(line.pieces, &Piece::non_temporal) &&
            (line.tears_by_line ||
             std::ranges::adjacent_find(line.pieces, {}, &Piece::store) == line.pieces.end()));
}

// Lists the contents after each prefix of the stores. Returns false if it stopped at the limit.
bool list_prefixes(const Line &line, const Option &everything, std::vector<Option> &options)
{
    OptionSet set(options);
    set.add(everything);
    Option option{line.durable, {}};
    const Piece *previous = nullptr;
    for (const Piece &piece : line.pieces) {
        if (!previous || previous->store != piece.store)
            set.add(option);
        if (options.size() >= LINE_OPTIONS_MAX / line.durable.lines())
            return false;
        overlay(piece, option.content[piece.word]);
        option.cut[line.count_of(piece)]++;
        previous = &piece;
    }
    return true;
}

} // namespace

Hash Block::hash_at(uint64_t offset) const
{
    Hash sum = 0;
    each_patch(offset, [&](const Patch &patch) { sum += hash_of(patch.offset, patch.content); });
    return sum;
}

bool Line::is_changed_by(size_t piece) const
{
    const Piece &ours = pieces[piece];
    uint64_t before = durable[ours.word];
    for (const Piece &earlier : std::span(pieces).first(piece))
        if (earlier.word == ours.word)
            overlay(earlier, before);
    return (before & byte_mask(ours.bytes)) != ours.value;
}

void Line::mark_earlier(Marks &marks) const
{
    spread(pieces.rbegin(), pieces.rend(), marks.rbegin(), tears_by_line);
}

void Line::mark_later(Marks &marks) const
{
    spread(pieces.begin(), pieces.end(), marks.begin(), tears_by_line);
}

Option Line::keeping(const Marks &kept) const
{
    Option option{durable, {}};
    for (size_t i = 0; i < pieces.size(); i++) {
        if (kept[i]) {
            overlay(pieces[i], option.content[pieces[i].word]);
            option.cut[count_of(pieces[i])]++;
        }
    }
    return option;
}

Marks Line::kept_by(const Cut &cut) const
{
    Marks kept(pieces.size());
    Cut seen{};
    for (size_t i = 0; i < pieces.size(); i++)
        kept[i] = seen[count_of(pieces[i])]++ < cut[count_of(pieces[i])];
    return kept;
}

void Line::settle(Marks &marks)
{
    mark_earlier(marks);
    durable = keeping(marks).content;
    size_t left = 0;
    for (size_t i = 0; i < pieces.size(); i++)
        if (!marks[i])
            pieces[left++] = pieces[i];
    pieces.resize(left);
}

UndecidedLine::UndecidedLine(Line line, bool keep_options)
    : line_(std::move(line)), everything_(line_.keeping(Marks(line_.pieces.size(), 1))),
      hash_of_everything_(everything_.content.hash_at(line_.offset)),
      hash_of_nothing_(line_.durable.hash_at(line_.offset))
{
    complete_ = list_options();
    count_ = options_.size();
    if (!keep_options)
        options_ = std::vector<Option>();
}

bool UndecidedLine::list_options() const
{
    options_.reserve(std::min(line_.pieces.size(), LINE_WORDS) + 1);
    if (holds_a_prefix(line_))
        return list_prefixes(line_, everything_, options_);
    return Boxes(line_, options_).list(everything_);
}

void UndecidedLine::sort_options() const
{
    std::ranges::stable_sort(options_, std::greater{}, [](const Option &option) {
        return std::accumulate(option.cut.begin(), option.cut.end(), 0U);
    });
}

const std::vector<Option> &UndecidedLine::options() const
{
    if (options_.empty())
        list_options();
    if (!std::exchange(is_sorted_, true))
        sort_options();
    return options_;
}

} // namespace crashline
