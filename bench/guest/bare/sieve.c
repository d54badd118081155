/* A sieve over 100 MB. Of the 1,229 primes of a whole pass, it takes COUNT, evenly spread. */
#include "job.h"

#define SIZE 100000000
#define PRIMES 1229

static uint64_t chosen[COUNT];

static void prepare(void)
{
    static uint32_t primes[PRIMES];

    for (uint32_t number = 2, found = 0; found < PRIMES; number++) {
        uint32_t i = 0;

        while (i < found && number % primes[i]) {
            i++;
        }
        if (i == found) {
            primes[found++] = number;
        }
    }
    for (unsigned i = 0; i < COUNT; i++) {
        chosen[i] = primes[(2 * i + 1) * PRIMES / (2 * COUNT)];
    }
    map_arena(SIZE);
}

static void work(void)
{
    for (unsigned i = 0; i < COUNT; i++) {
        for (uint64_t number = chosen[i] * chosen[i]; number < SIZE; number += chosen[i]) {
            AT(uint8_t, ARENA + number) = 1;
        }
    }
}

static bool is_right(void)
{
    for (uint64_t number = 2; number < SIZE; number += 10007) {
        bool struck = false;

        for (unsigned i = 0; i < COUNT; i++) {
            struck |= number % chosen[i] == 0 && number >= chosen[i] * chosen[i];
        }
        if (AT(uint8_t, ARENA + number) != struck) {
            return false;
        }
    }
    return true;
}
