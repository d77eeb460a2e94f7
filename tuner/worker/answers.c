/*
 * The reference's answers, once for each fixture, and comparing outputs with them.
 *
 * The rows of x repeat with a prime period, so that many rows of answers judge every output of any
 * token count. A device that has a reference computes them, and the host checks a sample. Otherwise
 * the host computes them all, a slab of weight rows at a time, on every processor.
 */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tuner/base/memory.h"
#include "tuner/base/process.h"
#include "tuner/worker/harness.h"

enum { SAMPLES = 8, SAMPLE_ROWS = 4 };

/* A part of the answers: within one slab, and within the period or the rows with the bias. */
typedef struct patch {
    int64_t first_token, tokens, first_row, rows;
} patch;

static bq_status read_slab(const bq_fixture *fixture, int64_t first_row, bq_tensor *slab)
{
    const bq_problem *problem = &fixture->problem;
    bq_format format = problem->format;
    int64_t rows = bq_min(BQ_SLAB_ROWS, problem->n - first_row);
    BQ_TRY(bq_tensor_allocate(format, rows, problem->k, slab));
    size_t slabs_before = (size_t)(first_row / BQ_SLAB_ROWS);
    size_t slab_scales = bq_format_describe(format)->block_rows
                             ? bq_scales_bytes(format, BQ_SLAB_ROWS, problem->k)
                             : 0;
    bq_pattern_read(&fixture->inputs.codes,
                    slabs_before * bq_codes_bytes(format, BQ_SLAB_ROWS, problem->k), slab->codes,
                    bq_codes_bytes(format, rows, problem->k));
    bq_pattern_read(&fixture->inputs.scales, slabs_before * slab_scales, slab->scales,
                    bq_scales_bytes(format, rows, problem->k));
    slab->tensor_scale = fixture->inputs.tensor_scale;
    return BQ_OK;
}

/* Quantized activations reach the reference as floats, and so the bias must. */
static bq_dtype operand_type(const bq_problem *problem)
{
    return problem->quantize_activations ? BQ_DTYPE_F32 : problem->activation;
}

/* `bias` has room for BQ_SLAB_ROWS floats. */
static void read_bias(const bq_fixture *fixture, int64_t first_row, float *bias)
{
    const bq_problem *problem = &fixture->problem;
    float stored[BQ_SLAB_ROWS];
    bq_inputs_bias(&fixture->inputs, bq_row_bytes(problem, first_row), stored, sizeof stored);
    if (problem->quantize_activations)
        bq_to_floats(problem->activation, stored, bias, BQ_SLAB_ROWS);
    else
        memcpy(bias, stored, sizeof stored);
}

/* Fills answers[tokens, rows], from the patterns alone. */
static bq_status answer_on_host(const bq_fixture *fixture, patch part, bq_answer *answers)
{
    const bq_problem *problem = &fixture->problem;
    int64_t slab_row = part.first_row / BQ_SLAB_ROWS * BQ_SLAB_ROWS;
    bool biased = part.first_token >= fixture->period;
    size_t x_row = (size_t)problem->k * bq_dtype_bytes(operand_type(problem));
    void *x = malloc((size_t)part.tokens * x_row);
    if (!x)
        return bq_out_of_memory();
    bq_pattern_read(problem->quantize_activations ? &fixture->quantized.values : &fixture->inputs.x,
                    (size_t)(part.first_token % fixture->period) * x_row, x,
                    (size_t)part.tokens * x_row);
    float bias[BQ_SLAB_ROWS];
    read_bias(fixture, slab_row, bias);

    bq_tensor slab = { 0 };
    bq_status status = read_slab(fixture, slab_row, &slab);
    if (status == BQ_OK) {
        bq_operands operands = { &slab,      operand_type(problem), part.tokens, x,
                                 problem->k, biased ? bias : NULL };
        status = bq_reference_matmul(&operands, part.first_row - slab_row, part.rows, answers);
        bq_tensor_free(&slab);
    }
    free(x);
    return status;
}

typedef struct slab_queue {
    const bq_fixture *fixture;
    bq_watchdog *watchdog;
    _Atomic int64_t next_row;
    atomic_bool failed;
} slab_queue;

static bq_status answer_slab(const bq_fixture *fixture, int64_t first_row, bq_answer *scratch)
{
    int64_t n = fixture->problem.n;
    int64_t period = fixture->period;
    int64_t rows = bq_min(BQ_SLAB_ROWS, n - first_row);
    BQ_TRY(answer_on_host(fixture, (patch){ 0, period, first_row, rows }, scratch));
    BQ_TRY(answer_on_host(fixture, (patch){ period, BQ_BIAS_TOKENS, first_row, rows },
                          scratch + period * rows));
    for (int64_t token = 0; token < period + BQ_BIAS_TOKENS; token++)
        memcpy(fixture->answers + token * n + first_row, scratch + token * rows,
               (size_t)rows * sizeof *scratch);
    return BQ_OK;
}

static void *answer_slabs(void *argument)
{
    slab_queue *work = argument;
    const bq_fixture *fixture = work->fixture;
    bq_answer *scratch =
        calloc((size_t)(fixture->period + BQ_BIAS_TOKENS) * BQ_SLAB_ROWS, sizeof *scratch);
    for (int64_t row;
         (row = atomic_fetch_add(&work->next_row, BQ_SLAB_ROWS)) < fixture->problem.n;) {
        bq_watchdog_set(work->watchdog, BQ_STAGE_SETUP, BQ_SETUP_SECONDS);
        if (!scratch || answer_slab(fixture, row, scratch) != BQ_OK)
            work->failed = true;
    }
    free(scratch);
    return NULL;
}

static bq_status compute_on_host(bq_harness *harness, const bq_fixture *fixture)
{
    slab_queue work = { .fixture = fixture, .watchdog = harness->watchdog };
    bq_run_threads(fixture->problem.n / BQ_SLAB_ROWS, answer_slabs, &work);
    return work.failed ? bq_out_of_memory() : BQ_OK;
}

bq_status bq_answers_agree(bq_dtype dtype, const bq_answer *devices, const bq_answer *hosts,
                           int64_t count)
{
    double tolerance = bq_error_bound(dtype) / 100;
    for (int64_t i = 0; i < count; i++)
        if (!(fabs(devices[i].value - hosts[i].value) <= tolerance * hosts[i].terms &&
              fabs(devices[i].terms - hosts[i].terms) <= 0.01 * hosts[i].terms))
            return bq_fail(BQ_ERR_DEVICE,
                           "the device's reference gives %.12g (terms %g) where the host's gives "
                           "%.12g (terms %g)",
                           devices[i].value, devices[i].terms, hosts[i].value, hosts[i].terms);
    return BQ_OK;
}

static bq_status check_sample(bq_harness *harness, const bq_fixture *fixture, int64_t token,
                              int64_t row)
{
    int64_t n = fixture->problem.n;
    patch part = { token, 1, row / SAMPLE_ROWS * SAMPLE_ROWS, 0 };
    part.rows = bq_min(SAMPLE_ROWS, n - part.first_row);
    bq_answer hosts[SAMPLE_ROWS] = { 0 };
    bq_answer devices[SAMPLE_ROWS];
    BQ_TRY(answer_on_host(fixture, part, hosts));
    BQ_TRY(bq_memory_copy(harness->context, devices, fixture->answers + token * n + part.first_row,
                          (size_t)part.rows * sizeof *devices, harness->stream));
    return bq_wrap(bq_answers_agree(fixture->problem.activation, devices, hosts, part.rows),
                   "token %" PRId64 ", from row %" PRId64, token, part.first_row);
}

static bq_status compute_on_device(bq_harness *harness, const bq_fixture *fixture, const void *x,
                                   const void *bias)
{
    const bq_problem *problem = &fixture->problem;
    bq_operands operands = { &fixture->weights, operand_type(problem),
                             fixture->period,   x,
                             problem->k,        NULL };
    BQ_TRY(
        harness->driver->reference(harness->device, &operands, fixture->answers, harness->stream));
    operands.tokens = BQ_BIAS_TOKENS;
    operands.bias = bias;
    BQ_TRY(harness->driver->reference(harness->device, &operands,
                                      fixture->answers + fixture->period * problem->n,
                                      harness->stream));

    for (int64_t i = 0; i < SAMPLES; i++)
        BQ_TRY(check_sample(harness, fixture, (fixture->period - 1) * i / (SAMPLES - 1),
                            (problem->n - 1) * i / (SAMPLES - 1)));
    return check_sample(harness, fixture, fixture->period + BQ_BIAS_TOKENS - 1, problem->n / 2);
}

/* The floats take the place of the output, which no call has written yet. */
static bq_status compute_from_floats(bq_harness *harness, const bq_fixture *fixture)
{
    const bq_pattern *values = &fixture->quantized.values;
    int64_t n = fixture->problem.n;
    size_t bias_at = bq_aligned(values->length);
    float *bias = calloc((size_t)n + BQ_SLAB_ROWS, sizeof *bias);
    for (int64_t row = 0; bias && row < n; row += BQ_SLAB_ROWS)
        read_bias(fixture, row, bias + row);
    bq_status status =
        bias ? bq_region_reserve(harness, &harness->output, bias_at + (size_t)n * sizeof *bias)
             : bq_out_of_memory();
    char *floats = harness->output.start;
    if (status == BQ_OK)
        status = bq_memory_copy(harness->context, floats + bias_at, bias, (size_t)n * sizeof *bias,
                                harness->stream);
    free(bias);
    BQ_TRY(status);
    BQ_TRY(
        bq_memory_copy(harness->context, floats, values->bytes, values->length, harness->stream));
    return compute_on_device(harness, fixture, floats, floats + bias_at);
}

static bq_status find_quantization_error(bq_fixture *fixture)
{
    bq_tensor slab = { 0 };
    BQ_TRY(read_slab(fixture, 0, &slab));
    bq_problem problem = fixture->problem;
    problem.n = slab.n;
    bq_status status = bq_quantized_find_error(fixture, problem, (const bq_tensor *[]){ &slab }, 1);
    bq_tensor_free(&slab);
    return status;
}

static bq_status allocate_answers(bq_harness *harness, bq_fixture *fixture, size_t bytes)
{
    void *memory = NULL;
    if (harness->driver->compare)
        BQ_TRY(bq_memory_allocate(harness->context, bytes, &memory));
    else
        memory = malloc(bytes);
    fixture->answers = memory;
    fixture->bytes += bytes;
    return memory ? BQ_OK : bq_out_of_memory();
}

bq_status bq_answers_adopt(bq_harness *harness, bq_fixture *fixture, const bq_answer *on_host,
                           size_t bytes)
{
    BQ_TRY(allocate_answers(harness, fixture, bytes));
    if (harness->driver->compare)
        return bq_memory_copy(harness->context, fixture->answers, on_host, bytes, harness->stream);
    memcpy(fixture->answers, on_host, bytes);
    return BQ_OK;
}

static bq_status look_up_row(const bq_fixture *fixture, int64_t token, bq_answer *answers)
{
    int32_t id = 0;
    bq_pattern_read(&fixture->inputs.x, bq_input_bytes(fixture, token), &id, sizeof id);
    bq_tensor slab = { 0 };
    BQ_TRY(read_slab(fixture, id / BQ_SLAB_ROWS * BQ_SLAB_ROWS, &slab));
    bq_problem within = fixture->problem;
    within.n = slab.n;
    id %= BQ_SLAB_ROWS;
    bq_status status = bq_reference_call(&within, (const bq_tensor *[]){ &slab }, 1,
                                         &BQ_INIT(bq_args, .tokens = 1, .ids = &id), answers);
    bq_tensor_free(&slab);
    return status;
}

bq_status bq_answers_look_up(bq_harness *harness, bq_fixture *fixture)
{
    size_t bytes = (size_t)(fixture->period * fixture->problem.k) * sizeof(bq_answer);
    bq_answer *answers = malloc(bytes);
    if (!answers)
        return bq_out_of_memory();
    bq_status status = BQ_OK;
    for (int64_t token = 0; status == BQ_OK && token < fixture->period; token++)
        status = look_up_row(fixture, token, answers + token * fixture->problem.k);
    if (status == BQ_OK)
        status = bq_answers_adopt(harness, fixture, answers, bytes);
    free(answers);
    return status;
}

bq_status bq_answers_compute(bq_harness *harness, bq_fixture *fixture)
{
    size_t count = (size_t)((fixture->period + BQ_BIAS_TOKENS) * fixture->problem.n);
    BQ_TRY(allocate_answers(harness, fixture, count * sizeof(bq_answer)));
    bool quantized = fixture->problem.quantize_activations;
    if (quantized)
        BQ_TRY(find_quantization_error(fixture));
    if (!harness->driver->reference)
        return compute_on_host(harness, fixture);
    return quantized ? compute_from_floats(harness, fixture)
                     : compute_on_device(harness, fixture, fixture->x, fixture->bias);
}

/* Loads the comparison's kernel, at a time when the wait is not counted against a plan. */
bq_status bq_answers_warm_up(bq_harness *harness, const bq_fixture *fixture)
{
    bq_judging nothing = bq_problem_judging(&fixture->problem, NULL, NULL, 0);
    return harness->driver->compare ? harness->driver->compare(harness->device, &nothing,
                                                               &(bq_tally){ 0 }, harness->stream)
                                    : BQ_OK;
}

static bq_status judge_on_host(bq_harness *harness, bq_judging judging, bq_tally *tally)
{
    size_t bytes = (size_t)(judging.tokens * judging.n) * bq_dtype_bytes(judging.dtype);
    void *fetched = malloc(bytes);
    bq_status status =
        fetched ? bq_memory_copy(harness->context, fetched, judging.y, bytes, harness->stream)
                : bq_out_of_memory();
    judging.y = fetched;
    if (status == BQ_OK)
        bq_reference_judge(&judging, tally);
    free(fetched);
    return status;
}

bq_status bq_answers_judge(bq_harness *harness, const bq_judging *judging, bq_tally *tally)
{
    return harness->driver->compare
               ? harness->driver->compare(harness->device, judging, tally, harness->stream)
               : judge_on_host(harness, *judging, tally);
}

/* Any answers will do: with no picks, none is read. */
bq_status bq_answers_checksum(bq_harness *harness, const bq_fixture *fixture, int64_t tokens,
                              uint64_t *checksum)
{
    bq_judging judging =
        bq_problem_judging(&fixture->problem, harness->output.start, fixture->answers, tokens);
    judging.period = 1;
    judging.ids = (const void *)fixture->answers;
    bq_tally tally = { 0 };
    bq_status status = bq_answers_judge(harness, &judging, &tally);
    *checksum = tally.checksum;
    return status;
}

bq_status bq_answers_compare(bq_harness *harness, const bq_fixture *fixture, int64_t first,
                             int64_t tokens, bq_tally *tally)
{
    if (fixture->sizes.fixed_rows) {
        bq_judging sums = bq_gradients_judging(fixture, harness->output.start);
        return bq_answers_judge(harness, &sums, tally);
    }
    int64_t n = fixture->sizes.outputs;
    bq_judging judging = bq_problem_judging(&fixture->problem, harness->output.start,
                                            fixture->answers + first * n, tokens);
    judging.period = fixture->period;
    judging.expert_stride = (fixture->period + BQ_BIAS_TOKENS) * n;
    if (fixture->draws)
        bq_draws_add_latest(harness, fixture, &judging);
    return bq_answers_judge(harness, &judging, tally);
}
