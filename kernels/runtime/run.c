/*
 * A call: check the arguments, find the plan, launch. This is on every token's path, so it takes no
 * lock and allocates nothing. bq_op_explain goes through the same steps, and so cannot disagree.
 */
#include "runtime/runtime.h"

/* Rows of memory, in bytes. */
typedef struct region {
    uintptr_t start;
    uint64_t width, stride, extent;
} region;

static bq_status describe_rows(uint64_t element, const char *name, const void *start, int64_t rows,
                               int64_t width, int64_t stride, region *out)
{
    if (stride < width)
        return bq_fail(BQ_ERR_INPUT, "%s_stride is %" PRId64 "; expected 0, or at least %" PRId64,
                       name, stride, width);
    if (!bq_is_aligned(start, element))
        return bq_fail(BQ_ERR_INPUT, "%s is not aligned to its %d-byte elements", name,
                       (int)element);
    int64_t stride_bytes = 0;
    int64_t all_bytes = 0;
    uintptr_t end = 0;
    if (__builtin_mul_overflow(stride, element, &stride_bytes) ||
        __builtin_mul_overflow(stride_bytes, rows, &all_bytes) ||
        __builtin_add_overflow((uintptr_t)start, all_bytes, &end))
        return bq_fail(BQ_ERR_INPUT,
                       "%" PRId64 " rows of %s, %" PRId64 " elements apart, do not fit in memory",
                       rows, name, stride);
    uint64_t width_bytes = (uint64_t)width * element;
    *out = (region){ (uintptr_t)start, width_bytes, (uint64_t)stride_bytes,
                     (uint64_t)(all_bytes - stride_bytes) + width_bytes };
    return BQ_OK;
}

static bool holds(const region *rows, uintptr_t address)
{
    uint64_t offset = address - rows->start;
    return offset < rows->extent && offset % rows->stride < rows->width;
}

/* Finds any overlap of contiguous regions, and never refuses rows that only interleave. */
static bool overlap(const region *a, const region *b)
{
    return a->start && b->start && (holds(a, b->start) || holds(b, a->start));
}

typedef struct array {
    const char *name;
    const void *start;
    size_t element;
    int64_t count;
} array;

static bq_status check_arrays(const array *arrays, size_t count, const region *y)
{
    for (const array *each = arrays; each < arrays + count; each++) {
        region memory = { 0 };
        BQ_TRY(describe_rows(each->element, each->name, each->start, 1, each->count, each->count,
                             &memory));
        if (overlap(y, &memory))
            return bq_fail(BQ_ERR_INPUT, "y overlaps %s", each->name);
    }
    return BQ_OK;
}

/* Only arrays that the problem has can be set. */
static bq_status check_routing_memory(const bq_op *op, const bq_call *call, const region *y)
{
    const bq_geometry *sizes = &op->geometry;
    int64_t picks = call->tokens / call->slot_rows * sizes->picks;
    int64_t saved_rows = sizes->fixed_rows ? call->tokens : sizes->experts * op->problem.n;
    const array arrays[] = {
        { "saved", call->saved, op->element_bytes, call->saved ? saved_rows * op->problem.k : 1 },
        { "ids", call->ids, sizeof(int32_t), picks },
        { "x_ids", call->x_ids, sizeof(int32_t), picks },
        { "offsets", call->offsets, sizeof(int32_t), sizes->experts + 1 },
        { "routing_weights", call->routing_weights, sizeof(float), picks },
        { "down_bias", call->down_bias, op->element_bytes, sizes->experts * sizes->outputs },
    };
    return check_arrays(arrays, BQ_COUNT(arrays), y);
}

static bq_status check_scaling_memory(const bq_op *op, const bq_call *call, const region *y)
{
    const bq_problem *problem = &op->problem;
    bq_activations x = bq_call_activations(problem, call);
    bq_activation_sizes sizes = bq_activation_sizes_of(x.format, x.k);
    int64_t scales =
        (x.rows - 1) * x.scale_row_stride + (sizes.blocks - 1) * x.scale_column_stride + 1;
    const array arrays[] = {
        { "x_scales", x.scales, (size_t)sizes.scale_bytes, scales },
        { "x_tensor_scale", x.tensor_scale, sizeof(float), 1 },
        { "intermediate_tensor_scale", call->intermediate_tensor_scale, sizeof(float), 1 },
        { "intermediates", call->intermediates, op->element_bytes,
          call->tokens * op->geometry.picks * (call->intermediates ? problem->intermediate : 1) },
    };
    return check_arrays(arrays, BQ_COUNT(arrays), y);
}

/* Nothing that a call writes may overlap anything else, but y may be the residual itself. */
static bq_status check_fusion_memory(const bq_op *op, const bq_call *call, const region *x,
                                     const region *y, const region *bias)
{
    enum { GAINED, Y_SQUARES, OUTPUTS };
    const bq_fused_args *fusion = call->fusion;
    int64_t n = op->problem.n, tokens = call->tokens;
    int64_t y_count = bq_square_count(n), x_count = bq_square_count(op->problem.k);
    bool in_place =
        fusion->residual == call->y && (tokens == 1 || fusion->residual_stride == call->y_stride);
    struct {
        const char *name;
        const void *start;
        size_t element;
        int64_t rows, width, stride;
        region memory;
    } all[] = {
        [GAINED] = { "gained", fusion->gained, op->element_bytes, tokens, n,
                     fusion->gained_stride },
        [Y_SQUARES] = { "y_squares", fusion->y_squares, sizeof(float), tokens, y_count, y_count },
        { "residual", in_place ? NULL : fusion->residual, op->element_bytes, tokens, n,
          fusion->residual_stride },
        { "gain", fusion->gain, op->element_bytes, 1, n, n },
        { "x_squares", fusion->x_squares, sizeof(float), tokens, x_count, x_count },
        { "x", .memory = *x },
        { "the bias", .memory = *bias },
    };
    for (size_t i = 0; i < BQ_COUNT(all); i++) {
        if (all[i].start)
            BQ_TRY(describe_rows(all[i].element, all[i].name, all[i].start, all[i].rows,
                                 all[i].width, all[i].stride, &all[i].memory));
        if (overlap(y, &all[i].memory))
            return bq_fail(BQ_ERR_INPUT, "y overlaps %s", all[i].name);
        for (size_t output = 0; output < i && output < OUTPUTS; output++)
            if (overlap(&all[output].memory, &all[i].memory))
                return bq_fail(BQ_ERR_INPUT, "%s overlaps %s", all[output].name, all[i].name);
    }
    return BQ_OK;
}

static bq_status check_memory(const bq_op *op, const bq_call *call)
{
    const bq_geometry *sizes = &op->geometry;
    int64_t x_rows = op->plain ? call->tokens : call->x_slots * call->slot_rows;
    region x = { 0 };
    region y = { 0 };
    region bias = { 0 };
    bool codes = op->problem.scaling == BQ_SCALING_PREQUANTIZED;
    int64_t x_width =
        codes ? bq_activation_sizes_of(bq_activation_format(&op->problem), sizes->inputs).code_bytes
              : sizes->inputs;
    BQ_TRY(describe_rows(codes ? 1 : op->element_bytes, "x", call->x, x_rows, x_width,
                         call->x_stride, &x));
    BQ_TRY(describe_rows(op->output_bytes, "y", call->y, bq_output_rows(sizes, call->tokens),
                         sizes->outputs, call->y_stride, &y));
    if (call->bias)
        BQ_TRY(describe_rows(op->element_bytes, "bias", call->bias, sizes->experts, sizes->width,
                             sizes->width, &bias));
    if (overlap(&y, &x) || overlap(&y, &bias))
        return bq_fail(BQ_ERR_INPUT, "y overlaps %s", overlap(&y, &x) ? "x" : "the bias");
    if (!bq_is_aligned(call->workspace, BQ_ALIGNMENT))
        return bq_fail(BQ_ERR_INPUT, "the workspace is not aligned to %d bytes", BQ_ALIGNMENT);
    if (op->problem.quantize_activations)
        BQ_TRY(check_scaling_memory(op, call, &y));
    if (call->fusion)
        BQ_TRY(check_fusion_memory(op, call, &x, &y, &bias));
    return op->plain ? BQ_OK : check_routing_memory(op, call, &y);
}

static bq_status check_other_weight(const bq_op *op, const bq_weight *other)
{
    if (other->context != op->weight->context)
        return bq_fail(BQ_ERR_INPUT, "the call's weight belongs to another context");
    if (other->layout != op->weight->layout)
        return bq_fail(BQ_ERR_INPUT, "the call's weight is in layout %s; expected %s",
                       other->layout->name, op->weight->layout->name);
    return bq_weight_suits(other, "the operation", &op->problem);
}

static bq_status read_call(const bq_op *op, const bq_args *args, bq_call *call,
                           bq_fused_args *fusion, bq_weight **used)
{
    bq_args resized;
    if (args->size != sizeof *args) {
        BQ_TRY(bq_struct_read("bq_args", args, &resized, sizeof resized));
        args = &resized;
    }
    const bq_weight *weight = *used = args->weight ? (bq_weight *)args->weight : op->weight;
    *call = (bq_call){
        .tokens = args->tokens,
        .x = args->x,
        .bias = args->bias,
        .y = args->y,
        .x_stride = args->x_stride ? args->x_stride : op->geometry.inputs,
        .y_stride = args->y_stride ? args->y_stride : op->geometry.outputs,
        .weights = weight->packed,
        .too_narrow = weight->too_narrow >> op->problem.activation & 1,
        .too_narrow_across = weight->too_narrow_across >> op->problem.activation & 1,
        .unfoldable = weight->too_narrow & BQ_UNFOLDABLE,
        .workspace = args->workspace,
        .workspace_bytes = args->workspace_bytes,
    };
    BQ_TRY(bq_check_tokens(call->tokens, 0));
    if (!op->plain)
        BQ_TRY(bq_routing_read(&op->problem, args, call));
    BQ_TRY(bq_scaling_read(&op->problem, args, call));
    BQ_TRY(bq_fusion_read(&op->problem, args, fusion));
    call->fusion = bq_problem_fuses(&op->problem) ? fusion : NULL;
    return weight == op->weight ? BQ_OK : check_other_weight(op, weight);
}

static bq_call contiguous_call(const bq_problem *problem, int64_t tokens)
{
    bq_geometry sizes = bq_problem_geometry(problem);
    return (bq_call){ .tokens = tokens,
                      .x_stride = sizes.inputs,
                      .y_stride = sizes.outputs,
                      .slot_rows = 1,
                      .x_slots = tokens };
}

static const char *declines(const bq_loaded *loaded, const bq_call *call)
{
    return loaded->family->declines ? loaded->family->declines(&loaded->instance, call) : NULL;
}

/* Only a GPU's launches can be captured, and so outlive the survey that allowed them. */
unsigned bq_loaded_reliance(const bq_loaded *loaded)
{
    const bq_site *site = &loaded->instance.site;
    if (!site->device->driver->gpu)
        return 0;
    bq_call along = contiguous_call(site->problem, 1), across = along, span = along, row = along;
    span.unfoldable = BQ_UNFOLDABLE_SPAN, row.unfoldable = BQ_UNFOLDABLE_ROW;
    along.too_narrow = across.too_narrow_across = true;
    unsigned type = 1U << site->problem->activation;
    return bq_narrow_bits((declines(loaded, &along) ? type : 0) |
                              (declines(loaded, &span) ? BQ_UNFOLDABLE_SPAN : 0) |
                              (declines(loaded, &row) ? BQ_UNFOLDABLE_ROW : 0),
                          declines(loaded, &across) ? type : 0);
}

static size_t workspace_of(const bq_loaded *loaded, int64_t tokens)
{
    const bq_family *family = loaded->family;
    return family->workspace_bytes ? family->workspace_bytes(&loaded->instance, tokens) : 0;
}

static size_t staging_of(const bq_loaded *loaded, const bq_call *call)
{
    const bq_family *family = loaded->family;
    return family->staging_bytes ? family->staging_bytes(&loaded->instance, call) : 0;
}

static bool fits(const bq_loaded *loaded, const bq_call *call)
{
    return workspace_of(loaded, call->tokens) + staging_of(loaded, call) <= call->workspace_bytes;
}

static int64_t first_tokens(const bq_op *op, size_t route)
{
    return route ? op->routes[route - 1].max_tokens + 1 : 1;
}

static size_t route_of(const bq_op *op, int64_t tokens)
{
    size_t low = 0;
    for (size_t high = op->schedule.count - 1; low < high;) {
        size_t middle = (low + high) / 2;
        if (tokens > op->routes[middle].max_tokens)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Whether every plan declines the call's weights as such, so that all calls on them fall back. */
static bool needs_last_resort(const bq_op *op, const bq_call *call)
{
    bq_call any = contiguous_call(&op->problem, 1);
    any.too_narrow = call->too_narrow;
    any.too_narrow_across = call->too_narrow_across;
    any.unfoldable = call->unfoldable;
    for (size_t i = 0; i < op->schedule.count; i++)
        if (!declines(op->routes[i].loaded, &any))
            return false;
    return true;
}

/*
 * Tries the other routes in order of the ratio between their token counts and the call's. Under
 * `auto`, being declined never costs a call accuracy. A batch-invariant problem's routes all have
 * one order and form, but its last resort has its own.
 */
static const bq_loaded *nearest_willing(const bq_op *op, size_t route, const bq_call *call)
{
    size_t below = route;
    size_t above = route + 1;
    double tokens = (double)call->tokens;
    while (below > 0 || above < op->schedule.count) {
        bool go_up = below == 0 || (above < op->schedule.count &&
                                    (double)first_tokens(op, above) / tokens <=
                                        tokens / (double)op->routes[below - 1].max_tokens);
        const bq_loaded *loaded = op->routes[go_up ? above++ : --below].loaded;
        bool allowed = op->problem.batch_invariant ||
                       !(op->problem.quantize_auto && loaded->form.quantize_activations);
        if (allowed && !declines(loaded, call) && fits(loaded, call))
            return loaded;
    }
    if (op->problem.batch_invariant && !needs_last_resort(op, call))
        return NULL;
    return op->last_resort && fits(op->last_resort, call) ? op->last_resort : NULL;
}

typedef struct decision {
    size_t route;
    const bq_loaded *loaded;
    const char *declined; /* why the route's own plan is not the one */
} decision;

static bq_status decide(const bq_op *op, const bq_weight *weight, const bq_call *call,
                        decision *out)
{
    BQ_TRY(check_memory(op, call));
    size_t route = route_of(op, call->tokens);
    const bq_route *ways = &op->routes[route];
    const bq_loaded *own = ways->dependent && weight->unchanging ? ways->dependent : ways->loaded;
    *out = (decision){ route, own, declines(own, call) };
    if (!out->declined && staging_of(own, call) && !fits(own, call))
        out->declined = "x is not aligned, and the workspace has no room for a copy";
    if (out->declined) {
        const bq_loaded *other = nearest_willing(op, route, call);
        if (!other)
            return bq_fail(
                BQ_ERR_UNSUPPORTED, "%s declines this call: %s%s", own->family->name, out->declined,
                op->problem.batch_invariant ? "; any other plan would give other bits" : "");
        out->loaded = other;
    }
    size_t needed = workspace_of(out->loaded, call->tokens);
    if (needed > call->workspace_bytes)
        return bq_fail(BQ_ERR_INPUT,
                       "%s needs %zu bytes of workspace for %" PRId64
                       " tokens, and has %zu; see bq_op_workspace_bytes",
                       out->loaded->family->name, needed, call->tokens, call->workspace_bytes);
    return BQ_OK;
}

/* With no tokens, every sum of a weight gradient is empty. */
static bq_status clear_fixed_rows(const bq_op *op, void *y, bq_stream stream)
{
    BQ_REQUIRE(y);
    const bq_device *device = &op->weight->context->device;
    size_t bytes = (size_t)(op->geometry.fixed_rows * op->geometry.outputs) * op->output_bytes;
    return device->driver->fill(device, y, 0, bytes, stream);
}

bq_status bq_op_run(const bq_op *op, const bq_args *args, bq_stream stream)
{
    BQ_REQUIRE(op);
    BQ_REQUIRE(args);
    bq_call call;
    bq_fused_args fusion;
    bq_weight *weight = op->weight;
    BQ_TRY(read_call(op, args, &call, &fusion, &weight));
    if (call.tokens == 0)
        return op->geometry.fixed_rows ? clear_fixed_rows(op, call.y, stream) : BQ_OK;
    bool has_x = call.x || !op->geometry.inputs;
    if (!has_x || !call.y)
        return bq_fail(BQ_ERR_INPUT, "%s is NULL", has_x ? "y" : "x");
    if (!op->plain)
        BQ_TRY(bq_routing_require(&op->problem, &call));
    BQ_TRY(bq_scaling_require(&op->problem, &call));
    if (call.fusion)
        BQ_TRY(bq_fusion_require(&op->problem, &fusion));
    if (!call.workspace)
        call.workspace_bytes = 0;
    decision made = { 0, op->routes->loaded, NULL };
    BQ_TRY(decide(op, weight, &call, &made));
    if (made.loaded->relies_on & ~weight->relied_on)
        weight->relied_on |= made.loaded->relies_on;
    if (!made.loaded->form.quantize_activations) {
        call.x_scales = call.intermediates = NULL;
        call.x_tensor_scale = call.intermediate_tensor_scale = NULL;
    }
    return made.loaded->family->launch(&made.loaded->instance, &call, stream);
}

bq_status bq_op_explain(const bq_op *op, const bq_args *args, bq_choice *choice)
{
    BQ_REQUIRE(op);
    BQ_REQUIRE(args);
    bq_call call;
    bq_fused_args fusion;
    bq_weight *weight = op->weight;
    BQ_TRY(read_call(op, args, &call, &fusion, &weight));
    if (call.tokens == 0)
        call.tokens = call.slot_rows = call.x_slots = 1;
    if (!call.workspace && !call.workspace_bytes)
        call.workspace_bytes = bq_op_workspace_bytes(op, call.tokens);
    decision made = { 0, op->routes->loaded, NULL };
    BQ_TRY(decide(op, weight, &call, &made));
    const bq_span *span = &op->schedule.spans[made.route];
    bq_choice ours = {
        .source = made.declined ? BQ_SOURCE_FALLBACK : span->source,
        .strategy = made.loaded->family->strategy,
        .family = made.loaded->family->name,
        .params = made.loaded->params,
        .layout = op->weight->layout->name,
        .reason = made.declined ? made.declined : span->reason,
        .min_tokens = first_tokens(op, made.route),
        .max_tokens = span->max_tokens,
        .workspace_bytes = workspace_of(made.loaded, call.tokens) + staging_of(made.loaded, &call),
        .quantized = made.loaded->form.quantize_activations,
    };
    return bq_struct_write("bq_choice", &ours, sizeof ours, choice);
}

/* Any route's plan may have to copy the largest x, as it takes the calls that others decline. */
size_t bq_op_workspace_bytes(const bq_op *op, int64_t max_tokens)
{
    int64_t last = bq_min(max_tokens, BQ_MAX_EXTENT);
    if (!op || last <= 0)
        return 0;
    bq_call misaligned = contiguous_call(&op->problem, last);
    misaligned.x = (const void *)op->element_bytes; // NOLINT(performance-no-int-to-ptr)
    size_t most = op->last_resort ? workspace_of(op->last_resort, last) : 0;
    for (size_t i = 0; i < op->schedule.count && first_tokens(op, i) <= last; i++) {
        const bq_route *route = &op->routes[i];
        const bq_loaded *const ways[] = { route->loaded, route->dependent };
        for (size_t j = 0; j < BQ_COUNT(ways) && ways[j]; j++) {
            size_t bytes = workspace_of(ways[j], bq_min(last, route->max_tokens)) +
                           staging_of(ways[j], &misaligned);
            if (bytes > most)
                most = bytes;
        }
    }
    return most;
}
