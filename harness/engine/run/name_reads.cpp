#include "name_reads.hpp"

#include <ranges>

namespace crashline
{

namespace
{

bool has(const cl_lookups &lookups, uint32_t bit)
{
    return lookups.are_unknown || (lookups.bits[bit / 64] >> bit % 64 & 1);
}

uint32_t bit_of(std::string_view name)
{
    return cl_lookup_bit(name.data(), name.size());
}

} // namespace

NameReads::NameReads(const FileTree &tree) : tree_(tree)
{
    const auto note_if_link = [&](uint32_t name, uint32_t file) {
        if (file != NO_FILE && tree.files[file].type == CL_SYMBOLIC_LINK)
            links_.push_back({name, file});
    };
    for (uint32_t name = 0; name < tree.names.size(); name++) {
        const uint32_t file = tree.names[name].file;
        note_if_link(name, file);
        if (!tree.changes_of(name).empty() ||
            (file != NO_FILE && (tree.is_changing(file) || !tree.placed(file).hard_links.empty())))
            names_.push_back(name);
    }
    for (const FileChange &change : tree.changes)
        for (const auto [name, file] : change.bindings)
            note_if_link(name, file);
}

void NameReads::follow_links(cl_lookups &lookups) const
{
    for (bool has_grown = true; std::exchange(has_grown, false);) {
        for (const auto [name, link] : links_) {
            if (!has(lookups, bit_of(tree_.names[name].text)))
                continue;
            for (const auto part : std::views::split(tree_.files[link].target, '/')) {
                const uint32_t bit = bit_of({part.begin(), part.end()});
                has_grown = has_grown || !has(lookups, bit);
                lookups.bits[bit / 64] |= 1ULL << bit % 64;
            }
        }
    }
}

std::vector<Read> NameReads::of(cl_lookups lookups, const FolderCopy &copy,
                                const Image &image) const
{
    follow_links(lookups);
    const FolderState state(tree_, image);
    FolderState::Grounds grounds;
    const auto is_listed = [&](const FolderCopy::Copy &folder) {
        return has(lookups, cl_lookup_bit(&folder.inode, sizeof folder.inode)) ||
               (lookups.may_remove_folders &&
                has(lookups, bit_of(tree_.names[folder.names[0]].text)));
    };
    for (const uint32_t number : names_) {
        const Name &name = tree_.names[number];
        const FolderCopy::Copy *folder =
            name.folder == NO_FILE ? nullptr : &copy.copies()[name.folder];
        if (folder && folder->names.empty())
            continue;
        // A pool's own path has other names too, such as that of --as.
        const bool is_looked_up = !folder || has(lookups, bit_of(name.text));
        if (is_looked_up || is_listed(*folder))
            state.add_grounds_of_name(number, grounds);
        if (is_looked_up && copy.shown_at(number) != NO_FILE)
            state.add_grounds_of_file(copy.shown_at(number), grounds);
    }
    std::vector<Read> reads;
    reads.reserve(grounds.words.size());
    for (const uint64_t offset : grounds.words)
        reads.push_back({offset / WORD_BYTES, 0xff});
    return reads;
}

} // namespace crashline
