/* The part of QEMU's interface for plugins that we use. No distribution ships its header. */
#ifndef CRASHLINE_QEMU_H
#define CRASHLINE_QEMU_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct qemu_block;
struct qemu_instruction;
struct qemu_address;

enum { QEMU_NO_REGISTERS = 0, QEMU_LOADS_AND_STORES = 3 };

typedef void qemu_on_execution(unsigned cpu, void *data);
/* It is called after the access. */
typedef void qemu_on_access(unsigned cpu, uint32_t access, uint64_t address, void *data);

void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, struct qemu_block *));
void qemu_plugin_register_vcpu_insn_exec_cb(struct qemu_instruction *, qemu_on_execution *,
                                            int registers, void *data);
void qemu_plugin_register_vcpu_mem_cb(struct qemu_instruction *, qemu_on_access *, int registers,
                                      int accesses, void *data);
/* Drops all translated code and all callbacks before the guest goes on, and then calls `done`. */
void qemu_plugin_reset(uint64_t id, void (*done)(uint64_t));

size_t qemu_plugin_tb_n_insns(const struct qemu_block *);
struct qemu_instruction *qemu_plugin_tb_get_insn(const struct qemu_block *, size_t);
size_t qemu_plugin_insn_size(const struct qemu_instruction *);
uint64_t qemu_plugin_insn_vaddr(const struct qemu_instruction *);
void *qemu_plugin_insn_haddr(const struct qemu_instruction *);
/* From version 3 of the interface it fills `bytes`. Before that it returns a pointer to them. */
const void *qemu_plugin_insn_data(const struct qemu_instruction *, void *bytes, size_t room);

unsigned qemu_plugin_mem_size_shift(uint32_t access);
bool qemu_plugin_mem_is_store(uint32_t access);
struct qemu_address *qemu_plugin_get_hwaddr(uint32_t access, uint64_t address);
bool qemu_plugin_hwaddr_is_io(const struct qemu_address *);
uint64_t qemu_plugin_hwaddr_phys_addr(const struct qemu_address *);

/* These two are not in the interface, but Debian's QEMU 7.2 exports them. */
__attribute__((weak)) void qemu_plugin_disable_mem_helpers(void *cpu);
__attribute__((weak)) void *qemu_get_cpu(int index);

#endif
