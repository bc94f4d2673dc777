// The files, names and changes of a trace that follows them: the TREE chunk of
// spec/trace-format.md.
//
// Such a trace has an image like any other, so the search knows nothing of files. Each file's bytes
// have a range of their pool. One more pool, the last, has a word for each change to a name, one
// for each file's size, and a count of all changes. FolderState says what folder an image means.
#pragma once

#include <map>
#include <optional>

#include "codec.hpp"
#include "event.hpp"

namespace crashline
{

constexpr uint32_t NO_FILE = UINT32_MAX;
constexpr size_t FOLDER_DEPTH_MAX = 256;

// Offsets within the last pool. Each word has a sector to itself, and so persists by itself.
constexpr uint64_t COUNT_OFFSET = 0;

constexpr uint64_t size_offset(uint64_t file)
{
    return (1 + file) * SECTOR_BYTES;
}

constexpr uint64_t name_change_offset(uint64_t change)
{
    return size_offset(CL_FILES_MAX + change);
}

struct FileEntry {
    cl_file_type type = CL_OUTER_FOLDER;
    uint32_t pool = 0;
    uint64_t mode = 0, bytes = 0; // at first
    uint64_t largest_bytes = 0;
    bool is_written = false;
    std::string target; // of a symbolic link
};

// The first names are the pools' own paths, and are in no folder.
struct Name {
    uint32_t folder = NO_FILE;
    std::string text;
    uint32_t file = NO_FILE; // at first
};

struct Binding {
    uint32_t name, file;
};

struct FileChange {
    cl_change kind = CL_SET_MODE;
    std::vector<Binding> bindings; // of a change to names: the new name, and then the old
    uint32_t file = 0;             // of any other
    uint64_t value = 0;
};

struct FileTable {
    size_t pools = 0;
    std::vector<FileEntry> files;
    std::vector<Name> names;
    std::vector<FileChange> changes{1}; // numbered from 1

    void encode(Encoder &out) const;
    // Throws Malformed. No name of the result leads out of its folder.
    static FileTable decode(Decoder &in, size_t pools);
};

// A table that is complete, with what follows from it.
class FileTree : public FileTable
{
public:
    // Throws Malformed if the files of a pool do not fit in it.
    explicit FileTree(FileTable table);

    struct PlacedFile {
        uint64_t start = 0, room = 0;
        std::vector<uint32_t> entries; // the names in this folder
        std::vector<uint32_t> size_changes, mode_changes;
        std::vector<uint32_t> hard_links; // all of its names, if it may have two at once
    };

    [[nodiscard]] const PlacedFile &placed(uint32_t file) const { return placed_[file]; }
    [[nodiscard]] uint64_t changes_start() const { return pool_start(pools); }
    // The size of each pool's image, and then that of the changes'.
    [[nodiscard]] const std::vector<uint64_t> &image_bytes() const { return image_bytes_; }
    // The regular file whose range has this offset, or NO_FILE.
    [[nodiscard]] uint32_t file_at(uint64_t offset) const;
    [[nodiscard]] std::optional<uint32_t> find_name(uint32_t folder, std::string_view text) const;
    [[nodiscard]] bool is_folder(uint32_t file) const
    {
        return file != NO_FILE && files[file].type == CL_FOLDER;
    }

    [[nodiscard]] const std::vector<uint32_t> &changes_of(uint32_t name) const
    {
        return changes_of_name_[name];
    }
    // The next change to each of the names of this one.
    [[nodiscard]] const std::vector<uint32_t> &successors(uint32_t change) const
    {
        return successors_[change];
    }
    [[nodiscard]] const std::vector<uint32_t> &name_changes() const { return name_changes_; }
    [[nodiscard]] const std::vector<uint32_t> &changing_names() const { return changing_names_; }
    // Those whose bytes, size or mode the workload changes.
    [[nodiscard]] const std::vector<uint32_t> &changing_files() const { return changing_files_; }
    [[nodiscard]] bool is_changing(uint32_t file) const
    {
        return files[file].is_written || !placed_[file].size_changes.empty() ||
               !placed_[file].mode_changes.empty();
    }
    // In which a name or a size changes.
    [[nodiscard]] PoolSet rearranged_pools() const { return rearranged_pools_; }

private:
    void place_files();
    void index_change(uint32_t number);
    void find_hard_links();

    std::vector<PlacedFile> placed_;
    std::vector<uint64_t> image_bytes_;
    std::map<uint64_t, uint32_t> files_by_start_;
    std::map<std::pair<uint32_t, std::string>, uint32_t> names_by_place_;
    std::vector<std::vector<uint32_t>> changes_of_name_, successors_;
    std::vector<uint32_t> name_changes_, changing_names_, changing_files_;
    PoolSet rearranged_pools_ = 0;
};

} // namespace crashline
