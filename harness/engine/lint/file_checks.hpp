// The changes to names and sizes that are not yet durable, in a trace that follows files.
#pragma once

#include "domain.hpp"
#include "file_table.hpp"

namespace crashline
{

class FileChecks
{
public:
    struct Change {
        uint32_t number, stack;
        uint64_t event;
    };

    explicit FileChecks(const FileTree &tree);

    [[nodiscard]] const FileTree &tree() const { return tree_; }
    [[nodiscard]] Extent bytes_of(uint32_t file) const;

    // Takes the store of a change to a name or a size. Returns the files that it leaves with no
    // name, but for those that were a pool.
    std::vector<uint32_t> add(const Event &store, bool is_pending);
    void make_durable(const Selection &selection);

    [[nodiscard]] const Change *pending_size(uint32_t file) const;
    [[nodiscard]] std::vector<Change> pending_sizes() const; // of files that have a name
    // The last change to each name that a crash can still leave with another file, or none.
    [[nodiscard]] std::vector<Change> pending_names() const;

private:
    const FileTree &tree_;
    std::map<uint64_t, Change> pending_; // by the offset of its word
    std::vector<uint32_t> named_;        // by name: its file now
    std::vector<uint32_t> links_;        // by file
};

} // namespace crashline
