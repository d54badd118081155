#include "engine/format/event.h"
#include "engine/format/limits.h"

#define OWN_STEP 0x80
#define OTHER_CPU 0x40
#define LONGEST_HEADER 64

static const char *name_of(BwEventKind kind)
{
    static const char *const names[] = {
        [BW_PORT_READ] = "a port read",
        [BW_MMIO_READ] = "an MMIO read",
        [BW_TSC] = "a time-stamp read",
        [BW_RANDOM] = "a random number",
        [BW_CPUID] = "a CPUID",
        [BW_MSR_READ] = "an MSR read",
        [BW_MSR_WRITE] = "an MSR write",
        [BW_CR8] = "a CR8 read",
        [BW_INTERRUPT] = "an interrupt",
        [BW_NMI] = "an NMI",
        [BW_TRAP] = "a trap",
        [BW_MMU] = "an MMU write",
        [BW_DMA] = "a DMA write",
        [BW_MAP] = "a change of the memory map",
        [BW_RESET] = "a reset",
        [BW_CONSOLE] = "console output",
        [BW_FAULT] = "a page fault",
        [BW_PATCH] = "a patch",
        [BW_DIVERGENCE] = "a divergence",
        [BW_EXCEPTION] = "an exception",
        [BW_TRIPLE_FAULT] = "a triple fault",
        [BW_MARK] = "an exit from KVM",
        [BW_PORT_WRITE] = "a port write",
        [BW_MMIO_WRITE] = "an MMIO write",
        [BW_SWITCH] = "a switch to another CPU",
        [BW_FILL] = "a TLB fill",
        [BW_RESULT] = "a result of the host's CPU",
        [BW_SCREEN] = "a change of the graphics card",
        [BW_DISK_READ] = "a disk read",
        [BW_DISK_WRITE] = "a disk write",
        [BW_DISK_FLUSH] = "a disk flush",
    };
    return names[kind];
}

bool bw_event_is_delivery(BwEventKind kind)
{
    return kind == BW_INTERRUPT || kind == BW_NMI || kind == BW_TRAP;
}

BwDescription bw_event_describe(const BwEvent *event)
{
    BwDescription description;
    char address[32] = "";

    if (event->address && !bw_event_is_delivery(event->kind)) {
        g_snprintf(address, sizeof(address), " of %#" PRIx64, event->address);
    }
    g_snprintf(description.text, sizeof(description.text), "%s%s at RIP %#" PRIx64,
               name_of(event->kind), address, event->rip);
    return description;
}

bool bw_event_is_of_disk(BwEventKind kind)
{
    return kind == BW_DISK_READ || kind == BW_DISK_WRITE || kind == BW_DISK_FLUSH;
}

bool bw_event_is_only_untimed(BwEventKind kind)
{
    return kind == BW_MARK || kind == BW_PORT_WRITE || kind == BW_MMIO_WRITE;
}

bool bw_event_has_data(BwEventKind kind)
{
    return kind == BW_CPUID || kind == BW_DMA || kind == BW_MAP || kind == BW_RESET ||
           kind == BW_PATCH || kind == BW_DIVERGENCE || kind == BW_MARK || kind == BW_FILL ||
           kind == BW_RESULT || kind == BW_SCREEN || kind == BW_DISK_READ || kind == BW_DISK_WRITE;
}

static uint8_t *put_number(uint8_t *out, uint64_t number)
{
    for (; number >= 0x80; number >>= 7) {
        *out++ = number | 0x80;
    }
    *out++ = number;
    return out;
}

static uint8_t *put_difference(uint8_t *out, uint64_t *last, uint64_t number)
{
    uint64_t difference = number - *last;

    *last = number;
    return put_number(out, (difference << 1) ^ -(difference >> 63));
}

void bw_event_encode(BwEventCodec *codec, const BwEvent *event, GByteArray *log)
{
    size_t start = log->len;
    uint8_t *header = g_byte_array_set_size(log, start + LONGEST_HEADER)->data + start;
    uint8_t *out = header;

    *out++ = event->kind | (event->own_step ? OWN_STEP : 0);
    if (event->cpu != codec->cpu) {
        header[0] |= OTHER_CPU;
        *out++ = codec->cpu = event->cpu;
    }
    memcpy(out, &event->landmark, sizeof(event->landmark));
    out = put_number(out + 4, event->time - codec->time);
    codec->time = event->time;
    out = put_difference(out, &codec->last[event->kind].rip, event->rip);
    out = put_difference(out, &codec->last[event->kind].address, event->address);
    out = put_difference(out, &codec->last[event->kind].value, event->value);
    out = put_number(out, event->size);
    log->len = out - log->data;
    if (bw_event_has_data(event->kind)) {
        g_byte_array_append(log, event->data, event->size);
    }
}

static inline bool get_number(const uint8_t **cursor, const uint8_t *end, uint64_t *number)
{
    if (*cursor < end && **cursor < 0x80) {
        *number = *(*cursor)++;
        return true;
    }
    *number = 0;
    for (unsigned shift = 0; shift < 64 && *cursor < end; shift += 7) {
        uint8_t byte = *(*cursor)++;

        *number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) {
            return true;
        }
    }
    return false;
}

static uint64_t add_difference(uint64_t *last, uint64_t folded)
{
    return *last += (folded >> 1) ^ -(folded & 1);
}

bool bw_event_decode(BwEventCodec *codec, const uint8_t **cursor, const uint8_t *end,
                     BwEvent *event)
{
    uint64_t delay, rip, address, value, size;
    uint8_t first;

    if (*cursor == end) {
        return false;
    }
    first = *(*cursor)++;
    if (end - *cursor < (first & OTHER_CPU ? 5 : 4)) {
        return false;
    }
    if (first & OTHER_CPU) {
        codec->cpu = *(*cursor)++;
    }
    *event = (BwEvent){
        .kind = first & ~(OWN_STEP | OTHER_CPU),
        .own_step = first & OWN_STEP,
        .cpu = codec->cpu,
        .landmark = bw_load32(*cursor),
    };
    *cursor += 4;
    if (event->cpu >= BW_MOST_CPUS || !event->kind || event->kind >= BW_LOGGED_KINDS ||
        !get_number(cursor, end, &delay) || !get_number(cursor, end, &rip) ||
        !get_number(cursor, end, &address) || !get_number(cursor, end, &value) ||
        !get_number(cursor, end, &size) || size > UINT32_MAX ||
        __builtin_add_overflow(codec->time, delay, &codec->time)) {
        return false;
    }
    event->time = codec->time;
    event->rip = add_difference(&codec->last[event->kind].rip, rip);
    event->address = add_difference(&codec->last[event->kind].address, address);
    event->value = add_difference(&codec->last[event->kind].value, value);
    event->size = size;
    if (bw_event_has_data(event->kind)) {
        if (size > (uint64_t)(end - *cursor)) {
            return false;
        }
        event->data = *cursor;
        *cursor += size;
    }
    return true;
}

BwWriter bw_event_writer(const BwEvent *event)
{
    return event->kind == BW_DMA ? BW_BY_DMA : event->kind == BW_MMU ? BW_BY_MMU : BW_BY_CPU;
}
