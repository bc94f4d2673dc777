// The integers of traces and finding ids: little-endian, fixed or LEB128.
#pragma once

#include <cstring>

#include "system.hpp"

namespace crashline
{

// Decoding met bytes that no encoder writes. Callers turn this into an Error that names the input.
struct Malformed : std::runtime_error {
    using std::runtime_error::runtime_error;
};

inline void require(bool holds, const char *otherwise)
{
    if (!holds)
        throw Malformed(otherwise);
}

class Encoder
{
public:
    void byte(uint8_t value) { bytes_.push_back(value); }
    void raw(Bytes bytes) { bytes_.insert(bytes_.end(), bytes.begin(), bytes.end()); }
    template <class T> void fixed(T value)
    {
        raw({reinterpret_cast<const uint8_t *>(&value), sizeof value});
    }
    void number(uint64_t value)
    {
        for (; value >= 0x80; value >>= 7)
            byte(static_cast<uint8_t>(value) | 0x80);
        byte(static_cast<uint8_t>(value));
    }
    void difference(uint64_t value, uint64_t from)
    {
        const uint64_t change = value - from;
        number(change << 1 ^ -(change >> 63));
    }
    void sized(Bytes bytes)
    {
        number(bytes.size());
        raw(bytes);
    }
    [[nodiscard]] Bytes bytes() const { return bytes_; }
    void clear() { bytes_.clear(); }

private:
    std::vector<uint8_t> bytes_;
};

class Decoder
{
public:
    explicit Decoder(Bytes bytes = {}) : rest_(bytes) {}

    [[nodiscard]] bool done() const { return rest_.empty(); }
    Bytes raw(uint64_t count)
    {
        if (count > rest_.size())
            throw Malformed("a record runs past its end");
        const Bytes taken = rest_.first(count);
        rest_ = rest_.subspan(count);
        return taken;
    }
    uint8_t byte() { return raw(1)[0]; }
    template <class T> T fixed()
    {
        T value;
        std::memcpy(&value, raw(sizeof value).data(), sizeof value);
        return value;
    }
    uint64_t number(uint64_t limit = UINT64_MAX)
    {
        uint64_t value = 0;
        for (unsigned shift = 0; shift < 64; shift += 7) {
            const uint64_t part = byte();
            value |= (part & 0x7f) << shift;
            if (part < 0x80 && value <= limit)
                return value;
            if (part < 0x80)
                break;
        }
        throw Malformed("a number is out of range");
    }
    uint64_t difference(uint64_t from)
    {
        const uint64_t coded = number();
        return from + (coded >> 1 ^ -(coded & 1));
    }
    Bytes sized() { return raw(number()); }

private:
    Bytes rest_;
};

} // namespace crashline
