/* All that a board needs of its hardware. docs/firmware.md says how to write one. */
#ifndef SH_PORT_H
#define SH_PORT_H

#include "definitions.h"

/* Sectors of one size, one after another. */
typedef struct {
    uint32_t size; /* a multiple of SH_SECTOR_BYTES */
    uint32_t count;
} sh_sector_run;

typedef struct {
    void *context; /* given to each function */

    /* UART. What arrives goes to `sh_board_receive`. */
    void (*send)(void *context, const uint8_t *bytes, uint32_t size);

    /* A clock that never goes back. */
    uint64_t (*now_ns)(void *context);

    /* Called each time a frame has been dealt with. The port feeds it too while it is idle. */
    void (*feed_watchdog)(void *context);

    /* Flash, mapped for reading: two sectors, and then two slots, each from the start of a sector.
     * Offsets count from its start, and `slot_size` is a multiple of SH_SECTOR_BYTES. Both
     * functions return once the work is done, and false if it failed. */
    const uint8_t *flash;
    uint32_t slot_size;
    bool (*erase)(void *context, uint32_t offset);
    /* To erased bytes, from a multiple of SH_CHUNK_ALIGNMENT. `bytes` may lie in the flash. */
    bool (*write)(void *context, uint32_t offset, const uint8_t *bytes, uint32_t size);
    /* The flash's sectors, up to a count of zero. None is then erased in an armed period. NULL is
     * for memory that erases SH_SECTOR_BYTES at once, such as FRAM or a file. */
    const sh_sector_run *sectors;

    /* Eight unpredictable bytes, for a link with a key. If this is NULL or fails, each start is
     * counted in the flash instead. */
    bool (*draw)(void *context, uint64_t *number);
} sh_port;

#endif
