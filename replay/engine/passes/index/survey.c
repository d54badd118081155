#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/soft_tlb.h"
#include "engine/passes/index/aliases.h"
#include "engine/passes/index/survey.h"
#include "engine/passes/index/unborn.h"
#include "engine/passes/index/writes.h"
#include "engine/passes/live_tables.h"
#include "engine/passes/store_watcher.h"
#include "engine/play/file/reader.h"
#include "engine/play/player.h"

/* Each eviction goes through the whole soft TLB, but spares it the misses that follow a flush. */
#define MOST_EVICTIONS 8

typedef struct Root {
    BwRoot root;
    BwTable *table;
    /* How many CPUs have it in CR3. With none, it is idle. */
    unsigned users;
    uint64_t exit_page;
    /* While it is idle: the walk that keeps it live. */
    BwWalk guard;
} Root;

enum {
    IDLE_AT_START,
    IDLE_AT_END,
    CHANGES,
    ROOT_CHANGES,
    LINK_CHANGES,
    BIRTHS,
    WRITES,
    ORIGINS,
    SECTIONS
};

static GByteArray *sections[SECTIONS];
/* The live roots by address and format, and the one in each CPU's CR3. */
static GHashTable *roots;
static Root *active[BW_MOST_CPUS];
/* For each frame, how many guards go through it. */
static GHashTable *guarded;

/* What the current step has done. */
static GArray *rewritten_words;
static bool guard_touched;
/* The frames that have begun or ceased to be watched, and the births before this step. */
static GArray *rewatched;
static size_t earlier_births;
/* A bit for each CPU whose root may have changed, and the page of the code that it ran then. */
static uint32_t control_written;
static uint64_t control_page[BW_MOST_CPUS];

/* Whether tables and links that appear are news. Those at the interval's start are not. */
static bool emits_tables;

/* The last step in which anything but the MMU wrote to a table. */
static uint64_t last_rewrite;
/* The memory map at the start, until a table may have changed unseen. Then it is NULL. */
static GBytes *steady_map;

#define EMIT(section, row) g_byte_array_append(sections[section], (uint8_t *)&(row), sizeof(row))

static size_t guards_through(uint64_t address)
{
    return GPOINTER_TO_SIZE(g_hash_table_lookup(guarded, GSIZE_TO_POINTER(BW_PAGE_OF(address))));
}

static void count_guard(const Root *root, int change)
{
    for (unsigned i = 0; i < root->guard.count; i++) {
        uint64_t frame = BW_PAGE_OF(root->guard.entries[i].address);

        g_hash_table_insert(guarded, GSIZE_TO_POINTER(frame),
                            GSIZE_TO_POINTER(guards_through(frame) + change));
    }
}

static void drop_guard(Root *root)
{
    count_guard(root, -1);
    root->guard.count = 0;
}

/* Returns whether the idle root is still live. */
static bool renew_guard(Root *root)
{
    drop_guard(root);
    root->guard = bw_walk(root->root, root->exit_page, true);
    count_guard(root, 1);
    return root->guard.outcome == BW_MAPPED;
}

static void emit_root_change(const Root *root, bool live)
{
    BwRootChange row = {root->root.table, root->root.paging, bw_now(), live};

    EMIT(ROOT_CHANGES, row);
}

/* Every root is aligned to 32 bytes. */
static gpointer key_of(BwRoot root)
{
    return GSIZE_TO_POINTER(root.table | root.paging);
}

/* A live root at this address, in any format but `except`. */
static Root *root_at(uint64_t address, BwPaging except)
{
    Root *found = NULL;

    for (BwPaging paging = BW_PAGING_32; !found && paging <= BW_PAGING_5_LEVEL; paging++) {
        if (paging != except) {
            found = g_hash_table_lookup(roots, key_of((BwRoot){address, paging}));
        }
    }
    return found;
}

static Root *add_root(BwRoot which, uint64_t exit_page)
{
    Root *root = g_new(Root, 1);

    *root = (Root){.root = which, .table = bw_tables_hold(which), .exit_page = exit_page};
    g_hash_table_insert(roots, key_of(which), root);
    return root;
}

static void retire(Root *root)
{
    drop_guard(root);
    bw_tables_release(root->table);
    emit_root_change(root, false);
}

static void remove_root(Root *root)
{
    retire(root);
    g_hash_table_remove(roots, key_of(root->root));
}

static gboolean retire_if_dead(gpointer key G_GNUC_UNUSED, gpointer root,
                               gpointer data G_GNUC_UNUSED)
{
    bool dead = !((Root *)root)->users && !renew_guard(root);

    if (dead) {
        retire(root);
    }
    return dead;
}

static BwRoot root_of(unsigned cpu)
{
    BwRoot root = {0, BW_PAGING_OFF};

    if (bw_vcpus[cpu].present) {
        BW_WITH_CPU (&bw_vcpus[cpu]) {
            root = bw_current_root();
        }
    }
    return root;
}

/* A root has several formats at a time only while CPUs use it in each. */
static void leave(Root *root, uint64_t exit_page)
{
    if (!--root->users) {
        root->exit_page = exit_page;
        if (root_at(root->root.table, root->root.paging) || !renew_guard(root)) {
            remove_root(root);
        }
    }
}

static Root *enter(BwRoot which)
{
    Root *root = g_hash_table_lookup(roots, key_of(which));

    if (!root) {
        Root *other = root_at(which.table, which.paging);

        if (other && !other->users) {
            remove_root(other);
        }
        root = add_root(which, 0);
        emit_root_change(root, true);
    }
    drop_guard(root);
    root->users++;
    return root;
}

static void track_cr3(unsigned cpu)
{
    BwRoot now = root_of(cpu);
    Root *left = active[cpu];

    if (left && key_of(left->root) == key_of(now)) {
        return;
    }
    if (left) {
        leave(left, control_page[cpu]);
    }
    active[cpu] = now.paging == BW_PAGING_OFF ? NULL : enter(now);
}

static void renew_watches(void)
{
    if (rewatched->len > MOST_EVICTIONS) {
        bw_flush_soft_tlbs();
    }
    for (unsigned i = 0; rewatched->len <= MOST_EVICTIONS && i < rewatched->len; i++) {
        bw_soft_tlb_evict_writers(bw_map_host(BW_PAGE_OF(g_array_index(rewatched, uint64_t, i))));
    }
    g_array_set_size(rewatched, 0);
}

static void report_origins(void)
{
    size_t births = sections[BIRTHS]->len / sizeof(BwBirth);

    bw_unborn_after_step((const BwBirth *)sections[BIRTHS]->data + earlier_births,
                         births - earlier_births, sections[ORIGINS], rewatched);
    earlier_births = births;
}

static void after_step(void)
{
    for (unsigned i = 0; i < rewritten_words->len; i++) {
        bw_tables_reread(g_array_index(rewritten_words, uint64_t, i));
    }
    for (unsigned cpu = 0; control_written && cpu < bw_vcpu_count; cpu++) {
        if (control_written >> cpu & 1) {
            track_cr3(cpu);
        }
    }
    if (guard_touched) {
        g_hash_table_foreach_remove(roots, retire_if_dead, NULL);
    }
    bw_tables_settle();
    if (steady_map != bw_map_latest()) {
        g_clear_pointer(&steady_map, g_bytes_unref);
    }
    report_origins();
    renew_watches();
    g_array_set_size(rewritten_words, 0);
    guard_touched = false;
    control_written = 0;
}

static bool watches(uint64_t frame)
{
    return bw_tables_in(frame) || bw_unborn_watches(frame);
}

static bool is_urgent(uint64_t frame)
{
    for (const BwTable *table = bw_tables_in(frame); table; table = table->sibling) {
        if (table->level > 1) {
            return true;
        }
    }
    return guards_through(frame);
}

static void changed(const BwChange *word)
{
    const BwTable *highest = NULL;
    BwChange entries[2];

    bw_unborn_changed(word);
    for (const BwTable *table = bw_tables_in(word->entry); table; table = table->sibling) {
        if (!bw_table_covers(table, word->entry)) {
            continue;
        }
        if (!highest || table->level * 8 + table->paging > highest->level * 8 + highest->paging) {
            highest = table;
        }
        if (word->writer != BW_BY_MMU) {
            bw_aliases_note_word(table, word->entry, word->new);
        }
    }
    if (!highest) {
        return;
    }
    for (unsigned i = 0, count = bw_entries_changed(word, highest->paging, entries); i < count;
         i++) {
        entries[i].level = highest->level;
        EMIT(CHANGES, entries[i]);
    }
    if (word->writer != BW_BY_MMU) {
        last_rewrite = word->writer == BW_BY_CPU ? last_rewrite : word->time;
        if (highest->level > 1) {
            g_array_append_val(rewritten_words, word->entry);
        }
        guard_touched |= guards_through(word->entry) > 0;
    }
}

static void control_write(void)
{
    control_written |= 1u << bw_vcpu->number;
    control_page[bw_vcpu->number] = BW_PAGE_OF(bw_linear(bw_env->eip));
}

static void storing(uint64_t paddr, BwPosition here)
{
    if (bw_tables_in(paddr)) {
        last_rewrite = here.time;
    } else {
        bw_unborn_storing(paddr);
    }
}

/* Tables come and go only at the end of a step. */
static bool aliases_hold(uint64_t time)
{
    return steady_map && !control_written && last_rewrite != time;
}

static void emit_birth(const BwTable *table)
{
    unsigned size = bw_entry_size(table->paging);
    const uint8_t *entries = bw_map_host(table->address);
    BwBirth birth = {
        .address = table->address,
        .paging = table->paging,
        .level = table->level,
        .time = bw_now(),
        .page = bw_map_offset(table->address) >> BW_PAGE_BITS,
    };

    for (unsigned i = 0; i < bw_entry_count(table->paging, table->level); i++) {
        birth.filled[i / 8] |= (ldn_le_p(entries + i * size, size) != 0) << i % 8;
    }
    EMIT(BIRTHS, birth);
}

static void rewatch(uint64_t frame)
{
    if (!bw_unborn_watches(frame)) {
        g_array_append_val(rewatched, frame);
    }
}

static void born(const BwTable *table)
{
    uint64_t offset;

    bw_aliases_note_table(table);
    /* Other memory can have a second address, which is not watched. */
    if (!bw_map_is_fixed(table->address, &offset)) {
        g_clear_pointer(&steady_map, g_bytes_unref);
    }
    if (emits_tables) {
        emit_birth(table);
        rewatch(table->address);
    }
}

static void linked(const BwTable *parent, uint64_t entry, const BwTable *child)
{
    BwLinkChange row = {entry, parent->level, parent->paging, bw_now(),
                        child ? child->address : UINT64_MAX};

    if (child) {
        bw_aliases_note_link(parent, entry, child);
    }
    if (emits_tables) {
        EMIT(LINK_CHANGES, row);
    }
}

static void emit_if_idle(gpointer key G_GNUC_UNUSED, gpointer value, gpointer section)
{
    const Root *root = value;
    BwIdleRoot idle = {root->root.table, root->root.paging, root->exit_page};

    if (!root->users) {
        EMIT(GPOINTER_TO_INT(section), idle);
    }
}

static void emit_as_live(gpointer key G_GNUC_UNUSED, gpointer root, gpointer data G_GNUC_UNUSED)
{
    emit_root_change(root, true);
}

static void reset(void)
{
    if (!roots) {
        roots = g_hash_table_new_full(NULL, NULL, NULL, g_free);
        guarded = g_hash_table_new(NULL, NULL);
        rewatched = g_array_new(false, false, sizeof(uint64_t));
        rewritten_words = g_array_new(false, false, sizeof(uint64_t));
    }
    for (int i = 0; i < SECTIONS; i++) {
        sections[i] = sections[i] ? g_byte_array_set_size(sections[i], 0) : g_byte_array_new();
    }
    g_hash_table_remove_all(roots);
    g_hash_table_remove_all(guarded);
    g_array_set_size(rewritten_words, 0);
    memset(active, 0, sizeof(active));
    g_array_set_size(rewatched, 0);
    earlier_births = 0;
    guard_touched = false;
    control_written = 0;
    last_rewrite = UINT64_MAX;
    g_bytes_unref(steady_map);
    steady_map = g_bytes_ref(bw_map_latest());
    bw_tables_reset();
    bw_aliases_reset();
}

static void adopt(const BwIdleRoot *guess, size_t count)
{
    for (unsigned cpu = 0; cpu < bw_vcpu_count; cpu++) {
        BwRoot now = root_of(cpu);

        if (now.paging != BW_PAGING_OFF) {
            active[cpu] = g_hash_table_lookup(roots, key_of(now)) ?: add_root(now, 0);
            active[cpu]->users++;
        }
    }
    for (; count--; guess++) {
        BwRoot root = {guess->address, guess->paging};

        if (guess->paging >= BW_PAGING_32 && guess->paging <= BW_PAGING_5_LEVEL &&
            !(root.table % bw_table_size(root.paging, bw_top_level(root.paging))) &&
            !root_at(root.table, BW_PAGING_OFF) &&
            bw_walk(root, guess->exit_page, true).outcome == BW_MAPPED) {
            renew_guard(add_root(root, guess->exit_page));
        }
    }
}

static void begin(uint32_t interval, const BwIdleRoot *guess, size_t count,
                  const BwIdleRoot *likely, size_t likely_count)
{
    static const BwTableObserver observer = {born, linked, rewatch};
    /* Whatever is a table when the recording starts is born then. */
    bool is_first = interval == bw_first_checkpoint();

    bw_player_seek(bw_checkpoint_time(interval));
    reset();
    bw_unborn_begin(likely, likely_count);
    emits_tables = is_first;
    bw_tables_observe(&observer);
    adopt(guess, count);
    if (is_first) {
        g_hash_table_foreach(roots, emit_as_live, NULL);
    }
    g_hash_table_foreach(roots, emit_if_idle, GINT_TO_POINTER(IDLE_AT_START));
    earlier_births = sections[BIRTHS]->len / sizeof(BwBirth);
    emits_tables = true;
}

static void finish(GByteArray *out)
{
    g_hash_table_foreach(roots, emit_if_idle, GINT_TO_POINTER(IDLE_AT_END));
    for (int i = 0; i < SECTIONS; i++) {
        uint64_t size = sections[i]->len;

        g_byte_array_append(out, (uint8_t *)&size, sizeof(size));
        g_byte_array_append(out, sections[i]->data, size);
    }
}

void bw_survey(uint32_t interval, const BwIdleRoot *guess, size_t count, const BwIdleRoot *likely,
               size_t likely_count, GByteArray *out)
{
    static const BwStoreWatcher watcher = {.watches = watches,
                                           .changed = changed,
                                           .is_urgent = is_urgent,
                                           .after_step = after_step,
                                           .control_write = control_write,
                                           .storing = storing};

    begin(interval, guess, count, likely, likely_count);
    bw_note_writes(interval, &watcher, aliases_hold, sections[WRITES]);
    bw_unborn_end();
    finish(out);
}

void bw_survey_without_replay(uint32_t interval, const BwIdleRoot *guess, size_t count,
                              GByteArray *out)
{
    begin(interval, guess, count, NULL, 0);
    BW_FOR_EACH_CPU {
        control_write();
    }
    /* CPUs may be plugged meanwhile. */
    control_written = UINT32_MAX;
    guard_touched = true;
    bw_player_seek(bw_checkpoint_time(interval + 1));
    bw_tables_reread_all();
    after_step();
    /* What was seen before this interval need not have been the last. */
    g_byte_array_set_size(sections[ORIGINS], 0);
    finish(out);
}
