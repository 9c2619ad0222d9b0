/* Arrays that know their length. None of them owns its items. */
#ifndef SH_LISTS_H
#define SH_LISTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    const uint8_t *items;
    uint32_t count;
} sh_octets;

typedef struct {
    const uint32_t *items;
    uint32_t count;
} sh_words;

typedef struct {
    const float *items;
    uint32_t count;
} sh_reals;

#endif
