/*
 * A mark describes a point between two steps of a guest that runs on hardware, where nothing counts
 * steps, so that the timing pass can find it. The structs are the form in the file.
 */
#pragma once

#include "engine/format/base.h"

typedef enum BwMarkKind {
    /* Right after the instruction of the event before, as a rule, or else like the next kind. */
    BW_MARK_PROMPT,
    /* The first point with these registers. */
    BW_MARK_FIRST,
    /* A forced exit: the point with these registers, this vector hash and these pages. */
    BW_MARK_FORCED,
    BW_MARK_HALT,
    /* The registers mean nothing after a triple fault. */
    BW_MARK_SHUTDOWN,
} BwMarkKind;

/* Sums over the page's words, so that a few changed words are cheap to account for. */
typedef struct BwPageHash {
    uint64_t exact;
    /* Blind to the undefined bits of whatever looks like saved flags. */
    uint64_t blurred;
} BwPageHash;

typedef struct BwMarkedPage {
    uint64_t page;
    BwPageHash hash;
    /* So many of the page's 32-bit words follow, each as a BwFlagsWord. */
    uint64_t flags_words;
} BwMarkedPage;

/*
 * A word that looks like saved flags, with its index in the page above its 22 bits. A small counter
 * looks like flags too, and these tell its values apart where real flags in its page differ.
 */
typedef uint32_t BwFlagsWord;
/* A page with more lists none. */
#define BW_MOST_FLAGS_WORDS 256

typedef struct BwMark {
    uint64_t kind;
    uint64_t regs[16];
    uint64_t rflags, cr3;
    /* The next instruction's linear address, and its RAM offset or else all ones. */
    uint64_t pc, code_offset;
    uint64_t vector_hash;
    /* The most that ordinary code does since the last mark. It ends a search with a candidate. */
    uint64_t likely_steps;
    /* Each page that was written since the last forced exit or checkpoint follows. */
} BwMark;

/* A change is accounted for by hashing its chunk again. */
#define BW_WORDS_IN_CHUNK 32
#define BW_CHUNKS_IN_PAGE (BW_PAGE_SIZE / 8 / BW_WORDS_IN_CHUNK)

typedef struct BwChunkHash {
    BwPageHash hash;
    /* A bit for each 32-bit word that looks like saved flags, and their number. */
    uint64_t like_flags;
    unsigned flags_words;
} BwChunkHash;

/* A copy of a page with what a mark says of it. All zeroes is a page of zeroes. */
typedef struct BwTrackedPage {
    uint64_t words[BW_PAGE_SIZE / 8];
    BwChunkHash chunks[BW_CHUNKS_IN_PAGE];
    BwPageHash hash;
    unsigned flags_words;
} BwTrackedPage;

/* Becomes a copy of any page, at little more than the cost of the chunks that differ. */
void bw_track_page(BwTrackedPage *tracked, const uint64_t *page);

/* Adds a BwMarkedPage and its words to a mark. */
void bw_mark_add_page(GByteArray *mark, uint64_t number, const BwTrackedPage *tracked);

/* How many of the listed words differ from those of a page. */
unsigned bw_count_differing_words(const uint8_t *listed, unsigned count, const void *page);

BwPageHash bw_hash_page(const uint64_t *page);

/* A word with the undefined bits cleared in each half that looks like saved flags. */
uint64_t bw_blur(uint64_t word);

/* One term of a page's hash, or of a mark's vector_hash. */
uint64_t bw_hash_word(uint64_t word, uint64_t position);
