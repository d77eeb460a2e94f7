/*
 * A call, one expert after another, in batches of its rows. Everything between x and y is a float,
 * so an output is rounded once. The sum of moe is added up in the order of the experts, whatever
 * the threads do. An expert with no rows is never read.
 */
#include "cpu/layer/layer.h"
#include "ops/ops.h"

enum { BATCH_ROWS = 2048, FLOATS_PER_TASK = 1 << 14 };

bq_problem bq_cpu_layer_part(const bq_problem *problem, int64_t part)
{
    bq_problem plain = bq_problem_part(problem, part);
    plain.activation = BQ_DTYPE_F32;
    plain.batch_invariant = problem->batch_invariant;
    return plain;
}

static bq_instance instance_for(const bq_instance *instance, const bq_problem *part)
{
    bq_instance dense = { .site = instance->site, .params = instance->params };
    dense.site.problem = part;
    return dense;
}

/* The workspace's arrays, in order. A batch's x also takes the results of the down projection. */
enum { STARTS, PICKS, X, SUMS, ACTIVATED, BIAS, TOTALS, DENSE, END };

static void place(const bq_instance *instance, int64_t tokens, size_t offsets[END + 1])
{
    const bq_problem *problem = instance->site.problem;
    const bq_family *family = bq_cpu_dense_of(&instance->site);
    bq_geometry sizes = bq_problem_geometry(problem);
    int64_t rows = bq_min(tokens, BATCH_ROWS);
    size_t bytes[END] = {
        [STARTS] = bq_cpu_float_bytes(1, sizes.experts + 1),
        [PICKS] = bq_cpu_float_bytes(tokens, sizes.picks),
        [X] = bq_cpu_float_bytes(rows, sizes.inputs),
        [SUMS] = bq_cpu_float_bytes(rows, sizes.width),
        [ACTIVATED] = problem->function ? bq_cpu_float_bytes(rows, sizes.width) : 0,
        [BIAS] = bq_cpu_float_bytes(1, sizes.width + problem->hidden),
        [TOTALS] = bq_cpu_float_bytes(tokens, problem->hidden),
    };
    for (int64_t i = 0; family->workspace_bytes && i < sizes.parts; i++) {
        bq_problem part = bq_cpu_layer_part(problem, i);
        bq_instance dense = instance_for(instance, &part);
        size_t needed = family->workspace_bytes(&dense, rows);
        bytes[DENSE] = needed > bytes[DENSE] ? needed : bytes[DENSE];
    }
    offsets[0] = 0;
    for (int i = 0; i < END; i++)
        offsets[i + 1] = offsets[i] + bytes[i];
}

size_t bq_cpu_layer_workspace(const bq_instance *instance, int64_t tokens)
{
    size_t offsets[END + 1];
    place(instance, tokens, offsets);
    return offsets[END];
}

typedef struct batch {
    const bq_instance *instance;
    const bq_call *call;
    bq_geometry sizes;
    bq_epilogue epilogue;
    size_t offsets[END + 1];
    int threads;
    int64_t expert, rows;
    const int32_t *picks;
} batch;

static void *array(const batch *work, int which)
{
    return (char *)work->call->workspace + work->offsets[which];
}

static float *row_of(const batch *work, int which, int64_t row, int64_t width)
{
    return (float *)array(work, which) + row * width;
}

static void load(const batch *work, const void *from, int64_t first, int64_t count, float *to)
{
    bq_dtype dtype = work->instance->site.problem->activation;
    bq_to_floats(dtype, (const char *)from + (size_t)first * bq_dtype_bytes(dtype), to,
                 (size_t)count);
}

static void *y_row(const batch *work, int64_t row)
{
    return (char *)work->call->y +
           (size_t)(row * work->call->y_stride) * bq_dtype_bytes(work->sizes.output);
}

static void store(const batch *work, const float *from, int64_t row)
{
    bq_from_floats(work->sizes.output, from, y_row(work, row), (size_t)work->sizes.outputs);
}

static void gather_row(const batch *work, int64_t row)
{
    int64_t x_row = bq_cpu_x_row(&work->sizes, work->call, work->picks[row]);
    const bq_problem *problem = work->instance->site.problem;
    float *x = row_of(work, X, row, work->sizes.inputs);
    if (problem->quantize_activations) {
        bq_activations all = bq_call_activations(problem, work->call);
        bq_activations one = bq_activations_rows(&all, x_row, 1);
        (void)bq_activations_decode(&one, x); /* the runtime has checked the call */
    } else {
        load(work, work->call->x, x_row * work->call->x_stride, work->sizes.inputs, x);
    }
}

/* Between moe's matmuls. The row's sums are no longer needed, and hold it if the caller does not.
 */
static void quantize_row(const batch *work, int64_t row)
{
    const bq_problem *problem = work->instance->site.problem;
    size_t count = (size_t)problem->intermediate;
    float *activated = row_of(work, ACTIVATED, row, problem->intermediate);
    char *kept = work->call->intermediates;
    void *rounded =
        kept ? kept + (size_t)work->picks[row] * count * bq_dtype_bytes(problem->activation)
             : (void *)row_of(work, SUMS, row, work->sizes.width);
    bq_from_floats(problem->activation, activated, rounded, count);
    (void)bq_quantize_intermediates(problem, work->call, rounded, 1, activated);
}

/* The bias comes after the norm's factor, so the matmul has not added it. */
static void normalize_row(const batch *work, int64_t row)
{
    float *sums = row_of(work, SUMS, row, work->sizes.width);
    const float *bias = work->call->bias ? array(work, BIAS) : NULL;
    double factor = bq_norm_factor(work->call->fusion, work->picks[row], work->sizes.inputs);
    for (int64_t i = 0; i < work->sizes.width; i++)
        sums[i] = (float)(sums[i] * factor + (bias ? bias[i] : 0));
}

static void add_residual(const batch *work, int64_t row)
{
    enum { RUN = 256 };
    const bq_fused_args *fusion = work->call->fusion;
    int64_t n = work->sizes.outputs;
    float *sums = row_of(work, SUMS, row, n), run[RUN];
    for (int64_t first = 0; first < n; first += RUN) {
        int64_t count = bq_min(RUN, n - first);
        load(work, fusion->residual, work->picks[row] * fusion->residual_stride + first, count,
             run);
        for (int64_t i = 0; i < count; i++)
            sums[first + i] += run[i];
    }
}

static void activate_row(const batch *work, int64_t row)
{
    const bq_epilogue *epilogue = &work->epilogue;
    const float *sums = row_of(work, SUMS, row, epilogue->width);
    float *activated = row_of(work, ACTIVATED, row, epilogue_outputs(epilogue));
    for (int64_t i = 0; i < epilogue_outputs(epilogue); i++)
        activated[i] = (float)(gate_factor(epilogue, sums[gate_column(epilogue, i)]) *
                               up_factor(epilogue, sums[up_column(epilogue, i)]));
}

static void scatter_row(const batch *work, int64_t row)
{
    const bq_problem *problem = work->instance->site.problem;
    int64_t token = work->picks[row];
    if (problem->residual)
        add_residual(work, row);
    store(work, row_of(work, work->epilogue.function ? ACTIVATED : SUMS, row, work->sizes.outputs),
          token);
    if (problem->starts_norm)
        bq_norm_start(problem, work->call->fusion, token, y_row(work, token));
}

static void add_row(const batch *work, int64_t row)
{
    int64_t pick = work->picks[row], hidden = work->sizes.outputs;
    float weight = work->call->routing_weights[pick];
    const float *result = row_of(work, X, row, hidden);
    float *total = row_of(work, TOTALS, pick / work->sizes.picks, hidden);
    for (int64_t i = 0; i < hidden; i++)
        total[i] += weight * result[i];
}

static void store_total(const batch *work, int64_t token)
{
    store(work, row_of(work, TOTALS, token, work->sizes.outputs), token);
}

typedef struct pass {
    const batch *work;
    void (*step)(const batch *work, int64_t row);
    int64_t rows_per_task;
} pass;

static void run_task(const void *argument, int64_t index, int seat)
{
    (void)seat;
    const pass *job = argument;
    bq_cpu_span mine = tile_of(job->work->rows, job->rows_per_task, index);
    for (int64_t row = mine.first; row < mine.first + mine.count; row++)
        job->step(job->work, row);
}

static void each_row(const batch *work, int threads, void (*step)(const batch *, int64_t))
{
    pass job = { work, step, bq_ceil_div(FLOATS_PER_TASK, work->sizes.width) };
    bq_pool_run(work->instance->site.device->state, threads,
                bq_ceil_div(work->rows, job.rows_per_task), run_task, &job);
}

/* `bias` is the caller's array, and `first` this part's place in it. */
static bq_status multiply(const batch *work, int64_t index, const void *bias, int64_t first,
                          bq_call product)
{
    const bq_site *site = &work->instance->site;
    bq_problem part = bq_cpu_layer_part(site->problem, index);
    bq_instance dense = instance_for(work->instance, &part);
    const bq_family *family = bq_cpu_dense_of(&work->instance->site);
    if (work->call->too_narrow) { /* the one dense family that declines nothing */
        family = &bq_cpu_portable;
        dense.params = (bq_params){ { work->threads } };
    }
    if (bias)
        load(work, bias, first, part.n, array(work, BIAS));
    product.tokens = work->rows;
    product.x_stride = part.k;
    product.bias = bias ? array(work, BIAS) : NULL;
    product.weights = (const char *)work->call->weights +
                      bq_part_offset(site->layout, site->problem, work->expert, index);
    product.workspace = array(work, DENSE);
    product.workspace_bytes = work->offsets[END] - work->offsets[DENSE];
    return family->launch(&dense, &product, NULL);
}

static bq_status run_batch(const batch *work)
{
    const bq_geometry *sizes = &work->sizes;
    bool moe = work->instance->site.problem->op == BQ_OP_MOE;
    int64_t first_parts = sizes->parts - moe;
    bool normalizes = work->instance->site.problem->finishes_norm;
    const void *bias = work->call->bias;
    each_row(work, work->threads, gather_row);
    for (int64_t part = 0; part < first_parts; part++) {
        int64_t column = part * sizes->width / first_parts;
        bq_call product = { .x = array(work, X),
                            .y = (float *)array(work, SUMS) + column,
                            .y_stride = sizes->width };
        bq_status status = multiply(work, part, normalizes ? NULL : bias,
                                    work->expert * sizes->width + column, product);
        if (status != BQ_OK)
            return status;
    }
    if (normalizes && bias)
        load(work, bias, 0, sizes->width, array(work, BIAS));
    if (normalizes)
        each_row(work, work->threads, normalize_row);
    if (work->epilogue.function)
        each_row(work, work->threads, activate_row);
    if (!moe) {
        each_row(work, work->threads, scatter_row);
        return BQ_OK;
    }
    if (work->instance->site.problem->quantize_activations)
        each_row(work, work->threads, quantize_row);
    bq_call down = { .x = array(work, ACTIVATED), .y = array(work, X), .y_stride = sizes->outputs };
    bq_status status =
        multiply(work, first_parts, work->call->down_bias, work->expert * sizes->outputs, down);
    each_row(work, 1, add_row); /* a token may pick one expert twice */
    return status;
}

static int threads_of(const bq_instance *instance)
{
    const bq_family *family = bq_cpu_dense_of(&instance->site);
    bool has_axis = strcmp(family->axes[0].name, "threads") == 0;
    return has_axis ? bq_cpu_threads(&instance->site, instance->params.values[0])
                    : instance->site.device->caps.units;
}

bq_status bq_cpu_layer_launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    (void)stream;
    const bq_problem *problem = instance->site.problem;
    batch work = { instance, call, bq_problem_geometry(problem), .threads = threads_of(instance) };
    work.epilogue = (bq_epilogue){ problem->function, problem->gating, work.sizes.width,
                                   call->swiglu_alpha, call->swiglu_limit };
    place(instance, call->tokens, work.offsets);
    bq_cpu_groups groups = { array(&work, STARTS), array(&work, PICKS) };
    bq_cpu_group(&work.sizes, call, &groups);
    memset(array(&work, TOTALS), 0, work.offsets[TOTALS + 1] - work.offsets[TOTALS]);

    for (work.expert = 0; work.expert < work.sizes.experts; work.expert++) {
        int64_t end = groups.starts[work.expert + 1];
        for (int64_t first = groups.starts[work.expert]; first < end; first += work.rows) {
            work.rows = bq_min(end - first, bq_min(call->tokens, BATCH_ROWS));
            work.picks = groups.picks + first;
            bq_status status = run_batch(&work);
            if (status != BQ_OK)
                return status;
        }
    }
    work.rows = call->tokens;
    if (problem->op == BQ_OP_MOE)
        each_row(&work, work.threads, store_total);
    return BQ_OK;
}
