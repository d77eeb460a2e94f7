/* Weights that are quantized and packed on the device hold what bq_quantize gives on the host. */
#include "training.h"

enum { EXPERTS = 3, N = 70, K = 96, COUNT = EXPERTS * N * K };

static const bq_problem PROBLEM = { sizeof PROBLEM, BQ_OP_GROUPED, BQ_FORMAT_MXFP8,
                                    .n = N,         .k = K,        .experts = EXPERTS };

static uint16_t *random_master(void)
{
    uint16_t *values = random_values(BQ_DTYPE_BF16, COUNT);
    for (int i = 0; i < COUNT; i++)
        values[i] =
            i / 32 % 7 ? bq_bf16_encode(ldexpf(bq_bf16_decode(values[i]), -(i / 32 % 23))) : 0;
    return values;
}

static bq_master on_device(const uint16_t *values)
{
    size_t bytes = bq_master_workspace_bytes(&PROBLEM);
    return BQ_INIT(bq_master, .values = to_device(values, COUNT * sizeof *values, 2),
                   .workspace = to_device(NULL, bytes, 0), .workspace_bytes = bytes);
}

static layer quantized_on_host(bq_problem problem, const uint16_t *master)
{
    layer self = random_layer(problem);
    static float values[N * K];
    for (size_t expert = 0; expert < EXPERTS; expert++) {
        bq_to_floats(BQ_DTYPE_BF16, master + expert * N * K, values, BQ_COUNT(values));
        OK(bq_quantize(values, BQ_SCALE_RCEIL, self.tensors[expert]));
    }
    return self;
}

static void expect_values(const bq_weight *weight, const uint16_t *master)
{
    layer read = random_layer(PROBLEM), host = quantized_on_host(PROBLEM, master);
    OK(bq_weight_read_parts(weight, read.tensors, EXPERTS, NULL));
    static float got[N * K], wanted[N * K];
    for (size_t expert = 0; expert < EXPERTS; expert++) {
        OK(bq_dequantize(read.tensors[expert], 0, N, got));
        OK(bq_dequantize(host.tensors[expert], 0, N, wanted));
        assert_memory_equal(got, wanted, sizeof got);
    }
}

/* Capturing fails if anything waits for the stream. */
static void requantize_in_a_graph(bq_weight *weight, const bq_master *master)
{
    const bq_device *device = bq_context_device(context);
    const bq_driver *driver = device->driver;
    bq_stream stream = NULL;
    void *graph = NULL;
    OK(driver->synchronize(device, NULL));
    OK(driver->stream_create(device, &stream));
    OK(driver->capture_begin(device, stream));
    OK(bq_weight_requantize(weight, master, stream));
    OK(driver->capture_end(device, stream, &graph));
    OK(driver->graph_launch(device, graph, stream));
    OK(driver->synchronize(device, stream));
    driver->graph_destroy(device, graph);
    driver->stream_destroy(device, stream);
}

static void every_layout_takes_master_weights(void **state)
{
    const bq_device *device = bq_context_device(context);
    const bq_layout *layout = NULL;
    for (size_t i = 0; (layout = bq_layout_at(i)); i++) {
        if (strcmp(layout->backend, device->caps.backend) != 0 || !layout->unpack)
            continue;
        const uint16_t *first = random_master(), *second = random_master();
        bq_master before = on_device(first), after = on_device(second);
        bq_weight_options options = BQ_INIT(bq_weight_options, .layout = layout->name);
        OK(bq_weight_bytes(context, &PROBLEM, &options, &options.storage_bytes));
        options.storage = to_device(NULL, options.storage_bytes, 0);
        bq_weight *weight = NULL;
        OK(bq_weight_quantize(context, &PROBLEM, &before, &options, &weight));
        expect_values(weight, first);
        if (device->driver->capture_begin)
            requantize_in_a_graph(weight, &after);
        else
            OK(bq_weight_requantize(weight, &after, NULL));
        expect_values(weight, second);
        bq_weight_destroy(weight);
    }
}

static void the_forward_product_follows_each_step(void **state)
{
    bq_problem forward = PROBLEM;
    forward.quantize_activations = true;
    bq_master master = on_device(random_master());
    bq_weight *weight = NULL;
    bq_op *op = NULL;
    OK(bq_weight_quantize(context, &forward, &master, NULL, &weight));
    OK(bq_op_bind(weight, &forward, &BQ_INIT(bq_op_options, .max_tokens = few ? 1 : 0), &op));
    for (int64_t tokens = 5; tokens < 200; tokens *= 30) {
        const uint16_t *values = random_master();
        master = on_device(values);
        OK(bq_weight_requantize(weight, &master, NULL));
        layer host = quantized_on_host(forward, values);
        bq_args args = random_args(&host, tokens);
        bq_tally tally = { 0 };
        check_outputs(&host, op, run_call(&host, op, &args, 0xff), answers_to(&host, &args), tokens,
                      &tally);
        assert_true(bq_tally_error(&tally) <= bq_problem_error_bound(&forward));
    }
    bq_op_destroy(op);
    bq_weight_destroy(weight);
}

static void mistakes_are_named(void **state)
{
    bq_master master = on_device(random_master());
    layer surveyed = random_layer(PROBLEM);
    expect_status(bq_weight_requantize(pack_layer(&surveyed, layout_of(NULL)), &master, NULL),
                  BQ_ERR_INPUT, "did not come from bq_weight_quantize");
    bq_weight *weight = NULL;
    bq_problem other = PROBLEM;
    other.format = BQ_FORMAT_NVFP4;
    expect_status(bq_weight_quantize(context, &other, &master, NULL, &weight), BQ_ERR_UNSUPPORTED,
                  "in mxfp8 and bf16");
    master.workspace_bytes--;
    expect_status(bq_weight_quantize(context, &PROBLEM, &master, NULL, &weight), BQ_ERR_INPUT,
                  "bytes of workspace");
    assert_null(weight);
}

int run_master_tests(void)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(every_layout_takes_master_weights),
        DEVICE_TEST(the_forward_product_follows_each_step),
        DEVICE_TEST(mistakes_are_named),
    };
    return cmocka_run_group_tests_name("master weights", tests, NULL, NULL);
}
