/* A checksum against upsets, cheap enough to run every period. It is no defence against people. */
#ifndef SH_SEAL_H
#define SH_SEAL_H

#include "lists.h"

/* One to one in each argument, so a single wrong word cannot be cancelled by right ones. */
static inline uint32_t sh_mix(uint32_t seal, uint32_t word) {
    return ((seal << 13 | seal >> 19) ^ word) * 0x9E3779B1u;
}

/* What stands for a name in the store. Never zero. */
static inline uint32_t sh_key_of(const char *name) {
    uint32_t total = 0;
    for (; *name != 0; name++) {
        total = sh_mix(total, (uint8_t)*name);
    }
    return total != 0 ? total : 1;
}

/* Of `size` bytes, a multiple of 4. Any change within one 32-bit word changes it. */
uint32_t sh_seal(const void *data, size_t size);

/* Bytes that must stay as they were. */
typedef struct {
    const void *data;
    uint32_t size;
    uint32_t seal;
} sh_sealed;

sh_sealed sh_seal_between(const void *start, const void *end);
bool sh_intact(const sh_sealed *sealed);

#endif
