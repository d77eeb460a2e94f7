/*
 * The arguments that route a call, and those of its function. Ids and offsets may be on a device,
 * so only their presence is checked: families must survive any values.
 */
#include <math.h>

#include "ops/ops.h"

static const float USUAL_ALPHA = 1.702F, USUAL_LIMIT = 7;

/* With `complete`, what the operation needs must be there too. */
static bq_status check_presence(bq_operation op, const bq_call *call, bool complete)
{
    const struct {
        const char *name;
        bool given;
        unsigned bit;
    } members[] = {
        { "x", call->x, BQ_ARG_X },
        { "bias", call->bias, BQ_ARG_BIAS },
        { "ids", call->ids, BQ_ARG_IDS },
        { "offsets", call->offsets, BQ_ARG_OFFSETS },
        { "saved", call->saved, BQ_ARG_SAVED },
        { "routing_weights", call->routing_weights, BQ_ARG_ROUTING_WEIGHTS },
        { "down_bias", call->down_bias, BQ_ARG_DOWN_BIAS },
        { "x_ids", call->x_ids, BQ_ARG_SLOTS },
        { "slot_rows", call->slot_rows != 1, BQ_ARG_SLOTS },
        { "x_slots", call->x_slots != call->tokens, BQ_ARG_SLOTS },
    };
    const bq_operation_row *row = bq_operation_describe(op);
    for (size_t i = 0; i < BQ_COUNT(members); i++) {
        if (members[i].given && !((row->needs | row->allows) & members[i].bit))
            return bq_fail(BQ_ERR_INPUT, "%s takes no %s", row->name, members[i].name);
        if (complete && !members[i].given && row->needs & members[i].bit)
            return bq_fail(BQ_ERR_INPUT, "%s needs %s", row->name, members[i].name);
    }
    return BQ_OK;
}

static bq_status read_slots(const bq_args *args, bq_call *call)
{
    call->slot_rows = args->slot_rows ? args->slot_rows : 1;
    if (call->slot_rows < 0 || call->tokens % call->slot_rows)
        return bq_fail(BQ_ERR_INPUT,
                       "slot_rows is %" PRId64 "; expected a divisor of the %" PRId64 " tokens",
                       args->slot_rows, call->tokens);
    int64_t slots = call->tokens / call->slot_rows;
    call->x_slots = args->x_slots ? args->x_slots : slots;
    if (call->x_slots < 0 || call->x_slots > BQ_MAX_EXTENT / call->slot_rows)
        return bq_fail(BQ_ERR_INPUT, "x_slots is %" PRId64 "; expected 0 to %" PRId64,
                       args->x_slots, BQ_MAX_EXTENT / call->slot_rows);
    if (slots && !args->x_ids && slots % call->x_slots)
        return bq_fail(BQ_ERR_INPUT,
                       "x_slots is %" PRId64 "; with no x_ids it must divide the %" PRId64 " slots",
                       args->x_slots, slots);
    return BQ_OK;
}

bq_status bq_routing_read(const bq_problem *problem, const bq_args *args, bq_call *call)
{
    call->ids = args->ids;
    call->offsets = args->offsets;
    call->saved = args->saved;
    call->x_ids = args->x_ids;
    call->routing_weights = args->routing_weights;
    call->down_bias = args->down_bias;
    call->swiglu_alpha = args->swiglu_alpha != 0 ? args->swiglu_alpha : USUAL_ALPHA;
    call->swiglu_limit = args->swiglu_limit != 0 ? args->swiglu_limit : USUAL_LIMIT;
    if (!isfinite(call->swiglu_alpha) || !(call->swiglu_limit > 0))
        return bq_fail(BQ_ERR_INPUT,
                       "swiglu_alpha is %g and swiglu_limit is %g; expected a finite number, and a "
                       "positive one",
                       call->swiglu_alpha, call->swiglu_limit);
    if (call->tokens * problem->top_k > BQ_MAX_EXTENT)
        return bq_fail(BQ_ERR_INPUT, "tokens times top_k is %" PRId64 "; the limit is %" PRId64,
                       call->tokens * problem->top_k, BQ_MAX_EXTENT);
    if (problem->op == BQ_OP_WEIGHT_GRADIENT && args->y_stride && args->y_stride != problem->k)
        return bq_fail(BQ_ERR_INPUT, "y_stride is %" PRId64 "; weight_gradient needs 0 or k",
                       args->y_stride);
    BQ_TRY(read_slots(args, call));
    return check_presence(problem->op, call, false);
}

bq_status bq_routing_require(const bq_problem *problem, const bq_call *call)
{
    return check_presence(problem->op, call, true);
}
