// One core's worth of oracle: an image of its own, and the servers that run the oracle on it.
#pragma once

#include "server.hpp"
#include "timeline.hpp"
#include "tracker.hpp"
#include "watcher.hpp"

namespace crashline
{

struct Seat {
    std::string folder; // holds the images and nothing else; for a DAX device, its node
    std::vector<std::string> image_paths;
    std::string session_path;
    // Removed before each run. The last part of each may be a pattern, if it has a `*`.
    std::vector<std::string> volatile_paths;
    // In output, each path on the left is shown as the text on its right.
    std::vector<std::pair<std::string, std::string>> shown_paths;
    // Ways to start a server, fastest first. The last must suit any oracle.
    std::vector<Command> native, tracked;
    std::vector<std::string> environment;
};

// What all workers share. The search changes none of it while they run.
struct Bench {
    const Timeline &timeline;
    const WatchedBytes &watched;
    StackTable &recovery_stacks;
    std::string stdin_path;
    std::vector<uint64_t> largest_pool_bytes;
    bool records_recovery, on_disk;
    int cancel;
};

// Beside wait statuses.
constexpr int HUNG = -1;
constexpr int TWO_ANSWERS = -2;

struct Run {
    int status = 0;
    Server::Output output;
    bool opened_image = false;
    double seconds = 0;

    // From a tracked run only.
    std::vector<Read> reads;
    bool opens_seen = false; // only processes under the tool opened the image
    bool followed = false;   // if not, it may have read anything
    bool began_by_reading_everything = false;
    std::string refusal;
    std::shared_ptr<const EventList> recovery;
};

class Worker
{
public:
    Worker(Seat seat, const Bench &bench);

    // Builds the image, runs the oracle on it, and undoes whatever that changed.
    Run run(const Crash &crash, int64_t operations_done, bool tracked, double seconds);

    [[nodiscard]] Cursor &cursor() { return *cursor_; }
    // After the Timeline's image has been resized or loaded anew.
    void restore();

    struct Totals {
        uint64_t runs = 0, runs_without_fork = 0;
        double seconds = 0;
        PoolSet opened = 0;
    };
    [[nodiscard]] const Totals &totals() const { return totals_; }
    [[nodiscard]] size_t native_choice() const { return native_.choice; }

private:
    struct Backend {
        std::unique_ptr<Server> server;
        size_t choice = 0;
    };

    void make_image();
    [[nodiscard]] std::string place_of(size_t pool) const;
    [[nodiscard]] bool images_are_in_place() const;
    void show_only(PoolSet pools);
    void start(Backend &backend, const std::vector<Command> &commands, double seconds);
    std::optional<Run> attempt(const Crash &crash, int64_t operations_done, bool tracked,
                               double seconds);
    std::optional<cl_reply> await_recording(Server &server, double seconds, Run &run);
    void clean_up(const Activity &activity, const std::vector<Patch> &undo);
    void ignore_own_writes();

    Seat seat_;
    const Bench &bench_;
    Watcher watcher_;
    std::unique_ptr<Cursor> cursor_;
    PoolSet shown_ = 0; // the files of other pools wait outside the folder
    uint64_t writes_seen_ = 0;
    std::unique_ptr<Tracker> tracker_;
    Backend native_, tracked_;
    Totals totals_;
};

} // namespace crashline
