/* The workload of `crashline vm pull-plug`: it goes round its plan until the machine is gone. */
#include <stdint.h>
#include <unistd.h>

#include "driver.h"

enum { LEDGER_BYTES = 1 << 20 };

/* A DAX device that the host reads. Noting a call costs so little that the end comes within one. */
struct ledger {
    uint32_t acknowledged;
    int32_t results[LEDGER_BYTES / sizeof(int32_t) - 1];
};

int run_until_unplugged(const char *pool, const char *plan, const char *device)
{
    const struct call *calls = read_plan(plan);
    struct ledger *ledger = (struct ledger *)map_pool(device, sizeof *ledger);
    struct user user;
    user_mount(&user, pool);
    const struct call *call = calls;
    for (uint32_t done = 0; done < sizeof ledger->results / sizeof *ledger->results; done++) {
        ledger->results[done] = (int32_t)perform(&user, call);
        __atomic_store_n(&ledger->acknowledged, done + 1, __ATOMIC_SEQ_CST);
        call = call[1].verb ? call + 1 : calls;
    }
    for (;;)
        pause();
}
