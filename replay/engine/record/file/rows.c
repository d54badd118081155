#include "engine/qemu.h"

#include "engine/format/gaps.h"
#include "engine/format/limits.h"
#include "engine/machine/hardware/host_cpu.h"
#include "engine/machine/memory/card.h"
#include "engine/machine/mmu/tlb.h"
#include "engine/machine/tcg/cpus.h"
#include "engine/machine/vcpu.h"
#include "engine/record/file/checksums.h"
#include "engine/record/file/connection.h"
#include "engine/record/file/page_store.h"
#include "engine/record/file/rows.h"

#define CHUNK_SIZE (8 * MiB)

void bw_store_facts(uint64_t ram_size, GBytes *cpu_model)
{
    bw_sql_begin("INSERT INTO facts VALUES (?, ?)");
    bw_sql_put_text("qemu");
    bw_sql_put_text(QEMU_VERSION);
    bw_sql_run();
    bw_sql_begin("INSERT INTO facts VALUES (?, ?)");
    bw_sql_put_text("ram_size");
    bw_sql_put_number(ram_size);
    bw_sql_run();
    bw_sql_begin("INSERT INTO facts VALUES (?, ?)");
    bw_sql_put_text("cpu_model");
    bw_sql_put_packed_bytes(cpu_model);
    bw_sql_run();
    bw_sql_begin("INSERT INTO facts VALUES (?, ?)");
    bw_sql_put_text("tlb_model");
    bw_sql_put_number(bw_tlb_model);
    bw_sql_run();
    bw_sql_begin("INSERT INTO facts VALUES ('card', ?)");
    bw_sql_put_number(bw_card_offset());
    bw_sql_run();
    if (bw_host_traits) {
        bw_sql_begin("INSERT INTO facts VALUES ('host_cpu', ?), ('host_traits', ?)");
        bw_sql_put_text(bw_host_name());
        bw_sql_put_number(bw_host_traits);
        bw_sql_run();
        bw_sql_begin("INSERT INTO facts VALUES (?, ?)");
        bw_sql_put_text("mxcsr_mask");
        bw_sql_put_number(bw_mxcsr_mask);
        bw_sql_run();
    }
}

static void store_cpu_count(unsigned count)
{
    static unsigned stored;

    if (count != stored) {
        bw_sql_begin("INSERT OR REPLACE INTO facts VALUES ('cpus', ?)");
        bw_sql_put_number(stored = count);
        bw_sql_run();
    }
}

void bw_store_checkpoint(const BwJob *job, int64_t checkpoint)
{
    GBytes *list = bw_store_pages(job, checkpoint);

    store_cpu_count(job->cpu_count);
    bw_cpus_sort_tlbs(job->tlb, job->cpu_count);
    bw_sql_begin("INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?, ?, ?, ?)");
    bw_sql_put_number(checkpoint);
    if (bw_on_hardware && checkpoint) {
        bw_sql_put_null();
    } else {
        bw_sql_put_number(job->time);
    }
    bw_sql_put_number(job->elapsed_ns);
    bw_sql_put_number(job->pause_ns);
    bw_sql_put_packed_bytes(job->cpu);
    bw_sql_put_packed_bytes(job->tlb);
    bw_sql_put_packed_bytes(job->map);
    bw_sql_give_bytes(list);
    bw_sql_run();
}

static void store_part(int64_t interval, int64_t part, uint64_t events, const void *data,
                       size_t size)
{
    bw_sql_begin(bw_on_hardware ? "INSERT INTO untimed_chunks VALUES (?, ?, ?, ?)"
                                : "INSERT INTO event_chunks VALUES (?, ?, ?, ?)");
    bw_sql_put_number(interval);
    bw_sql_put_number(part);
    bw_sql_put_number(events);
    bw_sql_put_packed(data, size);
    bw_sql_run();
}

static GByteArray *without_gaps(GByteArray *log, const GArray *gaps)
{
    GByteArray *rest = gaps->len ? g_byte_array_new() : g_byte_array_ref(log);

    for (size_t i = 0, start = 0; gaps->len && i <= gaps->len; i++) {
        size_t end = i < gaps->len ? g_array_index(gaps, BwGap, i).offset : log->len;

        g_byte_array_append(rest, log->data + start, end - start);
        start = end + BW_PAGE_SIZE;
    }
    return rest;
}

void bw_store_log(const BwJob *job, int64_t interval)
{
    const GArray *gaps = bw_dma_pages_gaps(job->dma_pages);
    g_autoptr(GByteArray) log = without_gaps(job->log, gaps);

    if (gaps->len) {
        store_part(interval, BW_GAPS_PART, 0, gaps->data, gaps->len * sizeof(BwGap));
    }
    for (int64_t start = 0; !start || start < log->len; start += CHUNK_SIZE) {
        store_part(interval, start / CHUNK_SIZE, start ? 0 : job->event_count, log->data + start,
                   MIN(CHUNK_SIZE, log->len - start));
    }
    if (!bw_on_hardware) {
        bw_store_console(job->console);
    }
}

void bw_store_interval(BwJob *job, int64_t interval)
{
    const BwRootSeen *seen;
    GHashTableIter roots_seen;

    g_hash_table_iter_init(&roots_seen, job->roots_seen);
    while (g_hash_table_iter_next(&roots_seen, (void **)&seen, NULL)) {
        bw_sql_begin("INSERT INTO root_sightings VALUES (?, ?, ?, ?)");
        bw_sql_put_number(interval);
        bw_sql_put_number(seen->root.table);
        bw_sql_put_number(seen->root.paging);
        bw_sql_put_number(seen->exit_page);
        bw_sql_run();
    }
    if (job->usage) {
        g_autoptr(GBytes) summary = bw_summary_encode(bw_usage_finish(job->usage, job->pages));

        if (g_bytes_get_size(summary) <= BW_LARGEST_SUMMARY) {
            bw_sql_begin("INSERT INTO summaries VALUES (?1, ?2, ?1)");
            bw_sql_put_number(interval);
            bw_sql_put_packed_bytes(summary);
            bw_sql_run();
        }
    }
}
