#include "operations.hpp"

namespace crashline
{

void BoundaryFinder::Outermost::begin(const Event &event, ThreadInfo thread, std::string_view name)
{
    Open &operation =
        open.try_emplace(event.thread, Open{boundaries.size(), thread.pid}).first->second;
    if (operation.depth++ == 0)
        boundaries.push_back({event.index, event.thread, true, std::string(name)});
}

void BoundaryFinder::Outermost::end(const Event &event)
{
    const auto found = open.find(event.thread);
    if (found == open.end() || --found->second.depth > 0)
        return;
    open.erase(found);
    boundaries.push_back({event.index, event.thread, false, {}});
}

void BoundaryFinder::Outermost::abandon_process(uint32_t pid)
{
    for (auto &[thread, operation] : open)
        if (operation.pid == pid)
            operation.is_abandoned = true;
}

void BoundaryFinder::add(const Event &event, ThreadInfo thread)
{
    if (event.kind == CL_DEATH && event.flags == CL_EXITED) {
        marked_.abandon_process(thread.pid);
        logged_.abandon_process(thread.pid);
    }
    if (event.kind == CL_LEFT_OPEN && event.flags == CL_BY_PROCESS)
        marked_.abandon_process(thread.pid);
    else if (event.kind == CL_LEFT_OPEN && marked_.open.contains(event.thread))
        marked_.open[event.thread].is_abandoned = true;
    if (event.kind != CL_MARKER)
        return;
    const std::string_view text = text_of(event.payload);
    if (event.flags == CL_MARK_BEGIN)
        marked_.begin(event, thread, text.substr(0, text.find('\0'))); // integers may follow
    else if (event.flags == CL_MARK_END)
        marked_.end(event);
    else if (text.ends_with(".BEGIN"))
        logged_.begin(event, thread, text.substr(0, text.rfind('.')));
    else if (text.ends_with(".END"))
        logged_.end(event);
}

std::vector<Boundary> BoundaryFinder::unended() const
{
    const Outermost &marks = marked_.boundaries.empty() ? logged_ : marked_;
    std::vector<Boundary> begins;
    for (const auto &[thread, operation] : marks.open)
        if (operation.is_abandoned)
            begins.push_back(marks.boundaries[operation.boundary]);
    return begins;
}

std::vector<Boundary> BoundaryFinder::take()
{
    return std::move(marked_.boundaries.empty() ? logged_.boundaries : marked_.boundaries);
}

} // namespace crashline
