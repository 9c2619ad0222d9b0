/* A port for the host: NOR flash in memory that can fail or lose power, and a clock to order. */
#ifndef HOST_PORT_H
#define HOST_PORT_H

#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include "board.h"

#define NEVER UINT32_MAX
#define EVERY (NEVER - 1)

typedef struct {
    uint8_t *flash;
    uint32_t flash_size;
    uint32_t operations; /* erases and writes so far */
    uint32_t erases;
    uint32_t fault_at; /* the operation that goes wrong, */
    uint32_t share;    /* after this many 256ths of its bytes: */
    bool power_cut;    /* by a cut, or else by failing */
    jmp_buf off;
    uint64_t now_ns;
    uint32_t ns_per_look;
    uint32_t sent_size;
    uint8_t sent[1 << 16];
} host;

static void host_send(void *context, const uint8_t *bytes, uint32_t size) {
    host *self = context;
    if (size <= sizeof self->sent - self->sent_size) {
        memcpy(self->sent + self->sent_size, bytes, size);
        self->sent_size += size;
    }
}

static uint64_t host_now_ns(void *context) {
    host *self = context;
    return self->now_ns += self->ns_per_look;
}

static void host_feed(void *context) { (void)context; }

/* An erase has no bytes. Breaking a rule of the port is a finding. */
static bool operate(host *self, uint32_t offset, const uint8_t *bytes, uint32_t size) {
    if (offset > self->flash_size || size > self->flash_size - offset ||
        offset % (bytes ? SH_CHUNK_ALIGNMENT : SH_SECTOR_BYTES) != 0) {
        abort();
    }
    uint8_t *place = self->flash + offset;
    const bool faulty = self->operations++ == self->fault_at || self->fault_at == EVERY;
    const uint32_t done = faulty ? size * self->share / 256 : size;
    if (!bytes) {
        memset(place, 0xFF, done);
    }
    for (uint32_t i = 0; bytes && i < done; i++) {
        if (place[i] != 0xFF) {
            abort();
        }
        place[i] = bytes[i];
    }
    if (done > 0 && done < size) { /* the byte in hand is left half changed */
        place[done] = (uint8_t)(bytes ? bytes[done] | 0x55 : place[done] | 0x55);
    }
    if (faulty && self->power_cut) {
        longjmp(self->off, 1);
    }
    return !faulty;
}

static bool host_erase(void *context, uint32_t offset) {
    return operate(context, offset, NULL, SH_SECTOR_BYTES);
}

static bool host_write(void *context, uint32_t offset, const uint8_t *bytes, uint32_t size) {
    return operate(context, offset, bytes, size);
}

static inline sh_setup host_setup(host *self, const uint8_t *key, uint32_t state,
                                  uint32_t scratch) {
    const uint32_t slot = self->flash_size / 2 - SH_SECTOR_BYTES;
    self->fault_at = NEVER;
    return (sh_setup){
        {self, host_send, host_now_ns, host_feed, self->flash, slot, host_erase, host_write, NULL,
         NULL},
        {malloc(state), state, malloc(scratch), scratch},
        key,
        NULL,
    };
}

#endif
