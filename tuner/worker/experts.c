/*
 * What a fixture has in place of one weight tensor, unless its problem is plain.
 *
 * The reference runs each expert on one period of x. The comparison puts any call's answers
 * together from those, so every output is checked under every routing, at a cost that no token
 * count raises.
 */
#include <stdlib.h>

#include "tuner/base/process.h"
#include "tuner/worker/harness.h"

struct bq_experts {
    bq_drawn_parts parts;               /* on the host */
    void *device_codes, *device_scales; /* the same, unless the device reads host memory */
    size_t down_bias_at;                /* in the fixture's bias */
};

/* Once the reference is done with them. Packing would otherwise send each part by itself. */
static bq_status move_parts_to_device(bq_harness *harness, bq_fixture *fixture)
{
    bq_experts *own = fixture->experts;
    BQ_TRY(bq_fixture_lay(harness, fixture, &fixture->inputs.codes, own->parts.codes_bytes,
                          &own->device_codes));
    BQ_TRY(bq_fixture_lay(harness, fixture, &fixture->inputs.scales, own->parts.scales_bytes,
                          &own->device_scales));
    for (bq_tensor *part = own->parts.tensors; part < own->parts.tensors + own->parts.count;
         part++) {
        part->codes = (char *)own->device_codes + ((char *)part->codes - own->parts.codes);
        part->scales = (char *)own->device_scales + ((char *)part->scales - own->parts.scales);
        part->on_device = true;
    }
    return BQ_OK;
}

static void set_biases(const bq_fixture *fixture, const char *biases, bq_args *args)
{
    if (bq_takes(&fixture->problem, BQ_ARG_BIAS))
        args->bias = biases;
    if (bq_takes(&fixture->problem, BQ_ARG_DOWN_BIAS))
        args->down_bias = biases + fixture->experts->down_bias_at;
}

typedef struct slab_queue {
    const bq_fixture *fixture;
    bq_watchdog *watchdog;
    bq_problem problem; /* or its first stage, which is then run for each expert */
    int64_t outputs;
    bq_args calls[2]; /* one period, then the rows with biases */
    bq_answer *answers;
    _Atomic int64_t next_call;
    atomic_bool failed;
} slab_queue;

static bq_status answer_call(const slab_queue *work, int64_t expert, bq_args args,
                             bq_answer *answers)
{
    const bq_fixture *fixture = work->fixture;
    const bq_experts *own = fixture->experts;
    if (!fixture->stages)
        return bq_reference_expert(&work->problem, own->parts.list, own->parts.count, &args, expert,
                                   answers);
    if (args.bias)
        args.bias =
            (const char *)args.bias + bq_row_bytes(&work->problem, expert * fixture->sizes.width);
    args.down_bias = args.intermediate_tensor_scale = NULL;
    return bq_reference_expert(&work->problem, own->parts.list + expert * fixture->sizes.parts,
                               (size_t)fixture->sizes.parts - 1, &args, 0, answers);
}

/* The longer calls go first, so that the threads finish together. */
static void *answer_calls(void *argument)
{
    slab_queue *work = argument;
    const bq_fixture *fixture = work->fixture;
    int64_t experts = fixture->sizes.experts;
    for (int64_t call; (call = work->next_call++) < 2 * experts;) {
        int64_t expert = call % experts, biased = call / experts;
        int64_t row = expert * (fixture->period + BQ_BIAS_TOKENS) + biased * fixture->period;
        bq_watchdog_set(work->watchdog, BQ_STAGE_SETUP, BQ_SETUP_SECONDS);
        if (answer_call(work, expert, work->calls[biased], work->answers + row * work->outputs) !=
            BQ_OK)
            work->failed = true;
    }
    return NULL;
}

static bq_status answer_all(bq_harness *harness, bq_fixture *fixture, const void *x,
                            const char *biases)
{
    const bq_geometry *sizes = &fixture->sizes;
    int64_t outputs = fixture->stages ? fixture->problem.intermediate : sizes->outputs;
    size_t bytes =
        (size_t)(sizes->experts * (fixture->period + BQ_BIAS_TOKENS) * outputs) * sizeof(bq_answer);
    slab_queue work = { fixture, harness->watchdog, .outputs = outputs,
                        .calls[0] = BQ_INIT(bq_args, .tokens = fixture->period, .x = x),
                        .answers = malloc(bytes) };
    if (!work.answers)
        return bq_out_of_memory();
    work.problem = bq_quantized_on_host(&fixture->problem, &work.calls[0]);
    bq_fused_on_host(fixture, &work.calls[0]);
    if (fixture->stages)
        work.problem = bq_problem_first_stage(&work.problem);
    work.calls[1] = work.calls[0];
    work.calls[1].tokens = BQ_BIAS_TOKENS;
    set_biases(fixture, biases, &work.calls[1]);
    bq_run_threads(2 * sizes->experts, answer_calls, &work);
    bq_status status =
        work.failed ? bq_out_of_memory() : bq_answers_adopt(harness, fixture, work.answers, bytes);
    free(work.answers);
    return status;
}

bq_status bq_experts_make(bq_harness *harness, bq_fixture *fixture)
{
    const bq_problem *problem = &fixture->problem;
    const bq_geometry *sizes = &fixture->sizes;
    size_t packed_bytes = 0;
    BQ_TRY(bq_weight_bytes(harness->context, problem, NULL, &packed_bytes)); /* is it supported? */
    bq_experts *own = fixture->experts = calloc(1, sizeof *own);
    if (!own)
        return bq_out_of_memory();
    BQ_TRY(bq_parts_draw(problem, &fixture->inputs, &own->parts));
    BQ_TRY(bq_stages_make(fixture));
    BQ_TRY(bq_quantized_find_error(fixture, *problem, own->parts.list, own->parts.count));
    own->down_bias_at = bq_aligned(bq_row_bytes(problem, sizes->experts * sizes->width));
    size_t bias_bytes = own->down_bias_at + bq_row_bytes(problem, sizes->experts * problem->hidden);
    fixture->bytes += bias_bytes;
    BQ_TRY(bq_memory_allocate(harness->context, bias_bytes, &fixture->bias));

    size_t x_bytes = bq_row_bytes(problem, fixture->period * sizes->inputs);
    char *x = malloc(x_bytes);
    char *biases = malloc(bias_bytes);
    bq_status status = x && biases ? BQ_OK : bq_out_of_memory();
    if (status == BQ_OK) {
        bq_pattern_read(&fixture->inputs.x, 0, x, x_bytes);
        bq_inputs_bias(&fixture->inputs, 0, biases, bias_bytes);
        status =
            bq_memory_copy(harness->context, fixture->bias, biases, bias_bytes, harness->stream);
    }
    if (status == BQ_OK)
        status = answer_all(harness, fixture, x, biases);
    free(x);
    free(biases);
    BQ_TRY(status);
    return harness->device->caps.host_memory ? BQ_OK : move_parts_to_device(harness, fixture);
}

void bq_experts_free(bq_harness *harness, bq_experts *experts)
{
    if (!experts)
        return;
    bq_memory_free(harness->context, experts->device_codes);
    bq_memory_free(harness->context, experts->device_scales);
    bq_drawn_parts_free(&experts->parts);
    free(experts);
}

bq_status bq_experts_pack(bq_harness *harness, const bq_fixture *fixture,
                          const bq_weight_options *options, bq_weight **weight)
{
    return bq_weight_create_parts(harness->context, &fixture->asked, fixture->experts->parts.list,
                                  fixture->experts->parts.count, options, weight);
}

void bq_experts_add_biases(const bq_fixture *fixture, bq_args *args)
{
    set_biases(fixture, fixture->bias, args);
}

bq_tensor bq_experts_down(const bq_fixture *fixture, int64_t expert, bool on_device)
{
    const bq_experts *own = fixture->experts;
    int64_t index = (expert + 1) * fixture->sizes.parts - 1;
    bq_tensor down = own->parts.tensors[index];
    if (!on_device && down.on_device) {
        down.codes = own->parts.codes + ((char *)down.codes - (char *)own->device_codes);
        down.scales = own->parts.scales + ((char *)down.scales - (char *)own->device_scales);
        down.on_device = false;
    }
    return down;
}

void bq_experts_down_bias(const bq_fixture *fixture, int64_t expert, float *bias)
{
    const bq_problem *problem = &fixture->problem;
    for (int64_t i = 0; i < problem->hidden; i++) {
        float stored = 0; /* room for any type */
        size_t offset =
            fixture->experts->down_bias_at + bq_row_bytes(problem, expert * problem->hidden + i);
        bq_inputs_bias(&fixture->inputs, offset, &stored, sizeof stored);
        bq_to_floats(problem->activation, &stored, bias + i, 1);
    }
}
