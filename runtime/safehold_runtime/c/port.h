/* All that a board needs of its hardware. docs/firmware.md says how to write one. */
#ifndef SH_PORT_H
#define SH_PORT_H

#include "definitions.h"

typedef struct {
    void *context; /* given to each function */

    /* UART. What arrives goes to `sh_board_receive`. */
    void (*send)(void *context, const uint8_t *bytes, uint32_t size);

    /* A clock that never goes back. */
    uint64_t (*now_ns)(void *context);

    /* Called each time a frame has been dealt with. The port feeds it too while it is idle. */
    void (*feed_watchdog)(void *context);

    /* Flash, mapped for reading: two sectors of SH_SECTOR_BYTES, and then two slots. Offsets count
     * from its start, and a slot is a whole number of sectors. Both functions return once the work
     * is done, and false if it failed. */
    const uint8_t *flash;
    uint32_t slot_size;
    bool (*erase)(void *context, uint32_t offset);
    /* To erased bytes, from a multiple of SH_CHUNK_ALIGNMENT. `bytes` may lie in the flash. */
    bool (*write)(void *context, uint32_t offset, const uint8_t *bytes, uint32_t size);
} sh_port;

#endif
