#include "command_runner.hpp"

#include <algorithm>
#include <sys/wait.h>

#include "image_folder.hpp"

namespace crashline
{

namespace
{

constexpr double START_SECONDS = 30;
constexpr size_t QUOTED_ERROR_MAX_BYTES = 1000;

} // namespace

// An oracle with a large heap spends most of a run in page faults. The user's own tunables stand.
std::vector<std::string> CommandRunner::environment() const
{
    const std::string prefix = "GLIBC_TUNABLES=";
    std::vector<std::string> settings = config_.environment;
    const auto is_tunables = [&](const std::string &each) { return each.starts_with(prefix); };
    if (shared_.uses_huge_pages && std::ranges::none_of(settings, is_tunables))
        settings.push_back(prefix + huge_page_tunables());
    return settings;
}

void CommandRunner::start(double timeout_seconds)
{
    const std::vector<std::string> settings = environment();
    for (;; command_number_++) {
        folder_.begin_start_up();
        auto server = std::make_unique<Server>(
            config_.commands.at(command_number_),
            Server::Settings{settings, shared_.stdin_path, shared_.cancel});
        Output output;
        const auto reply = server->await(timeout_seconds + START_SECONDS, output);
        const bool ready = reply && reply->kind == CL_READY;
        const bool is_last = command_number_ + 1 == config_.commands.size();
        // What start-up read or printed would be missing from every run.
        if (ready && (is_last || (output.out.empty() && !folder_.was_used()))) {
            server_ = std::move(server);
            folder_.end_start_up();
            return;
        }
        if (is_last)
            throw Error("the checker cannot be started: " +
                        output.err.substr(0, QUOTED_ERROR_MAX_BYTES) + " Run `crashline doctor`.");
        server.reset();
        folder_.reset();
    }
}

std::optional<Run> CommandRunner::request_run(const RunRequest &request,
                                              const std::function<void()> &meanwhile)
{
    Run run;
    server_->request({request.operations_done, request.clock_shift_seconds});
    const double deadline = seconds_now() + request.timeout_seconds;
    std::optional<cl_reply> reply;
    do {
        reply = server_->await(deadline - seconds_now(), run.output, meanwhile);
        run.stage = reply ? reply->stage : run.stage;
    } while (reply && reply->kind == CL_STAGE_BEGINS);
    if (!reply) {
        stop();
        run.status = HUNG;
        return run;
    }
    if (reply->kind == 0)
        throw Error("the process that runs the checker was killed or failed. " +
                    run.output.err.substr(0, QUOTED_ERROR_MAX_BYTES) +
                    "A checker must not signal its parent; if memory ran out, use fewer --jobs.");
    if (reply->kind == CL_RETRY)
        return std::nullopt;
    run.status = reply->status == HUNG ? HUNG : reply->status & ~WCOREFLAG;
    run.page_faults = reply->page_faults;
    run.cpu_milliseconds = reply->cpu_milliseconds;
    run.without_fork = reply->kind == CL_FINISHED_IN_LOOP;
    return run;
}

} // namespace crashline
