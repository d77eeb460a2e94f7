/*
 * Right before fast. Before a call its output is filled with NaN and its workspace with garbage,
 * and both get guard bytes at either end. A small call is repeated on other rows of x until enough
 * outputs have been compared. Calls are timed without a bias, so one short call checks that too.
 */
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "tuner/base/text.h"
#include "tuner/worker/harness.h"

/* Every type reads NAN_BYTE as NaN, which a product with zero does not hide, and integers as -1. */
enum { GUARD_BYTE = 0xa5, NAN_BYTE = 0xff, LARGE_BYTE = 0x71 };

typedef struct guard {
    char *start;
    const char *name;
    bool before;
} guard;

enum { GUARDS = 4 };

static size_t output_bytes(const bq_runner *runner, int64_t tokens)
{
    return bq_output_bytes(&runner->packing->fixture->sizes, tokens);
}

static guard guard_at(const bq_harness *harness, const bq_runner *runner, int64_t tokens, int index)
{
    const guard guards[GUARDS] = {
        { harness->output.start + output_bytes(runner, tokens), "output", false },
        { harness->output.start - BQ_GUARD_BYTES, "output", true },
        { harness->workspace.start + runner->workspace_bytes, "workspace", false },
        { harness->workspace.start - BQ_GUARD_BYTES, "workspace", true },
    };
    return guards[index];
}

static bq_status fill(bq_harness *harness, void *memory, uint8_t byte, size_t bytes)
{
    return bytes ? harness->driver->fill(harness->device, memory, byte, bytes, harness->stream)
                 : BQ_OK;
}

static bq_status prepare(bq_harness *harness, const bq_runner *runner, int64_t tokens,
                         uint8_t garbage)
{
    bq_runner_announce(harness, runner, 1);
    for (int i = 0; i < GUARDS; i++)
        BQ_TRY(
            fill(harness, guard_at(harness, runner, tokens, i).start, GUARD_BYTE, BQ_GUARD_BYTES));
    BQ_TRY(fill(harness, harness->workspace.start, garbage, runner->workspace_bytes));
    BQ_TRY(bq_fused_spoil(harness, runner->packing->fixture, tokens));
    return fill(harness, harness->output.start, NAN_BYTE, output_bytes(runner, tokens));
}

/* A stray write may have hit more than the guard, so it spoils the process. */
static bq_status inspect_guards(bq_harness *harness, const bq_runner *runner, int64_t tokens)
{
    static unsigned char seen[GUARDS][BQ_GUARD_BYTES];
    for (int i = 0; i < GUARDS; i++)
        BQ_TRY(harness->driver->copy(harness->device, seen[i],
                                     guard_at(harness, runner, tokens, i).start, BQ_GUARD_BYTES,
                                     harness->stream));
    BQ_TRY(harness->driver->synchronize(harness->device, harness->stream));
    for (int i = 0; i < GUARDS; i++) {
        if (seen[i][0] == GUARD_BYTE && memcmp(seen[i], seen[i] + 1, BQ_GUARD_BYTES - 1) == 0)
            continue;
        guard broken = guard_at(harness, runner, tokens, i);
        int distance = 1;
        while (seen[i][broken.before ? BQ_GUARD_BYTES - distance : distance - 1] == GUARD_BYTE)
            distance++;
        harness->reply->fault = BQ_OUTCOME_WRONG;
        harness->reply->proven = true;
        return bq_fail(BQ_ERR_DEVICE, "out-of-bounds write, %d byte%s %s the %s", distance,
                       bq_plural(distance), broken.before ? "before" : "past the end of",
                       broken.name);
    }
    return BQ_OK;
}

__attribute__((format(printf, 3, 4))) static bq_status
wrong(bq_measurement *failure, const bq_tally *tally, const char *format, ...)
{
    *failure = bq_unmeasured(BQ_OUTCOME_WRONG, "");
    failure->rel_error = bq_tally_error(tally);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure->message, sizeof failure->message, format, arguments);
    va_end(arguments);
    return BQ_OK;
}

/* Of y, and of the intermediates where a call is judged in stages. */
typedef struct tallies {
    bq_tally outputs, intermediates;
    int64_t norm_faults;
} tallies;

static bq_status compare(bq_harness *harness, const bq_fixture *fixture, int64_t first,
                         int64_t tokens, tallies *sums)
{
    BQ_TRY(bq_fused_compare(harness, fixture, tokens, &sums->norm_faults));
    return fixture->stages ? bq_stages_compare(harness, fixture, first, tokens,
                                               &sums->intermediates, &sums->outputs)
                           : bq_answers_compare(harness, fixture, first, tokens, &sums->outputs);
}

/* Fills in `failure`, if the tallies are beyond their bounds. `when` starts its message. */
static void judge(const tallies *sums, double bound, const char *when, bq_measurement *failure)
{
    const struct {
        const char *name;
        const bq_tally *tally;
    } stages[] = { { "intermediates", &sums->intermediates }, { "outputs", &sums->outputs } };
    for (size_t i = 0; i < BQ_COUNT(stages) && failure->outcome == BQ_OUTCOME_OK; i++) {
        const bq_tally *tally = stages[i].tally;
        if (tally->outliers)
            wrong(failure, tally, "%s%" PRIu64 " of %" PRIu64 " %s are NaN or beyond their bound",
                  when, tally->outliers, tally->outputs, stages[i].name);
        else if (!(bq_tally_error(tally) <= bound))
            wrong(failure, tally, "the relative error%s is %.3g, and the bound %.3g",
                  i ? "" : " of the intermediates", bq_tally_error(tally), bound);
    }
    if (sums->norm_faults && failure->outcome == BQ_OUTCOME_OK)
        wrong(failure, &sums->outputs,
              "%s%" PRId64 " values for the next norm do not follow from y", when,
              sums->norm_faults);
}

/* Runs the call on the rows of x from `first` on. They are moved, to keep their alignment. */
static bq_status repeat_call(bq_harness *harness, bq_runner *runner, int64_t first, tallies *sums)
{
    bq_fixture *fixture = runner->packing->fixture;
    size_t row = bq_input_bytes(fixture, 1);
    bq_args args = bq_runner_args(harness, runner);
    bq_set_input(fixture, fixture->window, &args);
    BQ_TRY(bq_quantized_move_window(harness, fixture, first, &args));
    bq_fused_add_operands(fixture, first, &args);
    BQ_TRY(bq_stages_watch(harness, fixture, &args));
    bq_runner_announce(harness, runner, 1);
    BQ_TRY(harness->driver->copy(harness->device, fixture->window,
                                 (char *)fixture->x + (size_t)first * row,
                                 (size_t)args.tokens * row, harness->stream));
    BQ_TRY(fill(harness, args.y, NAN_BYTE, output_bytes(runner, args.tokens)));
    BQ_TRY(bq_op_run(runner->op, &args, harness->stream));
    return compare(harness, fixture, first, args.tokens, sums);
}

/* These are too few outputs for the L2 bound to be fair, so only their own bounds apply. */
static bq_status check_bias(bq_harness *harness, bq_runner *runner, bq_measurement *failure)
{
    const bq_fixture *fixture = runner->packing->fixture;
    bq_args args = bq_runner_args(harness, runner);
    args.tokens = args.tokens < BQ_BIAS_TOKENS ? args.tokens : BQ_BIAS_TOKENS;
    args.bias = fixture->bias;
    if (fixture->experts)
        bq_experts_add_biases(fixture, &args);
    BQ_TRY(bq_stages_watch(harness, fixture, &args));
    bq_choice choice = { .size = sizeof choice };
    if (bq_op_explain(runner->op, &args, &choice) == BQ_OK &&
        choice.quantized != fixture->problem.quantize_activations)
        return BQ_OK; /* `auto` gives this short call to a plan of the other form */
    BQ_TRY(prepare(harness, runner, args.tokens, LARGE_BYTE));
    bq_status status = bq_op_run(runner->op, &args, harness->stream);
    if (status != BQ_OK)
        return status == BQ_ERR_UNSUPPORTED ? BQ_OK : status; /* a fallback takes such calls */
    BQ_TRY(inspect_guards(harness, runner, args.tokens));
    tallies sums = { 0 };
    BQ_TRY(compare(harness, fixture, fixture->period, args.tokens, &sums));
    char when[64];
    snprintf(when, sizeof when, "with a bias and %" PRId64 " tokens, ", args.tokens);
    judge(&sums, INFINITY, when, failure);
    return BQ_OK;
}

bq_status bq_check(bq_harness *harness, bq_runner *runner, bq_measurement *failure)
{
    const bq_fixture *fixture = runner->packing->fixture;
    const bq_problem *problem = &fixture->problem;
    int64_t tokens = runner->tokens;
    bq_args args = bq_runner_args(harness, runner);
    tallies sums = { 0 };
    BQ_TRY(bq_stages_watch(harness, fixture, &args));
    BQ_TRY(prepare(harness, runner, tokens, NAN_BYTE));
    BQ_TRY(bq_time_call(harness, runner, &args, &runner->pace_us));
    bq_runner_announce(harness, runner, 1);
    BQ_TRY(compare(harness, fixture, 0, tokens, &sums));
    runner->checksum = sums.outputs.checksum;
    for (int64_t done = tokens; done < bq_tokens_to_fill_a_check(problem); done += tokens)
        BQ_TRY(repeat_call(harness, runner, done, &sums));
    BQ_TRY(inspect_guards(harness, runner, tokens));

    runner->rel_error = hypot(bq_tally_error(&sums.outputs), bq_tally_error(&sums.intermediates));
    judge(&sums,
          fixture->stages ? bq_error_bound(problem->activation) : bq_problem_error_bound(problem),
          "", failure);
    bool biased = bq_takes(problem, BQ_ARG_BIAS);
    return failure->outcome == BQ_OUTCOME_OK && biased ? check_bias(harness, runner, failure)
                                                       : BQ_OK;
}

bq_status bq_recheck_begin(bq_harness *harness, const bq_runner *runner)
{
    return prepare(harness, runner, runner->tokens, LARGE_BYTE);
}

/* Later calls took other routings, so the checked one is made again. */
static bq_status repeat_first_routing(bq_harness *harness, const bq_runner *runner)
{
    bq_runner afresh = *runner;
    afresh.calls = 0;
    bq_args args = bq_runner_args(harness, &afresh);
    return bq_op_run(runner->op, &args, harness->stream);
}

bq_status bq_recheck_end(bq_harness *harness, const bq_runner *runner, bq_measurement *failure)
{
    bq_tally tally = { 0 };
    bq_runner_announce(harness, runner, 1);
    if (runner->packing->fixture->problem.experts)
        BQ_TRY(repeat_first_routing(harness, runner));
    BQ_TRY(inspect_guards(harness, runner, runner->tokens));
    const bq_fixture *fixture = runner->packing->fixture;
    BQ_TRY(fixture->stages ? bq_answers_checksum(harness, fixture, runner->tokens, &tally.checksum)
                           : bq_answers_compare(harness, fixture, 0, runner->tokens, &tally));
    if (tally.checksum != runner->checksum)
        return wrong(failure, &tally, "the same call gave other bits when it was repeated");
    return BQ_OK;
}
