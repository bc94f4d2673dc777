#include "watcher.hpp"

#include <algorithm>
#include <sys/inotify.h>

namespace crashline
{

namespace
{

constexpr uint32_t WRITING = IN_CLOSE_WRITE | IN_MODIFY;
constexpr uint32_t REARRANGING = IN_CREATE | IN_DELETE | IN_MOVE | IN_ATTRIB | IN_MOVE_SELF;

} // namespace

// The kernel merges equal events that follow each other. Watching the folder too puts its event
// between any two opens of an image, so that they can be counted.
void Watcher::watch(const std::string &folder, const std::vector<std::string> &images,
                    const std::vector<std::string> &originals)
{
    // An original may be absent. These come first, since on a DAX device the image may be the
    // original, and a later watch replaces an earlier one.
    original_watches_.clear();
    for (const std::string &original : originals)
        original_watches_.push_back(notifications_.try_watch(original, IN_OPEN));
    image_watches_.clear();
    for (const std::string &image : images)
        image_watches_.push_back(notifications_.watch(image, IN_OPEN | IN_CLOSE | WRITING));
    still_open_ = 0;
    notifications_.watch(folder, IN_OPEN | IN_CLOSE | REARRANGING);
}

Activity Watcher::activity()
{
    Activity seen;
    notifications_.take_all([&](const Notifications::Event &event) {
        const size_t pool = std::ranges::find(image_watches_, event.watch) - image_watches_.begin();
        if (pool < image_watches_.size() && (event.mask & IN_OPEN)) {
            seen.opens++;
            seen.opened |= pool_bit(pool);
        } else if (event.mask & IN_OPEN) {
            const size_t original =
                std::ranges::find(original_watches_, event.watch) - original_watches_.begin();
            if (original < original_watches_.size())
                seen.opened_originals |= pool_bit(original);
        }
        still_open_ -= pool < image_watches_.size() && (event.mask & IN_CLOSE);
        seen.may_have_written |= (event.mask & (WRITING | IN_Q_OVERFLOW)) != 0;
        seen.wrote_through_descriptor |= (event.mask & IN_MODIFY) != 0;
        seen.rearranged |= (event.mask & (REARRANGING | IN_Q_OVERFLOW)) != 0;
    });
    // Only its close tells a writer from a reader, and that can come after the process has been
    // reaped: whoever is reading its /proc entry keeps its mappings alive.
    still_open_ += seen.opens;
    seen.may_have_written |= still_open_ != 0;
    return seen;
}

} // namespace crashline
