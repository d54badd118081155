/* Appends COUNT records of numbers and text to a ring of 256 MiB. They compress to about half. */
#include "job.h"

#define SIZE (256ul * MEGABYTE)
#define VOCABULARY 4096
#define WORDS_OF_TEXT 14

typedef struct Record {
    uint64_t number, key, text[WORDS_OF_TEXT];
} Record;

static uint64_t vocabulary[VOCABULARY];

static volatile Record *place_of(uint64_t number)
{
    return &AT(Record, ARENA + number * sizeof(Record) % SIZE);
}

static void prepare(void)
{
    uint64_t state = 1;

    for (unsigned i = 0; i < VOCABULARY; i++) {
        /* Seven of sixteen letters, and a space. */
        vocabulary[i] = (next_random(&state) & 0x0f0f0f0f0f0f0f) + 0x2061616161616161;
    }
    map_arena(SIZE);
}

static void work(void)
{
    uint64_t state = 2;

    for (uint64_t number = 0; number < COUNT; number++) {
        volatile Record *record = place_of(number);

        record->number = number;
        record->key = next_random(&state);
        for (unsigned i = 0; i < WORDS_OF_TEXT; i++) {
            record->text[i] = vocabulary[next_random(&state) % VOCABULARY];
        }
    }
}

static bool is_right(void)
{
    return place_of(COUNT - 1)->number == COUNT - 1;
}
