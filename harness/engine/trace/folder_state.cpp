#include "folder_state.hpp"

#include <ranges>

namespace crashline
{

namespace
{

// Those of the changes that are not after `last`, newest first.
auto newest_until(const std::vector<uint32_t> &changes, uint32_t last)
{
    return std::ranges::subrange(changes.begin(), std::ranges::upper_bound(changes, last)) |
           std::views::reverse;
}

} // namespace

// D3: a change has persisted if its own word has, or any later change to one of its names.
FolderState::FolderState(const FileTree &tree, const Image &image)
    : tree_(tree), image_(image),
      count_(std::min<uint64_t>(word(COUNT_OFFSET), tree.changes.size() - 1)),
      has_persisted_(tree.changes.size())
{
    for (const uint32_t change : newest_until(tree.name_changes(), count_))
        has_persisted_[change] =
            std::ranges::any_of(tree.successors(change),
                                [&](uint32_t later) { return has_persisted_[later]; }) ||
            word(name_change_offset(change)) != 0;
}

uint32_t FolderState::file_of(uint32_t name) const
{
    for (const uint32_t change : newest_until(tree_.changes_of(name), count_))
        if (has_persisted_[change])
            return std::ranges::find(tree_.changes[change].bindings, name, &Binding::name)->file;
    return tree_.names[name].file;
}

uint64_t FolderState::size_of(uint32_t file) const
{
    const uint32_t last = std::min(count_, ChangeWord::of(word(size_offset(file))).change);
    const auto changes = newest_until(tree_.placed(file).size_changes, last);
    return changes.empty() ? tree_.files[file].bytes : tree_.changes[changes.front()].value;
}

uint64_t FolderState::mode_of(uint32_t file) const
{
    const auto changes = newest_until(tree_.placed(file).mode_changes, count_);
    return changes.empty() ? tree_.files[file].mode : tree_.changes[changes.front()].value;
}

bool FolderState::Grounds::add(uint64_t offset)
{
    const bool is_new = known.insert(offset).second;
    if (is_new)
        words.push_back(offset);
    return is_new;
}

void FolderState::add_grounds_of_change(uint32_t change, Grounds &grounds) const
{
    for (std::vector<uint32_t> open{change}; !open.empty();) {
        const uint32_t next = open.back();
        open.pop_back();
        if (next <= count_ && grounds.add(tree_.changes_start() + name_change_offset(next)) &&
            word(name_change_offset(next)) == 0)
            std::ranges::copy(tree_.successors(next), std::back_inserter(open));
    }
}

void FolderState::add_grounds_of_name(uint32_t name, Grounds &grounds) const
{
    if (!tree_.changes_of(name).empty())
        grounds.add(tree_.changes_start() + COUNT_OFFSET);
    for (const uint32_t change : newest_until(tree_.changes_of(name), count_)) {
        add_grounds_of_change(change, grounds);
        if (has_persisted_[change])
            return;
    }
}

// stat gives the number of its names too.
void FolderState::add_grounds_of_file(uint32_t file, Grounds &grounds) const
{
    const FileTree::PlacedFile &placed = tree_.placed(file);
    if (!placed.size_changes.empty() || !placed.mode_changes.empty())
        grounds.add(tree_.changes_start() + COUNT_OFFSET);
    if (!placed.size_changes.empty())
        grounds.add(tree_.changes_start() + size_offset(file));
    for (const uint32_t name : placed.hard_links)
        add_grounds_of_name(name, grounds);
}

} // namespace crashline
