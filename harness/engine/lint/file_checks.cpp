#include "file_checks.hpp"

#include <ranges>

namespace crashline
{

FileChecks::FileChecks(const FileTree &tree) : tree_(tree), links_(tree.files.size())
{
    for (const Name &name : tree.names)
        if (named_.emplace_back(name.file) != NO_FILE)
            links_[name.file]++;
}

Extent FileChecks::bytes_of(uint32_t file) const
{
    const uint64_t start = tree_.placed(file).start;
    const FileEntry &entry = tree_.files[file];
    return {start, start + (entry.type == CL_REGULAR_FILE ? entry.largest_bytes : 0)};
}

std::vector<uint32_t> FileChecks::add(const Event &store, bool is_pending)
{
    const uint32_t number = ChangeWord::of(store.payload_word(0)).change;
    if (is_pending)
        pending_[store.offset] = {number, store.stack, store.index};
    std::vector<uint32_t> nameless;
    for (const auto [name, file] : tree_.changes[number].bindings) {
        const uint32_t before = std::exchange(named_[name], file);
        if (file != NO_FILE)
            links_[file]++;
        if (before != NO_FILE)
            links_[before]--;
        if (before != NO_FILE && (name >= tree_.pools || file != NO_FILE))
            nameless.push_back(before);
    }
    std::erase_if(nameless, [&](uint32_t file) { return links_[file] > 0; });
    return nameless;
}

void FileChecks::make_durable(const Selection &selection)
{
    for (auto at = pending_.lower_bound(selection.start);
         at != pending_.end() && at->first < selection.end;)
        at = at->second.event < selection.before ? pending_.erase(at) : std::next(at);
}

const FileChecks::Change *FileChecks::pending_size(uint32_t file) const
{
    const auto found = pending_.find(tree_.changes_start() + size_offset(file));
    return found == pending_.end() ? nullptr : &found->second;
}

std::vector<FileChecks::Change> FileChecks::pending_sizes() const
{
    std::vector<Change> sizes;
    for (const uint32_t file : tree_.changing_files())
        if (const Change *change = pending_size(file); change && links_[file] > 0)
            sizes.push_back(*change);
    return sizes;
}

std::vector<FileChecks::Change> FileChecks::pending_names() const
{
    // D3: a change is durable if a later one to one of its names is.
    std::map<uint32_t, Change> in_doubt;
    for (const uint32_t number : std::views::reverse(tree_.name_changes())) {
        const auto found = pending_.find(tree_.changes_start() + name_change_offset(number));
        if (found != pending_.end() &&
            std::ranges::all_of(tree_.successors(number),
                                [&](uint32_t later) { return in_doubt.contains(later); }))
            in_doubt[number] = found->second;
    }
    std::map<uint32_t, Change> last_changes;
    for (const uint32_t name : tree_.changing_names()) {
        uint32_t durable = tree_.names[name].file;
        for (const uint32_t number : tree_.changes_of(name))
            if (!in_doubt.contains(number))
                durable =
                    std::ranges::find(tree_.changes[number].bindings, name, &Binding::name)->file;
        if (const uint32_t last = tree_.changes_of(name).back(); durable != named_[name])
            last_changes[last] = in_doubt[last];
    }
    const auto changes = std::views::values(last_changes);
    return {changes.begin(), changes.end()};
}

} // namespace crashline
