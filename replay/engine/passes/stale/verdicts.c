#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/passes/stale/doubts.h"
#include "engine/passes/stale/stacks.h"
#include "engine/passes/stale/verdicts.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/reader.h"
#include "engine/play/player.h"

#define CASE(number) (&g_array_index(cases, Case, number))
#define NO_BINDING SIZE_MAX

typedef struct Case {
    BwCase given;
    /* It has no thread until its store has been replayed. */
    BwDuty duty;
    uint64_t freed;
} Case;

typedef struct Chain {
    /* The suspect's next binding, and the verdicts that it has had since the limit was reached. */
    size_t next;
    unsigned listed;
} Chain;

/* Of the whole search. */
static GArray *cases;
static size_t adopted_count;
static uint64_t use_count, room[2];
/* For each frame of descriptors, an array of the numbers of its cases. */
static GHashTable *descriptors;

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

        one->duty = bw_duty_adopt(&one->given);
    }
}

/*
 * A kernel that remaps its own stack with large pages, as 32-bit Linux does, has to write there
 * before it can flush. The frames stay the same, and nobody has cleared a dirty bit.
 */
static bool is_remapping(const Case *one, const BwBinding *binding)
{
    return one->given.changes_page_size && binding->suspect.lost_bits == PG_DIRTY_MASK &&
           binding->flushed != BW_NEVER;
}

/* BW_UNFLUSHED stands for a use in flight whose CPU has been passed over so far. */
static BwVerdict verdict_on(const BwBinding *binding)
{
    const Case *one = CASE(binding->case_number);
    const BwThread *thread = one->duty.thread;

    if (one->given.is_table && one->freed != BW_NEVER) {
        return BW_FREED;
    }
    /* No flush follows a device's write. */
    if (!thread || thread->finished != BW_NEVER) {
        return BW_LATE;
    }
    if (thread == bw_running_thread()) {
        return is_remapping(one, binding) ? BW_IN_FLIGHT : BW_OWN;
    }
    if (one->freed != BW_NEVER) {
        return BW_FREED;
    }
    return bw_is_passed_over(&one->given, &one->duty, &binding->suspect) ? BW_UNFLUSHED
                                                                         : BW_IN_FLIGHT;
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
    if (chains[at].listed >> verdict_on(&bindings[at]) & 1) {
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
            if (new->use.type == MMU_DATA_STORE && earlier->use.type != MMU_DATA_STORE) {
                *earlier = *new;
            }
            return true;
        }
    }
    return false;
}

static void used(const BwSuspect *suspect, const BwStaleUse *use)
{
    size_t at = binding_of(suspect);
    BwJudgedUse judged = {.use = *use};
    const Case *one;
    BwVerdict verdict;
    uint64_t *room_left;

    while (chains[at].next != NO_BINDING && bindings[chains[at].next].time <= use->time) {
        at = chains[at].next;
        g_hash_table_insert(bound, (gpointer)&bindings[at].suspect, GSIZE_TO_POINTER(at));
    }
    if (bindings[at].case_number == BW_NEVER) {
        return;
    }
    adopt_writers(use->time);
    one = CASE(bindings[at].case_number);
    verdict = verdict_on(&bindings[at]);
    /* A table that is out of use but intact misleads nobody, and some kernels keep it so. */
    if (suspect->is_harmless && verdict != BW_FREED) {
        return;
    }
    judged.binding = at;
    judged.verdict = verdict == BW_UNFLUSHED ? BW_IN_FLIGHT : verdict;
    if (merge(&judged) || chains[at].listed >> verdict & 1) {
        return;
    }
    room_left = &room[judged.verdict == BW_IN_FLIGHT];
    if (*room_left) {
        --*room_left;
    } else {
        chains[at].listed |= 1 << verdict;
    }
    if (judged.verdict == BW_IN_FLIGHT && one->duty.thread != bw_running_thread()) {
        bw_doubts_add(&one->given, &one->duty, &bindings[at], use_count, use->time);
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
    bool has_news = bw_threads_after_step(adopt_writers) || has_freed;

    /* A use that is listed as in flight may be a finding the next time. */
    if ((bw_doubts_after_step() || has_news) && some_run_unseen) {
        some_run_unseen = false;
        bw_flush_soft_tlbs();
    }
    has_freed = false;
}

static void invalidating(const uint64_t *vaddr, int pcid G_GNUC_UNUSED)
{
    uint64_t time = bw_position(0).time;

    adopt_writers(time);
    bw_doubts_note_flush(vaddr, time);
}

static void output(const BwEvent *write)
{
    adopt_writers(write->time);
    bw_doubts_note_output(write);
}

static void switching(BwVcpu *to G_GNUC_UNUSED)
{
    adopt_writers(bw_now());
}

static void answer(const BwVerdictRequest *request, GByteArray *out)
{
    GArray *unflushed = g_array_new(false, false, sizeof(uint64_t));
    BW_DEFER(g_array_unref, unflushed);
    BwVerdicts header = {bw_doubts_settle(request, unflushed), uses->len};

    g_byte_array_append(out, (uint8_t *)&header, sizeof(header));
    g_byte_array_append(out, (uint8_t *)uses->data, uses->len * sizeof(BwJudgedUse));
    g_byte_array_append(out, (uint8_t *)unflushed->data, unflushed->len * sizeof(uint64_t));
}

static void begin_search(uint64_t most)
{
    if (!cases) {
        cases = g_array_new(false, false, sizeof(Case));
        uses = g_array_new(false, false, sizeof(BwJudgedUse));
        descriptors = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
        bound = bw_suspect_table_new(NULL);
    }
    g_array_set_size(cases, 0);
    bw_threads_free();
    adopted_count = use_count = 0;
    room[0] = room[1] = most;
}

static void add_case(const BwCase *given)
{
    gpointer frame = GSIZE_TO_POINTER(BW_PAGE_OF(given->descriptor));

    if (given->cpu >= BW_MOST_CPUS) {
        bw_fail(BW_REFUSED, 0, "the request is malformed");
    }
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
        .observer = {.invalidating = invalidating,
                     .output = output,
                     .switching = switching,
                     .probes = &bw_stack_probes},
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
        bw_threads_start();
        bw_doubts_start();
    }
    take_rows(request);
    bw_watch_stale_uses(&watcher, bw_checkpoint_time(request->interval + 1));
    adopt_writers(bw_now());
    answer(request, out);
}
