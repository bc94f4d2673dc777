/* A plugin for QEMU's emulator, which records the stores, flushes and fences of a guest with one
 * processor. This file attaches the callbacks. Its arguments come in this order:
 *
 *   log=FILE  backing=FILE  offset=NUMBER     see events.h
 *   by-chance=START-END ...                   code whose calls are by chance; see stacks.h
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "decode.h"
#include "event_kinds.h"
#include "events.h"
#include "qemu.h"
#include "stacks.h"

#define EXPORTED __attribute__((visibility("default")))

enum { LOG, BACKING, OFFSET, BY_CHANCE, ARGUMENTS_MAX = 16 };
enum { REPETITION_ENDS_MAX = 4096, FLAGS_SHIFT = 56 };

static const uint64_t NOT_MEMORY = UINT64_MAX;
/* Where Linux maps all memory, and its own image. The NVDIMM lies above the first 4 GiB. */
static const uint64_t DIRECT_MAP = 0xffff888000000000, LOW_MEMORY_BYTES = 1ULL << 32;
static const uint64_t KERNEL_IMAGE = 0xffffffff80000000;

static uint64_t plugin_id;
static struct {
    uint64_t start, end;
} code_by_chance[ARGUMENTS_MAX];
/* The addresses that follow a `rep` that stores. */
static uint64_t repetition_ends[REPETITION_ENDS_MAX];
static size_t repetition_end_count;

EXPORTED int qemu_plugin_version;

/* QEMU refuses a version newer than its own or much older, and reads ours after loading us. */
__attribute__((constructor)) static void match_version(void)
{
    static const char *const new_in_version[] = {"qemu_plugin_get_registers",
                                                 "qemu_plugin_register_vcpu_insn_exec_cond_cb",
                                                 "qemu_plugin_mem_get_value"};
    qemu_plugin_version = 1;
    for (size_t i = 0; i < sizeof new_in_version / sizeof *new_in_version; i++)
        qemu_plugin_version += dlsym(RTLD_DEFAULT, new_in_version[i]) != NULL;
}

/* A callback's data is its instruction's address, with a byte of ours in place of the highest. */
static void *site(uint64_t pc, uint8_t ours)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (void *)((uint64_t)ours << FLAGS_SHIFT | (pc & ((1ULL << FLAGS_SHIFT) - 1)));
}

static uint64_t pc_of(const void *site)
{
    return (uint64_t)((int64_t)((uint64_t)site << 8) >> 8);
}

static uint8_t byte_of(const void *site)
{
    return (uint64_t)site >> FLAGS_SHIFT;
}

static uint64_t physical_address(uint32_t access, uint64_t address)
{
    if (address - DIRECT_MAP < LOW_MEMORY_BYTES || address >= KERNEL_IMAGE)
        return NOT_MEMORY;
    const struct qemu_address *found = qemu_plugin_get_hwaddr(access, address);
    return found && !qemu_plugin_hwaddr_is_io(found) ? qemu_plugin_hwaddr_phys_addr(found)
                                                     : NOT_MEMORY;
}

static void on_store(unsigned cpu, uint32_t access, uint64_t address, void *site)
{
    (void)cpu;
    if (!qemu_plugin_mem_is_store(access))
        return;
    size_t left = 1U << qemu_plugin_mem_size_shift(access);
    for (bool continues = false; left > 0; continues = true) {
        const size_t in_page = CL_PAGE_BYTES - address % CL_PAGE_BYTES;
        const size_t bytes = left < in_page ? left : in_page;
        const uint64_t physical = physical_address(access, address);
        if (physical != NOT_MEMORY)
            events_store(physical, bytes, byte_of(site), pc_of(site), continues);
        address += bytes;
        left -= bytes;
    }
}

static void on_flush(unsigned cpu, uint32_t access, uint64_t address, void *site)
{
    (void)cpu;
    const uint64_t physical = physical_address(access, address);
    if (physical != NOT_MEMORY)
        events_flush(physical, byte_of(site), pc_of(site));
}

static void on_call(unsigned cpu, uint32_t access, uint64_t address, void *site)
{
    (void)cpu;
    if (qemu_plugin_mem_is_store(access))
        stacks_call(address, pc_of(site), byte_of(site));
}

static void on_return(unsigned cpu, uint32_t access, uint64_t address, void *site)
{
    (void)cpu, (void)access, (void)site;
    stacks_return(address);
}

static void on_fence(unsigned cpu, void *site)
{
    (void)cpu;
    events_fence(byte_of(site), pc_of(site));
}

/* What happens too seldom to deserve a callback of its own. */
enum rare { MISSED_FLUSH, WROTE_BACK_ALL, MET_BOUNDARY, ENDED_REPETITION };

static void on_rare(unsigned cpu, void *site)
{
    (void)cpu;
    switch ((enum rare)byte_of(site)) {
    case MISSED_FLUSH:
        events_missed_flush(pc_of(site));
        break;
    case WROTE_BACK_ALL:
        events_write_back_all(pc_of(site));
        break;
    case MET_BOUNDARY:
        events_boundary();
        break;
    case ENDED_REPETITION:
        events_end_repetition();
        break;
    }
}

static void before(struct qemu_instruction *instruction, qemu_on_execution *callback, uint8_t ours)
{
    qemu_plugin_register_vcpu_insn_exec_cb(instruction, callback, QEMU_NO_REGISTERS,
                                           site(qemu_plugin_insn_vaddr(instruction), ours));
}

/* QEMU 7.2 does not tell loads from stores here, so each callback does. */
static void after_access(struct qemu_instruction *instruction, qemu_on_access *callback,
                         uint8_t ours)
{
    qemu_plugin_register_vcpu_mem_cb(instruction, callback, QEMU_NO_REGISTERS,
                                     QEMU_LOADS_AND_STORES,
                                     site(qemu_plugin_insn_vaddr(instruction), ours));
}

static bool is_by_chance(uint64_t pc)
{
    for (size_t i = 0; i < ARGUMENTS_MAX; i++)
        if (code_by_chance[i].start <= pc && pc < code_by_chance[i].end)
            return true;
    return false;
}

static bool is_repetition_end(uint64_t pc)
{
    for (size_t i = 0; i < repetition_end_count; i++)
        if (repetition_ends[i] == pc)
            return true;
    return false;
}

static void instrument_block(uint64_t id, struct qemu_block *block);

static void start_instrumenting(uint64_t id)
{
    /* QEMU 7.2 still points at the callbacks that a reset has freed. */
    if (qemu_plugin_version == 1 && qemu_plugin_disable_mem_helpers && qemu_get_cpu &&
        qemu_get_cpu(0))
        qemu_plugin_disable_mem_helpers(qemu_get_cpu(0));
    qemu_plugin_register_vcpu_tb_trans_cb(id, instrument_block);
}

/* Only the kernel's flushes allow it, and only within one page. */
static void rewrite_in_guest(struct qemu_instruction *instruction, uint8_t *bytes)
{
    const uint64_t pc = qemu_plugin_insn_vaddr(instruction);
    uint8_t *code = qemu_plugin_insn_haddr(instruction);
    const size_t changed = rewrite_flush(bytes);
    if (pc >> 63 && code && pc % CL_PAGE_BYTES + changed <= CL_PAGE_BYTES) {
        memcpy(code, bytes, changed);
        qemu_plugin_reset(plugin_id, start_instrumenting);
    }
    before(instruction, on_rare, MISSED_FLUSH);
}

static void instrument(struct qemu_instruction *instruction)
{
    const uint64_t pc = qemu_plugin_insn_vaddr(instruction);
    const size_t length = qemu_plugin_insn_size(instruction);
    uint8_t bytes[INSTRUCTION_ROOM] = {0};
    const void *data = qemu_plugin_insn_data(instruction, bytes, length);
    if (qemu_plugin_version < 3)
        memcpy(bytes, data, length);

    const struct decoded decoded = decode(bytes, length);
    const bool is_in_kernel = pc >> 63;
    if (decoded.effect == LOCKED_STORE && !is_by_chance(pc))
        before(instruction, on_fence, CL_LOCKED);
    if (decoded.effect == REPEATED_STORE && repetition_end_count < REPETITION_ENDS_MAX &&
        !is_repetition_end(pc + length))
        repetition_ends[repetition_end_count++] = pc + length;
    switch (decoded.effect) {
    case MAY_STORE:
    case REPEATED_STORE:
    case NON_TEMPORAL_STORE:
    case LOCKED_STORE:
        after_access(instruction, on_store, decoded.effect);
        break;
    case FLUSH:
        rewrite_in_guest(instruction, bytes);
        break;
    case REWRITTEN_FLUSH:
        after_access(instruction, on_flush, decoded.flags);
        break;
    case FENCE:
        before(instruction, on_fence, decoded.flags);
        break;
    case WRITE_BACK_ALL:
        before(instruction, on_rare, WROTE_BACK_ALL);
        break;
    case CALL:
        if (is_in_kernel)
            after_access(instruction, on_call, is_by_chance(pc));
        break;
    case RETURN:
        if (is_in_kernel)
            after_access(instruction, on_return, 0);
        break;
    case BOUNDARY:
        before(instruction, on_rare, MET_BOUNDARY);
        break;
    case NO_EFFECT:
        break;
    }
}

/* A `rep` ends a block, so what follows it starts one. */
static void instrument_block(uint64_t id, struct qemu_block *block)
{
    (void)id;
    struct qemu_instruction *first = qemu_plugin_tb_get_insn(block, 0);
    if (is_repetition_end(qemu_plugin_insn_vaddr(first)))
        before(first, on_rare, ENDED_REPETITION);
    for (size_t i = 0; i < qemu_plugin_tb_n_insns(block); i++)
        instrument(qemu_plugin_tb_get_insn(block, i));
}

EXPORTED int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
    (void)info;
    if (argc < BY_CHANCE || argc > ARGUMENTS_MAX)
        return 1;
    const char *values[ARGUMENTS_MAX];
    for (int i = 0; i < argc; i++)
        values[i] = strchr(argv[i], '=') + 1;
    if (!events_open(values[LOG], values[BACKING], strtoull(values[OFFSET], NULL, 0))) {
        perror("crashline's plugin cannot open its files");
        return 1;
    }
    for (int i = BY_CHANCE; i < argc; i++) {
        char *dash = NULL;
        code_by_chance[i].start = strtoull(values[i], &dash, 0);
        code_by_chance[i].end = strtoull(dash + 1, NULL, 0);
    }
    plugin_id = id;
    start_instrumenting(id);
    return 0;
}
