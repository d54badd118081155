/* Cases and assertions. Each case runs in a process of its own, which a failure ends. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>

struct test_case {
    const char *name;
    void (*run)(void);
    struct test_case *next;
};

void add_case(struct test_case *test);
void check_equal(uint64_t got, uint64_t wanted, const char *text, const char *file, int line);

/* clang-format off */
#define CASE(name)                                                                                 \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void add_##name(void)                                      \
    {                                                                                              \
        static struct test_case test = {#name, name, 0};                                           \
        add_case(&test);                                                                           \
    }                                                                                              \
    static void name(void)
/* clang-format on */

#define EQUAL(got, wanted) check_equal(got, wanted, #got, __FILE__, __LINE__)
#define CHECK(condition) check_equal(!!(condition), true, #condition, __FILE__, __LINE__)
#define FAILS(call, error)                                                                         \
    check_equal((long)(call) == -1 ? errno : 0, error, #call, __FILE__, __LINE__)
#define LENGTH(array) (sizeof(array) / sizeof *(array))
