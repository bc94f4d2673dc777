#include "image_folder.hpp"

#include <filesystem>
#include <fnmatch.h>

namespace crashline
{

namespace
{

namespace fs = std::filesystem;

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
    show_cursor(pages_to_punch);
    remove_matching(config_.volatile_paths);
}

uint64_t ImageFolder::holes_filled() const
{
    uint64_t pages = 0;
    if (!copy()) // no run has the images of a copy
        for (const PoolImage &pool : cursor_->image.pools())
            pages += pool.count_pages_to_punch();
    return pages;
}

void ImageFolder::begin_start_up()
{
    show_all_pools();
    remove_matching(config_.volatile_paths);
}

bool ImageFolder::was_used()
{
    const Activity seen = activity();
    return seen.opened != 0 || seen.opened_originals != 0 ||
           remove_matching(config_.volatile_paths);
}

} // namespace crashline
