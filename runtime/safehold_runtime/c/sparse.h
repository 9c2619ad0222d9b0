/* Sparse graphs, read in place. The twin of sparse.py. */
#ifndef SH_SPARSE_H
#define SH_SPARSE_H

#include "sections.h"

typedef struct {
    sh_reals constants;
    sh_words code;
    uint32_t inputs;
    uint32_t size; /* how many values it has in all */
} sh_sparse;

/* Checks the next sparse graph, and its known answers. */
sh_sparse sh_read_sparse(sh_reader *reader, uint32_t inputs);

/* `values` has room for all of them. The inputs, which are finite, are in their place after the
 * constants. False if any node is not finite. */
bool sh_evaluate_sparse(const sh_sparse *graph, float *values);

#endif
