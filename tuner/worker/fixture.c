/*
 * Fixtures and their packings, kept until they fill a share of the device's memory. A pattern is
 * sent to the device once and doubled there, so even the largest weights take milliseconds.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tuner/worker/harness.h"

/* Rows of answers. A device's reference is fast; the host's costs as much as a large call. */
enum { DEVICE_PERIOD = 509, HOST_PERIOD = 29, PERIOD_OF_EACH_EXPERT = 7 };

static const double ROTATION_BYTES = 256 << 20;
static const double MOST_HOST_BYTES = 1536 << 20;

static bool is_prime(int64_t number)
{
    for (int64_t factor = 2; factor * factor <= number; factor++)
        if (number % factor == 0)
            return false;
    return true;
}

int64_t bq_tokens_to_fill_a_check(const bq_problem *problem)
{
    if (bq_problem_geometry(problem).fixed_rows) /* more tokens give no more outputs */
        return 1;
    int64_t outputs = bq_problem_geometry(problem).outputs;
    int64_t intermediates =
        problem->quantize_activations ? problem->top_k * problem->intermediate : 0;
    if (intermediates && intermediates < outputs)
        outputs = intermediates;
    return (BQ_LEAST_OUTPUTS + outputs - 1) / outputs;
}

/* Long enough, too, that the repeats of a small call all get different rows. */
static int64_t period_of(const bq_harness *harness, const bq_problem *problem)
{
    int64_t period = harness->driver->reference ? DEVICE_PERIOD : HOST_PERIOD;
    if (!bq_takes(problem, BQ_ARG_X)) /* a lookup's answers are cheap anywhere */
        period = DEVICE_PERIOD;
    else if (!bq_problem_is_plain(problem))
        period = problem->experts ? PERIOD_OF_EACH_EXPERT : HOST_PERIOD;
    while (period < 2 * bq_tokens_to_fill_a_check(problem) || !is_prime(period))
        period++;
    return period;
}

static size_t power_of_two_from(size_t least)
{
    size_t power = 1;
    while (power < least && power <= SIZE_MAX / 4)
        power *= 2;
    return power < least ? least : power;
}

static bq_status allocate(bq_harness *harness, bq_fixture *fixture, size_t bytes, void **memory)
{
    BQ_TRY(bq_memory_allocate(harness->context, bytes, memory));
    fixture->bytes += bytes;
    return BQ_OK;
}

/* Extends the first `filled` bytes over all of them. */
static bq_status repeat(bq_harness *harness, char *memory, size_t filled, size_t bytes)
{
    for (; filled < bytes; filled *= 2)
        BQ_TRY(harness->driver->copy(harness->device, memory + filled, memory,
                                     filled < bytes - filled ? filled : bytes - filled,
                                     harness->stream));
    return BQ_OK;
}

static bq_status lay(bq_harness *harness, const bq_pattern *pattern, void *memory, size_t bytes)
{
    size_t first = pattern->length < bytes ? pattern->length : bytes;
    BQ_TRY(bq_memory_copy(harness->context, memory, pattern->bytes, first, harness->stream));
    return repeat(harness, memory, first, bytes);
}

bq_status bq_fixture_lay(bq_harness *harness, bq_fixture *fixture, const bq_pattern *pattern,
                         size_t bytes, void **memory)
{
    BQ_TRY(allocate(harness, fixture, bytes, memory));
    return lay(harness, pattern, *memory, bytes);
}

static bq_status reserve_x(bq_harness *harness, bq_fixture *fixture, int64_t tokens)
{
    if (tokens <= fixture->x_tokens)
        return BQ_OK;
    size_t row = bq_input_bytes(fixture, 1);
    BQ_TRY(harness->driver->synchronize(harness->device, harness->stream));
    bq_memory_free(harness->context, fixture->x);
    fixture->bytes -= (size_t)fixture->x_tokens * row;
    fixture->x = NULL;
    fixture->x_tokens = 0;
    harness->generation++;

    size_t rows = power_of_two_from((size_t)(tokens > fixture->period ? tokens : fixture->period));
    BQ_TRY(allocate(harness, fixture, rows * row, &fixture->x));
    fixture->x_tokens = (int64_t)rows;
    bool codes = fixture->problem.scaling == BQ_SCALING_PREQUANTIZED;
    BQ_TRY(lay(harness, codes ? &fixture->quantized.codes : &fixture->inputs.x, fixture->x,
               (size_t)fixture->period * row));
    return repeat(harness, fixture->x, (size_t)fixture->period * row, rows * row);
}

static bq_status lay_weights(bq_harness *harness, bq_fixture *fixture)
{
    const bq_problem *problem = &fixture->problem;
    bq_tensor *weights = &fixture->weights;
    *weights = BQ_INIT(bq_tensor, .format = problem->format, .n = problem->n, .k = problem->k,
                       .on_device = !harness->device->caps.host_memory,
                       .tensor_scale = fixture->inputs.tensor_scale);
    size_t codes_bytes = bq_codes_bytes(problem->format, problem->n, problem->k);
    size_t scales_bytes = bq_scales_bytes(problem->format, problem->n, problem->k);
    BQ_TRY(bq_fixture_lay(harness, fixture, &fixture->inputs.codes, codes_bytes, &weights->codes));
    return bq_fixture_lay(harness, fixture, &fixture->inputs.scales, scales_bytes,
                          &weights->scales);
}

static bq_status lay_bias(bq_harness *harness, bq_fixture *fixture)
{
    size_t bytes = bq_row_bytes(&fixture->problem, fixture->problem.n);
    BQ_TRY(allocate(harness, fixture, bytes, &fixture->bias));
    void *bias = malloc(bytes);
    if (!bias)
        return bq_out_of_memory();
    bq_inputs_bias(&fixture->inputs, 0, bias, bytes);
    bq_status status =
        bq_memory_copy(harness->context, fixture->bias, bias, bytes, harness->stream);
    free(bias);
    return status;
}

static bq_status fill_fixture(bq_harness *harness, bq_fixture *fixture)
{
    const bq_problem *problem = &fixture->problem;
    bool plain = bq_problem_is_plain(problem), embedding = !bq_takes(problem, BQ_ARG_X);
    fixture->sizes = bq_problem_geometry(problem);
    fixture->period = period_of(harness, problem);
    BQ_TRY(bq_inputs_draw(problem, &fixture->inputs));
    BQ_TRY(bq_quantized_make(harness, fixture));
    BQ_TRY(bq_fused_make(harness, fixture));
    if (plain || embedding)
        BQ_TRY(lay_weights(harness, fixture));
    if (plain)
        BQ_TRY(lay_bias(harness, fixture));
    BQ_TRY(reserve_x(harness, fixture, harness->request->tokens));
    BQ_TRY(allocate(harness, fixture, bq_input_bytes(fixture, bq_tokens_to_fill_a_check(problem)),
                    &fixture->window));
    BQ_TRY(bq_answers_warm_up(harness, fixture));
    if (bq_is_gradient(problem->op))
        return bq_gradients_make(harness, fixture);
    if (embedding)
        return bq_answers_look_up(harness, fixture);
    return plain ? bq_answers_compute(harness, fixture) : bq_experts_make(harness, fixture);
}

static void free_packing(bq_harness *harness, bq_packing *packing)
{
    bq_runners_free(harness, &packing->runners);
    for (size_t i = 0; i < BQ_COUNT(packing->copies); i++)
        bq_weight_destroy(packing->copies[i]);
    free(packing->witnesses);
    free(packing);
}

static void free_fixture(bq_harness *harness, bq_fixture *fixture)
{
    harness->driver->synchronize(harness->device, harness->stream);
    while (fixture->packings) {
        bq_packing *packing = fixture->packings;
        fixture->packings = packing->next;
        free_packing(harness, packing);
    }
    void *memory[] = { fixture->weights.codes, fixture->weights.scales, fixture->x, fixture->window,
                       fixture->bias };
    for (size_t i = 0; i < BQ_COUNT(memory); i++)
        bq_memory_free(harness->context, memory[i]);
    if (harness->driver->compare)
        bq_memory_free(harness->context, fixture->answers);
    else
        free(fixture->answers);
    bq_experts_free(harness, fixture->experts);
    bq_draws_free(harness, fixture->draws);
    bq_gradients_free(harness, fixture->gradients);
    bq_quantized_free(harness, &fixture->quantized);
    bq_fused_free(harness, &fixture->fused);
    bq_stages_free(harness, fixture->stages);
    bq_inputs_free(&fixture->inputs);
    free(fixture);
}

static bool is_wanted(const bq_harness *harness, const bq_fixture *fixture)
{
    return bq_problem_equal(&fixture->asked, &harness->request->problem) &&
           !strcmp(fixture->routing, harness->request->routing.name);
}

/* Keeps the request's fixture, and the most recent others that fit beside it. */
static bool trim(bq_harness *harness, double bytes)
{
    bool freed = false;
    for (bq_fixture **link = &harness->fixtures; *link;) {
        bq_fixture *fixture = *link;
        bytes -= (double)fixture->bytes;
        if (bytes >= 0 || fixture->pinned || is_wanted(harness, fixture)) {
            link = &fixture->next;
        } else {
            *link = fixture->next;
            free_fixture(harness, fixture);
            freed = true;
        }
    }
    return freed;
}

bool bq_fixtures_reclaim(bq_harness *harness)
{
    return trim(harness, 0);
}

/* Puts the request's fixture first. */
static bq_status find_fixture(bq_harness *harness, const bq_problem *form)
{
    bq_fixture **link = &harness->fixtures;
    while (*link && !(is_wanted(harness, *link) && bq_problem_equal(&(*link)->problem, form)))
        link = &(*link)->next;
    bq_fixture *fixture = *link;
    if (fixture) {
        *link = fixture->next;
    } else {
        fixture = calloc(1, sizeof *fixture);
        if (!fixture)
            return bq_out_of_memory();
        fixture->asked = harness->request->problem;
        fixture->problem = *form;
        memcpy(fixture->routing, harness->request->routing.name, sizeof fixture->routing);
        bq_status status = fill_fixture(harness, fixture);
        if (status != BQ_OK) {
            free_fixture(harness, fixture);
            return status;
        }
    }
    fixture->next = harness->fixtures;
    harness->fixtures = fixture;
    return BQ_OK;
}

static double memory_for_fixtures(const bq_caps *caps)
{
    return fmin((double)caps->memory_bytes / 3, caps->host_memory ? MOST_HOST_BYTES : INFINITY);
}

/*
 * Enough that what a call reads of a copy has left the cache before that copy's turn comes again,
 * whichever experts the calls between pick. With experts it is a power of two, as BQ_DRAWS is.
 */
static int copies_for(const bq_harness *harness, const bq_packing *packing)
{
    const bq_caps *caps = &harness->device->caps;
    if (harness->request->method.warm)
        return 1;
    double rotation = ROTATION_BYTES, bytes = (double)packing->copy_bytes;
    if (caps->host_memory)
        rotation = fmin(rotation, 4.0 * (double)caps->cache_bytes);
    double copies = fmin(BQ_MAX_COPIES, ceil(rotation / (packing->reached * bytes)));
    if (packing->fixture->draws)
        copies = exp2(fmin(ceil(log2(copies)), floor(log2(memory_for_fixtures(caps) / bytes))));
    return (int)fmax(2, copies);
}

static bq_status reserve_copies(bq_harness *harness, bq_packing *packing)
{
    const bq_request *request = harness->request;
    packing->reached = bq_routing_reach(&request->routing, &request->problem, request->tokens);
    packing->copy_count = copies_for(harness, packing);
    packing->turn %= packing->copy_count;
    for (int i = 1; i < packing->copy_count; i++) {
        if (packing->copies[i])
            continue;
        BQ_TRY(bq_weight_clone(packing->copies[0], &packing->copies[i]));
        packing->fixture->bytes += packing->copy_bytes;
    }
    return BQ_OK;
}

static bq_status fill_packing(bq_harness *harness, bq_packing *packing)
{
    bq_fixture *fixture = packing->fixture;
    bq_weight_options options = BQ_INIT(bq_weight_options, .stream = harness->stream,
                                        .layout = packing->layout ? packing->layout->name : NULL);
    BQ_TRY(bq_weight_bytes(harness->context, &fixture->asked, &options, &packing->copy_bytes));
    BQ_TRY(fixture->experts ? bq_experts_pack(harness, fixture, &options, &packing->copies[0])
                            : bq_weight_create(harness->context, &fixture->asked,
                                               fixture->gradients ? NULL : &fixture->weights,
                                               &options, &packing->copies[0]));
    fixture->bytes += packing->copy_bytes;
    return BQ_OK;
}

static bq_status find_packing(bq_harness *harness, bq_fixture *fixture, bq_packing **found)
{
    const bq_layout *layout = bq_layout_find(harness->request->layout);
    for (*found = fixture->packings; *found; *found = (*found)->next)
        if ((*found)->layout == layout)
            return reserve_copies(harness, *found);
    bq_packing *packing = calloc(1, sizeof *packing);
    if (!packing)
        return bq_out_of_memory();
    *packing = (bq_packing){ .next = fixture->packings, .fixture = fixture, .layout = layout };
    bq_status status = fill_packing(harness, packing);
    if (status != BQ_OK) {
        free_packing(harness, packing);
        return status;
    }
    *found = fixture->packings = packing;
    return reserve_copies(harness, packing);
}

void bq_region_free(bq_harness *harness, bq_region *region)
{
    if (region->start)
        bq_memory_free(harness->context, region->start - BQ_GUARD_BYTES);
}

bq_status bq_region_reserve(bq_harness *harness, bq_region *region, size_t bytes)
{
    if (region->start && bytes <= region->capacity)
        return BQ_OK;
    if (bytes > (size_t)harness->device->caps.memory_bytes)
        return bq_fail(BQ_ERR_MEMORY, "%zu bytes are more than the device has", bytes);
    size_t capacity = power_of_two_from(bytes > 1 << 20 ? bytes : 1 << 20);
    void *memory = NULL;
    BQ_TRY(bq_memory_allocate(harness->context, capacity + 2 * (size_t)BQ_GUARD_BYTES, &memory));
    bq_status status = harness->driver->synchronize(harness->device, harness->stream);
    bq_region_free(harness, region);
    *region = (bq_region){ (char *)memory + BQ_GUARD_BYTES, capacity };
    harness->generation++;
    return status;
}

/* A host that overcommits would grant the memory, and kill the process for using it. */
static bq_status check_fits(const bq_harness *harness)
{
    const bq_problem *problem = &harness->request->problem;
    bq_geometry sizes = bq_problem_geometry(problem);
    double code_bytes = bq_format_describe(problem->format)->code_bits / 8.0;
    double bytes = 2 * (double)sizes.experts * bq_expert_weights(problem) * code_bytes +
                   (double)harness->request->tokens *
                       (double)bq_row_bytes(problem, sizes.outputs + sizes.inputs);
    if (bytes > (double)harness->device->caps.memory_bytes)
        return bq_fail(BQ_ERR_MEMORY, "it needs over %.1f GB, and the device has %.1f GB",
                       bytes / 1e9, (double)harness->device->caps.memory_bytes / 1e9);
    return BQ_OK;
}

bq_status bq_packing_get(bq_harness *harness, const bq_problem *form, bq_packing **packing)
{
    const bq_request *request = harness->request;
    BQ_TRY(bq_problem_check(&request->problem));
    if (request->tokens < 1 || request->tokens > BQ_MAX_EXTENT)
        return bq_fail(BQ_ERR_INPUT, "a call to be timed needs 1 to 2^30 tokens");
    BQ_TRY(check_fits(harness));
    BQ_TRY(find_fixture(harness, form));
    BQ_TRY(reserve_x(harness, harness->fixtures, request->tokens));
    BQ_TRY(bq_fused_reserve(harness, harness->fixtures));
    BQ_TRY(bq_quantized_lay_scales(harness, harness->fixtures));
    if (request->problem.experts)
        BQ_TRY(bq_draws_get(harness, harness->fixtures));
    BQ_TRY(bq_gradients_get(harness, harness->fixtures));
    BQ_TRY(bq_region_reserve(harness, &harness->output,
                             bq_output_bytes(&harness->fixtures->sizes, request->tokens)));
    size_t bytes_before = harness->fixtures->bytes;
    BQ_TRY(find_packing(harness, harness->fixtures, packing));
    if (harness->fixtures->bytes > bytes_before)
        trim(harness, memory_for_fixtures(&harness->device->caps));
    return harness->driver->synchronize(harness->device, harness->stream);
}
