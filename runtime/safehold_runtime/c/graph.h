/* Graphs, read in place. The twin of graph.py, and of packed.py's `read_graph`. */
#ifndef SH_GRAPH_H
#define SH_GRAPH_H

#include "sections.h"

typedef struct {
    uint32_t op;
    uint32_t width;
    uint32_t operands; /* how many */
    uint32_t start;    /* of its values */
} sh_node;

typedef struct {
    const sh_node *nodes; /* NULL: there is no graph */
    const uint32_t *links;
    const float *numbers;
    const float *numbers_end;
    uint32_t node_count;
    uint32_t outputs;
} sh_graph;

typedef struct {
    const float *lower;
    const float *upper;
} sh_ranges;

static inline bool sh_within(const float *values, sh_ranges ranges, uint32_t count) {
    bool inside = true;
    for (uint32_t i = 0; i < count; i++) {
        inside = inside && ranges.lower[i] <= values[i] && values[i] <= ranges.upper[i];
    }
    return inside;
}

/* Checks the next graph, and its known answers. `outputs` may be SH_ANY_COUNT. */
sh_graph sh_read_graph(sh_reader *reader, uint32_t inputs, uint32_t outputs);

/* The inputs are at the start of `values`, which has room for those of all nodes. Returns where
 * the outputs are, or NULL if any value on the way is not finite. */
const float *sh_evaluate(const sh_graph *graph, float *values);

#endif
