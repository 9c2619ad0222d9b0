/* The port for an STM32F405 with 1 MiB of flash, at 3.0 to 3.6 V. stm32f405.ld has the map. */
#ifndef STM32F405_H
#define STM32F405_H

#include "board.h"

#define SLOT_BYTES 393216u
#define STATE_BYTES 61440u
#define SCRATCH_BYTES 40960u

#define FIRST_STORE_SECTOR 2u
#define STORE_OFFSET 0x8000u

/* `safehold firmware` puts these in the first sector, which the link cannot write. */
typedef struct {
    uint8_t trusted_key[SH_KEY_BYTES];
    uint8_t link_key[SH_LINK_KEY_BYTES];
    uint32_t has_link_key;
    uint32_t crystal_mhz; /* or zero, for the internal oscillator */
    uint32_t baud;
} board_settings;

extern const board_settings settings;
extern const uint8_t flash[]; /* the store */

/* clock.c. Returns the frequency of the UART's bus. */
uint32_t start_clocks(uint32_t crystal_mhz);
uint64_t now_ns(void *context);
void systick_handler(void);
bool draw(void *context, uint64_t *number);
void start_watchdog(void);
void feed_watchdog(void *context);

/* uart.c. `receive` sleeps until an interrupt if nothing has come. */
void start_uart(uint32_t bus_hz, uint32_t baud);
void send(void *context, const uint8_t *bytes, uint32_t size);
bool receive(uint8_t *byte);
void uart_handler(void);

/* flash.c */
#define STORE_SECTORS                                                                              \
    {                                                                                              \
        {16u << 10, 2}, {64u << 10, 1}, {128u << 10, 6}, { 0, 0 }                                  \
    }
void watch_supply(void);
bool erase_flash(void *context, uint32_t offset);
bool write_flash(void *context, uint32_t offset, const uint8_t *bytes, uint32_t size);

void reset_handler(void);

/* Where startup.c hands over. The count of restarts lies in memory that a reset leaves alone. */
_Noreturn void run(sh_restart cause, volatile uint32_t *restarts);

#endif
