/*
 * A plug-in with which the suite is itself tested. The "mock" device has what a GPU has and the CPU
 * lacks: streams, graphs, a compiler and reference hooks. Its families compute with the reference;
 * one is sound, and each of the others has one planted fault that the suite must name.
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

static bq_driver driver;
static bq_layout layout;

/* Packed weights are the tensor's header, its codes and its scales. */
static size_t scales_offset(const bq_problem *problem)
{
    return sizeof(bq_tensor) +
           (bq_codes_bytes(problem->format, problem->n, problem->k) + 3) / 4 * 4;
}

static size_t packed_bytes(const bq_problem *problem)
{
    return scales_offset(problem) + bq_scales_bytes(problem->format, problem->n, problem->k);
}

static void copy_tensor(bq_tensor *to, const bq_tensor *from)
{
    memcpy(to->codes, from->codes, bq_codes_bytes(from->format, from->n, from->k));
    memcpy(to->scales, from->scales, bq_scales_bytes(from->format, from->n, from->k));
    to->tensor_scale = from->tensor_scale;
}

static bq_status pack(const bq_site *site, const bq_tensor *tensor, const bq_survey *survey,
                      void *packed, bq_stream stream)
{
    bq_tensor *header = packed;
    *header = BQ_INIT(bq_tensor, .format = tensor->format, .n = tensor->n, .k = tensor->k,
                      .codes = header + 1, .scales = (char *)packed + scales_offset(site->problem));
    copy_tensor(header, tensor);
    return BQ_OK;
}

static bq_status unpack(const bq_site *site, const void *packed, bq_tensor *tensor,
                        bq_stream stream)
{
    copy_tensor(tensor, packed);
    return BQ_OK;
}

static void run_step(const step *work)
{
    const bq_problem *problem = work->instance->site.problem;
    fault *const *planted = work->instance->state;
    bq_call call = work->call;
    if (planted)
        (*planted)(problem, &call, false);
    bq_answer *answers = calloc((size_t)(call.tokens * problem->n + 1), sizeof *answers);
    bq_operands operands = { call.weights, problem->activation, call.tokens,
                             call.x,       call.x_stride,       call.bias };
    if (!answers || bq_reference_matmul(&operands, 0, problem->n, answers) != BQ_OK)
        abort();
    for (int64_t i = 0; i < call.tokens * problem->n; i++) {
        size_t at = (size_t)(i / problem->n * call.y_stride + i % problem->n);
        bq_from_floats(problem->activation, &(float){ (float)answers[i].value },
                       (char *)call.y + at * bq_dtype_bytes(problem->activation), 1);
    }
    free(answers);
    if (planted)
        (*planted)(problem, &call, true);
}

static bq_status launch(const bq_instance *instance, const bq_call *call, bq_stream stream)
{
    recording *graph = stream ? ((mock_stream *)stream)->capturing : NULL;
    if (graph)
        graph->steps[graph->count++] = (step){ instance, *call };
    else
        run_step(&(step){ instance, *call });
    return BQ_OK;
}

static bq_status open_device(int index, bq_device *device)
{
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
        run_step(&recorded->steps[i]);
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

static void skip_ninth_token(const bq_problem *problem, bq_call *call, bool finished)
{
    call->tokens -= !finished && call->tokens == 9;
}

static void drop_bias(const bq_problem *problem, bq_call *call, bool finished)
{
    call->bias = NULL;
}

static void ignore_x_stride(const bq_problem *problem, bq_call *call, bool finished)
{
    call->x_stride = problem->k;
}

static void narrow_x_stride(const bq_problem *problem, bq_call *call, bool finished)
{
    if (call->x_stride > INT32_MAX)
        call->x_stride = problem->k;
}

static void overrun_row(const bq_problem *problem, bq_call *call, bool finished)
{
    if (finished && call->y_stride > problem->n)
        ((char *)call->y)[problem->n * (int64_t)bq_dtype_bytes(problem->activation)] = 0;
}

static void overrun_workspace(const bq_problem *problem, bq_call *call, bool finished)
{
    ((char *)call->workspace)[call->workspace_bytes] = 3;
}

/* In the last place of one output, which no bound can see. */
static void trust_workspace(const bq_problem *problem, bq_call *call, bool finished)
{
    if (finished)
        *(char *)call->y ^= *(char *)call->workspace & 1;
}

static void crash(const bq_problem *problem, bq_call *call, bool finished)
{
    if (call->tokens == 3)
        raise(SIGKILL);
}

static void hang(const bq_problem *problem, bq_call *call, bool finished)
{
    if (call->tokens == 3)
        pause();
}

static const struct {
    const char *name;
    fault *planted;
} faults[] = {
    { "mock_skips", skip_ninth_token },
    { "mock_unbiased", drop_bias },
    { "mock_unstrided", ignore_x_stride },
    { "mock_narrow", narrow_x_stride },
    { "mock_overruns", overrun_row },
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

static size_t workspace_bytes(const bq_instance *instance, int64_t tokens)
{
    return 256;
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
        faulty[i].workspace_bytes = workspace_bytes;
        families[i + 1] = &faulty[i];
    }
}

/* Memory, events and the survey are the CPU's. */
__attribute__((constructor)) static void make_mock(void)
{
    for (size_t i = 0; bq_driver_at(i); i++)
        if (strcmp(bq_driver_at(i)->name, "cpu") == 0)
            driver = *bq_driver_at(i);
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
    layout = (bq_layout){ .name = "mock.1",
                          .backend = "mock",
                          .bytes = packed_bytes,
                          .survey = bq_layout_find("cpu_rows.1")->survey,
                          .pack = pack,
                          .unpack = unpack };
    make_faulty_families();
}

BQ_API const bq_plugin bq_plugin_entry;

const bq_plugin bq_plugin_entry = {
    .version = BQ_PLUGIN_VERSION,
    .families = families,
    .layouts = (const bq_layout *const[]){ &layout, NULL },
    .drivers = (const bq_driver *const[]){ &driver, NULL },
};
