// The files that one worker's oracle runs on. They are patched into each crash state in turn.
#pragma once

#include "timeline.hpp"
#include "watcher.hpp"

namespace crashline
{

struct FolderConfig {
    std::string folder; // holds the images and nothing else; for a DAX device, its node
    std::vector<std::string> image_paths;
    std::vector<std::string> pool_paths; // the workload's own files, which no run may open
    // Removed before each run. The last part of each may be a pattern, if it has a `*`.
    std::vector<std::string> volatile_paths;
};

class ImageFolder
{
public:
    // `before_replacing` is called before the image files are replaced by new ones, which
    // existing mounts would not show.
    ImageFolder(FolderConfig config, const Timeline &timeline,
                std::function<void()> before_replacing);

    [[nodiscard]] const std::vector<std::string> &image_paths() const
    {
        return config_.image_paths;
    }
    [[nodiscard]] const std::vector<std::string> &pool_paths() const { return config_.pool_paths; }
    [[nodiscard]] Cursor &cursor() { return *cursor_; }

    // Gives the lines to write over a crash image.
    using Alter = std::function<std::vector<Patch>(const Image &)>;
    // Makes the files hold that crash state, for one run. See SharedState for `pages_to_punch`.
    void begin_run(const Crash &crash, const Alter &alter,
                   const std::optional<std::vector<uint64_t>> &pages_to_punch);
    // Undoes the crash state and whatever the run changed. Returns what the run did to the files.
    Activity end_run();

    // How many pages the last run has turned from holes into zeros.
    [[nodiscard]] uint64_t holes_filled() const;

    // A runner's mounts need the files of all pools, also of those that do not exist yet.
    void begin_start_up();
    // Whether an image was opened, or a volatile file made, since `begin_start_up`.
    bool was_used();
    void end_start_up();

    // Undoes anything that a process may have done to the folder.
    void reset();
    // Copies the Timeline's image, after that has been resized or loaded anew.
    void restore();

private:
    void make_files();
    void make_files_writable() const;
    [[nodiscard]] std::string place_of(size_t pool) const;
    [[nodiscard]] bool files_are_in_place() const;
    void show_only(PoolSet pools);
    void forget_activity();

    FolderConfig config_;
    const Timeline &timeline_;
    std::function<void()> before_replacing_;
    Watcher watcher_;
    std::unique_ptr<Cursor> cursor_;
    std::vector<Patch> undo_; // takes the present crash state back to the journal's image
    PoolSet shown_ = 0;       // the files of other pools wait outside the folder
    uint64_t own_writes_seen_ = 0;
};

} // namespace crashline
