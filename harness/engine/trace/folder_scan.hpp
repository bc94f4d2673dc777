// The files and folders that are at the pools' paths now. Sockets, FIFOs and devices are left out.
#pragma once

#include "file_table.hpp"

namespace crashline
{

struct FolderScan {
    struct Found {
        uint64_t device = 0, inode = 0; // 0 for a number that no file has
        std::string path;
    };

    FileTable table;                     // with no changes
    std::vector<Found> files;            // numbered as in the table
    std::vector<uint32_t> outer_folders; // of each pool, or NO_FILE
};

FolderScan scan_pools(const std::vector<std::string> &paths, const Heartbeat &heartbeat);

} // namespace crashline
