// For a trace that follows files: the oracle gets real files and folders, which are copied from the
// image as far as they have changed. inotify says what a run did to them.
#include <filesystem>
#include <sys/inotify.h>

#include "folder_copy.hpp"
#include "image_folder.hpp"
#include "runner.hpp"

namespace crashline
{

namespace
{

constexpr uint32_t CHANGES_BYTES = IN_CLOSE_WRITE | IN_MODIFY;
constexpr uint32_t CHANGES_ENTRY = IN_CREATE | IN_DELETE | IN_MOVE | IN_ATTRIB;

class CopiedImages final : public ImageFolder
{
public:
    CopiedImages(const FolderConfig &config, const SharedState &shared,
                 const std::function<void()> &before_replacing)
        : ImageFolder(config, shared.timeline, before_replacing), tree_(*shared.tree),
          counts_all_opens_(shared.records_recovery)
    {
        set_cursor(std::make_unique<Cursor>(
            Image(config.folder + "-pool", tree_.image_bytes().size(), "a crash image")));
        restore();
        make_files();
    }

    [[nodiscard]] const FolderCopy *copy() const override { return copy_.get(); }
    Activity end_run(const TrackedReads &) override;
    void end_start_up() override {}
    void reset() override { activity(); }
    void restore() override;

private:
    void show_cursor(const std::optional<std::vector<uint64_t>> &) override;
    void show_all_pools() override;
    Activity activity() override;

    void make_files();
    void watch(size_t copy, int fd);
    [[nodiscard]] size_t pool_of_copy(size_t copy) const;
    void take_event(const Notifications::Event &event, Activity &seen);
    [[nodiscard]] bool is_folder(size_t copy) const
    {
        return copy < tree_.files.size() && tree_.is_folder(copy);
    }

    const FileTree &tree_;
    bool counts_all_opens_;
    std::unique_ptr<FolderCopy> copy_;
    Notifications notifications_;
    int own_watch_ = -1;
    std::vector<int> original_watches_;
    std::unordered_map<int, size_t> copies_by_watch_;
    std::unordered_map<size_t, int> watches_by_copy_;
    std::map<size_t, int64_t> still_open_; // by copy
    // What a run has changed, to be undone before the next.
    std::vector<std::pair<uint32_t, std::string>> changed_entries_; // folder and name
    bool has_changes_beside_pools_ = false;
    bool has_unknown_changes_ = false;
};

void CopiedImages::make_files()
{
    const std::string spare = config().folder + "-absent";
    const std::filesystem::path folder = config().folder;
    std::vector<std::string> names;
    for (const std::filesystem::path image : image_paths())
        names.push_back(image.filename());
    for (const std::filesystem::path path : {config().folder, spare}) {
        Folder(path.parent_path()).remove(path.filename());
        std::filesystem::create_directory(path);
    }
    copies_by_watch_.clear();
    watches_by_copy_.clear();
    original_watches_.clear();
    for (uint32_t pool = 0; pool < tree_.pools; pool++)
        original_watches_.push_back(tree_.is_folder(tree_.names[pool].file)
                                        ? -1
                                        : notifications_.try_watch(pool_paths()[pool], IN_OPEN));
    own_watch_ = notifications_.watch(folder, IN_OPEN | IN_CLOSE | CHANGES_ENTRY | IN_MOVE_SELF);
    copy_ = std::make_unique<FolderCopy>(tree_, folder, std::move(names), spare,
                                         [this](size_t copy, int fd) { watch(copy, fd); });
    copy_->show(cursor().image);
    notifications_.discard();
}

// Each file has a watch of its own, since a run may write to it through a new link. Opens are
// counted only of those whose reads are tracked.
void CopiedImages::watch(size_t copy, int fd)
{
    uint32_t events = CHANGES_BYTES | IN_ATTRIB;
    if (is_folder(copy))
        events = IN_OPEN | CHANGES_ENTRY;
    else if (FolderCopy::is_tracked(tree_, copy, counts_all_opens_))
        events |= IN_OPEN | IN_CLOSE;
    else if (tree_.files[copy].type == CL_SYMBOLIC_LINK)
        return;
    const int watch = notifications_.watch("/proc/self/fd/" + std::to_string(fd), events);
    copies_by_watch_.erase(std::exchange(watches_by_copy_[copy], watch));
    copies_by_watch_[watch] = copy;
    still_open_.erase(copy);
}

size_t CopiedImages::pool_of_copy(size_t copy) const
{
    return copy < tree_.files.size() ? tree_.files[copy].pool : copy - tree_.files.size();
}

void CopiedImages::take_event(const Notifications::Event &event, Activity &seen)
{
    has_unknown_changes_ |= (event.mask & (IN_Q_OVERFLOW | IN_MOVE_SELF)) != 0;
    has_changes_beside_pools_ |= event.watch == own_watch_ && (event.mask & CHANGES_ENTRY);
    const size_t original =
        std::ranges::find(original_watches_, event.watch) - original_watches_.begin();
    if (original < original_watches_.size() && (event.mask & IN_OPEN))
        seen.opened_originals |= pool_bit(original);

    const auto found = copies_by_watch_.find(event.watch);
    if (found == copies_by_watch_.end())
        return;
    const size_t copy = found->second;
    if (event.mask & IN_OPEN)
        seen.opened |= pool_bit(pool_of_copy(copy));
    if (is_folder(copy) && !event.name.empty()) {
        if (event.mask & CHANGES_ENTRY)
            changed_entries_.emplace_back(copy, event.name);
        return;
    }
    if (event.mask & (CHANGES_BYTES | IN_ATTRIB))
        copy_->distrust_contents(copy);
    if (is_folder(copy))
        return;
    seen.opens += (event.mask & IN_OPEN) != 0;
    if (event.mask & (IN_OPEN | IN_CLOSE))
        still_open_[copy] += event.mask & IN_OPEN ? 1 : -1;
}

Activity CopiedImages::activity()
{
    Activity seen;
    notifications_.take_all([&](const Notifications::Event &event) { take_event(event, seen); });
    // As in Watcher: a close can come late, and only that tells a writer from a reader.
    for (const auto &[copy, count] : std::exchange(still_open_, {}))
        if (count > 0)
            copy_->distrust_contents(copy);

    if (std::exchange(has_changes_beside_pools_, false) || has_unknown_changes_) {
        if (!copy_->pools_are_in_place()) {
            before_replacing();
            changed_entries_.clear();
            has_unknown_changes_ = false;
            make_files();
            return seen;
        }
        copy_->discard_beside_pools();
    }
    if (std::exchange(has_unknown_changes_, false))
        copy_->discard_all();
    for (const auto &[folder, text] : std::exchange(changed_entries_, {}))
        copy_->discard_entry(folder, text);
    notifications_.discard();
    return seen;
}

void CopiedImages::show_cursor(const std::optional<std::vector<uint64_t>> &)
{
    activity();
    copy_->show(cursor().image);
    notifications_.discard();
}

void CopiedImages::show_all_pools()
{
    show_cursor({});
    copy_->show_absent_pools();
    notifications_.discard();
}

Activity CopiedImages::end_run(const TrackedReads &)
{
    revert();
    return activity();
}

void CopiedImages::restore()
{
    cursor().image.copy_from(timeline().own().image);
    cursor().position = timeline().own().position;
}

} // namespace

std::unique_ptr<ImageFolder> make_copied_images(const FolderConfig &config,
                                                const SharedState &shared,
                                                const std::function<void()> &before_replacing)
{
    return std::make_unique<CopiedImages>(config, shared, before_replacing);
}

} // namespace crashline
