/* Feeds each period's sample to the monitors and classifiers. The twin of monitoring.py. */
#ifndef SH_MONITORING_H
#define SH_MONITORING_H

#include "plan.h"

typedef struct {
    sh_estimator estimator;
    uint32_t too_fast; /* samples in a row */
    uint32_t phase;    /* periods since its monitor's last sample */
    uint32_t has_speed;
    float last_speed;
    float total; /* of the readings since then */
    float friction;
} sh_watch;

/* All zeros at the start. */
typedef struct {
    sh_watch *watches; /* by wheel */
    uint32_t *elapsed; /* by classifier: periods into its window */
    float *samples;
} sh_monitoring;

/* A period's input, and where its results go. */
typedef struct {
    const sh_tick *tick; /* NULL without a fresh sample */
    bool on_time;
    float *values; /* room for graphs */
    uint8_t *statuses;
    uint32_t ended; /* a bit for each status whose window ended */
} sh_feeding;

/* False if a model or a classifier is found damaged. */
bool sh_feed_monitors(const sh_plan *plan, const sh_monitoring *state, sh_feeding *now);

#endif
