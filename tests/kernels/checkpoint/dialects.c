/* Each dialect's tensors and settings, read into canonical weights and schemes. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/models.h"

static void test_every_dialect_decodes(void **state)
{
    for (const sample *each = samples; each < samples + sample_count; each++) {
        bq_checkpoint *model = open_model(write_model(each->name, each->config, each->tensors));
        const bq_module *module = module_of(model, "w");
        float *values = decode_all(module);
        const float *end = values + module->matrices * module->n * module->k;
        if (strcmp(scheme_text(module->scheme), each->scheme) != 0 || module->n != each->n ||
            module->k != each->k || module->matrices != each->matrices)
            fail_msg("%s: %s, %d by %d", each->name, scheme_text(module->scheme), (int)module->n,
                     (int)module->k);
        if (!(values[0] == each->ends[0] && values[1] == each->ends[1] &&
              end[-2] == each->ends[2] && end[-1] == each->ends[3]))
            fail_msg("%s: %g %g ... %g %g", each->name, values[0], values[1], end[-2], end[-1]);
        free(values);
        bq_checkpoint_close(model);
    }
}

static void test_block_size_is_not_guessed_from_shapes(void **state)
{
    bq_checkpoint *model = open_model(
        write_model("m", SETTINGS(FP8_BLOCKS),
                    "w.weight F8_E4M3 [192,128] 0x38; w.weight_scale_inv F32 [2,1] 1 16"));
    float values[128];
    for (int64_t row = 0; row < 192; row++) {
        expect_ok(bq_module_decode(module_of(model, "w"), 0, row, 1, values));
        assert_true(values[127] == (row < 128 ? 1 : 16));
    }
    bq_checkpoint_close(model);
}

#define SKIPPING(list) SETTINGS(FP8_BLOCKS ", 'modules_to_not_convert': [" list "]")
#define GROUP(targets, weights)                                                                    \
    "{'targets': [" targets "], 'weights': {'type': 'float', " weights "}}"
#define TWO_GROUPS                                                                                 \
    SETTINGS(                                                                                      \
        "'quant_method': 'compressed-tensors', 'ignore': ['a.attn'], 'config_groups': {"           \
        "'x': " GROUP("'re:.*mlp', 'a.9.mlp', 'Linear'",                                           \
                      "'num_bits': 4, 'group_size': 32") ", 'y': " GROUP("'re:.*[.]\\\\d+[.]mlp'," \
                                                                         " 're:attn'",             \
                                                                         "'num_bits': 8") "}")
#define GPTQ(members) SETTINGS("'quant_method': 'gptq', 'bits': 4, 'group_size': -1, " members)
#define MIXED                                                                                      \
    SETTINGS("'quant_algo': 'MIXED_PRECISION', 'quantized_layers': "                               \
             "{'a.experts': {'quant_algo': 'W4A16_NVFP4'}, 'a.q': {'quant_algo': 'FP8'}}")

static void test_settings_give_each_name_its_scheme(void **state)
{
    static const struct {
        const char *config, *module, *scheme;
    } cases[] = {
        { SKIPPING("'mlp.gate'"), "layers.0.mlp.gate", "bf16" },
        { SKIPPING("'mlp.gate'"), "layers.0.mlp.gate_up_proj", "fp8_block" },
        { SKIPPING("'layers.1'"), "layers.10.q", "fp8_block" },
        { SKIPPING("'layers.*.attn'"), "layers.3.attn.q", "bf16" },
        { "{'text_config': " SETTINGS(FP8_BLOCKS) "}", "q", "fp8_block" },
        { "{'dtype': 'float16', 'limit': [0.0, Infinity]}", "q", "f16" },
        { "\xef\xbb\xbf{\r\n'quantization_config': {" FP8_BLOCKS "}\r\n}", "q", "fp8_block" },
        { TWO_GROUPS, "a.56.mlp", "fp8_tensor" },
        { TWO_GROUPS, "a.9.mlp", "mxfp4" },
        { TWO_GROUPS, "a.attn", "bf16" },
        { TWO_GROUPS, "a.attn.q", "mxfp4" },
        { MIXED, "a.experts.7.up_proj", "nvfp4" },
        { GPTQ("'dynamic': {'-:.*up': {}, '.*[.]1[.]': {'bits': 8}}"), "a.1.up", "bf16" },
        { GPTQ("'dynamic': {'-:.*up': {}, '.*[.]1[.]': {'bits': 8}}"), "a.1.q", "int8_channel" },
        { GPTQ("'modules_in_block_to_quantize': [['attn.q']]"), "a.1.attn.q", "int4_channel" },
        { GPTQ("'modules_in_block_to_quantize': [['attn.q']]"), "a.1.attn.k", "bf16" },
        { MIXED, "a.q", "fp8_tensor" },
        { MIXED, "a.qk", "bf16" },
        { "{'quantization': {'bits': 4, 'group_size': 64, 'q': false}}", "q", "bf16" },
        { "{'quantization': {'bits': 4, 'group_size': 64, 'q': false}}", "k", "affine4_g64" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        bq_checkpoint *model =
            open_model(write_model(text_format("%zu", i), cases[i].config, NULL));
        const char *got =
            scheme_text(bq_checkpoint_scheme(model, cases[i].module, BQ_MODULE_LINEAR));
        if (strcmp(got, cases[i].scheme) != 0)
            fail_msg("%s is %s under %s", cases[i].module, got, cases[i].config);
        bq_checkpoint_close(model);
    }
}

static void test_modelopt_side_file_is_enough(void **state)
{
    write_model("m", "{}", NULL);
    write_json("m/hf_quant_config.json",
               "{'quantization': {'quant_algo': 'NVFP4', 'exclude_modules': ['vision*']}}");
    bq_checkpoint *model = open_model("m/");
    assert_string_equal(bq_checkpoint_dialect(model), "modelopt");
    assert_string_equal(scheme_text(bq_checkpoint_scheme(model, "q", BQ_MODULE_LINEAR)), "nvfp4");
    assert_string_equal(scheme_text(bq_checkpoint_scheme(model, "vision_x.q", BQ_MODULE_LINEAR)),
                        "bf16");
    bq_checkpoint_close(model);
}

static void test_older_side_files_are_enough(void **state)
{
    static const char *const cases[][4] = {
        { "gptq", "quantize_config.json", "{'bits': 8, 'group_size': 64}", "int8_g64" },
        { "awq", "quant_config.json", "{'w_bit': 4, 'q_group_size': 32, 'zero_point': true}",
          "uint4_g32" },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        write_json(text_format("%s/%s", write_model(cases[i][0], "{}", NULL), cases[i][1]),
                   cases[i][2]);
        bq_checkpoint *model = open_model(cases[i][0]);
        assert_string_equal(bq_checkpoint_dialect(model), cases[i][0]);
        assert_string_equal(scheme_text(bq_checkpoint_scheme(model, "q", BQ_MODULE_LINEAR)),
                            cases[i][3]);
        bq_checkpoint_close(model);
    }
}

static void test_activation_order_is_read_only_on_request(void **state)
{
    bq_checkpoint *model = open_model(write_model(
        "m", SETTINGS("'quant_method': 'gptq', 'bits': 4, 'group_size': 32"),
        "w.qweight I32 [8,8] 0xf1; w.scales F16 [2,8] 1; w.g_idx I32 [64] 1 0 0 0 0 0 0 0"));
    const bq_module *module = module_of(model, "w");
    bq_tensor tensor;
    int32_t order[64];
    assert_int_equal(bq_module_read(module, 0, 0, 8, &tensor), BQ_ERR_UNSUPPORTED);
    expect_ok(bq_module_read_sorted(module, 0, 7, 1, &tensor));
    expect_ok(bq_module_order(module, order));
    for (int i = 0; i < 64; i++) {
        assert_int_equal(order[i], i < 32 ? 2 * i + 1 : 2 * (i - 32));
        assert_int_equal(((uint8_t *)tensor.codes)[i / 2], i < 32 ? 0xff : 0x11);
    }
    bq_tensor_free(&tensor);
    bq_checkpoint_close(model);
}

/* As in the Hugging Face cache, one shard is a link. A file that the index omits is ignored. */
static void test_a_weight_and_its_scale_may_be_in_different_shards(void **state)
{
    write_model("m", SETTINGS(FP8_BLOCKS), NULL);
    write_tensors("m/a.safetensors", "w.weight F8_E4M3 [1,2] 0x40");
    write_tensors("blob", "w.weight_scale_inv F32 [1,1] 3; empty F32 [0,4]");
    assert_int_equal(symlink("../blob", "m/b.safetensors"), 0);
    file_write("m/consolidated.safetensors", "not read");
    write_json("m/model.safetensors.index.json", "{'weight_map': {'w.weight': 'a.safetensors', "
                                                 "'w.weight_scale_inv': 'b.safetensors'}}");
    bq_checkpoint *model = open_model("m");
    float values[2];
    expect_ok(bq_module_decode(module_of(model, "w"), 0, 0, 1, values));
    assert_true(values[1] == 6);
    bq_checkpoint_close(model);
}

static void test_shapes_tell_which_matrices_are_transposed(void **state)
{
    bq_checkpoint *model = open_model(
        write_model("m", NULL,
                    "a.experts.gate_up_proj F32 [2,8,6]; a.experts.down_proj F32 [2,3,8];"
                    "b.experts.gate_up_proj F32 [2,6,8]; b.experts.down_proj F32 [2,8,3];"
                    "h.c_fc.weight F32 [2,8]; h.c_proj.weight F32 [2,2]; wte.weight F32 [9,2]"));
    const char *found = "";
    for (size_t i = 0; bq_checkpoint_module(model, i); i++)
        if (bq_checkpoint_module(model, i)->transposed)
            found = text_format("%s %s", found, bq_checkpoint_module(model, i)->name);
    assert_string_equal(found, " a.experts.down_proj a.experts.gate_up_proj h.c_fc h.c_proj");
    bq_checkpoint_close(model);
}

/* The file is sparse. Its last expert starts at byte 2^31. */
static void test_offsets_pass_32_bits(void **state)
{
    write_header("big.safetensors",
                 "{'w.weight':{'dtype':'F8_E4M3','shape':[129,4096,4096],'data_offsets':[0,"
                 "2164260864]},'w.weight_scale':{'dtype':'U8','shape':[],'data_offsets':["
                 "2164260864,2164260865]}}",
                 0);
    FILE *file = fopen("big.safetensors", "r+e");
    assert_non_null(file);
    assert_int_equal(fseeko(file, 2164260863, SEEK_END), 0);
    fputs("\x40\x80", file);
    assert_int_equal(fclose(file), 0);
    bq_checkpoint *model = open_model("big.safetensors");
    float row[4096];
    expect_ok(bq_module_decode(module_of(model, "w"), 128, 4095, 1, row));
    assert_true(row[4094] == 0 && row[4095] == 4);
    bq_checkpoint_close(model);
}

/* Each byte holds the codes 1 and 2, so a row is its scale times 1, 2, 1, 2... plus its bias. */
static void test_affine_rows_become_a_canonical_tensor(void **state)
{
    enum { N = 130, K = 32 };
    bq_checkpoint *model = open_model(write_model(
        "m", "{'quantization': {'bits': 4, 'group_size': 32}}",
        "w.weight U32 [2,130,4] 0x21; w.scales F32 [2,130,1] 1 2 3; w.biases F32 [2,130,1] -1"));
    const bq_module *module = module_of(model, "w");
    bq_tensor tensor;
    expect_ok(bq_module_read(module, 1, 2, N - 2, &tensor));
    assert_int_equal(tensor.format, BQ_FORMAT_AFFINE(4, 32));
    for (int row = 0; row < N - 2; row++) {
        float scale = (float)(1 + (N + 2 + row) % 3), values[K];
        const float *pair = (const float *)tensor.scales + 2 * row;
        expect_ok(bq_dequantize(&tensor, row, 1, values));
        assert_true(pair[0] == scale && pair[1] == -1);
        assert_true(values[0] == scale - 1 && values[K - 1] == 2 * scale - 1);
    }
    bq_tensor_free(&tensor);
    bq_checkpoint_close(model);
}

#define INPUTS(bits, inputs)                                                                       \
    SETTINGS("'quant_method': 'compressed-tensors', 'config_groups': {'a': {'targets': "           \
             "['Linear'], 'weights': {'type': 'float', " bits "}, 'input_activations': " inputs    \
             "}}")
#define FLOATS(bits, dynamic) "{'type': 'float', 'num_bits': " #bits ", 'dynamic': " dynamic "}"
#define QUARK_INPUTS(inputs)                                                                       \
    SETTINGS("'quant_method': 'quark', 'global_quant_config': {'weight': {'dtype': 'fp8_e4m3', "   \
             "'qscheme': 'per_tensor'}, 'input_tensors': " inputs "}")
#define W8 "w.weight F8_E4M3 [2,32]; w.weight_scale F32 [] 1;"
#define W4 "w.weight U8 [2,16]; w.weight_scale F8_E4M3 [2,2]; w.weight_scale_2 F32 [] 1;"
#define MX4 "w.weight U8 [2,16]; w.weight_scale U8 [2,1];"
#define NV "'num_bits': 4, 'group_size': 16"

static void test_activations_are_as_declared(void **state)
{
    enum { PLAIN, DYNAMIC, CALIBRATED };
    static const struct {
        const char *config, *tensors;
        int activations;
        float scale;
    } cases[] = {
        { SETTINGS("'quant_method': 'fp8'"), W8, DYNAMIC, 0 },
        { SETTINGS("'quant_method': 'fp8', 'activation_scheme': 'static'"),
          W8 "w.activation_scale BF16 [1] 3", CALIBRATED, 3 },
        { SETTINGS(FP8_BLOCKS), MX4, PLAIN, 0 },
        { SETTINGS("'quant_algo': 'FP8'"), W8 "w.input_scale F32 [] 3", CALIBRATED, 3 },
        { SETTINGS("'quant_algo': 'FP8'"), W8, DYNAMIC, 0 },
        { SETTINGS("'quant_algo': 'NVFP4'"), W4 "w.input_scale F32 [] 3", CALIBRATED, 3 },
        { SETTINGS("'quant_algo': 'NVFP4'"), W4, PLAIN, 0 },
        { SETTINGS("'quant_algo': 'W4A16_NVFP4'"), W4 "w.input_scale F32 [] 3", PLAIN, 3 },
        { SETTINGS("'quant_algo': 'W4A8_MXFP4_FP8'"), MX4, PLAIN, 0 },
        { SETTINGS("'quant_method': 'mxfp4'"), MX4, PLAIN, 0 },
        { INPUTS("'num_bits': 8", "null"), W8, PLAIN, 0 },
        { INPUTS("'num_bits': 8", FLOATS(8, "true")), W8, DYNAMIC, 0 },
        { INPUTS("'num_bits': 8", FLOATS(8, "false")), W8 "w.input_scale F32 [1] 3", CALIBRATED,
          3 },
        { INPUTS(NV, FLOATS(4, "'local'")), W4 "w.input_global_scale F32 [1] 4", CALIBRATED, .25f },
        { INPUTS(NV, FLOATS(8, "true")), W4, PLAIN, 0 },
        { QUARK_INPUTS("null"), W8, PLAIN, 0 },
        { QUARK_INPUTS("{'dtype': 'fp8_e4m3', 'is_dynamic': true}"), W8, DYNAMIC, 0 },
        { QUARK_INPUTS("{'dtype': 'fp8_e4m3'}"), W8 "w.input_scale F32 [] 3", CALIBRATED, 3 },
    };
    float scale = 0;
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        bq_checkpoint *model =
            open_model(write_model(text_format("%zu", i), cases[i].config, cases[i].tensors));
        const bq_module *module = module_of(model, "w");
        expect_ok(bq_module_input_scale(module, 0, &scale));
        if ((int)module->scheme->activations != cases[i].activations || scale != cases[i].scale)
            fail_msg("case %zu: %d, with the scale %g", i, module->scheme->activations, scale);
        bq_checkpoint_close(model);
    }
    bq_checkpoint *model = open_model(write_model("m", "{}", W8 "w.input_scale F32 [] -1"));
    assert_int_equal(bq_module_input_scale(module_of(model, "w"), 0, &scale), BQ_ERR_INPUT);
    expect_text(bq_last_error(), "w.input_scale");
    bq_checkpoint_close(model);
}

static void test_w4a8_is_as_declared(void **state)
{
#define MX "'num_bits': 4, 'group_size': 32"
#define GROUPS(size) "{'type': 'float', 'num_bits': 8, 'group_size': " #size "}"
    static const struct {
        const char *config, *tensors;
        bq_x_format format;
    } cases[] = {
        { INPUTS(MX, FLOATS(8, "true")), MX4, BQ_X_FORMAT_FP8_CHANNEL },
        { INPUTS(MX, GROUPS(32)), MX4, BQ_X_FORMAT_MXFP8 },
        { INPUTS(MX, GROUPS(128)), MX4, BQ_X_FORMAT_FP8_BLOCK },
        { INPUTS(NV, GROUPS(32)), W4, BQ_X_FORMAT_FP8_CHANNEL },
        { INPUTS(MX, "{'type': 'int', 'num_bits': 8}"), MX4, BQ_X_FORMAT_WEIGHTS },
        { INPUTS(MX, FLOATS(4, "true")), MX4, BQ_X_FORMAT_WEIGHTS },
        { INPUTS("'num_bits': 8", FLOATS(8, "true")), W8, BQ_X_FORMAT_WEIGHTS },
        { SETTINGS("'quant_algo': 'W4A8_MXFP4_FP8'"), MX4, BQ_X_FORMAT_FP8_CHANNEL },
        { SETTINGS("'quant_algo': 'W4A8_MXFP4_FP8'"), W8, BQ_X_FORMAT_WEIGHTS },
    };
    for (size_t i = 0; i < BQ_COUNT(cases); i++) {
        bq_checkpoint *model =
            open_model(write_model(text_format("%zu", i), cases[i].config, cases[i].tensors));
        bq_x_format found = module_of(model, "w")->scheme->activation_format;
        if (found != cases[i].format)
            fail_msg("case %zu: %d", i, found);
        bq_checkpoint_close(model);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(test_every_dialect_decodes),
        FOLDER_TEST(test_block_size_is_not_guessed_from_shapes),
        FOLDER_TEST(test_settings_give_each_name_its_scheme),
        FOLDER_TEST(test_activations_are_as_declared),
        FOLDER_TEST(test_w4a8_is_as_declared),
        FOLDER_TEST(test_modelopt_side_file_is_enough),
        FOLDER_TEST(test_older_side_files_are_enough),
        FOLDER_TEST(test_activation_order_is_read_only_on_request),
        FOLDER_TEST(test_a_weight_and_its_scale_may_be_in_different_shards),
        FOLDER_TEST(test_shapes_tell_which_matrices_are_transposed),
        FOLDER_TEST(test_offsets_pass_32_bits),
        FOLDER_TEST(test_affine_rows_become_a_canonical_tensor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
