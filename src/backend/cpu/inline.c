#include "backend/cpu/inline.h"

#include "backend/cpu/breaks.h"

static bool repeats_earlier_operand(const stepc_term *term, int operand)
{
    for (int i = 0; i < operand; i++)
        if (term->operands[i].term == term->operands[operand].term)
            return true;
    return false;
}

/* Also makes a root of whatever is needed in memory. */
static void count_uses(stepc_terms *terms, bool inlines)
{
    for (stepc_term *term = terms->last; term; term = term->previous) {
        bool is_effect = stepc_writes_variable(term) || term->kind == STEPC_TERM_CHECK;
        const stepc_term *used = term->kind == STEPC_TERM_PIECE ? term->target : term;
        term->is_dead = used->uses == 0 && !term->is_output && !is_effect;
        if (term->is_dead)
            continue;
        if (!inlines || term->kind != STEPC_TERM_MAP || term->is_output)
            term->is_root = true;
        for (int i = 0; i < term->operand_count; i++) {
            stepc_operand *operand = &term->operands[i];
            operand->term->uses += !repeats_earlier_operand(term, i);
            if (is_effect || !stepc_is_generated(term) || !stepc_is_aligned(operand))
                operand->term->is_root = true;
        }
    }
}

/* Counts to two the different tensors that the term reads in full. */
static void note_wide_read(stepc_term *term, const stepc_term *read)
{
    if (term->wide_reads == 0 || term->wide_read != read)
        term->wide_reads = term->wide_reads == 0 ? 1 : 2;
    term->wide_read = read;
}

static bool try_to_inline(stepc_term *term, const stepc_term *inner)
{
    stepc_breaks breaks = term->breaks;
    if (term->tree_size + inner->tree_size > STEPC_LARGEST_TREE ||
        !stepc_merge_breaks(&breaks, term->domain, &inner->breaks, stepc_fixed(1)))
        return false;
    if (stepc_is_reduction(term) &&
        !stepc_dim_equal(stepc_innermost_loop(&breaks, term->domain), term->columns))
        return false;
    term->breaks = breaks;
    term->tree_size += inner->tree_size;
    term->tree_cost += inner->tree_cost;
    if (inner->wide_reads > 0)
        note_wide_read(term, inner->wide_read);
    if (inner->wide_reads > 1)
        term->wide_reads = 2;
    return true;
}

static void grow_tree(stepc_term *term)
{
    /* A term's own walks all follow the axes of one shape, so they always fit together. */
    for (int i = 0; i < term->operand_count; i++)
        stepc_add_walk_breaks(&term->breaks, term->domain, &term->operands[i].walk);
    stepc_add_walk_breaks(&term->breaks, term->domain, &term->destination.walk);
    if (stepc_is_reduction(term))
        stepc_add_break(&term->breaks, term->domain, term->columns);
    term->tree_size = 1;
    term->tree_cost = 1 + (term->op ? term->op->extra_cost : 0);

    for (int i = 0; i < term->operand_count; i++) {
        stepc_term *inner = term->operands[i].term;
        if (stepc_is_inlined(inner) &&
            (repeats_earlier_operand(term, i) || try_to_inline(term, inner)))
            continue;
        inner->is_root = true;
        if (!stepc_is_immediate(inner) && !stepc_walk_repeats(&term->operands[i].walk))
            note_wide_read(term, inner);
    }
}

void stepc_choose_roots(stepc_terms *terms, bool inlines)
{
    count_uses(terms, inlines);
    for (stepc_term *term = terms->first; term; term = term->next) {
        if (term->is_dead || !stepc_is_generated(term))
            continue;
        grow_tree(term);
        /* Recomputing from one tensor reads no more than loading the result would, and saves
         * keeping it: a normalized input or an activation's slope is never stored. */
        if (term->uses > 1 && (term->wide_reads > 1 || term->tree_cost > STEPC_COST_OF_STORING))
            term->is_root = true;
    }
}

static void collect_leaves(const stepc_term *term, stepc_leaves *leaves)
{
    for (int i = 0; i < term->operand_count; i++) {
        const stepc_term *inner = term->operands[i].term;
        if (inner->kind == STEPC_TERM_CONSTANT || inner->kind == STEPC_TERM_SIZE)
            continue;
        if (!stepc_is_inlined(inner))
            leaves->at[leaves->count++] = &term->operands[i];
        else if (!repeats_earlier_operand(term, i))
            collect_leaves(inner, leaves);
    }
}

stepc_leaves stepc_leaves_of(const stepc_term *root)
{
    stepc_leaves leaves = {0};
    collect_leaves(root, &leaves);
    return leaves;
}
