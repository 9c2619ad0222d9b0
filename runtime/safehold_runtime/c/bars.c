#include "bars.h"

#include "numbers.h"

#define TEST_BITS (SH_SUCCESSOR_BIT + 1u)
#define COMMAND_BITS (SH_BOARD_INPUTS - TEST_BITS)
#define STATUS_BITS (SH_WHEEL_INPUTS - 1u)

_Static_assert(sizeof(sh_kept) == SH_KEPT_BYTES, "the layout is that of kept.py");
_Static_assert(SH_KEPT_VERDICTS >= SH_MAX_WHEELS, "each wheel has its verdict kept");

typedef struct {
    uint32_t words[SH_LASTING_WORDS];
} lasting; /* a bit for each latch that differs from its reset value */

static const sh_inputs no_sample;
static const lasting nothing;

static bool has(uint32_t bits, uint32_t index) { return (bits >> index & 1u) != 0; }

static uint32_t bit_if(bool wanted, uint32_t index) { return wanted ? 1u << index : 0u; }

static uint32_t fold(uint32_t total, const void *words, uint32_t count) {
    for (size_t i = 0; i < count; i++) {
        total = sh_mix(total, sh_word_at((const uint8_t *)words + 4 * i));
    }
    return total;
}

static uint32_t check_of(const sh_kept *kept) {
    return fold(0, kept, offsetof(sh_kept, check) / 4);
}

bool sh_kept_whole(const sh_kept *kept) {
    return kept->check == check_of(kept) && kept->count <= SH_KEPT_BARS;
}

sh_kept sh_in_doubt(void) {
    sh_kept kept = {.count = 1, .held = 1};
    kept.check = check_of(&kept);
    return kept;
}

static uint32_t identity(const sh_plan *plan) {
    const sh_circuit *circuit = &plan->modes.circuit;
    const uint32_t total =
        fold(sh_mix(0, circuit->inputs), circuit->latches, 2 * circuit->latch_count);
    return fold(total, circuit->gates, 2 * circuit->gate_count);
}

static uint32_t bar_count(const sh_plan *plan) {
    return plan->states_bars ? plan->bars.outputs.count
                             : sh_smaller(plan->modes.commands.count, SH_MAX_BARS);
}

static bool lifts(const sh_plan *plan, uint32_t bar, uint32_t command) {
    return plan->states_bars ? has(plan->lifts[bar * SH_LIFT_WORDS + command / 32], command % 32)
                             : command == bar && command > 0;
}

static sh_bar bar_of(const sh_plan *plan, uint32_t index) {
    sh_bar bar = {{0}};
    uint32_t count = 0;
    const char *name = plan->modes.commands.first;
    for (uint32_t code = 0; code < plan->modes.commands.count; code++, name = sh_next_text(name)) {
        if (count < SH_BAR_NAMES && lifts(plan, index, code)) {
            bar.names[count++] = sh_key_of(name);
        }
    }
    return bar;
}

/* A bit for each kept bar that is this one. */
static uint32_t places_of(const sh_kept *kept, sh_bar bar) {
    uint32_t places = 0;
    for (uint32_t i = 0; i < kept->count; i++) {
        places |= bit_if(memcmp(kept->bars + i, &bar, sizeof bar) == 0, i);
    }
    return places;
}

static uint32_t places_naming(const sh_kept *kept, uint32_t key) {
    uint32_t places = 0;
    for (uint32_t i = 0; i < kept->count * SH_BAR_NAMES; i++) {
        places |=
            bit_if(kept->bars[i / SH_BAR_NAMES].names[i % SH_BAR_NAMES] == key, i / SH_BAR_NAMES);
    }
    return places;
}

/* A bit for each kept bar that this command lifts. */
static uint32_t lifted_by(const sh_plan *plan, const sh_kept *kept, uint32_t command,
                          uint32_t *sent) {
    const sh_texts names = plan->modes.commands;
    if (kept->count == 0 || command == 0 || command >= names.count) {
        return 0;
    }
    uint32_t lifted = 0;
    uint32_t orphans = kept->held;
    uint32_t liftable = 0;
    const char *name = sh_next_text(names.first);
    for (uint32_t code = 1; code < names.count; code++, name = sh_next_text(name)) {
        const uint32_t places = places_naming(kept, sh_key_of(name));
        lifted |= code == command ? places : 0;
        orphans &= ~places;
        for (uint32_t bar = 0; bar < bar_count(plan); bar++) {
            liftable |= bit_if(lifts(plan, bar, code), bar);
        }
    }
    for (uint32_t bar = 0; bar < bar_count(plan); bar++) {
        if (lifts(plan, bar, command)) {
            lifted |= places_of(kept, bar_of(plan, bar));
            *sent |= 1u << bar;
        }
    }
    const bool all_sent = *sent != 0 && *sent == liftable;
    *sent = orphans == 0 || all_sent ? 0 : *sent;
    return all_sent ? lifted | orphans : lifted;
}

bool sh_helps_to_lift(const sh_plan *plan, const sh_modes *modes, uint32_t command) {
    uint32_t sent = modes->sent;
    return lifted_by(plan, &modes->kept, command, &sent) != 0 || sent != modes->sent;
}

static void add(sh_kept *kept, sh_bar bar, bool held) {
    kept->held |= bit_if(held, kept->count);
    kept->bars[kept->count++] = bar;
}

/* With the circuit's `own` bars. Any other that is not lifted is held from now on. */
static void note(const sh_plan *plan, sh_kept *kept, uint32_t own, lasting state, uint32_t lifted) {
    uint32_t owned = 0;
    for (uint32_t bar = 0; bar < bar_count(plan); bar++) {
        owned |= has(own, bar) ? places_of(kept, bar_of(plan, bar)) : 0;
    }
    sh_kept next = {.own = own, .wheels = kept->wheels};
    memcpy(next.verdicts, kept->verdicts, sizeof next.verdicts);
    for (uint32_t i = 0; i < kept->count; i++) {
        if (has(~lifted | owned, i)) {
            add(&next, kept->bars[i], has(~lifted & (kept->held | ~owned), i));
        }
    }
    bool too_many = false;
    for (uint32_t bar = 0; bar < bar_count(plan); bar++) {
        if (has(own, bar) && places_of(&next, bar_of(plan, bar)) == 0) {
            too_many = next.count == SH_KEPT_BARS;
            if (!too_many) {
                add(&next, bar_of(plan, bar), false);
            }
        }
    }
    if (too_many) {
        next.count--;
        add(&next, (sh_bar){{0}}, true);
    }
    memcpy(next.latches, &state, sizeof state);
    next.logic = next.count > 0 || memcmp(&state, &nothing, sizeof state) != 0 ? identity(plan) : 0;
    next.check = check_of(&next);
    *kept = next;
}

/* Only anomalies are kept, so that a healthy wheel costs the flash nothing. */
static void note_verdicts(const sh_plan *plan, sh_kept *kept, const uint8_t *statuses) {
    kept->wheels = 0;
    for (uint32_t i = 0; i < SH_KEPT_VERDICTS; i++) {
        const uint8_t passed_on = plan->wheel_count == 0 ? kept->verdicts[i] : 0;
        const uint8_t status = i < sh_statuses(plan) ? statuses[i] : passed_on;
        const bool anomaly = (status & SH_CLASS_BITS) != 0;
        kept->verdicts[i] = anomaly ? status : 0;
        kept->wheels = anomaly ? plan->wheel_names : kept->wheels;
    }
    kept->check = check_of(kept);
}

/* Any of this plan's wheels may be the worn one. A plan with none passes the verdict on. */
static void spread_worst_verdict(const sh_plan *plan, sh_kept *kept) {
    uint8_t worst = 0;
    for (uint32_t i = 0; i < SH_KEPT_VERDICTS; i++) {
        const uint8_t other = kept->verdicts[i] & SH_OWN_CLASS ? 0 : kept->verdicts[i];
        const bool worse = (other & SH_STATUS_URGENCY) > (worst & SH_STATUS_URGENCY);
        worst = i == 0 || worse ? other : worst;
    }
    for (uint32_t i = 0; i < SH_KEPT_VERDICTS; i++) {
        const bool spare = plan->wheel_count == 0 && i == plan->classifier_count;
        kept->verdicts[i] = i < plan->wheel_count || spare ? worst : 0;
    }
    note_verdicts(plan, kept, kept->verdicts);
}

static lasting lasting_in(const sh_kept *kept) {
    lasting state;
    memcpy(&state, kept->latches, sizeof state);
    return state;
}

static uint8_t *put_bits(uint8_t *out, uint32_t bits, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        *out++ = has(bits, i);
    }
    return out;
}

/* Returns where the latches go. */
static uint8_t *put_inputs(sh_logic logic, sh_inputs inputs) {
    uint8_t *out = put_bits(logic.values + 1, inputs.tests, TEST_BITS);
    out = put_bits(out, inputs.command, COMMAND_BITS);
    for (uint32_t i = 0; i < sh_statuses(logic.plan); i++) {
        out = put_bits(out, inputs.verdicts >> i, 1);
        out = put_bits(out, inputs.wheels ? inputs.wheels[i] : 0, STATUS_BITS);
    }
    return out;
}

static void put_flipped(const sh_plan *plan, const lasting *away, uint8_t *latches) {
    const sh_circuit *circuit = &plan->modes.circuit;
    for (uint32_t i = 0; i < circuit->latch_count; i++) {
        const bool flipped = i < SH_KEPT_LATCHES && has(away->words[i / 32], i % 32);
        latches[i] = (circuit->latches[i].reset != 0) != flipped;
    }
}

static void settle(sh_logic logic, const uint8_t *latches, sh_inputs inputs) {
    const sh_circuit *circuit = &logic.plan->modes.circuit;
    memcpy(put_inputs(logic, inputs), latches, circuit->latch_count);
    sh_settle(circuit, logic.values);
}

/* Of the circuit as it was last settled. */
static uint8_t next_of(sh_logic logic, uint32_t latch) {
    return sh_literal(logic.values, logic.plan->modes.circuit.latches[latch].next);
}

static void advance(sh_logic logic, const uint8_t *before, sh_inputs inputs, uint8_t *after) {
    settle(logic, before, inputs);
    for (uint32_t i = 0; i < logic.plan->modes.circuit.latch_count; i++) {
        after[i] = next_of(logic, i);
    }
}

static lasting next_away(sh_logic logic) {
    const sh_circuit *circuit = &logic.plan->modes.circuit;
    lasting away = nothing;
    for (uint32_t i = 0; i < sh_smaller(circuit->latch_count, SH_KEPT_LATCHES); i++) {
        away.words[i / 32] |= bit_if(next_of(logic, i) != circuit->latches[i].reset, i % 32);
    }
    return away;
}

/* After a period with no sample. */
static lasting left_of(sh_logic logic, const lasting *state, uint32_t command) {
    put_flipped(logic.plan, state, put_inputs(logic, (sh_inputs){.command = command}));
    sh_settle(&logic.plan->modes.circuit, logic.values);
    return next_away(logic);
}

static lasting lasting_of(sh_logic logic, const uint8_t *latches) {
    const lasting usual = left_of(logic, &nothing, 0);
    settle(logic, latches, no_sample);
    const lasting left = next_away(logic);
    const bool fits = logic.plan->modes.circuit.latch_count <= SH_KEPT_LATCHES;
    return fits && memcmp(&left, &usual, sizeof left) != 0 ? left : nothing;
}

static uint32_t guessed(sh_logic logic, lasting state) {
    if (memcmp(&state, &nothing, sizeof state) == 0) {
        return 0;
    }
    const lasting left = left_of(logic, &state, 0);
    uint32_t own = 0;
    for (uint32_t command = 1; command < bar_count(logic.plan); command++) {
        const lasting obeyed = left_of(logic, &state, command);
        bool less = false; /* as numbers, in which the last word counts most */
        for (uint32_t i = 0; i < SH_LASTING_WORDS; i++) {
            less = obeyed.words[i] == left.words[i] ? less : obeyed.words[i] < left.words[i];
        }
        own |= bit_if(less, command);
    }
    return sh_larger(own, 1);
}

static uint32_t own_of(sh_logic logic, const uint8_t *latches) {
    const sh_circuit *bars = &logic.plan->bars;
    if (!logic.plan->states_bars) {
        return guessed(logic, lasting_of(logic, latches));
    }
    memcpy(logic.values + 1, latches, bars->inputs);
    sh_settle(bars, logic.values);
    uint32_t own = 0;
    for (uint32_t i = 0; i < bars->outputs.count; i++) {
        own |= bit_if(sh_literal(logic.values, bars->outputs.items[i]), i);
    }
    return own;
}

uint32_t sh_mode_of(const sh_plan *plan, const uint8_t *latches) {
    uint32_t mode = 0;
    for (uint32_t bit = 0; bit < plan->modes.mode.count; bit++) {
        mode |= (uint32_t)latches[plan->modes.mode.items[bit]] << bit;
    }
    return mode;
}

bool sh_possible(sh_logic logic, const uint8_t *latches) {
    const sh_plan *plan = logic.plan;
    memcpy(logic.values + 1, latches, plan->invariant.inputs);
    sh_settle(&plan->invariant, logic.values);
    return sh_literal(logic.values, plan->invariant.outputs.items[0]) &&
           sh_mode_of(plan, latches) < plan->modes.mode_count;
}

void sh_restore_latches(sh_logic logic, const sh_kept *kept, uint8_t *latches) {
    const sh_mode_logic *modes = &logic.plan->modes;
    const lasting state = lasting_in(kept);
    put_flipped(logic.plan, &state, latches);
    if (latches[modes->armed] || latches[modes->network] || !sh_possible(logic, latches)) {
        put_flipped(logic.plan, &nothing, latches);
    }
}

void sh_start_modes(sh_logic logic, sh_kept *kept, uint8_t *latches) {
    const sh_plan *plan = logic.plan;
    if (kept->logic != identity(plan)) {
        kept->held = (1u << kept->count) - 1;
        memset(kept->latches, 0, sizeof kept->latches);
    }
    if (kept->wheels != plan->wheel_names) {
        spread_worst_verdict(plan, kept);
    }
    const lasting state = lasting_in(kept);
    sh_restore_latches(logic, kept, latches);
    uint32_t own = plan->states_bars ? own_of(logic, latches) : guessed(logic, state);
    if (plan->states_bars) {
        /* Logic that starts barred does so at every start, whatever state it is given back. */
        put_flipped(plan, &nothing, latches);
        note(plan, kept, own | own_of(logic, latches), state, 0);
        sh_restore_latches(logic, kept, latches);
    }
    note(plan, kept, own, state, 0);
}

/* Whether a command that may not lift a bar does no more than add one. Spoils `after`. */
static bool only_adds(sh_logic logic, const uint8_t *before, sh_inputs inputs, uint8_t *after) {
    advance(logic, before, inputs, after);
    const uint32_t obeyed = own_of(logic, after);
    inputs.command = 0;
    advance(logic, before, inputs, after);
    const uint32_t otherwise = own_of(logic, after);
    return otherwise == 0 || ((otherwise & ~obeyed) == 0 && otherwise != obeyed);
}

static bool leads_to(sh_logic logic, const uint8_t *before, sh_inputs inputs,
                     const uint8_t *after) {
    settle(logic, before, inputs);
    bool same = true;
    for (uint32_t i = 0; i < logic.plan->modes.circuit.latch_count; i++) {
        same = same && after[i] == next_of(logic, i);
    }
    return same;
}

void sh_step_modes(sh_logic logic, sh_modes *modes, const uint8_t *before, sh_inputs inputs,
                   bool may_lift, uint8_t *after) {
    const sh_plan *plan = logic.plan;
    const uint32_t network = plan->modes.network;
    sh_kept *kept = &modes->kept;
    const uint32_t lifted = lifted_by(plan, kept, may_lift ? inputs.command : 0, &modes->sent);
    if (kept->held & ~lifted) {
        inputs.tests &= ~(1u << SH_ENTRY_BIT | bit_if(before[network], SH_LEVEL_BIT));
    }
    if (inputs.command != 0 && !may_lift && !only_adds(logic, before, inputs, after)) {
        inputs.command = 0;
    }
    advance(logic, before, inputs, after);

    const sh_inputs quiet = {.tests = inputs.tests};
    const bool told = inputs.command != 0 || inputs.verdicts != 0;
    const bool moved = told && !leads_to(logic, before, quiet, after);
    uint32_t own = plan->states_bars ? own_of(logic, after) : kept->own;
    bool goes_on = after[network];
    if (goes_on && moved) {
        settle(logic, after, quiet);
        goes_on = next_of(logic, network);
    }
    lasting state = lasting_in(kept);
    if (goes_on && !(plan->states_bars && own != 0)) {
        own = 0;
        state = nothing;
    } else if (moved || own != kept->own) {
        state = lasting_of(logic, after);
        own = plan->states_bars ? own : guessed(logic, state);
    }
    if (lifted != 0 || own != kept->own || memcmp(&state, kept->latches, sizeof state) != 0) {
        note(plan, kept, own, state, plan->states_bars ? lifted : lifted | ~kept->held);
    }
    if (inputs.verdicts != 0) {
        note_verdicts(plan, kept, inputs.wheels);
    }
}
