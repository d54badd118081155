#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/mmu/walk.h"
#include "engine/passes/calls/calls.h"
#include "engine/passes/calls/instructions.h"
#include "engine/passes/calls/peeking.h"
#include "engine/passes/calls/probes.h"
#include "engine/passes/calls/readings.h"
#include "engine/passes/calls/rows.h"
#include "engine/play/file/failure.h"
#include "engine/play/player.h"

/* Linux uses a few thousand slots in an interval. */
#define QUIET_BITS 13
#define LARGEST_VALUES 16384
#define NOT_RETURNED UINT64_MAX
#define HAS(hook, trait) ((hook)->traits >> (trait)&1)

typedef struct Call {
    const BwHook *hook;
    /* The one that was open at this slot before, and made a tail call. */
    struct Call *earlier;
    uint64_t end;
    BwOpenCall open;
    BwCallNotes notes;
    /* The stack follows them. */
    uint8_t values[];
} Call;

typedef struct Slot {
    uint64_t address, space;
    bool is_used;
    Call *latest;
} Slot;

static const BwHook *hooks;
static const BwReading *readings;
static size_t hook_count;

/* NULL outside a request, when the probes stay in the code. */
static GHashTable *slots;
static GArray *first_uses, *doubtful;
static uint64_t last_entry, most_rows;

/* Slots that have been used and have no open call, as nearly all are. The view is CR3 and the CPU.
 */
static struct Quiet {
    uint64_t slot, view;
} quiet[1 << QUIET_BITS];

static inline struct Quiet *quiet_for(uint64_t slot)
{
    return &quiet[(slot >> 3 ^ slot >> 14) % ARRAY_SIZE(quiet)];
}

static inline uint64_t current_view(void)
{
    return bw_env->cr[3] << 4 | 8 | bw_vcpu->number;
}

static guint hash_of_slot(gconstpointer slot)
{
    return (((const Slot *)slot)->address ^ ((const Slot *)slot)->space) * 0x9e3779b97f4a7c15 >> 32;
}

static gboolean is_same_slot(gconstpointer one, gconstpointer other)
{
    return !memcmp(one, other, offsetof(Slot, is_used));
}

static void free_slot(gpointer opaque)
{
    Slot *slot = opaque;

    for (Call *call; (call = slot->latest); g_free(call)) {
        slot->latest = call->earlier;
    }
    g_free(slot);
}

static Slot *slot_at(uint64_t address)
{
    Slot wanted = {.address = address, .space = bw_space_of_stack(address)};
    Slot *slot = g_hash_table_lookup(slots, &wanted);

    if (!slot) {
        g_hash_table_add(slots, slot = g_memdup2(&wanted, sizeof(wanted)));
    }
    return slot;
}

static void add_row(void *opaque)
{
    static uint8_t notes[sizeof(BwCallNotes) + LARGEST_VALUES + 8 * BW_DEEPEST_STACK];
    const Call *call = opaque;
    const BwHook *hook = call->hook;
    size_t kept = sizeof(BwCallNotes) + hook->kept_size, stack_size = 8 * call->notes.depth;

    memcpy(notes, &call->notes, sizeof(BwCallNotes));
    memcpy(notes + sizeof(BwCallNotes), call->values, hook->kept_size);
    memcpy(notes + kept, call->values + hook->values_size, stack_size);
    bw_rows_add((BwCallRow){hook->key ? ldq_le_p(call->values + hook->key) : 0, call->open.time,
                            call->end, 0, hook->number, call->open.cpu},
                notes, kept + stack_size);
    if (bw_rows_count() > most_rows) {
        bw_request_attention();
    }
}

static void add_no_row(void *opaque G_GNUC_UNUSED)
{
}

static void finish(Call *call, uint64_t end)
{
    const BwHook *hook = call->hook;

    call->end = end;
    bw_peek_afresh();
    bw_readings_take(readings + hook->first_reading, hook->entry_readings,
                     end == NOT_RETURNED ? 0 : hook->all_readings, call->values, add_row, call);
}

static __attribute__((noinline)) void use_slot(uint64_t address, uint64_t target)
{
    Slot *slot = slot_at(address);

    /* The instruction is the last of its block, so the time is that after it. */
    if (!slot->is_used) {
        BwFirstUseOfSlot use = {address, slot->space,         bw_now(),
                                target,  bw_env->regs[R_EAX], bw_env->regs[R_EDX]};

        g_array_append_val(first_uses, use);
        slot->is_used = true;
    }
    for (Call *call; (call = slot->latest); g_free(call)) {
        bool returns =
            target && target == call->notes.return_address && bw_now() <= call->hook->gone;

        finish(call, returns ? bw_now() : NOT_RETURNED);
        slot->latest = call->earlier;
    }
    *quiet_for(address) = (struct Quiet){address, current_view()};
}

void bw_on_use_of_slot(uint64_t slot, uint64_t target)
{
    const struct Quiet *entry = quiet_for(slot);

    if (unlikely(entry->slot != slot || entry->view != current_view()) && slots) {
        use_slot(slot, target);
    }
}

static Call *begin(const BwHook *hook, uint64_t time)
{
    uint64_t stack[BW_DEEPEST_STACK];
    unsigned depth;
    Call *call;

    bw_peek_afresh();
    depth = HAS(hook, BW_HOOK_UNWINDS) ? bw_orc_unwind(hook->address, stack) : 0;
    call = g_malloc0(sizeof(Call) + hook->values_size + 8 * depth);
    call->hook = hook;
    call->end = NOT_RETURNED;
    call->open = (BwOpenCall){.time = time,
                              .hook = hook->number,
                              .cpu = bw_vcpu->number,
                              .notes_size = sizeof(BwCallNotes) + hook->values_size + 8 * depth};
    call->notes =
        (BwCallNotes){bw_peek_number(bw_context().stack, HAS(hook, BW_HOOK_LEGACY) ? 4 : 8), depth};
    memcpy(call->values + hook->values_size, stack, 8 * depth);
    bw_readings_take(readings + hook->first_reading, 0, hook->entry_readings, call->values,
                     HAS(hook, BW_HOOK_ENTRY_ONLY) ? add_row : add_no_row, call);
    return call;
}

/* An instruction that has faulted is tried again with RF set. */
static bool may_repeat(const BwHook *hook)
{
    return bw_env->eflags & RF_MASK || bw_may_loop_to_start(hook->address, hook->code_size);
}

static void enter(const BwHook *hook, uint64_t time)
{
    Slot *slot;
    Call *call;

    if (HAS(hook, BW_HOOK_ENTRY_ONLY)) {
        g_free(begin(hook, time));
        return;
    }
    slot = slot_at(bw_context().stack);
    if (slot->latest && slot->latest->hook == hook && may_repeat(hook)) {
        return;
    }
    if (!slot->is_used && may_repeat(hook)) {
        BwDoubtfulEntry entry = {slot->address, slot->space, time, hook->number};

        g_array_append_val(doubtful, entry);
    }
    call = begin(hook, time);
    call->earlier = slot->latest;
    slot->latest = call;
    *quiet_for(slot->address) = (struct Quiet){0};
}

static bool counts_now(const BwHook *hook, uint64_t time)
{
    unsigned mode = bw_env->hflags & (HF_CS64_MASK | HF_CS32_MASK);

    return hook->from <= time && time < hook->until &&
           (HAS(hook, BW_HOOK_LEGACY) ? mode == HF_CS32_MASK : mode & HF_CS64_MASK) &&
           (!hook->root || hook->root == bw_current_root().table);
}

void bw_on_entry(uint32_t page_offset, uint32_t steps_left)
{
    uint64_t pc = bw_pc_in_block(page_offset), time = bw_now() - steps_left;

    /* QEMU sometimes starts an instruction again within its step. */
    if (!slots || time == last_entry) {
        return;
    }
    for (size_t i = 0; i < hook_count; i++) {
        if (hooks[i].address == pc && counts_now(&hooks[i], time)) {
            last_entry = time;
            enter(&hooks[i], time);
        }
    }
}

static void require(bool holds)
{
    if (!holds) {
        bw_fail(BW_REFUSED, 0, "the list of hooks is malformed");
    }
}

/* Returns how much of the request the list takes. */
static size_t take_hooks(const uint8_t *request, size_t size)
{
    const BwHookList *list = (const BwHookList *)request;
    size_t taken;

    require(size >= sizeof(*list) && list->hook_count <= size && list->reading_count <= size);
    taken =
        sizeof(*list) + list->hook_count * sizeof(BwHook) + list->reading_count * sizeof(BwReading);
    require(taken <= size);
    hooks = (const BwHook *)(list + 1);
    hook_count = list->hook_count;
    readings = (const BwReading *)(hooks + hook_count);
    for (const BwHook *hook = hooks; hook < hooks + hook_count; hook++) {
        require(hook->first_reading <= list->reading_count &&
                hook->all_readings <= list->reading_count - hook->first_reading &&
                hook->entry_readings <= hook->all_readings &&
                hook->values_size >= BW_MOST_READINGS / 8 && hook->values_size <= LARGEST_VALUES &&
                hook->kept_size <= hook->values_size && hook->key <= hook->values_size - 8);
        bw_readings_check(readings + hook->first_reading, hook->all_readings, hook->values_size);
    }
    bw_orc_choose(&list->orc);
    return taken;
}

static void start(uint64_t most)
{
    slots = g_hash_table_new_full(hash_of_slot, is_same_slot, free_slot, NULL);
    first_uses = g_array_new(false, false, sizeof(BwFirstUseOfSlot));
    doubtful = g_array_new(false, false, sizeof(BwDoubtfulEntry));
    memset(quiet, 0, sizeof(quiet));
    last_entry = UINT64_MAX;
    most_rows = most;
    bw_rows_start();
}

static void stop(void *opaque G_GNUC_UNUSED)
{
    g_clear_pointer(&slots, g_hash_table_unref);
    g_clear_pointer(&first_uses, g_array_unref);
    g_clear_pointer(&doubtful, g_array_unref);
    bw_rows_free();
}

static void append_open_calls(gpointer key, gpointer value G_GNUC_UNUSED, gpointer out)
{
    const Slot *slot = key;

    for (Call *call = slot->latest; call; call = call->earlier) {
        call->open.slot = slot->address;
        call->open.space = slot->space;
        g_byte_array_append(out, (uint8_t *)&call->open,
                            sizeof(call->open) + call->open.notes_size);
    }
}

static int by_slot(const void *first, const void *second)
{
    const BwFirstUseOfSlot *one = first, *other = second;

    if (one->slot != other->slot) {
        return one->slot < other->slot ? -1 : 1;
    }
    return (one->space > other->space) - (one->space < other->space);
}

static void append_parts(GByteArray *out)
{
    GByteArray *open = g_byte_array_new();
    BW_DEFER(g_byte_array_unref, open);

    bw_rows_append(out);
    g_hash_table_foreach(slots, append_open_calls, open);
    bw_append_part(out, open->data, open->len);
    g_array_sort(first_uses, by_slot);
    bw_append_part(out, first_uses->data, first_uses->len * sizeof(BwFirstUseOfSlot));
    bw_append_part(out, doubtful->data, doubtful->len * sizeof(BwDoubtfulEntry));
}

static bool has_too_many(void)
{
    return bw_rows_count() > most_rows;
}

void bw_list_calls(uint64_t until, uint64_t most, const uint8_t *request, size_t size,
                   GByteArray *out)
{
    static const BwObserver observer = {.is_done = has_too_many, .probes = &bw_call_probes};

    take_hooks(request, size);
    for (size_t i = 0; i < hook_count; i++) {
        bw_probe_entries_at(hooks[i].address);
    }
    start(most);
    BW_DEFER(stop, NULL);
    bw_player_observe(&observer, until);
    append_parts(out);
}

static void read_return(const BwOpenCall *open, size_t size)
{
    const BwCallNotes *notes = (const BwCallNotes *)(open + 1);
    size_t least = sizeof(*open) + sizeof(*notes) + hooks->values_size;
    Call *call;

    require(size >= least && notes->depth <= BW_DEEPEST_STACK && size == least + 8 * notes->depth);
    call = g_malloc0(offsetof(Call, open) + size);
    BW_DEFER(g_free, call);
    call->hook = hooks;
    memcpy((uint8_t *)call + offsetof(Call, open), open, size);
    finish(call, bw_now());
}

void bw_read_call(const uint8_t *request, size_t size, GByteArray *out)
{
    size_t taken = take_hooks(request, size);

    require(hook_count == 1);
    start(UINT64_MAX);
    BW_DEFER(stop, NULL);
    if (taken < size) {
        read_return((const BwOpenCall *)(request + taken), size - taken);
    } else {
        enter(hooks, bw_now());
    }
    append_parts(out);
}
