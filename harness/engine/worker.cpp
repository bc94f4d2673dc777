#include "worker.hpp"

#include <algorithm>
#include <filesystem>
#include <fnmatch.h>
#include <sys/stat.h>

namespace crashline
{

namespace
{

namespace fs = std::filesystem;

constexpr double START_SECONDS = 30;

// Each worker has another image, and no answer may depend on which one gave it.
void hide_path(std::string &text, const std::string &path, const std::string &shown)
{
    if (text.find(path) == std::string::npos)
        return;
    std::string result;
    size_t done = 0;
    for (size_t at = 0; (at = text.find(path, done)) != std::string::npos; done = at + path.size())
        result.append(text, done, at - done).append(shown);
    text = result.append(text, done);
}

bool is_same_file(const File &file, const std::string &path)
{
    struct stat ours{};
    struct stat named{};
    return fstat(file.fd(), &ours) == 0 && lstat(path.c_str(), &named) == 0 &&
           ours.st_ino == named.st_ino;
}

// Returns whether there was anything to remove.
bool wipe(const std::vector<std::string> &patterns)
{
    uintmax_t removed = 0;
    for (const fs::path pattern : patterns) {
        if (pattern.filename().native().find('*') == std::string::npos) {
            removed += fs::remove_all(pattern);
        } else if (fs::is_directory(pattern.parent_path())) {
            for (const fs::directory_entry &entry : fs::directory_iterator(pattern.parent_path()))
                if (fnmatch(pattern.filename().c_str(), entry.path().filename().c_str(),
                            FNM_NOESCAPE) == 0)
                    removed += fs::remove_all(entry.path());
        }
    }
    return removed > 0;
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
    if (!fs::is_character_file(fs::symlink_status(seat_.image_paths[0]))) {
        fs::remove_all(seat_.folder);
        fs::create_directory(seat_.folder);
    }
    cursor_ = std::make_unique<Cursor>(Image(seat_.image_paths, "a crash image"));
    shown_ = ~0ULL;
    for (const PoolImage &pool : cursor_->image.pools())
        fchmod(pool.file().fd(), S_IRUSR | S_IWUSR);
    watcher_.watch(seat_.folder, seat_.image_paths);
}

std::string Worker::place_of(size_t pool) const
{
    return shown_ & pool_bit(pool) ? seat_.image_paths[pool]
                                   : seat_.folder + "-absent-" + std::to_string(pool);
}

bool Worker::images_are_in_place() const
{
    for (size_t pool = 0; pool < seat_.image_paths.size(); pool++)
        if (!is_same_file(cursor_->image.pools()[pool].file(), place_of(pool)))
            return false;
    return true;
}

void Worker::show_only(PoolSet pools)
{
    for (size_t pool = 0; pool < seat_.image_paths.size(); pool++) {
        if ((shown_ ^ pools) & pool_bit(pool)) {
            const std::string before = place_of(pool);
            shown_ ^= pool_bit(pool);
            fs::rename(before, place_of(pool));
        }
    }
}

void Worker::restore()
{
    cursor_->image.copy_from(bench_.timeline.own().image);
    if (cursor_->image.existing() != 0) // otherwise no run is made
        show_only(cursor_->image.existing());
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
    if (activity.rearranged && !images_are_in_place()) {
        make_image();
    } else if (activity.rearranged) {
        for (const PoolImage &pool : cursor_->image.pools())
            fchmod(pool.file().fd(), S_IRUSR | S_IWUSR);
        const std::vector<std::string> &images = seat_.image_paths;
        for (const fs::directory_entry &entry : fs::directory_iterator(seat_.folder)) {
            const size_t pool = std::ranges::find(images, entry.path().native()) - images.begin();
            const bool is_image = pool < images.size() && (shown_ & pool_bit(pool));
            if (!is_image && !cursor_->image.pools()[0].file().is_device())
                fs::remove_all(entry.path());
        }
    }
    if (activity.rearranged || activity.may_have_written)
        restore();
    else
        Timeline::revert(*cursor_, undo);
}

void Worker::start(Backend &backend, const std::vector<Command> &commands, double seconds)
{
    for (;; backend.choice++) {
        // The server's mounts need every image.
        show_only(~0ULL);
        watcher_.activity();
        writes_seen_ = cursor_->image.system_writes();
        wipe(seat_.volatile_paths);
        auto server = std::make_unique<Server>(
            commands.at(backend.choice),
            Server::Settings{seat_.environment, bench_.stdin_path, bench_.cancel});
        Server::Output output;
        const auto reply = server->await(seconds + START_SECONDS, output);
        const bool ready = reply && reply->kind == CL_READY;
        const bool is_last = backend.choice + 1 == commands.size();
        // What start-up read or printed would be missing from every run.
        if (ready && (is_last || (output.out.empty() && watcher_.activity().opens == 0 &&
                                  !wipe(seat_.volatile_paths)))) {
            backend.server = std::move(server);
            show_only(cursor_->image.existing());
            watcher_.activity();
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
        tracker_ = std::make_unique<Tracker>(seat_.session_path,
                                             (bench_.records_recovery ? CL_MODE_RECORD : 0) |
                                                 (bench_.on_disk ? CL_MODE_DISK : 0),
                                             bench_.largest_pool_bytes);
    Backend &backend = tracked ? tracked_ : native_;
    if (!backend.server)
        start(backend, tracked ? seat_.tracked : seat_.native, seconds);
    const std::vector<Patch> undo = bench_.timeline.build(*cursor_, crash);
    ignore_own_writes();
    wipe(seat_.volatile_paths);
    const bool records = tracked && bench_.records_recovery;
    if (tracked) {
        tracker_->catch_up(bench_.watched);
        tracker_->session().follow(seat_.image_paths);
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
    totals_.opened |= activity.opened;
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
    for (const auto &[path, shown] : seat_.shown_paths) {
        hide_path(run.output.out, path, shown);
        hide_path(run.output.err, path, shown);
    }
    return run;
}

Run Worker::run(const Crash &crash, int64_t operations_done, bool tracked, double seconds)
{
    for (;;)
        if (auto run = attempt(crash, operations_done, tracked, seconds))
            return std::move(*run);
}

} // namespace crashline
