/* One period of flight. The twin of flight.py, and the step that the proofs assume. */
#ifndef SH_FLIGHT_H
#define SH_FLIGHT_H

#include "bars.h"
#include "monitoring.h"
#include "shield.h"

#define SH_MAX_EVENTS (SH_MAX_WHEELS + 9u)

/* What a load sets and no step changes. */
typedef struct {
    sh_plan plan;
    sh_octets bundle;
    sh_sealed parts; /* the plan's loops, wheels and classifiers */
    /* In the caller's state memory. */
    sh_monitoring monitoring;
    float *last_measured;
    float *last_commands;
    float *last_setpoint;
    float *last_action;
    float *network_commands;
    float *remembered; /* by the shield */
    float *watched;
    uint32_t *sector_seals;
    uint8_t *latches;
    uint8_t *complement;
    /* In the caller's scratch memory. */
    float *measured; /* every loop's y */
    float *fallback_commands;
    float *results; /* the shield's */
    void *values;
} sh_loaded;

typedef struct {
    sh_loaded loaded;
    uint32_t loaded_seal;
    uint32_t live_seal;
    uint32_t next_sector; /* to scrub */
    bool flying;
    bool late;
    uint8_t cause;   /* of its start */
    uint8_t failure; /* once it has stopped flying: the cause of the next start */
    /* From here to `actuators` is under `live_seal`. */
    uint64_t steps;
    uint64_t taken_us;     /* of the last fresh sample */
    uint64_t lift_from_us; /* an earlier Tick lifts no bar */
    sh_modes modes;
    sh_shielding shielding;
    uint8_t postponed; /* the first Tick's command, if it would have lifted a bar */
    bool has_sample;
    bool driven; /* by a controller in the last period, which `last_measured` is of */
    /* As last reported. */
    bool armed;
    uint8_t alarms;
    uint8_t driver;
    uint16_t mode;
    uint8_t wheels[SH_MAX_WHEELS];
    float actuators[SH_MAX_SIGNALS];
    float outer[SH_MAX_LOOPS];
    float inner[SH_MAX_LOOPS];
    uint32_t events[SH_MAX_EVENTS];
} sh_flight;

/* What one kind of controller would send. */
typedef struct {
    bool finite; /* up to the actuators */
    float *commands;
    float actuators[SH_MAX_SIGNALS];
} sh_proposal;

/* A period that is decided, and not yet reported. Its latches are in `sh_loaded.complement`. */
typedef struct {
    uint32_t findings;
    uint32_t verdicts; /* a bit for each status whose window ended */
    uint8_t command;
    bool arm_test;
    bool entry_test;
    bool bent;   /* with the policy in charge, a substitute for its command goes out */
    bool intact; /* the latches were */
    bool sound;  /* and still are */
    sh_proposal network;
    sh_proposal fallback;
    sh_modes modes;
} sh_period;

/* Before the first period. */
void sh_start_flight(sh_flight *flight, const sh_kept *kept);

/* False if a wheel's model is found damaged. There is then no report. */
bool sh_decide_period(sh_flight *flight, const sh_tick *tick, sh_period *now);

/* Decides who drives. A board does so again, with no lift, if it cannot store `now->modes.kept`. */
void sh_decide_modes(const sh_flight *flight, sh_period *now, bool may_lift);

void sh_report_period(sh_flight *flight, sh_period *now, sh_report *report);

#endif
