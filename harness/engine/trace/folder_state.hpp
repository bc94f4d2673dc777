// The names, sizes and modes that an image stands for: D2 to D4 of spec/persistency.md.
#pragma once

#include <set>

#include "file_table.hpp"
#include "image.hpp"

namespace crashline
{

// Any contents of the image's last pool mean something, since an audit alters them at will.
class FolderState
{
public:
    // Both must outlive it, and the image must not change.
    FolderState(const FileTree &tree, const Image &image);

    // What the name leads to, whether or not its folder can be reached.
    [[nodiscard]] uint32_t file_of(uint32_t name) const;
    [[nodiscard]] uint64_t size_of(uint32_t file) const;
    [[nodiscard]] uint64_t mode_of(uint32_t file) const;

    // The offsets of the words that have decided some answers, in the order in which they did.
    struct Grounds {
        std::vector<uint64_t> words;
        std::set<uint64_t> known;
        bool add(uint64_t offset);
    };
    void add_grounds_of_name(uint32_t name, Grounds &grounds) const;
    void add_grounds_of_file(uint32_t file, Grounds &grounds) const;

private:
    [[nodiscard]] uint64_t word(uint64_t offset) const
    {
        return image_.word(tree_.changes_start() + offset);
    }
    void add_grounds_of_change(uint32_t change, Grounds &grounds) const;

    const FileTree &tree_;
    const Image &image_;
    uint32_t count_;                  // no later change has persisted
    std::vector<bool> has_persisted_; // by change, for those to names
};

} // namespace crashline
