// An inotify instance.
#pragma once

#include "system.hpp"

namespace crashline
{

class Notifications
{
public:
    struct Event {
        int watch;
        uint32_t mask;
        std::string_view name; // within a folder that is watched
    };

    Notifications();
    int watch(const std::string &path, uint32_t mask);
    // Returns -1 if there is no such file.
    int try_watch(const std::string &path, uint32_t mask);
    // Of those since the last call of either.
    void take_all(const std::function<void(const Event &)> &take);
    void discard();

private:
    Descriptor fd_;
};

} // namespace crashline
