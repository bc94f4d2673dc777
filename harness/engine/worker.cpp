#include "worker.hpp"

#include <filesystem>
#include <sys/stat.h>

namespace crashline
{

namespace
{

namespace fs = std::filesystem;

constexpr double START_SECONDS = 30;

// Each worker has another image, and no answer may depend on which one gave it.
void hide_path(std::string &text, const std::string &path)
{
    if (text.find(path) == std::string::npos)
        return;
    std::string result;
    size_t done = 0;
    for (size_t at = 0; (at = text.find(path, done)) != std::string::npos; done = at + path.size())
        result.append(text, done, at - done).append("{pool}");
    text = result.append(text, done);
}

bool is_same_file(const File &file, const std::string &path)
{
    struct stat ours{};
    struct stat named{};
    return fstat(file.fd(), &ours) == 0 && lstat(path.c_str(), &named) == 0 &&
           ours.st_ino == named.st_ino;
}

} // namespace

Worker::Worker(Seat seat, const Bench &bench) : seat_(std::move(seat)), bench_(bench)
{
    make_image();
    restore();
}

void Worker::make_image()
{
    // The servers' mounts would still show the old file.
    native_.server.reset();
    tracked_.server.reset();
    cursor_.reset();
    if (!fs::is_character_file(fs::symlink_status(seat_.image_path))) {
        fs::remove_all(seat_.folder);
        fs::create_directory(seat_.folder);
    }
    cursor_ = std::make_unique<Cursor>(Image(seat_.image_path, "a crash image"));
    fchmod(cursor_->image.file().fd(), S_IRUSR | S_IWUSR);
    watcher_.watch(seat_.folder, seat_.image_path);
}

void Worker::restore()
{
    cursor_->image.become(bench_.timeline.own().image);
    cursor_->position = bench_.timeline.own().position;
    watcher_.activity();
    writes_seen_ = cursor_->image.system_writes();
}

void Worker::ignore_own_writes()
{
    if (writes_seen_ != cursor_->image.system_writes())
        watcher_.activity();
    writes_seen_ = cursor_->image.system_writes();
}

void Worker::clean_up(const Activity &activity, const std::vector<Patch> &undo)
{
    if (activity.rearranged && !is_same_file(cursor_->image.file(), seat_.image_path)) {
        make_image();
    } else if (activity.rearranged) {
        fchmod(cursor_->image.file().fd(), S_IRUSR | S_IWUSR);
        for (const fs::directory_entry &entry : fs::directory_iterator(seat_.folder))
            if (entry.path() != seat_.image_path && !cursor_->image.file().is_device())
                fs::remove_all(entry.path());
    }
    if (activity.rearranged || activity.may_have_written)
        restore();
    else
        Timeline::revert(*cursor_, undo);
}

void Worker::start(Backend &backend, const std::vector<Command> &commands, double seconds)
{
    for (;; backend.choice++) {
        ignore_own_writes();
        auto server = std::make_unique<Server>(
            commands.at(backend.choice),
            Server::Settings{seat_.environment, bench_.stdin_path, bench_.cancel});
        Server::Output output;
        const auto reply = server->await(seconds + START_SECONDS, output);
        const bool ready = reply && reply->kind == CL_READY;
        const bool is_last = backend.choice + 1 == commands.size();
        // What start-up read or printed would be missing from every run.
        if (ready && (is_last || (output.out.empty() && watcher_.activity().opens == 0))) {
            backend.server = std::move(server);
            return;
        }
        if (is_last)
            throw Error("the checker cannot be started: " + output.err.substr(0, 1000) +
                        " Run `crashline doctor`.");
        server.reset();
        clean_up({.rearranged = true}, {});
    }
}

std::optional<cl_reply> Worker::await_recording(Server &server, double seconds, Run &run)
{
    const Session &session = tracker_->session();
    auto events = std::make_shared<EventList>();
    Collector collector(session, bench_.recovery_stacks,
                        [&](const Event &event, ThreadInfo) { events->add(event); });
    const auto reply = server.await(seconds, run.output, [&] {
        collector.drain();
        collector.recover_from_death();
    });
    session->recording = 0;
    run.recovery = std::move(events);
    return reply;
}

std::optional<Run> Worker::attempt(const Crash &crash, int64_t operations_done, bool tracked,
                                   double seconds)
{
    if (tracked && !tracker_)
        tracker_ = std::make_unique<Tracker>(seat_.session_path, bench_.records_recovery,
                                             bench_.largest_pool_bytes);
    Backend &backend = tracked ? tracked_ : native_;
    if (!backend.server)
        start(backend, tracked ? seat_.tracked : seat_.native, seconds);
    const std::vector<Patch> undo = bench_.timeline.build(*cursor_, crash);
    ignore_own_writes();
    const bool records = tracked && bench_.records_recovery;
    if (tracked) {
        tracker_->catch_up(bench_.watched);
        tracker_->session().follow(seat_.image_path);
        tracker_->session().restart(records);
    }

    Run run;
    const double began = seconds_now();
    backend.server->request(operations_done);
    const auto reply = records ? await_recording(*backend.server, seconds, run)
                               : backend.server->await(seconds, run.output);
    run.seconds = seconds_now() - began;
    totals_.runs++;
    totals_.seconds += run.seconds;
    if (reply && reply->kind == 0)
        throw Error("the process that runs the checker was killed or failed. " +
                    run.output.err.substr(0, 1000) +
                    "A checker must not signal its parent; if memory ran out, use fewer --jobs.");
    if (!reply)
        backend.server.reset();
    run.status = reply ? reply->status & ~0x80 : HUNG; // without the "core dumped" bit
    totals_.runs_without_fork += reply && reply->kind == CL_FINISHED_IN_LOOP;

    const Activity activity = watcher_.activity();
    run.opened_image = activity.opens > 0;
    if (tracked) {
        const cl_tracking &tracking = tracker_->session().tracking();
        run.opens_seen = tracking.opens == activity.opens;
        run.followed = run.opens_seen && !tracking.unfollowed;
        run.began_by_reading_everything = tracker_->began_by_reading(bench_.watched);
        run.refusal = tracker_->session().refusal();
        run.reads = tracker_->take_reads();
    }
    clean_up(activity, undo);
    if (reply && reply->kind == CL_RETRY)
        return std::nullopt;
    hide_path(run.output.out, seat_.image_path);
    hide_path(run.output.err, seat_.image_path);
    return run;
}

Run Worker::run(const Crash &crash, int64_t operations_done, bool tracked, double seconds)
{
    for (;;)
        if (auto run = attempt(crash, operations_done, tracked, seconds))
            return std::move(*run);
}

} // namespace crashline
