/* Steps the mode circuit so that no bar on the network is lost. The twin of bars.py and kept.py,
 * which explain it. */
#ifndef SH_BARS_H
#define SH_BARS_H

#include "plan.h"

#define SH_LASTING_WORDS (SH_KEPT_LATCHES / 32u)

/* The bits of `sh_inputs.tests`, in the order of signals.py. */
enum { SH_USABLE_BIT, SH_BREACH_BIT, SH_ARM_BIT, SH_ENTRY_BIT, SH_LEVEL_BIT, SH_SUCCESSOR_BIT };

typedef struct {
    uint32_t names[SH_BAR_NAMES];
} sh_bar;

/* What has to outlive a restart. All zeros say that nothing has to. */
typedef struct {
    uint32_t count; /* the network is barred while there are any bars */
    uint32_t held;
    uint32_t logic;
    uint32_t own;
    uint32_t wheels;
    sh_bar bars[SH_KEPT_BARS];
    uint32_t latches[SH_LASTING_WORDS];
    uint8_t verdicts[SH_KEPT_VERDICTS];
    uint32_t check;
} sh_kept;

typedef struct {
    sh_kept kept;
    uint32_t sent;
} sh_modes;

typedef struct {
    uint32_t tests;
    uint32_t command;
    uint32_t verdicts;     /* a bit for each wheel whose window ended */
    const uint8_t *wheels; /* each one's status; NULL for zeros */
} sh_inputs;

/* A plan, and scratch in which to work out its circuits. Latches are a byte each. */
typedef struct {
    const sh_plan *plan;
    uint8_t *values;
} sh_logic;

/* What stands for bars that may have been lost. */
sh_kept sh_in_doubt(void);
bool sh_kept_whole(const sh_kept *kept);

void sh_start_modes(sh_logic logic, sh_kept *kept, uint8_t *latches);
void sh_restore_latches(sh_logic logic, const sh_kept *kept, uint8_t *latches);
bool sh_possible(sh_logic logic, const uint8_t *latches);
uint32_t sh_mode_of(const sh_plan *plan, const uint8_t *latches);

/* Updates `modes`, and writes the next latches to `after`. */
void sh_step_modes(sh_logic logic, sh_modes *modes, const uint8_t *before, sh_inputs inputs,
                   bool may_lift, uint8_t *after);

/* Whether the command brings some bar nearer to being lifted. */
bool sh_helps_to_lift(const sh_plan *plan, const sh_modes *modes, uint32_t command);

#endif
