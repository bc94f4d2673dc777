/* Each diagnostic once, their correct twins, and the requests' other uses. */
#include "requests.h"

static word in_dram;

static void unpersisted(word *pool)
{
    pool[0 * LINE] = 1; /* missing-flush */
    pool[1 * LINE] = 1; /* missing-fence */
    clwb(&pool[1 * LINE]);
}

static void transactions(word *pool)
{
    ASK(BEGIN_N, 7); /* open-transaction */
    ASK(ADD_N, 7, &pool[3 * LINE], 8);
    ASK(BEGIN_N, 8);
    ASK(ADD_N, 8, &pool[3 * LINE], 8); /* overlapping-transactions */
    pool[2 * LINE] = 1;                /* outside-transaction */
    persist(&pool[2 * LINE]);
    ASK(END_N, 8);
}

static void waste(word *pool)
{
    for (int i = 0; i < 3; i++) {
        pool[4 * LINE] = 1;
        pool[4 * LINE] = 2;    /* overwritten-store */
        clwb(&pool[4 * LINE]); /* the first flush */
        clwb(&pool[4 * LINE]); /* redundant-flush */
        clwb(&pool[5 * LINE]); /* needless-flush */
        sfence();
        sfence(); /* needless-fence */
    }
}

static int all(const char *path)
{
    word *pool = map_registered(path);
    waste(pool);
    ASK(IGNORE, pool, 128);
    transactions(pool);
    unpersisted(pool);
    return 0;
}

static int wasteful(const char *path)
{
    waste(map_registered(path));
    return 0;
}

static void *store_in_transaction(void *place)
{
    MUST(ASK(ADD_N, 9, place, 8) == 2 && ASK(JOIN_N, 9) == 0 && ASK(ADD_N, 9, place, 8) == 0);
    *(word *)place = 1;
    persist(place);
    MUST(ASK(LEAVE_N, 9) == 0 && ASK(LEAVE_N, 9) == 2);
    ((word *)place)[1] = 1;
    persist(place);
    return NULL;
}

static int correct(const char *path)
{
    word *pool = map_registered(path);
    MUST(ASK(END) == 1 && ASK(ADD, pool, 8) == 1 && ASK(JOIN_N, 5) == 1);
    MUST(ASK(REGISTER_FILE, -1, pool, 8, 0) == 1);
    ASK(BEGIN);
    ASK(BEGIN);
    MUST(ASK(ADD, &pool[0], 4) == 0 && ASK(ADD, (word *)((char *)pool + 4), 4) == 0);
    MUST(ASK(END) == 0);
    pool[0] = 1;
    persist(pool);
    MUST(ASK(TAKE_OUT, pool, 8) == 0);
    ASK(BEGIN_N, 9);
    ASK(ADD_N, 9, pool, 8);
    in_thread(store_in_transaction, &pool[LINE]);
    MUST(ASK(END_N, 9) == 0 && ASK(END) == 0 && ASK(END) == 1);

    ASK(REMOVE, &pool[2 * LINE], 64);
    MUST(ASK(IS_REGISTERED, pool, 64) == 1 && ASK(IS_REGISTERED, &pool[2 * LINE], 64) == 0 &&
         ASK(IS_REGISTERED, &pool[2 * LINE], 128) == 2);
    pool[2 * LINE] = 1;
    return 0;
}

static int taken_out(const char *path)
{
    word *pool = map_registered(path);
    ASK(BEGIN);
    ASK(ADD, pool, 16);
    ASK(TAKE_OUT, (char *)pool + 12, 1);
    pool[0] = 1;
    pool[1] = 1; /* partly taken out */
    persist(pool);
    ASK(END);
    return 0;
}

static int past_volatile(const char *path)
{
    word *pool = map_registered(path);
    ASK(REMOVE, pool, 8);
    __asm__ volatile("pcmpeqd %%xmm0, %%xmm0; movdqu %%xmm0, (%0)" /* half volatile */
                     :
                     : "r"(pool)
                     : "memory", "xmm0");
    ASK(REGISTER, pool, 8);
    pool[0] = 1; /* registered again */
    return 0;
}

static int own_lock_after_printf(const char *path)
{
    word *pool = map_registered(path);
    pool[0] = 1;
    clwb(pool);
    printf("%d\n", getpid());
    fflush(stdout);
    __atomic_fetch_add(&in_dram, 1, __ATOMIC_SEQ_CST);
    return 0;
}

static int spin_lock(const char *path)
{
    word *pool = map_registered(path);
    pthread_spinlock_t lock;
    pthread_spin_init(&lock, 0);
    pool[0] = 1;
    clwb(pool);
    return pthread_spin_lock(&lock);
}

static int removes_pool(const char *path)
{
    map_registered(path)[0] = 1; /* before the removal */
    return unlink(path);
}

/* No file and no flush instruction: only what pmemcheck is told. */
static int claims(const char *unused)
{
    word *memory = aligned_alloc(64, 128);
    memory[LINE] = 1;
    ASK(REGISTER, memory, 24);
    ASK(PRINT_MAPPINGS);
    memory[0] = 1;
    memory[2] = 1; /* beside the claim */
    memory[3] = 1;
    ASK(DO_FLUSH, memory, 8);
    ASK(WRITE_STATS);
    ASK(DO_FENCE);
    ASK(REMOVE, memory, 24);
    free((void *)memory);
    return unused[0] == '!' ? 3 : 0;
}

static int two_files(const char *path)
{
    word *first = map_registered(path);
    word *second = map_registered("second.pool");
    first[0] = 1;
    second[0] = 2; /* in the second file */
    persist(first);
    return 0;
}

static int aborts(const char *path)
{
    map_registered(path)[0] = 1;
    abort();
}

/* Inconsistent inside the region SETUP alone; see `check`. */
static int regions(const char *path)
{
    word *pool = map_registered(path);
    ASK(EMIT, "SETUP.BEGIN");
    ASK(EMIT, "INNER.BEGIN");
    pool[0] = 1;
    pool[LINE] = 1;
    clwb(&pool[0]);
    persist(&pool[LINE]);
    ASK(EMIT, "INNER.END");
    ASK(EMIT, "SETUP.END");
    ASK(EMIT, "WORK.BEGIN");
    pool[0] = 2;
    persist(&pool[0]);
    pool[LINE] = 2;
    persist(&pool[LINE]);
    ASK(EMIT, "WORK.END");
    return 0;
}

int check_pool(const char *path)
{
    word *pool = map_pool(path);
    const char *markers = getenv("PMREORDER_MARKERS");
    log_line(markers ? markers : "unset");
    int broken = pool[LINE] > pool[0];
    munmap((void *)pool, PAGE);
    return broken;
}

MAIN(CASE(all), CASE(wasteful), CASE(correct), CASE(taken_out), CASE(past_volatile),
     CASE(own_lock_after_printf), CASE(spin_lock), CASE(removes_pool), CASE(claims),
     CASE(two_files), CASE(aborts), CASE(regions), CASE(check_pool))
