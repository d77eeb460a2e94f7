/* The scenarios of a plain problem. sampling.c picks the plans, and shapes.c the data. */
#include <pthread.h>

#include "tests/conformance/conformance.h"

static const placement packed = { 0 }, padded = { 16, .x_pad = 16, .y_pad = 32 };

static call call_of(int64_t tokens, bool bias)
{
    call spec = { trial.whole, .garbage = 0xff, .tally = trial.tallies };
    spec.args.tokens = tokens < trial.whole.tokens ? tokens : trial.whole.tokens;
    spec.args.bias = bias ? trial.whole.bias : NULL;
    return spec;
}

/* Takes turns at placement and garbage. Where a plan declines packed rows, it gets padded ones. */
static bool call_in_turn(int turn, call *spec)
{
    static const uint8_t garbage[] = { 0xff, 0x01, 0xa5 };
    const void *mark = scratch_mark();
    spec->place = turn % 2 ? padded : packed;
    spec->garbage = garbage[turn % BQ_COUNT(garbage)];
    bool taken = checked_call(spec);
    if (!taken && turn % 2 == 0) {
        spec->place = padded;
        taken = checked_call(spec);
    }
    release_scratch(mark);
    return taken;
}

/* Any axis might be a tile of tokens. */
static bool is_edge(int64_t tokens)
{
    static const int64_t usual[] = { 0, 1, 2, 3, 5, 8, 9, 16, 17, 31, 33, 65, 127, 129, 257 };
    for (size_t i = 0; i < BQ_COUNT(usual); i++)
        if (tokens == usual[i])
            return true;
    for (size_t i = 0; i < BQ_MAX_AXES; i++) {
        int64_t tile = trial.work->plan.params.values[i];
        if (tile >= 8 && tile <= 256 && (tokens == tile || tokens == tile + 1))
            return true;
    }
    return tokens == trial.whole.tokens;
}

/* Largest first: a plan that is plain wrong shows most there. */
static void at_each_edge(call *spec)
{
    for (int turn = 0, tokens = (int)trial.whole.tokens; tokens >= 0; tokens--) {
        *spec = call_of(tokens, turn / 2 % 2);
        if (is_edge(tokens))
            call_in_turn(turn++, spec);
    }
}

static void same_bits_twice(call *spec)
{
    if (call_in_turn(0, spec))
        repeat_call(spec, 0);
}

static void awkwardly(call *spec)
{
    call own = call_of(spec->args.tokens, true);
    own.place = spec->place;
    own.garbage = 0x7f;
    checked_call(&own);
}

static void in_a_chain(call *spec)
{
    *spec = call_of(board->small_shapes ? 5 : 21, false);
    chained(spec);
}

typedef struct rival {
    call alone;
    const bq_op *op;
    const staged *stage;
    pthread_barrier_t *start;
    char failure[sizeof failure.text];
} rival;

static void *compete(void *argument)
{
    rival *me = argument;
    bq_stream stream = NULL;
    bq_status created = device->driver->stream_create(device, &stream), status = created;
    pthread_barrier_wait(me->start);
    for (int i = 0; status == BQ_OK && i < (board->small_shapes ? 2 : 9); i++)
        status = bq_op_run(me->op, &me->stage->device, stream);
    if (status != BQ_OK || device->driver->synchronize(device, stream) != BQ_OK)
        snprintf(me->failure, sizeof me->failure, "%s", bq_last_error());
    if (created == BQ_OK)
        device->driver->stream_destroy(device, stream);
    return NULL;
}

/* Each thread has its own token count, so state that the calls wrongly share is not the same. */
static void on_several_streams(call *spec)
{
    enum { RIVALS = 3 };
    pthread_barrier_t start;
    pthread_t threads[RIVALS];
    rival rivals[RIVALS];
    for (int i = 0; i < RIVALS; i++) {
        rivals[i] = (rival){ call_of(3 + 14 * i, i % 2), trial.op, .start = &start };
        if (!call_in_turn(1, &rivals[i].alone))
            return;
        rivals[i].stage = begin_call(&rivals[i].alone, ", beside others");
    }
    finish();
    pthread_barrier_init(&start, NULL, RIVALS);
    for (int i = 0; i < RIVALS; i++)
        if (pthread_create(&threads[i], NULL, compete, &rivals[i]) != 0)
            abort();
    for (int i = 0; i < RIVALS; i++)
        pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&start);
    for (const rival *each = rivals; each < rivals + RIVALS; each++) {
        if (*each->failure)
            give_up("%s", each->failure);
        *spec = each->alone;
        end_call(each->stage, spec);
        expect_same_bits(&each->alone, spec);
    }
}

static void *far_memory; /* almost all of it is never touched */

static bool has_far_memory(void)
{
    static bool tried;
    bool fits = device->caps.host_memory || (double)device->caps.memory_bytes > 1.5 * FAR_BYTES;
    if (!tried && (!fits || bq_memory_allocate(context, FAR_BYTES, &far_memory) != BQ_OK))
        printf("note: too little memory to test offsets past 2^31\n");
    tried = true;
    return far_memory;
}

void release_far_memory(void)
{
    bq_memory_free(context, far_memory);
}

/* Rows of x and y take turns in one allocation. The last pair starts past element 2^31. */
static void far_apart(call *spec)
{
    enum { Y_OFFSET = 1 << 19 };
    const bq_problem *problem = &trial.weights.problem;
    *spec = call_of(spec->args.tokens, false);
    int64_t tokens = spec->args.tokens, stride = ((int64_t)1 << 31) / (tokens - 1) + 64;
    size_t width = bq_dtype_bytes(problem->activation);
    size_t x_row = (size_t)problem->k * width, y_row = (size_t)problem->n * width;
    char *x = far_memory, *y = x + Y_OFFSET, *rows = scratch((size_t)tokens, y_row);
    bq_args args = stage_call(&trial.weights, trial.op, &spec->args, packed)->device;
    args.x = x, args.y = y, args.x_stride = args.y_stride = stride;
    if (!admit(&args, ""))
        return;
    for (int64_t token = 0; token < tokens; token++) {
        copy_bytes(x + token * stride * width, (const char *)spec->args.x + token * x_row, x_row);
        fill_bytes(y + token * stride * width, 0xff, y_row);
    }
    OK(bq_op_run(trial.op, &args, own_stream));
    for (int64_t token = 0; token < tokens; token++)
        copy_bytes(rows + token * y_row, y + token * stride * width, y_row);
    finish();
    float *values = scratch((size_t)(tokens * problem->n), sizeof *values);
    bq_to_floats(problem->activation, rows, values, (size_t)(tokens * problem->n));
    judge_outputs(spec, values);
}

/* A bias would hide what extreme scales do. */
static void briefly(call *spec)
{
    shape_role role = trial.work->example.shape->role;
    int turn = (int)(trial.work - board->jobs);
    *spec = call_of(trial.whole.tokens, role != ROLE_SCALES);
    if (role == ROLE_LARGE)
        same_bits_twice(spec);
    else
        call_in_turn(turn, spec);
    *spec = call_of(1 + turn % 19, true);
    if (role != ROLE_SCALES)
        call_in_turn(turn + 1, spec);
}

static bq_status update_to_next_shape(void)
{
    trial.work->example.shape++;
    announce(4, "updating the weight");
    draw_plain_data(&trial.work->example);
    open_answers();
    return bq_weight_update(trial.weight, *trial.weights.parts, own_stream);
}

/*
 * A graph that was captured before an update sees the new values. An update may refuse scales that
 * the bound kernels cannot take, but a new weight must take them.
 */
static void through_every_scale(call *spec)
{
    *spec = call_of(7, true);
    staged *stage = begin_call(spec, ", in a graph");
    sequence graph = record(&stage->device, 1);
    play(&graph);
    end_call(stage, spec);
    OK(update_to_next_shape());
    *spec = call_of(7, true);
    load_call(stage, &spec->args, 0xff);
    play(&graph);
    end_call(stage, spec);
    while (trial.work->example.shape[1].name) {
        bq_status status = update_to_next_shape();
        if (status == BQ_ERR_UNSUPPORTED) {
            trial.weight = pack_layer(&trial.weights, trial.work->layout);
            bind_trial();
        } else {
            OK(status);
        }
        briefly(spec);
    }
}

#define PLACED(name, tokens, ...)                                                                  \
    {                                                                                              \
        name, TOKENS(tokens), .run = awkwardly, .place = { 16, __VA_ARGS__ }                       \
    }

// clang-format off
#define THOROUGH_SCENARIOS                                                                         \
    { "token counts", .run = at_each_edge },                                                       \
    { "twice", .run = same_bits_twice },                                                           \
    PLACED("rows padded by 8", 4, 8, 8, 8, 8, 8),                                                  \
    PLACED("odd x stride", 19, .x_pad = 1),                                                        \
    PLACED("odd y stride", 4, .y_pad = 1),                                                         \
    PLACED("strides of 16n+4", 19, .x_pad = 4, .y_pad = 4),                                        \
    PLACED("y stride of 16n+2", 4, .y_pad = 2),                                                    \
    PLACED("x off by 1", 19, .x_offset = 1),                                                       \
    PLACED("y off by 1", 4, .y_offset = 1),                                                        \
    PLACED("bias off by 1", 19, .other_offsets = 1),                                               \
    PLACED("all off by 4", 4, .x_offset = 4, .y_offset = 4, .other_offsets = 4),                   \
    { "a chain", .run = in_a_chain },                                                              \
    { "three streams", .run = on_several_streams },                                                \
    { "far rows", TOKENS(5), .run = far_apart, .applies = has_far_memory },                        \
    { "far rows", TOKENS(2), .run = far_apart, .applies = has_far_memory }
// clang-format on

const scenario thorough_script[] = { THOROUGH_SCENARIOS, { 0 } };
const scenario brief_script[] = { { "briefly", .run = briefly }, { 0 } };
const scenario dispatch_script[] = { THOROUGH_SCENARIOS,
                                     { "updates", .run = through_every_scale },
                                     { 0 } };
