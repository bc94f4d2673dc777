/* The workload of `crashline vm pull-plug`: it goes round its plan until the machine is gone. */
#include <stdint.h>
#include <unistd.h>

#include "driver.h"

enum { CALL_LOG_BYTES = 1 << 20 };

/* A DAX device that the host reads. Logging a call costs so little that the power nearly
 * always fails within a call. */
struct call_log {
    uint32_t acknowledged;
    int32_t results[CALL_LOG_BYTES / sizeof(int32_t) - 1];
};

int run_until_unplugged(const char *pool, const char *plan, const char *device)
{
    const struct call *calls = read_plan(plan);
    struct call_log *call_log = (struct call_log *)map_pool(device, sizeof *call_log);
    struct user user;
    user_mount(&user, pool);
    const struct call *call = calls;
    for (uint32_t done = 0; done < sizeof call_log->results / sizeof *call_log->results; done++) {
        call_log->results[done] = (int32_t)perform(&user, call);
        __atomic_store_n(&call_log->acknowledged, done + 1, __ATOMIC_SEQ_CST);
        call = call[1].verb ? call + 1 : calls;
    }
    for (;;)
        pause();
}
