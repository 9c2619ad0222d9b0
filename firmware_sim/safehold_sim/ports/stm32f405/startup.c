/* From reset to `run`, and from any fault back to reset. */
#include <string.h>

#include "registers.h"
#include "stm32f405.h"

#define FULL_FPU_ACCESS (0xFu << 20)
#define REQUEST_RESET 0x05FA0004u
#define WARM 0x5AFE401Du
#define FAULTED 0xFA17ED00u
#define UNUSED_STACK 0xA5u
#define SYSTEM_HANDLERS 15

extern uint8_t stack_start[], stack_end[], data_image[];
extern uint8_t data_start[], data_end[], bss_start[], bss_end[];

/* A reset leaves these as they are, and a power cut does not. */
static volatile uint32_t mark __attribute__((section(".noinit")));
static volatile uint32_t restarts __attribute__((section(".noinit")));

__attribute__((used)) static _Noreturn void restart(void) {
    mark = FAULTED;
    __asm volatile("dsb" ::: "memory");
    poke(SCB_AIRCR, REQUEST_RESET);
    for (;;) {
    }
}

/* The stack may be what failed, so this starts a new one. */
__attribute__((naked)) static void fault_handler(void) {
    __asm volatile("ldr r0, =stack_end\n mov sp, r0\n b restart");
}

static sh_restart cause_of_reset(void) {
    const uint32_t flags = peek(RCC_CSR);
    set(RCC_CSR, RCC_CSR_RMVF);
    if (flags & RCC_CSR_PORRSTF || (mark != WARM && mark != FAULTED)) {
        return SH_RESTART_POWER_ON;
    }
    const bool is_bitten = flags & RCC_CSR_IWDGRSTF;
    return mark == FAULTED ? SH_RESTART_FAULT
           : is_bitten     ? SH_RESTART_WATCHDOG
                           : SH_RESTART_POWER_ON;
}

void reset_handler(void) {
    poke(SCB_VTOR, FLASH_BASE);
    set(SCB_CPACR, FULL_FPU_ACCESS);
    /* Round to nearest, and keep subnormal numbers. */
    __asm volatile("isb\n vmsr fpscr, %0" ::"r"(0) : "memory");
    memset(bss_start, 0, (uintptr_t)bss_end - (uintptr_t)bss_start);
    memcpy(data_start, data_image, (uintptr_t)data_end - (uintptr_t)data_start);
    /* So that a debugger can see how deep the stack has been. */
    memset(stack_start, UNUSED_STACK, (uintptr_t)stack_end - (uintptr_t)stack_start - 128);

    const sh_restart cause = cause_of_reset();
    restarts = cause == SH_RESTART_POWER_ON ? 0 : restarts + 1;
    mark = WARM;
    run(cause, &restarts);
}

/* No other interrupt is ever enabled. One that came all the same would fault on its empty entry. */
__attribute__((section(".vectors"), used)) static const struct {
    const void *stack;
    void (*handlers[SYSTEM_HANDLERS + USART1_IRQ + 1])(void);
} vectors = {
    stack_end,
    {reset_handler, fault_handler, fault_handler, fault_handler, fault_handler, fault_handler,
     [SYSTEM_HANDLERS - 1] = systick_handler, [SYSTEM_HANDLERS + USART1_IRQ] = uart_handler},
};
