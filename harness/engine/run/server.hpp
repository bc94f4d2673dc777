// A process that runs the oracle on request. harness/runner/protocol.h is the other end.
#pragma once

#include <optional>

#include "protocol.h"
#include "runner.hpp"

namespace crashline
{

class Server
{
public:
    struct Settings {
        const std::vector<std::string> &environment;
        const std::string &stdin_path;
        int cancel;
    };

    Server(const Command &command, const Settings &settings);
    Server(const Server &) = delete;
    Server &operator=(const Server &) = delete;
    // Returns once every process that it started has ended.
    ~Server();

    void request(const cl_request &request);
    // The next reply, with kind 0 if the server has ended; nothing if time runs out first.
    // `meanwhile`, if given, is called every millisecond.
    std::optional<cl_reply> await(double seconds, Output &output,
                                  const std::function<void()> &meanwhile = {});

private:
    Descriptor control_, lifeline_, out_, err_;
    int cancel_;
    pid_t supervisor_ = 0;
};

} // namespace crashline
