/*
 * Linked into the sanitized engine. GLib allocates more than a blob needs, and uses it again for
 * the next, so a read past a blob's end would show only if it went far.
 */
#include <malloc.h>
#include <sanitizer/asan_interface.h>
#include <stdbool.h>

typedef struct {
    char *data;
    unsigned len;
} GByteArray;

bool __real_bw_unpack(const void *frame, size_t size, size_t limit, GByteArray *out);
GByteArray *__real_g_byte_array_set_size(GByteArray *array, unsigned size);

bool __wrap_bw_unpack(const void *frame, size_t size, size_t limit, GByteArray *out)
{
    bool sound;

    ASAN_UNPOISON_MEMORY_REGION(out->data, malloc_usable_size(out->data));
    sound = __real_bw_unpack(frame, size, limit, out);
    ASAN_POISON_MEMORY_REGION(out->data + out->len, malloc_usable_size(out->data) - out->len);
    return sound;
}

GByteArray *__wrap_g_byte_array_set_size(GByteArray *array, unsigned size)
{
    __real_g_byte_array_set_size(array, size);
    ASAN_UNPOISON_MEMORY_REGION(array->data, size);
    return array;
}

/* A failed request jumps out from any depth, and leaves a little behind. */
const char *__asan_default_options(void)
{
    return "detect_leaks=0";
}
