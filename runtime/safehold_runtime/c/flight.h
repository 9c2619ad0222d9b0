/* One period of flight. The twin of flight.py, and the step that the proofs assume. */
#ifndef SH_FLIGHT_H
#define SH_FLIGHT_H

#include "plan.h"

#define SH_MAX_EVENTS (SH_MAX_WHEELS + 8u)

typedef struct {
    sh_estimator estimator;
    uint32_t too_fast; /* samples in a row */
} sh_watch;

/* What a load sets and no step changes. */
typedef struct {
    sh_plan plan;
    sh_octets bundle;
    sh_sealed parts; /* the plan's loops and wheels */
    /* In the caller's state memory. */
    sh_watch *watches;
    float *last_measured;
    float *last_commands;
    float *last_setpoint;
    float *last_action;
    float *network_commands;
    uint32_t *sector_seals;
    uint8_t *latches;
    uint8_t *complement;
    /* In the caller's scratch memory. */
    float *measured; /* every loop's y */
    float *fallback_commands;
    void *values;
} sh_loaded;

typedef struct {
    sh_loaded loaded;
    uint32_t loaded_seal;
    uint32_t next_sector; /* to scrub */
    uint64_t steps;
    uint64_t taken_us; /* of the last fresh sample */
    bool flying;
    bool has_sample;
    bool driven; /* by a controller in the last period, which `last_measured` is of */
    bool late;
    uint8_t cause;
    /* As last reported. */
    bool armed;
    uint8_t driver;
    uint16_t mode;
    float actuators[SH_MAX_SIGNALS];
    float outer[SH_MAX_LOOPS];
    float inner[SH_MAX_LOOPS];
    uint32_t events[SH_MAX_EVENTS];
    uint8_t wheels[SH_MAX_WHEELS];
} sh_flight;

void sh_reset_modes(const sh_loaded *loaded);

/* False if a wheel's model is found damaged. There is then no report. */
bool sh_fly_period(sh_flight *flight, const sh_tick *tick, sh_report *report);

#endif
