#include "sparse.h"

#include "numbers.h"
#include "seal.h"

#define MISALIGNED 0x30003u

/* A word names two values, by their offsets in bytes. */
static inline float first_of(const float *values, uint32_t word) {
    return *(const float *)(const void *)((const uint8_t *)values + (uint16_t)word);
}

static inline float second_of(const float *values, uint32_t word) {
    return *(const float *)(const void *)((const uint8_t *)values + (word >> 16));
}

/* These two move `code` past the words that they read. */
static inline float sum_of(uint32_t head, const uint32_t **code, const float *values) {
    float sum = 0.0f;
    for (uint32_t left = (uint8_t)(head >> 8); left > 0; left--) {
        const uint32_t word = *(*code)++;
        sum += first_of(values, word) * second_of(values, word);
    }
    for (uint32_t left = head >> 16; left > 0; left--) {
        const uint32_t word = *(*code)++;
        sum -= first_of(values, word) * second_of(values, word);
    }
    return sum;
}

static inline float other_of(uint32_t head, const uint32_t **code, const float *values) {
    uint32_t word = *(*code)++;
    const float a = first_of(values, word);
    const float b = second_of(values, word);
    switch ((uint8_t)head) {
    case SH_SPARSE_OP_DIV:
        return a / b;
    case SH_SPARSE_OP_SQRT:
        return a < 0.0f ? SH_NAN : sh_sqrt(a);
    case SH_SPARSE_OP_MIN:
        return a < b ? a : b;
    case SH_SPARSE_OP_MAX:
        return a > b ? a : b;
    case SH_SPARSE_OP_CLIP:
        return sh_clip(a, -b, b);
    default:
        word = *(*code)++;
        return a <= b ? first_of(values, word) : second_of(values, word);
    }
}

bool sh_evaluate_sparse(const sh_sparse *graph, float *values) {
    const uint32_t *code = graph->code.items;
    const uint32_t *const end = code + graph->code.count;
    float *out = sh_copy(values, graph->constants.items, graph->constants.count) + graph->inputs;
    float poison = 0.0f;
    while (code != end) {
        const uint32_t head = *code++;
        const bool is_sum = (uint8_t)head == SH_SPARSE_OP_SUM;
        const float value = is_sum ? sum_of(head, &code, values) : other_of(head, &code, values);
        *out++ = value;
        poison *= value; /* zero times infinity is NaN */
    }
    return poison == 0.0f;
}

/* Returns how many values there are, with the nodes. */
static uint32_t check_code(sh_reader *reader, sh_words code, uint32_t known) {
    for (uint32_t at = 0; at < code.count && sh_ok(reader); known++) {
        const uint32_t op = code.items[at] & 0xFFu;
        const uint32_t plus = code.items[at] >> 8 & 0xFFu;
        const uint32_t minus = code.items[at++] >> 16;
        const uint32_t words = op == SH_SPARSE_OP_CHOOSE ? 2u : 1u;
        bool fits = op == SH_SPARSE_OP_SUM
                        ? plus + minus > 0 && minus <= SH_MAX_TERMS
                        : op <= SH_SPARSE_OP_CHOOSE && plus == words && minus == 0;
        fits = fits && plus + minus <= code.count - at;
        for (uint32_t i = 0; fits && i < plus + minus; i++) {
            const uint32_t word = code.items[at++];
            fits = !(word & MISALIGNED) && sh_larger(word & 0xFFFFu, word >> 16) < 4 * known;
        }
        sh_require(reader, fits, SH_REFUSAL_BAD_GRAPH);
    }
    return known;
}

static uint32_t known_answer(const sh_sparse *graph, uint32_t probe, float *values) {
    for (uint32_t i = 0; i < graph->inputs; i++) {
        const uint32_t scattered = (probe * graph->inputs + i + 1) * 40503u % 65536u;
        values[graph->constants.count + i] =
            ((float)scattered - 32768.0f) / (float)(1u << (15 + 2 * probe));
    }
    if (!sh_evaluate_sparse(graph, values)) {
        return 0;
    }
    uint32_t total = 0;
    for (uint32_t i = 0; i < graph->size; i++) {
        total = sh_mix(total, sh_word_at(values + i));
    }
    return total;
}

sh_sparse sh_read_sparse(sh_reader *reader, uint32_t inputs) {
    sh_sparse graph = {.constants = sh_take_floats(reader, SH_ANY_COUNT), .inputs = inputs};
    graph.code = sh_take_words(reader, SH_ANY_COUNT);
    sh_require(reader, graph.code.count <= SH_MAX_SPARSE_WORDS, SH_REFUSAL_TOO_LARGE);
    graph.size = check_code(reader, graph.code, graph.constants.count + inputs);
    sh_require(reader, graph.size <= SH_MAX_SPARSE_VALUES, SH_REFUSAL_TOO_LARGE);
    const uint32_t *answers = sh_take_words(reader, SH_SPARSE_PROBES).items;
    sh_require_scratch(reader, graph.size * (uint32_t)sizeof(float));
    for (uint32_t i = 0; i < SH_SPARSE_PROBES && sh_ok(reader); i++) {
        const bool right = known_answer(&graph, i, reader->scratch) == answers[i];
        sh_require(reader, right, SH_REFUSAL_WRONG_ANSWER);
    }
    return graph;
}
