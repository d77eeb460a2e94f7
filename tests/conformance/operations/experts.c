/* Experts and epilogues: the calls that every such operation meets, in every format and type. */
#include "tests/conformance/conformance.h"

enum { EXPERTS = 5, SOME = 36, MOST = 73 };

void with_biases(bq_args *args)
{
    const layer *self = &trial.weights;
    const bq_geometry *sizes = &self->sizes;
    if (bq_takes(&self->problem, BQ_ARG_BIAS))
        args->bias = random_values(self->problem.activation, sizes->experts * sizes->width);
    if (bq_takes(&self->problem, BQ_ARG_DOWN_BIAS))
        args->down_bias = random_values(self->problem.activation, sizes->experts * sizes->outputs);
}

void with_one_expert(bq_args *args)
{
    const bq_geometry *sizes = &trial.weights.sizes;
    for (int64_t i = 0; args->ids && i < args->tokens * sizes->picks; i++)
        ((int32_t *)args->ids)[i] = (int32_t)sizes->experts - 1;
    for (int i = 0; args->offsets && i < sizes->experts; i++)
        ((int32_t *)args->offsets)[i] = 0;
}

void with_bad_ids(bq_args *args)
{
    const bq_geometry *sizes = &trial.weights.sizes;
    const int32_t bad[] = { -1, (int32_t)sizes->experts, INT32_MAX, INT32_MIN };
    for (int64_t i = 0; args->ids && i < args->tokens * sizes->picks; i++)
        if (i < sizes->picks || random_below(3) == 0)
            ((int32_t *)args->ids)[i] = bad[i % 4];
    args->sorted = true; /* which has no effect, even when it is untrue */
}

static void with_repeated_picks(bq_args *args)
{
    int64_t picks = trial.weights.sizes.picks;
    for (int64_t first = 0; first < args->tokens * picks; first += picks)
        ((int32_t *)args->ids)[first + picks - 1] = args->ids[first];
}

void without_ids(bq_args *args)
{
    args->ids = NULL;
}

#define CLAMPS .swiglu_alpha = 1.25F, .swiglu_limit = 0.5F
#define X_IDS                                                                                      \
    .x_ids = INTS(4, 0, 0, 5, 2, -1, 1, 3, 4, INT32_MAX, 2, 2), .slot_rows = 3, .x_slots = 5

static const scenario scenarios[] = {
    { "one token", TOKENS(1) },
    { "many tokens", TOKENS(MOST) },
    { "biases", { .tokens = 7, CLAMPS }, .changes = { with_biases } },
    { "odd addresses", { .tokens = 3, CLAMPS }, { with_biases }, .place = { ODD_ADDRESSES } },
    { "odd strides", TOKENS(5), .place = { .x_pad = 3, .y_pad = 5 } },
    { "one expert", TOKENS(SOME), .changes = { with_one_expert } },
    { "bad ids", TOKENS(SOME), .changes = { with_bad_ids }, .operand = BQ_ARG_IDS },
    { "repeated picks", TOKENS(2), .changes = { with_repeated_picks },
      .operand = BQ_ARG_ROUTING_WEIGHTS },
    { "short offsets",
      { .tokens = SOME, .offsets = INTS(2, 2, 19, 20, 20, 31) },
      .operand = BQ_ARG_OFFSETS },
    { "bad offsets",
      { .tokens = SOME, .offsets = INTS(INT32_MIN, 9, 4, 20, INT32_MAX, -7) },
      .operand = BQ_ARG_OFFSETS },
    { "x ids", { .tokens = SOME, X_IDS }, .operand = BQ_ARG_SLOTS },
    { "x ids alone", { .tokens = SOME, X_IDS }, { without_ids }, .operand = BQ_ARG_SLOTS },
    { "shared x", { .tokens = SOME, .slot_rows = 2, .x_slots = 1 }, .operand = BQ_ARG_SLOTS },
    { "x in runs", { .tokens = SOME, .x_slots = SOME / 3 }, .operand = BQ_ARG_SLOTS },
    { 0 },
};

static const scenario graphs[] = {
    { "few rows", TOKENS(2), .run = rerouted },
    { "more rows", TOKENS(SOME), .run = rerouted },
    { 0 },
};

static void take_next_epilogue(bq_problem *problem, size_t *turn)
{
    static const struct {
        bq_function function;
        bq_gating gating;
        bool f32_output;
    } epilogues[] = {
        { BQ_FUNCTION_NONE, BQ_GATING_NONE, false },
        { BQ_FUNCTION_SILU, BQ_GATING_STACKED, false },
        { BQ_FUNCTION_CLAMPED_SWIGLU, BQ_GATING_INTERLEAVED, false },
        { BQ_FUNCTION_NONE, BQ_GATING_NONE, true },
        { BQ_FUNCTION_GELU, BQ_GATING_SEPARATE, true },
        { BQ_FUNCTION_RELU2, BQ_GATING_NONE, false },
        { BQ_FUNCTION_GELU_TANH, BQ_GATING_INTERLEAVED, false },
        { BQ_FUNCTION_RELU, BQ_GATING_SEPARATE, false },
    };
    do {
        *turn = (*turn + 1) % BQ_COUNT(epilogues);
        problem->function = epilogues[*turn].function;
        problem->gating = epilogues[*turn].gating;
        problem->f32_output = epilogues[*turn].f32_output;
    } while (bq_problem_is_plain(problem) || (bq_has_intermediates(problem) && !problem->function));
}

/* Ragged sizes are past one block of 128, and as uneven as the format allows. */
static void set_sizes(bq_problem *problem, bool ragged)
{
    int64_t multiple = bq_format_describe(problem->format)->k_multiple;
    int64_t inputs = ((ragged ? 130 : 127) / multiple + 1) * multiple;
    take_sizes(problem,
               &(bq_problem){ .experts = EXPERTS,
                              .top_k = 3,
                              .hidden = inputs,
                              .intermediate = ((ragged ? 66 : 63) / multiple + 1) * multiple,
                              .n = !ragged           ? 128
                                   : problem->gating ? 134
                                                     : 131,
                              .k = inputs });
}

/* Each format has one 16-bit type ragged and one even. A few of them also meet graphs. */
static void add_operation(bq_operation op, example self)
{
    static const bq_format few[] = { BQ_FORMAT_FP8_BLOCK, BQ_FORMAT_MXFP4, BQ_FORMAT_NVFP4 };
    size_t turn = op;
    for (int format = 0; bq_format_name(format); format++) {
        for (int dtype = 0; bq_dtype_name(dtype); dtype++) {
            bool small = format == (int)few[op % BQ_COUNT(few)] && dtype == (int)op % 2;
            self.problem = BQ_INIT(bq_problem, .op = op, .format = format, .activation = dtype);
            take_next_epilogue(&self.problem, &turn);
            set_sizes(&self.problem, (format + dtype + op) % 2 == 0);
            self.small = small ? ANYWHERE : NULL;
            self.dispatch =
                small || !device->driver->compile || (format + op) % 6 == (unsigned)dtype;
            if (self.script != graphs || small || format == dtype + (int)op % 2 * 3)
                add_example(self);
        }
    }
}

/* The operations that take a bias are those that have an epilogue. */
static void add_operations(example self)
{
    const bq_operation_row *row;
    for (bq_operation op = 0; (row = bq_operation_describe(op)); op++)
        if (row->allows & BQ_ARG_BIAS && (row->routing || self.script != graphs))
            add_operation(op, self);
}

static const scenario chains[] = {
    { "one row", TOKENS(1) },
    { "one row, chained", TOKENS(1), .run = chained },
    { .name = "more rows" },
    { "more rows, chained", .run = chained },
    { 0 },
};

static const example chained_examples[] = {
    { PROBLEM(MOE, NVFP4, SWIGLU, .experts = 6, .top_k = 2, .hidden = 256, .intermediate = 64),
      .dispatch = true, .small = ANYWHERE },
    { PROBLEM(BATCHED, FP8_BLOCK, .experts = 6, .n = 256, .k = 256) },
    { PROBLEM(GROUPED, MXFP4, .experts = 6, .n = 256, .k = 256) },
    { PROBLEM(GATHER, MXFP8, .experts = 6, .n = 256, .k = 256) },
    { 0 },
};

void with_sorted_ids(bq_args *args)
{
    int64_t slots = args->tokens / (args->slot_rows ? args->slot_rows : 1);
    for (int64_t i = 0; i < slots; i++)
        ((int32_t *)args->ids)[i] = (int32_t)(i * trial.weights.sizes.experts / slots);
}

/* MLX's cases for gather_qmm, which it runs on AMD's cards: 32 slots of one or four rows. */
static const scenario slots[] = {
    { "unsorted", .given = { .tokens = 32, .slot_rows = 1, .x_slots = 32 } },
    { "sorted", TOKENS(32), .changes = { with_sorted_ids } },
    { "shared x", .given = { .tokens = 32, .x_slots = 1 } },
    { "unsorted fours", .given = { .slot_rows = 4, .x_slots = 32 } },
    { "sorted fours", { .slot_rows = 4 }, .changes = { with_sorted_ids } },
    { "shared fours", .given = { .slot_rows = 4, .x_slots = 1 } },
    { 0 },
};

void add_expert_examples(void)
{
    add_operations((example){ "experts and epilogues", .script = scenarios, .tokens = MOST,
                              .declines = NO_CALL });
    if (device->driver->capture_begin)
        add_operations((example){ "graphs", .script = graphs, .tokens = MOST });
    add_variants((example){ "dependent launch", .script = chains, .tokens = 24, .dependent = true },
                 chained_examples);
    for (int dtype = 0; bq_dtype_name(dtype); dtype++)
        for (bq_format format = BQ_FORMAT_MXFP8; format <= BQ_FORMAT_MXFP4; format++)
            add_example((example){
                "MLX's slots", BQ_INIT(bq_problem, BQ_OP_GATHER, format, dtype, 64, 128, 8), slots,
                4 * 32, .dispatch = true, .target = "gfx", .small = "gfx", .declines = NO_CALL });
}
