/* Operation marks for crashline. SPDX-License-Identifier: BSD-3-Clause
 *
 *     CRASHLINE_OP_BEGIN("insert");
 *     ... everything that must be atomic, and durable at the next line ...
 *     CRASHLINE_OP_END();
 *
 * Marks nest within a thread, and the outermost pair counts. Outside crashline a mark is a few
 * register instructions that change nothing; with CRASHLINE_DISABLE defined it is no code at all.
 * There is nothing to link, and the header may be copied into any project.
 */
#ifndef CRASHLINE_H
#define CRASHLINE_H

#define CRASHLINE_REQUEST_OP_BEGIN 0x434c0000UL
#define CRASHLINE_REQUEST_OP_END 0x434c0001UL

#if defined(__x86_64__) && defined(__GNUC__) && !defined(CRASHLINE_DISABLE)

/* The rotations add up to 128 bits, so a real CPU ignores them; Valgrind hands the words at rax
 * to its tool. */
static __inline__ __attribute__((always_inline)) void crashline_request(unsigned long code,
                                                                        const char *text)
{
    volatile unsigned long words[6] = {0, 0, 0, 0, 0, 0};
    unsigned long answer = 0;
    words[0] = code;
    words[1] = (unsigned long)text;
    __asm__ __volatile__("rolq $3, %%rdi; rolq $13, %%rdi; rolq $61, %%rdi; rolq $51, %%rdi;"
                         "xchgq %%rbx, %%rbx"
                         : "+d"(answer)
                         : "a"(words)
                         : "cc", "memory");
}

#define CRASHLINE_OP_BEGIN(name) crashline_request(CRASHLINE_REQUEST_OP_BEGIN, (name))
#define CRASHLINE_OP_END() crashline_request(CRASHLINE_REQUEST_OP_END, "")

#else

#define CRASHLINE_OP_BEGIN(name) ((void)0)
#define CRASHLINE_OP_END() ((void)0)

#endif
#endif
