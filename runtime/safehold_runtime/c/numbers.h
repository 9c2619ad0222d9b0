/* The arithmetic that the proofs assume: IEEE float32, each operation rounded on its own. */
#ifndef SH_NUMBERS_H
#define SH_NUMBERS_H

#include <float.h>
#include <string.h>

#include "lists.h"

#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__ || FLT_EVAL_METHOD != 0
#error "The core needs plain float32 arithmetic: no -ffast-math, and no x87."
#endif
#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Bundles are read in place, which needs a little-endian processor."
#endif

#define SH_NAN_BITS 0x7FC00000u
#define SH_NAN sh_from_bits(SH_NAN_BITS)
#define SH_INFINITY sh_from_bits(0x7F800000u)

static inline uint32_t sh_word_at(const void *place) {
    uint32_t word;
    memcpy(&word, place, sizeof word);
    return word;
}

static inline float sh_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Whether the processor now keeps subnormal numbers and rounds to nearest. See functions.py. */
static inline bool sh_is_ieee(void) {
    static const uint32_t sums[3][3] = {
        {2, 1, 3}, {0x3F800000, 0x33C00000, 0x3F800001}, {0xBF800000, 0xB3C00000, 0xBF800001}};
    bool right = true;
    for (uint32_t i = 0; i < 3; i++) {
        const volatile float left = sh_from_bits(sums[i][0]); /* or the compiler would add them */
        const float sum = left + sh_from_bits(sums[i][1]);
        right = right && sh_word_at(&sum) == sums[i][2];
    }
    return right;
}

static inline float sh_abs(float value) { return __builtin_fabsf(value); }

static inline float sh_sqrt(float value) { return __builtin_sqrtf(value); }

static inline bool sh_finite(float value) { return sh_abs(value) <= FLT_MAX; }

static inline bool sh_all_finite(const float *values, uint32_t count) {
    float poison = 0.0f; /* x - x is NaN unless x is finite, and NaN stays */
    for (uint32_t i = 0; i < count; i++) {
        poison += values[i] - values[i];
    }
    return poison == 0.0f;
}

/* False for NULL, which is what a graph gives that is not finite. */
static inline bool sh_all_at_most_zero(const float *values, uint32_t count) {
    bool all = values != NULL;
    for (uint32_t i = 0; all && i < count; i++) {
        all = values[i] <= 0.0f;
    }
    return all;
}

static inline float sh_clip(float value, float lower, float upper) {
    const float raised = value < lower ? lower : value;
    return raised > upper ? upper : raised;
}

/* Returns the end of what it wrote. */
static inline float *sh_copy(float *to, const float *from, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        *to++ = from[i];
    }
    return to;
}

static inline void sh_fill(float *to, float value, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        to[i] = value;
    }
}

static inline uint32_t sh_larger(uint32_t a, uint32_t b) { return a > b ? a : b; }

static inline uint32_t sh_smaller(uint32_t a, uint32_t b) { return a < b ? a : b; }

#endif
