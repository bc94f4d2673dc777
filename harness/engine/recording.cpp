#include "recording.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

namespace crashline
{

namespace
{

Session open_session(const RecordingSettings &settings)
{
    Session session(settings.session_path,
                    CL_MODE_RECORD | (settings.annotations ? CL_MODE_ANNOTATIONS : 0) |
                        (settings.pool_path.empty() ? CL_MODE_REGISTERED : 0));
    session.follow(settings.pool_path);
    if (settings.pool_path.empty())
        session->pool_bytes = UINT64_MAX;
    session.restart(true);
    for (const std::string &name : settings.op_functions) {
        if (session->op_function_count == CL_OP_FUNCTIONS_MAX ||
            name.size() >= CL_OP_FUNCTION_BYTES)
            throw Error("--op-function takes at most 64 names of 511 bytes. Name fewer, or mark "
                        "operations with crashline.h.");
        name.copy(session->op_functions[session->op_function_count++], name.size());
    }
    return session;
}

} // namespace

Recording::Recording(const RecordingSettings &settings, Heartbeat heartbeat)
    : pool_path_(settings.pool_path), heartbeat_(std::move(heartbeat)),
      session_(open_session(settings)), image_(settings.image_path, "a scratch copy of the pool"),
      collector_(session_, stacks_,
                 [this](const Event &event, ThreadInfo thread) { add(event, thread); })
{
    if (!settings.trace_path.empty())
        writer_.emplace(settings.trace_path, settings.trace_label,
                        PoolInfo{session_->pool_exists != 0, session_->pool_bytes});
    if (session_->pool_exists)
        copy_initial_image();
}

void Recording::copy_initial_image()
{
    const File pool(pool_path_, O_RDONLY, "the pool " + pool_path_);
    image_.resize(session_->pool_bytes);
    each_data_page(pool, image_.size(), heartbeat_, [&](uint64_t offset, Bytes page) {
        image_.write(offset, page);
        if (writer_)
            writer_->add_data(offset, page);
    });
}

void Recording::add(const Event &event, ThreadInfo thread)
{
    if (event.kind == CL_STORE && !event.continues_store()) {
        tally_.stores++;
        if (session_->op_function_count > 0 && open_operations_ == 0)
            tally_.stacks_outside_operations.insert(event.stack);
    } else if (event.kind == CL_FLUSH) {
        tally_.flushes++;
    } else if (event.kind == CL_FENCE) {
        tally_.fences++;
    } else if (event.kind == CL_MARKER && event.flags != CL_MARK_TEXT) {
        open_operations_ += event.flags == CL_MARK_BEGIN ? 1 : -1;
    }
    if (!pool_path_.empty())
        apply(event, image_);
    if (writer_)
        writer_->add_event(event, thread);
    for (Listener *listener : listeners_)
        listener->take(event, thread);
}

void Recording::collect(int fd, double seconds)
{
    for (const double end = seconds_now() + seconds; seconds_now() < end;) {
        const uint64_t bytes = collector_.drain();
        if (bytes == 0)
            collector_.recover_from_death();
        // Draining in small sips would keep taking the ring's head from the workload's cache.
        pollfd wanted{fd, POLLIN, 0};
        if (poll(&wanted, 1, bytes < CL_RING_BYTES / 4 ? 1 : 0) != 0)
            return;
    }
}

std::string Recording::stop()
{
    collector_.drain();
    collector_.recover_from_death();
    return session_.refusal();
}

void Recording::verify() const
{
    if (access(pool_path_.c_str(), F_OK) != 0)
        throw Error("there is no pool " + pool_path_ +
                    " after the workload. Check --pool, and have the workload keep the file.");
    const File pool(pool_path_, O_RDONLY, "the pool " + pool_path_);
    const auto offset = pool.size() == image_.size() ? image_.first_difference(pool, heartbeat_)
                                                     : std::min(pool.size(), image_.size());
    if (offset)
        throw Error("the recorded stores do not add up to the final pool: they first differ at "
                    "offset " +
                    std::to_string(*offset) + " (" + hex(*offset) +
                    "). Something that cannot be recorded wrote there, such as a process outside "
                    "the workload or io_uring. Keep such writers away from the pool.");
}

std::vector<bool> Recording::op_functions_entered() const
{
    const std::span entered(session_->op_function_entered, session_->op_function_count);
    return {entered.begin(), entered.end()};
}

} // namespace crashline
