#include "runner.hpp"

namespace crashline
{

// The runner of kind NAME is made by make_NAME_runner, which NAME_runner.cpp defines.
#define REGISTER_RUNNER(name)                                                                      \
    if (config.kind == #name) {                                                                    \
        RunnerFactory make_##name##_runner;                                                        \
        return make_##name##_runner(config, folder, shared);                                       \
    }

std::unique_ptr<Runner> make_runner(const RunnerConfig &config, ImageFolder &folder,
                                    const SharedState &shared)
{
    REGISTER_RUNNER(native)
    REGISTER_RUNNER(valgrind)
    throw std::logic_error("there is no runner of the kind " + config.kind);
}

} // namespace crashline
