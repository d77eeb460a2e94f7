/*
 * What awkward calls and weights cost beside ordinary ones, as CSV:
 *
 *     bench_cliffs DEVICE [LAYER [CASE...]]
 *
 * LAYER is part of a layer's name. Each time is the median of graphs whose calls take turns with
 * enough copies of the weights to leave the cache. Answers are the conformance suites' business.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "benchmarks/common.h"
#include "bq_plans.h"

enum { MOST_TOKENS = 8192, MOST_COPIES = 32, MOST_PARTS = 256, SAMPLES = 15, PATTERN = 1000003 };

#define MOE                                                                                        \
    .op = BQ_OP_MOE, .experts = 128, .top_k = 8, .hidden = 2048, .intermediate = 768,              \
    .function = BQ_FUNCTION_SILU, .gating = BQ_GATING_STACKED

static const struct {
    const char *name;
    bq_problem problem;
} layers[] = {
    { "dense fp8_block", { .format = BQ_FORMAT_FP8_BLOCK, .n = 4096, .k = 4096 } },
    { "dense mxfp4", { .format = BQ_FORMAT_MXFP4, .n = 4096, .k = 4096 } },
    { "grouped fp8_block",
      { .op = BQ_OP_GROUPED, .format = BQ_FORMAT_FP8_BLOCK, .experts = 8, .n = 4096, .k = 4096 } },
    { "moe fp8_block", { .format = BQ_FORMAT_FP8_BLOCK, MOE } },
    { "moe mxfp4", { .format = BQ_FORMAT_MXFP4, MOE } },
};

typedef struct oddity {
    const char *name;
    bool f16, quantized;
    int x_offset, y_offset, extra_k;
    int64_t tiny_rows;      /* the last so many have one block that is 2^30 times too small */
    bool zero_row, massive; /* the latter is a value in each row of x */
} oddity;

static const oddity oddities[] = {
    { .name = "bf16" },
    { "misaligned x", .x_offset = 1 },
    { "misaligned y", .y_offset = 1 },
    { "k + 4", .extra_k = 4 },
    { "f16", .f16 = true },
    { "tiny block", .f16 = true, .tiny_rows = 1 },
    { "tiny column", .f16 = true, .tiny_rows = BQ_MAX_EXTENT },
    { "zero row", .f16 = true, .zero_row = true },
    { "massive", .f16 = true, .massive = true },
    { "quantized bf16", .quantized = true },
    { "quantized f16", .f16 = true, .quantized = true },
};

static const int64_t token_counts[] = { 1, 16, 128, 1024, MOST_TOKENS };

static bq_context *context;
static const bq_device *device;
static bq_stream stream;
static float pattern[PATTERN];

static void *host_memory(int64_t count, size_t bytes)
{
    void *memory = calloc((size_t)count, bytes);
    must(memory ? BQ_OK : bq_fail(BQ_ERR_MEMORY, "out of memory"));
    return memory;
}

/* Takes over the host's copy, if there is one. */
static char *device_memory(void *host, size_t bytes)
{
    void *memory = NULL;
    must(bq_memory_allocate(context, bytes + 2, &memory));
    if (host)
        must(bq_memory_copy(context, memory, host, bytes, NULL));
    free(host);
    return memory;
}

static uint32_t next_random(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(state >> 32);
}

static bq_tensor make_tensor(bq_problem part, const oddity *odd)
{
    float *values = host_memory(part.n * part.k, sizeof *values), size = 2 / sqrtf((float)part.k);
    for (int64_t i = 0; i < part.n * part.k; i += PATTERN)
        for (int64_t j = 0; j < PATTERN && i + j < part.n * part.k; j++)
            values[i + j] = pattern[j] * size;
    const bq_format_info *format = bq_format_describe(part.format);
    int64_t tiny_rows = odd->tiny_rows == 1 ? format->block_rows : odd->tiny_rows;
    for (int64_t row = tiny_rows < part.n ? part.n - tiny_rows : 0; row < part.n; row++)
        for (int64_t i = 0; i < format->block_columns; i++)
            values[row * part.k + 256 + i] *= 0x1p-30F;
    if (odd->zero_row)
        memset(values, 0, (size_t)(format->block_rows * part.k) * sizeof *values);
    bq_tensor tensor;
    must(bq_tensor_allocate(part.format, part.n, part.k, &tensor));
    must(bq_quantize(values, BQ_SCALE_RCEIL, &tensor));
    free(values);
    return tensor;
}

static bq_weight *make_weight(const bq_problem *problem, const oddity *odd)
{
    bq_geometry sizes = bq_problem_geometry(problem);
    bq_tensor tensors[BQ_MAX_PARTS];
    const bq_tensor *parts[MOST_PARTS];
    for (int64_t i = 0; i < sizes.experts * sizes.parts; i++) {
        if (i < sizes.parts)
            tensors[i] = make_tensor(bq_problem_part(problem, i), odd);
        parts[i] = &tensors[i % sizes.parts];
    }
    bq_weight *weight = NULL;
    must(bq_weight_create_parts(context, problem, parts, (size_t)(sizes.experts * sizes.parts),
                                NULL, &weight));
    for (int64_t i = 0; i < sizes.parts; i++)
        bq_tensor_free(&tensors[i]);
    return weight;
}

static char *make_x(const bq_problem *problem, const oddity *odd)
{
    int64_t k = bq_problem_geometry(problem).inputs;
    uint16_t *x = host_memory(MOST_TOKENS * k + PATTERN, sizeof *x);
    bq_from_floats(problem->activation, pattern, x, PATTERN);
    for (int64_t i = PATTERN; i < MOST_TOKENS * k; i += PATTERN)
        memcpy(x + i, x, PATTERN * sizeof *x);
    for (int64_t token = 0; odd->massive && token < MOST_TOKENS; token++)
        bq_from_floats(problem->activation, &(float){ 10000 }, x + token * k, 1);
    return device_memory(x, (size_t)(MOST_TOKENS * k) * sizeof *x);
}

/* Even groups, or a run of experts for each token. One allocation, at `ids` or `offsets`. */
static char *route(const bq_problem *problem, bq_args *args)
{
    int64_t picks = args->tokens * problem->top_k, count = 2 * picks + problem->experts + 1;
    int32_t *words = host_memory(count, sizeof *words);
    for (int64_t i = 0; i < picks; i++) {
        uint32_t id = i % problem->top_k ? (uint32_t)words[i - 1] + 1 : next_random();
        words[i] = (int32_t)(id % problem->experts);
        memcpy(&words[picks + i], &(float){ 0.125F }, sizeof(float));
    }
    for (int64_t i = 1; !picks && i <= problem->experts; i++)
        words[i] = (int32_t)(args->tokens * i / problem->experts);
    char *memory = device_memory(words, (size_t)count * sizeof *words);
    args->ids = picks ? (int32_t *)memory : NULL;
    args->routing_weights = picks ? (float *)memory + picks : NULL;
    args->offsets = problem->op == BQ_OP_GROUPED ? (int32_t *)memory : NULL;
    return memory;
}

static double time_us(const bq_op *op, bq_args args, bq_weight *const *copies, int copy_count)
{
    const bq_driver *driver = device->driver;
    int calls = args.tokens > 256 ? 4 : MOST_COPIES;
    void *graph = NULL, *start = NULL, *end = NULL;
    must(driver->event_create(device, &start));
    must(driver->event_create(device, &end));
    must(driver->capture_begin(device, stream));
    for (int i = 0; i < calls; i++) {
        args.weight = copies[i % copy_count];
        must(bq_op_run(op, &args, stream));
    }
    must(driver->capture_end(device, stream, &graph));
    double samples[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        must(driver->graph_launch(device, graph, stream)); /* keeps the device busy meanwhile */
        must(driver->event_record(device, start, stream));
        must(driver->graph_launch(device, graph, stream));
        must(driver->event_record(device, end, stream));
        must(driver->event_elapsed(device, start, end, &samples[i]));
    }
    driver->graph_destroy(device, graph);
    driver->event_destroy(device, start);
    driver->event_destroy(device, end);
    qsort(samples, SAMPLES, sizeof *samples, ascending);
    return samples[SAMPLES / 2] / calls;
}

static void time_case(const char *layer, bq_problem problem, const oddity *odd)
{
    bq_geometry sizes = bq_problem_geometry(&problem);
    bq_weight *copies[MOST_COPIES] = { make_weight(&problem, odd) };
    int64_t active_bytes = sizes.picks * sizes.width * sizes.inputs / 2;
    int copy_count =
        (int)fmin(MOST_COPIES, 1 + 3.0 * (double)device->caps.cache_bytes / (double)active_bytes);
    for (int i = 1; i < copy_count; i++)
        must(bq_weight_clone(copies[0], &copies[i]));
    bq_op *op = NULL;
    must(bq_op_bind(copies[0], &problem, &BQ_INIT(bq_op_options, .max_tokens = MOST_TOKENS), &op));
    size_t bytes = bq_op_workspace_bytes(op, MOST_TOKENS);
    char *x = make_x(&problem, odd), *workspace = device_memory(NULL, bytes);
    char *y = device_memory(NULL, (size_t)(MOST_TOKENS * sizes.outputs) * 2);
    printf("%s,%s", layer, odd->name);
    for (size_t i = 0; i < BQ_COUNT(token_counts); i++) {
        bq_args args =
            BQ_INIT(bq_args, .tokens = token_counts[i], .x = x + 2L * odd->x_offset,
                    .y = y + 2L * odd->y_offset, .workspace = workspace, .workspace_bytes = bytes);
        char *routing = route(&problem, &args);
        printf(",%.2f", time_us(op, args, copies, copy_count));
        bq_memory_free(context, routing);
    }
    putchar('\n');
    fflush(stdout);
    bq_memory_free(context, x);
    bq_memory_free(context, y);
    bq_memory_free(context, workspace);
    bq_op_destroy(op);
    while (copy_count)
        bq_weight_destroy(copies[--copy_count]);
}

static bool is_named(const char *name, char **names, int count)
{
    for (int i = 0; i < count; i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return count <= 0;
}

int main(int count, char **arguments)
{
    if (count < 2) {
        fputs("usage: bench_cliffs DEVICE [LAYER [CASE...]]\n", stderr);
        return 2;
    }
    must(bq_context_create(arguments[1], &context));
    device = bq_context_device(context);
    must(device->driver->capture_begin ? device->driver->stream_create(device, &stream)
                                       : bq_fail(BQ_ERR_UNSUPPORTED, "the device has no graphs"));
    for (size_t i = 0; i < PATTERN; i++)
        pattern[i] = ((float)next_random() + (float)next_random()) * 0x1p-32F - 1;
    printf("layer,case");
    for (size_t i = 0; i < BQ_COUNT(token_counts); i++)
        printf(",us_at_%d", (int)token_counts[i]);
    putchar('\n');
    for (size_t i = 0; i < BQ_COUNT(layers) * BQ_COUNT(oddities); i++) {
        const char *layer = layers[i / BQ_COUNT(oddities)].name;
        const oddity *odd = &oddities[i % BQ_COUNT(oddities)];
        bq_problem problem = layers[i / BQ_COUNT(oddities)].problem;
        problem.size = sizeof problem;
        problem.activation = odd->f16 ? BQ_DTYPE_F16 : BQ_DTYPE_BF16;
        problem.quantize_activations = odd->quantized;
        *(problem.k ? &problem.k : &problem.hidden) += odd->extra_k;
        if (strstr(layer, count > 2 ? arguments[2] : "") &&
            is_named(odd->name, arguments + 3, count - 3) && bq_problem_check(&problem) == BQ_OK)
            time_case(layer, problem, odd);
    }
    device->driver->stream_destroy(device, stream);
    bq_context_destroy(context);
    return 0;
}
