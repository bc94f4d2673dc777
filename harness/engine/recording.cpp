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
                        (settings.pool_paths.empty() ? CL_MODE_REGISTERED : 0) |
                        (settings.on_disk ? CL_MODE_DISK : 0) |
                        (settings.schedule_seed ? CL_MODE_SCHEDULED : 0));
    session.follow(settings.pool_paths);
    if (settings.pool_paths.empty())
        session->pools[0].bytes = UINT64_MAX;
    session->schedule_seed = settings.schedule_seed.value_or(0);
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
    : pool_paths_(settings.pool_paths), heartbeat_(std::move(heartbeat)),
      session_(open_session(settings)),
      image_(settings.image_path, pool_paths_.size(), "a scratch copy of the pool"),
      collector_(session_, stacks_,
                 [this](const Event &event, ThreadInfo thread) { add(event, thread); })
{
    std::vector<PoolInfo> pools;
    for (const cl_pool &pool : std::span(session_->pools, pool_paths_.size()))
        pools.push_back({pool.exists != 0, pool.bytes});
    if (!settings.trace_path.empty())
        writer_.emplace(settings.trace_path, settings.trace_label, pools);
    for (size_t number = 0; number < pools.size(); number++)
        if (pools[number].existed)
            copy_initial_image(number);
}

void Recording::copy_initial_image(size_t number)
{
    const File pool(pool_paths_[number], O_RDONLY, "the pool " + pool_paths_[number]);
    PoolImage &image = image_.pools()[number];
    image.resize(session_->pools[number].bytes);
    image_.set_existing(image_.existing() | pool_bit(number));
    each_data_page(pool, image.size(), heartbeat_, [&](uint64_t offset, Bytes page) {
        image.write(offset, page);
        if (writer_)
            writer_->add_data(pool_start(number) + offset, page);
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
        if (event.flags == CL_MARK_BEGIN)
            tally_.stacks_beginning_operations.insert(event.stack);
    }
    if (!pool_paths_.empty()) {
        image_.apply(event);
        tally_.stored_pools |= event.kind == CL_STORE ? pool_bit(pool_of(event.offset)) : 0;
    }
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
        // Polling a nearly empty ring would keep evicting its head from the workload's cache, so
        // wait a little. Wait longer when it is empty, since wake-ups are slow in an emulated
        // guest.
        pollfd wanted{fd, POLLIN, 0};
        const int busy_milliseconds = bytes < CL_RING_BYTES / 4 ? 1 : 0;
        if (poll(&wanted, 1, bytes == 0 ? 8 : busy_milliseconds) != 0)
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
    if (image_.existing() == 0)
        throw Error("there is no pool " + pool_paths_.at(0) +
                    " after the workload. Check --pool, and have the workload keep the file.");
    for (size_t number = 0; number < pool_paths_.size(); number++)
        if ((image_.existing() & pool_bit(number)) ||
            access(pool_paths_[number].c_str(), F_OK) == 0)
            verify(number);
}

void Recording::verify(size_t number) const
{
    const File pool(pool_paths_[number], O_RDONLY, "the pool " + pool_paths_[number]);
    const PoolImage &image = image_.pools()[number];
    const auto offset = pool.size() == image.size() ? image.first_difference(pool, heartbeat_)
                                                    : std::min(pool.size(), image.size());
    if (offset)
        throw Error("the recorded stores do not add up to the final pool: they first differ at "
                    "offset " +
                    std::to_string(*offset) + " (" + hex(*offset) + ") of " + pool_paths_[number] +
                    ". Something that cannot be recorded wrote there, such as a process outside "
                    "the workload or io_uring. Keep such writers away from the pool.");
}

std::vector<bool> Recording::op_functions_entered() const
{
    const std::span entered(session_->op_function_entered, session_->op_function_count);
    return {entered.begin(), entered.end()};
}

} // namespace crashline
