/* One segment, so that the file is laid out as memory is. */
ENTRY(start)
PHDRS { all PT_LOAD; }
SECTIONS {
    . = 1M;
    .text : { KEEP(*(.multiboot)) *(.text*) } :all
    .data : { *(.rodata*) *(.data*) data_end = .; }
    .bss : { *(.bss*) *(COMMON) bss_end = .; }
    /DISCARD/ : { *(.note*) *(.eh_frame) }
}
