/* The port: UART, clock, flash and watchdog, and the loop that joins them to the core. */
#include <string.h>

#include "board.h"
#include "mps2.h"

#define BAUD 115200u
#define UART_TX_FULL 1u
#define UART_RX_FULL 2u
#define UART_ON_WITH_RX_INTERRUPT 0xBu
#define UART_RX_INTERRUPT 2u
#define TIMER_ON_WITH_INTERRUPT 0x9u
#define WAKING_INTERRUPTS (1u << 0 | 1u << 8) /* the UART's receiver, and the timer */
#define WATCHDOG_KEY 0x1ACCE551u
#define WATCHDOG_ON 3u
/* Several times the check of the largest bundle, which is the longest that a request takes. */
#define WATCHDOG_TICKS (5u * CLOCK_HZ)

sh_board board;
static uint64_t state[SH_CORTEX_STATE_BYTES / sizeof(uint64_t)];
static uint64_t scratch[SH_CORTEX_SCRATCH_BYTES / sizeof(uint64_t)];

static void send(void *context, const uint8_t *bytes, uint32_t size) {
    (void)context;
    for (uint32_t i = 0; i < size; i++) {
        while (uart.state & UART_TX_FULL) {
        }
        uart.data = bytes[i];
    }
}

/* Right as long as it is called once in each turn of the timer, whose interrupt sees to that. */
static uint64_t now_ns(void *context) {
    static uint64_t ticks;
    (void)context;
    ticks += (uint32_t)(~timer.value - (uint32_t)ticks);
    return ticks * (1000000000u / CLOCK_HZ);
}

static void feed_watchdog(void *context) {
    (void)context;
    watchdog.clear = 1;
}

/* The emulated flash is plain memory. These two give it the rules of NOR flash: erasing sets bits,
 * and writing only clears them. A word at a time, so that a power cut tears them. */
static bool erase(void *context, uint32_t offset) {
    (void)context;
    volatile uint32_t *word = (void *)(flash + offset);
    for (uint32_t i = 0; i < SH_SECTOR_BYTES / 4; i++) {
        word[i] = UINT32_MAX;
    }
    return true;
}

static bool write(void *context, uint32_t offset, const uint8_t *bytes, uint32_t size) {
    (void)context;
    volatile uint32_t *word = (void *)(flash + offset);
    for (; size >= 4; size -= 4, bytes += 4) {
        uint32_t value = 0;
        memcpy(&value, bytes, sizeof value);
        *word++ &= value;
    }
    for (uint32_t i = 0; i < size; i++) {
        ((volatile uint8_t *)word)[i] &= bytes[i];
    }
    return true;
}

static const sh_setup setup = {
    .port = {NULL, send, now_ns, feed_watchdog, flash, SH_CORTEX_SLOT_BYTES, erase, write, NULL,
             NULL},
    .memory = {state, sizeof state, scratch, sizeof scratch},
    .trusted_key = trusted_key,
};

static void start_watchdog(void) {
    watchdog.load = WATCHDOG_TICKS;
    feed_watchdog(NULL);
    watchdog.control = WATCHDOG_ON;
}

/* The watchdog rests too: an emulator's clock runs on in sleep while its host is paused. */
static void sleep_until_woken(void) {
    watchdog.control = 0;
    watchdog.load = UINT32_MAX;
    uart.interrupts = UART_RX_INTERRUPT;
    timer.interrupts = 1;
    interrupts_unpend = WAKING_INTERRUPTS;
    if (!(uart.state & UART_RX_FULL)) {
        __asm volatile("dsb\n wfi" ::: "memory");
    }
    (void)now_ns(NULL);
    start_watchdog();
}

void run(sh_restart cause, volatile uint32_t *restarts) {
    watchdog_lock = WATCHDOG_KEY;
    start_watchdog();
    timer.reload = timer.value = UINT32_MAX;
    timer.control = TIMER_ON_WITH_INTERRUPT;
    uart.baud_divider = CLOCK_HZ / BAUD;
    uart.control = UART_ON_WITH_RX_INTERRUPT;
    (void)uart.data; /* drops what came before the reset, and has QEMU deliver what waits */
    interrupts_enabled = WAKING_INTERRUPTS;
    sh_board_start(&board, &setup, cause, *restarts);
    for (;;) {
        if (uart.state & UART_RX_FULL) {
            sh_board_receive(&board, (uint8_t)uart.data);
            *restarts = board.restarts; /* the core also restarts with no reset */
        } else {
            sleep_until_woken();
        }
    }
}
