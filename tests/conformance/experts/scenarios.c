/* Checking calls, and the calls that every operation meets in every format and type. */
#include "conformance.h"

enum { TOKENS = 36 };

const float *check_call(const layer *self, entrant *who, const bq_args *args,
                        const bq_answer *answers, uint8_t garbage)
{
    const float *y = (who->family ? try_call : run_call)(self, who->op, args, garbage);
    if (y)
        check_outputs(self, who->op, y, answers, args->tokens, &who->tally);
    who->declined += !y;
    return y;
}

void check_entrants(const layer *self, entrant *entrants, const bq_args *args, uint8_t garbage)
{
    const bq_answer *answers = answers_to(self, args);
    for (entrant *who = entrants; who->op; who++)
        check_call(self, who, args, answers, garbage);
}

void expect_same_bits(const layer *self, const entrant *who, const float *a, const float *b,
                      int64_t tokens)
{
    if (memcmp(a, b, (size_t)(tokens * self->sizes.outputs) * sizeof *a) != 0)
        fail_msg("%s: the same rows gave other bits", describe_call(self, who->op, tokens));
}

static void unchanged(const layer *self, bq_args *args)
{
}

static void with_biases(const layer *self, bq_args *args)
{
    const bq_geometry *sizes = &self->sizes;
    args->bias = random_values(self->problem.activation, sizes->experts * sizes->width);
    if (self->problem.op == BQ_OP_MOE)
        args->down_bias = random_values(self->problem.activation, sizes->experts * sizes->outputs);
    args->swiglu_alpha = 1.25F;
    args->swiglu_limit = 0.5F;
}

static void with_strides(const layer *self, bq_args *args)
{
    args->x_stride += 3;
    args->y_stride += 5;
    args->x = random_values(self->problem.activation, args->tokens * args->x_stride);
}

void with_one_expert(const layer *self, bq_args *args)
{
    for (int64_t i = 0; args->ids && i < args->tokens * self->sizes.picks; i++)
        ((int32_t *)args->ids)[i] = (int32_t)self->sizes.experts - 1;
    for (int i = 0; args->offsets && i < self->sizes.experts; i++)
        ((int32_t *)args->offsets)[i] = 0;
}

void with_bad_ids(const layer *self, bq_args *args)
{
    const int32_t bad[] = { -1, (int32_t)self->sizes.experts, INT32_MAX, INT32_MIN };
    for (int64_t i = 0; args->ids && i < args->tokens * self->sizes.picks; i++)
        if (i < self->sizes.picks || random_below(3) == 0)
            ((int32_t *)args->ids)[i] = bad[i % 4];
    args->sorted = true;
}

static void with_repeated_picks(const layer *self, bq_args *args)
{
    for (int64_t first = 0; first < args->tokens * self->sizes.picks; first += self->sizes.picks)
        ((int32_t *)args->ids)[first + self->sizes.picks - 1] = args->ids[first];
}

static void with_short_offsets(const layer *self, bq_args *args)
{
    static const int32_t offsets[SCENARIO_EXPERTS + 1] = { 2, 2, 19, 20, 20, 31 };
    args->offsets = offsets;
}

static void with_bad_offsets(const layer *self, bq_args *args)
{
    static const int32_t offsets[SCENARIO_EXPERTS + 1] = { INT32_MIN, 9, 4, 20, INT32_MAX, -7 };
    args->offsets = offsets;
}

static void with_x_ids(const layer *self, bq_args *args)
{
    static const int32_t x_ids[TOKENS / 3] = { 4, 0, 0, 5, 2, -1, 1, 3, 4, INT32_MAX, 2, 2 };
    args->x_ids = x_ids;
    args->slot_rows = 3;
    args->x_slots = 5;
}

static void with_x_ids_alone(const layer *self, bq_args *args)
{
    with_x_ids(self, args);
    args->ids = NULL;
}

static void with_shared_x(const layer *self, bq_args *args)
{
    args->slot_rows = 2;
    args->x_slots = 1;
}

static void with_x_in_runs(const layer *self, bq_args *args)
{
    args->x_slots = TOKENS / 3;
}

static const struct {
    void (*change)(const layer *self, bq_args *args);
    int64_t tokens;
    unsigned operations; /* 0 for all */
    bool odd_addresses;
} scenarios[] = {
    { unchanged, .tokens = 1 },
    { unchanged, .tokens = SCENARIO_TOKENS },
    { with_biases, .tokens = 7 },
    { with_biases, 3, .odd_addresses = true },
    { with_strides, .tokens = 5 },
    { with_one_expert, .tokens = TOKENS },
    { with_bad_ids, TOKENS, .operations = BQ_RUNS_BATCHED | BQ_RUNS_GATHER | BQ_RUNS_MOE },
    { with_repeated_picks, 2, .operations = BQ_RUNS_MOE },
    { with_short_offsets, TOKENS, .operations = BQ_RUNS_GROUPED },
    { with_bad_offsets, TOKENS, .operations = BQ_RUNS_GROUPED },
    { with_x_ids, TOKENS, .operations = BQ_RUNS_GATHER },
    { with_x_ids_alone, TOKENS, .operations = BQ_RUNS_GATHER },
    { with_shared_x, TOKENS, .operations = BQ_RUNS_GATHER },
    { with_x_in_runs, TOKENS, .operations = BQ_RUNS_GATHER },
};

void check_scenarios(const example *self, const layer *weights, entrant *entrants)
{
    for (size_t i = 0; i < BQ_COUNT(scenarios); i++) {
        if (scenarios[i].operations && !(scenarios[i].operations >> self->problem.op & 1))
            continue;
        layer placed = *weights;
        placed.odd_addresses = scenarios[i].odd_addresses;
        bq_args args = random_args(&placed, scenarios[i].tokens);
        scenarios[i].change(&placed, &args);
        const bq_answer *answers = answers_to(&placed, &args);
        for (size_t j = 0; entrants[j].op; j++) {
            const float *y = check_call(&placed, &entrants[j], &args, answers, 0xff);
            if (y && i % 3 == j % 3)
                expect_same_bits(&placed, &entrants[j], y,
                                 run_call(&placed, entrants[j].op, &args, 0x71), args.tokens);
        }
    }
    for (const entrant *who = entrants; who->op; who++)
        assert_true(!who->declined && who->tally.outputs >= LEAST_OUTPUTS);
}
