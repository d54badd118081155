/* Events, and their encoding in the log. db-schema/README.md is the reference for both. */
#pragma once

#include "engine/format/base.h"

typedef enum BwEventKind {
    BW_PORT_READ = 1,
    BW_MMIO_READ,
    BW_TSC,
    BW_RANDOM,
    BW_CPUID,
    BW_MSR_READ,
    BW_MSR_WRITE,
    BW_CR8,
    BW_INTERRUPT,
    BW_NMI,
    BW_TRAP,
    BW_MMU,
    BW_DMA,
    BW_MAP,
    BW_RESET,
    BW_CONSOLE,
    /* Only in recordings made on hardware. */
    BW_FAULT,
    BW_PATCH,
    BW_DIVERGENCE,
    /* In any recording. */
    BW_EXCEPTION,
    BW_TRIPLE_FAULT,
    /* Only in untimed logs. */
    BW_MARK,
    BW_PORT_WRITE,
    BW_MMIO_WRITE,
    /* Only where there are several CPUs. */
    BW_SWITCH,
    /* Only in recordings made on hardware. */
    BW_FILL,
    BW_RESULT,
    /* Only where there is a graphics card. */
    BW_SCREEN,
    /* In any recording. */
    BW_DISK_READ,
    BW_DISK_WRITE,
    BW_DISK_FLUSH,
    BW_LOGGED_KINDS,
} BwEventKind;

/* The bits in the value of a BW_FILL. */
enum { BW_DROPPED_LOCAL = 1, BW_DROPPED_ALL = 2, BW_ON_MISS = 4, BW_ON_NEW_ROOT = 8 };

/* Who wrote to memory. The numbers are part of the file format. */
typedef enum BwWriter { BW_BY_CPU, BW_BY_MMU, BW_BY_DMA } BwWriter;

typedef struct BwEvent {
    uint64_t time;
    uint64_t rip;
    uint64_t address;
    uint64_t value;
    /* `size` bytes, for the kinds that carry data. */
    const uint8_t *data;
    uint32_t size;
    uint32_t landmark;
    BwEventKind kind;
    /* Whether it makes a step by itself, and is no part of an instruction. */
    bool own_step;
    /* The running CPU, or the one that a reset changes. */
    uint8_t cpu;
} BwEvent;

/* Fields are stored as differences from earlier events. An interval starts from its own time. */
typedef struct BwEventCodec {
    uint64_t time;
    uint8_t cpu;
    struct {
        uint64_t rip, address, value;
    } last[BW_LOGGED_KINDS];
} BwEventCodec;

/* It is returned by value, so that a failure has nothing to free. */
typedef struct BwDescription {
    char text[96];
} BwDescription;

/* Such as "a port read of 0x71 at RIP 0xca77", for the message of a failure. */
BwDescription bw_event_describe(const BwEvent *event);

/* Whether it is an interrupt, an NMI or a trap. */
bool bw_event_is_delivery(BwEventKind kind);
bool bw_event_is_of_disk(BwEventKind kind);
bool bw_event_is_only_untimed(BwEventKind kind);
bool bw_event_has_data(BwEventKind kind);
/* Who makes the write of an event. A patch stands for a store of the hardware's CPU. */
BwWriter bw_event_writer(const BwEvent *event);
void bw_event_encode(BwEventCodec *codec, const BwEvent *event, GByteArray *log);

/* Moves `*cursor` past one event, whose data stays in the log. False if it is malformed. */
bool bw_event_decode(BwEventCodec *codec, const uint8_t **cursor, const uint8_t *end,
                     BwEvent *event);
