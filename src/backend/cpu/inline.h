/* Decides which maps are computed once, as roots, and which are recomputed inside their uses. */
#ifndef STEPC_BACKEND_CPU_INLINE_H
#define STEPC_BACKEND_CPU_INLINE_H

#include "backend/cpu/term.h"

enum {
    /* Instructions for a vector that take about as long as writing it to memory and reading it
     * back. */
    STEPC_COST_OF_STORING = 48,
    STEPC_LARGEST_TREE = 40, /* Terms in one root's expression. */
    STEPC_MOST_LEAVES = (STEPC_MAX_PLAIN_OPERANDS - 1) * STEPC_LARGEST_TREE + 1,
};

/* What a root's expression reads from outside itself. */
typedef struct {
    int count;
    const stepc_operand *at[STEPC_MOST_LEAVES];
} stepc_leaves;

/* Without `inlines`, every term is a root. */
void stepc_choose_roots(stepc_terms *terms, bool inlines);

/* Leaves out constants and sizes. */
stepc_leaves stepc_leaves_of(const stepc_term *root);

#endif
