/* The streaming estimate of a wheel's friction. The twin of friction.py, which explains it. */
#ifndef SH_FRICTION_H
#define SH_FRICTION_H

#include "definitions.h"

/* Centred sums over a run of samples. */
typedef struct {
    float count;
    float x;
    float y;
    float xx;
    float xy;
} sh_sums;

/* One window's state, all zero at its start. Here x is |w|, and y is f * sign(w). */
typedef struct {
    int32_t time;
    uint32_t used;
    uint32_t glitches;
    uint32_t leaps;
    float anchor_speed;
    float anchor_friction;
    float jitter;
    int32_t rival_time;
    float rival_speed;
    uint32_t rival_samples;
    float read_speed;
    uint8_t doubted;
    uint8_t borne_out;
    uint8_t repeats;
    uint8_t flicker;
    bool leapt;
    bool rising;
    int32_t last_time;
    float last_speed;
    float last_x;
    float last_y;
    uint32_t unbroken;
    float least_x;
    float most_x;
    float variance;
    float variance_count;
    float change_x;
    float change_y;
    float cut_score;
    uint32_t cut_due;
    int32_t cut_time;
    float cut_size;
    int32_t piece_time;
    sh_sums piece;
    sh_sums closed;
    uint32_t jumps;
    float rise_size[SH_OPEN_RISES];
    int32_t rise_time[SH_OPEN_RISES];
    float pulses[SH_BINS];
    float steps[SH_BINS];
    float ring_x[2 * SH_MAX_SPAN];
    float ring_y[2 * SH_MAX_SPAN];
    int32_t ring_time[2 * SH_MAX_SPAN];
} sh_estimator;

typedef struct {
    uint32_t samples;
    uint32_t glitches;
    uint32_t jumps;
    uint32_t leaps;
    float speed_range_rad_s;
    float noise_mNm;
    float dry_mNm;
    float dry_error_mNm;
    float viscous_mNm_s_rad;
    float viscous_error_mNm_s_rad;
    float pulses[SH_BINS];
    float steps[SH_BINS];
} sh_features;

/* One period's sample. A value that is not finite means that there was none. */
void sh_push(const sh_settings *settings, sh_estimator *state, float speed, float friction);

/* Ends the window. The state is spent. */
void sh_finish(const sh_settings *settings, sh_estimator *state, sh_features *features);

#endif
