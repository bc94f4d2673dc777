/* A counter that is kept as a value and a flag, with a lock, and a server for it.
 *
 *   service POOL MODE [ADDRESS]
 *
 * A MODE that ends in "-buggy" leaves out a step that the one with "-fixed" takes.
 */
#include <netinet/in.h>
#include <stdbool.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "testing.h"

enum { COUNT = 0, LOCK = LINE, HAS_DIVISOR = 2 * LINE, DIVISOR = 3 * LINE, ADDITIONS = 3 };

static word *pool;
static const char *mode;

static bool is(const char *start)
{
    return strncmp(mode, start, strlen(start)) == 0;
}

static bool is_fixed(void)
{
    return strstr(mode, "-fixed") != NULL;
}

static void add_under_lock(void)
{
    while (pool[LOCK])
        pause();
    pool[LOCK] = 1; /* taken */
    pool[COUNT]++;
    persist(&pool[COUNT]);
    pool[LOCK] = 0;
}

static void add_and_acknowledge(int fd, bool persists_first)
{
    pool[COUNT]++; /* added */
    if (persists_first)
        persist(&pool[COUNT]);
    MUST(write(fd, "ok\n", 3) == 3);
    persist(&pool[COUNT]);
}

static void set_divisor(bool persists_first)
{
    pool[DIVISOR] = 7; /* divisor */
    if (persists_first)
        persist(&pool[DIVISOR]);
    pool[HAS_DIVISOR] = 1;
    clwb(&pool[DIVISOR]);
    persist(&pool[HAS_DIVISOR]);
}

static uint64_t acknowledged(void)
{
    struct stat status;
    const char *output = getenv("CRASHLINE_OUTPUT");
    MUST(output && stat(output, &status) == 0);
    return status.st_size / strlen("ok\n");
}

/* Binds or connects a new socket. A server does not ask for SO_REUSEADDR. */
static int socket_at(const char *address, __typeof__(bind) *attach)
{
    struct sockaddr_un local = {.sun_family = AF_UNIX};
    strcpy(local.sun_path, address);
    struct sockaddr_in port = {AF_INET, htons(strtol(address, NULL, 10)), {htonl(INADDR_LOOPBACK)}};
    int fd = socket(port.sin_port ? AF_INET : AF_UNIX, SOCK_STREAM, 0);
    MUST(fd >= 0);
    MUST(port.sin_port ? attach(fd, &port, sizeof port) == 0
                       : attach(fd, &local, sizeof local) == 0);
    return fd;
}

static void answer(int client)
{
    for (char request; read(client, &request, 1) == 1;) {
        uint64_t count = pool[COUNT];
        if (request == '+')
            add_and_acknowledge(client, !is("serve-buggy"));
        if (request == '/')
            set_divisor(is_fixed());
        if (request == '?' && is("serve-dividing") && pool[HAS_DIVISOR])
            count = count * 7 / pool[DIVISOR];
        if (request != '+')
            MUST(write(client, &count, sizeof count) == sizeof count);
    }
}

static int serve(const char *address)
{
    bool is_damaged = pool[HAS_DIVISOR] && !pool[DIVISOR];
    if (is_damaged && is("serve-exiting"))
        return 0;
    if (is_damaged && is("serve-hanging"))
        pause();
    MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}) == 0);
    puts("what a server prints is not observed");
    fflush(stdout);
    int listener = socket_at(address, bind);
    MUST(listen(listener, 8) == 0);
    for (;;) {
        int client = accept(listener, NULL, NULL);
        answer(client);
        close(client);
    }
}

static uint64_t ask(int server, char request)
{
    uint64_t reply = 0;
    MUST(write(server, &request, 1) == 1 && read(server, &reply, sizeof reply) > 0);
    return reply;
}

static int be_client(const char *address)
{
    int server = socket_at(address, connect);
    if (is("client-check"))
        return ask(server, '?') < acknowledged();
    if (is("client-dump"))
        return printf("%lu\n", ask(server, '?')) < 0;
    if (is("client-divisor"))
        ask(server, '/');
    for (int i = 0; i < ADDITIONS; i++) {
        ask(server, '+');
        /* The server is well past its fence by the time that this is printed. */
        usleep(20000);
        MUST(write(STDOUT_FILENO, "ok\n", 3) == 3);
    }
    return 0;
}

int main(int argc, char **argv)
{
    mode = argv[2];
    if (is("client"))
        return argc != 4 || be_client(argv[3]);
    pool = map_pool(argv[1]);
    if (is("serve"))
        return serve(argv[3]);
    if (is("recover-fixed"))
        pool[LOCK] = 0;
    if (is("recover"))
        return printf("%lu\n", pool[COUNT]) < 0;
    if (is("is-free"))
        return pool[LOCK] != 0;
    if (is("divide"))
        return pool[HAS_DIVISOR] && 7 / pool[DIVISOR] != 1;
    if (is("check-acknowledged"))
        return pool[COUNT] < acknowledged();
    if (is("check-if-behind"))
        return pool[COUNT] < ADDITIONS && pool[COUNT] < acknowledged();
    if (is("set-divisor"))
        set_divisor(is_fixed());
    for (int i = 0; i < ADDITIONS; i++) {
        if (is("acknowledge"))
            add_and_acknowledge(STDOUT_FILENO, is_fixed());
        else
            add_under_lock();
        if (is("chatter"))
            puts("ok");
    }
    return 0;
}
