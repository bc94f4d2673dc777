/* Whether the user's server is ready: a connection to its port or socket succeeds. */
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "runner.h"

static bool can_connect(int family, const void *address, socklen_t bytes)
{
    int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    struct sockaddr_storage own = {0};
    socklen_t own_bytes = sizeof own;
    /* With no listener, TCP may pick the port itself as the source and connect to itself. */
    bool is_connected = connect(fd, address, bytes) == 0 &&
                        getsockname(fd, (struct sockaddr *)&own, &own_bytes) == 0 &&
                        memcmp(&own, address, bytes) != 0;
    close(fd);
    return is_connected;
}

bool accepts_connections(const char *address)
{
    if (address[strspn(address, "0123456789")]) {
        struct sockaddr_un local = {.sun_family = AF_UNIX};
        snprintf(local.sun_path, sizeof local.sun_path, "%s", address);
        return can_connect(AF_UNIX, &local, sizeof local);
    }
    const in_port_t port = htons(strtol(address, NULL, 10));
    const struct sockaddr_in four = {
        .sin_family = AF_INET, .sin_port = port, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const struct sockaddr_in6 six = {
        .sin6_family = AF_INET6, .sin6_port = port, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    return can_connect(AF_INET, &four, sizeof four) || can_connect(AF_INET6, &six, sizeof six);
}

int pause_after_attempt(unsigned attempt)
{
    enum { ATTEMPTS_PER_MILLISECOND_MORE = 32 };
    return 1 + (int)(attempt / ATTEMPTS_PER_MILLISECOND_MORE);
}
