// Turns the names that a run looked up into reads of the words that decide them.
#pragma once

#include "folder_copy.hpp"
#include "lookups.h"
#include "reads.hpp"

namespace crashline
{

class NameReads
{
public:
    explicit NameReads(const FileTree &tree);

    // `copy` shows `image`.
    [[nodiscard]] std::vector<Read> of(cl_lookups lookups, const FolderCopy &copy,
                                       const Image &image) const;

private:
    void follow_links(cl_lookups &lookups) const;

    const FileTree &tree_;
    std::vector<uint32_t> names_; // those that change, or lead to a file that does
    std::vector<Binding> links_;  // each name that ever leads to a symbolic link
};

} // namespace crashline
