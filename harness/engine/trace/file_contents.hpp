// The bytes of many files while they are recorded, before it is known how large each will be.
#pragma once

#include <map>

#include "image.hpp"

namespace crashline
{

// An offset is that within a file, plus `pool_start` of the file's number.
class FileContents
{
public:
    explicit FileContents(const std::string &scratch_path);

    void write(uint64_t offset, Bytes bytes);
    // The parts of [start, end) that are not all zeros, each within a page.
    [[nodiscard]] std::vector<Extent> data_in(uint64_t start, uint64_t end) const;
    // The first offset within `real` at which it differs from that file.
    [[nodiscard]] std::optional<uint64_t> first_difference(uint32_t file, const File &real,
                                                           const Heartbeat &heartbeat) const;

private:
    PoolImage pages_;
    std::map<uint64_t, uint64_t> places_; // of each page, in `pages_`
};

} // namespace crashline
