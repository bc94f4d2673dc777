#include "operations.hpp"

namespace crashline
{

void BoundaryFinder::Outermost::add(const Event &event, bool begins, std::string_view name)
{
    uint32_t &depth = depths[event.thread];
    if (!begins && depth == 0)
        return;
    depth = begins ? depth + 1 : depth - 1;
    if (depth == (begins ? 1 : 0))
        boundaries.push_back({event.index, event.thread, begins, std::string(name)});
}

void BoundaryFinder::add(const Event &event)
{
    if (event.kind != CL_MARKER)
        return;
    const std::string_view text = text_of(event.payload);
    if (event.flags != CL_MARK_TEXT)
        marked_.add(event, event.flags == CL_MARK_BEGIN, text);
    else if (text.ends_with(".BEGIN") || text.ends_with(".END"))
        logged_.add(event, text.ends_with(".BEGIN"), text.substr(0, text.rfind('.')));
}

std::vector<Boundary> BoundaryFinder::take()
{
    return std::move(marked_.boundaries.empty() ? logged_.boundaries : marked_.boundaries);
}

} // namespace crashline
