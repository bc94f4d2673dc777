// The layout of an id is in spec/trace-format.md.
#include "state_id.hpp"

#include <algorithm>
#include <set>
#include <zstd.h>

#include "timeline.hpp"

namespace crashline
{

namespace
{

constexpr std::string_view DIGITS = "0123456789abcdefghjkmnpqrstvwxyz";
constexpr char PLAIN = 'a';
constexpr char COMPRESSED = 'b';

// Words that one store lost, by their number in the pool.
struct Loss {
    uint64_t store, first, count;
};

std::string to_digits(Bytes bytes)
{
    std::string text;
    unsigned held = 0;
    unsigned bits = 0;
    for (const uint8_t byte : bytes) {
        held = (held << 8 | byte) & 0xffff;
        for (bits += 8; bits >= 5; bits -= 5)
            text += DIGITS[held >> (bits - 5) & 31];
    }
    if (bits > 0)
        text += DIGITS[held << (5 - bits) & 31];
    return text;
}

std::vector<uint8_t> from_digits(std::string_view text)
{
    std::vector<uint8_t> bytes;
    unsigned held = 0;
    unsigned bits = 0;
    for (const char letter : text) {
        const size_t value = DIGITS.find(letter);
        if (value == std::string_view::npos)
            throw Malformed("not a digit");
        held = (held << 5 | value) & 0xffff;
        if (bits += 5; bits >= 8)
            bytes.push_back(held >> (bits -= 8));
    }
    if (to_digits(bytes) != text)
        throw Malformed("stray bits");
    return bytes;
}

uint32_t seal(Bytes body, const Trace &trace)
{
    return XXH3_64bits_withSeed(body.data(), body.size(), trace.checksum());
}

std::vector<Loss> losses_of(const Crash &crash)
{
    std::set<std::pair<uint64_t, uint64_t>> words;
    const std::vector<Marks> kept = crash.kept();
    for (size_t i = 0; i < kept.size(); i++) {
        const Line &line = crash.point->lines[i]->line();
        for (size_t j = 0; j < kept[i].size(); j++)
            if (!kept[i][j])
                words.emplace(line.pieces[j].store, line.offset / WORD_BYTES + line.pieces[j].word);
    }
    std::vector<Loss> losses;
    for (const auto &[store, word] : words) {
        if (losses.empty() || losses.back().store != store ||
            losses.back().first + losses.back().count != word)
            losses.push_back({store, word, 0});
        losses.back().count++;
    }
    return losses;
}

void encode_recovery(const Crash &crash, const std::function<Content(uint64_t)> &read, Encoder &out)
{
    std::map<uint64_t, Content> lines;
    crash.each_patch([&](const Patch &patch) { lines[patch.offset] = patch.content; });
    uint64_t previous = 0;
    for (const auto &[offset, content] : lines) {
        const Content before = read(offset);
        for (size_t word = 0; word < LINE_WORDS; word++) {
            if (content[word] != before[word]) {
                const uint64_t number = offset / WORD_BYTES + word;
                out.number(number - std::exchange(previous, number));
                out.fixed(content[word]);
            }
        }
    }
}

std::vector<uint8_t> body_of(const std::string &id, const Trace &trace)
{
    if (id.empty() || (id[0] != PLAIN && id[0] != COMPRESSED))
        throw Malformed("unknown form");
    const std::vector<uint8_t> bytes = from_digits(std::string_view(id).substr(1));
    Decoder decoder(bytes);
    const auto sealed = decoder.fixed<uint32_t>();
    const Bytes stored = decoder.raw(bytes.size() - sizeof sealed);
    if (sealed != seal(stored, trace))
        throw Malformed("another trace");
    if (id[0] == PLAIN)
        return {stored.begin(), stored.end()};
    std::vector<uint8_t> body(std::min<unsigned long long>(
        ZSTD_getFrameContentSize(stored.data(), stored.size()), 4 * CHUNK_MAX_BYTES));
    if (ZSTD_decompress(body.data(), body.size(), stored.data(), stored.size()) != body.size())
        throw Malformed("does not decompress");
    return body;
}

void apply_without(const Event &event, std::span<const Loss> losses, Image &image)
{
    uint64_t at = event.offset;
    const uint64_t end = at + event.payload.size();
    const auto write_until = [&](uint64_t stop) {
        if (stop = std::min(stop, end); at < stop)
            image.write(at, event.payload.subspan(at - event.offset, stop - at));
    };
    for (const Loss &loss : losses) {
        write_until(loss.first * WORD_BYTES);
        at = std::max(at, (loss.first + loss.count) * WORD_BYTES);
    }
    write_until(end);
}

void build(const Trace &trace, Decoder decoder, Image &image, const Heartbeat &heartbeat)
{
    constexpr uint64_t WORDS_MAX = OFFSETS_END / WORD_BYTES;
    const uint64_t events = decoder.number(trace.event_count());
    std::vector<Loss> losses;
    Loss last{};
    for (uint64_t count = decoder.number(); count > 0; count--) {
        last = {last.store + decoder.number(events), decoder.difference(last.first),
                decoder.number(WORDS_MAX)};
        if (last.first > WORDS_MAX)
            throw Malformed("outside the pool");
        losses.push_back(last);
    }

    trace.load_initial(image, heartbeat);
    StoreNumbers numbers;
    EventReader reader(trace);
    for (const Event *event = reader.next(); event && event->index < events;
         event = reader.next()) {
        heartbeat();
        if (event->kind == CL_STORE)
            apply_without(*event,
                          std::ranges::equal_range(losses, numbers.of(*event), {}, &Loss::store),
                          image);
        else
            image.apply(*event);
    }

    for (uint64_t word = 0; !decoder.done();) {
        word += decoder.number(WORDS_MAX);
        const Bytes value = decoder.raw(WORD_BYTES);
        const size_t pool = pool_of(word * WORD_BYTES);
        const uint64_t offset = within_pool(word * WORD_BYTES);
        const uint64_t size = pool < image.pools().size() ? image.pools()[pool].size() : 0;
        if (offset >= size)
            throw Malformed("outside the pool");
        image.write(word * WORD_BYTES, value.first(std::min(WORD_BYTES, size - offset)));
    }
}

} // namespace

std::string id_of(const Crash &crash, const Trace &trace,
                  const std::function<Content(uint64_t)> &read)
{
    const Crash *first = &crash;
    while (first->point->outer)
        first = first->point->outer;

    Encoder body;
    body.number(first->point->events);
    const std::vector<Loss> losses = losses_of(*first);
    body.number(losses.size());
    Loss last{};
    for (const Loss &loss : losses) {
        body.number(loss.store - last.store);
        body.difference(loss.first, last.first);
        body.number(loss.count);
        last = loss;
    }
    if (first != &crash) {
        const Branch left(*first, read);
        encode_recovery(crash, [&](uint64_t offset) { return left.line(offset); }, body);
    }

    const Bytes plain = body.bytes();
    std::vector<uint8_t> packed(ZSTD_compressBound(plain.size()));
    const size_t size = ZSTD_compress(packed.data(), packed.size(), plain.data(), plain.size(), 9);
    const bool compressed = !ZSTD_isError(size) && size < plain.size();
    const Bytes stored = compressed ? Bytes(packed).first(size) : plain;
    Encoder sealed;
    sealed.fixed(seal(stored, trace));
    sealed.raw(stored);
    return (compressed ? COMPRESSED : PLAIN) + to_digits(sealed.bytes());
}

void build_image(const Trace &trace, const std::string &id, Image &image,
                 const Heartbeat &heartbeat)
{
    try {
        const std::vector<uint8_t> body = body_of(id, trace);
        build(trace, Decoder(body), image, heartbeat);
    } catch (const Malformed &) {
        throw Error("that is not the id of a finding in this trace. Copy the whole id from the "
                    "report, and use the trace that the report names.");
    }
}

} // namespace crashline
