// Hashes wide enough that equal ones are taken to mean equal images.
#pragma once

#include <xxhash.h>

#include "image.hpp"

namespace crashline
{

// An image's hash is the sum of its lines' hashes, less those of the initial image.
using Hash = unsigned __int128;

inline Hash hash_of(Bytes bytes)
{
    const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
    return static_cast<Hash>(hash.high64) << 64 | hash.low64;
}

inline Hash hash_of(uint64_t offset, const Content &content)
{
    const Patch patch{offset, content};
    return hash_of({reinterpret_cast<const uint8_t *>(&patch), sizeof patch});
}

// Of anything else that a verdict depends on. Each `kind` has hashes of its own.
inline Hash salt(char kind, uint64_t value)
{
    const std::array<uint64_t, 2> words{static_cast<uint64_t>(kind), value};
    return hash_of({reinterpret_cast<const uint8_t *>(&words), sizeof words});
}

struct HashHasher {
    size_t operator()(Hash hash) const { return static_cast<size_t>(hash); }
};

} // namespace crashline
