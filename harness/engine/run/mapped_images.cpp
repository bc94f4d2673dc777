// The oracle gets the files of the image itself, which we have mapped.
#include <algorithm>
#include <filesystem>
#include <sys/stat.h>

#include "image_folder.hpp"
#include "runner.hpp"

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

class MappedImages final : public ImageFolder
{
public:
    MappedImages(const FolderConfig &config, const Timeline &timeline,
                 const std::function<void()> &before_replacing)
        : ImageFolder(config, timeline, before_replacing)
    {
        make_files();
        restore();
    }

    Activity end_run(const TrackedReads &tracking) override;
    void end_start_up() override;
    void reset() override;
    void restore() override;

private:
    void show_cursor(const std::optional<std::vector<uint64_t>> &pages_to_punch) override;
    void show_all_pools() override;
    Activity activity() override { return watcher_.activity(); }

    void make_files();
    void make_files_writable();
    [[nodiscard]] std::string place_of(size_t pool) const;
    [[nodiscard]] bool files_are_in_place();
    void show_only(PoolSet pools);
    void forget_activity();
    void restore_pages(const std::vector<uint64_t> &pages);

    Watcher watcher_;
    PoolSet shown_ = 0; // the files of other pools wait outside the folder
    uint64_t own_writes_seen_ = 0;
};

void MappedImages::make_files()
{
    set_cursor(nullptr);
    if (!fs::is_character_file(fs::symlink_status(config().image_paths[0]))) {
        fs::remove_all(config().folder);
        fs::create_directory(config().folder);
    }
    set_cursor(std::make_unique<Cursor>(Image(config().image_paths, "a crash image")));
    shown_ = ~0ULL;
    make_files_writable();
    watcher_.watch(config().folder, config().image_paths, config().pool_paths);
}

void MappedImages::make_files_writable()
{
    for (const PoolImage &pool : cursor().image.pools())
        fchmod(pool.file().fd(), S_IRUSR | S_IWUSR);
}

std::string MappedImages::place_of(size_t pool) const
{
    return shown_ & pool_bit(pool) ? config().image_paths[pool]
                                   : config().folder + "-absent-" + std::to_string(pool);
}

bool MappedImages::files_are_in_place()
{
    for (size_t pool = 0; pool < config().image_paths.size(); pool++)
        if (!is_same_file(cursor().image.pools()[pool].file(), place_of(pool)))
            return false;
    return true;
}

void MappedImages::show_only(PoolSet pools)
{
    for (size_t pool = 0; pool < config().image_paths.size(); pool++) {
        if ((shown_ ^ pools) & pool_bit(pool)) {
            const std::string before = place_of(pool);
            shown_ ^= pool_bit(pool);
            fs::rename(before, place_of(pool));
        }
    }
}

void MappedImages::forget_activity()
{
    watcher_.activity();
    own_writes_seen_ = cursor().image.system_writes();
}

void MappedImages::restore()
{
    cursor().image.copy_from(timeline().own().image);
    if (cursor().image.existing() != 0) // otherwise no run is made
        show_only(cursor().image.existing());
    cursor().position = timeline().own().position;
    forget_activity();
}

void MappedImages::reset()
{
    if (files_are_in_place()) {
        make_files_writable();
        const std::vector<std::string> &images = config().image_paths;
        for (const fs::directory_entry &entry : fs::directory_iterator(config().folder)) {
            const size_t pool = std::ranges::find(images, entry.path().native()) - images.begin();
            const bool is_image = pool < images.size() && (shown_ & pool_bit(pool));
            if (!is_image && !cursor().image.pools()[0].file().is_device())
                fs::remove_all(entry.path());
        }
    } else {
        before_replacing();
        make_files();
    }
    restore();
}

void MappedImages::show_cursor(const std::optional<std::vector<uint64_t>> &pages_to_punch)
{
    if (pages_to_punch)
        cursor().image.punch_holes_among(*pages_to_punch);
    else
        cursor().image.punch_holes();
    if (own_writes_seen_ != cursor().image.system_writes())
        forget_activity();
}

void MappedImages::show_all_pools()
{
    show_only(~0ULL);
    forget_activity();
}

void MappedImages::restore_pages(const std::vector<uint64_t> &pages)
{
    revert();
    timeline().seek(cursor(), timeline().own().position);
    cursor().image.copy_pages_from(timeline().own().image, pages);
}

Activity MappedImages::end_run(const TrackedReads &tracking)
{
    const Activity activity = watcher_.activity();
    const bool are_writes_listed = tracking.written_pages && tracking.opens == activity.opens &&
                                   !activity.wrote_through_descriptor;
    if (activity.rearranged)
        reset();
    else if (!activity.may_have_written)
        revert();
    else if (are_writes_listed)
        restore_pages(*tracking.written_pages);
    else
        restore();
    return activity;
}

void MappedImages::end_start_up()
{
    show_only(cursor().image.existing());
    forget_activity();
}

} // namespace

std::unique_ptr<ImageFolder> make_mapped_images(const FolderConfig &config,
                                                const SharedState &shared,
                                                const std::function<void()> &before_replacing)
{
    return std::make_unique<MappedImages>(config, shared.timeline, before_replacing);
}

} // namespace crashline
