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

class FolderCopy;
struct TrackedReads;

// mapped_images.cpp shows the pools' images themselves, and copied_images.cpp shows the files that
// an image stands for.
class ImageFolder
{
public:
    // `before_replacing` is called before the image files are replaced by new ones, which
    // existing mounts would not show.
    ImageFolder(FolderConfig config, const Timeline &timeline,
                std::function<void()> before_replacing);
    ImageFolder(const ImageFolder &) = delete;
    ImageFolder &operator=(const ImageFolder &) = delete;
    virtual ~ImageFolder() = default;

    [[nodiscard]] const std::vector<std::string> &image_paths() const
    {
        return config_.image_paths;
    }
    [[nodiscard]] const std::vector<std::string> &pool_paths() const { return config_.pool_paths; }
    [[nodiscard]] Cursor &cursor() { return *cursor_; }
    // Null if the oracle is given the images themselves.
    [[nodiscard]] virtual const FolderCopy *copy() const { return nullptr; }

    // Gives the lines to write over a crash image.
    using Alter = std::function<std::vector<Patch>(const Image &)>;
    // Makes the files hold that crash state, for one run. See SharedState for `pages_to_punch`.
    void begin_run(const Crash &crash, const Alter &alter,
                   const std::optional<std::vector<uint64_t>> &pages_to_punch);
    // Undoes the crash state and whatever the run changed. Returns what the run did to the files.
    virtual Activity end_run(const TrackedReads &tracking) = 0;

    // How many pages the last run has turned from holes into zeros.
    [[nodiscard]] uint64_t holes_filled() const;

    // A runner's mounts need the files of all pools, also of those that do not exist yet.
    void begin_start_up();
    // Whether an image was opened, or a volatile file made, since `begin_start_up`.
    bool was_used();
    virtual void end_start_up() = 0;

    // Undoes anything that a process may have done to the folder.
    virtual void reset() = 0;
    // Copies the Timeline's image, after that has been resized or loaded anew.
    virtual void restore() = 0;

protected:
    [[nodiscard]] const FolderConfig &config() const { return config_; }
    [[nodiscard]] const Timeline &timeline() const { return timeline_; }
    void before_replacing() const { before_replacing_(); }
    void set_cursor(std::unique_ptr<Cursor> cursor) { cursor_ = std::move(cursor); }
    // Takes the cursor from the present crash state back to the journal's image.
    void revert() { Timeline::revert(*cursor_, undo_); }

    // After each of these two, `activity` has nothing of our own.
    virtual void show_cursor(const std::optional<std::vector<uint64_t>> &pages_to_punch) = 0;
    virtual void show_all_pools() = 0;
    virtual Activity activity() = 0; // since the last call

private:
    FolderConfig config_;
    const Timeline &timeline_;
    std::function<void()> before_replacing_;
    std::unique_ptr<Cursor> cursor_;
    std::vector<Patch> undo_;
};

struct SharedState;
using ImageFolderFactory =
    std::unique_ptr<ImageFolder>(const FolderConfig &config, const SharedState &shared,
                                 const std::function<void()> &before_replacing);
ImageFolderFactory make_mapped_images, make_copied_images;

} // namespace crashline
