#include "seal.h"

#include "numbers.h"

#define BLOCK_BYTES 64u

uint32_t sh_seal(const void *data, size_t size) {
    const uint8_t *next = __builtin_assume_aligned(data, 4);
    uint32_t seal = 1;
    for (size_t blocks = size / BLOCK_BYTES; blocks > 0; blocks--, next += BLOCK_BYTES) {
#pragma GCC unroll 16
        for (size_t at = 0; at < BLOCK_BYTES; at += 4) {
            seal = sh_mix(seal, sh_word_at(next + at));
        }
    }
    for (size_t at = 0; at + 4 <= size % BLOCK_BYTES; at += 4) {
        seal = sh_mix(seal, sh_word_at(next + at));
    }
    return seal;
}

sh_sealed sh_seal_between(const void *start, const void *end) {
    const uint32_t size = (uint32_t)((const uint8_t *)end - (const uint8_t *)start);
    return (sh_sealed){start, size, sh_seal(start, size)};
}

bool sh_intact(const sh_sealed *sealed) {
    return sh_seal(sealed->data, sealed->size) == sealed->seal;
}
