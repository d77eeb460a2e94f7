/* A program's whole use of libbq and libbq_checkpoint. It prints what it computed. */
#include <stdlib.h>

#include "sweep.h"
#include "tests/support/backends/mock.h"
#include "tests/support/models.h"

enum { TOKENS = 3, MOST_PARTS = 4, MOST_VALUES = 64 * 64 };

typedef struct program {
    const char *device, *table;
    bq_problem problem;
} program;

typedef struct holdings {
    bq_context *context;
    bq_tensor tensors[MOST_PARTS], *parts[MOST_PARTS];
    size_t count;
    bq_weight *weight;
    bq_op *op;
    void *workspace;
    bq_checkpoint *checkpoint;
} holdings;

static float values[MOST_VALUES];

static bq_status pack(const bq_problem *problem, holdings *own)
{
    bq_geometry sizes = bq_problem_geometry(problem);
    for (; own->count < (size_t)(sizes.experts * sizes.parts); own->count++) {
        bq_problem part = bq_problem_part(problem, (int64_t)own->count % sizes.parts);
        bq_tensor *tensor = own->parts[own->count] = &own->tensors[own->count];
        tensor->size = sizeof *tensor;
        BQ_TRY(bq_tensor_allocate(part.format, part.n, part.k, tensor));
        BQ_TRY(bq_quantize(values, BQ_SCALE_RCEIL, tensor));
    }
    const bq_tensor *const *parts = (const bq_tensor *const *)own->parts;
    BQ_TRY(bq_weight_create_parts(own->context, problem, parts, own->count, NULL, &own->weight));
    BQ_TRY(bq_weight_update_parts(own->weight, parts, own->count, NULL));
    return bq_weight_read_parts(own->weight, own->parts, own->count, NULL);
}

static bq_status call(const bq_problem *problem, holdings *own)
{
    static const int32_t ids[TOKENS] = { 1, 0, 1 };
    _Alignas(64) float y[MOST_VALUES] = { 0 };
    bool routed = problem->op == BQ_OP_MOE;
    BQ_TRY(bq_op_bind(own->weight, problem, &BQ_INIT(bq_op_options, .max_tokens = 64), &own->op));
    bq_args args = BQ_INIT(bq_args, .tokens = TOKENS, .x = values, .y = y,
                           .ids = routed ? ids : NULL, .routing_weights = routed ? values : NULL,
                           .workspace_bytes = bq_op_workspace_bytes(own->op, TOKENS));
    BQ_TRY(bq_memory_allocate(own->context, args.workspace_bytes, &own->workspace));
    args.workspace = own->workspace;
    BQ_TRY(bq_op_run(own->op, &args, NULL));
    bq_choice choice = { .size = sizeof choice };
    BQ_TRY(bq_op_explain(own->op, &args, &choice));
    printf("%d %s %s %a %a\n", choice.source, choice.family, choice.params, y[0], y[TOKENS * 7]);
    return BQ_OK;
}

static bq_status compute(const program *asked, holdings *own)
{
    BQ_TRY(bq_context_create(asked->device, &own->context));
    if (asked->table)
        BQ_TRY(bq_context_load_table(own->context, asked->table));
    BQ_TRY(pack(&asked->problem, own));
    return call(&asked->problem, own);
}

static int release(bq_status status, holdings *own)
{
    if (status != BQ_OK)
        fprintf(stderr, "%s\n", bq_last_error());
    if (own->workspace)
        bq_memory_free(own->context, own->workspace);
    bq_op_destroy(own->op);
    bq_weight_destroy(own->weight);
    bq_context_destroy(own->context);
    bq_checkpoint_close(own->checkpoint);
    for (size_t i = 0; i < MOST_PARTS && own->parts[i]; i++)
        bq_tensor_free(own->parts[i]);
    return status != BQ_OK;
}

/* The second time, kernels come from the cache, and the miss is already in the log. */
static int run_program(const void *asked)
{
    int status = 0;
    for (int i = 0; i < 2 && !status; i++) {
        holdings own = { 0 };
        status = release(compute(asked, &own), &own);
    }
    return status;
}

static bq_status read_module(const char *folder, holdings *own)
{
    BQ_TRY(bq_checkpoint_open(folder, &own->checkpoint));
    const bq_module *module = bq_checkpoint_find_module(own->checkpoint, "w");
    if (!module)
        return BQ_OK;
    *(own->parts[0] = own->tensors) = (bq_tensor){ .size = sizeof(bq_tensor) };
    float row[MOST_VALUES];
    BQ_TRY(bq_module_decode(module, 0, 0, 1, row));
    printf("%s %a %s\n", bq_format_name((int)module->scheme->format), row[1],
           bq_checkpoint_config(own->checkpoint));
    return bq_module_read(module, 0, 0, module->n, own->parts[0]);
}

static int run_reader(const void *folder)
{
    holdings own = { 0 };
    return release(read_module(folder, &own), &own);
}

void test_libbq(void **state)
{
    for (size_t i = 0; i < MOST_VALUES; i++)
        values[i] = (float)(i * 37 % 101) / 50 - 1;
    /* OpenBLAS is loaded here and kept to one thread, since it aborts when it cannot start more. */
    setenv("OPENBLAS_NUM_THREADS", "1", 1);
    bq_family_find("cpu_dequant")->library();
    expect_ok(bq_plugin_add(&mock_plugin));
    setenv("BQ_CACHE_DIR", "out/cache", 1);
    setenv("BQ_MISS_LOG", "out/misses.log", 1);
    write_json(
        "table.json",
        "{'bq_table': 1, 'name': 'a', 'backend': 'mock', 'device': 'Mock Device', 'units': 4,"
        " 'entries': [{'problem': {'format': 'nvfp4', 'activation': 'f32', 'n': 8, 'k': 64},"
        " 'layout': 'mock_plain.1', 'ranges': [{'max_tokens': null, 'family': 'mock_tiled',"
        " 'params': {'tile': 16, 'split': 4}}]}]}");
    write_model(
        "model",
        SETTINGS("'quant_method': 'compressed-tensors', 'ignore': ['re:.*head$'],"
                 " 'config_groups': {'a': {'targets': ['Linear'], 'weights': {'type':"
                 " 'float', 'num_bits': 8, 'strategy': 'channel'}}}"),
        "w.weight F8_E4M3 [2,4] 0x38 0xc0; w.weight_scale F32 [2,1] 0.5; head.weight F32 [2,4]");

    const bq_problem dense =
        BQ_INIT(bq_problem, .format = BQ_FORMAT_NVFP4, .activation = BQ_DTYPE_F32, .n = 8, .k = 64);
    const bq_problem moe =
        BQ_INIT(bq_problem, .op = BQ_OP_MOE, .format = BQ_FORMAT_MXFP4, .activation = BQ_DTYPE_F32,
                .experts = 2, .top_k = 1, .hidden = 32, .intermediate = 32,
                .function = BQ_FUNCTION_SILU, .gating = BQ_GATING_STACKED);
    const task tasks[] = {
        { "dense on the CPU", run_program, &(program){ "cpu", NULL, dense }, .caches = true },
        { "moe on the CPU", run_program, &(program){ "cpu", NULL, moe }, .caches = true },
        { "a table", run_program, &(program){ "mock", "table.json", dense }, .caches = true },
        { "a checkpoint", run_reader, .argument = "model" },
    };
    int wrong = 0;
    for (size_t i = 0; i < BQ_COUNT(tasks); i++)
        wrong += sweep(tasks[i]);
    assert_int_equal(wrong, 0);
}
