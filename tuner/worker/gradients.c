/*
 * What a gradient's fixture has in place of weights: the saved operand, and answers.
 *
 * The input gradient is judged as `grouped` is: each expert has answers for one period of dY's
 * rows.
 *
 * A weight gradient sums over the tokens, so it needs answers for each token count, under the
 * routing that checks use. Its dY repeats along its rows instead, with COLUMN_PERIOD, and so that
 * many rows of answers for each expert judge all of dW.
 */
#include <math.h>
#include <stdlib.h>

#include "bq_training.h"
#include "tuner/base/process.h"
#include "tuner/worker/harness.h"

enum { COLUMN_PERIOD = 7, MOST_COPIES = BQ_MAX_COPIES };

typedef struct sums {
    struct sums *next;
    int64_t tokens;
    bq_answer *answers; /* [experts, COLUMN_PERIOD, k] */
} sums;

struct bq_gradients {
    void *saved;
    size_t copy_bytes;
    int copies; /* of the weights, which calls take in turn to keep them cold */
    /* For the weight gradient: */
    int64_t tokens; /* that `saved` and `dy` hold */
    void *dy;
    int32_t *row_experts; /* for each row of dW */
    sums *sums;           /* the request's first */
};

/* The saved operand is x's pattern from its middle on, as a bias is. */
static uint16_t *saved_rows(const bq_fixture *fixture, int64_t first, int64_t count)
{
    size_t row = bq_row_bytes(&fixture->problem, fixture->problem.k);
    uint16_t *rows = malloc((size_t)count * row);
    if (rows)
        bq_inputs_bias(&fixture->inputs, (size_t)first * row, rows, (size_t)count * row);
    return rows;
}

/* Rows of a weight gradient's dY, in which column i is the period's column (i + phase) % period. */
static uint16_t *dy_rows(const bq_fixture *fixture, int64_t first, int64_t count, int64_t width,
                         int64_t phase)
{
    uint16_t *rows = calloc((size_t)(count * width), sizeof *rows), period[COLUMN_PERIOD];
    for (int64_t row = 0; rows && row < count; row++) {
        bq_pattern_read(&fixture->inputs.x, (size_t)(first + row) * sizeof period, period,
                        sizeof period);
        for (int64_t i = 0; i < width; i++)
            rows[row * width + i] = period[(i + phase) % COLUMN_PERIOD];
    }
    return rows;
}

typedef struct slab_queue {
    const bq_fixture *fixture;
    bq_watchdog *watchdog;
    const int32_t *offsets; /* NULL for the input gradient */
    bq_answer *answers;
    int64_t expert_stride;
    _Atomic int64_t next_expert;
    atomic_bool failed;
} slab_queue;

/* Row r of dW is judged by answer r % COLUMN_PERIOD of its expert, which sets dY's phase. */
static bool answer_expert(const slab_queue *work, int64_t expert)
{
    const bq_fixture *fixture = work->fixture;
    bq_problem one = fixture->problem;
    int64_t n = one.n, tokens = fixture->period;
    void *dy = NULL, *saved = NULL;
    one.experts = 1;
    if (work->offsets) {
        int64_t first = work->offsets[expert];
        tokens = work->offsets[expert + 1] - first;
        if (!tokens)
            return true;
        one.n = COLUMN_PERIOD;
        dy = dy_rows(fixture, first, tokens, one.n, COLUMN_PERIOD - expert * n % COLUMN_PERIOD);
        saved = saved_rows(fixture, first, tokens);
    } else {
        dy = malloc(bq_row_bytes(&one, tokens * n));
        if (dy)
            bq_pattern_read(&fixture->inputs.x, 0, dy, bq_row_bytes(&one, tokens * n));
        saved = saved_rows(fixture, expert * n, n);
    }
    bq_args args = BQ_INIT(bq_args, .tokens = tokens, .x = dy, .saved = saved,
                           .offsets = (int32_t[]){ 0, (int32_t)tokens });
    bq_status status =
        bq_reference_gradient(&one, &args, work->answers + expert * work->expert_stride);
    free(dy);
    free(saved);
    return status == BQ_OK;
}

static void *answer_experts(void *argument)
{
    slab_queue *work = argument;
    for (int64_t expert; (expert = work->next_expert++) < work->fixture->problem.experts;) {
        bq_watchdog_set(work->watchdog, BQ_STAGE_SETUP, BQ_SETUP_SECONDS);
        if (!answer_expert(work, expert))
            work->failed = true;
    }
    return NULL;
}

/* Takes an array from malloc, or NULL, and puts it on the device or else leaves it on the host. */
static bq_status keep(bq_harness *harness, bq_fixture *fixture, bool on_device, void *array,
                      size_t bytes, void **kept)
{
    if (!array)
        return bq_out_of_memory();
    fixture->bytes += bytes;
    if (!on_device) {
        *kept = array;
        return BQ_OK;
    }
    bq_status status = bq_memory_allocate(harness->context, bytes, kept);
    if (status == BQ_OK)
        status = bq_memory_copy(harness->context, *kept, array, bytes, harness->stream);
    free(array);
    return status;
}

static bq_status answer_all(bq_harness *harness, bq_fixture *fixture, const int32_t *offsets,
                            int64_t rows, bq_answer **answers)
{
    int64_t experts = fixture->problem.experts, stride = rows * fixture->problem.k;
    size_t bytes = (size_t)(experts * stride) * sizeof(bq_answer);
    slab_queue work = { fixture, harness->watchdog, offsets, calloc(1, bytes),
                        .expert_stride = stride };
    if (work.answers)
        bq_run_threads(experts, answer_experts, &work);
    if (work.failed) {
        free(work.answers);
        return bq_out_of_memory();
    }
    return keep(harness, fixture, harness->driver->compare, work.answers, bytes, (void **)answers);
}

static bq_status lay_saved(bq_harness *harness, bq_fixture *fixture, size_t bytes)
{
    bq_pattern turned = { malloc(fixture->inputs.x.length), fixture->inputs.x.length };
    if (!turned.bytes)
        return bq_out_of_memory();
    bq_inputs_bias(&fixture->inputs, 0, turned.bytes, turned.length);
    bq_status status = bq_fixture_lay(harness, fixture, &turned, bytes, &fixture->gradients->saved);
    free(turned.bytes);
    return status;
}

static bq_status lay_weights(bq_harness *harness, bq_fixture *fixture)
{
    const bq_problem *problem = &fixture->problem;
    bq_gradients *own = fixture->gradients;
    size_t bytes = bq_row_bytes(problem, problem->experts * problem->n * problem->k);
    double cold = ceil(4 * (double)harness->device->caps.cache_bytes / (double)bytes);
    own->copy_bytes = bq_aligned(bytes);
    own->copies = (int)fmax(1, fmin(MOST_COPIES, exp2(ceil(log2(cold)))));
    BQ_TRY(lay_saved(harness, fixture, (size_t)own->copies * own->copy_bytes));
    for (size_t i = 1; i < (size_t)own->copies; i++)
        BQ_TRY(harness->driver->copy(harness->device, (char *)own->saved + i * own->copy_bytes,
                                     own->saved, bytes, harness->stream));
    return BQ_OK;
}

bq_status bq_gradients_make(bq_harness *harness, bq_fixture *fixture)
{
    bq_gradients *own = fixture->gradients = calloc(1, sizeof *own);
    if (!own)
        return bq_out_of_memory();
    size_t rows = (size_t)fixture->sizes.fixed_rows;
    if (!rows) {
        BQ_TRY(lay_weights(harness, fixture));
        return answer_all(harness, fixture, NULL, fixture->period + BQ_BIAS_TOKENS,
                          &fixture->answers);
    }
    int32_t *experts = calloc(rows, sizeof *experts);
    for (size_t row = 0; experts && row < rows; row++)
        experts[row] = (int32_t)(row / (size_t)fixture->problem.n);
    return keep(harness, fixture, harness->driver->compare, experts, rows * sizeof *experts,
                (void **)&own->row_experts);
}

static bq_status reserve_operands(bq_harness *harness, bq_fixture *fixture)
{
    const bq_problem *problem = &fixture->problem;
    bq_gradients *own = fixture->gradients;
    int64_t tokens = fixture->x_tokens;
    if (tokens <= own->tokens)
        return BQ_OK;
    BQ_TRY(harness->driver->synchronize(harness->device, harness->stream));
    bq_memory_free(harness->context, own->saved);
    bq_memory_free(harness->context, own->dy);
    fixture->bytes -= bq_row_bytes(problem, own->tokens * (problem->n + problem->k));
    own->saved = own->dy = NULL;
    own->tokens = 0;
    harness->generation++;
    BQ_TRY(lay_saved(harness, fixture, bq_row_bytes(problem, tokens * problem->k)));
    BQ_TRY(keep(harness, fixture, true, dy_rows(fixture, 0, tokens, problem->n, 0),
                bq_row_bytes(problem, tokens * problem->n), &own->dy));
    own->tokens = tokens;
    return BQ_OK;
}

static bq_status answer_first_routing(bq_harness *harness, bq_fixture *fixture, bq_answer **answers)
{
    bq_args routed = { 0 };
    bq_draws_add_routing(fixture, 0, &routed);
    size_t bytes = (size_t)(fixture->problem.experts + 1) * sizeof *routed.offsets;
    int32_t *offsets = malloc(bytes);
    if (!offsets)
        return bq_out_of_memory();
    bq_status status =
        bq_memory_copy(harness->context, offsets, routed.offsets, bytes, harness->stream);
    if (status == BQ_OK)
        status = answer_all(harness, fixture, offsets, COLUMN_PERIOD, answers);
    free(offsets);
    return status;
}

bq_status bq_gradients_get(bq_harness *harness, bq_fixture *fixture)
{
    if (!fixture->sizes.fixed_rows)
        return BQ_OK;
    BQ_TRY(reserve_operands(harness, fixture));
    sums **first = &fixture->gradients->sums, **link = first;
    while (*link && (*link)->tokens != harness->request->tokens)
        link = &(*link)->next;
    sums *found = *link ? *link : calloc(1, sizeof *found);
    if (!found)
        return bq_out_of_memory();
    *link = found->next;
    found->next = *first;
    *first = found;
    if (!found->tokens)
        BQ_TRY(answer_first_routing(harness, fixture, &found->answers));
    found->tokens = harness->request->tokens;
    return BQ_OK;
}

void bq_gradients_add_operands(const bq_fixture *fixture, int turn, bq_args *args)
{
    const bq_gradients *own = fixture->gradients;
    args->saved =
        (char *)own->saved + (own->dy ? 0 : (size_t)(turn % own->copies) * own->copy_bytes);
    if (own->dy)
        args->x = own->dy;
}

bq_judging bq_gradients_judging(const bq_fixture *fixture, const void *y)
{
    const bq_gradients *own = fixture->gradients;
    bq_judging judging =
        bq_problem_judging(&fixture->problem, y, own->sums->answers, fixture->sizes.fixed_rows);
    judging.floor = 0; /* an expert with no tokens gets exact zeros */
    judging.period = COLUMN_PERIOD;
    judging.ids = own->row_experts;
    judging.picks = 1;
    judging.expert_stride = COLUMN_PERIOD * fixture->problem.k;
    return judging;
}

static void free_judged(bq_harness *harness, void *array)
{
    if (harness->driver->compare)
        bq_memory_free(harness->context, array);
    else
        free(array);
}

void bq_gradients_free(bq_harness *harness, bq_gradients *gradients)
{
    if (!gradients)
        return;
    for (sums *each; (each = gradients->sums); free(each)) {
        gradients->sums = each->next;
        free_judged(harness, each->answers);
    }
    free_judged(harness, gradients->row_experts);
    bq_memory_free(harness->context, gradients->dy);
    bq_memory_free(harness->context, gradients->saved);
    free(gradients);
}
