#include "folder_scan.hpp"

#include <filesystem>

#include "folder.hpp"

namespace crashline
{

namespace
{

class Scanner
{
public:
    Scanner(size_t pools, const Heartbeat &heartbeat) : heartbeat_(heartbeat)
    {
        scan_.table.pools = pools;
        scan_.table.names.resize(pools);
        scan_.table.files.resize(CL_POOLS_MAX);
        scan_.files.resize(CL_POOLS_MAX);
    }

    void add_pool(uint32_t pool, const std::string &path)
    {
        struct stat status{};
        if (stat(path.c_str(), &status) != 0)
            return;
        scan_.table.names[pool].file = pool;
        describe(pool, pool, status, path);
        if (S_ISDIR(status.st_mode))
            add_entries(Folder(path), pool, 1);
    }

    void add_outer_folder(const std::string &pool_path)
    {
        std::error_code ignored;
        const std::string path =
            std::filesystem::weakly_canonical(pool_path, ignored).parent_path();
        struct stat status{};
        const bool exists = stat(path.c_str(), &status) == 0;
        const auto [file, is_new] = exists ? number_of(status) : std::pair(NO_FILE, false);
        if (is_new)
            scan_.files[file] = {status.st_dev, status.st_ino, path};
        scan_.outer_folders.push_back(file);
    }

    FolderScan take() { return std::move(scan_); }

private:
    // And whether the inode is new.
    std::pair<uint32_t, bool> number_of(const struct stat &status)
    {
        const auto [found, is_new] =
            numbers_.try_emplace({status.st_dev, status.st_ino}, scan_.files.size());
        if (is_new && scan_.files.size() == CL_FILES_MAX)
            throw Error("the pools have more than 131,008 files and folders, which is the limit. "
                        "Give --pool a smaller folder.");
        if (is_new) {
            scan_.files.emplace_back();
            scan_.table.files.emplace_back();
        }
        return {found->second, is_new};
    }

    void describe(uint32_t file, uint32_t pool, const struct stat &status, const std::string &path)
    {
        numbers_[{status.st_dev, status.st_ino}] = file;
        scan_.files[file] = {status.st_dev, status.st_ino, path};
        FileEntry &entry = scan_.table.files[file];
        entry = {CL_REGULAR_FILE, pool, status.st_mode & ALLPERMS};
        if (S_ISREG(status.st_mode))
            entry.bytes = entry.largest_bytes = status.st_size;
        else
            entry.type = S_ISDIR(status.st_mode) ? CL_FOLDER : CL_SYMBOLIC_LINK;
    }

    void add_entries(const Folder &folder, uint32_t number, size_t depth)
    {
        if (depth > FOLDER_DEPTH_MAX)
            throw Error("the pool's folders are more than 256 deep, which is the limit. Use fewer "
                        "levels.");
        for (const std::string &name : folder.names()) {
            heartbeat_();
            const std::optional<struct stat> status = folder.status(name);
            if (!status)
                fail_with_errno("examine " + folder.path_of(name));
            if (!S_ISREG(status->st_mode) && !S_ISDIR(status->st_mode) && !S_ISLNK(status->st_mode))
                continue;
            const auto [file, is_new] = number_of(*status);
            scan_.table.names.push_back({number, name, file});
            if (!is_new)
                continue;
            describe(file, scan_.table.files[number].pool, *status, folder.path_of(name));
            if (S_ISLNK(status->st_mode))
                scan_.table.files[file].target = folder.link_target(name);
            else if (const std::optional<Folder> inner = folder.enter(name))
                add_entries(*inner, file, depth + 1);
        }
    }

    const Heartbeat &heartbeat_;
    FolderScan scan_;
    std::map<std::pair<uint64_t, uint64_t>, uint32_t> numbers_; // by device and inode
};

} // namespace

FolderScan scan_pools(const std::vector<std::string> &paths, const Heartbeat &heartbeat)
{
    Scanner scanner(paths.size(), heartbeat);
    for (uint32_t pool = 0; pool < paths.size(); pool++)
        scanner.add_pool(pool, paths[pool]);
    for (const std::string &path : paths)
        scanner.add_outer_folder(path);
    return scanner.take();
}

} // namespace crashline
