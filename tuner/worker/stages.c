/*
 * Judging moe with quantized activations, a stage at a time, each within the bound of one matmul.
 *
 * The intermediates that a call leaves are judged by the fixture's answers. The outputs are judged
 * by the down projection of those very intermediates. x repeats, so few of their rows differ: the
 * first comparison tells them apart by checksum, and each is projected once and then remembered.
 */
#include <stdlib.h>
#include <string.h>

#include "tuner/worker/harness.h"

enum { LEAST_SLOTS = 512, NAN_BYTE = 0xff, SAMPLE_ROWS = 4 };

/* A row of intermediates, under one expert's down projection with or without its bias. */
typedef struct row {
    int32_t expert, biased;
    uint64_t checksum;
    int64_t pick;
} row;

struct bq_stages {
    bq_region intermediates, operands;
    /* Where the comparison reads: on the device if that compares, and otherwise on the host. */
    void *indices, *answers;
    size_t indices_bytes;
    row *slots; /* whose answers are remembered */
    int64_t slot_count, slot_capacity;
};

/* One call being judged. Its arrays are on the host, with an item for each pick. */
typedef struct staged_call {
    bq_harness *harness;
    const bq_fixture *fixture;
    bq_stages *own;
    int64_t first, tokens, picks;
    row *rows;
    uint64_t *checksums;
    int32_t *indices;
} staged_call;

static void release(bq_harness *harness, void *memory)
{
    if (harness->driver->compare)
        bq_memory_free(harness->context, memory);
    else
        free(memory);
}

static bq_status reallocate(bq_harness *harness, size_t bytes, void **memory)
{
    release(harness, *memory);
    *memory = NULL;
    if (harness->driver->compare)
        return bq_memory_allocate(harness->context, bytes, memory);
    return (*memory = malloc(bytes)) ? BQ_OK : bq_out_of_memory();
}

static bq_status transfer(bq_harness *harness, void *to, const void *from, size_t bytes)
{
    if (harness->driver->compare)
        return bq_memory_copy(harness->context, to, from, bytes, harness->stream);
    memcpy(to, from, bytes);
    return BQ_OK;
}

bq_status bq_stages_make(bq_fixture *fixture)
{
    if (!bq_has_intermediates(&fixture->problem) || !fixture->problem.quantize_activations)
        return BQ_OK;
    return (fixture->stages = calloc(1, sizeof(bq_stages))) ? BQ_OK : bq_out_of_memory();
}

void bq_stages_free(bq_harness *harness, bq_stages *stages)
{
    if (!stages)
        return;
    bq_region_free(harness, &stages->intermediates);
    bq_region_free(harness, &stages->operands);
    release(harness, stages->indices);
    release(harness, stages->answers);
    free(stages->slots);
    free(stages);
}

bq_status bq_stages_watch(bq_harness *harness, const bq_fixture *fixture, bq_args *args)
{
    const bq_problem *problem = &fixture->problem;
    if (!fixture->stages)
        return BQ_OK;
    size_t bytes = bq_row_bytes(problem, args->tokens * problem->top_k * problem->intermediate);
    BQ_TRY(bq_region_reserve(harness, &fixture->stages->intermediates, bytes));
    args->intermediates = fixture->stages->intermediates.start;
    return harness->driver->fill(harness->device, args->intermediates, NAN_BYTE, bytes,
                                 harness->stream);
}

/* The checksums come first, then the indices of the answers. */
static bq_status send_indices(const staged_call *call, bq_judging *judging)
{
    size_t checksums_bytes = (size_t)call->picks * sizeof *call->checksums;
    char *indices = (char *)call->own->indices + checksums_bytes;
    judging->ids = (const void *)indices;
    judging->period = 1;
    judging->expert_stride = judging->n;
    judging->bound = bq_error_bound(call->fixture->problem.activation);
    return transfer(call->harness, indices, call->indices, (size_t)call->picks * sizeof(int32_t));
}

static bq_status judge_intermediates(const staged_call *call, bq_tally *tally)
{
    const bq_fixture *fixture = call->fixture;
    const bq_problem *problem = &fixture->problem;
    bq_stages *own = call->own;
    size_t bytes = (size_t)call->picks * sizeof *call->checksums;
    if (own->indices_bytes < 2 * bytes) {
        own->indices_bytes = 0;
        BQ_TRY(reallocate(call->harness, 2 * bytes, &own->indices));
        own->indices_bytes = 2 * bytes;
    }
    const int32_t *ids = bq_draws_latest_ids(fixture);
    for (int64_t pick = 0; pick < call->picks; pick++)
        call->indices[pick] = (int32_t)(ids[pick] * (fixture->period + BQ_BIAS_TOKENS) +
                                        call->first + pick / problem->top_k % fixture->period);
    bq_judging judging = bq_plain_judging(problem->activation, own->intermediates.start, 0,
                                          fixture->answers, call->picks, problem->intermediate);
    judging.picks = 1;
    judging.row_checksums = own->indices;
    BQ_TRY(send_indices(call, &judging));
    BQ_TRY(transfer(call->harness, own->indices, call->checksums, bytes));
    BQ_TRY(bq_answers_judge(call->harness, &judging, tally));
    BQ_TRY(transfer(call->harness, call->checksums, own->indices, bytes));
    for (int64_t pick = 0; pick < call->picks; pick++)
        call->rows[pick] =
            (row){ ids[pick], call->first == fixture->period, call->checksums[pick], pick };
    return BQ_OK;
}

static int by_content(const void *left, const void *right)
{
    const row *a = left, *b = right;
    if (a->expert != b->expert || a->biased != b->biased)
        return a->expert != b->expert ? a->expert - b->expert : a->biased - b->biased;
    return (a->checksum > b->checksum) - (a->checksum < b->checksum);
}

/* `floats` holds the operands, and then the bias. */
static bq_status project_floats(const staged_call *call, const row *first, int64_t count,
                                const float *floats, bq_answer *answers)
{
    bq_harness *harness = call->harness;
    const bq_problem *problem = &call->fixture->problem;
    int64_t k = problem->intermediate, n = problem->hidden;
    bq_tensor down = bq_experts_down(call->fixture, first->expert, false);
    bq_operands operands = { &down, BQ_DTYPE_F32,
                             count, floats,
                             k,     first->biased ? floats + count * k : NULL };
    if (!harness->driver->reference)
        return bq_reference_matmul(&operands, 0, n, answers);

    bq_answer hosts[SAMPLE_ROWS], devices[SAMPLE_ROWS];
    int64_t sample = n < SAMPLE_ROWS ? n : SAMPLE_ROWS;
    operands.tokens = 1;
    BQ_TRY(bq_reference_matmul(&operands, n - sample, sample, hosts));
    size_t bytes = (size_t)(count * k + n) * sizeof *floats;
    BQ_TRY(bq_region_reserve(harness, &call->own->operands, bytes));
    float *sent = (void *)call->own->operands.start;
    BQ_TRY(bq_memory_copy(harness->context, sent, floats, bytes, harness->stream));
    down = bq_experts_down(call->fixture, first->expert, true);
    operands = (bq_operands){ &down, BQ_DTYPE_F32,
                              count, sent,
                              k,     first->biased ? sent + count * k : NULL };
    BQ_TRY(harness->driver->reference(harness->device, &operands, answers, harness->stream));
    BQ_TRY(transfer(harness, devices, answers + n - sample, (size_t)sample * sizeof *devices));
    return bq_answers_agree(problem->activation, devices, hosts, sample);
}

/* Answers the last `count` slots, which are one expert's. */
static bq_status project(const staged_call *call, int64_t count)
{
    bq_harness *harness = call->harness;
    const bq_problem *problem = &call->fixture->problem;
    int64_t slot = call->own->slot_count - count;
    const row *rows = call->own->slots + slot;
    size_t row_bytes = bq_row_bytes(problem, problem->intermediate);
    char *fetched = malloc((size_t)count * row_bytes);
    float *floats =
        calloc((size_t)(count * problem->intermediate + problem->hidden), sizeof *floats);
    bq_status status = fetched && floats ? BQ_OK : bq_out_of_memory();
    bq_watchdog_set(harness->watchdog, BQ_STAGE_SETUP, BQ_SETUP_SECONDS);
    for (int64_t i = 0; status == BQ_OK && i < count; i++)
        status = bq_memory_copy(harness->context, fetched + (size_t)i * row_bytes,
                                call->own->intermediates.start + (size_t)rows[i].pick * row_bytes,
                                row_bytes, harness->stream);
    bq_args args = { 0 };
    (void)bq_quantized_on_host(problem, &args);
    bq_activations rounded = bq_call_intermediates(
        problem, &(bq_call){ .intermediate_tensor_scale = args.intermediate_tensor_scale }, fetched,
        count);
    if (status == BQ_OK)
        status = bq_activations_decode(&rounded, floats);
    if (status == BQ_OK && rows->biased)
        bq_experts_down_bias(call->fixture, rows->expert, floats + count * problem->intermediate);
    if (status == BQ_OK)
        status = project_floats(call, rows, count, floats,
                                (bq_answer *)call->own->answers + slot * problem->hidden);
    free(fetched);
    free(floats);
    return status;
}

/* Forgets what is remembered, unless the call's distinct rows would fit beside it. */
static bq_status make_room(const staged_call *call)
{
    bq_stages *own = call->own;
    int64_t distinct = 1;
    for (int64_t i = 1; i < call->picks; i++)
        distinct += by_content(&call->rows[i - 1], &call->rows[i]) != 0;
    if (own->slot_count + distinct <= own->slot_capacity)
        return BQ_OK;
    int64_t capacity = LEAST_SLOTS + 2 * distinct;
    own->slot_count = own->slot_capacity = 0;
    free(own->slots);
    if (!(own->slots = calloc((size_t)capacity, sizeof *own->slots)))
        return bq_out_of_memory();
    BQ_TRY(reallocate(call->harness,
                      (size_t)(capacity * call->fixture->problem.hidden) * sizeof(bq_answer),
                      &own->answers));
    own->slot_capacity = capacity;
    return BQ_OK;
}

/* Sets each pick's index to its slot. */
static bq_status find_slots(const staged_call *call)
{
    bq_stages *own = call->own;
    qsort(call->rows, (size_t)call->picks, sizeof *call->rows, by_content);
    BQ_TRY(make_room(call));
    const row *end = call->rows + call->picks;
    int64_t slot = 0, fresh = 0;
    for (const row *each = call->rows; each < end; each++) {
        if (each == call->rows || by_content(each - 1, each))
            for (slot = 0; slot < own->slot_count && by_content(&own->slots[slot], each);)
                slot++;
        if (slot == own->slot_count) {
            own->slots[own->slot_count++] = *each;
            fresh++;
        }
        call->indices[each->pick] = (int32_t)slot;
        if (fresh && (each + 1 == end || each[1].expert != each->expert)) {
            BQ_TRY(project(call, fresh));
            fresh = 0;
        }
    }
    return BQ_OK;
}

static bq_status judge_both(const staged_call *call, bq_tally *intermediates, bq_tally *outputs)
{
    BQ_TRY(judge_intermediates(call, intermediates));
    if (intermediates->outliers)
        return BQ_OK;
    bq_status status = find_slots(call);
    if (status != BQ_OK) {
        call->own->slot_count = 0;
        return status;
    }
    bq_judging judging = bq_problem_judging(&call->fixture->problem, call->harness->output.start,
                                            call->own->answers, call->tokens);
    bq_draws_add_latest(call->harness, call->fixture, &judging);
    BQ_TRY(send_indices(call, &judging));
    return bq_answers_judge(call->harness, &judging, outputs);
}

bq_status bq_stages_compare(bq_harness *harness, const bq_fixture *fixture, int64_t first,
                            int64_t tokens, bq_tally *intermediates, bq_tally *outputs)
{
    size_t picks = (size_t)(tokens * fixture->sizes.picks);
    staged_call call = { harness,
                         fixture,
                         fixture->stages,
                         first,
                         tokens,
                         (int64_t)picks,
                         calloc(picks, sizeof(row)),
                         calloc(picks, sizeof(uint64_t)),
                         calloc(picks, sizeof(int32_t)) };
    bq_status status = call.rows && call.checksums && call.indices
                           ? judge_both(&call, intermediates, outputs)
                           : bq_out_of_memory();
    free(call.rows);
    free(call.checksums);
    free(call.indices);
    return status;
}
