#include "stacks.h"

#include <stdlib.h>

/* A kernel stack has 16 KiB, and is aligned to that. */
enum { STACK_SHIFT = 14, DEPTH_MAX = 256, BUCKET_BITS = 10 };

struct stack {
    uint64_t number;
    struct stack *next; /* in its bucket */
    size_t depth;
    struct frame {
        uint64_t stack_pointer, pc, call;
        bool is_by_chance; /* or within one that is */
    } frames[DEPTH_MAX];
};

static struct stack no_stack, *current = &no_stack;
static struct stack *buckets[1 << BUCKET_BITS];
static uint64_t calls;

static struct stack *find(uint64_t number)
{
    struct stack **link = &buckets[number * 0x9e3779b97f4a7c15ULL >> (64 - BUCKET_BITS)];
    while (*link && (*link)->number != number)
        link = &(*link)->next;
    if (!*link) {
        *link = calloc(1, sizeof **link);
        if (!*link)
            abort();
        (*link)->number = number;
    }
    return *link;
}

void stacks_return(uint64_t stack_pointer)
{
    if (current->number != stack_pointer >> STACK_SHIFT)
        current = find(stack_pointer >> STACK_SHIFT);
    while (current->depth > 0 && current->frames[current->depth - 1].stack_pointer <= stack_pointer)
        current->depth--;
}

void stacks_call(uint64_t stack_pointer, uint64_t pc, bool is_by_chance)
{
    stacks_return(stack_pointer);
    const struct frame frame = {stack_pointer, pc, ++calls,
                                is_by_chance || stacks_within_call_by_chance()};
    if (current->depth < DEPTH_MAX)
        current->frames[current->depth++] = frame;
}

uint64_t stacks_current_stack(void)
{
    return current->number;
}

bool stacks_within_call_by_chance(void)
{
    return current->depth > 0 && current->frames[current->depth - 1].is_by_chance;
}

uint64_t stacks_current_call(void)
{
    return current->depth > 0 ? current->frames[current->depth - 1].call : 0;
}

size_t stacks_callers(uint64_t *callers, size_t room)
{
    size_t count = 0;
    for (; count < room && count < current->depth; count++)
        callers[count] = current->frames[current->depth - 1 - count].pc;
    return count;
}
