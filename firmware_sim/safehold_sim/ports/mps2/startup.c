/* From reset to `run`, and from any fault back to reset. */
#include <string.h>

#include "mps2.h"

#define FULL_FPU_ACCESS (0xFu << 20)
#define REQUEST_RESET 0x05FA0004u
#define KEPT 0x5AFE401Du
#define UNUSED_STACK 0xA5u

extern uint8_t stack_start[], stack_end[], data_image[];
extern uint8_t data_start[], data_end[], bss_start[], bss_end[];

/* A reset leaves this as it is, and a power cut does not. */
static volatile struct {
    uint32_t mark;
    uint32_t cause;
    uint32_t restarts;
} note __attribute__((section(".noinit")));

__attribute__((used)) static _Noreturn void restart(uint32_t cause) {
    note.cause = cause;
    __asm volatile("dsb" ::: "memory");
    reset_control = REQUEST_RESET;
    for (;;) {
    }
}

/* The stack may be what failed, so these start a new one. */
#define RESTART_FOR(cause)                                                                         \
    __asm volatile("ldr r0, =stack_end\n mov sp, r0\n movs r0, %0\n b restart" ::"i"(cause))

__attribute__((naked)) static void watchdog_handler(void) { RESTART_FOR(SH_RESTART_WATCHDOG); }

__attribute__((naked)) static void fault_handler(void) { RESTART_FOR(SH_RESTART_FAULT); }

static size_t between(const void *start, const void *end) {
    return (uintptr_t)end - (uintptr_t)start;
}

void reset_handler(void) {
    /* Interrupts only end a sleep; none is ever taken. The watchdog's cannot be masked. */
    __asm volatile("cpsid i");
    coprocessor_access |= FULL_FPU_ACCESS;
    /* Round to nearest, and keep subnormal numbers. */
    __asm volatile("dsb\n isb\n vmsr fpscr, %0" ::"r"(0) : "memory");
    memcpy(data_start, data_image, between(data_start, data_end));
    memset(bss_start, 0, between(bss_start, bss_end));
    /* So that a debugger can see how deep the stack has been. */
    memset(stack_start, UNUSED_STACK, between(stack_start, stack_end) - 128);

    const bool warm = note.mark == KEPT;
    const sh_restart cause = warm ? (sh_restart)note.cause : SH_RESTART_POWER_ON;
    note.restarts = warm ? note.restarts + 1 : 0;
    note.mark = KEPT;
    note.cause = SH_RESTART_WATCHDOG; /* the only reset that can come with no handler running */
    run(cause, &note.restarts);
}

__attribute__((section(".vectors"), used)) static const struct {
    const void *stack;
    void (*handlers[6])(void);
} vectors = {
    stack_end,
    {reset_handler, watchdog_handler, fault_handler, fault_handler, fault_handler, fault_handler},
};
