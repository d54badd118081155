#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/passes/stale/stacks.h"
#include "engine/passes/stale/threads.h"
#include "engine/passes/stale/verdicts.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/reader.h"
#include "engine/play/player.h"

#define CASE(number) (&g_array_index(cases, Case, number))
#define NO_BINDING SIZE_MAX

typedef struct Case {
    BwCase given;
    /* NULL until its store has been replayed, and for DMA. */
    BwThread *thread;
    uint64_t freed;
} Case;

/* A use in flight, whose writer was parked at this stack pointer. */
typedef struct Doubt {
    uint64_t use_number, time, case_number, stack;
} Doubt;

typedef struct Chain {
    /* The suspect's next binding, and the verdicts that it has had since the limit was reached. */
    size_t next;
    unsigned listed;
} Chain;

/* Of the whole search. */
static GArray *cases, *doubts;
static size_t adopted_count;
static uint64_t use_count, room[2];
/* For each frame of descriptors, an array of the numbers of its cases. */
static GHashTable *descriptors;
/* When each thread last ran INVLPG on each translation that is in doubt. */
static GHashTable *invalidations;

/* Of this request. */
static const BwFreeingCode *freeing_code;
static size_t code_count;
static const BwBinding *bindings;
static Chain *chains;
/* For each suspect, its binding now, or its first one. */
static GHashTable *bound;
static GArray *uses;
static bool some_run_unseen, has_freed;

static void adopt_writers(uint64_t before)
{
    for (; adopted_count < cases->len && CASE(adopted_count)->given.time < before;
         adopted_count++) {
        Case *one = CASE(adopted_count);

        one->thread = one->given.writer == BW_BY_DMA ? NULL : bw_thread_adopt(one->given.time);
    }
}

static BwVerdict verdict_on(const Case *one)
{
    /* No flush follows a device's write. */
    if (!one->thread || one->thread->finished != BW_NEVER) {
        return BW_LATE;
    }
    if (one->thread == bw_running_thread()) {
        return BW_OWN;
    }
    return one->freed == BW_NEVER ? BW_IN_FLIGHT : BW_FREED;
}

static size_t binding_of(const BwSuspect *suspect)
{
    gpointer index;

    return g_hash_table_lookup_extended(bound, suspect, NULL, &index) ? GPOINTER_TO_SIZE(index)
                                                                      : NO_BINDING;
}

static bool wants(const BwSuspect *suspect)
{
    size_t at = binding_of(suspect);

    if (at == NO_BINDING || chains[at].next != NO_BINDING) {
        return at != NO_BINDING;
    }
    if (bindings[at].case_number == BW_NEVER) {
        return false;
    }
    if (chains[at].listed >> verdict_on(CASE(bindings[at].case_number)) & 1) {
        some_run_unseen = true;
        return false;
    }
    return true;
}

/* An instruction that starts again repeats its accesses, and one that reads and writes has one. */
static bool merge(const BwJudgedUse *new)
{
    for (size_t i = uses->len; i--;) {
        BwJudgedUse *earlier = &g_array_index(uses, BwJudgedUse, i);

        if (earlier->use.time != new->use.time) {
            break;
        }
        if (earlier->use.vaddr == new->use.vaddr &&
            (earlier->use.type == MMU_INST_FETCH) == (new->use.type == MMU_INST_FETCH)) {
            if (new->use.type == MMU_DATA_STORE) {
                *earlier = *new;
            }
            return true;
        }
    }
    return false;
}

static GBytes *invalidation_key(const BwThread *thread, uint64_t page)
{
    uint64_t key[] = {(uintptr_t)thread, page};

    return g_bytes_new(key, sizeof(key));
}

static void add_doubt(uint64_t time, uint64_t case_number)
{
    const Case *one = CASE(case_number);
    Doubt doubt = {use_count, time, case_number, one->thread->parked_stack};
    GBytes *key = invalidation_key(one->thread, one->given.page);
    BW_DEFER(g_bytes_unref, key);

    g_array_append_val(doubts, doubt);
    if (!g_hash_table_contains(invalidations, key)) {
        g_hash_table_insert(invalidations, g_bytes_ref(key), NULL);
    }
}

static void used(const BwSuspect *suspect, const BwStaleUse *use)
{
    size_t at = binding_of(suspect);
    BwJudgedUse judged = {.use = *use};
    uint64_t *room_left;

    while (chains[at].next != NO_BINDING && bindings[chains[at].next].time <= use->time) {
        at = chains[at].next;
        g_hash_table_insert(bound, (gpointer)&bindings[at].suspect, GSIZE_TO_POINTER(at));
    }
    if (bindings[at].case_number == BW_NEVER) {
        return;
    }
    adopt_writers(use->time);
    judged.binding = at;
    judged.verdict = verdict_on(CASE(bindings[at].case_number));
    if (merge(&judged) || chains[at].listed >> judged.verdict & 1) {
        return;
    }
    room_left = &room[judged.verdict == BW_IN_FLIGHT];
    if (*room_left) {
        --*room_left;
    } else {
        chains[at].listed |= 1 << judged.verdict;
    }
    if (judged.verdict == BW_IN_FLIGHT) {
        add_doubt(use->time, bindings[at].case_number);
    }
    g_array_append_val(uses, judged);
    use_count++;
}

static bool watches(uint64_t frame)
{
    return g_hash_table_contains(descriptors, GSIZE_TO_POINTER(frame));
}

static bool frees(uint64_t rip)
{
    for (size_t i = 0; i < code_count; i++) {
        if (rip >= freeing_code[i].start && rip < freeing_code[i].end) {
            return true;
        }
    }
    return false;
}

static void storing(uint64_t paddr, BwPosition here)
{
    GArray *numbers = g_hash_table_lookup(descriptors, GSIZE_TO_POINTER(BW_PAGE_OF(paddr)));

    for (size_t i = numbers && frees(here.rip) ? numbers->len : 0; i--;) {
        Case *one = CASE(g_array_index(numbers, guint, i));

        if (paddr - one->given.descriptor < one->given.descriptor_size &&
            one->given.time < here.time) {
            one->freed = here.time;
            g_array_remove_index_fast(numbers, i);
            has_freed = true;
            bw_request_attention();
        }
    }
}

static void after_step(void)
{
    /* A use that is listed as in flight may be a finding the next time. */
    if ((bw_threads_after_step(adopt_writers) || has_freed) && some_run_unseen) {
        some_run_unseen = false;
        bw_flush_soft_tlbs();
    }
    has_freed = false;
}

static void invalidating(const uint64_t *vaddr, int pcid G_GNUC_UNUSED)
{
    uint64_t time = bw_position(0).time;
    BwThread *thread;

    adopt_writers(time);
    thread = bw_running_thread();
    if (thread && !vaddr) {
        thread->flushed_all = time;
    }
    for (size_t i = 0; thread && vaddr && i < ARRAY_SIZE(bw_page_sizes); i++) {
        GBytes *key =
            invalidation_key(thread, deposit64(*vaddr, 0, bw_page_sizes[i], bw_page_sizes[i]));
        BW_DEFER(g_bytes_unref, key);

        if (g_hash_table_contains(invalidations, key)) {
            g_hash_table_insert(invalidations, g_bytes_ref(key), GSIZE_TO_POINTER(time));
        }
    }
}

/* Whether the writer was at rest, and has not flushed the page or returned to user mode since. */
static bool stands(const Doubt *doubt)
{
    const Case *one = CASE(doubt->case_number);
    GBytes *key = invalidation_key(one->thread, one->given.page);
    BW_DEFER(g_bytes_unref, key);

    return one->thread->finished == BW_NEVER && one->thread->flushed_all < doubt->time &&
           GPOINTER_TO_SIZE(g_hash_table_lookup(invalidations, key)) < doubt->time &&
           bw_thread_rests_at(one->thread, doubt->stack);
}

static void answer(const BwVerdictRequest *request, GByteArray *out)
{
    BwVerdicts header = {.use_count = uses->len};

    while (doubts->len && !stands(&g_array_index(doubts, Doubt, doubts->len - 1))) {
        g_array_set_size(doubts, doubts->len - 1);
    }
    header.in_doubt = doubts->len > 0;
    g_byte_array_append(out, (uint8_t *)&header, sizeof(header));
    g_byte_array_append(out, (uint8_t *)uses->data, uses->len * sizeof(BwJudgedUse));
    for (size_t i = 0; request->is_last && i < doubts->len; i++) {
        const Doubt *doubt = &g_array_index(doubts, Doubt, i);

        if (stands(doubt) &&
            (request->guest_ended ||
             !bw_thread_may_be_cut_off(CASE(doubt->case_number)->thread, doubt->time))) {
            g_byte_array_append(out, (uint8_t *)&doubt->use_number, sizeof(doubt->use_number));
        }
    }
}

static void begin_search(uint64_t most)
{
    if (!cases) {
        cases = g_array_new(false, false, sizeof(Case));
        doubts = g_array_new(false, false, sizeof(Doubt));
        uses = g_array_new(false, false, sizeof(BwJudgedUse));
        descriptors = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
        invalidations =
            g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL);
        bound = bw_suspect_table_new(NULL);
    }
    g_array_set_size(cases, 0);
    g_array_set_size(doubts, 0);
    bw_threads_free();
    adopted_count = use_count = 0;
    room[0] = room[1] = most;
}

static void add_case(const BwCase *given)
{
    gpointer frame = GSIZE_TO_POINTER(BW_PAGE_OF(given->descriptor));

    if (given->descriptor_size) {
        if (!g_hash_table_contains(descriptors, frame)) {
            g_hash_table_insert(descriptors, frame, g_array_new(false, false, sizeof(guint)));
        }
        g_array_append_val(g_hash_table_lookup(descriptors, frame), cases->len);
    }
    g_array_append_vals(cases, &(Case){.given = *given, .freed = BW_NEVER}, 1);
}

static void take_rows(const BwVerdictRequest *request)
{
    const BwCase *given;

    freeing_code = (const BwFreeingCode *)(request + 1);
    code_count = request->code_count;
    given = (const BwCase *)(freeing_code + code_count);
    for (size_t i = 0; i < request->case_count; i++) {
        add_case(&given[i]);
    }
    bindings = (const BwBinding *)(given + request->case_count);
    chains = g_renew(Chain, chains, request->binding_count);
    g_hash_table_remove_all(bound);
    for (size_t i = request->binding_count; i--;) {
        chains[i] = (Chain){binding_of(&bindings[i].suspect), 0};
        g_hash_table_insert(bound, (gpointer)&bindings[i].suspect, GSIZE_TO_POINTER(i));
    }
    g_array_set_size(uses, 0);
}

void bw_stale_verdicts(const uint8_t *bytes, size_t size, GByteArray *out)
{
    static const BwUseWatcher watcher = {
        .wants = wants,
        .used = used,
        .observer = {.invalidating = invalidating, .probes = &bw_stack_probes},
        .stores = {.watches = watches, .storing = storing, .after_step = after_step},
    };
    const BwVerdictRequest *request = (const BwVerdictRequest *)bytes;

    if (size < sizeof(*request) || !(cases || request->is_first) ||
        size != sizeof(*request) + request->code_count * sizeof(BwFreeingCode) +
                    request->case_count * sizeof(BwCase) +
                    request->binding_count * sizeof(BwBinding)) {
        bw_fail(BW_REFUSED, 0, "the request is malformed");
    }
    bw_player_seek(bw_checkpoint_time(request->interval));
    if (request->is_first) {
        begin_search(request->most);
    }
    if (request->is_first || request->has_skipped) {
        g_hash_table_remove_all(descriptors);
        g_hash_table_remove_all(invalidations);
        bw_threads_start();
    }
    take_rows(request);
    bw_watch_stale_uses(&watcher, bw_checkpoint_time(request->interval + 1));
    adopt_writers(bw_now());
    answer(request, out);
}
