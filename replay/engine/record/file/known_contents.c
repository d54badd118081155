#include "engine/qemu.h"

#include "engine/process/cache.h"
#include "engine/record/file/connection.h"
#include "engine/record/file/flight_recorder.h"
#include "engine/record/file/known_contents.h"

#define RECENT (1 << 15)
#define HINTS_IN_A_SET 8
#define TAG_BITS 20

static struct Recent {
    BwHash hash;
    BwContent content;
} recent[RECENT];

/* A content's number, with enough of its hash that the file is seldom asked in vain. */
typedef struct Hint {
    uint64_t tag : TAG_BITS, id : 64 - TAG_BITS;
} Hint;

/* In each set, the hint that was used last comes first. */
static Hint (*sets)[HINTS_IN_A_SET];
static size_t set_count;

void bw_known_contents_init(void)
{
    set_count = BW_CACHE_FOR_CONTENTS / sizeof(*sets);
    sets = g_malloc0_n(set_count, sizeof(*sets));
}

static struct Recent *recent_for(const BwHash *hash)
{
    return &recent[bw_load32(hash->bytes) % RECENT];
}

static Hint *set_for(const BwHash *hash)
{
    return sets[bw_load32(hash->bytes + 4) % set_count];
}

static uint32_t tag_of(const BwHash *hash)
{
    return bw_load32(hash->bytes + 8) >> (32 - TAG_BITS);
}

/* The place of the hint with this hash's tag, or else of the oldest. */
static unsigned place_in(const Hint *set, const BwHash *hash)
{
    unsigned place = 0;

    while (place < HINTS_IN_A_SET - 1 && set[place].tag != tag_of(hash)) {
        place++;
    }
    return place;
}

static bool find_in_file(const BwHash *hash, BwContent *content)
{
    Hint hint = set_for(hash)[place_in(set_for(hash), hash)];

    if (hint.tag != tag_of(hash)) {
        return false;
    }
    bw_sql_begin("SELECT coalesce(base, id) FROM page_contents WHERE id = ? AND hash = ?");
    bw_sql_put_number(hint.id);
    bw_sql_put_blob(hash, sizeof(*hash));
    *content = (BwContent){hint.id, bw_sql_run()};
    if (content->base) {
        bw_known_contents_add(hash, *content);
    }
    return content->base;
}

bool bw_known_contents_find(const BwHash *hash, BwContent *content)
{
    const struct Recent *found = recent_for(hash);

    if (!found->content.id || memcmp(&found->hash, hash, sizeof(*hash))) {
        return find_in_file(hash, content);
    }
    *content = found->content;
    return !bw_flight_recorder_has_dropped(content->id);
}

void bw_known_contents_add(const BwHash *hash, BwContent content)
{
    Hint *set = set_for(hash);

    *recent_for(hash) = (struct Recent){*hash, content};
    memmove(set + 1, set, place_in(set, hash) * sizeof(*set));
    set[0] = (Hint){tag_of(hash), content.id};
}
