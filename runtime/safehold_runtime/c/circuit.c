#include "circuit.h"

void sh_settle(const sh_circuit *circuit, uint8_t *values) {
    uint8_t *out = values + 1 + circuit->inputs + circuit->latch_count;
    const uint32_t *const end = circuit->gates + (size_t)2 * circuit->gate_count;
    values[0] = 0;
    for (const uint32_t *gate = circuit->gates; gate != end; gate += 2) {
        *out++ = sh_literal(values, gate[0]) & sh_literal(values, gate[1]);
    }
}

static sh_words take_pairs(sh_reader *reader) {
    const sh_words words = sh_take_words(reader, SH_ANY_COUNT);
    sh_require(reader, words.count % 2 == 0, SH_REFUSAL_BAD_SECTION);
    return (sh_words){words.items, words.count / 2};
}

static bool all_exist(sh_words literals, uint32_t variables) {
    bool exist = true;
    for (uint32_t i = 0; i < literals.count; i++) {
        exist = exist && literals.items[i] / 2 < variables;
    }
    return exist;
}

sh_circuit sh_read_circuit(sh_reader *reader, uint32_t inputs) {
    const sh_words stated = sh_take_words(reader, 1);
    sh_require(reader, stated.count == 1 && stated.items[0] == inputs, SH_REFUSAL_BAD_CIRCUIT);
    const sh_words latches = take_pairs(reader);
    const sh_words gates = take_pairs(reader);
    const sh_words outputs = sh_take_words(reader, SH_ANY_COUNT);
    const sh_words bad = sh_take_words(reader, SH_ANY_COUNT);
    const sh_words constraints = sh_take_words(reader, SH_ANY_COUNT);
    const sh_circuit circuit = {(const void *)latches.items,
                                gates.items,
                                outputs,
                                inputs,
                                latches.count,
                                gates.count,
                                bad.count};
    const uint32_t first_gate = 1 + inputs + latches.count;
    const uint32_t variables = first_gate + gates.count;
    sh_require(reader, variables <= SH_MAX_VARIABLES, SH_REFUSAL_TOO_LARGE);
    bool sound = all_exist(outputs, variables) && all_exist(bad, variables) &&
                 all_exist(constraints, variables);
    for (uint32_t i = 0; i < latches.count; i++) {
        sound = sound && circuit.latches[i].reset <= 1 && circuit.latches[i].next / 2 < variables;
    }
    for (uint32_t i = 0; i < 2 * gates.count; i++) {
        sound = sound && gates.items[i] / 2 < first_gate + i / 2;
    }
    sh_require(reader, sound, SH_REFUSAL_BAD_CIRCUIT);
    sh_require_scratch(reader, variables);
    return circuit;
}
