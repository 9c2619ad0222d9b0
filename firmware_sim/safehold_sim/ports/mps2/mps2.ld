/* The machine has more of both. These are the budgets, so the link fails if either is passed. */
MEMORY {
    CODE (rx) : ORIGIN = 0x00000000, LENGTH = 96K
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 32K
}

STACK_BYTES = 6K;

/* The key has a sector of its own, which the link cannot write to. */
trusted_key = 0x21000000;
flash = 0x21001000;

timer = 0x40000000;
uart = 0x40004000;
watchdog = 0x40008000;
watchdog_lock = 0x40008C00;
interrupts_enabled = 0xE000E100;
interrupts_unpend = 0xE000E280;
reset_control = 0xE000ED0C;
coprocessor_access = 0xE000ED88;

ENTRY(reset_handler)

SECTIONS {
    .text : {
        KEEP(*(.vectors))
        KEEP(*(.probe))
        *(.text*)
        *(.rodata*)
        . = ALIGN(4);
    } > CODE

    /* Lowest, so that an overflow faults before it can spoil anything. */
    .stack (NOLOAD) : {
        stack_start = .;
        . += STACK_BYTES;
        stack_end = .;
    } > RAM

    .noinit (NOLOAD) : { *(.noinit) } > RAM

    .data : {
        data_start = .;
        *(.data*)
        data_end = .;
    } > RAM AT > CODE
    data_image = LOADADDR(.data);

    .bss (NOLOAD) : {
        bss_start = .;
        *(.bss*)
        bss_end = .;
    } > RAM

    /DISCARD/ : { *(.ARM.exidx*) }
}
