#include "image_folder.hpp"

#include <algorithm>
#include <filesystem>
#include <fnmatch.h>
#include <sys/stat.h>

namespace crashline
{

namespace
{

namespace fs = std::filesystem;

bool is_same_file(const File &file, const std::string &path)
{
    struct stat ours{};
    struct stat named{};
    return fstat(file.fd(), &ours) == 0 && lstat(path.c_str(), &named) == 0 &&
           ours.st_ino == named.st_ino;
}

// Returns whether there was anything to remove.
bool remove_matching(const std::vector<std::string> &patterns)
{
    uintmax_t removed = 0;
    for (const fs::path pattern : patterns) {
        if (pattern.filename().native().find('*') == std::string::npos) {
            removed += fs::remove_all(pattern);
        } else if (fs::is_directory(pattern.parent_path())) {
            for (const fs::directory_entry &entry : fs::directory_iterator(pattern.parent_path()))
                if (fnmatch(pattern.filename().c_str(), entry.path().filename().c_str(),
                            FNM_NOESCAPE) == 0)
                    removed += fs::remove_all(entry.path());
        }
    }
    return removed > 0;
}

} // namespace

ImageFolder::ImageFolder(FolderConfig config, const Timeline &timeline,
                         std::function<void()> before_replacing)
    : config_(std::move(config)), timeline_(timeline),
      before_replacing_(std::move(before_replacing))
{
    make_files();
    restore();
}

void ImageFolder::make_files()
{
    cursor_.reset();
    if (!fs::is_character_file(fs::symlink_status(config_.image_paths[0]))) {
        fs::remove_all(config_.folder);
        fs::create_directory(config_.folder);
    }
    cursor_ = std::make_unique<Cursor>(Image(config_.image_paths, "a crash image"));
    shown_ = ~0ULL;
    make_files_writable();
    watcher_.watch(config_.folder, config_.image_paths, config_.pool_paths);
}

void ImageFolder::make_files_writable() const
{
    for (const PoolImage &pool : cursor_->image.pools())
        fchmod(pool.file().fd(), S_IRUSR | S_IWUSR);
}

std::string ImageFolder::place_of(size_t pool) const
{
    return shown_ & pool_bit(pool) ? config_.image_paths[pool]
                                   : config_.folder + "-absent-" + std::to_string(pool);
}

bool ImageFolder::files_are_in_place() const
{
    for (size_t pool = 0; pool < config_.image_paths.size(); pool++)
        if (!is_same_file(cursor_->image.pools()[pool].file(), place_of(pool)))
            return false;
    return true;
}

void ImageFolder::show_only(PoolSet pools)
{
    for (size_t pool = 0; pool < config_.image_paths.size(); pool++) {
        if ((shown_ ^ pools) & pool_bit(pool)) {
            const std::string before = place_of(pool);
            shown_ ^= pool_bit(pool);
            fs::rename(before, place_of(pool));
        }
    }
}

void ImageFolder::forget_activity()
{
    watcher_.activity();
    own_writes_seen_ = cursor_->image.system_writes();
}

void ImageFolder::restore()
{
    cursor_->image.copy_from(timeline_.own().image);
    if (cursor_->image.existing() != 0) // otherwise no run is made
        show_only(cursor_->image.existing());
    cursor_->position = timeline_.own().position;
    forget_activity();
}

void ImageFolder::reset()
{
    if (files_are_in_place()) {
        make_files_writable();
        const std::vector<std::string> &images = config_.image_paths;
        for (const fs::directory_entry &entry : fs::directory_iterator(config_.folder)) {
            const size_t pool = std::ranges::find(images, entry.path().native()) - images.begin();
            const bool is_image = pool < images.size() && (shown_ & pool_bit(pool));
            if (!is_image && !cursor_->image.pools()[0].file().is_device())
                fs::remove_all(entry.path());
        }
    } else {
        before_replacing_();
        make_files();
    }
    restore();
}

void ImageFolder::begin_run(const Crash &crash, const Alter &alter,
                            const std::optional<std::vector<uint64_t>> &pages_to_punch)
{
    Image &image = cursor_->image;
    undo_ = timeline_.build(*cursor_, crash);
    if (alter) {
        for (const Patch &patch : alter(image)) {
            undo_.push_back({patch.offset, image.line(patch.offset)});
            image.put(patch);
        }
    }
    if (pages_to_punch)
        image.punch_holes_among(*pages_to_punch);
    else
        image.punch_holes();
    if (own_writes_seen_ != image.system_writes())
        forget_activity();
    remove_matching(config_.volatile_paths);
}

Activity ImageFolder::end_run()
{
    const Activity activity = watcher_.activity();
    if (activity.rearranged)
        reset();
    else if (activity.may_have_written)
        restore();
    else
        Timeline::revert(*cursor_, undo_);
    return activity;
}

uint64_t ImageFolder::holes_filled() const
{
    uint64_t pages = 0;
    for (const PoolImage &pool : cursor_->image.pools())
        pages += pool.count_pages_to_punch();
    return pages;
}

void ImageFolder::begin_start_up()
{
    show_only(~0ULL);
    forget_activity();
    remove_matching(config_.volatile_paths);
}

bool ImageFolder::was_used()
{
    const Activity activity = watcher_.activity();
    return activity.opens > 0 || activity.opened_originals != 0 ||
           remove_matching(config_.volatile_paths);
}

void ImageFolder::end_start_up()
{
    show_only(cursor_->image.existing());
    forget_activity();
}

} // namespace crashline
