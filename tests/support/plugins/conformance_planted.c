/*
 * A plug-in with which the suite is itself tested. The "mock" device has what a GPU has and the CPU
 * lacks: streams, graphs, a compiler and reference hooks. Its families run every operation, through
 * the CPU's. One is sound, and each of the others has one planted fault that the suite must name.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bq_plans.h"

typedef void fault(const bq_problem *problem, bq_call *call, bool finished);

typedef struct step {
    const bq_instance *instance;
    bq_call call;
} step;

typedef struct recording {
    int count;
    step steps[8];
} recording;

typedef struct mock_stream {
    recording *capturing;
} mock_stream;

enum { OWN_BYTES = 256 }; /* at the start of the workspace, which the CPU's family never sees */

static const bq_driver *cpu;
static bq_driver driver;
static bq_layout layout;

/* The CPU's plan for the same problem, on one thread. */
static bq_instance on_cpu(const bq_instance *instance)
{
    static const char *const names[] = { "cpu_portable", "cpu_layer_portable", "cpu_embedding",
                                         "cpu_gradient" };
    bq_instance inner = { instance->site, .params.values = { 1, 32 } };
    for (size_t i = 0; i < BQ_COUNT(names); i++)
        if (bq_family_runs(bq_family_find(names[i]), inner.site.problem))
            inner.site.family = bq_family_find(names[i]);
    return inner;
}

static size_t workspace_bytes(const bq_instance *instance, int64_t tokens)
{
    bq_instance inner = on_cpu(instance);
    const bq_family *family = inner.site.family;
    return OWN_BYTES + (family->workspace_bytes ? family->workspace_bytes(&inner, tokens) : 0);
}

static bq_status run_step(const step *work)
{
    const bq_problem *problem = work->instance->site.problem;
    fault *const *planted = work->instance->state;
    bq_call call = work->call;
    if (planted)
        (*planted)(problem, &call, false);
    bq_instance inner = on_cpu(work->instance);
    bq_call passed = call;
    passed.workspace = (char *)call.workspace + OWN_BYTES;
    passed.workspace_bytes -= OWN_BYTES;
    BQ_TRY(inner.site.family->launch(&inner, &passed, NULL));
    if (planted)
        (*planted)(problem, &call, true);
    return BQ_OK;
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    recording *graph = stream ? ((mock_stream *)stream)->capturing : NULL;
    if (!graph)
        return run_step(&(step){ instance, *call });
    graph->steps[graph->count++] = (step){ instance, *call };
    return BQ_OK;
}

static bq_status open_device(int index, bq_device *device)
{
    BQ_TRY(cpu->open(index, device));
    device->caps = BQ_INIT(bq_caps, .backend = "mock", .name = "mock", .target = "mock", .units = 1,
                           .memory_bytes = 16LL << 30, .dependent_launch = true);
    return BQ_OK;
}

static bq_status stream_create(const bq_device *device, bq_stream *stream)
{
    *stream = calloc(1, sizeof(mock_stream));
    return BQ_OK;
}

static bq_status capture_begin(const bq_device *device, bq_stream stream)
{
    ((mock_stream *)stream)->capturing = calloc(1, sizeof(recording));
    return BQ_OK;
}

static bq_status capture_end(const bq_device *device, bq_stream stream, void **graph)
{
    *graph = ((mock_stream *)stream)->capturing;
    ((mock_stream *)stream)->capturing = NULL;
    return BQ_OK;
}

static bq_status graph_launch(const bq_device *device, void *graph, bq_stream stream)
{
    const recording *recorded = graph;
    for (int i = 0; i < recorded->count; i++)
        BQ_TRY(run_step(&recorded->steps[i]));
    return BQ_OK;
}

static const char *toolchain(void)
{
    return "mock";
}

static bq_status compile(const bq_caps *caps, const bq_source_text *source, bq_binary *binary)
{
    if (strstr(source->text, "#error"))
        return bq_fail(BQ_ERR_COMPILE, "%s", source->text);
    *binary = (bq_binary){ strdup(source->text), strlen(source->text) };
    return BQ_OK;
}

static bq_status kernel_load(const bq_device *device, const bq_binary *binary, const char *entry,
                             void **kernel)
{
    *kernel = strdup(entry);
    return BQ_OK;
}

static bq_status kernel_launch(const bq_device *device, void *kernel, const bq_launch *grid,
                               bq_stream stream)
{
    return bq_fail(BQ_ERR_UNSUPPORTED, "mock kernels do not run");
}

static bq_status reference(const bq_device *device, const bq_operands *operands, bq_answer *answers,
                           bq_stream stream)
{
    bq_tensor tensor = *operands->weights;
    bq_operands local = *operands;
    tensor.on_device = false;
    local.weights = &tensor;
    return bq_reference_matmul(&local, 0, tensor.n, answers);
}

static bq_status compare(const bq_device *device, const bq_judging *judging, bq_tally *tally,
                         bq_stream stream)
{
    bq_reference_judge(judging, tally);
    return BQ_OK;
}

/* On a plain problem a fault waits for one token count, which the suite must come to. */
static bool is_due(const bq_problem *problem, const bq_call *call, int64_t tokens)
{
    return bq_problem_is_plain(problem) ? call->tokens == tokens : call->tokens > 1;
}

static void skip_last_token(const bq_problem *problem, bq_call *call, bool finished)
{
    call->tokens -= !finished && is_due(problem, call, 9);
}

static void drop_bias(const bq_problem *problem, bq_call *call, bool finished)
{
    call->bias = NULL;
}

static void ignore_x_stride(const bq_problem *problem, bq_call *call, bool finished)
{
    call->x_stride = bq_problem_geometry(problem).inputs;
}

static void narrow_x_stride(const bq_problem *problem, bq_call *call, bool finished)
{
    if (call->x_stride > INT32_MAX)
        call->x_stride = problem->k;
}

static void overrun_row(const bq_problem *problem, bq_call *call, bool finished)
{
    bq_geometry sizes = bq_problem_geometry(problem);
    int64_t end = sizes.outputs * (sizes.fixed_rows ? sizes.fixed_rows : 1);
    if (finished && (sizes.fixed_rows || call->y_stride > sizes.outputs))
        ((char *)call->y)[end * (int64_t)bq_dtype_bytes(sizes.output)] = 0;
}

static void change_input(const bq_problem *problem, bq_call *call, bool finished)
{
    if (finished)
        *(char *)(call->x ? call->x : call->ids) = 5;
}

static void overrun_workspace(const bq_problem *problem, bq_call *call, bool finished)
{
    ((char *)call->workspace)[call->workspace_bytes] = 3;
}

/* In the last place of one output, which no bound can see. */
static void trust_workspace(const bq_problem *problem, bq_call *call, bool finished)
{
    if (finished)
        *(char *)call->y ^= *(char *)call->workspace >> 1 & 1;
}

static void crash(const bq_problem *problem, bq_call *call, bool finished)
{
    if (is_due(problem, call, 3))
        raise(SIGKILL);
}

static void hang(const bq_problem *problem, bq_call *call, bool finished)
{
    if (is_due(problem, call, 3))
        pause();
}

static const struct {
    const char *name;
    fault *planted;
} faults[] = {
    { "mock_skips", skip_last_token },
    { "mock_unbiased", drop_bias },
    { "mock_unstrided", ignore_x_stride },
    { "mock_narrow", narrow_x_stride },
    { "mock_overruns", overrun_row },
    { "mock_scribbles", change_input },
    { "mock_greedy", overrun_workspace },
    { "mock_unsteady", trust_workspace },
    { "mock_crashes", crash },
    { "mock_hangs", hang },
    { "mock_misspelt", drop_bias },
};

/* Each faulty family has one axis, whose one value is its row in `faults`. */
static bq_status load_fault(bq_instance *instance)
{
    instance->state = (void *)&faults[instance->params.values[0]].planted;
    return BQ_OK;
}

static const char *why_not(const bq_site *site, const bq_params *params)
{
    return NULL;
}

static double estimate_us(const bq_site *site, const bq_params *params, int64_t tokens)
{
    return (double)tokens;
}

static size_t sources(const bq_site *site, const bq_params *params,
                      bq_source_text texts[BQ_MAX_KERNELS])
{
    bool misspelt = params->values[0] == BQ_COUNT(faults) - 1;
    texts[0].entry = "mock";
    if (asprintf(&texts[0].text, "%s %d %d", misspelt ? "#error" : "", params->values[0],
                 site->problem->format) < 0)
        texts[0].text = NULL;
    return 1;
}

static const bq_axis sound_axes[] = { BQ_AXIS("tile", 16, 24) };

static const bq_family sound = {
    .name = "mock_sound",
    .backend = "mock",
    .layouts = (const char *const[]){ "mock.1", NULL },
    .axes = sound_axes,
    .axis_count = BQ_COUNT(sound_axes),
    .code = "1",
    .last_resort = true,
    .why_not = why_not,
    .estimate_us = estimate_us,
    .launch = launch,
    .sources = sources,
    .workspace_bytes = workspace_bytes,
    .runs = BQ_RUNS_PLAIN | BQ_RUNS_DENSE_EPILOGUE | BQ_RUNS_BATCHED | BQ_RUNS_GROUPED |
            BQ_RUNS_GATHER | BQ_RUNS_MOE | BQ_RUNS_EMBEDDING | BQ_RUNS_GRADIENTS |
            BQ_RUNS_QUANTIZED,
};

static const bq_family *families[BQ_COUNT(faults) + 2] = { &sound };

static void make_faulty_families(void)
{
    static int32_t rows[BQ_COUNT(faults)];
    static bq_axis axes[BQ_COUNT(faults)];
    static bq_family faulty[BQ_COUNT(faults)];
    for (size_t i = 0; i < BQ_COUNT(faults); i++) {
        rows[i] = (int32_t)i;
        axes[i] = (bq_axis){ "fault", &rows[i], 1 };
        faulty[i] = sound;
        faulty[i].name = faults[i].name;
        faulty[i].strategy = BQ_STRATEGY_RESIDENT; /* which the cost model never chooses */
        faulty[i].axes = &axes[i];
        faulty[i].last_resort = false;
        faulty[i].load = load_fault;
        families[i + 1] = &faulty[i];
    }
}

/* Memory, events and the layout are the CPU's. */
__attribute__((constructor)) static void make_mock(void)
{
    for (size_t i = 0; bq_driver_at(i); i++)
        if (strcmp(bq_driver_at(i)->name, "cpu") == 0)
            cpu = bq_driver_at(i);
    driver = *cpu;
    driver.name = "mock";
    driver.open = open_device;
    driver.describe = NULL;
    driver.pin = NULL;
    driver.stream_create = stream_create;
    driver.stream_destroy = driver.graph_destroy = driver.kernel_unload = driver.release;
    driver.capture_begin = capture_begin;
    driver.capture_end = capture_end;
    driver.graph_launch = graph_launch;
    driver.toolchain = toolchain;
    driver.compile = compile;
    driver.kernel_load = kernel_load;
    driver.kernel_launch = kernel_launch;
    driver.reference = reference;
    driver.compare = compare;
    layout = *bq_layout_find("cpu_rows.1");
    layout.name = "mock.1";
    layout.backend = "mock";
    make_faulty_families();
}

BQ_API const bq_plugin bq_plugin_entry;

const bq_plugin bq_plugin_entry = {
    .version = BQ_PLUGIN_VERSION,
    .families = families,
    .layouts = (const bq_layout *const[]){ &layout, NULL },
    .drivers = (const bq_driver *const[]){ &driver, NULL },
};
