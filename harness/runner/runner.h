/* What the runner program and the preloaded library share. */
#ifndef CRASHLINE_RUNNER_H
#define CRASHLINE_RUNNER_H

#include <stdbool.h>

#include "protocol.h"

#define EXPORT __attribute__((visibility("default")))
#define OPERATIONS_DONE_VARIABLE "CRASHLINE_OPS_DONE"
#define CLOCK_SHIFT_VARIABLE "CRASHLINE_CLOCK_SHIFT"
/* Is set for a server that stages.c has started, to the text for CL_REQUEST_BEFORE_FORK. */
#define STAGE_VARIABLE "CRASHLINE_STAGE"

enum { EXIT_CANNOT_START = 127 };

typedef int (*check_function)(const char *path);

/* ---- accesses.c ---- */

/* A server looks for this file to tell the access log that a run has ended. */
#define END_OF_RUN_PATH "/proc/crashline-end-of-run"
/* A thread looks for this file to say that the next folder it opens is listed for `import`. */
#define IMPORT_PATH "/proc/crashline-import"

/* A paused call costs as much as a quick run, so two things spare most runs any pause. An open
 * with this flag, which the kernel ignores, is not logged. And the variable names a file that
 * holds an access_status, which says whether the end of this run need be told. */
enum { OPENS_IMAGE_FLAG = 1 << 28 };
#define ACCESS_STATUS_VARIABLE "CRASHLINE_ACCESS_STATUS"

struct access_status {
    bool run_has_accesses;
    /* Counts the calls that a signal interrupted while they were paused, and that may so have
     * failed with EINTR. It is up to date once the end of a run has been told. */
    uint64_t interrupted_calls;
};

/* Forks, and returns only in the child. The parent logs the files that the child and all its
 * descendants use. */
void log_accesses(const char *log_path);

/* ---- children.c ---- */

/* Kills and reaps every process beneath this one, which must be a subreaper. */
void end_descendants(void);

/* For a child that is about to exec. It exits if the file cannot be opened. */
void reopen(int fd, const char *path, int flags);

/* ---- client.c ---- */

int run_client(char **arguments);

/* ---- last_words.c ---- */

void name_process_at_death(void);

/* ---- ready.c ---- */

/* `address` is a port on loopback, or the path of a socket. */
bool accepts_connections(const char *address);

/* In milliseconds. */
int pause_after_attempt(unsigned attempt);

/* ---- serve.c ---- */

/* A shell brings its own getenv and putenv, which do not work before its main. */
char **environment_entry(const char *name);

void remove_from_environment(const char *name);

/* The first is for a reply that ends no run. */
void write_reply(struct cl_reply reply);
void send_reply(struct cl_reply reply);

/* Sends the reply, or has the run repeated. `interrupted_before` is from before the run. */
uint64_t interrupted_calls(void);
void finish_run(struct cl_reply reply, uint64_t interrupted_before);

/* Waits for a request and prepares the environment and standard input for it. */
struct cl_request accept_request(void);

/* Tells the engine whether runs can be forked from this process, and exits if not. */
void announce(bool suitable);

/* Returns only in a new child, once for each request. */
void fork_for_each_request(void);

/* ---- stages.c ---- */

int serve_stages(char **arguments);

/* ---- startup.c ---- */

/* Whether a fork of this process is as good as a fresh start. */
bool startup_is_forkable(void);

/* ---- loop.c ---- */

/* Serves requests by calling `check` without a fork, for as long as that proves safe. */
void serve_in_loop(check_function check, const char *path);

/* ---- supervise.c ---- */

int supervise(char **arguments);

static inline int exit_status_of(int result)
{
    return result == 0 || (result & 0xff) ? result & 0xff : 1; /* 256 must not become 0 */
}

#endif
