#include "notifications.hpp"

#include <array>
#include <cstring>
#include <sys/inotify.h>
#include <unistd.h>

namespace crashline
{

Notifications::Notifications() : fd_(inotify_init1(IN_NONBLOCK | IN_CLOEXEC))
{
    if (fd_.get() < 0)
        fail_with_errno("watch the crash image (see fs.inotify.max_user_instances)");
}

int Notifications::try_watch(const std::string &path, uint32_t mask)
{
    return inotify_add_watch(fd_.get(), path.c_str(), mask);
}

int Notifications::watch(const std::string &path, uint32_t mask)
{
    const int number = try_watch(path, mask);
    if (number < 0)
        fail_with_errno("watch the crash image (see fs.inotify.max_user_watches)");
    return number;
}

void Notifications::take_all(const std::function<void(const Event &)> &take)
{
    std::array<char, 4096> buffer; // NOLINT(cppcoreguidelines-pro-type-member-init)
    const auto roomy = static_cast<ssize_t>(buffer.size() / 2);
    for (ssize_t got = roomy; got >= roomy;) {
        got = read(fd_.get(), buffer.data(), buffer.size());
        for (ssize_t at = 0; at < got;) {
            inotify_event event; // NOLINT(cppcoreguidelines-pro-type-member-init)
            std::memcpy(&event, &buffer.at(at), sizeof event);
            take({event.wd, event.mask, event.len > 0 ? &buffer.at(at + sizeof event) : ""});
            at += static_cast<ssize_t>(sizeof event + event.len);
        }
    }
}

void Notifications::discard()
{
    take_all([](const Event &) {});
}

} // namespace crashline
