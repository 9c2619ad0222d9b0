#include "friction.h"

#include "numbers.h"

#define GLITCH_RUN 3u
#define JITTER_GAIN 4.0f
#define JITTER_WEIGHT (1.0f / 32)
#define STUCK_REPEATS 8u
#define REPEAT_COST 4u
#define MOST_FLICKER 64u
#define APPEAL 8u
#define LEAST_PROBATION 32u
#define FIT_DEVIATIONS 3.0f
#define FIT_SHARE 0.25f
#define WITNESS_TRUST 1024.0f
#define NOISE_CLIP 9.0f
#define NOISE_FIRST_COUNT 16.0f
#define NOISE_LAST_COUNT 256.0f

static uint32_t span_of(const sh_settings *settings) { return (uint32_t)settings->span_samples; }

static bool beyond_a_pulse(const sh_settings *settings, int32_t samples) {
    return samples > (int32_t)settings->pulse_samples;
}

static void tally(const sh_settings *settings, sh_estimator *state, float *counts, float size) {
    const float position = size / settings->bin_mNm;
    counts[position < (float)(SH_BINS - 1) ? (uint32_t)position : SH_BINS - 1] += 1.0f;
    state->jumps++;
}

static void expire_rises(const sh_settings *settings, sh_estimator *state, int32_t time) {
    for (uint32_t place = 0; place < SH_OPEN_RISES; place++) {
        const float rise = state->rise_size[place];
        if (rise > 0.0f && beyond_a_pulse(settings, time - state->rise_time[place])) {
            tally(settings, state, state->steps, rise);
            state->rise_size[place] = 0.0f;
        }
    }
}

static void count_rise(const sh_settings *settings, sh_estimator *state, float size, int32_t time) {
    uint32_t place = 0; /* a free one, or else the oldest */
    for (uint32_t other = 0; other < SH_OPEN_RISES; other++) {
        if (state->rise_size[other] == 0.0f) {
            place = other;
            break;
        }
        if (state->rise_time[other] < state->rise_time[place]) {
            place = other;
        }
    }
    if (state->rise_size[place] > 0.0f) {
        tally(settings, state, state->steps, state->rise_size[place]);
    }
    state->rise_size[place] = size;
    state->rise_time[place] = time;
}

static void count_fall(const sh_settings *settings, sh_estimator *state, float size) {
    float *match = NULL;
    float least = SH_INFINITY;
    for (uint32_t place = 0; place < SH_OPEN_RISES; place++) {
        const float rise = state->rise_size[place];
        const float mismatch = sh_abs(rise + size);
        const float allowed = settings->pulse_mismatch_mNm + settings->pulse_mismatch_share * rise;
        if (rise > 0.0f && mismatch <= allowed && mismatch < least) {
            match = state->rise_size + place;
            least = mismatch;
        }
    }
    if (match == NULL) {
        tally(settings, state, state->steps, -size);
    } else {
        tally(settings, state, state->pulses, 0.5f * (*match - size));
        *match = 0.0f;
    }
}

static void count_jump(const sh_settings *settings, sh_estimator *state, float size, int32_t time) {
    expire_rises(settings, state, time);
    if (size > 0.0f) {
        count_rise(settings, state, size, time);
    } else if (size < 0.0f) {
        count_fall(settings, state, size);
    }
}

static void close_piece(sh_estimator *state) {
    sh_sums *closed = &state->closed;
    const sh_sums *piece = &state->piece;
    if (piece->count > 0.0f) {
        closed->count += piece->count;
        const float share = piece->count / closed->count;
        closed->x += (piece->x - closed->x) * share;
        closed->y += (piece->y - closed->y) * share;
        closed->xx += piece->xx;
        closed->xy += piece->xy;
    }
    state->piece = (sh_sums){0};
}

static void retire(const sh_settings *settings, sh_estimator *state, uint32_t number) {
    const uint32_t ring = 2 * span_of(settings);
    if (number < ring) {
        return;
    }
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): the loader refuses a span below 2 */
    const float x = state->ring_x[number % ring];
    const float y = state->ring_y[number % ring];
    const int32_t time = state->ring_time[number % ring];
    if (beyond_a_pulse(settings, time - state->piece_time)) {
        close_piece(state);
    }
    sh_sums *piece = &state->piece;
    state->piece_time = time;
    piece->count += 1.0f;
    const float offset = x - piece->x;
    piece->x += offset / piece->count;
    piece->y += (y - piece->y) / piece->count;
    piece->xx += offset * (x - piece->x);
    piece->xy += offset * (y - piece->y);
    if (number == state->cut_due) {
        close_piece(state);
        count_jump(settings, state, state->cut_size, state->cut_time);
        state->cut_score = 0.0f;
    }
}

static void slide(const sh_settings *settings, sh_estimator *state, float x, float y) {
    const uint32_t span = span_of(settings);
    const uint32_t old = state->used % (2 * span);
    const uint32_t middle = (state->used + span) % (2 * span);
    retire(settings, state, state->used);
    state->change_x += (x - state->ring_x[middle]) - (state->ring_x[middle] - state->ring_x[old]);
    state->change_y += (y - state->ring_y[middle]) - (state->ring_y[middle] - state->ring_y[old]);
    state->ring_x[old] = x;
    state->ring_y[old] = y;
    state->ring_time[old] = state->time - 1;
    state->used++;
}

static void look_for_cut(const sh_settings *settings, sh_estimator *state, float viscous,
                         float xx) {
    const uint32_t span = span_of(settings);
    if (state->used < 2 * span) {
        return;
    }
    const float run = state->change_x / settings->span_samples;
    const float jump = state->change_y / settings->span_samples - viscous * run;
    const float score =
        jump * jump / (state->variance * (2.0f / settings->span_samples + run * run / xx));
    if (score > settings->least_cut_score && score > state->cut_score) {
        state->cut_score = score;
        state->cut_due = state->used - 1 + span;
        state->cut_time = state->ring_time[(state->used + span) % (2 * span)];
        const bool counts = score > settings->least_jump_score && state->unbroken >= 2 * span;
        state->cut_size = counts ? jump : 0.0f;
    }
}

static void track_noise(const sh_settings *settings, sh_estimator *state, float difference) {
    const float seen = 0.5f * difference * difference;
    const float clip = NOISE_CLIP * state->variance;
    if (state->variance_count < NOISE_LAST_COUNT) {
        state->variance_count += 1.0f;
    }
    state->variance += ((seen < clip ? seen : clip) - state->variance) / state->variance_count;
    const float least = settings->noise_floor_mNm * settings->noise_floor_mNm;
    if (state->variance < least) {
        state->variance = least;
    }
}

static float slope(const sh_settings *settings, const sh_estimator *state, float trust, float *xx) {
    const float spread = settings->viscous_spread_mNm_s_rad;
    const float prior = trust * state->variance / (spread * spread);
    *xx = state->closed.xx + state->piece.xx + prior;
    return (state->closed.xy + state->piece.xy + prior * settings->viscous_mNm_s_rad) / *xx;
}

static bool stuck(const sh_settings *settings, sh_estimator *state, float speed) {
    if (speed != state->read_speed) {
        const bool rising = speed > state->read_speed;
        if (rising != state->rising && state->flicker < MOST_FLICKER) {
            state->flicker++;
        }
        state->read_speed = speed;
        state->rising = rising;
        state->repeats = 0;
    } else if (state->repeats < STUCK_REPEATS) {
        state->repeats++;
        if (state->repeats <= GLITCH_RUN) {
            state->flicker =
                (uint8_t)(state->flicker > REPEAT_COST ? state->flicker - REPEAT_COST : 0);
        }
    }
    const bool stands_still = state->repeats == STUCK_REPEATS && 2u * state->flicker > MOST_FLICKER;
    if (stands_still && sh_abs(speed) > settings->dead_band_rad_s) {
        state->glitches++;
        return true;
    }
    return false;
}

static void anchor(sh_estimator *state, float speed, float friction) {
    state->anchor_speed = state->rival_speed = speed;
    state->anchor_friction = friction;
    state->rival_time = state->time;
    state->rival_samples = 0;
    state->doubted = state->borne_out = 0;
    state->leapt = false;
}

static void start_over(sh_estimator *state) {
    for (uint32_t number = 0; number < state->used; number++) {
        state->ring_x[number] = state->ring_y[number] = 0.0f;
    }
    state->glitches += state->used;
    state->used = state->unbroken = 0;
    state->change_x = state->change_y = 0.0f;
}

typedef struct {
    bool moved;
    bool fits;
} testimony;

static testimony witness(const sh_settings *settings, const sh_estimator *state, float speed,
                         float friction) {
    float xx = 0.0f;
    const float viscous = slope(settings, state, WITNESS_TRUST, &xx);
    (void)slope(settings, state, 1.0f, &xx);
    const uint32_t span = span_of(settings);
    const uint32_t count = sh_smaller(state->used, span);
    float dry = 0.0f;
    for (uint32_t number = state->used - count; number < state->used; number++) {
        dry += state->ring_y[number % (2 * span)] - viscous * state->ring_x[number % (2 * span)];
    }
    dry /= (float)count;
    const float before = (state->anchor_speed > 0.0f ? dry : -dry) + viscous * state->anchor_speed;
    const float after = (speed > 0.0f ? dry : -dry) + viscous * speed;
    const float shift = sh_abs(friction - before);
    const float misfit = sh_abs(friction - after);
    const float run = sh_abs(speed) - sh_abs(state->anchor_speed);
    const float deviation = sh_sqrt(state->variance * (1.0f + run * run / xx));
    const float allowed = FIT_DEVIATIONS * deviation + FIT_SHARE * sh_abs(viscous * run);
    const bool follows = misfit < shift;
    const float step = friction - state->anchor_friction;
    const bool steps_along = sh_abs(step - (after - before)) < sh_abs(step);
    return (testimony){follows || shift > settings->friction_glitch_mNm,
                       follows && steps_along && misfit <= allowed};
}

static void weigh(const sh_settings *settings, sh_estimator *state, float speed, float friction,
                  float tolerance) {
    const float change = sh_abs(speed - state->rival_speed);
    const float distance = sh_abs(speed - state->anchor_speed);
    if (change > tolerance) {
        state->rival_samples = 0;
        if (2.0f * distance < sh_abs(state->rival_speed - state->anchor_speed)) {
            state->leapt = false;
        } else if (change > tolerance * (float)(state->time - state->rival_time)) {
            state->leapt = true;
        }
    }
    state->rival_speed = speed;
    state->rival_time = state->time;
    const uint32_t lasted = ++state->rival_samples;

    testimony given = {true, distance <= tolerance};
    if (!given.fits && state->used > 0) {
        given = witness(settings, state, speed, friction);
    }
    if (given.moved && lasted == GLITCH_RUN) {
        state->leapt = false;
    }
    if (!given.fits || (state->leapt && lasted > APPEAL)) {
        state->borne_out = 0;
    } else if (state->borne_out < GLITCH_RUN) {
        state->borne_out++;
    } else {
        state->jitter += (tolerance - state->jitter) * JITTER_WEIGHT;
    }

    if (state->borne_out == GLITCH_RUN && lasted >= GLITCH_RUN) {
        anchor(state, speed, friction);
    } else if (state->used < 2 * span_of(settings) && lasted >= state->used + GLITCH_RUN) {
        start_over(state);
        anchor(state, speed, friction);
    } else if (beyond_a_pulse(settings, (int32_t)lasted) && lasted > LEAST_PROBATION) {
        state->leaps += state->leapt ? 1u : 0u;
        anchor(state, speed, friction);
    }
}

static bool agrees(const sh_settings *settings, sh_estimator *state, float speed, float friction) {
    if (state->rival_time == 0) {
        anchor(state, speed, friction);
        return false;
    }
    const float change = sh_abs(speed - state->anchor_speed);
    const float tolerance = settings->speed_glitch_rad_s + JITTER_GAIN * state->jitter;
    const bool near = change <= tolerance;
    if (near && state->doubted < GLITCH_RUN) {
        state->jitter += (change - state->jitter) * JITTER_WEIGHT;
        const float step = sh_abs(friction) - sh_abs(state->anchor_friction);
        if (sh_abs(step) <= settings->friction_glitch_mNm) {
            anchor(state, speed, friction);
            return true;
        }
    }
    state->glitches++;
    if (state->doubted < GLITCH_RUN) {
        state->doubted++;
    }
    if (near || sh_abs(speed) > settings->dead_band_rad_s) {
        weigh(settings, state, speed, friction, tolerance);
    }
    return false;
}

void sh_push(const sh_settings *settings, sh_estimator *state, float speed, float friction) {
    state->time++;
    const float x = sh_abs(speed);
    if (!sh_finite(speed) || !sh_finite(friction) || stuck(settings, state, speed) ||
        !agrees(settings, state, speed, friction) || x <= settings->dead_band_rad_s) {
        return;
    }
    const float y = speed > 0.0f ? friction : -friction;
    if (state->used == 0) {
        state->last_x = state->least_x = state->most_x = x;
        state->last_y = y;
        state->variance = settings->noise_mNm * settings->noise_mNm;
        state->variance_count = NOISE_FIRST_COUNT;
    }
    state->least_x = x < state->least_x ? x : state->least_x;
    state->most_x = x > state->most_x ? x : state->most_x;
    const bool reverses = (speed > 0.0f) != (state->last_speed > 0.0f);
    if (reverses || beyond_a_pulse(settings, state->time - state->last_time)) {
        state->unbroken = 0;
    }
    state->unbroken++;

    float xx = 0.0f;
    const float viscous = slope(settings, state, 1.0f, &xx);
    track_noise(settings, state, (y - state->last_y) - viscous * (x - state->last_x));
    state->last_time = state->time;
    state->last_speed = speed;
    state->last_x = x;
    state->last_y = y;
    slide(settings, state, x, y);
    look_for_cut(settings, state, viscous, xx);
}

void sh_finish(const sh_settings *settings, sh_estimator *state, sh_features *features) {
    state->cut_size = 0.0f;
    for (uint32_t i = 0; i < 2 * span_of(settings); i++) {
        retire(settings, state, state->used + i);
    }
    close_piece(state);
    expire_rises(settings, state, state->time);

    *features = (sh_features){
        .samples = state->used,
        .glitches = state->glitches,
        .jumps = state->jumps,
        .leaps = state->leaps,
        .speed_range_rad_s = state->most_x - state->least_x,
        .noise_mNm = sh_sqrt(state->variance),
        .dry_error_mNm = SH_INFINITY,
        .viscous_error_mNm_s_rad = SH_INFINITY,
    };
    const sh_sums *closed = &state->closed;
    if (closed->xx > 0.0f) {
        features->viscous_mNm_s_rad = closed->xy / closed->xx;
        features->dry_mNm = closed->y - features->viscous_mNm_s_rad * closed->x;
        features->viscous_error_mNm_s_rad = sh_sqrt(state->variance / closed->xx);
        features->dry_error_mNm = features->viscous_error_mNm_s_rad * closed->x;
    }
    const float jumps = (float)state->jumps;
    const float divisor = jumps > settings->least_jumps ? jumps : settings->least_jumps;
    for (uint32_t bin = 0; bin < SH_BINS; bin++) {
        features->pulses[bin] = state->pulses[bin] / divisor;
        features->steps[bin] = state->steps[bin] / divisor;
    }
}
