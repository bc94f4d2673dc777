// What the kernel saw happen to a worker's image, whichever process did it and however.
#pragma once

#include "system.hpp"

namespace crashline
{

struct Activity {
    uint32_t opens = 0;
    bool may_have_written = false;
    bool rearranged = false; // files in the image's folder came, went or changed their mode
};

class Watcher
{
public:
    Watcher();
    void watch(const std::string &folder, const std::string &image);
    // Since the last call.
    Activity activity();

private:
    Descriptor inotify_;
    int image_watch_ = -1;
    int64_t still_open_ = 0;
};

} // namespace crashline
