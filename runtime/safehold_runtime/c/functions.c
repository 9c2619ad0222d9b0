#include "functions.h"

#include "numbers.h"

/* Constants are rounded from doubles, as numpy rounds them. */
#define F(value) ((float)(value))
#define EXP_LIMIT 88.0f
#define LOG_LEAST 0x1p-126f
#define TRIG_LIMIT 4096.0f
#define ONE_OVER_PI F(0.3183098861837907)

static float nearest_whole(float x) { return (x + 12582912.0f) - 12582912.0f; }

float sh_exp(float x) {
    if (!(x <= EXP_LIMIT)) {
        return SH_NAN;
    }
    const float inside = x < -87.0f ? -87.0f : x;
    const float twos = nearest_whole(inside * F(1.4426950408889634));
    const float rest = (inside - twos * F(0.693359375)) - twos * F(-2.12194440e-4);
    float total = F(1.0 / 5040) * rest + F(1.0 / 720);
    total = total * rest + F(1.0 / 120);
    total = total * rest + F(1.0 / 24);
    total = total * rest + F(1.0 / 6);
    total = total * rest + 0.5f;
    total = total * rest + 1.0f;
    total = total * rest + 1.0f;
    /* From 2**-126 to 2**127, so always a normal number. */
    return total * sh_from_bits((uint32_t)((int32_t)twos + 127) << 23);
}

float sh_log(float x) {
    if (!(x >= LOG_LEAST)) {
        return SH_NAN;
    }
    const uint32_t bits = sh_word_at(&x);
    const float half_to_one = sh_from_bits((bits & 0x007FFFFFu) | 0x3F000000u);
    const bool low = half_to_one < F(0.70710678);
    const float share = low ? half_to_one + half_to_one : half_to_one;
    const float whole = (float)((int32_t)(bits >> 23) - (low ? 127 : 126));
    const float ratio = (share - 1.0f) / (share + 1.0f);
    const float square = ratio * ratio;
    float total = F(2.0 / 9) * square + F(2.0 / 7);
    total = total * square + F(2.0 / 5);
    total = total * square + F(2.0 / 3);
    total = total * square + 2.0f;
    return whole * F(0.693359375) + (whole * F(-2.12194440e-4) + ratio * total);
}

/* Abramowitz and Stegun, formula 7.1.26. */
float sh_erf(float x) {
    const float far = sh_abs(x) < 5.0f ? sh_abs(x) : 5.0f;
    const float near = 1.0f / (1.0f + F(0.3275911) * far);
    float total = F(1.061405429) * near + F(-1.453152027);
    total = total * near + F(1.421413741);
    total = total * near + F(-0.284496736);
    total = total * near + F(0.254829592);
    const float size = 1.0f - (near * total) * sh_exp(-(far * far));
    return x < 0.0f ? -size : size;
}

float sh_sigmoid(float x) {
    const float small = sh_exp(-sh_abs(x));
    return (x < 0.0f ? small : 1.0f) / (1.0f + small);
}

float sh_tanh(float x) {
    const float small = sh_exp(-2.0f * (sh_abs(x) < 16.0f ? sh_abs(x) : 16.0f));
    const float size = (1.0f - small) / (1.0f + small);
    return x < 0.0f ? -size : size;
}

static float sine_past(float x, float multiple, float sign_flips) {
    if (!(sh_abs(x) <= TRIG_LIMIT)) {
        return SH_NAN;
    }
    const float rest = ((x - multiple * F(3.140625)) - multiple * F(9.67502593994140625e-4)) -
                       multiple * F(1.509957990978376432e-7);
    const float square = rest * rest;
    float total = F(-1.0 / 39916800) * square + F(1.0 / 362880);
    total = total * square + F(-1.0 / 5040);
    total = total * square + F(1.0 / 120);
    total = total * square + F(-1.0 / 6);
    total = total * square + 1.0f;
    const float value = rest * total;
    return ((uint32_t)(int32_t)sign_flips & 1u) ? -value : value;
}

float sh_sin(float x) {
    const float half_turns = nearest_whole(x * ONE_OVER_PI);
    return sine_past(x, half_turns, half_turns);
}

float sh_cos(float x) {
    const float half_turns = nearest_whole(x * ONE_OVER_PI + 0.5f);
    return sine_past(x, half_turns - 0.5f, half_turns);
}
