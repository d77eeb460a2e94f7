/*
 * x is arranged tile_tokens at a time. Threads then take tile_n rows each, and walk along them
 * tile_k columns at a time.
 *
 * The direct kernels apply scales after multiplying, and the BF16 instructions drop subnormals. A
 * pass whose values are extreme enough for either to matter runs on the staged float kernel. Under
 * batch_invariant, only its extreme tokens do.
 */
#include "cpu/inline/kernels.h"

typedef struct method {
    const bq_cpu_kernels *kernels;
    bool staged;
} method;

static const bq_cpu_kernels *kernels_of(int32_t vector_bits, bool pairs)
{
    static const bq_cpu_kernels *const sets[2][2] = {
#ifdef __x86_64__
        { &bq_cpu_avx2 },
        { &bq_cpu_avx512, &bq_cpu_avx512_bf16 },
#else
        { NULL },
#endif
    };
    return sets[vector_bits == 512][pairs];
}

static method planned_method(const int32_t *values)
{
    return (method){ kernels_of(values[VECTOR_BITS], values[BF16]), values[STAGED] };
}

static method widest_ranging_method(const int32_t *values)
{
    return (method){ kernels_of(values[VECTOR_BITS], false), true };
}

/* The workspace holds x, then these for each thread. In floats, and enough for either method. */
typedef struct placement {
    size_t x;
    size_t partials_at, factors_at, tile_at, per_thread; /* the sums come first */
} placement;

static size_t whole_lines(int64_t rows, int64_t stride)
{
    return bq_cpu_float_bytes(rows, stride) / sizeof(float);
}

static placement place(const bq_instance *instance, int64_t tokens)
{
    const int32_t *values = instance->params.values;
    const bq_problem *problem = instance->site.problem;
    int64_t pass = bq_round_up(bq_min(values[TILE_TOKENS], tokens), values[VECTOR_BITS] / 32);
    int64_t rows = bq_round_up(bq_min(values[TILE_N], problem->n), STAGED_ROWS);
    placement at = { .x = whole_lines(pass, bq_cpu_x_stride(1, problem->k)) };
    at.partials_at = whole_lines(pass, rows);
    at.factors_at = 2 * at.partials_at;
    at.tile_at = at.factors_at + whole_lines(STAGED_COLUMNS / WIDEST_STEP, rows);
    at.per_thread = at.tile_at + whole_lines(rows, STAGED_STRIDE);
    return at;
}

size_t bq_cpu_inline_workspace(const bq_instance *instance, int64_t tokens)
{
    placement at = place(instance, tokens);
    size_t threads = (size_t)bq_cpu_threads(&instance->site, instance->params.values[THREADS]);
    return (at.x + threads * at.per_thread) * sizeof(float);
}

typedef struct pass_job {
    const bq_instance *instance;
    const bq_call *call;
    bq_cpu_weights weights;
    placement at;
    method how;
    bq_cpu_span tokens;
} pass_job;

static void add_columns(bq_cpu_product *product, int64_t tile_k,
                        void (*add)(const bq_cpu_product *))
{
    int64_t k = product->weights->tensor.k;
    for (int64_t tile = 0; tile * tile_k < k; tile++) {
        product->columns = tile_of(k, tile_k, tile);
        add(product);
    }
}

static void add_through_partials(bq_cpu_product *product, int64_t tile_k,
                                 const bq_cpu_kernels *kernels)
{
    const bq_cpu_sums *sums = &product->sums;
    int64_t lanes = kernels->lanes, rows = bq_round_up(sums->rows.count, STAGED_ROWS);
    memset(product->partials, 0,
           (size_t)(bq_round_up(sums->tokens.count, lanes) * rows) * sizeof(float));
    add_columns(product, bq_min(tile_k, STAGED_COLUMNS), kernels->add_staged);
    for (int64_t token = 0; token < sums->tokens.count; token++) {
        const float *from = product->partials + token / lanes * rows * lanes + token % lanes;
        for (int64_t row = 0; row < sums->rows.count; row++)
            sums->values[token * sums->rows.count + row] += from[row * lanes];
    }
}

static void multiply_rows(const void *argument, int64_t index, int seat)
{
    const pass_job *job = argument;
    const bq_problem *problem = job->instance->site.problem;
    const int32_t *values = job->instance->params.values;
    float *x = job->call->workspace;
    float *mine = x + job->at.x + (size_t)seat * job->at.per_thread;
    bq_cpu_product product = {
        .weights = &job->weights,
        .x = x,
        .x_stride = bq_cpu_x_stride(job->how.kernels->per_word, problem->k),
        .unroll = values[UNROLL],
        .sums = { job->tokens, tile_of(problem->n, values[TILE_N], index), mine },
        .tile = mine + job->at.tile_at,
        .factors = mine + job->at.factors_at,
        .partials = mine + job->at.partials_at,
    };
    bq_cpu_sums_begin(problem->activation, job->call, &product.sums);
    if (job->how.staged)
        add_through_partials(&product, values[TILE_K], job->how.kernels);
    else
        add_columns(&product, values[TILE_K], job->how.kernels->add_direct);
    bq_cpu_sums_store(problem->activation, job->call, &product.sums);
}

/* Returns whether the method keeps its precision on these tokens. Codes span 2^-9 to 2^9. */
static bool arrange(const pass_job *job)
{
    const bq_cpu_kernels *kernels = job->how.kernels;
    const bq_cpu_slicing *slicing = job->weights.grid.code_bits == 8 ? kernels->fp8 : kernels->fp4;
    bq_cpu_magnitudes x = bq_cpu_arrange_x(job->instance, job->call, kernels,
                                           job->how.staged ? NULL : slicing, job->tokens);
    if (job->how.staged && kernels->per_word == 1)
        return true;
    float power = job->weights.least_power;
    return x.greatest <= 0x1p80f && power >= 0x1p-100f && x.least >= 0x1p-100f / power;
}

static void multiply(const pass_job *job)
{
    const bq_site *site = &job->instance->site;
    const int32_t *values = job->instance->params.values;
    bq_pool_run(site->device->state, bq_cpu_threads(site, values[THREADS]),
                bq_ceil_div(site->problem->n, values[TILE_N]), multiply_rows, job);
}

static void run_pass(pass_job job, bq_cpu_span tokens)
{
    const int32_t *values = job.instance->params.values;
    job.tokens = tokens;
    job.how = planned_method(values);
    if (arrange(&job)) {
        multiply(&job);
    } else if (job.instance->site.problem->batch_invariant && tokens.count > 1) {
        int64_t half = tokens.count / 2;
        run_pass(job, (bq_cpu_span){ tokens.first, half });
        run_pass(job, (bq_cpu_span){ tokens.first + half, tokens.count - half });
    } else {
        job.how = widest_ranging_method(values);
        arrange(&job);
        multiply(&job);
    }
}

bq_status bq_cpu_inline_launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    (void)stream;
    int64_t tile_tokens = instance->params.values[TILE_TOKENS];
    pass_job job = { .instance = instance,
                     .call = call,
                     .weights = bq_cpu_weights_at(instance->site.problem, call->weights),
                     .at = place(instance, call->tokens) };
    for (int64_t pass = 0; pass * tile_tokens < call->tokens; pass++)
        run_pass(job, tile_of(call->tokens, tile_tokens, pass));
    return BQ_OK;
}
