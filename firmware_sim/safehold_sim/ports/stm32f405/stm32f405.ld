MEMORY {
    START (rx) : ORIGIN = 0x08000000, LENGTH = 32K /* sectors 0 and 1 */
    STORE (r) : ORIGIN = 0x08008000, LENGTH = 864K /* 2 and 3 for the record, 4 to 10 for the slots */
    CODE (rx) : ORIGIN = 0x080E0000, LENGTH = 128K /* 11 */
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 128K
}

ENTRY(reset_handler)

SECTIONS {
    .start : {
        KEEP(*(.vectors))
        . = 0x200;
        settings = .;
        KEEP(*(.settings))
    } > START

    .store : {
        flash = .;
        KEEP(*(.store))
    } > STORE

    .text : {
        KEEP(*(.probe))
        *(.text* .rodata*)
        . = ALIGN(4);
    } > CODE

    /* Lowest, so that an overflow faults before it can spoil anything. */
    .stack (NOLOAD) : {
        stack_start = .;
        . += 8K;
        stack_end = .;
    } > RAM

    .noinit (NOLOAD) : { *(.noinit) } > RAM
    .data : { *(.data*) } > RAM AT > CODE
    .bss (NOLOAD) : { *(.bss*) } > RAM

    data_image = LOADADDR(.data);
    data_start = ADDR(.data);
    data_end = data_start + SIZEOF(.data);
    bss_start = ADDR(.bss);
    bss_end = bss_start + SIZEOF(.bss);

    /DISCARD/ : { *(.ARM.exidx*) }
}
