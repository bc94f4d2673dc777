#include "server.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

namespace crashline
{

namespace
{

constexpr size_t OUTPUT_MAX_BYTES = 16 << 20;
constexpr size_t ERROR_MAX_BYTES = 1 << 16;

// Returns the child's end.
Descriptor make_channel(Descriptor &ours, bool is_pipe)
{
    std::array<int, 2> ends{};
    if ((is_pipe ? pipe2(ends.data(), O_CLOEXEC)
                 : socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data())) != 0)
        fail_with_errno("start the checker");
    ours = Descriptor(ends[0]);
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    // Out of the way of the numbers that the child's descriptors are moved to.
    const Descriptor low(ends[1]);
    return Descriptor(fcntl(low.get(), F_DUPFD_CLOEXEC, CL_LIFELINE_FD + 1));
}

std::vector<char *> pointers_to(const std::vector<std::string> &texts)
{
    std::vector<char *> pointers;
    pointers.reserve(texts.size() + 1);
    for (const std::string &text : texts)
        pointers.push_back(const_cast<char *>(text.c_str()));
    pointers.push_back(nullptr);
    return pointers;
}

// Reads what a pipe holds, but not for ever. Returns false if `text` had no room for it.
bool drain(pollfd &pipe, std::string &text, size_t limit)
{
    bool fits = true;
    for (int rounds = 0; pipe.revents && rounds < 32; rounds++) {
        std::array<char, 1 << 16> buffer; // NOLINT(cppcoreguidelines-pro-type-member-init)
        const ssize_t got = read(pipe.fd, buffer.data(), buffer.size());
        if (got == 0)
            pipe.fd = -1;
        if (got <= 0)
            break;
        fits = fits && text.size() + got <= limit;
        text.append(buffer.data(), std::min<size_t>(got, limit - text.size()));
    }
    return fits;
}

} // namespace

Server::Server(const Command &command, const Settings &settings) : cancel_(settings.cancel)
{
    const std::array ends{make_channel(out_, true), make_channel(err_, true),
                          make_channel(control_, false), make_channel(lifeline_, false)};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, settings.stdin_path.c_str(), O_RDONLY,
                                     0);
    for (int fd = STDOUT_FILENO; fd <= CL_LIFELINE_FD; fd++)
        posix_spawn_file_actions_adddup2(&actions, ends.at(fd - STDOUT_FILENO).get(), fd);
    posix_spawn_file_actions_addclosefrom_np(&actions, CL_LIFELINE_FD + 1);

    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              POSIX_SPAWN_SETPGROUP);

    const int error =
        posix_spawn(&supervisor_, command[0].c_str(), &actions, &attributes,
                    pointers_to(command).data(), pointers_to(settings.environment).data());
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) {
        errno = error;
        fail_with_errno("start " + command[0]);
    }
}

Server::~Server()
{
    shutdown(lifeline_.get(), SHUT_RDWR);
    while (waitpid(supervisor_, nullptr, 0) < 0 && errno == EINTR)
        ;
}

void Server::request(const cl_request &request)
{
    // If the server has gone, `await` finds that out.
    send(control_.get(), &request, sizeof request, MSG_NOSIGNAL);
}

std::optional<cl_reply> Server::await(double seconds, Output &output,
                                      const std::function<void()> &meanwhile)
{
    // The pipes are looked at after the socket, so output written before a reply is seen with it.
    std::array<pollfd, 4> waits{{{control_.get(), POLLIN, 0},
                                 {out_.get(), POLLIN, 0},
                                 {err_.get(), POLLIN, 0},
                                 {cancel_, POLLIN, 0}}};
    const double deadline = seconds_now() + seconds;
    for (double left = seconds;; left = deadline - seconds_now()) {
        const double wait = std::clamp(std::ceil(left * 1000), 0.0, meanwhile ? 1.0 : 60000.0);
        if (poll(waits.data(), waits.size(), static_cast<int>(wait)) < 0)
            continue;
        if (waits[3].revents)
            throw Cancelled();
        if (!drain(waits[1], output.out, OUTPUT_MAX_BYTES))
            output.truncated = true;
        drain(waits[2], output.err, ERROR_MAX_BYTES);
        if (meanwhile)
            meanwhile();
        if (waits[0].revents) {
            cl_reply reply{};
            return read(control_.get(), &reply, sizeof reply) == sizeof reply ? reply : cl_reply{};
        }
        if (left <= 0)
            return std::nullopt;
    }
}

} // namespace crashline
