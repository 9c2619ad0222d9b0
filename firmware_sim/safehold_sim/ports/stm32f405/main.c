/* Joins the drivers to the core. */
#include "stm32f405.h"

sh_board board;
static uint64_t state[STATE_BYTES / sizeof(uint64_t)];
static uint64_t scratch[SCRATCH_BYTES / sizeof(uint64_t)];
static const sh_sector_run sectors[] = STORE_SECTORS;

#define SETUP(key)                                                                                 \
    {                                                                                              \
        .port = {NULL,       send,        now_ns,      feed_watchdog, flash,                       \
                 SLOT_BYTES, erase_flash, write_flash, sectors,       draw},                       \
        .memory = {state, sizeof state, scratch, sizeof scratch},                                  \
        .trusted_key = settings.trusted_key, .link_key = (key),                                    \
    }

/* Both lie in the flash, where no upset can take the key away. */
static const sh_setup open_link = SETUP(NULL), keyed_link = SETUP(settings.link_key);

void run(sh_restart cause, volatile uint32_t *restarts) {
    start_watchdog();
    watch_supply();
    start_uart(start_clocks(settings.crystal_mhz), settings.baud);
    sh_board_start(&board, settings.has_link_key ? &keyed_link : &open_link, cause, *restarts);
    for (;;) {
        uint8_t byte = 0;
        if (receive(&byte)) {
            sh_board_receive(&board, byte);
            *restarts = board.restarts; /* the core also restarts with no reset */
        }
        feed_watchdog(NULL);
    }
}
