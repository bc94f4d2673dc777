#include "folder.hpp"

#include <algorithm>
#include <climits>
#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

namespace crashline
{

Folder::Folder(const std::string &path)
    : fd_(open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)), path_(path)
{
    if (fd() < 0)
        fail_with_errno("open " + path);
}

std::optional<Folder> Folder::enter(const std::string &name) const
{
    Descriptor inner(openat(fd(), name.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (inner.get() >= 0)
        return Folder(std::move(inner), path_of(name));
    if (errno != ENOENT && errno != ENOTDIR && errno != ELOOP && errno != EACCES)
        fail_with_errno("open " + path_of(name));
    return std::nullopt;
}

std::optional<struct stat> Folder::status(const std::string &name) const
{
    struct stat found{};
    if (fstatat(fd(), name.c_str(), &found, AT_SYMLINK_NOFOLLOW) != 0)
        return std::nullopt;
    return found;
}

std::vector<std::string> Folder::names() const
{
    dirent **entries = nullptr;
    const int count = scandirat(fd(), ".", &entries, nullptr, nullptr);
    if (count < 0)
        fail_with_errno("list " + path_);
    const std::unique_ptr<void, decltype(&free)> list(static_cast<void *>(entries), free);
    std::vector<std::string> found;
    for (dirent *each : std::span(entries, count)) {
        const std::unique_ptr<dirent, decltype(&free)> entry(each, free);
        if (const std::string name = entry->d_name; name != "." && name != "..")
            found.push_back(name);
    }
    std::ranges::sort(found);
    return found;
}

std::string Folder::link_target(const std::string &name) const
{
    std::string target(PATH_MAX, 0);
    const ssize_t bytes = readlinkat(fd(), name.c_str(), target.data(), target.size());
    if (bytes < 0)
        fail_with_errno("read " + path_of(name));
    target.resize(bytes);
    return target;
}

void Folder::remove(const std::string &name) const
{
    const std::optional<struct stat> found = status(name);
    if (!found)
        return;
    const bool is_folder = S_ISDIR(found->st_mode);
    if (is_folder && (found->st_mode & S_IRWXU) != S_IRWXU)
        fchmodat(fd(), name.c_str(), S_IRWXU, 0);
    if (const std::optional<Folder> inner = is_folder ? enter(name) : std::nullopt)
        for (const std::string &entry : inner->names())
            inner->remove(entry);
    if (unlinkat(fd(), name.c_str(), is_folder ? AT_REMOVEDIR : 0) != 0)
        fail_with_errno("remove " + path_of(name));
}

} // namespace crashline
