#include "command_runner.hpp"

#include <sys/wait.h>

#include "image_folder.hpp"

namespace crashline
{

namespace
{

constexpr double START_SECONDS = 30;
constexpr size_t QUOTED_ERROR_MAX_BYTES = 1000;

} // namespace

void CommandRunner::start(double timeout_seconds)
{
    for (;; command_number_++) {
        folder_.begin_start_up();
        auto server = std::make_unique<Server>(
            config_.commands.at(command_number_),
            Server::Settings{config_.environment, shared_.stdin_path, shared_.cancel});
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
    const auto reply = server_->await(request.timeout_seconds, run.output, meanwhile);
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
    run.status = reply->status & ~WCOREFLAG;
    run.without_fork = reply->kind == CL_FINISHED_IN_LOOP;
    return run;
}

} // namespace crashline
