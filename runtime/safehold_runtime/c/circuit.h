/* And-inverter circuits, read in place. The twin of circuit.py, and of packed.py's `read_circuit`.
 */
#ifndef SH_CIRCUIT_H
#define SH_CIRCUIT_H

#include "sections.h"

typedef struct {
    uint32_t next;
    uint32_t reset;
} sh_latch;

typedef struct {
    const sh_latch *latches;
    const uint32_t *gates; /* two literals each */
    sh_words outputs;
    uint32_t inputs;
    uint32_t latch_count;
    uint32_t gate_count;
    uint32_t bad_count;
} sh_circuit;

sh_circuit sh_read_circuit(sh_reader *reader, uint32_t inputs);

/* `values` has a 0 or 1 for each variable. Those of the inputs and latches are given, from
 * `values + 1` on, and the rest are worked out. */
void sh_settle(const sh_circuit *circuit, uint8_t *values);

static inline uint8_t sh_literal(const uint8_t *values, uint32_t literal) {
    return (uint8_t)((values[literal >> 1] ^ literal) & 1u);
}

#endif
