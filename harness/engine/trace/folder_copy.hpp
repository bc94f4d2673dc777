// Real files and folders that show an image of a trace with a FileTree. Going from one image to
// the next costs what differs between them, and not what the folders hold.
#pragma once

#include "folder.hpp"
#include "folder_state.hpp"

namespace crashline
{

class FolderCopy
{
public:
    // One real inode.
    struct Copy {
        uint32_t file = NO_FILE;
        std::vector<uint32_t> names; // that lead to it now
        uint64_t device = 0, inode = 0, bytes = 0, mode = 0;
        bool is_stale = false; // its bytes may be any
    };
    // Is told the number of each copy that is made, and a descriptor of it.
    using OnNewCopy = std::function<void(size_t copy, int fd)>;

    // The pools get these names, which must be free, in the folder at `path`. Each keeps its inode,
    // so a mount of it lasts. The file of a pool that is absent waits in `spare_path`.
    FolderCopy(const FileTree &tree, const std::string &path, std::vector<std::string> pool_names,
               const std::string &spare_path, OnNewCopy on_new_copy = {});

    // The image must be the same object each time.
    void show(Image &image);
    // Brings back the files of the absent pools, until the next `show`.
    void show_absent_pools();

    // The copy of each file of the tree, and then that of each pool that is a single file.
    [[nodiscard]] const std::vector<Copy> &copies() const { return copies_; }
    // Whether an oracle's reads of that copy matter. Under --depth those of any file may.
    [[nodiscard]] static bool is_tracked(const FileTree &tree, size_t copy, bool tracks_all);
    [[nodiscard]] size_t copy_of_name(uint32_t name) const;
    [[nodiscard]] uint32_t shown_at(uint32_t name) const { return shown_[name]; }
    [[nodiscard]] bool pools_are_in_place() const;

    // These four undo what another process has done, by the next `show`.
    void distrust_contents(size_t copy);
    // `folder` is a file of the tree.
    void discard_entry(uint32_t folder, const std::string &text);
    void discard_beside_pools();
    void discard_all();

private:
    [[nodiscard]] bool is_single_file(uint32_t name) const;
    // Nothing if it is not shown, or another process has moved it.
    [[nodiscard]] std::optional<Folder> open_folder(uint32_t file) const;
    [[nodiscard]] Folder folder_of(uint32_t name) const;
    [[nodiscard]] const std::string &text_of_name(uint32_t name) const;
    [[nodiscard]] File open_to_write(const Copy &copy) const;
    void note_new_copy(size_t number, const Folder &folder, uint32_t name);

    void forget(uint32_t name);
    void make(const Folder &folder, uint32_t name, const FolderState &state, size_t depth);
    void show_names(const FolderState &state);
    void set_present(uint32_t pool, bool is_present);
    void show_single_file(uint32_t pool, uint32_t file);
    void update(Copy &copy, const FolderState &state, const Image &image,
                std::span<const uint64_t> changed_pages);
    void show_contents(const FolderState &state, Image &image);

    const FileTree &tree_;
    std::string path_;
    Folder root_, spare_;
    std::vector<std::string> pool_names_;
    OnNewCopy on_new_copy_;
    std::vector<Copy> copies_;
    std::vector<uint32_t> shown_; // by name: its file, or NO_FILE
    PoolSet absent_ = 0;
    std::vector<uint32_t> missing_names_;
    std::set<size_t> stale_copies_;
};

} // namespace crashline
