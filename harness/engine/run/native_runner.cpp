// Runs the oracle directly on the CPU. That gives its status and output, and nothing more.
#include "command_runner.hpp"

namespace crashline
{

namespace
{

class NativeRunner final : public CommandRunner
{
public:
    using CommandRunner::CommandRunner;

    [[nodiscard]] Abilities abilities() const override { return {}; }
    std::optional<Run> run(const RunRequest &request) override { return request_run(request); }
};

} // namespace

std::unique_ptr<Runner> make_native_runner(const RunnerConfig &config, ImageFolder &folder,
                                           const SharedState &shared)
{
    return std::make_unique<NativeRunner>(config, folder, shared);
}

} // namespace crashline
