/* Ends in the way that is typed at its serial port. It echoes all else in upper case. */
#include "runtime.h"

#define NOTHING_MAPPED 0xd0000000
#define VGA_SLOT 2

static void set_vbe(uint16_t index, uint16_t value)
{
    __asm__ volatile("outw %0, %1" : : "a"(index), "Nd"((uint16_t)0x1ce));
    __asm__ volatile("outw %0, %1" : : "a"(value), "Nd"((uint16_t)0x1cf));
}

/* The card writes its own memory, which the CPU also sees as RAM. */
static void draw(void)
{
    uintptr_t screen;

    out32(0xcf8, 0x80000010 | VGA_SLOT << 11);
    screen = in32(0xcfc) & ~15;
    AT(uint32_t, screen + 0x8000) = 0x1234;
    report("drawn", AT(uint32_t, screen + 0x8000));
    set_vbe(1, 640);
    set_vbe(2, 480);
    set_vbe(3, 32);
    set_vbe(4, 0x41);
    report("cleared", AT(uint32_t, screen + 0x8000));
}

static void toggle_a20(void)
{
    /* This code lies in an odd megabyte, so it runs from a copy in the first. */
    static const uint8_t code[] = {
        0xb0, 0x00, 0xe6, 0x92,          /* A20 off */
        0x8b, 0x15, 0,    0x70, 0x10, 0, /* mov 0x107000, %edx */
        0xb0, 0x02, 0xe6, 0x92,          /* A20 on */
        0x89, 0xd0, 0xc3,                /* return it */
    };

    for (size_t i = 0; i < sizeof(code); i++) {
        AT(uint8_t, 0x8000 + i) = code[i];
    }
    AT(uint32_t, 0x7000) = 0xa20;
    report("wrapped", ((uint32_t(*)(void))0x8000)());
}

void guest_main(void)
{
    print("ready\n");
    for (;;) {
        char key = in8(0x3fd) & 1 ? in8(0x3f8) : 0;

        switch (key) {
        case 0:
            break;
        case '0':
            __asm__ volatile("outw %0, %1" : : "a"((uint16_t)0x2000), "Nd"((uint16_t)0x604));
            break;
        case '1':
            out8(0xf4, 21);
            break;
        case '2':
            out8(0xcf9, 6);
            break;
        case '3':
            set_handler(47, NULL);
            __asm__ volatile("ud2");
            break;
        case '4':
            print("halting\n");
            __asm__ volatile("cli; hlt");
            break;
        case '5':
            print("jumping\n");
            /* What is not there reads as zeros, which add to the byte at EAX for ever. */
            __asm__ volatile("jmp *%0" : : "r"(NOTHING_MAPPED), "a"(0x9000));
            break;
        case '6':
            draw();
            break;
        case '7':
            toggle_a20();
            break;
        default:
            out8(0x3f8, key >= 'a' && key <= 'z' ? key - 32 : key);
        }
    }
}
