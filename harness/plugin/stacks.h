/* The kernel's call stacks, followed from its calls and returns. A call stores its return address
 * at the stack pointer, and a return loads from there, so no register or unwinding table is needed.
 * Tail calls leave no frame. */
#ifndef CRASHLINE_STACKS_H
#define CRASHLINE_STACKS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A call is by chance if timing decides whether it is made, as with an interrupt. */
void stacks_call(uint64_t stack_pointer, uint64_t pc, bool is_by_chance);
void stacks_return(uint64_t stack_pointer);

/* Each task has a stack of its own, and so do the handlers of interrupts. */
uint64_t stacks_current_stack(void);
bool stacks_within_call_by_chance(void);
/* It differs for each call of each function. */
uint64_t stacks_current_call(void);
/* Writes the addresses of the calls in progress, innermost first, and returns their count. */
size_t stacks_callers(uint64_t *callers, size_t room);

#endif
