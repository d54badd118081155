#include "engine/qemu.h"

#include "engine/format/packing.h"
#include "engine/passes/sections.h"
#include "engine/play/file/failure.h"

void bw_add_section(GByteArray *out, const void *data, uint64_t size)
{
    g_byte_array_append(out, (const uint8_t *)&size, sizeof(size));
    g_byte_array_append(out, data, size);
}

void bw_add_packed_section(GByteArray *out, const void *data, size_t size)
{
    GBytes *frame = bw_pack(data, size);
    BW_DEFER(g_bytes_unref, frame);

    bw_add_section(out, g_bytes_get_data(frame, NULL), g_bytes_get_size(frame));
}
