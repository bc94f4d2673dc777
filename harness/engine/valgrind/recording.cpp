#include "recording.hpp"

#include <filesystem>
#include <poll.h>
#include <sys/stat.h>

namespace crashline
{

namespace
{

// Runs that kill a process are compared by their pools' offsets, so they keep to P11.
bool follows_files(const RecordingSettings &settings)
{
    const auto is_folder = [](const std::string &path) {
        std::error_code ignored;
        return std::filesystem::is_directory(path, ignored);
    };
    if (settings.pool_paths.empty() || settings.fatal_point || settings.watched)
        return false;
    return settings.on_disk || std::ranges::any_of(settings.pool_paths, is_folder);
}

Session open_session(const RecordingSettings &settings)
{
    Session session(
        settings.session_path,
        CL_MODE_RECORD | (settings.annotations ? CL_MODE_ANNOTATIONS : 0) |
            (settings.pool_paths.empty() ? CL_MODE_REGISTERED : 0) |
            (settings.on_disk ? CL_MODE_DISK : 0) | (follows_files(settings) ? CL_MODE_FILES : 0) |
            (settings.schedule_seed ? CL_MODE_SCHEDULED : 0) |
            (settings.fatal_point ? CL_MODE_DEATHS : 0) | (settings.watched ? CL_MODE_WATCH : 0));
    session.follow(settings.pool_paths);
    if (settings.pool_paths.empty())
        session->pools[0].bytes = UINT64_MAX;
    session->schedule_seed = settings.schedule_seed.value_or(0);
    session->fatal_point = settings.fatal_point.value_or(0);
    for (const auto &[start, end] : settings.watched.value_or(OffsetRanges())) {
        if (session->watched_count == CL_WATCHED_MAX)
            throw std::length_error("too many ranges are watched");
        session->watched[session->watched_count++] = {start, end};
    }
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

TraceBuilderSettings builder_settings(const RecordingSettings &settings, const Session &session)
{
    std::vector<PoolInfo> pools;
    for (const cl_pool &pool : std::span(session->pools, settings.pool_paths.size()))
        pools.push_back({pool.exists != 0, pool.bytes});
    return {settings.pool_paths, pools,
            settings.trace_path, settings.trace_label,
            settings.image_path, follows_files(settings)};
}

} // namespace

Recording::Recording(const RecordingSettings &settings, Heartbeat heartbeat)
    : has_pools_(!settings.pool_paths.empty()), session_(open_session(settings)),
      files_(follows_files(settings)
                 ? std::make_unique<FileRecording>(session_, settings.pool_paths,
                                                   settings.image_path, heartbeat)
                 : nullptr),
      builder_(builder_settings(settings, session_), std::move(heartbeat)),
      collector_(
          session_, stacks_, [this](const Event &event, ThreadInfo thread) { add(event, thread); },
          files_.get())
{
    if (files_)
        files_->read_initial_data(
            [&](uint64_t offset, Bytes page) { builder_.add_initial_data(offset, page); });
}

void Recording::verify() const
{
    if (files_)
        files_->verify();
    else
        builder_.verify();
}

void Recording::finish(std::string_view info)
{
    builder_.finish(info, files_ ? files_->table() : std::nullopt);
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
    if (has_pools_ && !files_ && event.kind == CL_STORE)
        tally_.stored_pools |= pool_bit(pool_of(event.offset));
    builder_.add(event, thread);
    for (Listener *listener : listeners_)
        listener->take(event, thread);
}

void Recording::follow_output(int fd)
{
    struct stat status{};
    fstat(fd, &status);
    session_->output_device = status.st_dev;
    session_->output_inode = status.st_ino;
}

void Recording::follow_client_output(const std::string &path)
{
    path.copy(session_->client_output, CL_PATH_BYTES - 1);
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

std::vector<bool> Recording::op_functions_entered() const
{
    const std::span entered(session_->op_function_entered, session_->op_function_count);
    return {entered.begin(), entered.end()};
}

} // namespace crashline
