#include "engine/qemu.h"

#include "engine/record/file/connection.h"
#include "engine/record/file/flight_recorder.h"
#include "engine/record/file/known_contents.h"

#define RECENT (1 << 15)
/* With a million contents, one new one in a hundred is looked up in vain. More only cost time. */
#define FILTER_WORDS (1 << 18)

static struct Recent {
    BwHash hash;
    BwContent content;
} recent[RECENT];

/* A Bloom filter of every hash so far, with all of one hash's bits in one word. */
static uint64_t filter[FILTER_WORDS];

static struct Recent *recent_for(const BwHash *hash)
{
    return &recent[ldl_le_p(hash->bytes) & (RECENT - 1)];
}

static uint64_t *word_for(const BwHash *hash)
{
    return &filter[ldl_le_p(hash->bytes + 4) & (FILTER_WORDS - 1)];
}

static uint64_t bits_for(const BwHash *hash)
{
    return BIT_ULL(hash->bytes[8] % 64) | BIT_ULL(hash->bytes[9] % 64) |
           BIT_ULL(hash->bytes[10] % 64);
}

static bool find_in_file(const BwHash *hash, BwContent *content)
{
    sqlite3_stmt *row =
        bw_sql_begin("SELECT id, coalesce(base, id) FROM page_contents WHERE hash = ?");
    int result;

    bw_sql_put_blob(hash, sizeof(*hash));
    if ((result = sqlite3_step(row)) == SQLITE_ROW) {
        *content = (BwContent){sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1)};
        bw_known_contents_add(hash, *content);
    }
    bw_writer_check(result);
    sqlite3_reset(row);
    return result == SQLITE_ROW;
}

bool bw_known_contents_find(const BwHash *hash, BwContent *content)
{
    const struct Recent *found = recent_for(hash);

    if (bits_for(hash) & ~*word_for(hash)) {
        return false;
    }
    if (!found->content.id || memcmp(&found->hash, hash, sizeof(*hash))) {
        return find_in_file(hash, content);
    }
    *content = found->content;
    return !bw_flight_recorder_has_dropped(content->id);
}

void bw_known_contents_add(const BwHash *hash, BwContent content)
{
    *recent_for(hash) = (struct Recent){*hash, content};
    *word_for(hash) |= bits_for(hash);
}
