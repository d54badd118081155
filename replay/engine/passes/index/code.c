#include "engine/qemu.h"

#include "tcg/tcg-op.h"
#include "tcg/tcg-temp-internal.h"

#include "engine/machine/memory/store_marks.h"
#include "engine/passes/index/code.h"
#include "engine/play/file/failure.h"

#define SHEET_SIZE 4096

/* A block's bytes in its first page, where all of its instructions start. */
typedef struct Extent {
    uint32_t page;
    uint16_t first, size;
} Extent;

/* Some blocks. It outlives them, since all code may be flushed in the middle of an interval. */
typedef struct Sheet {
    unsigned flush_count, count;
    uint8_t marks[SHEET_SIZE];
    Extent extents[SHEET_SIZE];
} Sheet;

/* A block that has run, linked to the one before it in the same page, counted from 1. */
typedef struct Ran {
    Extent extent;
    uint32_t earlier;
    uint8_t mark;
} Ran;

/* The latest comes first. */
static GSList *sheets;

static uint8_t *mark_for(Extent extent)
{
    Sheet *sheet = sheets ? sheets->data : NULL;

    if (!sheet || sheet->count == SHEET_SIZE || sheet->flush_count != tb_ctx.tb_flush_count) {
        sheets = g_slist_prepend(sheets, sheet = g_new0(Sheet, 1));
        sheet->flush_count = tb_ctx.tb_flush_count;
    }
    sheet->extents[sheet->count] = extent;
    return &sheet->marks[sheet->count++];
}

static void add_probe(TranslationBlock *block)
{
    tb_page_addr_t start = tb_page_addr0(block);
    Extent extent = {start >> BW_PAGE_BITS, BW_IN_PAGE(start),
                     MIN(block->size, BW_PAGE_SIZE - BW_IN_PAGE(start))};
    TCGOp *op = QTAILQ_FIRST(&tcg_ctx->ops);
    TCGv_i32 mark;

    /* Code in MMIO is entered only from the execution loop. */
    if (start == (tb_page_addr_t)-1) {
        return;
    }
    while (op->opc != INDEX_op_insn_start) {
        op = QTAILQ_NEXT(op, link);
    }
    /* A temporary that is free by now may be in use where the probe goes. */
    tcg_temp_ebb_reset_freed(tcg_ctx);
    mark = tcg_temp_ebb_new_i32();
    tcg_ctx->emit_before_op = op;
    tcg_gen_ld8u_i32(mark, tcg_constant_ptr(&bw_store_marks.mark), 0);
    tcg_gen_st8_i32(mark, tcg_constant_ptr(mark_for(extent)), 0);
    tcg_ctx->emit_before_op = NULL;
    tcg_temp_free_i32(mark);
}

const BwProbes bw_code_probes = {.add = add_probe};

void bw_code_begin(void)
{
    for (GSList **link = &sheets; *link;) {
        Sheet *sheet = (*link)->data;

        if (sheet->flush_count == tb_ctx.tb_flush_count) {
            memset(sheet->marks, 0, sizeof(sheet->marks));
            link = &(*link)->next;
        } else {
            g_free(sheet);
            *link = g_slist_delete_link(*link, *link);
        }
    }
}

/* Fills `ran`, and `latest` with the number of each page's last block there. */
static void collect(GArray *ran, GHashTable *latest)
{
    for (GSList *link = sheets; link; link = link->next) {
        const Sheet *sheet = link->data;

        for (unsigned i = 0; i < sheet->count; i++) {
            if (sheet->marks[i]) {
                gpointer page = GUINT_TO_POINTER(sheet->extents[i].page);
                Ran one = {sheet->extents[i], GPOINTER_TO_UINT(g_hash_table_lookup(latest, page)),
                           sheet->marks[i]};

                g_array_append_val(ran, one);
                g_hash_table_insert(latest, page, GUINT_TO_POINTER(ran->len));
            }
        }
    }
}

static BwRuns runs_of(BwWrites *code, const GArray *ran, uint32_t number)
{
    uint8_t marks[BW_PAGE_SIZE] = {0};

    while (number) {
        const Ran *one = &g_array_index(ran, Ran, number - 1);

        bw_raise_marks(marks + one->extent.first, one->extent.size, one->mark);
        number = one->earlier;
    }
    return bw_writes_scan(code, marks);
}

void bw_code_add_blocks(BwWrites *code)
{
    const GArray *mappings = bw_marks_mappings();
    GArray *ran = g_array_new(false, false, sizeof(Ran));
    BW_DEFER(g_array_unref, ran);
    GHashTable *latest = g_hash_table_new(NULL, NULL);
    BW_DEFER(g_hash_table_unref, latest);

    collect(ran, latest);
    for (unsigned i = 0; i < mappings->len; i++) {
        const BwMapping *mapping = &g_array_index(mappings, BwMapping, i);
        gpointer last =
            mapping->rights & PAGE_EXEC
                ? g_hash_table_lookup(latest, GUINT_TO_POINTER(mapping->offset >> BW_PAGE_BITS))
                : NULL;

        if (last) {
            bw_writes_add(code, BW_KEY(BW_KEY_CODE, mapping->vaddr),
                          runs_of(code, ran, GPOINTER_TO_UINT(last)));
        }
    }
}
