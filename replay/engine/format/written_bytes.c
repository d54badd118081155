#include <emmintrin.h>
#include <zlib.h>

#include "engine/format/written_bytes.h"

/* A search unpacks a blob to look at one page, so blobs are small. None overflows SQLite's page. */
#define MOST_PAGES 256
#define MOST_RUNS (BW_PAGE_SIZE / 2)
#define LARGEST_BLOB (sizeof(Head) + MOST_PAGES * 10 + MOST_RUNS * 5)
#define GZIP (16 + MAX_WBITS)
#define WORDS (BW_PAGE_SIZE / 64)

typedef struct Run {
    uint16_t first, size;
    uint8_t slice;
} Run;

typedef struct Page {
    uint64_t key;
    BwRuns runs;
} Page;

struct BwWrites {
    GArray *runs, *pages;
};

typedef struct Head {
    BwWritesScope scope;
    uint32_t page_count, run_count;
} Head;

/* A blob's content, with each column at its largest. */
typedef struct Columns {
    Head head;
    uint64_t key_gaps[MOST_PAGES];
    uint16_t counts[MOST_PAGES], gaps[MOST_RUNS], sizes[MOST_RUNS];
    uint8_t slices[MOST_RUNS];
} Columns;

BwWrites *bw_writes_new(void)
{
    BwWrites *writes = g_new(BwWrites, 1);

    writes->runs = g_array_new(false, false, sizeof(Run));
    writes->pages = g_array_new(false, false, sizeof(Page));
    return writes;
}

void bw_writes_free(BwWrites *writes)
{
    g_array_unref(writes->runs);
    g_array_unref(writes->pages);
    g_free(writes);
}

static __m128i load(const uint8_t *bytes)
{
    return _mm_loadu_si128((const __m128i *)bytes);
}

static uint8_t highest(const uint8_t *marks, unsigned size)
{
    uint8_t lanes[16], most = 0;

    if (size > sizeof(lanes)) {
        __m128i best = load(marks + size - 16);

        for (unsigned at = 0; at + 16 < size; at += 16) {
            best = _mm_max_epu8(best, load(marks + at));
        }
        _mm_storeu_si128((__m128i *)lanes, best);
        marks = lanes;
        size = sizeof(lanes);
    }
    while (size--) {
        most = MAX(most, marks[size]);
    }
    return most;
}

/* A bit for each of 64 marks that differs from its counterpart. */
static uint64_t differences(const uint8_t *marks, const uint8_t *others)
{
    uint64_t same = 0;

    for (unsigned at = 0; at < 64; at += 16) {
        same |= (uint64_t)_mm_movemask_epi8(_mm_cmpeq_epi8(load(marks + at), load(others + at)))
                << at;
    }
    return ~same;
}

/* Returns their number. There is room for one at each byte. */
static unsigned find_runs(const uint8_t *marks, bool splits, Run *found)
{
    static const uint8_t blank[64];
    uint64_t carry = 0;
    unsigned first = 0, count = 0;

    for (unsigned word = 0; word <= WORDS; word++) {
        const uint8_t *these = marks + 64 * word;
        uint64_t marked = word < WORDS ? differences(these, blank) : 0;
        uint64_t follows_mark = marked << 1 | carry, edges = marked ^ follows_mark;

        if (splits && marked) {
            edges |= word ? differences(these, these - 1) : differences(these + 1, these) << 1;
        }
        for (; edges; edges &= edges - 1) {
            unsigned at = 64 * word + __builtin_ctzll(edges);

            if (follows_mark & edges & -edges) {
                found[count++] = (Run){first, at - first,
                                       splits ? marks[first] : highest(marks + first, at - first)};
            }
            first = at;
        }
        carry = marked >> 63;
    }
    return count;
}

BwRuns bw_writes_scan(BwWrites *writes, const uint8_t *marks)
{
    Run found[BW_PAGE_SIZE];
    BwRuns runs = {writes->runs->len, find_runs(marks, true, found)};

    if (runs.count > MOST_RUNS) {
        runs.count = find_runs(marks, false, found);
    }
    g_array_append_vals(writes->runs, found, runs.count);
    return runs;
}

void bw_writes_add(BwWrites *writes, uint64_t key, BwRuns runs)
{
    Page page = {key, runs};

    if (runs.count) {
        g_array_append_val(writes->pages, page);
    }
}

/* Moves the columns between their places in `columns` and in a blob. Returns the blob's size. */
static size_t move_columns(Columns *columns, uint8_t *blob, bool to_blob)
{
    size_t pages = columns->head.page_count, runs = columns->head.run_count, at = 0;
    const struct {
        void *place;
        size_t size;
    } parts[] = {{&columns->head, sizeof(Head)}, {columns->key_gaps, 8 * pages},
                 {columns->counts, 2 * pages},   {columns->gaps, 2 * runs},
                 {columns->sizes, 2 * runs},     {columns->slices, runs}};

    for (size_t i = 0; i < G_N_ELEMENTS(parts); at += parts[i++].size) {
        memcpy(to_blob ? blob + at : parts[i].place, to_blob ? parts[i].place : blob + at,
               parts[i].size);
    }
    return at;
}

static bool unpack(const void *blob, size_t size, Columns *columns)
{
    uint8_t bytes[LARGEST_BLOB] = {0};
    z_stream stream = {
        .next_in = (Bytef *)blob, .avail_in = size, .next_out = bytes, .avail_out = sizeof(bytes)};
    bool sound = inflateInit2(&stream, GZIP) == Z_OK && inflate(&stream, Z_FINISH) == Z_STREAM_END;

    inflateEnd(&stream);
    memcpy(&columns->head, bytes, sizeof(Head));
    return sound && columns->head.page_count <= MOST_PAGES &&
           columns->head.run_count <= MOST_RUNS &&
           move_columns(columns, bytes, false) == stream.total_out;
}

bool bw_writes_decode(BwWrites *writes, const BwWritesScope *scope, int earlier_slices,
                      const void *blob, size_t size)
{
    Columns columns;
    Run found[MOST_RUNS];
    unsigned run = 0;
    uint64_t key;

    if (!unpack(blob, size, &columns)) {
        return false;
    }
    key = columns.head.scope.first_key;
    for (unsigned i = 0; i < columns.head.page_count; i++) {
        BwRuns runs = {writes->runs->len, columns.counts[i]};

        if (run + runs.count > columns.head.run_count) {
            return false;
        }
        for (unsigned n = 0, end = 0; n < runs.count; n++, run++) {
            found[n] = (Run){end + columns.gaps[run], columns.sizes[run],
                             earlier_slices < 0 ? 0 : earlier_slices + columns.slices[run]};
            if ((end += columns.gaps[run] + columns.sizes[run]) > BW_PAGE_SIZE) {
                return false;
            }
        }
        key += columns.key_gaps[i];
        if (key >= scope->first_key && key < scope->end_key) {
            g_array_append_vals(writes->runs, found, runs.count);
            bw_writes_add(writes, key, runs);
        }
    }
    return true;
}

static const Run *run_at(const BwWrites *writes, uint32_t number)
{
    return &g_array_index(writes->runs, Run, number);
}

void bw_raise_marks(uint8_t *marks, unsigned size, uint8_t least)
{
    for (; size >= 16; size -= 16, marks += 16) {
        _mm_storeu_si128((__m128i *)marks, _mm_max_epu8(load(marks), _mm_set1_epi8(least)));
    }
    while (size--) {
        marks[size] = MAX(marks[size], least);
    }
}

/* The runs of some pages together. A slice of 0, which says nothing of the time, stays so. */
static BwRuns united(BwWrites *writes, const Page *pages, size_t count)
{
    uint8_t marks[BW_PAGE_SIZE] = {0};
    bool has_slices = run_at(writes, pages->runs.first)->slice;
    BwRuns runs;

    for (; count--; pages++) {
        const Run *run = run_at(writes, pages->runs.first), *end = run + pages->runs.count;

        for (; run < end; run++) {
            bw_raise_marks(marks + run->first, run->size, run->slice ?: 1);
        }
    }
    runs = bw_writes_scan(writes, marks);
    for (unsigned i = 0; i < runs.count && !has_slices; i++) {
        g_array_index(writes->runs, Run, runs.first + i).slice = 0;
    }
    return runs;
}

static void append_blob(Columns *columns, uint64_t end_key, GByteArray *out)
{
    static z_stream stream;
    uint8_t bytes[LARGEST_BLOB], packed[LARGEST_BLOB + 128];
    uint64_t numbers[2] = {columns->head.scope.first_key};

    columns->head.scope.end_key = end_key;
    if (stream.state) {
        deflateReset(&stream);
    } else {
        deflateInit2(&stream, 2, Z_DEFLATED, GZIP, 7, Z_DEFAULT_STRATEGY);
    }
    stream.next_in = bytes;
    stream.avail_in = move_columns(columns, bytes, true);
    stream.next_out = packed;
    stream.avail_out = sizeof(packed);
    if (deflate(&stream, Z_FINISH) != Z_STREAM_END) {
        g_error("zlib cannot compress");
    }
    numbers[1] = stream.total_out;
    g_byte_array_append(out, (uint8_t *)numbers, sizeof(numbers));
    g_byte_array_append(out, packed, stream.total_out);
    columns->head.scope.first_key = end_key;
    columns->head.page_count = columns->head.run_count = 0;
}

static int by_key(const void *one, const void *other)
{
    uint64_t a = ((const Page *)one)->key, b = ((const Page *)other)->key;

    return (a > b) - (a < b);
}

void bw_writes_encode(BwWrites *writes, const BwWritesScope *scope, GByteArray *out)
{
    const Page *page = (const Page *)writes->pages->data;
    Columns columns = {.head = {.scope = *scope}};
    Head *head = &columns.head;
    uint64_t last_key = scope->first_key;

    g_array_sort(writes->pages, by_key);
    for (size_t left = writes->pages->len, same; left; left -= same, page += same) {
        bool differ = false;
        BwRuns runs;

        for (same = 1; same < left && page[same].key == page->key; same++) {
            differ |= page[same].runs.first != page->runs.first;
        }
        runs = differ ? united(writes, page, same) : page->runs;
        if (head->page_count == MOST_PAGES || head->run_count + runs.count > MOST_RUNS) {
            append_blob(&columns, last_key = page->key, out);
        }
        columns.key_gaps[head->page_count] = page->key - last_key;
        columns.counts[head->page_count++] = runs.count;
        last_key = page->key;
        for (unsigned i = 0, end = 0; i < runs.count; i++, head->run_count++) {
            const Run *run = run_at(writes, runs.first + i);

            columns.gaps[head->run_count] = run->first - end;
            columns.sizes[head->run_count] = run->size;
            columns.slices[head->run_count] = run->slice;
            end = run->first + run->size;
        }
    }
    append_blob(&columns, scope->end_key, out);
}
