// An open folder. Nothing that is done through it follows a symbolic link.
#pragma once

#include <optional>

#include "system.hpp"

namespace crashline
{

class Folder
{
public:
    // The path itself may have links in it.
    explicit Folder(const std::string &path);

    [[nodiscard]] int fd() const { return fd_.get(); }
    [[nodiscard]] std::string path_of(const std::string &name) const { return path_ + "/" + name; }
    // Nothing if that name is not a folder's.
    [[nodiscard]] std::optional<Folder> enter(const std::string &name) const;
    [[nodiscard]] std::optional<struct stat> status(const std::string &name) const;
    [[nodiscard]] std::vector<std::string> names() const; // sorted
    [[nodiscard]] std::string link_target(const std::string &name) const;
    // Removes whatever has that name, with all beneath it.
    void remove(const std::string &name) const;

private:
    Folder(Descriptor fd, std::string path) : fd_(std::move(fd)), path_(std::move(path)) {}

    Descriptor fd_;
    std::string path_; // for messages
};

} // namespace crashline
