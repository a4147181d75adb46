/* A tensor is narrow when it lies between the inputs and a later contraction or pooling of its own
 * pass. That leaves float32 to weights, their gradients, logits and the loss. Those that a
 * contraction does not read itself must also be of a tame range, which leaves out statistics,
 * exponentials and masked scores. */
#include "backend/cpu/storage.h"

#include <math.h>

#include "backend/cpu/fuse.h"

static bool takes_narrow_operands(const stepc_term *term)
{
    return term->kind == STEPC_TERM_KERNEL && term->problem->fixed.kind < STEPC_KERNEL_GATHER;
}

static bool is_pooling(const stepc_term *term)
{
    return takes_narrow_operands(term) && term->problem->fixed.kind >= STEPC_KERNEL_MAX_POOL;
}

static bool is_square(const stepc_term *term)
{
    return term->op == &stepc_op_mul && term->operands[0].term == term->operands[1].term;
}

static stepc_magnitude own_magnitude(const stepc_term *term)
{
    if (term->kind == STEPC_TERM_CONSTANT) {
        double size = fabs(term->node->attr.number);
        return size > STEPC_LARGEST_F16 && isfinite(size) ? STEPC_MAGNITUDE_HUGE
                                                          : STEPC_MAGNITUDE_TAME;
    }
    bool is_wide = term->dtype != STEPC_F32 || term->kind == STEPC_TERM_INPUT ||
                   term->kind == STEPC_TERM_RESULT || stepc_is_reduction(term) || is_square(term) ||
                   (term->op && term->op->range == STEPC_RANGE_WIDE);
    return is_wide && term->dtype != STEPC_BOOL ? STEPC_MAGNITUDE_WIDE : STEPC_MAGNITUDE_TAME;
}

static bool inherits_magnitude(const stepc_term *term)
{
    return (term->kind == STEPC_TERM_MAP || term->kind == STEPC_TERM_PIECE || is_pooling(term)) &&
           term->dtype != STEPC_BOOL && !(term->op && term->op->range == STEPC_RANGE_BOUNDED);
}

static void note_sources(stepc_term *term)
{
    stepc_term *whole = term->kind == STEPC_TERM_PIECE ? term->target : term;
    whole->follows_batch =
        whole->follows_batch || term->kind == STEPC_TERM_INPUT || !stepc_dim_is_fixed(term->count);
    if (own_magnitude(term) > whole->magnitude)
        whole->magnitude = own_magnitude(term);
    for (int i = 0; i < term->operand_count; i++) {
        const stepc_term *source = term->operands[i].term;
        whole->follows_batch = whole->follows_batch || source->follows_batch;
        /* A statistic that is stretched over a tensor only shifts or scales it. */
        bool matters = source->magnitude == STEPC_MAGNITUDE_HUGE ||
                       !stepc_walk_repeats(&term->operands[i].walk);
        if (inherits_magnitude(term) && matters && source->magnitude > whole->magnitude)
            whole->magnitude = source->magnitude;
    }
}

static bool needs_exact_operands(const stepc_term *term)
{
    return term->kind >= STEPC_TERM_ASSIGN && !takes_narrow_operands(term);
}

/* A softmax takes the maximum of its scores, which may hold a huge mask that came as data. */
static bool reads_scores(const stepc_term *term)
{
    if (stepc_is_reduction(term))
        return term->reduction == STEPC_REDUCE_MAX;
    return term->kind == STEPC_TERM_MAP && term->is_score;
}

static void note_uses(const stepc_term *term)
{
    const stepc_term *whole = term->kind == STEPC_TERM_PIECE ? term->target : term;
    for (int i = 0; i < term->operand_count; i++) {
        stepc_term *source = term->operands[i].term;
        bool is_in_pass = source->node->phase == term->node->phase;
        source->stays_exact = source->stays_exact || needs_exact_operands(term);
        source->is_score = source->is_score || reads_scores(term);
        if (is_in_pass && takes_narrow_operands(term) && !is_pooling(term))
            source->is_factor = true;
        if (is_in_pass && (takes_narrow_operands(term) || whole->reaches_kernel))
            source->reaches_kernel = true;
        else if (term->node->phase == STEPC_PHASE_FORWARD)
            source->stays_exact = true; /* The loss reads it too. */
    }
}

static bool can_be_narrow(const stepc_term *term)
{
    bool is_written_by_code = (term->kind == STEPC_TERM_MAP && !term->is_per_row) ||
                              term->kind == STEPC_TERM_JOIN || stepc_takes_epilogue(term);
    bool is_tame = term->magnitude == STEPC_MAGNITUDE_TAME &&
                   (!term->is_score || term->kind == STEPC_TERM_KERNEL);
    return is_written_by_code && term->is_stored && term->dtype == STEPC_F32 && !term->is_output &&
           !term->stays_exact && term->node->phase != STEPC_PHASE_UPDATE && term->follows_batch &&
           term->reaches_kernel &&
           (term->is_factor ? term->magnitude != STEPC_MAGNITUDE_HUGE : is_tame);
}

/* Kernels write only float32, so a narrow result becomes the first member of its own epilogue. */
static bool store_from_epilogue(stepc_terms *terms, stepc_term *result)
{
    stepc_term *kernel = STEPC_NEW(terms->region, stepc_term, 1);
    stepc_operand *tile = STEPC_NEW(terms->region, stepc_operand, 1);
    if (!kernel || !tile)
        return false;
    stepc_group *group = result->group;
    *kernel = *result;
    kernel->is_stored = false;
    group->anchor = kernel;
    tile->term = kernel;
    stepc_walk_append(&tile->walk, kernel->count, stepc_fixed(1));
    result->kind = STEPC_TERM_MAP;
    result->operands = tile;
    result->operand_count = 1;
    result->next_in_group = group->first_member;
    group->first_member = result;
    group->member_count++;
    return true;
}

bool stepc_choose_storage(stepc_terms *terms, stepc_storage narrow)
{
    for (stepc_term *term = terms->first; term; term = term->next)
        note_sources(term);
    for (const stepc_term *term = terms->last; term; term = term->previous)
        if (!term->is_dead)
            note_uses(term);
    for (stepc_term *term = terms->first; term; term = term->next) {
        if (!can_be_narrow(term))
            continue;
        if (term->kind == STEPC_TERM_KERNEL && !store_from_epilogue(terms, term))
            return false;
        term->storage = narrow;
    }
    return true;
}
