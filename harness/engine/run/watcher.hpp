// What the kernel saw happen to a worker's image, whichever process did it and however.
#pragma once

#include "event.hpp"
#include "notifications.hpp"

namespace crashline
{

struct Activity {
    uint32_t opens = 0;
    PoolSet opened = 0;
    PoolSet opened_originals = 0; // the workload's own files, by any process
    bool may_have_written = false;
    bool wrote_through_descriptor = false; // and so not only through a mapping
    bool rearranged = false; // files in the image's folder came, went or changed their mode
};

class Watcher
{
public:
    void watch(const std::string &folder, const std::vector<std::string> &images,
               const std::vector<std::string> &originals);
    // Since the last call.
    Activity activity();

private:
    Notifications notifications_;
    std::vector<int> image_watches_, original_watches_;
    int64_t still_open_ = 0;
};

} // namespace crashline
