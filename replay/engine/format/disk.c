#include "engine/format/disk.h"
#include "engine/format/packing.h"

#define CHECK_SIZE 8

typedef struct Piece {
    uint64_t source, size;
} Piece;

BwPieces bw_pieces_begin(GByteArray *data, const uint8_t *content, size_t size)
{
    BwHash hash = bw_hash(content, size);

    g_byte_array_set_size(data, 0);
    return (BwPieces){.data = g_byte_array_append(data, hash.bytes, CHECK_SIZE)};
}

static uint64_t source_after(Piece piece)
{
    return piece.source >= BW_FROM_ZEROS ? piece.source : piece.source + piece.size;
}

void bw_pieces_add(BwPieces *pieces, uint64_t source, const uint8_t *bytes, size_t size)
{
    Piece piece = {0};

    if (pieces->last) {
        memcpy(&piece, pieces->data->data + pieces->last, sizeof(piece));
    }
    if (!pieces->last || source_after(piece) != source) {
        piece = (Piece){.source = source};
        pieces->last = pieces->data->len;
        g_byte_array_set_size(pieces->data, pieces->last + sizeof(piece));
    }
    piece.size += size;
    memcpy(pieces->data->data + pieces->last, &piece, sizeof(piece));
    if (source == BW_FROM_EVENT) {
        g_byte_array_append(pieces->data, bytes, size);
    }
}

BwContentStatus bw_transfer_content(const BwEvent *event, BwRamReader *read_ram,
                                    GByteArray *content)
{
    uint64_t length = BW_TRANSFER_LENGTH(event->value);
    size_t at = CHECK_SIZE, filled = 0;
    BwHash hash;
    Piece piece;

    if (!length || length > BW_DISK_CHUNK || event->size < CHECK_SIZE) {
        return BW_CONTENT_MALFORMED;
    }
    g_byte_array_set_size(content, length);
    for (; event->size - at >= sizeof(piece); filled += piece.size) {
        memcpy(&piece, event->data + at, sizeof(piece));
        at += sizeof(piece);
        if (piece.size > length - filled) {
            return BW_CONTENT_MALFORMED;
        }
        if (piece.source == BW_FROM_ZEROS) {
            memset(content->data + filled, 0, piece.size);
        } else if (piece.source == BW_FROM_EVENT && piece.size <= event->size - at) {
            memcpy(content->data + filled, event->data + at, piece.size);
            at += piece.size;
        } else if (!read_ram || !read_ram(piece.source, piece.size, content->data + filled)) {
            return BW_CONTENT_MALFORMED;
        }
    }
    if (at != event->size || filled != length) {
        return BW_CONTENT_MALFORMED;
    }
    hash = bw_hash(content->data, length);
    return memcmp(hash.bytes, event->data, CHECK_SIZE) ? BW_CONTENT_DIFFERS : BW_CONTENT_SOUND;
}
