// The base of runners whose commands speak harness/runner/protocol.h.
#pragma once

#include "server.hpp"

namespace crashline
{

class CommandRunner : public Runner
{
public:
    CommandRunner(RunnerConfig config, ImageFolder &folder, const SharedState &shared)
        : config_(std::move(config)), folder_(folder), shared_(shared)
    {
    }

    // Takes the first of the commands that suits the oracle.
    void start(double timeout_seconds) override;
    [[nodiscard]] bool is_ready() const override { return server_ != nullptr; }
    void stop() override { server_.reset(); }
    [[nodiscard]] size_t command_number() const override { return command_number_; }

protected:
    // The value of GLIBC_TUNABLES that puts the oracle's heap in huge pages.
    [[nodiscard]] virtual std::string huge_page_tunables() const
    {
        return "glibc.malloc.hugetlb=1";
    }

    // `meanwhile`, if given, is called every millisecond.
    std::optional<Run> request_run(const RunRequest &request,
                                   const std::function<void()> &meanwhile = {});

    [[nodiscard]] const RunnerConfig &config() const { return config_; }
    [[nodiscard]] ImageFolder &folder() const { return folder_; }
    [[nodiscard]] const SharedState &shared() const { return shared_; }

private:
    [[nodiscard]] std::vector<std::string> environment() const;

    RunnerConfig config_;
    ImageFolder &folder_;
    const SharedState &shared_;
    std::unique_ptr<Server> server_;
    size_t command_number_ = 0;
};

} // namespace crashline
