/* Calls that the host does not wait between: replayed from a graph, and one on another's heels. */
#include "conformance.h"

/* Calls on a stream of their own, captured if the driver has graphs. */
typedef struct sequence {
    const bq_device *device;
    const bq_op *op;
    const bq_args *calls;
    size_t count;
    bq_stream stream;
    void *graph;
} sequence;

static bq_status launch_calls(const sequence *self)
{
    for (size_t i = 0; i < self->count; i++)
        BQ_TRY(bq_op_run(self->op, &self->calls[i], self->stream));
    return BQ_OK;
}

static sequence record(const bq_op *op, const bq_args *calls, size_t count)
{
    sequence self = { bq_context_device(context), op, calls, .count = count };
    const bq_driver *driver = self.device->driver;
    OK(driver->stream_create(self.device, &self.stream));
    if (driver->capture_begin) {
        OK(driver->capture_begin(self.device, self.stream));
        bq_status status = launch_calls(&self);
        bq_status ended = driver->capture_end(self.device, self.stream, &self.graph);
        OK(status);
        OK(ended);
    }
    return self;
}

static void play(const sequence *self)
{
    const bq_driver *driver = self->device->driver;
    OK(self->graph ? driver->graph_launch(self->device, self->graph, self->stream)
                   : launch_calls(self));
    OK(driver->synchronize(self->device, self->stream));
}

static void discard(const sequence *self)
{
    if (self->graph)
        self->device->driver->graph_destroy(self->device, self->graph);
    self->device->driver->stream_destroy(self->device, self->stream);
}

static void overwrite(const void *to, const void *from, int64_t words)
{
    if (to)
        OK(bq_memory_copy(context, (void *)to, from, (size_t)words * sizeof(int32_t), NULL));
}

static void reroute(const layer *self, const bq_args *call, const bq_args *routing)
{
    overwrite(call->ids, routing->ids, call->tokens * self->sizes.picks);
    overwrite(call->routing_weights, routing->routing_weights, call->tokens * self->sizes.picks);
    overwrite(call->offsets, routing->offsets, self->sizes.experts + 1);
}

/* The graph is captured with every row on one expert. Each replay has the last one's workspace. */
static void replay_with_other_routings(const layer *self, entrant *entrants, int64_t tokens)
{
    enum { ROUTINGS = 3 };
    bq_args routings[ROUTINGS];
    const bq_answer *answers[ROUTINGS];
    for (int i = 0; i < ROUTINGS; i++) {
        routings[i] = random_args(self, tokens);
        routings[i].x = routings[0].x;
    }
    with_bad_ids(self, &routings[1]);
    with_one_expert(self, &routings[2]);
    for (int i = 0; i < ROUTINGS; i++)
        answers[i] = answers_to(self, &routings[i]);
    for (entrant *who = entrants; who->op; who++) {
        bq_args call;
        staged *stage = stage_call(self, who->op, &routings[2], 0xff, &call);
        bool declined = who->family && is_declined(who->op, &call);
        sequence graph = declined ? (sequence){ 0 } : record(who->op, &call, 1);
        for (int i = 0; !declined && i < ROUTINGS; i++) {
            reroute(self, &call, &routings[i]);
            play(&graph);
            const float *y = take_outputs(stage);
            check_outputs(self, who->op, y, answers[i], tokens, &who->tally);
            if (i == 0)
                expect_same_bits(self, who, y, run_call(self, who->op, routings, 0x71), tokens);
        }
        if (!declined)
            discard(&graph);
        who->declined += declined;
        unstage(stage);
    }
}

void check_graph(const example *self, const layer *weights, entrant *entrants)
{
    if (!bq_context_device(context)->driver->capture_begin)
        skip();
    replay_with_other_routings(weights, entrants, 2);
    replay_with_other_routings(weights, entrants, self->tokens / 2);
}

/* The second call reads the first one's y, which is NaN until then, and reuses its workspace. */
static void chain_two_calls(const layer *self, entrant *who, int64_t tokens)
{
    bq_args args[2] = { random_args(self, tokens), random_args(self, tokens) }, calls[2];
    staged *stages[2];
    for (int i = 0; i < 2; i++)
        stages[i] = stage_call(self, who->op, &args[i], 0xff, &calls[i]);
    calls[1].x = calls[0].y;
    calls[1].workspace = calls[0].workspace;
    if (who->family && is_declined(who->op, calls)) {
        who->declined++;
    } else {
        sequence both = record(who->op, calls, 2);
        play(&both);
        discard(&both);
        const float *y[2] = { take_outputs(stages[0]), take_outputs(stages[1]) };
        bq_from_floats(self->problem.activation, y[0], (void *)args[1].x,
                       (size_t)(tokens * self->sizes.inputs));
        for (int i = 0; i < 2; i++)
            check_outputs(self, who->op, y[i], answers_to(self, &args[i]), tokens, &who->tally);
    }
    unstage(stages[0]);
    unstage(stages[1]);
}

static void check_chain(const example *self, const layer *weights, entrant *entrants)
{
    for (entrant *who = entrants; who->op; who++) {
        chain_two_calls(weights, who, 1);
        chain_two_calls(weights, who, self->tokens);
    }
}

#define CHAIN(...)                                                                                 \
    "dependent launch", PROBLEM(.experts = 6, __VA_ARGS__), check_chain, .tokens = 24,             \
                                                                         .dependent_launch = true

const example stream_examples[] = {
    { CHAIN(.op = BQ_OP_MOE, .format = BQ_FORMAT_NVFP4, .top_k = 2, .hidden = 256,
            .intermediate = 64, .function = BQ_FUNCTION_SILU, .gating = BQ_GATING_STACKED),
      .dispatch = true, .extent = ALSO_SMALL },
    { CHAIN(.op = BQ_OP_BATCHED, .format = BQ_FORMAT_FP8_BLOCK, .n = 256, .k = 256) },
    { CHAIN(.op = BQ_OP_GROUPED, .format = BQ_FORMAT_MXFP4, .n = 256, .k = 256) },
    { CHAIN(.op = BQ_OP_GATHER, .format = BQ_FORMAT_MXFP8, .n = 256, .k = 256) },
    { 0 },
};
