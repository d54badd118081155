/* What a recording holds about drives. db-schema/README.md is the reference. */
#pragma once

#include "engine/format/event.h"

#define BW_MOST_DRIVES 4096
#define BW_SECTOR 512
/* An image is hashed in chunks of this size. No event or row holds more content than one. */
#define BW_DISK_CHUNK (1 << 20)

/* The value of a disk event. */
#define BW_TRANSFER_VALUE(drive, length) ((uint64_t)(drive) << 48 | (length))
#define BW_TRANSFER_DRIVE(value) ((unsigned)((value) >> 48 & 0x7fff))
#define BW_TRANSFER_LENGTH(value) ((value) & (((uint64_t)1 << 48) - 1))
#define BW_TRANSFER_UNKNOWN ((uint64_t)1 << 63)

/* The source of a piece, if it is no RAM offset. */
#define BW_FROM_EVENT UINT64_MAX
#define BW_FROM_ZEROS (UINT64_MAX - 1)

/* Builds the data of an event, which says where its content is to be found. */
typedef struct BwPieces {
    GByteArray *data;
    /* Where the last piece starts in `data`, or 0. */
    unsigned last;
} BwPieces;

BwPieces bw_pieces_begin(GByteArray *data, const uint8_t *content, size_t size);
void bw_pieces_add(BwPieces *pieces, uint64_t source, const uint8_t *bytes, size_t size);

typedef enum BwContentStatus {
    BW_CONTENT_SOUND,
    BW_CONTENT_MALFORMED,
    BW_CONTENT_DIFFERS
} BwContentStatus;

/* False if the range is not in RAM. */
typedef bool BwRamReader(uint64_t offset, size_t size, uint8_t *out);

/* Replaces `content` with that of an event that has data. The reader may be NULL. */
BwContentStatus bw_transfer_content(const BwEvent *event, BwRamReader *read_ram,
                                    GByteArray *content);

typedef enum BwDiskRowKind {
    BW_DISK_ROW_DRIVE = 1,
    BW_DISK_ROW_HASHES,
    BW_DISK_ROW_ORIGINAL,
    BW_DISK_ROW_EARLIER,
    BW_DISK_ROW_FINAL,
    BW_DISK_ROW_FORGOTTEN,
} BwDiskRowKind;

/* The columns of a row of the table `disks`. Its blob starts with them too. */
typedef struct BwDiskRow {
    uint64_t drive, kind, start, size;
} BwDiskRow;
