#include "engine/qemu.h"

#include "engine/format/packing.h"
#include "engine/passes/disks/blobs.h"
#include "engine/passes/sections.h"
#include "engine/play/file/failure.h"

#define LARGEST_REPLY (256 * MiB)

static void unpack(const uint8_t *frame, size_t size, GByteArray *out)
{
    size_t start = out->len + sizeof(uint64_t);

    bw_add_section(out, NULL, 0);
    if (start > LARGEST_REPLY || !bw_unpack(frame, size, LARGEST_REPLY - start, out)) {
        bw_fail(BW_DAMAGED, 0, "a row of the table disks fails its checksum");
    }
    stq_le_p(out->data + start - sizeof(uint64_t), out->len - start);
}

void bw_convert_blobs(uint64_t work, const uint8_t *sections, size_t size, GByteArray *out)
{
    for (size_t at = 0, length; at < size; at += length) {
        if (size - at < sizeof(uint64_t) ||
            (length = ldq_le_p(sections + at)) > size - at - sizeof(uint64_t)) {
            bw_fail(BW_REFUSED, 0, "the request is too short");
        }
        at += sizeof(uint64_t);
        if (work == BW_BLOB_PACK) {
            bw_add_packed_section(out, sections + at, length);
        } else if (work == BW_BLOB_UNPACK) {
            unpack(sections + at, length, out);
        } else {
            BwHash hash = bw_hash(sections + at, length);

            bw_add_section(out, &hash, sizeof(hash));
        }
    }
}
