#include "graph.h"

#include "functions.h"
#include "numbers.h"

#define NODE_WORDS 4u
#define PROBES 4u
#define ROWS_AT_ONCE 4u
#define MOST_HELD 8

/* `inputs` is a constant at each call, so they stay in registers. */
__attribute__((always_inline)) static inline float
narrow_rows(const float *weights, const float *x, uint32_t inputs, float *out, uint32_t rows) {
    float held[MOST_HELD];
    float poison = 0.0f;
#pragma GCC unroll 8
    for (uint32_t i = 0; i < inputs; i++) {
        held[i] = x[i];
    }
    for (const float *const end = out + rows; out != end; weights += inputs + 1) {
        float sum = weights[0] * held[0];
#pragma GCC unroll 8
        for (uint32_t i = 1; i < inputs; i++) {
            sum += weights[i] * held[i];
        }
        *out++ = sum += weights[inputs];
        poison *= sum; /* zero times infinity is NaN */
    }
    return poison;
}

/* Rows go four at a time, which shares each load of an input. */
__attribute__((noinline)) static float wide_rows(const float *weights, const float *x,
                                                 uint32_t inputs, float *out, uint32_t rows) {
    const size_t columns = (size_t)inputs + 1;
    const float *const end = x + inputs;
    float poison = 0.0f;
    for (; rows >= ROWS_AT_ONCE; rows -= ROWS_AT_ONCE, weights += ROWS_AT_ONCE * columns) {
        const float *a = weights;
        const float *b = a + columns;
        const float *c = b + columns;
        const float *d = c + columns;
        float sum_a = *a++ * x[0];
        float sum_b = *b++ * x[0];
        float sum_c = *c++ * x[0];
        float sum_d = *d++ * x[0];
        for (const float *next = x + 1; next != end;) {
            const float input = *next++;
            sum_a += *a++ * input;
            sum_b += *b++ * input;
            sum_c += *c++ * input;
            sum_d += *d++ * input;
        }
        *out++ = sum_a += *a;
        *out++ = sum_b += *b;
        *out++ = sum_c += *c;
        *out++ = sum_d += *d;
        poison = poison * sum_a * sum_b * sum_c * sum_d;
    }
    for (; rows > 0; rows--) {
        float sum = *weights++ * x[0];
        for (const float *next = x + 1; next != end;) {
            sum += *weights++ * *next++;
        }
        *out++ = sum += *weights++;
        poison *= sum;
    }
    return poison;
}

/* Each row's products are summed left to right and its bias comes last. Returns zero if all results
 * are finite, else NaN. */
static float dense(const float *weights, const float *x, uint32_t inputs, float *out,
                   uint32_t rows) {
    switch (inputs) {
    case 1:
        return narrow_rows(weights, x, 1, out, rows);
    case 2:
        return narrow_rows(weights, x, 2, out, rows);
    case 3:
        return narrow_rows(weights, x, 3, out, rows);
    case 4:
        return narrow_rows(weights, x, 4, out, rows);
    case 5:
        return narrow_rows(weights, x, 5, out, rows);
    case 6:
        return narrow_rows(weights, x, 6, out, rows);
    case 7:
        return narrow_rows(weights, x, 7, out, rows);
    case MOST_HELD:
        return narrow_rows(weights, x, MOST_HELD, out, rows);
    default:
        return wide_rows(weights, x, inputs, out, rows);
    }
}

static void gather(const sh_node *nodes, const sh_node *node, const uint32_t *links,
                   float *values) {
    const uint32_t *positions = links + node->operands;
    for (uint32_t i = 0; i < node->width; i++) {
        uint32_t position = positions[i];
        uint32_t operand = 0;
        while (operand + 1 < node->operands && position >= nodes[links[operand]].width) {
            position -= nodes[links[operand++]].width;
        }
        values[node->start + i] = values[nodes[links[operand]].start + position];
    }
}

static float binary(uint32_t op, float a, float b) {
    switch (op) {
    case SH_OP_ADD:
        return a + b;
    case SH_OP_SUB:
        return a - b;
    case SH_OP_MUL:
        return a * b;
    case SH_OP_DIV:
        return a / b;
    case SH_OP_MIN:
        return a < b ? a : b;
    case SH_OP_MAX:
        return a > b ? a : b;
    case SH_OP_LESS:
        return a < b ? 1.0f : 0.0f;
    default:
        return a <= b ? 1.0f : 0.0f;
    }
}

static float unary(uint32_t op, float a) {
    switch (op) {
    case SH_OP_NEG:
        return -a;
    case SH_OP_ABS:
        return sh_abs(a);
    case SH_OP_SQRT:
        return a < 0.0f ? SH_NAN : sh_sqrt(a);
    case SH_OP_EXP:
        return sh_exp(a);
    case SH_OP_SIN:
        return sh_sin(a);
    case SH_OP_COS:
        return sh_cos(a);
    case SH_OP_TANH:
        return sh_tanh(a);
    case SH_OP_SIGMOID:
        return sh_sigmoid(a);
    case SH_OP_LOG:
        return sh_log(a);
    case SH_OP_ERF:
        return sh_erf(a);
    default:
        return a;
    }
}

/* On the bits, which saves a float comparison: a finite number is above zero if they are. */
static void relu(const float *x, float *out, uint32_t width) {
    for (const float *const end = x + width; x != end;) {
        const uint32_t bits = sh_word_at(x++);
        const uint32_t kept = bits >> 31 ? 0 : bits;
        memcpy(out++, &kept, sizeof kept);
    }
}

/* False if a result is not finite. */
__attribute__((noinline)) static bool elementwise(const sh_node *nodes, const sh_node *node,
                                                  const uint32_t *links, float *values) {
    const float *first = values + nodes[links[0]].start;
    const float *last = values + nodes[links[node->operands - 1]].start;
    float *out = values + node->start;
    for (uint32_t i = 0; i < node->width; i++) {
        if (node->operands == 1) {
            out[i] = unary(node->op, first[i]);
        } else if (node->operands == 2) {
            out[i] = binary(node->op, first[i], last[i]);
        } else {
            out[i] = first[i] > 0.5f ? values[nodes[links[1]].start + i] : last[i];
        }
    }
    return sh_all_finite(out, node->width);
}

const float *sh_evaluate(const sh_graph *graph, float *values) {
    const sh_node *const nodes = graph->nodes;
    const sh_node *const last = nodes + graph->node_count - 1;
    const uint32_t *links = graph->links;
    const float *numbers = graph->numbers;
    const float *weights = numbers;
    bool finite = sh_all_finite(values, nodes->width);
    for (const sh_node *node = nodes + 1; finite && node <= last; node++) {
        float *out = values + node->start;
        if (node->op == SH_OP_DENSE || node->op == SH_DENSE_AGAIN) {
            const sh_node *x = nodes + *links++;
            if (node->op == SH_OP_DENSE) {
                weights = numbers;
                numbers += (size_t)node->width * (x->width + 1);
            }
            finite = dense(weights, values + x->start, x->width, out, node->width) == 0.0f;
        } else if (node->op == SH_OP_RELU) {
            relu(values + nodes[*links++].start, out, node->width);
        } else if (node->op == SH_OP_CONSTANT) {
            for (uint32_t i = 0; i < node->width; i++) {
                out[i] = *numbers++;
            }
        } else if (node->op == SH_OP_GATHER) {
            gather(nodes, node, links, values);
            links += node->operands + node->width;
        } else {
            finite = elementwise(nodes, node, links, values);
            links += node->operands;
        }
    }
    return finite ? values + last->start : NULL;
}

/* What is left of a graph's sections as its nodes take their shares, and what they read. */
typedef struct {
    sh_words links;
    uint64_t numbers;
    uint64_t values_read;
    uint64_t rows, columns; /* of the last weights */
} shares;

static const uint32_t *take_links(shares *left, uint32_t count) {
    if (count > left->links.count) {
        return NULL;
    }
    left->links.items += count;
    left->links.count -= count;
    return left->links.items - count;
}

static bool take_numbers(shares *left, uint64_t count) {
    const bool enough = count <= left->numbers;
    left->numbers -= enough ? count : 0;
    return enough;
}

static bool positions_fit(shares *left, uint32_t width, uint64_t laid_out) {
    const uint32_t *positions = take_links(left, width);
    bool fit = positions != NULL;
    for (uint32_t i = 0; fit && i < width; i++) {
        fit = positions[i] < laid_out && positions[i] <= INT32_MAX;
    }
    return fit;
}

static bool node_fits(const sh_node *nodes, uint32_t index, shares *left) {
    const sh_node *node = nodes + index;
    const uint32_t *operands = take_links(left, node->operands);
    if (operands == NULL || node->width == 0 || (node->op == SH_OP_INPUT) != (index == 0)) {
        return false;
    }
    uint64_t laid_out = 0;
    bool same_widths = true;
    for (uint32_t i = 0; i < node->operands; i++) {
        if (operands[i] >= index) {
            return false;
        }
        laid_out += nodes[operands[i]].width;
        same_widths = same_widths && nodes[operands[i]].width == node->width;
    }
    left->values_read += laid_out;
    switch (node->op) {
    case SH_OP_INPUT:
        return true;
    case SH_OP_CONSTANT:
        return node->operands == 0 && take_numbers(left, node->width);
    case SH_OP_GATHER:
        return positions_fit(left, node->width, laid_out);
    case SH_OP_DENSE:
        left->rows = node->width;
        left->columns = laid_out;
        return node->operands == 1 && take_numbers(left, node->width * (laid_out + 1));
    case SH_DENSE_AGAIN:
        return node->operands == 1 && node->width == left->rows && laid_out == left->columns;
    case SH_OP_WHERE:
        return same_widths && node->operands == 3;
    default:
        return same_widths && node->op <= SH_OP_ERF &&
               node->operands == (node->op < SH_OP_WHERE ? 2u : 1u);
    }
}

static bool overlap(const sh_node *a, const sh_node *b) {
    return a->start < b->start + b->width && b->start < a->start + a->width;
}

/* Whether no node lies on the input, or on a value that is still to be read. */
static bool keeps_operands(const sh_graph *graph) {
    const sh_node *nodes = graph->nodes;
    const uint32_t *links = graph->links;
    uint32_t spans = 0;
    bool apart = nodes->start == 0;
    for (uint32_t i = 1; apart && i < graph->node_count; i++) {
        apart = nodes[i].start <= SH_MAX_VALUES - nodes[i].width && !overlap(nodes, nodes + i);
        for (uint32_t j = 0; apart && j < nodes[i].operands; j++) {
            spans += i - links[j];
            apart = spans <= SH_MAX_SPANS;
            for (uint32_t later = links[j] + 1; apart && later <= i; later++) {
                apart = !overlap(nodes + links[j], nodes + later);
            }
        }
        links += nodes[i].operands + (nodes[i].op == SH_OP_GATHER ? nodes[i].width : 0);
    }
    return apart;
}

/* Returns how many values' room the nodes take. */
static uint32_t check_nodes(sh_reader *reader, const sh_graph *graph, shares left) {
    uint64_t values = 0;
    uint32_t room = 0;
    bool in_place = true;
    for (uint32_t i = 0; i < graph->node_count; i++) {
        in_place = in_place && graph->nodes[i].start == values;
        values += graph->nodes[i].width;
        const uint32_t end = graph->nodes[i].start + graph->nodes[i].width;
        room = end > room ? end : room;
    }
    sh_require(reader, values <= SH_MAX_VALUES, SH_REFUSAL_TOO_LARGE);
    for (uint32_t i = 0; i < graph->node_count && sh_ok(reader); i++) {
        sh_require(reader, node_fits(graph->nodes, i, &left), SH_REFUSAL_BAD_GRAPH);
    }
    const bool all_used = left.links.count == 0 && left.numbers == 0;
    sh_require(reader, graph->node_count > 0 && all_used, SH_REFUSAL_BAD_GRAPH);
    sh_require(reader, left.values_read <= SH_MAX_OPERAND_VALUES, SH_REFUSAL_TOO_LARGE);
    sh_require(reader, in_place || (sh_ok(reader) && keeps_operands(graph)), SH_REFUSAL_BAD_GRAPH);
    return room;
}

static void check_known_answers(sh_reader *reader, const sh_graph *graph, uint32_t inputs) {
    const float *probe = sh_take_floats(reader, PROBES * inputs).items;
    const float *answer = sh_take_any_floats(reader, PROBES * graph->outputs).items;
    for (uint32_t i = 0; i < PROBES && sh_ok(reader); i++, probe += inputs) {
        memcpy(reader->scratch, probe, inputs * sizeof(float));
        const float *outputs = sh_evaluate(graph, reader->scratch);
        for (uint32_t j = 0; j < graph->outputs; j++) {
            const uint32_t bits = outputs ? sh_word_at(outputs + j) : SH_NAN_BITS;
            sh_require(reader, bits == sh_word_at(answer++), SH_REFUSAL_WRONG_ANSWER);
        }
    }
}

sh_graph sh_read_graph(sh_reader *reader, uint32_t inputs, uint32_t outputs) {
    const sh_words table = sh_take_words(reader, SH_ANY_COUNT);
    const sh_words links = sh_take_words(reader, SH_ANY_COUNT);
    const sh_reals numbers = sh_take_floats(reader, SH_ANY_COUNT);
    sh_require(reader, table.count <= NODE_WORDS * SH_MAX_NODES, SH_REFUSAL_TOO_LARGE);
    sh_require(reader, table.count % NODE_WORDS == 0, SH_REFUSAL_BAD_SECTION);
    sh_graph graph = {(const void *)table.items,
                      links.items,
                      numbers.items,
                      numbers.items + numbers.count,
                      table.count / NODE_WORDS,
                      0};
    const uint32_t values = check_nodes(reader, &graph, (shares){links, numbers.count, 0, 0, 0});
    if (sh_ok(reader)) {
        graph.outputs = graph.nodes[graph.node_count - 1].width;
        const bool outputs_fit = outputs == SH_ANY_COUNT || outputs == graph.outputs;
        sh_require(reader, graph.nodes->width == inputs && outputs_fit, SH_REFUSAL_BAD_GRAPH);
        sh_require_scratch(reader, values * (uint32_t)sizeof(float));
        check_known_answers(reader, &graph, inputs);
    }
    return graph;
}
