/* Operation marks for crashline. SPDX-License-Identifier: BSD-3-Clause
 *
 *     CRASHLINE_OP_BEGIN("insert");
 *     ... everything that must be atomic, and durable at the next line ...
 *     CRASHLINE_OP_END();
 *
 * Marks nest within a thread, and the outermost pair counts. For `crashline conform`, a mark may
 * carry up to three integers:
 *
 *     CRASHLINE_OP_BEGIN("insert", key, value);
 *     CRASHLINE_STEP("locked", bucket);    an event that has no store of its own
 *     CRASHLINE_OP_RETURN(status);         ends the operation, as CRASHLINE_OP_END does
 *
 * Outside crashline a mark is a few register instructions that change nothing; with
 * CRASHLINE_DISABLE defined it is no code at all, and its arguments are not evaluated.
 * There is nothing to link, and the header may be copied into any project.
 */
#ifndef CRASHLINE_H
#define CRASHLINE_H

#define CRASHLINE_REQUEST_OP_BEGIN 0x434c0000UL
#define CRASHLINE_REQUEST_OP_END 0x434c0001UL
#define CRASHLINE_REQUEST_STEP 0x434c0002UL
#define CRASHLINE_INTEGERS_MAX 3

#if defined(__x86_64__) && defined(__GNUC__) && !defined(CRASHLINE_DISABLE)

/* The rotations add up to 128 bits, so a real CPU ignores them; Valgrind hands the words at rax
 * to its tool. `count` says how many of the three integers were given. */
static __inline__ __attribute__((always_inline)) void crashline_mark(unsigned long code,
                                                                     const char *text, long count,
                                                                     long first, long second,
                                                                     long third)
{
    volatile long words[6];
    unsigned long answer = 0;
    words[0] = (long)code;
    words[1] = (long)text;
    words[2] = count;
    words[3] = first;
    words[4] = second;
    words[5] = third;
    __asm__ __volatile__("rolq $3, %%rdi; rolq $13, %%rdi; rolq $61, %%rdi; rolq $51, %%rdi;"
                         "xchgq %%rbx, %%rbx"
                         : "+d"(answer)
                         : "a"(words)
                         : "cc", "memory");
}

static __inline__ __attribute__((always_inline)) void crashline_request(unsigned long code,
                                                                        const char *text)
{
    crashline_mark(code, text, 0, 0, 0, 0);
}

/* Counts the integers, and pads them to three. Too many are an error that names the undefined
 * CRASHLINE_TOO_MANY. */
#define CRASHLINE_MARK(code, ...)                                                                  \
    CRASHLINE_PADDED(code,                                                                         \
                     CRASHLINE_EIGHTH(__VA_ARGS__, CRASHLINE_TOO_MANY, CRASHLINE_TOO_MANY,         \
                                      CRASHLINE_TOO_MANY, 3, 2, 1, 0, 0),                          \
                     __VA_ARGS__, 0, 0, 0, 0)
#define CRASHLINE_EIGHTH(a, b, c, d, e, f, g, eighth, ...) eighth
#define CRASHLINE_PADDED(code, count, name, first, second, third, ...)                             \
    crashline_mark(code, (name), count, (long)(first), (long)(second), (long)(third))

#else

#define CRASHLINE_MARK(...) ((void)0)

#endif

#define CRASHLINE_OP_BEGIN(...) CRASHLINE_MARK(CRASHLINE_REQUEST_OP_BEGIN, __VA_ARGS__)
#define CRASHLINE_OP_END() CRASHLINE_MARK(CRASHLINE_REQUEST_OP_END, "")
#define CRASHLINE_OP_RETURN(...) CRASHLINE_MARK(CRASHLINE_REQUEST_OP_END, "", __VA_ARGS__)
#define CRASHLINE_STEP(...) CRASHLINE_MARK(CRASHLINE_REQUEST_STEP, __VA_ARGS__)

#endif
