/* Where things are in a tiny guest. Its first 2 MiB map to themselves, with A and D set. */
#pragma once

#define RAM_SIZE 0x400000
#define GDT 0x1000
#define IDT 0x2000
#define TSS 0x3000
#define STACK_PAGE 0x6000
#define STACK_TOP 0x7000
#define CODE 0x8000

#define ROOT 0x10000
#define LOW_PDPT 0x11000
#define LOW_DIRECTORY 0x12000
#define LOW_TABLE 0x13000

/* The window is mapped by tables of its own, whose entries start with A and D clear. */
#define WINDOW 0x8000000000
#define WINDOW_PDPT 0x14000
#define WINDOW_DIRECTORY 0x15000
#define WINDOW_TABLE 0x16000
#define WINDOW_FRAMES 0x20000
#define WINDOW_PAGES 4

#define OTHER_ROOT 0x17000
#define OTHER_FRAME 0x30000
#define LARGE_FRAME 0x200000

#define MMIO 0x800000
#define ROM 0x900000

#define DONE_PORT 0x10
