/* Weights that are quantized and packed on the device hold what bq_quantize gives on the host. */
#include "tests/conformance/conformance.h"

enum { EXPERTS = 3, N = 70, K = 96, COUNT = EXPERTS * N * K };

/* New master weights. The trial gets what bq_quantize makes of them. */
static uint16_t *draw_master(void)
{
    uint16_t *values = random_values(BQ_DTYPE_BF16, COUNT);
    float *floats = scratch(COUNT, sizeof *floats);
    for (int i = 0; i < COUNT; i++) {
        floats[i] = i / 32 % 7 ? ldexpf(bq_bf16_decode(values[i]), -(i / 32 % 23)) : 0;
        values[i] = bq_bf16_encode(floats[i]);
    }
    for (int expert = 0; expert < EXPERTS; expert++)
        OK(bq_quantize(floats + expert * N * K, BQ_SCALE_RCEIL, trial.weights.tensors[expert]));
    open_answers();
    return values;
}

/* Its values have no more than their own alignment. */
static bq_master send_master(const uint16_t *values, guarded *workspace)
{
    uint16_t *sent = (uint16_t *)device_scratch((1 + COUNT) * sizeof *sent) + 1;
    OK(bq_memory_copy(context, sent, values, COUNT * sizeof *sent, own_stream));
    size_t bytes = bq_master_workspace_bytes(&trial.weights.problem);
    *workspace = guard_bytes("the workspace", bytes);
    return BQ_INIT(bq_master, sent, workspace->device + workspace->start, bytes);
}

/* Makes the trial's weight, and returns its storage. */
static guarded quantize(const uint16_t *values)
{
    const bq_problem *problem = &trial.weights.problem;
    announce(20, "quantizing");
    bq_weight_options options =
        BQ_INIT(bq_weight_options, .layout = trial.work->layout->name, .stream = own_stream);
    OK(bq_weight_bytes(context, problem, &options, &options.storage_bytes));
    guarded storage = guard_bytes("the packed weights", options.storage_bytes), workspace;
    options.storage = storage.device + storage.start;
    bq_master master = send_master(values, &workspace);
    OK(bq_weight_quantize(context, problem, &master, &options, &trial.weight));
    hold(trial.weight, drop_weight);
    check_guards(&workspace);
    check_guards(&storage);
    return storage;
}

static bq_status requantize(const void *master)
{
    return bq_weight_requantize(trial.weight, master, own_stream);
}

/* Capturing fails if anything waits for the stream. The forward product follows each step. */
static void step_by_step(call *spec)
{
    guarded storage = quantize(draw_master()), workspace;
    expect_values(trial.weight, &trial.weights);
    bool forward = trial.weights.problem.quantize_activations;
    if (forward)
        bind_trial();
    for (int64_t tokens = 5; tokens < 200; tokens *= 30) {
        announce(20, "quantizing again");
        bq_master master = send_master(draw_master(), &workspace);
        void *graph = capture(requantize, &master);
        OK(graph ? device->driver->graph_launch(device, graph, own_stream) : requantize(&master));
        check_guards(&workspace);
        check_guards(&storage);
        expect_values(trial.weight, &trial.weights);
        *spec = draw_call(&(scenario){ TOKENS(tokens) });
        if (forward)
            checked_call(spec);
    }
}

/* Each expert has one such weight, which spoils its column of y and no other. */
static void not_finite(call *spec)
{
    static const struct {
        int row, column;
        float value;
    } flaws[EXPERTS] = { { 3, 0, NAN }, { 40, 50, INFINITY }, { N - 1, K - 1, -INFINITY } };
    uint16_t *values = draw_master();
    for (int i = 0; i < EXPERTS; i++)
        values[(i * N + flaws[i].row) * K + flaws[i].column] = bq_bf16_encode(flaws[i].value);
    quantize(values);
    bind_trial();
    float *y = unjudged_call(spec);
    const bq_answer *answers = answers_for(&trial.weights, &spec->args);
    for (int i = 0; i < EXPERTS; i++) {
        for (int token = spec->args.offsets[i]; token < spec->args.offsets[i + 1]; token++) {
            int at = token * N + flaws[i].row;
            if (isfinite(y[at]))
                give_up("a weight of %g gave %g", flaws[i].value, y[at]);
            y[at] = (float)answers[at].value;
        }
    }
    judge_outputs(spec, y);
}

static const scenario steps[] = { { "three steps", .run = step_by_step }, { 0 } };
static const scenario flawed[] = {
    { "NaN and infinities", { .tokens = 12, .offsets = INTS(0, 3, 8, 12) }, .run = not_finite },
    { 0 },
};

void add_master_examples(void)
{
    if (!device->driver->quantize && !device->caps.host_memory)
        return;
    example self = { "master weights",
                     PROBLEM(GROUPED, MXFP8, .n = N, .k = K, .experts = EXPERTS),
                     steps,
                     150,
                     .max_tokens = is_frugal(),
                     .small = ANYWHERE,
                     .each_call = true,
                     .strict = true };
    const bq_layout *layout;
    for (size_t i = 0; (layout = bq_layout_at(i)); i++, self.turn++)
        if (strcmp(layout->backend, board->backend) == 0 && layout->unpack &&
            layout->bytes(&self.problem))
            add_job((job){ self, GROUP_LAYOUTS, layout, .rehearsed = true });
    self.problem.quantize_activations = true;
    layout = bq_layout_for(&device->caps, &self.problem);
    add_job((job){ self, GROUP_LAYOUTS, layout, .rehearsed = true });

    self.name = "master weights that are not finite";
    self.script = flawed;
    self.pick = FAVOURITE;
    add_example(self);
    self.problem.quantize_activations = false;
    add_example(self);
}
