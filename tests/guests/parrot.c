/* Echoes its serial port exactly. The bytes from 0xf8 up, which are never UTF-8, end the machine.
 */
#include "runtime.h"

void guest_main(void)
{
    print("ready\n");
    for (;;) {
        uint8_t byte;

        while (!(in8(0x3fd) & 1)) {
        }
        switch (byte = in8(0x3f8)) {
        case 0xf8:
            __asm__ volatile("outw %0, %1" : : "a"((uint16_t)0x2000), "Nd"((uint16_t)0x604));
            break;
        case 0xf9:
            out8(0xf4, 21);
            break;
        case 0xfa:
            out8(0xcf9, 6);
            break;
        case 0xfb:
            set_handler(47, NULL);
            __asm__ volatile("ud2");
            break;
        case 0xfc:
            out8(0x505, 1);
            break;
        default:
            out8(0x3f8, byte);
        }
    }
}
