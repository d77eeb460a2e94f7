/*
 * Runs a plan on a trial's inputs, without and with biases, and holds it to the usual bounds.
 *
 * Two problems need more than the samples' answers. In moe with quantized activations those judge
 * the intermediates, and y is judged by the down projection of what the call left there. A weight
 * gradient sums over the tokens, so some rows of it are worked out for each call.
 */
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bq_training.h"
#include "runtime/trial.h"

/* Every type reads NAN_BYTE as NaN. With fewer outputs, their own bounds alone are fair. */
enum { NAN_BYTE = 0xff, OUTPUTS_FOR_L2 = 4096, GRADIENT_ROWS = 8 };

typedef struct output {
    bq_dtype dtype;
    int64_t width;
    size_t bytes;
    char *device, *host;
} output;

typedef struct call {
    bq_trial *trial;
    bq_context *context;
    int64_t tokens;
    bool biased;
    uint8_t *samples; /* of each token */
    int32_t *offsets;
    void *sent_offsets, *workspace;
    output y, intermediates, gained, squares;
    bq_answer *answers; /* that the reference is filling in */
    _Atomic bq_status status;
    char *fault;
} call;

static void set_member(bq_args *args, size_t member, const void *pointer)
{
    memcpy((char *)args + member, (const void *)&pointer, sizeof pointer);
}

static bq_args with_biases_if(const call *self, bq_args args)
{
    if (!self->biased)
        args.bias = args.down_bias = NULL;
    return args;
}

static bq_status upload(call *self, const void *host, size_t bytes, void **device)
{
    BQ_TRY(bq_memory_allocate(self->context, bytes, device));
    return bq_memory_copy(self->context, *device, host, bytes, self->trial->stream);
}

/* Samples come in no order that a misplaced row could keep, except that groups must ascend. */
static bq_status deal_samples(call *self)
{
    const bq_trial *trial = self->trial;
    int64_t experts = trial->sizes.experts;
    self->samples = malloc((size_t)self->tokens);
    self->offsets = calloc((size_t)experts + 1, sizeof *self->offsets);
    if (!self->samples || !self->offsets)
        return bq_no_memory();
    uint64_t state = 0;
    for (int64_t token = 0; token < self->tokens; token++) {
        int64_t sample = (int64_t)(bq_random_uniform(&state) * BQ_SAMPLES);
        int64_t group = token * BQ_GROUPS / self->tokens;
        if (bq_takes(trial->site.problem, BQ_ARG_OFFSETS))
            sample = group * BQ_GROUP_SAMPLES + sample % BQ_GROUP_SAMPLES;
        self->samples[token] = (uint8_t)sample;
        self->offsets[bq_group_expert(trial, group) + 1]++;
    }
    for (int64_t i = 0; i < experts; i++)
        self->offsets[i + 1] += self->offsets[i];
    return upload(self, self->offsets, (size_t)(experts + 1) * sizeof *self->offsets,
                  &self->sent_offsets);
}

static bq_status send_operand(call *self, bq_operand *each)
{
    if (!each->per_token)
        return upload(self, each->values, each->bytes, (void **)&each->sent);
    if (!(each->laid = malloc((size_t)self->tokens * each->bytes)))
        return bq_no_memory();
    for (size_t token = 0; token < (size_t)self->tokens; token++)
        memcpy(each->laid + token * each->bytes, each->values + self->samples[token] * each->bytes,
               each->bytes);
    return upload(self, each->laid, (size_t)self->tokens * each->bytes, (void **)&each->sent);
}

static bq_status make_output(call *self, bq_dtype dtype, int64_t rows, int64_t width, output *made)
{
    *made = (output){ dtype, width, .bytes = (size_t)(rows * width) * bq_dtype_bytes(dtype) };
    if (made->bytes && !(made->host = malloc(made->bytes)))
        return bq_no_memory();
    return bq_memory_allocate(self->context, made->bytes, (void **)&made->device);
}

static bq_status prepare(call *self, const bq_op *op, bq_args *args)
{
    bq_trial *trial = self->trial;
    const bq_problem *problem = trial->site.problem;
    const bq_geometry *sizes = &trial->sizes;
    *args = BQ_INIT(bq_args, .tokens = self->tokens, .x_stride = trial->x_stride,
                    .workspace_bytes = bq_op_workspace_bytes(op, self->tokens));
    BQ_TRY(deal_samples(self));
    for (bq_operand *each = trial->operands; each < trial->operands + trial->operand_count;
         each++) {
        BQ_TRY(send_operand(self, each));
        set_member(args, each->member, each->sent);
    }
    BQ_TRY(make_output(self, sizes->output, bq_output_rows(sizes, self->tokens), sizes->outputs,
                       &self->y));
    BQ_TRY(make_output(self, problem->activation, problem->quantize_activations * self->tokens,
                       problem->top_k * problem->intermediate, &self->intermediates));
    int64_t normed = problem->starts_norm * self->tokens;
    BQ_TRY(make_output(self, problem->activation, normed, problem->n, &self->gained));
    BQ_TRY(make_output(self, BQ_DTYPE_F32, normed, bq_square_count(problem->n), &self->squares));
    args->gained = self->gained.device;
    args->y_squares = (void *)self->squares.device;
    bq_inputs_add_norm_constants(problem, args);
    BQ_TRY(bq_memory_allocate(self->context, args->workspace_bytes, &self->workspace));
    args->offsets = bq_takes(trial->site.problem, BQ_ARG_OFFSETS) ? self->sent_offsets : NULL;
    args->y = self->y.device;
    args->intermediates = self->intermediates.device;
    args->workspace = self->workspace;
    return BQ_OK;
}

static void release(call *self)
{
    bq_trial *trial = self->trial;
    for (bq_operand *each = trial->operands; each < trial->operands + trial->operand_count;
         each++) {
        bq_memory_free(self->context, each->sent);
        free(each->laid);
        each->sent = each->laid = NULL;
    }
    void *on_device[] = { self->sent_offsets,         self->workspace,     self->y.device,
                          self->intermediates.device, self->gained.device, self->squares.device };
    void *on_host[] = { self->samples,     self->offsets,
                        self->y.host,      self->intermediates.host,
                        self->gained.host, self->squares.host };
    for (size_t i = 0; i < BQ_COUNT(on_device); i++) {
        bq_memory_free(self->context, on_device[i]);
        free(on_host[i]);
    }
}

static char *row_of(const output *from, int64_t row)
{
    return from->host + (size_t)(row * from->width) * bq_dtype_bytes(from->dtype);
}

/* The first token that is this sample, or -1. */
static int64_t first_of(const call *self, size_t sample)
{
    const uint8_t *found = memchr(self->samples, (int)sample, (size_t)self->tokens);
    return found ? found - self->samples : -1;
}

/* A call of one sample, on the host. */
static bq_args sample_args(const call *self, size_t sample)
{
    const bq_trial *trial = self->trial;
    bq_args args = BQ_INIT(bq_args, .tokens = 1);
    for (size_t i = 0; i < trial->operand_count; i++) {
        const bq_operand *each = &trial->operands[i];
        set_member(&args, each->member,
                   each->values + (each->per_token ? sample * each->bytes : 0));
    }
    bq_inputs_add_norm_constants(trial->site.problem, &args);
    return with_biases_if(self, args);
}

static bq_status answer_first_stage(const call *self, bq_args args, bq_answer *answers)
{
    const bq_trial *trial = self->trial;
    bq_problem stage = bq_problem_first_stage(trial->site.problem);
    size_t bias_bytes = (size_t)stage.n * bq_dtype_bytes(stage.activation);
    for (int64_t pick = 0; pick < trial->sizes.picks; pick++) {
        int64_t expert = args.ids[pick];
        bq_args own = BQ_INIT(bq_args, .tokens = 1, .x = args.x, .x_scales = args.x_scales);
        if (args.bias)
            own.bias = (const char *)args.bias + (size_t)expert * bias_bytes;
        BQ_TRY(bq_reference_call(&stage, trial->parts.list + expert * trial->sizes.parts,
                                 (size_t)trial->sizes.parts - 1, &own,
                                 answers + pick * trial->site.problem->intermediate));
    }
    return BQ_OK;
}

static bq_status answer_sample(const call *self, size_t sample)
{
    const bq_trial *trial = self->trial;
    bq_problem problem = *trial->site.problem;
    bq_args args = sample_args(self, sample);
    int64_t expert = bq_group_expert(trial, (int64_t)sample / BQ_GROUP_SAMPLES);
    if (self->intermediates.bytes)
        return answer_first_stage(self, args, self->answers + sample * self->intermediates.width);
    bq_answer *answers = self->answers + sample * self->y.width;
    if (!bq_takes(&problem, BQ_ARG_OFFSETS))
        return bq_reference_call(&problem, trial->parts.list, trial->parts.count, &args, answers);
    if (!bq_is_gradient(problem.op))
        return bq_reference_expert(&problem, trial->parts.list, trial->parts.count, &args, expert,
                                   answers);
    problem.experts = 1;
    args.offsets = (const int32_t[]){ 0, 1 };
    args.saved = (const uint16_t *)args.saved + expert * problem.n * problem.k;
    return bq_reference_gradient(&problem, &args, answers);
}

static void answer_one(void *argument, size_t sample)
{
    call *self = argument;
    if (answer_sample(self, sample) != BQ_OK)
        self->status = BQ_ERR_MEMORY;
}

static void project_one(void *argument, size_t sample)
{
    call *self = argument;
    const bq_trial *trial = self->trial;
    int64_t token = first_of(self, sample);
    if (token < 0)
        return;
    bq_args args = sample_args(self, sample);
    args.intermediates = row_of(&self->intermediates, token);
    if (bq_reference_call(trial->site.problem, trial->parts.list, trial->parts.count, &args,
                          self->answers + sample * self->y.width) != BQ_OK)
        self->status = BQ_ERR_MEMORY;
}

/* The answers are for free(), whatever the result. */
static bq_status answer_all(call *self, void (*one)(void *, size_t), const output *of,
                            bq_answer **answers)
{
    self->answers = *answers = calloc((size_t)(BQ_SAMPLES * of->width), sizeof **answers);
    if (*answers)
        bq_fan_out(BQ_SAMPLES, one, self);
    return *answers && self->status == BQ_OK ? BQ_OK : bq_no_memory();
}

static double bound_of(const call *self)
{
    const bq_problem *problem = self->trial->site.problem;
    return self->intermediates.bytes ? bq_error_bound(problem->activation)
                                     : bq_problem_error_bound(problem);
}

static void add_row(const call *self, const output *of, int64_t row, const bq_answer *answers,
                    bq_tally *tally)
{
    bq_judging judging = bq_plain_judging(of->dtype, row_of(of, row), 0, answers, 1, of->width);
    judging.bound = bound_of(self);
    judging.floor = bq_error_floor(self->trial->site.problem->activation);
    bq_reference_judge(&judging, tally);
}

static void conclude(const call *self, const bq_tally *tally, int64_t distinct_outputs)
{
    if (tally->outliers)
        snprintf(self->fault, BQ_REASON_BYTES,
                 "at %" PRId64 " tokens, %" PRIu64 " of %" PRIu64
                 " outputs are NaN or beyond their bound",
                 self->tokens, tally->outliers, tally->outputs);
    else if (distinct_outputs >= OUTPUTS_FOR_L2 && !(bq_tally_error(tally) <= bound_of(self)))
        snprintf(self->fault, BQ_REASON_BYTES,
                 "at %" PRId64 " tokens, the relative error is %.3g, and the bound %.3g",
                 self->tokens, bq_tally_error(tally), bound_of(self));
}

/* A token whose intermediates differ in their last bits from its sample's has no answer for y. */
static void judge_rows(const call *self, const output *of, const bq_answer *answers)
{
    const output *between = &self->intermediates;
    bq_tally tally = { 0 };
    for (int64_t token = 0; token < self->tokens; token++) {
        size_t sample = self->samples[token];
        if (of == between || !between->bytes ||
            !memcmp(row_of(between, token), row_of(between, first_of(self, sample)),
                    between->bytes / (size_t)self->tokens))
            add_row(self, of, token, answers + sample * of->width, &tally);
    }
    conclude(self, &tally, bq_min(self->tokens, BQ_SAMPLES) * of->width);
}

/* Rows of dW, from either end of each group's expert, and of the second, which may be empty. */
static bq_status judge_sums(const call *self)
{
    const bq_trial *trial = self->trial;
    const bq_operand *dy = &trial->operands[0], *saved = &trial->operands[1];
    bq_problem some = *trial->site.problem;
    int64_t n = some.n;
    some.experts = 1;
    some.n = bq_min(n, GRADIENT_ROWS);
    bq_answer *answers = calloc((size_t)(some.n * some.k), sizeof *answers);
    bq_status status = answers ? BQ_OK : bq_no_memory();
    bq_tally tally = { 0 };
    for (int64_t i = 0; status == BQ_OK && i <= 2 * (int64_t)BQ_GROUPS; i++) {
        int64_t expert =
            i / 2 < BQ_GROUPS ? bq_group_expert(trial, i / 2) : trial->sizes.experts > 1;
        int64_t first = i % 2 * (n - some.n);
        bq_args args = BQ_INIT(bq_args, .tokens = self->tokens, .x_stride = trial->x_stride,
                               .x = (const uint16_t *)dy->laid + first, .saved = saved->laid,
                               .offsets = self->offsets + expert);
        status = bq_reference_gradient(&some, &args, answers);
        for (int64_t row = 0; status == BQ_OK && row < some.n; row++)
            add_row(self, &self->y, expert * n + first + row, answers + row * some.k, &tally);
    }
    free(answers);
    conclude(self, &tally, some.n * some.k);
    return status;
}

static void judge_norm(const call *self)
{
    bq_args args = sample_args(self, 0);
    args.tokens = self->tokens;
    args.y = self->y.host;
    args.gained = self->gained.host;
    args.y_squares = (void *)self->squares.host;
    int64_t faults = bq_norm_faults(self->trial->site.problem, &args);
    if (faults)
        snprintf(self->fault, BQ_REASON_BYTES,
                 "at %" PRId64 " tokens, %" PRId64 " values for the next norm do not follow from y",
                 self->tokens, faults);
}

static bq_status judge(call *self)
{
    if (self->gained.bytes)
        judge_norm(self);
    if (self->trial->sizes.fixed_rows)
        return judge_sums(self);
    const output *first = self->intermediates.bytes ? &self->intermediates : &self->y;
    bq_answer **known = &self->trial->answers[self->biased];
    if (!*known)
        BQ_TRY(answer_all(self, answer_one, first, known));
    judge_rows(self, first, *known);
    if (*self->fault || first == &self->y)
        return BQ_OK;
    bq_answer *projected = NULL;
    bq_status status = answer_all(self, project_one, &self->y, &projected);
    if (status == BQ_OK)
        judge_rows(self, &self->y, projected);
    free(projected);
    return status;
}

static bq_status spoil(const call *self, void *memory, size_t bytes)
{
    const bq_device *device = self->trial->site.device;
    return bytes ? device->driver->fill(device, memory, NAN_BYTE, bytes, self->trial->stream)
                 : BQ_OK;
}

static bq_status fetch(const call *self, const output *which)
{
    return bq_memory_copy(self->context, which->host, which->device, which->bytes,
                          self->trial->stream);
}

/* A call that a plan declines for its bias goes to another plan, and so is no fault. */
static bq_status run_and_judge(call *self, const bq_op *op, bq_args args)
{
    const output *outputs[] = { &self->y, &self->intermediates, &self->gained, &self->squares };
    for (size_t i = 0; i < BQ_COUNT(outputs); i++)
        BQ_TRY(spoil(self, outputs[i]->device, outputs[i]->bytes));
    BQ_TRY(spoil(self, args.workspace, args.workspace_bytes));
    BQ_TRY(bq_memory_copy(self->context, NULL, NULL, 0, self->trial->stream));
    args = with_biases_if(self, args);
    bq_status status = bq_op_run(op, &args, self->trial->stream);
    for (size_t i = 0; status == BQ_OK && i < BQ_COUNT(outputs); i++)
        status = fetch(self, outputs[i]);
    if (status == BQ_OK)
        return judge(self);
    if (status != BQ_ERR_UNSUPPORTED && status != BQ_ERR_DEVICE)
        return status;
    if (status == BQ_ERR_DEVICE || !self->biased)
        snprintf(self->fault, BQ_REASON_BYTES, "%s", bq_last_error());
    return BQ_OK;
}

bq_status bq_trial_run(bq_trial *trial, const bq_plan *plan, int64_t tokens,
                       char fault[BQ_REASON_BYTES])
{
    call self = { trial, trial->weight->context, tokens, .fault = fault };
    bq_op_options options =
        BQ_INIT(bq_op_options, .dependent_launch = trial->site.dependent_launch);
    bq_op *op = NULL;
    bq_args args = { 0 };
    fault[0] = '\0';
    bq_status status = bq_op_bind_plan(trial->weight, trial->site.problem, plan, &options, &op);
    if (status == BQ_OK)
        status = prepare(&self, op, &args);
    if (status == BQ_OK)
        status = run_and_judge(&self, op, args);
    self.biased = true;
    if (status == BQ_OK && !*fault && args.bias)
        status = run_and_judge(&self, op, args);
    release(&self);
    bq_op_destroy(op);
    return status;
}
